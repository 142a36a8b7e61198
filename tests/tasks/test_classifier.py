import json
import random
import shutil

import pytest

import src as mindbert
from scripts import peer
from src.cli import main
from tests.support import begin, command, json_lines, refusal, sample

QUICK = {"learning_rate": 3e-3, "train_steps": 100, "train_batch_size": 16}
WORDS = ["bank", "lake", "road"]


def rows(count):
    rng = random.Random(0)
    for _ in range(count):
        present = [word for word in WORDS if rng.random() < 0.5]
        yield " ".join(rng.sample([*present, "the", "old", "new"], len(present) + 3)), present


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def fit(tmp_path, model, path, **flags):
    files = dict.fromkeys(["train_file", "eval_file", "predict_file"], path)
    metrics = command("classifier", tmp_path / "run", model=model, **files | QUICK | flags)
    return metrics, json_lines(tmp_path / "run" / "predictions.jsonl")


def test_pairs_with_labels_in_words(small_bert, tmp_path, capsys):
    lines = [f"the road;{text};{'yes' if 'lake' in present else 'no'}\n" for text, present in rows(64)]
    (tmp_path / "pairs.csv").write_text("sentence1;sentence2;label\n" + "".join(lines))
    metrics, predictions = fit(tmp_path, small_bert, tmp_path / "pairs.csv")
    assert [metrics[key] for key in ("accuracy", "f1", "macro_f1", "mcc")] == pytest.approx([100] * 4)
    assert [line["label"] for line in predictions] == [line.split(";")[2].strip() for line in lines]
    assert sum(predictions[0]["probabilities"].values()) == pytest.approx(1, abs=1e-4)

    model = tmp_path / "run" / "model"
    assert mindbert.load(model)(("the road", "the old lake"))["label"] == "yes"
    (tmp_path / "other.tsv").write_text("label\tsentence1\tsentence2\nYES\tthe road\tlake the old new\n")
    assert command("classifier", tmp_path / "by_name", model=model, eval_file=tmp_path / "other.tsv")["accuracy"] == 100
    (tmp_path / "new.tsv").write_text("label\tsentence1\tsentence2\nyes\ta\tb\nmaybe\ta\tb\n")
    assert "new.tsv:3" in refusal(capsys, "classifier", tmp_path / "no", model=model, eval_file=tmp_path / "new.tsv")


def test_several_labels_a_row(small_bert, tmp_path):
    path = write(tmp_path / "rows.jsonl", ({"text": text, "labels": present} for text, present in rows(64)))
    metrics, predictions = fit(tmp_path, small_bert, path, train_steps=250)
    assert metrics["f1"] > 95
    assert all(line["label"] == [w for w in WORDS if line["probabilities"][w] > 0.5] for line in predictions)


def test_regression_learns_numbers_of_any_size_and_saves_their_scale(small_bert, tmp_path):
    records = [{"text": text, "score": 2000.5 + 300 * len(present)} for text, present in rows(64)]
    metrics, predictions = fit(tmp_path, small_bert, write(tmp_path / "rows.jsonl", records), precision="fp32")
    got = [line["label"] for line in predictions]
    assert metrics["pearson"] > 95
    assert got == pytest.approx([record["score"] for record in records], abs=150)
    loaded = mindbert.load(tmp_path / "run" / "model", precision="fp32")
    assert [line["label"] for line in loaded([record["text"] for record in records])] == pytest.approx(got, abs=0.01)


@pytest.mark.parametrize(
    ("lengths", "kept"), [((3, 4), (3, 4)), ((20, 2), (7, 2)), ((2, 20), (2, 7)), ((20, 20), (5, 4))]
)
def test_the_longer_text_of_a_pair_is_cut_first(lengths, kept, small_bert, tmp_path):
    task = begin("classifier", tmp_path, model=small_bert, train_file=sample("classifier"), seq_length=12).task
    (example,) = task.encode([task.item("the " * lengths[0], "the " * lengths[1])], False)[0].examples
    assert example.types.tolist() == [0] * (kept[0] + 2) + [1] * (kept[1] + 1)


def test_a_held_out_share_and_cut_examples_are_reported(small_bert, tmp_path, capsys):
    flags = {"train_file": sample("classifier"), "eval_share": 0.25, "seq_length": 8, "epoch_num": 2, "keep_best": True}
    metrics = command("classifier", tmp_path, model=small_bert, train_batch_size=30, **flags)
    assert (metrics["eval_examples"], metrics["steps"]) == (20, 4)
    assert "--seq_length 8 cuts" in capsys.readouterr().err
    assert "Kept the best model" in (tmp_path / "report.html").read_text("utf-8")


def test_a_regression_model_can_go_on_in_other_units(small_bert, tmp_path):
    model = small_bert
    for unit in 1e5, 1.0:
        records = [{"text": text, "score": (0.5 + len(present)) * unit + 0.25} for text, present in rows(64)]
        _, predictions = fit(tmp_path / str(unit), model, write(tmp_path / "rows.jsonl", records), eval_file="")
        assert [line["label"] for line in predictions] == pytest.approx([r["score"] for r in records], abs=0.6 * unit)
        model = tmp_path / str(unit) / "run" / "model"


def test_predict_reads_the_columns_that_training_did(small_bert, tmp_path, capsys):
    records = [{"title": text, "text": "the road", "label": "lake" in present} for text, present in rows(16)]
    path = write(tmp_path / "rows.jsonl", records)
    _, want = fit(tmp_path, small_bert, path, text_columns="title", train_steps=3, seq_length=8)
    capsys.readouterr()
    assert main(["predict", f"--model={tmp_path / 'run' / 'model'}", f"--predict_file={path}"]) == 0
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == want
    assert main(["predict", f"--model={tmp_path / 'run' / 'model'}", "the " * 20]) == 0
    assert "--seq_length 8 cuts 1 of 1" in capsys.readouterr().err


def test_another_programs_model_takes_pairs_and_numbered_labels(small_bert, tmp_path, capsys):
    model = tmp_path / "model"
    peer.load("BertForSequenceClassification", small_bert).save_pretrained(model)
    shutil.copy(small_bert / "vocab.txt", model)
    records = [{"text": "the road", "text_pair": word, "label": number % 2} for number, word in enumerate(WORDS)]
    path = write(tmp_path / "pairs.jsonl", records)
    assert command("classifier", tmp_path / "scores", model=model, eval_file=path)["eval_examples"] == 3
    capsys.readouterr()
    assert main(["predict", f"--model={model}", f"--predict_file={path}"]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert lines == mindbert.load(model)([("the road", word) for word in WORDS])

    write(path, [record | {"label": "other"} for record in records])
    assert "no row is left" in refusal(
        capsys, "classifier", tmp_path / "no", model=model, eval_file=path, skip_bad_rows=1
    )


def test_a_gbk_sheet_of_whole_numbers_can_be_regression(small_bert, tmp_path, capsys):
    lines = [f"{text},{len(present)}\n" for text, present in rows(16)]
    (path := tmp_path / "a.csv").write_text("文本,标签\n" + "".join(lines), "gbk")
    assert "--encoding" in refusal(capsys, "classifier", tmp_path / "no", model=small_bert, train_file=path)
    metrics, _ = fit(tmp_path, small_bert, path, encoding="gbk", problem_type="regression", train_steps=2)
    assert "spearman" in metrics
    assert "text from column 文本, label from column 标签" in capsys.readouterr().err


def test_na_is_a_class_only_when_asked(small_bert, tmp_path, capsys):
    (path := tmp_path / "a.csv").write_text("text,label\nthe road,NA\nthe lake,yes\n")
    assert "a.csv:2: no label" in refusal(capsys, "classifier", tmp_path / "no", model=small_bert, train_file=path)
    fit(tmp_path, small_bert, path, problem_type="classes", train_steps=1)
    assert "F1 counts yes as positive" in capsys.readouterr().err


def test_scores_are_not_of_training_data_by_accident(small_bert, tmp_path, capsys):
    (folder := tmp_path / "data").mkdir()
    records = [{"text": f"{text} {number}", "label": number % 2} for number, (text, _) in enumerate(rows(20))]
    shouted = [record | {"text": record["text"].upper().replace(" ", "  ")} for record in records]
    train, dev = write(folder / "train.jsonl", records), write(folder / "dev.jsonl", shouted[:5])
    flags = {"model": small_bert, "eval_file": dev}
    assert "dev.jsonl is in both" in refusal(capsys, "classifier", tmp_path / "no", train_file=folder, **flags)
    assert "5 of 5 examples have a text" in begin("classifier", tmp_path, train_file=train, **flags).task.notes[-1]

    write(dev, shouted)
    data = begin("classifier", tmp_path, model=small_bert, train_file=folder, eval_share=0.5).begun.data
    trained, held = ({row.texts[0].split()[-1] for row in data[stage]} for stage in ("train", "eval"))
    assert (len(held), trained & held) == (10, set())
