"""What a task must say, and the inference that all tasks share."""

import itertools
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from mindspore import nn

from ..config import BertConfig, Settings
from ..data.example import Example, Examples, FixedExamples
from ..data.files import Source
from ..data.recorded import Record
from ..data.texts import stream_texts
from ..data.tokenizer import Tokenizer
from ..dataset import Batch, FixedShapes, in_groups, pack
from ..kernels import Kernels
from ..training.engine import Engine
from ..training.evaluation import Evaluation
from ..training.run_folder import digest_files

log = logging.getLogger(__name__)

Prediction = dict[str, Any]  # a line of predictions.jsonl
Outputs = tuple[np.ndarray, ...]  # one example's rows of each of the model's outputs

_ITEMS_AT_ONCE = 512  # bounds memory, however long the file
_TOKENS_AT_ONCE = 1024  # more would not multiply faster, and would leave the cache
_EXAMPLES_AT_ONCE = 32  # in a compiled step


class Encoded(NamedTuple):
    """One item as the model sees it."""

    examples: list[Example]  # its windows
    places: Any = None  # what decode needs to find its way back to the text


class Head(ABC):
    """encode -> network -> decode: all that using a model takes. Unless `item` says otherwise, an item is a text."""

    picked_share = 1.0  # the most of an example's tokens that the head reads
    output_rows: tuple[str, ...] = ("picks",)  # what a row is in each model output: "picks" or "examples"
    text_counts: tuple[int, ...] = (1,)  # how many texts an item may have; the first is the usual number
    retrained: tuple[str, ...] = ()  # how the names begin of stored weights that do not fit

    def __init__(self, settings: Settings, tokenizer: Tokenizer, saved: dict[str, Any]) -> None:
        """`saved` is the model's config.json."""
        assert settings.seq_length
        self.settings, self.tokenizer, self.saved, self.seq_length = settings, tokenizer, saved, settings.seq_length

    @abstractmethod
    def network(self, config: BertConfig, kernels: Kernels) -> nn.Cell:
        """A cell that returns the loss, with the model as its `model`."""

    @abstractmethod
    def encode(self, items: Sequence[Any], training: bool) -> list[Encoded]: ...

    @abstractmethod
    def decode(self, item: Any, encoded: Encoded, outputs: list[Outputs]) -> Prediction: ...

    def warn_if_cut(self, cut: int, count: int, what: str = "texts") -> None:
        if cut:
            log.warning("--seq_length %d cuts %d of %d %s.", self.seq_length, cut, count, what)

    def item(self, *texts: str) -> Any:
        return texts[0]

    def stream(self, source: Source) -> Iterable[Any]:
        """The items of a file to predict on, read as they are needed where the format allows."""
        return map(self.item, stream_texts(source, self.settings.text_columns))

    def model_inputs(self, batch: Batch) -> tuple:
        return batch.inputs


class Task(Head):
    """A head that can be trained and scored: read -> encode -> loss -> decode -> score."""

    architecture: str  # the `transformers` class that loads the saved model
    record_labels: tuple[str, ...] = ()  # the columns of a record file that `from_records` takes

    def __init__(self, settings: Settings, tokenizer: Tokenizer, saved: dict[str, Any]) -> None:
        """`self.saved` is empty unless the model was trained for this task."""
        fits = self.architecture in (saved.get("architectures") or [])
        super().__init__(settings, tokenizer, saved if fits else {})
        self.retrained = () if fits else ("classifier.",)
        self.notes: list[str] = []

    @staticmethod
    @abstractmethod
    def read(source: Source, stage: str, settings: Settings, state: dict[str, Any]) -> list[Any]:
        """The items of the "train", "eval" or "predict" file, read in that order.

        `state` starts as the "mindbert" block of the model's config.json, and goes on to `prepare`.
        """

    @staticmethod
    @abstractmethod
    def text(item: Any) -> str:
        """For telling the language, whether the vocabulary suits it, and which items to hold out together."""

    @staticmethod
    def settle(settings: Settings) -> Settings:
        """Fills in what the files themselves decide, before the model and the vocabulary are chosen."""
        return settings

    def fingerprint(self, source: Source) -> str:
        """Changes whenever the data does."""
        return digest_files(source.paths())

    @abstractmethod
    def prepare(self, data: dict[str, list[Any]], sources: dict[str, Source], state: dict[str, Any]) -> None:
        """Settles the labels, and checks each stage's items against them. It may replace those in `data`."""

    @abstractmethod
    def score(self, items: Sequence[Any], predictions: list[Prediction]) -> Evaluation: ...

    @abstractmethod
    def main_score(self) -> str:
        """The score that picks the best epoch."""

    def from_records(self, records: list[Record], stage: str) -> list[Any]:
        """The items of a record file."""
        raise NotImplementedError

    def head(self) -> dict[str, Any]:
        """The task's part of the saved config.json."""
        return {}

    def weights_to_save(self, weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return weights

    def training_set(self, items: Sequence[Any]) -> Examples:
        return FixedExamples([example for item in self.encode(items, True) for example in item.examples])

    def loss_inputs(self, batch: Batch) -> tuple:
        return (*self.model_inputs(batch), *batch[4:])

    def note(self, message: str) -> None:
        """Tells the user now, and again in the report."""
        log.info("%s", message)
        self.notes.append(message)

    def saved_labels(self) -> list[str]:
        names = self.saved.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # left out when default
        return [str(names[key]) for key in sorted(names, key=int)] if self.saved else []


def label_tables(names: Sequence[str]) -> dict[str, Any]:
    return {"id2label": dict(enumerate(names)), "label2id": {name: i for i, name in enumerate(names)}}


class Predictor:
    """Items to predictions, in order, through the task's own encode and decode."""

    def __init__(self, task: Head, engine: Engine) -> None:
        self.task, self.engine, self.shapes = task, engine, None
        if engine.kernels.static_shapes:
            examples = task.settings.train_batch_size or _EXAMPLES_AT_ONCE
            self.shapes = FixedShapes(examples, task.seq_length, task.picked_share, most_shapes=2)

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
