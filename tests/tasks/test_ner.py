import json
import random
import shutil

import numpy as np
import pytest

import src as mindbert
from scripts import peer
from src.data.entities import Span, TaggedText, read_tagged
from src.data.files import Source
from src.tasks.scoring import score_entities
from tests.support import VOCAB, begin, command, json_lines, refusal, sample

QUICK = {"learning_rate": 3e-3, "train_steps": 120, "train_batch_size": 16}


@pytest.fixture(scope="module", params=[True, False], ids=["crf", "softmax"])
def trained(request, small_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ner")
    gold = read_tagged(Source(str(sample("ner", "eval")))).examples
    (folder / "plain.txt").write_text("".join(f"{item.text}\n" for item in gold))
    files = {"train_file": sample("ner"), "eval_file": sample("ner", "eval"), "predict_file": folder / "plain.txt"}
    return folder, gold, command("ner", folder / "run", model=small_bert, use_crf=request.param, **files, **QUICK)


def test_the_reported_f1_is_what_raw_text_gets(trained):
    folder, gold, metrics = trained
    lines = json_lines(folder / "run" / "predictions.jsonl")
    found = [[(Span(e["start"], e["end"], e["label"]), 1) for e in line["entities"]] for line in lines]
    assert metrics["f1"] > 80
    assert score_entities(gold, found).scores["f1"] == pytest.approx(metrics["f1"])
    assert metrics["eval_examples"] == len(lines) == 40
    assert (folder / "run" / "report.html").exists()


def test_a_saved_model_scores_the_same_alone(trained):
    folder, _, metrics = trained
    again = command("ner", folder / "again", model=folder / "run" / "model", eval_file=sample("ner", "eval"))
    assert again["f1"] == metrics["f1"]
    assert "steps" not in again


def test_long_odd_and_empty_texts_are_tagged_whole(trained):
    folder, gold, _ = trained
    texts = ["  \t".join(item.text for item in gold), "", "\u200b 😀 Cafe\u0301\u3000Grace Lin"]
    (folder / "odd.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    command("ner", folder / "odd", model=folder / "run" / "model", predict_file=folder / "odd.jsonl", seq_length=20)
    lines = json_lines(folder / "odd" / "predictions.jsonl")
    assert [line["text"] for line in lines] == texts
    assert all(line["text"][e["start"] : e["end"]] == e["text"] for line in lines for e in line["entities"])
    assert lines[0]["entities"][-1]["start"] > 0.9 * len(texts[0])
    assert lines[1]["entities"] == []


@pytest.mark.parametrize("seq_length", [8, 9, 33])
def test_gold_tags_survive_encoding_windows_and_decoding(seq_length, small_bert, tmp_path):
    task = begin("ner", tmp_path, model=small_bert, train_file=sample("ner"), seq_length=seq_length).task
    rng = random.Random(seq_length)
    pool = ["the", "Ben", "zqxjkvwpzqxj", "don't", "\u200b", "\ufe0f", "cafe\u0301", "北", "😀", "x" * 150, "[SEP]"]
    for _ in range(60):
        text, spans = "", []
        for _ in range(rng.randint(1, 15)):
            words = " ".join(rng.choices(pool, k=rng.randint(1, 3)))
            if rng.random() < 0.5:
                spans.append(Span(len(text), len(text) + len(words), rng.choice(["PER", "LOC"])))
            text += words + rng.choice([" ", "  ", "\t"])
        item = TaggedText(text, tuple(spans), "")
        (encoded,) = task.encode([item], True)
        assert all(len(example.ids) <= seq_length for example in encoded.examples)
        outputs = [(50 * np.eye(len(task.tags))[example.pick_labels],) for example in encoded.examples]
        entities = task.decode(item, encoded, outputs)["entities"]
        assert [Span(e["start"], e["end"], e["label"]) for e in entities] == spans


def test_bare_tags_are_scored_by_word(small_bert, tmp_path):
    sentence = "the DET\nmayor NOUN\ndoesn't AUX\nvisit VERB\nlake NOUN\ncamp NOUN\n. PUNCT\n\n"
    (tmp_path / "pos.txt").write_text(sentence * 8)
    files = {"train_file": tmp_path / "pos.txt", "eval_file": tmp_path / "pos.txt"}
    files["predict_file"] = files["eval_file"]
    assert command("ner", tmp_path / "run", model=small_bert, **files, **QUICK | {"train_steps": 40})["accuracy"] == 100
    assert [len(line["entities"]) for line in json_lines(tmp_path / "run" / "predictions.jsonl")] == [7] * 8


def test_another_programs_model_may_begin_an_entity_with_i(small_bert, tmp_path):
    model = peer.load("BertForTokenClassification", small_bert, id2label=dict(enumerate(["O", "B-PER", "I-PER"])))
    model.classifier.bias.data[:] = model.classifier.bias.new_tensor([20, 0, 25])
    model.save_pretrained(tmp_path)
    shutil.copy(VOCAB, tmp_path / "vocab.txt")
    assert [entity["text"] for entity in mindbert.load(tmp_path)("Ben")["entities"]] == ["Ben"]


def test_chinese_runs_on_its_own_sample(tmp_path):
    vocab = VOCAB.with_name("vocab_zh.txt")
    command("pretrain", tmp_path / "pre", bert_network="tiny", vocab_file_path=vocab, train_steps=2)
    assert command("ner", tmp_path / "ner", model=tmp_path / "pre" / "model", use_crf=True, train_steps=60)["f1"] > 60
    assert "吴佳宁" in (tmp_path / "ner" / "predictions.jsonl").read_text("utf-8")


def test_mistakes_stop_the_run_before_training(small_bert, tmp_path, capsys):
    def message(**flags):
        text = refusal(capsys, "ner", tmp_path / "run", **{"model": small_bert, "train_file": sample("ner")} | flags)
        assert not (tmp_path / "run" / "log.jsonl").exists()
        return text

    (tmp_path / "new.conll").write_text("a O\n\nBen B-PER\nMars B-PLANET\n")
    (tmp_path / "bad.conll").write_text("a O\nBen B-PER,B-LOC\n")
    (tmp_path / "none.conll").write_text("a O\nb O\n")
    assert "new.conll:3: the label 'PLANET'" in message(eval_file=tmp_path / "new.conll")
    assert "bad.conll:2" in message(train_file=tmp_path / "bad.conll")
    assert "whole sentences" in message(train_file=sample("classifier"))
    assert "nothing to learn" in message(train_file=tmp_path / "none.conll")
    assert "missing.txt: no such file" in message(eval_file=tmp_path / "missing.txt")
    assert "[UNK]" in message(train_file=sample("ner", language="zh"))
    assert "512 positions" in message(seq_length=600)
    assert "not trained for this task" in message(train_file="", predict_file=sample("ner", "predict"))


def test_the_crf_learns_at_its_own_rate_when_the_others_is_zero(small_bert, tmp_path):
    flags = {"train_file": sample("ner"), "eval_share": 0.2, "use_crf": True, "learning_rate": 0}
    run = begin("ner", tmp_path, model=small_bert, **flags)
    before = {name: weight.asnumpy().copy() for name, weight in run.engine.weights.items()}
    run.trainer().update()
    moved = {name for name, weight in run.engine.weights.items() if (weight.asnumpy() != before[name]).any()}
    assert moved == {"crf.transitions", "crf.first", "crf.last"}
    assert run.begun.data["eval"]
