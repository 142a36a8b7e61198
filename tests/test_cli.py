import json
import re
import shutil
import subprocess
import sys

import pytest

from src import config
from src.cli import main, parse
from src.errors import UserError
from src.tasks import start
from tests.support import ROOT, VOCAB, arguments, sample


def test_switches_take_both_forms():
    forms = ["--use_crf"], ["--use_crf=true"], ["--use_crf", "False"], []
    assert [parse(["ner", *form]).use_crf for form in forms] == [True, True, False, None]


def test_flags_override_the_file_which_overrides_the_defaults(tmp_path):
    (tmp_path / "run.yaml").write_text("learning_rate: 1e-5\nseed: 7\nuse_crf: true\n")
    settings = parse(["ner", "--seed", "8", "--config_path", str(tmp_path / "run.yaml")])
    assert (settings.learning_rate, settings.seed, settings.use_crf, settings.weight_decay) == (1e-5, 8, True, 0.01)
    (tmp_path / "run.yaml").write_text("lerning_rate: 1e-5\n")
    with pytest.raises(UserError, match="lerning_rate"):
        parse(["ner", "--config_path", str(tmp_path / "run.yaml")])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--epochs", "3"], "--epoch_num"),
        (["--epoch_num", "three"], "whole number"),
        (["--epoch_num", "0"], "must be from 1"),
        (["--learning_rate", "nan"], "must be from 0"),
        (["--precision", "int8"], "one of auto, fp32"),
        (["--encoding", "klingon"], "unknown"),
        (["--train_file", "a", "b"], "belongs to no flag"),
        (["--whole_word_mask"], "not a setting of `ner`"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(flags, message, capsys):
    assert main(["ner", *flags]) == 2
    out, err = capsys.readouterr()
    assert message in err
    assert (out, err.count("\n")) == ("", 1)


def test_help_needs_no_heavy_import():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "run_ner.py", "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert "--use_crf" in done.stdout
    assert not re.search(r"\| +(mindspore|numba|tokenizers)$", done.stderr, re.MULTILINE)


def test_one_line_switches_base_and_large(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src", ignore=shutil.ignore_patterns("__pycache__"))
    path = tmp_path / "src" / "config.py"
    path.write_text(path.read_text().replace('BERT_NETWORK = "base"', 'BERT_NETWORK = "large"'))
    program = "from src.cli import parse; print(*(parse([task]).bert_network for task in ('pretrain', 'ner')))"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "large large\n"


def test_the_size_and_the_language_pick_the_start(small_bert, monkeypatch):
    def begun(task, **flags):
        return start.start(parse(arguments(task, bert_network="large", **flags)))

    monkeypatch.setitem(config.PUBLISHED_MODELS, ("large", "en"), str(small_bert))
    assert begun("ner").network.folder.path == small_bert
    pretraining = begun("pretrain", vocab_file_path=VOCAB).network
    assert (pretraining.folder, pretraining.config.num_hidden_layers) == (None, 24)
    with pytest.raises(UserError, match="--model"):
        begun("ner", train_file=sample("ner", language="zh"))


def test_an_unsupported_python_is_named(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "python").write_text('#!/bin/sh\n[ "$1" = --version ] && echo Python 3.13.0\n')
    (tmp_path / "python").chmod(0o755)
    script = ["env", f"PYTHON={tmp_path / 'python'}", "bash", tmp_path / "scripts" / "quickstart.sh"]
    done = subprocess.run(script, capture_output=True, text=True)
    assert done.returncode == 2
    assert "needs Python 3.10, 3.11 or 3.12" in done.stderr
    assert "3.13.0" in done.stderr


def test_a_large_file_gets_fewer_epochs_at_a_lower_rate(small_bert, monkeypatch):
    def defaults(task):
        begun = start.start(parse(arguments(task, model=small_bert, train_file=sample(task))))
        return begun.usual_epochs, begun.settings.learning_rate / (768 / 48)

    assert defaults("classifier") == pytest.approx((3, 4e-5))
    monkeypatch.setattr(config, "LARGE_FILE_ROWS", 50)
    assert defaults("classifier") + defaults("ner") == pytest.approx((2, 2e-5, 3, 7e-5))


def test_the_task_in_the_docs_works_as_they_say(small_bert, tmp_path):
    row, module = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text(), re.DOTALL)
    shutil.copytree(ROOT / "src", tmp_path / "src")
    (tmp_path / "src" / "tasks" / "capitals.py").write_text(module)
    path = tmp_path / "src" / "config.py"
    path.write_text(path.read_text().replace("TASK_DEFAULTS = {\n", "TASK_DEFAULTS = {\n" + row))
    (tmp_path / "text.txt").write_text("She met Anna in Paris.\nWe went to London with Tom.\n" * 8)

    def run(task, *texts, **flags):
        words = [sys.executable, "-m", "src", *arguments(task, **flags), *texts]
        return json.loads(subprocess.check_output(words, cwd=tmp_path))

    files = {"train_file": "text.txt", "eval_file": "text.txt", "output_dir": "run"}
    assert run("capitals", model=small_bert, train_steps=60, learning_rate=3e-3, **files)["accuracy"] == 100
    assert run("predict", "she met anna in paris.", model="run/model") == {"text": "She met Anna in Paris."}
