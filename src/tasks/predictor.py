"""The inference that all tasks share."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from ..data.example import Example
from ..dataset import in_groups, pack
from ..shapes import FixedShapes
from ..training.engine import Engine
from .task import Head, Outputs, Prediction

_ITEMS_AT_ONCE = 512  # bounds memory, however long the file
_TOKENS_AT_ONCE = 1024  # more would not multiply faster, and would leave the cache
_EXAMPLES_AT_ONCE = 32  # in a compiled step


class Predictor:
    """Items to predictions, in order, through the task's own encode and decode."""

    def __init__(self, task: Head, engine: Engine) -> None:
        self.task, self.engine, self.shapes = task, engine, None
        if engine.kernels.static_shapes:
            examples = task.settings.train_batch_size or _EXAMPLES_AT_ONCE
            self.shapes = FixedShapes(examples, task.seq_length, task.seq_length, task.picked_share, most_shapes=2)

    def __call__(self, items: Iterable[Any]) -> Iterator[Prediction]:
        items = iter(items)
        while chunk := list(itertools.islice(items, _ITEMS_AT_ONCE)):
            encodings = self.task.encode(chunk, False)
            outputs = self.outputs(example for encoded in encodings for example in encoded.examples)
            for item, encoded in zip(chunk, encodings):
                yield self.task.decode(item, encoded, list(itertools.islice(outputs, len(encoded.examples))))

    def outputs(self, examples: Iterable[Example]) -> Iterator[Outputs]:
        limits = (self.shapes.examples, math.inf) if self.shapes else (_TOKENS_AT_ONCE, _TOKENS_AT_ONCE)
        for group in in_groups(examples, *limits):
            arrays = self.engine.outputs(self.task.model_inputs(pack(group, self.shapes)))
            start = 0
            for index, example in enumerate(group):
                rows = {"examples": index, "picks": slice(start, start := start + len(example.picks))}
                yield tuple(array[rows[kind]] for array, kind in zip(arrays, self.task.output_rows))
