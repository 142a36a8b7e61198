"""From text to a pretrained model by every route: `prepare`, `vocab`, records, and the options."""

import subprocess
import sys

import numpy as np
import pytest

from src.cli import main
from src.data import masked_records
from src.data.corpus import Corpus
from src.data.example import Example, FixedExamples
from src.data.files import Source
from src.data.masked_records import MaskedRecords, write_mindrecord
from src.data.pairs import Pairs
from src.data.tokenizer import Tokenizer
from src.errors import UserError
from tests.support import ROOT, VOCAB, arguments, begin, command, json_lines, losses, refusal, sample

TEXT = sample("pretrain")


@pytest.fixture
def tiny(tmp_path):
    return {"bert_network": "tiny", "train_steps": 2, "train_batch_size": 4, "cache_dir": tmp_path / "cache"}


def prepare(folder, **flags):
    assert main(arguments("prepare", train_file=TEXT, vocab_file_path=VOCAB, output_dir=folder, **flags)) == 0
    return folder


def test_a_prepared_folder_trains_as_its_text_does(tmp_path, tiny, capsys):
    folder = prepare(tmp_path / "prepared")
    metrics = command("pretrain", tmp_path / "a", train_file=folder, eval_file=folder, **tiny)
    command("pretrain", tmp_path / "b", train_file=TEXT, vocab_file_path=VOCAB, **tiny)
    assert losses(tmp_path / "a") == losses(tmp_path / "b") and "nsp_accuracy" in metrics
    other = {"vocab_file_path": VOCAB.with_name("vocab_zh.txt")}
    assert "another vocabulary" in refusal(capsys, "pretrain", tmp_path / "c", train_file=folder, **other, **tiny)
    assert "tokenised already" in refusal(capsys, "prepare", tmp_path / "d", train_file=folder)
    assert "[UNK]" in refusal(
        capsys, "prepare", tmp_path / "e", train_file=sample("pretrain", language="zh"), vocab_file_path=VOCAB
    )


def test_preparing_needs_no_mindspore(tmp_path):
    flags = arguments("prepare", train_file=TEXT, vocab_file_path=VOCAB, output_dir=tmp_path)
    code = "import sys; from src.cli import main; sys.exit(main() or 'mindspore' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, *flags], cwd=ROOT, check=True)


def test_one_sentence_a_document_trains_without_pairs_only(tmp_path, tiny, capsys):
    (text := tmp_path / "text").write_text("\n\n".join(filter(None, TEXT.read_text().splitlines())))
    flags = {"train_file": text, "eval_file": text, "vocab_file_path": VOCAB, **tiny}
    assert "one sentence each" in refusal(capsys, "pretrain", tmp_path / "a", **flags)
    metrics = command("pretrain", tmp_path / "a", next_sentence=False, whole_word_mask=True, **flags)
    assert "nsp_accuracy" not in metrics
    assert losses(tmp_path / "a")[0] == pytest.approx(np.log(len(VOCAB.read_text().split())), abs=0.2)


def test_a_second_phase_goes_on_at_length_512(tmp_path, tiny):
    (text := tmp_path / "text").write_text(TEXT.read_text().replace("\n\n", "\n"))
    command("pretrain", tmp_path / "a", train_file=text, vocab_file_path=VOCAB, **tiny)
    command("pretrain", tmp_path / "b", train_file=text, model=tmp_path / "a" / "model", seq_length=512, **tiny)
    assert json_lines(tmp_path / "b" / "log.jsonl")[0]["tokens"] > 4 * 450
    assert len(list(tiny["cache_dir"].iterdir())) == 1


@pytest.mark.parametrize("language", ["en", "zh"])
def test_a_vocabulary_of_ones_own_lasts_through_fine_tuning(tmp_path, tiny, language):
    transformers = pytest.importorskip("transformers")
    text, own = sample("pretrain", language=language), tmp_path / "vocab" / "tokenizer.json"
    assert main(arguments("vocab", train_file=text, vocab_size=1200, output_dir=own.parent)) == 0
    command("pretrain", tmp_path / "a", train_file=text, vocab_file_path=own, **tiny)
    files = {f"{stage}_file": sample("ner", stage, language) for stage in ("train", "predict")}
    command("ner", tmp_path / "b", model=tmp_path / "a" / "model", train_steps=2, **files)

    rows, tokenizer = json_lines(tmp_path / "b" / "predictions.jsonl"), Tokenizer(own, {}, None, False)
    texts = [row["text"] for row in rows]
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "b" / "model")
    assert theirs(texts, add_special_tokens=False)["input_ids"] == tokenizer.ids(texts)
    assert any(row["entities"] for row in rows)
    for row, words in zip(rows, tokenizer.words(texts)):
        starts, ends = zip(*words.spans)
        assert all(entity["start"] in starts and entity["end"] in ends for entity in row["entities"])


def test_mindrecord_files_hold_the_first_epoch(tmp_path, tiny, capsys, monkeypatch):
    monkeypatch.setattr(masked_records, "_ROWS_A_FILE", 50)
    flags = {"dataset_format": "mindrecord", "seq_length": 64, "seed": 3}
    folder = prepare(prepare(tmp_path / "records", **flags), **flags)
    assert len(list(folder.glob("*.mindrecord"))) == 2
    pairs = Pairs(Corpus(folder / ".shards"), Tokenizer(VOCAB, {}, None, True), 64, 3)
    stored = begin("pretrain", tmp_path / "a", train_file=folder, **tiny).begun.data["train"]
    assert len(stored) == len(pairs)
    assert all(all(map(np.array_equal, stored.get(i, 5), pairs.get(i, 0))) for i in range(len(pairs)))

    assert command("pretrain", tmp_path / "a", train_file=folder, eval_file=folder, **tiny)["eval_examples"] == len(
        pairs
    )
    assert "<polyline" in (tmp_path / "a" / "report.html").read_text("utf-8")
    sized = begin("pretrain", tmp_path / "c", train_file=folder, network='{"vocab_size": 5000}', **tiny)
    assert sized.task.tokenizer.vocab == Tokenizer(VOCAB, {}, None, True).vocab
    assert "--seq_length 64" in refusal(capsys, "pretrain", tmp_path / "b", train_file=folder, seq_length=32, **tiny)
    loose = {"train_file": folder / "*.mindrecord", **tiny}
    assert "which vocabulary" in refusal(capsys, "pretrain", tmp_path / "b", **loose)
    (small := tmp_path / "vocab.txt").write_text("\n".join(VOCAB.read_text().split()[:200]))
    assert "holds id" in refusal(capsys, "pretrain", tmp_path / "b", vocab_file_path=small, **loose)
    assert "differ in seed" in refusal(
        capsys, "prepare", folder, train_file=TEXT, vocab_file_path=VOCAB, **flags | {"seed": 4}
    )


def test_googles_records_show_their_vocabulary(data, tmp_path):
    records = MaskedRecords(Source(str(data / "tfrecord" / "pretrain_en")), str(tmp_path))
    assert (len(records), records.longest) == (60, 128)
    assert records.published_vocabulary() == "google-bert/bert-base-uncased"
    with pytest.raises(UserError, match="no masked_lm_positions"):
        MaskedRecords(Source(str(data / "tfrecord" / "mrpc" / "eval.tf_record")), str(tmp_path))


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"picks": [9]}, "outside the text"), ({"types": [2]}, "segment id"), ({"label": [2]}, "next_")],
)
def test_impossible_records_are_refused(tmp_path, change, cause):
    good = Example(np.arange(1, 6), np.zeros(5), np.array([1]), np.array([7]), np.array([0]))
    write_mindrecord(FixedExamples([good, good._replace(**change)]), tmp_path)
    with pytest.raises(UserError, match=f"record 2: .*{cause}"):
        MaskedRecords(Source(str(tmp_path / "*.mindrecord")), str(tmp_path / "cache"))
