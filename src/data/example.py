"""What every task encodes its text into."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

NOTHING = np.zeros(0, np.int32)
NO_LABEL = np.zeros(1, np.int32)


class Example(NamedTuple):
    ids: np.ndarray  # [length]
    types: np.ndarray  # [length], segment ids
    picks: np.ndarray = NOTHING  # the positions that the head reads, beside [CLS]
    pick_labels: np.ndarray = NOTHING  # one a pick, or none at all
    label: np.ndarray = NO_LABEL  # of the example as a whole; one shape and type throughout a task


class Examples(Protocol):
    """A training set. An example may differ between epochs, as masked text does."""

    longest: int

    def __len__(self) -> int: ...

    def get(self, index: int, epoch: int) -> Example: ...


class FixedExamples:
    def __init__(self, examples: Sequence[Example]) -> None:
        self.examples = examples
        self.longest = max((len(example.ids) for example in examples), default=0)

    def __len__(self) -> int:
        return len(self.examples)

    def get(self, index: int, epoch: int) -> Example:
        return self.examples[index]
