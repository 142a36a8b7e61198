"""What a task must say."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from mindspore import nn

from ..config import BertConfig, Settings
from ..data.digests import digest_files
from ..data.example import Example, Examples, FixedExamples
from ..data.files import Source
from ..data.recorded import Record
from ..data.texts import stream_texts
from ..data.tokenizer import Tokenizer
from ..dataset import Batch
from ..kernels import Kernels
from ..training.evaluation import Evaluation

log = logging.getLogger(__name__)

Prediction = dict[str, Any]  # a line of predictions.jsonl
Outputs = tuple[np.ndarray, ...]  # one example's rows of each of the model's outputs


class Encoded(NamedTuple):
    """One item as the model sees it."""

    examples: list[Example]  # its windows
    places: Any = None  # what decode needs to find its way back to the text


class Head(ABC):
    """encode -> network -> decode: all that using a model takes. Unless `item` says otherwise, an item is a text."""

    picked_share = 1.0  # the most of an example's tokens that the head reads
    output_rows: tuple[str, ...] = ("picks",)  # what a row is in each model output: "picks" or "examples"
    text_counts: tuple[int, ...] = (1,)  # how many texts an item may have; the first is the usual number
    keeps_usual_length = False  # with a model that does not state its length; else, all its positions are used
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

    def description(self) -> dict[str, Any]:
        """The head's part of a config.json."""
        return {key: value for key, value in self.saved.items() if key in ("architectures", "mindbert")}

    def exported_files(self, weights: dict[str, np.ndarray]) -> dict[str, Any]:
        """What a program needs to decode an exported graph's outputs: JSON values, by file name."""
        return {}


class Task(Head):
    """A head that can be trained and scored: read -> encode -> loss -> decode -> score."""

    architecture: str  # the `transformers` class that loads the saved model
    fine_tunes = True  # False: it starts from random weights, and can score any model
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
        """Labels and the like, for config.json. Its "mindbert" block comes back as `state`."""
        return {}

    def description(self) -> dict[str, Any]:
        head = {"architectures": [self.architecture], **self.head()}
        return head | {"mindbert": {"seq_length": self.seq_length, **head.get("mindbert", {})}}

    def weights_to_save(self, weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return weights

    def training_set(self, items: Sequence[Any]) -> Examples:
        return FixedExamples([example for item in self.encode(items, True) for example in item.examples])

    def loss_inputs(self, batch: Batch) -> tuple:
        return (*self.model_inputs(batch), *batch.targets)

    def note(self, message: str) -> None:
        """Tells the user now, and again in the report."""
        log.info("%s", message)
        self.notes.append(message)

    def saved_labels(self) -> list[str]:
        names = self.saved.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # left out when default
        return [str(names[key]) for key in sorted(names, key=int)] if self.saved else []


def label_tables(names: Sequence[str]) -> dict[str, Any]:
    return {"id2label": dict(enumerate(names)), "label2id": {name: i for i, name in enumerate(names)}}
