"""Examples to shuffled, padding-free batches.

Order and dropout are hashes of the seed, the epoch and the example. So any update can be made without
the ones before it, and it is the same however it is split into ranks and passes.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .data.example import Example, Examples
from .shapes import FixedShapes


class Batch(NamedTuple):
    """Examples as one flat run of tokens. Fixed shapes add filler, which no real token or loss sees."""

    ids: np.ndarray  # [tokens]
    mask: np.ndarray  # [examples + 1] offsets or, for fixed shapes, [rows, length, length]
    types: np.ndarray  # [tokens]
    packing: tuple[np.ndarray, ...]  # see bert_model.Packing
    pick_labels: np.ndarray  # [picks]; -1 on filler
    pick_grid: np.ndarray  # [examples, most picks]: each example's rows among the picks, then -1
    labels: np.ndarray  # [examples, ...]
    present: np.ndarray  # [examples]; 0 on filler
    shares: np.ndarray  # [2]: 1 / the whole update's number of picks, and of examples
    lengths: np.ndarray  # [examples]; 1 on filler
    longest: int  # of these examples or, for fixed shapes, of any

    @property
    def inputs(self) -> tuple:
        return self.ids, self.mask, self.types, self.packing

    @property
    def picks(self) -> np.ndarray:
        return self.packing[3]

    @property
    def targets(self) -> tuple:
        return self.pick_labels, self.pick_grid, self.labels, self.present, self.shares


def pack(
    examples: Sequence[Example],
    shapes: FixedShapes | None = None,
    keys: np.ndarray | None = None,  # [examples], for dropout
    shares: Sequence[float] = (1.0, 1.0),
) -> Batch:
    ids, types, picks, pick_labels, labels = zip(*examples)
    lengths, pick_counts = np.array([*map(len, ids)]), np.array([*map(len, picks)])
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    owners = np.repeat(np.arange(len(examples)), lengths)  # [real tokens]
    positions = np.arange(offsets[-1]) - offsets[owners]

    if shapes is None:
        starts, tokens, slots = offsets[:-1], offsets[-1], len(examples)
        pick_slots, most_picks = max(pick_counts.sum(), 1), max(pick_counts.max(), 1)
    else:
        starts, rows = shapes.place(lengths)
        tokens, slots = rows * shapes.length, shapes.examples
        pick_slots = min(tokens, math.ceil(tokens * shapes.picked_share) + slots)
        most_picks = shapes.longest

    def spread(values: np.ndarray) -> np.ndarray:  # [real tokens] -> [tokens]
        out = np.zeros(tokens, np.int32)
        out[starts[owners] + positions] = values
        return out

    if shapes is None:
        mask = offsets.astype(np.int32)
    else:
        grid = spread(owners + 1).reshape(-1, shapes.length)
        mask = grid[:, :, None] == grid[:, None, :]
    noise = np.zeros(1) if keys is None else _hash(keys[owners], positions) >> np.uint64(33)
    picked = np.concatenate(picks) + np.repeat(starts, pick_counts)
    is_pick = np.arange(most_picks) < _fill(pick_counts, slots)[:, None]
    return Batch(
        ids=spread(np.concatenate(ids)),
        mask=mask,
        types=spread(np.concatenate(types)),
        packing=(spread(positions), spread(noise), _fill(starts, slots), _fill(picked, pick_slots)),
        pick_labels=_fill(np.concatenate(pick_labels), pick_slots, -1),
        pick_grid=np.where(is_pick, np.cumsum(is_pick).reshape(is_pick.shape) - 1, -1).astype(np.int32),
        labels=_fill(np.stack(labels), slots),
        present=_fill(np.ones(len(examples)), slots),
        shares=np.array(shares, np.float32),
        lengths=_fill(lengths, slots, 1),
        longest=shapes.longest if shapes else lengths.max(),
    )


def _fill(values: np.ndarray, size: int, filler: int = 0) -> np.ndarray:
    out = np.full((size, *values.shape[1:]), filler, np.float32 if values.dtype.kind == "f" else np.int32)
    out[: len(values)] = values
    return out


@dataclass
class Updates:
    """The run's updates, by number. An epoch visits every example once; its last update may be short."""

    examples: Examples
    batch_size: int
    passes: int
    seed: int
    shapes: FixedShapes | None = None
    rank: int = 0
    rank_count: int = 1

    def __post_init__(self) -> None:
        self.size = self.batch_size * self.passes * self.rank_count
        self.per_epoch = math.ceil(len(self.examples) / self.size)

    def draw(self, step: int) -> tuple[list[Example], np.ndarray]:
        """This rank's examples of an update, and their dropout keys."""
        epoch, within = divmod(step, self.per_epoch)
        key = _hash(np.array([self.seed], np.uint64), epoch)
        places = np.arange(within * self.size, min((within + 1) * self.size, len(self.examples)))
        indices = shuffle(places[self.rank :: self.rank_count], len(self.examples), key)
        return [self.examples.get(index, epoch) for index in indices.tolist()], _hash(~key, indices)

    def get(self, step: int, total: Callable[..., Sequence[float]] = lambda *counts: counts) -> tuple[list[Batch], int]:
        """This rank's batches, one a pass, and the whole update's real tokens. `total` sums over the ranks."""
        examples, keys = self.draw(step)
        count, picks, tokens = total(
            len(examples), sum(len(e.picks) for e in examples), sum(len(e.ids) for e in examples)
        )
        shares = 1 / max(picks, 1), 1 / count
        if not examples:  # a short update: this rank still has to join in the sum, with zeros
            examples, keys, shares = [self.examples.get(0, 0)], np.zeros(1, np.uint64), (0.0, 0.0)
        parts = [slice(start, start + self.batch_size) for start in range(0, len(examples), self.batch_size)]
        return [pack(examples[part], self.shapes, keys[part], shares) for part in parts], int(tokens)


def in_groups(examples: Iterable[Example], most_examples: int, most_tokens: float) -> Iterator[list[Example]]:
    """Examples in their own order, for inference."""
    group: list[Example] = []
    tokens = 0
    for example in examples:
        if group and (len(group) == most_examples or tokens + len(example.ids) > most_tokens):
            yield group
            group, tokens = [], 0
        group.append(example)
        tokens += len(example.ids)
    if group:
        yield group


def shuffle(places: np.ndarray, count: int, key: np.ndarray) -> np.ndarray:
    """Some entries of a permutation of range(count), which is never built: a corpus may have billions.

    A Feistel network permutes the numbers of 2 * half bits; results past `count` go through it again.
    """
    half = np.uint64(max(2, ((count - 1).bit_length() + 1) // 2))
    low_bits = (np.uint64(1) << half) - np.uint64(1)
    values, pending = places.astype(np.uint64), np.ones(len(places), bool)
    round_keys = _hash(key, np.arange(6))
    while pending.any():
        left, right = values[pending] >> half, values[pending] & low_bits
        for round_key in round_keys[:, None]:
            left, right = right, left ^ (_hash(round_key, right) & low_bits)
        values[pending] = left << half | right
        pending = values >= count
    return values.astype(np.int64)


def _hash(keys: np.ndarray, counters: np.ndarray | int) -> np.ndarray:
    """64 random bits for each (key, counter): SplitMix64."""
    bits = keys + (np.array(counters, np.uint64, ndmin=1) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
