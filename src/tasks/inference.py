"""A trained model at work: on Python values, and for the `predict`, `fill-mask` and `embed` commands."""

import itertools
import json
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..atomic import replacing
from ..config import Settings
from ..data.files import Source, StandardInput
from ..errors import UserError
from ..training.devices import open_device
from .predictor import Predictor
from .task import Prediction
from .trained import open_model

log = logging.getLogger(__name__)

_FEW_CHARACTERS = 2000


class Model:
    """Call it on one input for one result, or on a list for a list.

    An input is a text or, for pairs and for a question with its context, a tuple of two.
    """

    def __init__(self, settings: Settings, one_pass: bool = False) -> None:
        """`one_pass` says that it will be called once, on a little text."""
        self.task, network = open_model(settings)
        engine = network.engine(self.task, open_device(settings))
        engine.freeze(reuse=not one_pass)
        self.width, self.predictor = network.config.hidden_size, Predictor(self.task, engine)

    def __call__(self, inputs: Any) -> Any:
        if isinstance(inputs, str | tuple | Mapping) or not isinstance(inputs, Iterable):
            return next(self.stream([inputs]))
        return list(self.stream(inputs))

    def stream(self, inputs: Iterable[Any]) -> Iterator[Prediction]:
        """Results in order, a few hundred inputs in memory at a time."""
        return self.predictor(map(self._item, inputs))

    def _item(self, value: Any) -> Any:
        texts, counts = (value,) if isinstance(value, str) else value, self.task.text_counts
        if not (isinstance(texts, Sequence) and len(texts) in counts and all(isinstance(t, str) for t in texts)):
            raise UserError(f"This model takes {'a text' if 1 in counts else 'two texts'}, not {value!r:.80}.")
        return self.task.item(*texts)


def use(settings: Settings, texts: Sequence[str]) -> None:
    """Results for the arguments, the --predict_file or else standard input."""
    if texts and settings.predict_file:
        raise UserError("Give texts as arguments or as --predict_file, not both.")
    if not (texts or settings.predict_file) and sys.stdin.isatty():
        raise UserError("Give texts as arguments, as --predict_file or on standard input.")
    if settings.output and settings.pooling == "tokens":
        raise UserError("--output holds one vector a text. Leave it out, or choose another --pooling.")
    if settings.output and Path(settings.output).is_dir():
        raise UserError(f"--output {settings.output} is a folder. Name a file, such as vectors.npy.")
    model = Model(settings, one_pass=0 < sum(map(len, texts)) < _FEW_CHARACTERS)
    if texts:
        count = model.task.text_counts[0]
        if len(model.task.text_counts) > 1 < len(texts):
            log.info("This model does not say if it takes pairs, so each text goes alone. For pairs, give a file.")
        results = model.stream(texts[start : start + count] for start in range(0, len(texts), count))
    else:
        piped = settings.predict_file in ("", "-")
        source = StandardInput(settings.encoding) if piped else Source(settings.predict_file, settings.encoding)
        results = model.predictor(model.task.stream(source))
    if settings.output:
        _write_vectors(Path(settings.output), results, model.width)
    else:
        _write_lines(results)


def _write_lines(results: Iterable[Prediction]) -> None:
    for result in results:
        line = json.dumps(result, ensure_ascii=False, default=lambda array: array.astype(float).round(6).tolist())
        sys.stdout.buffer.write(line.encode("utf-8", "backslashreplace") + b"\n")
    sys.stdout.buffer.flush()


def _write_vectors(path: Path, results: Iterable[Prediction], width: int) -> None:
    """An .npy file, a row at a time. Its header has room to spare, so the count can be put in last."""
    header, rows = {"descr": "<f4", "fortran_order": False, "shape": (0, width)}, itertools.count()
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for result, _ in zip(results, rows):
            file.write(result["vector"].astype("<f4").tobytes())
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (next(rows), width)})
