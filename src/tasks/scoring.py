"""Scores, in percent, and the mistakes behind them. A score that would divide by zero is 0."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ..data.entities import Span, TaggedText
from ..training.evaluation import Evaluation, LabelScore, Mistake

NONE = "(none) "  # labels are stripped, so none can equal it
CONTEXT_CHARACTERS = 40  # shown on each side of a mistaken entity

# (expected, predicted): count. NONE stands opposite an item that was missed or made up.
Confusion = Counter[tuple[str, str]]


def score_entities(gold: list[TaggedText], predicted: list[list[tuple[Span, float]]]) -> Evaluation:
    """An entity is right only if its type, start and end all are."""
    confusion = Confusion()
    mistakes: list[Mistake] = []
    for example, found in zip(gold, predicted, strict=True):
        confidences = dict(found)
        expected = set(example.spans)
        missed = sorted(expected - confidences.keys())
        wrong = {span: confidence for span, confidence in confidences.items() if span not in expected}
        confusion.update((span.label, span.label) for span in confidences if span in expected)
        confusion.update(_confused_labels(missed, list(wrong)))
        mistakes += _entity_mistakes(example.text, missed, wrong)
    by_label = scores_by_label(confusion)
    return Evaluation(_micro(confusion) | _macro(by_label), by_label, confusion, mistakes)


def score_words(gold: list[TaggedText], predicted: list[list[tuple[Span, float]]]) -> Evaluation:
    """Each gold word takes the label that was predicted for its first character."""
    confusion, mistakes = Confusion(), []
    for example, found in zip(gold, predicted, strict=True):
        covering = {at: (span.label, score) for span, score in found for at in range(span.start, span.end)}
        for word in example.spans:
            label, confidence = covering.get(word.start, (NONE, 0.0))
            confusion[word.label, label] += 1
            if label != word.label:
                mistakes.append(Mistake(_in_context(example.text, word), word.label, label, confidence))
    by_label = scores_by_label(confusion)
    scores = {"accuracy": _percent(_right(confusion), confusion.total())} | _macro(by_label)
    return Evaluation(scores, by_label, confusion, mistakes)


def score_classes(
    texts: Sequence[str],
    gold: list[str],
    predicted: list[str],
    confidences: Sequence[float] | np.ndarray,
    labels: list[str],
    positive: str | None = None,
) -> Evaluation:
    """One label a text. With `positive`, that class's precision, recall and F1 are reported too."""
    rows = list(zip(texts, gold, predicted, map(float, confidences), strict=True))
    confusion = Confusion(zip(gold, predicted))
    by_label = scores_by_label(confusion, labels)
    scores = {"accuracy": _percent(_right(confusion), len(gold)), "mcc": _matthews(confusion)}
    if positive is not None:
        expected, found = _totals(confusion)
        scores |= _precision_recall_f1(confusion[positive, positive], expected[positive], found[positive])
    mistakes = [Mistake(text, want, got, confidence) for text, want, got, confidence in rows if want != got]
    return Evaluation(scores | _macro(by_label), by_label, confusion, mistakes)


def score_label_sets(
    texts: Sequence[str],
    gold: list[set[str]],
    predicted: list[set[str]],
    confidences: Sequence[float] | np.ndarray,
    labels: list[str],
) -> Evaluation:
    """Several labels a text. Accuracy counts the texts whose whole set is right."""
    counts, mistakes = Confusion(), []
    for text, want, got, confidence in zip(texts, gold, predicted, map(float, confidences), strict=True):
        counts.update((one if one in want else NONE, one if one in got else NONE) for one in want | got)
        if want != got:
            shown = [", ".join(sorted(names)) or NONE for names in (want, got)]
            mistakes.append(Mistake(text, shown[0], shown[1], confidence))
    by_label = scores_by_label(counts, labels)
    scores = {"accuracy": _percent(len(gold) - len(mistakes), len(gold))} | _micro(counts) | _macro(by_label)
    return Evaluation(scores, by_label, mistakes=mistakes)  # no label is taken *for* another: no confusion


def score_numbers(
    texts: Sequence[str], gold: Sequence[float] | np.ndarray, predicted: Sequence[float] | np.ndarray
) -> Evaluation:
    x, y = np.asarray(gold, np.float64), np.asarray(predicted, np.float64)
    mistakes = [
        Mistake(text, f"{want:g}", f"{got:g}", abs(want - got))
        for text, want, got in zip(texts, x.tolist(), y.tolist(), strict=True)
        if want != got
    ]
    scores = {"pearson": _pearson(x, y), "spearman": _pearson(_ranks(x), _ranks(y))}
    return Evaluation(scores, mistakes=mistakes)


def _percent(part: float, whole: float) -> float:
    return 100 * part / whole if whole else 0.0


def _right(confusion: Confusion) -> int:
    return sum(count for (want, got), count in confusion.items() if want == got)


def _totals(confusion: Confusion) -> tuple[Counter[str], Counter[str]]:
    """How often each label was expected, and how often predicted."""
    expected, found = Counter[str](), Counter[str]()
    for (want, got), count in confusion.items():
        expected[want] += count
        found[got] += count
    del expected[NONE], found[NONE]
    return expected, found


def _precision_recall_f1(right: int, expected: int, found: int) -> dict[str, float]:
    f1 = _percent(2 * right, expected + found)
    return {"precision": _percent(right, found), "recall": _percent(right, expected), "f1": f1}


def scores_by_label(confusion: Confusion, order: Sequence[str] = ()) -> list[LabelScore]:
    """A label that was neither expected nor predicted has no score, and so cannot lower macro F1."""
    expected, found = _totals(confusion)
    scores = []
    for label in dict.fromkeys([*order, *sorted(expected | found)]):
        if expected[label] or found[label]:
            rates = _precision_recall_f1(confusion[label, label], expected[label], found[label])
            scores.append(LabelScore(label, support=expected[label], **rates))
    return scores


def _micro(confusion: Confusion) -> dict[str, float]:
    expected, found = _totals(confusion)
    return _precision_recall_f1(_right(confusion), expected.total(), found.total())


def _macro(by_label: list[LabelScore]) -> dict[str, float]:
    return {"macro_f1": sum(score.f1 for score in by_label) / max(len(by_label), 1)}


def _matthews(confusion: Confusion) -> float:
    """Gorodkin's form for any number of classes; with two, it is the usual one."""
    expected, found = _totals(confusion)
    total = confusion.total()
    covariance = _right(confusion) * total - sum(expected[label] * found[label] for label in expected)
    variances = [total**2 - sum(count**2 for count in side.values()) for side in (expected, found)]
    return _percent(covariance, math.sqrt(math.prod(variances)))


def _pearson(x: np.ndarray, y: np.ndarray) -> float:
    if len(x) < 2 or not np.isfinite([x, y]).all() or np.ptp(x) == 0 or np.ptp(y) == 0:
        return 0.0
    return 100 * float(np.corrcoef(x, y)[0, 1])


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes - 1) / 2)[group]


def _confused_labels(missed: list[Span], wrong: list[Span]) -> Iterator[tuple[str, str]]:
    """One type counts as taken for another only where the start and end are right."""
    unpaired: dict[tuple[int, int], list[str]] = {}
    for start, end, label in missed:
        unpaired.setdefault((start, end), []).append(label)
    for start, end, label in wrong:
        here = unpaired.get((start, end))
        yield here.pop() if here else NONE, label
    yield from ((label, NONE) for labels in unpaired.values() for label in labels)


def _entity_mistakes(text: str, missed: list[Span], wrong: dict[Span, float]) -> Iterator[Mistake]:
    """A wrong entity is shown beside the missed one that it overlaps, as the two are one mistake."""

    def name(span: Span | None) -> str:
        return f"{span.label}: {text[span.start : span.end]}" if span else NONE

    covering = {at: span for span in missed for at in range(span.start, span.end)}
    shown = set()
    for span, confidence in wrong.items():
        meant = next((covering[at] for at in range(span.start, span.end) if at in covering), None)
        shown.add(meant)
        yield Mistake(_in_context(text, span), name(meant), name(span), confidence)
    # Nothing was predicted here, so there is no confidence to rank these by.
    yield from (Mistake(_in_context(text, span), name(span), NONE, 0.0) for span in missed if span not in shown)


def _in_context(text: str, span: Span) -> str:
    left, right = max(span.start - CONTEXT_CHARACTERS, 0), span.end + CONTEXT_CHARACTERS
    window = f"{text[left : span.start]}[{text[span.start : span.end]}]{text[span.end : right]}"
    return ("…" if left else "") + window + ("…" if right < len(text) else "")
