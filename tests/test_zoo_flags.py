"""The zoo's command lines and YAML layouts: to settings, and then to trained models."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from mindspore.mindrecord import FileWriter

import src as mindbert
from src import config
from src.cli import main, parse
from src.data.tokenizer import Tokenizer
from src.errors import UserError
from src.tasks import dispatch
from src.tasks.stand_in import with_stand_in_vocabulary
from src.zoo_flags import ALIASES
from src.zoo_stock import STOCK_CONFIGS
from tests import zoo
from tests.support import ROOT, VOCAB, arguments, sample

LENGTH = 16
NETWORK = {
    **{"seq_length": LENGTH, "vocab_size": zoo.TOKENS, "hidden_size": zoo.HIDDEN, "intermediate_size": zoo.INNER},
    **{"num_hidden_layers": zoo.LAYERS, "num_attention_heads": zoo.HEADS, "hidden_act": "gelu"},
    **{"use_relative_positions": False, "dtype": "mstype.float32", "compute_type": "mstype.float16"},
}
LAMB = {"learning_rate": 0.002, "end_learning_rate": 1e-10, "power": 2.0, "decay_filter": ["layernorm", "bias"]}
BLOCKS = {"optimizer": "Lamb", "Lamb": LAMB, "Momentum": {"learning_rate": 0.5, "momentum": 0.8}}
COMMON = {"enable_modelarts": False, "data_url": "", "data_path": "/cache/data", "device_target": "Ascend"}
PRETRAINING = {
    **{"distribute": "false", "device_num": 1, "epoch_size": 40, "train_steps": -1, "num_samples": "None"},
    **{"batch_size": 32, "bert_network": "base", "train_with_eval": "false", "bucket_list": [], "data_dir": ""},
    **{"base_batch_size": 4, "base_net_cfg": NETWORK, "loss_scale_value": 1024, "Thor": {"lr_max": 0.1}, **BLOCKS},
    **{"large_boost_batch_size": 2, "large_boost_net_cfg": NETWORK | {"hidden_act": "fast_gelu"}},
}
FINE_TUNING = {
    **{"do_train": "false", "do_eval": "false", "epoch_num": 1, "train_batch_size": 4, "eval_batch_size": 1},
    **{"export_file_name": "bert", "file_format": "MINDIR", "optimizer_cfg": BLOCKS, "bert_net_cfg": NETWORK},
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINDBERT_CACHE", str(tmp_path / "cache"))


def layout(task, **more):
    values = COMMON | {"description": f"run_{task}"} | (PRETRAINING if task == "pretrain" else FINE_TUNING) | more
    documents = [values, {"device_target": "help"}, {"device_target": ["Ascend", "GPU"]}]
    Path("mine.yaml").write_text(yaml.safe_dump_all(documents, sort_keys=False))
    return "../../mine.yaml"


def settings(task, **flags):
    return parse(arguments(task, **flags))


def test_only_the_selected_blocks_count():
    base = settings("pretrain", config_path=layout("pretrain"))
    assert (base.learning_rate, base.decay_power, base.train_batch_size, base.seq_length) == (0.002, 2, 4, LENGTH)
    assert (base.epoch_num, base.train_steps, base.loss_scale) == (40, None, 1024)
    assert (base.network_overrides["hidden_act"], base.network_overrides["layer_norm_eps"]) == ("gelu_new", 1e-7)
    boost = settings("pretrain", config_path=layout("pretrain"), bert_network="large_boost", optimizer="Momentum")
    assert (boost.learning_rate, boost.momentum, boost.decay_power, boost.train_batch_size) == (0.5, 0.8, 0, 2)
    assert (boost.bert_network, boost.network_overrides["hidden_act"]) == ("large", "quick_gelu")


@pytest.mark.parametrize("in_file", [["epoch_size"], ["epoch_num"], ["epoch_size", "epoch_num"]])
@pytest.mark.parametrize("flag", ["epoch_size", "epoch_num"])
def test_a_flag_wins_under_either_spelling(in_file, flag):
    Path("flat.yaml").write_text("".join(f"{name}: 2\n" for name in in_file))
    assert settings("pretrain", config_path="flat.yaml", **{flag: 3}).epoch_num == 3


def test_flags_win_over_blocks_and_stock_switches():
    flags = {"batch_size": 7, "learning_rate": 0.1, "device_num": 2, "network": '{"hidden_act": "gelu"}'}
    got = settings("pretrain", config_path=layout("pretrain"), train_file="a", eval_file="b", **flags)
    assert (got.train_batch_size, got.learning_rate, got.device_num, got.eval_file) == (7, 0.1, 2, "b")
    assert (got.network_overrides["hidden_act"], got.network_overrides["hidden_size"]) == ("gelu", zoo.HIDDEN)


@pytest.mark.parametrize("name", [name for name in STOCK_CONFIGS if "Thor" not in name])
def test_stock_names_resolve(name):
    task = STOCK_CONFIGS[name]["description"].removeprefix("run_")
    got = settings(task, config_path=f"../../{name}")
    assert got.device_target == ("CPU" if "cpu" in name else "auto")
    assert got.optimizer == ("AdamWeightDecay" if "cpu" in name or task == "squad" else "Lamb")
    assert got.learning_rate == {"pretrain": 3.5e-4 if "Boost" in name else 3e-4, "squad": 1e-4}.get(task, 2e-5)


@pytest.mark.parametrize(
    ("train", "evaluate", "want"),
    [
        ("true", "true", ("t", "e", "pre", "out")),
        ("true", "", ("t", "", "pre", "out")),
        ("", "true", ("", "e", "fine", "")),
    ],
)
def test_the_switches_pick_the_stages_and_the_model(train, evaluate, want):
    files = {
        "train_data_file_path": "t",
        "eval_data_file_path": "records",
        "eval_json_path": "e",
        "vocab_file_path": "",
    }
    models = {"load_pretrain_checkpoint_path": "pre", "load_finetune_checkpoint_path": "fine"}
    got = settings("squad", do_train=train, do_eval=evaluate, save_finetune_checkpoint_path="out", **files, **models)
    assert (got.train_file, got.eval_file, got.model, got.output_dir) == want


@pytest.mark.parametrize(
    ("task", "flags", "message"),
    [
        ("pretrain", {"config_path": "pretrain_config_Ascend_Thor.yaml"}, "Thor"),
        ("ner", {"enable_modelarts": "True"}, "ModelArts"),
        ("ner", {"config_path": "task_squad_config.yaml"}, "describes run_squad"),
        ("ner", {"config_path": "typo/task_ner_config.yaml"}, "no such file"),
        ("ner", {"do_train": "true", "eval_data_file_path": "e"}, "no file for it"),
        ("ner", {"do_train": "false", "train_data_file_path": "t"}, "nothing to do"),
        ("ner", {"do_eval": "maybe"}, "true or false"),
        ("ner", {"data_dir": "d"}, "not a setting"),
        ("ner", {"data_dri": ""}, "not a setting"),
        ("squad", {"do_eval": "true", "eval_data_file_path": "records"}, "--eval_json_path"),
    ],
)
def test_refusals(task, flags, message):
    with pytest.raises(UserError, match=message):
        settings(task, **flags)


@pytest.mark.parametrize(
    "text", ["Lamb: {speed: 1}", "Lamb: 3", "seed: [1]", "- a", "a: [", "---\n" * 4, "a: !!python/name:x"]
)
def test_a_malformed_file_is_refused(text):
    Path("bad.yaml").write_text(text)
    with pytest.raises(UserError):
        settings("pretrain", config_path="bad.yaml", optimizer="Lamb")


def test_every_alias_is_documented():
    page = (ROOT / "docs" / "moving-from-the-zoo.md").read_text()
    assert [name for name in ALIASES if f"`{name}`" not in page] == []


def write_records(name, task, first=2, last=3):
    rng, real = np.random.default_rng(0), np.arange(LENGTH) < 12
    columns = {
        "pretrain": {"masked_lm_positions": [2, 5], "masked_lm_ids": [9, 8], "next_sentence_labels": [1]},
        "ner": {"label_ids": [0, 1, 0, 2, 3, 4] + [0] * (LENGTH - 6)},
        "squad": {"start_positions": [7], "end_positions": [8], "is_impossible": [0], "unique_ids": [10**9]},
    }
    rows = []
    for index in range(8):
        row = {"input_ids": rng.integers(5, 99, LENGTH) * real, "input_mask": real}
        row["input_ids"][[0, 5, 11]], row["segment_ids"] = (first, last, last), real * (np.arange(LENGTH) > 5)
        row = {key: np.int32(x) for key, x in (row | columns.get(task, {"label_ids": [index % 2]})).items()}
        rows.append(row | ({"masked_lm_weights": np.float32([1, 1])} if task == "pretrain" else {}))
    writer = FileWriter(name)
    writer.set_header_size(1 << 14)
    writer.set_page_size(1 << 15)
    writer.add_schema({key: {"type": x.dtype.name, "shape": [-1]} for key, x in rows[0].items()})
    writer.write_raw_data(rows)
    writer.commit()
    return name


def test_records_without_a_vocabulary_get_a_stand_in(small_bert, monkeypatch):
    def vocabulary(size, file):
        given = settings("pretrain", data_dir=file, network=json.dumps({"vocab_size": size}))
        return with_stand_in_vocabulary(given, None).vocab_file_path

    monkeypatch.setitem(config.PUBLISHED_MODELS, ("base", "zh"), str(small_bert))
    assert vocabulary(21128, write_records("a.mindrecord", "pretrain", 101, 102)) == str(small_bert / "vocab.txt")
    numbers = Tokenizer(Path(vocabulary(200, write_records("b.mindrecord", "pretrain", 1, 120))), {}, None, True)
    assert (numbers.size, numbers.cls, numbers.sep) == (200, 1, 120)
    assert vocabulary(200, sample("pretrain")) == ""


def run(capsys, task, **flags):
    assert main(arguments(task, device_target="CPU", vocab_file_path=VOCAB, **flags)) == 0
    printed = capsys.readouterr()
    return json.loads(printed.out), printed.err


def test_pretraining_runs_from_the_zoos_command_line(capsys):
    Path("data").mkdir()
    write_records("data/a.mindrecord", "pretrain")
    flags = {
        "distribute": "false",
        "epoch_size": 1,
        "data_sink_steps": 100,
        "load_checkpoint_path": "",
        "schema_dir": "",
    }
    flags |= {"config_path": layout("pretrain"), "save_checkpoint_path": "out", "eval_data_dir": "data"}
    trained, said = run(capsys, "pretrain", data_dir="data", train_with_eval="true", **flags)
    assert trained["steps"] == 2 and "Not used: data_sink_steps" in said
    scored, _ = run(capsys, "pretrain", eval_ckpt="out/model", **flags)
    assert scored["mlm_loss"] == pytest.approx(trained["mlm_loss"])


@pytest.mark.parametrize("task", ["classifier", "ner", "squad"])
def test_fine_tuning_runs_from_the_zoos_command_line(task, capsys):
    Path("types.txt").write_text("place\n")
    records = write_records("a.mindrecord", task)
    flags = {
        "classifier": {"num_class": 2, "assessment_method": "Mcc"},
        "ner": {"use_crf": "true", "with_lstm": "true", "label_file_path": "types.txt", "assessment_method": "BF1"},
        "squad": {"num_class": 2, "eval_json_path": sample("squad", "eval"), "seq_length": 64},
    }[task]
    flags |= {"config_path": layout(task), "train_data_file_path": records, "eval_data_file_path": records}
    flags |= {"load_pretrain_checkpoint_path": zoo.write_ckpt("pre.ckpt", zoo.random_weights("pretrain"))}
    flags |= {"save_finetune_checkpoint_path": "out", "load_finetune_checkpoint_path": "out/model", "do_eval": "true"}
    trained, _ = run(capsys, task, do_train="true", **flags)
    scored, _ = run(capsys, task, do_train="false", **flags)
    assert trained["steps"] == 2 and scored["f1"] == trained["f1"]

    head = zoo.random_weights(task, 5 if task == "ner" else 2, crf=task == "ner", lstm=task == "ner")
    flags["load_finetune_checkpoint_path"] = zoo.write_ckpt("best.ckpt", head)
    assert run(capsys, task, do_train="false", **flags)[0]["eval_examples"] == trained["eval_examples"]


def test_python_keywords_are_resolved_as_flags_are(monkeypatch):
    monkeypatch.setattr(dispatch, "run", lambda settings: seen.append(settings))
    seen, flags = [], {"config_path": "pretrain_config.yaml", "bert_network": "large", "epoch_size": 3}
    mindbert.train("pretrain", **flags, optimizer="AdamWeightDecay")
    assert seen == [parse(arguments("pretrain", **flags, optimizer="AdamWeightDecay"))]
    assert (seen[0].seq_length, seen[0].epoch_num) == (512, 3)
