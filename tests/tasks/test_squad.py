import json
import random

import numpy as np
import pytest

import src as mindbert
from src.data.files import Source
from src.data.questions import Answer, Question, read_questions
from tests.support import begin, command, json_lines, sample


@pytest.mark.parametrize("seq_length", [16, 17, 64])
def test_gold_answers_survive_windows_and_come_back_as_exact_slices(seq_length, small_bert, tmp_path):
    task = begin("squad", tmp_path, model=small_bert, train_file=sample("squad"), seq_length=seq_length).task
    rng, pool = random.Random(seq_length), ["the", "LAKE", "ro\u0301ad\u0301", "北", "😀", "Bànk"]
    for _ in range(60):
        words = [word + rng.choice([" ", "  ", "\n", "\u00a0"]) for word in rng.choices(pool, k=rng.randint(1, 150))]
        first = rng.randrange(len(words))
        answer = Answer("".join(words[first : first + rng.randint(1, 3)]).strip(), len("".join(words[:first])))
        item = Question("1", "the " * rng.randint(0, 80), "".join(words), (answer,), False, "")
        (encoded,) = task.encode([item], True)

        covered = {
            start + i for start, e in zip(encoded.places.starts, encoded.examples) for i in range(len(e.picks) - 1)
        }
        assert covered == set(range(len(words)))
        assert all(len(example.ids) <= seq_length for example in encoded.examples)
        outputs = [(50 * np.eye(len(example.picks))[example.label].T,) for example in encoded.examples]
        prediction = task.decode(item, encoded, outputs)
        assert (prediction["answer"], prediction["start"]) == answer
        assert item.context[prediction["start"] : prediction["end"]] == answer.text


def test_it_learns_to_answer_and_to_abstain(small_bert, tmp_path):
    rng, lines = random.Random(0), []
    for number in range(64):
        words = rng.sample(["the", "old", "new", "road", "bank"] + ["lake"] * (number % 2), 5 + number % 2)
        answers = [{"text": "lake", "answer_start": " ".join(words).index("lake")}] if number % 2 else []
        lines.append({"id": "same", "question": "where?", "context": " ".join(words), "answers": answers})
    path = tmp_path / "questions.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    files = dict.fromkeys(["train_file", "eval_file", "predict_file"], path)
    metrics = command("squad", tmp_path / "run", model=small_bert, learning_rate=3e-3, train_steps=120, **files)
    assert (metrics["exact_match"], metrics["f1"], metrics["eval_examples"]) == (100, 100, 64)
    assert [line["answer"] for line in json_lines(tmp_path / "run" / "predictions.jsonl")] == ["", "lake"] * 32
    assert "would give the best F1, 100.00" in (tmp_path / "run" / "report.html").read_text("utf-8")

    model, inputs = (
        tmp_path / "run" / "model",
        [("where?", "the LAKE bank"), ("where?", "the old bank"), ("where?", "")],
    )
    assert [line["answer"] for line in mindbert.load(model)(inputs)] == ["LAKE", "", ""]
    assert mindbert.load(model, null_threshold=1e6)(inputs[1])["answer"]


def test_questions_on_one_context_are_held_out_together(small_bert, tmp_path):
    data = begin("squad", tmp_path, model=small_bert, train_file=sample("squad"), eval_share=0.5).begun.data
    assert len(data["train"]) + len(data["eval"]) == 36
    assert 18 <= len(data["eval"]) <= 22
    assert not {item.context for item in data["train"]} & {item.context for item in data["eval"]}


def test_the_threshold_that_is_named_lets_its_answer_through(small_bert, tmp_path):
    task = begin("squad", tmp_path, model=small_bert, train_file=sample("squad"), null_threshold=1.0).task
    item = task.item("where?", "lake")
    logits = np.array([[0.50002, 0.50002], [0, 0]])
    prediction = task.decode(item, task.encode([item], False)[0], [(logits,)])
    assert (prediction["null_margin"], prediction["answer"]) == (1.0, "lake")


def test_cmrc_answers_come_back_or_are_counted(data, small_bert, tmp_path):
    task = begin("squad", tmp_path, model=small_bert, train_file=sample("squad"), max_answer_length=200).task
    items = read_questions(Source(str(data / "cmrc2018" / "dev.json")))[::4]
    items[0] = items[0]._replace(answers=(Answer("absent", None),))
    encodings = task.encode(items, True)
    assert task.notes[-1].startswith("1 questions are left out")
    kept = [(item, encoded) for item, encoded in zip(items, encodings) if encoded.examples]
    predictions = [
        task.decode(item, encoded, [(50 * np.eye(len(e.picks))[e.label].T,) for e in encoded.examples])
        for item, encoded in kept
    ]
    assert len(kept) == len(items) - 1
    assert task.score([item for item, _ in kept], predictions).scores["exact_match"] > 97
