"""The few shapes of a compiled step: examples share rows of one length, and the number of rows takes few values."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from .data.example import Examples

_TRAINING_SHAPES = 4  # with two for inference, the gradient's norm and the update, a run compiles eight times
_SAMPLED_EXAMPLES = 6400
_LONGEST_WIDENED_ROW = 256  # attention takes memory in the square of the length
_ATTENTION_PARITY = 4600  # the length at which Base's attention costs as much as the rest of a layer


@dataclass
class FixedShapes:
    examples: int
    longest: int  # of the examples
    length: int  # of a row
    picked_share: float  # the most of an example's tokens that its head reads
    most_shapes: int
    row_counts: list[int] = field(default_factory=list)

    @classmethod
    def for_training(cls, examples: Examples, batch_size: int, picked_share: float) -> "FixedShapes":
        """The row length and counts that cost least on a sample. Examples of over half a row leave gaps."""
        drawn = np.random.default_rng(0).integers(
            len(examples), size=(max(_SAMPLED_EXAMPLES // batch_size, 20), batch_size)
        )
        batches = [np.array([len(examples.get(i, 0).ids) for i in batch[: len(examples)]]) for batch in drawn.tolist()]
        longest, choices = examples.longest, []
        shortest = -(-longest // 16) * 16
        for length in range(shortest, max(shortest, _LONGEST_WIDENED_ROW) + 1, 16):
            needed = np.array([_first_fit(lengths, length)[1] for lengths in batches])
            *fewer, most = np.unique(needed).tolist()
            for smaller in itertools.combinations(fewer, min(len(fewer), _TRAINING_SHAPES - 2)):  # one is held back
                rows = np.array([*smaller, most])[np.searchsorted(smaller, needed)].sum()
                choices.append((rows * length * (1 + length / _ATTENTION_PARITY), length, [*smaller, most]))
        _, length, row_counts = min(choices)
        return cls(batch_size, longest, length, picked_share, _TRAINING_SHAPES, row_counts)

    def place(self, lengths: np.ndarray) -> tuple[np.ndarray, int]:
        """Each example's first token, and the number of rows."""
        starts, rows = _first_fit(lengths, self.length)
        known = min((count for count in self.row_counts if count >= rows), default=None)
        exhausted = len(self.row_counts) >= self.most_shapes - 1
        if known is not None and (known <= 1.15 * rows or exhausted):
            return starts, known
        enough = -(-self.examples // (self.length // self.longest))  # for any batch
        self.row_counts.append(enough if exhausted else min(round(1.04 * rows), enough))
        return starts, self.row_counts[-1]


def _first_fit(lengths: np.ndarray, room: int) -> tuple[np.ndarray, int]:
    """Longest first, each into the first row with room. Returns their first tokens, and the rows used."""
    used, starts = np.zeros(len(lengths), int), np.empty_like(lengths)
    for index in np.argsort(-lengths, kind="stable"):
        row = np.argmax(used + lengths[index] <= room)
        starts[index] = row * room + used[row]
        used[row] += lengths[index]
    return starts, np.count_nonzero(used)
