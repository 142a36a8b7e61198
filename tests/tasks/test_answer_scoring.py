import random

import pytest

from src.data.files import Source
from src.data.questions import Answer, Question, read_questions
from src.tasks.answer_scoring import best_null_threshold, is_chinese, score_answers
from src.training.evaluation import LabelScore, Mistake

ENGLISH, CHINESE = "It is called 北京 in Chinese.", "这是一段中文 text。"


def question(*golds, context=ENGLISH):
    return Question("q", "?", context, tuple(Answer(gold, None) for gold in golds), not golds, "f:1")


@pytest.mark.parametrize(
    ("context", "golds", "answer", "exact", "f1"),
    [
        (ENGLISH, ["The Denver Broncos"], "denver  broncos!", 100, 100),
        (ENGLISH, ["red fox", "big old red fox"], "fox old red", 0, 600 / 7),  # 3 of 3 and 3 of 4
        (ENGLISH, ["go go go"], "go", 0, 50),
        (ENGLISH, ["well-known"], "well known", 0, 0),
        (ENGLISH, ["cat", "."], "", 100, 0),  # SQuAD 1.1 keeps a gold answer that normalises to nothing
        (ENGLISH, [], "", 100, 100),
        (ENGLISH, [], "cat", 0, 0),
        (CHINESE, ["《战国无双》"], "战国无双。", 100, 100),
        (CHINESE, ["北京大学"], "北京的大学", 0, 400 / 9),  # an unbroken run of 2, in 5 and 4
        (CHINESE, ["光荣和ω-Force"], "ωforce", 0, 40),  # 1 of 1 and 1 of 4
        (CHINESE, ["1,200.5米"], "200米", 0, 50),  # a number is one token
        (CHINESE, ["约50%"], "50", 0, 50),  # 约, 50 and %
        (CHINESE, ["天篷(canopy)"], "canopy", 0, 100 / 3),  # 1 of 1 and 1 of 5
        (CHINESE, ["好……"], "好", 0, 200 / 3),
        (CHINESE, [], "", 100, 100),
    ],
)
def test_scores_worked_out_in_full(context, golds, answer, exact, f1):
    scores = score_answers([question(*golds, context=context)], [answer], [1.0]).scores
    assert scores == pytest.approx({"exact_match": exact, "f1": f1})


def test_unanswerable_questions():
    questions = [question("cat"), question("dog", "."), question(), question()]
    evaluation = score_answers(questions, ["cat", "", "", ""], [0.9, 0.8, 0.7, 0.6])
    assert evaluation.scores == {"exact_match": 75, "f1": 75}
    assert evaluation.mistakes == [Mistake(f"?\n{ENGLISH}", "dog | .", "(no answer)", 0.8)]
    assert evaluation.by_label[1] == LabelScore("unanswerable", pytest.approx(200 / 3), 100, 80, 2)


def test_the_threshold_is_the_best_there_is():
    for seed in range(50):
        rng = random.Random(seed)
        questions = [question(*rng.choice([[], ["red fox"]])) for _ in range(8)]
        answers = rng.choices(["red fox", "fox", "dog", ""], k=8)
        margins = rng.choices([-1.0, 0.0, 2.5], k=8)

        def f1_at(threshold, questions=questions, answers=answers, margins=margins):
            kept = ["" if margin > threshold else answer for answer, margin in zip(answers, margins)]
            return score_answers(questions, kept, margins).scores["f1"]

        threshold, f1 = best_null_threshold(questions, answers, margins)
        assert f1 == pytest.approx(f1_at(threshold)) == max(map(f1_at, [-9, *margins]))


@pytest.mark.parametrize("name", ["squad2/dev-half.json", "cmrc2018/dev-original.json"])
def test_gold_answers_score_full_marks(data, name):
    questions = read_questions(Source(str(data / name)))
    answers = [question.answers[0].text if question.answers else "" for question in questions]
    assert is_chinese(questions) == name.startswith("cmrc")
    assert score_answers(questions, answers, [1.0] * len(answers)).scores == {"exact_match": 100, "f1": 100}
