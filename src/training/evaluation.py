"""What a task says about a model's answers, in the one form that the loop and the report understand."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


class LabelScore(NamedTuple):
    label: str
    precision: float  # percent, like recall and f1
    recall: float
    f1: float
    support: int  # gold items with this label


class Mistake(NamedTuple):
    text: str
    expected: str
    predicted: str
    weight: float  # the report shows the largest: the model's confidence, or the size of a regression error


@dataclass
class Evaluation:
    scores: dict[str, float]  # keys of metrics.json
    by_label: list[LabelScore] = field(default_factory=list)
    confusion: Counter[tuple[str, str]] = field(default_factory=Counter)  # (expected, predicted): count
    mistakes: list[Mistake] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
