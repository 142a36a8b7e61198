import random

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from src.data.entities import Span, TaggedText
from src.tasks.scoring import (
    NONE,
    score_classes,
    score_entities,
    score_label_sets,
    score_numbers,
    score_words,
)


def by_definition(gold, predicted):
    """Precision, recall and F1 of two sets."""
    right = len(gold & predicted)
    if not right:
        return 0, 0, 0
    precision, recall = 100 * right / len(predicted), 100 * right / len(gold)
    return precision, recall, 2 * precision * recall / (precision + recall)


def check_by_label(result, gold, predicted):
    """`gold` and `predicted` are sets of tuples that end in a label."""
    assert {score.label for score in result.by_label} == {item[-1] for item in gold | predicted}
    for label, *rates, support in result.by_label:
        want, got = ({item for item in items if item[-1] == label} for items in (gold, predicted))
        assert (*rates, support) == approx((*by_definition(want, got), len(want)))
    assert result.scores["macro_f1"] == approx(np.mean([score.f1 for score in result.by_label]))


def rates(result):
    return tuple(result.scores[key] for key in ("precision", "recall", "f1"))


def test_entities_worked_by_hand():
    spans = Span(0, 8, "PER"), Span(13, 16, "PER"), Span(20, 24, "LOC"), Span(28, 31, "DATE")
    found = [(Span(0, 3, "PER"), 0.9), (spans[1], 0.8), (Span(20, 24, "ORG"), 0.7)]
    result = score_entities([TaggedText("Ada King met Bob in Rome in May", spans, "")], [found])
    assert result.scores == approx({"precision": 100 / 3, "recall": 25, "f1": 200 / 7, "macro_f1": 12.5})
    pairs = [("PER", "PER"), ("PER", NONE), (NONE, "PER"), ("LOC", "ORG"), ("DATE", NONE)]
    assert result.confusion == dict.fromkeys(pairs, 1)
    assert result.mistakes == [
        ("[Ada] King met Bob in Rome in May", "PER: Ada King", "PER: Ada", 0.9),
        ("Ada King met Bob in [Rome] in May", "LOC: Rome", "ORG: Rome", 0.7),
        ("Ada King met Bob in Rome in [May]", "DATE: May", NONE, 0),
    ]


@pytest.mark.parametrize("seed", range(10))
def test_random_overlapping_entities(seed):
    rng = random.Random(seed)

    def draw():
        return {Span(*sorted(rng.sample(range(4), 2)), rng.choice("abc")) for _ in range(rng.randrange(5))}

    gold, predicted = [draw() for _ in range(20)], [draw() for _ in range(20)]
    examples = [TaggedText("same", tuple(spans), "") for spans in gold]
    result = score_entities(examples, [[(span, 1.0) for span in spans] for spans in predicted])
    want, got = ({(row, *span) for row in range(20) for span in side[row]} for side in (gold, predicted))
    assert rates(result) == approx(by_definition(want, got))
    check_by_label(result, want, got)


def test_a_mistake_shows_a_short_window():
    (mistake,) = score_entities([TaggedText("x" * 999, (Span(500, 501, "a"),), "")], [[]]).mistakes
    assert mistake.text == f"…{'x' * 40}[x]{'x' * 40}…"


def test_a_word_takes_the_label_at_its_first_character():
    gold = TaggedText("can't go on", (Span(0, 5, "AUX"), Span(6, 8, "VERB"), Span(9, 11, "ADP")), "")
    found = [(Span(0, 3, "AUX"), 0.9), (Span(3, 8, "ADP"), 0.6)]
    result = score_words([gold], [found])
    assert result.scores == approx({"accuracy": 100 / 3, "macro_f1": 100 / 3})
    assert result.mistakes == [("can't [go] on", "VERB", "ADP", 0.6), ("can't go [on]", "ADP", NONE, 0)]


@pytest.mark.parametrize("labels", ["ba", "dcba"])
@pytest.mark.parametrize("seed", range(5))
def test_random_classes(labels, seed):
    rng = random.Random(seed)
    gold = rng.choices(labels, k=50)
    predicted = [rng.choice([label, *labels]) for label in gold]
    positive = "a" if len(labels) == 2 else None
    result = score_classes([""] * 50, gold, predicted, np.ones(50, np.float32), [*labels, "unused"], positive)

    check_by_label(result, set(enumerate(gold)), set(enumerate(predicted)))
    assert [score.label for score in result.by_label] == list(labels)
    right = np.array(gold) == predicted
    assert result.scores["accuracy"] == approx(100 * right.mean())
    assert len(result.mistakes) == (~right).sum()
    # Matthews is the correlation of the two one-hot matrices, centred by class.
    x, y = (np.array(side)[:, None] == list(labels) for side in (gold, predicted))
    reference = stats.pearsonr((x - x.mean(0)).ravel(), (y - y.mean(0)).ravel())[0]
    assert result.scores["mcc"] == approx(100 * reference, abs=1e-9)
    assert rates(result) == result.by_label[1][1:4] if positive else "f1" not in result.scores


@pytest.mark.parametrize("seed", range(5))
def test_random_label_sets(seed):
    rng = random.Random(seed)
    gold, predicted = ([set(rng.sample("abc", rng.randrange(3))) for _ in range(40)] for _ in range(2))
    result = score_label_sets([""] * 40, gold, predicted, [1.0] * 40, list("abc"))
    want, got = ({(row, label) for row in range(40) for label in side[row]} for side in (gold, predicted))
    assert rates(result) == approx(by_definition(want, got))
    assert result.scores["accuracy"] == approx(100 * np.mean([a == b for a, b in zip(gold, predicted)]))
    check_by_label(result, want, got)


@pytest.mark.parametrize("seed", range(5))
def test_correlations_with_ties(seed):
    rng = np.random.default_rng(seed)
    gold = rng.integers(0, 6, 60)
    predicted = (gold + rng.normal(0, 2, 60)).round()
    result = score_numbers([""] * 60, gold, predicted)
    assert result.scores["pearson"] == approx(100 * stats.pearsonr(gold, predicted)[0])
    assert result.scores["spearman"] == approx(100 * stats.spearmanr(gold, predicted)[0])
    assert max(mistake.weight for mistake in result.mistakes) == abs(gold - predicted).max()


@pytest.mark.filterwarnings("error")
def test_undefined_scores_are_zero():
    for result in [
        score_entities([TaggedText("a", (), "")], [[]]),
        score_words([], []),
        score_classes(["a"], ["no"], ["yes"], [1.0], ["no", "yes"], "yes"),
        score_label_sets([], [], [], [], ["a"]),
        score_numbers(["a"] * 3, [1, 2, 3], [0.1] * 3),
        score_numbers(["a"], [1], [2]),
        score_numbers([], [], []),
    ]:
        assert set(result.scores.values()) == {0}


def test_a_class_may_be_called_none():
    def scores(name):
        gold, said = [name, name, "a", "a", "b"], [name, "a", "a", name, "b"]
        return score_classes([""] * 5, gold, said, [1] * 5, [name, "a", "b"]).scores

    assert scores("(none)") == scores("c")
