"""A trained model as a MindIR, ONNX or .ckpt file, with a folder beside it for all that is not the network."""

import json
import logging
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from ..atomic import replacing
from ..checkpoint.files import Weights
from ..checkpoint.folder import description, files_beside, save_description
from ..checkpoint.zoo import NEVER, to_zoo
from ..config import BertConfig, Settings
from ..errors import UserError
from ..kernels import Kernels
from ..training.engine import arrays_of
from ..zoo_stock import ZOO_NUMERICS
from .start import Start, open_model

log = logging.getLogger(__name__)

_MOST_ONNX_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes


def export(settings: Settings) -> Path:
    """Returns the file to load."""
    path, begun = _target(settings), _open(settings)
    assert begun.folder
    engine = begun.engine(_WithoutSoftmax())
    task, weights = begun.settings.task, arrays_of(engine.weights)
    head = {key: value for key, value in begun.folder.saved.items() if key in ("architectures", "mindbert")}
    if task in ("classifier", "ner", "squad"):
        own = head.get("mindbert", {}) | begun.task.head()["mindbert"]
        head = {"architectures": [begun.task.architecture], **begun.task.head(), "mindbert": own}
    saved = description(begun.config, begun.task.tokenizer, head)

    written = path
    if settings.file_format == "ckpt":
        _write_ckpt(path, to_zoo(begun.folder.weights(), saved), begun.config)
    elif settings.file_format == "onnx":
        _write_onnx(path, task, begun.config, weights)
    else:
        cell = _Padded(engine.network.model, task)
        if "lstm.weight_ih" in weights:
            log.info("In MindIR, this LSTM model takes %s tokens a row at most.", begun.task.seq_length)
            cell = _AtOneLength(cell, begun.task.seq_length)
        written = _write_mindir(path, cell)
    with replacing(files_beside(path)) as folder:
        folder.mkdir()
        save_description(folder, saved, begun.task.tokenizer)
        if task == "ner":
            (folder / "decoding.json").write_text(json.dumps(_decoding(begun, weights)) + "\n")
    log.info("Its labels and vocabulary are in %s", files_beside(path))
    return written


def _target(settings: Settings) -> Path:
    path, suffix = Path(settings.output or "model").expanduser(), f".{settings.file_format}"
    if settings.output and (path.is_dir() or settings.output.endswith("/")):
        path /= "model"
    if path.suffix in {".mindir", ".onnx", ".ckpt"} - {suffix}:
        raise UserError(f"{path}: the format is {settings.file_format}. Pass --file_format {path.suffix[1:]}.")
    path = path if path.suffix == suffix else path.with_name(path.name + suffix)
    if path.resolve() == Path(settings.model).expanduser().resolve():
        raise UserError(f"{path} is the model itself. Name another --output.")
    return path


def _open(settings: Settings) -> Start:
    """A model that is not fine-tuned gives its masked-LM logits or, if it has no head at all, its vectors."""
    begun = open_model(settings)
    if begun.settings.task != "pretrain":
        return begun
    assert begun.folder
    has_head = "cls.predictions.bias" in begun.folder.weights()
    return open_model(replace(settings, task="fill-mask" if has_head else "embed"))


def _decoding(begun: Start, weights: Weights) -> dict[str, list]:
    """The scores that Viterbi's search adds to the logits: the CRF's, if any, and a bar on illegal tags."""
    tables = {
        name: np.where(legal, weights.get(f"crf.{name}", 0.0), NEVER).tolist()
        for name, legal in zip(("transitions", "first", "last"), begun.task.legal)
    }
    return {"tags": begun.task.tags, **tables}


@ms.jit_class
class _WithoutSoftmax(Kernels):
    def log_softmax(self, logits: Tensor) -> Tensor:
        return logits


class _Padded(nn.Cell):
    """The same output as the ONNX graph's: [batch, labels] for a classifier, else [batch, length, ...]."""

    def __init__(self, model: nn.Cell, task: str) -> None:
        super().__init__()
        self.model, self.task = model, task

    def construct(self, input_ids: Tensor, input_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        rows, length = input_ids.shape
        if self.task == "classifier":
            return self.model(input_ids, input_mask, token_type_ids)
        if self.task == "ner":
            return self.model(input_ids, input_mask, token_type_ids).reshape(rows, length, -1)
        sequence, _, table = self.model.bert(input_ids, token_type_ids, input_mask)
        if self.task == "squad":
            return self.model.span(sequence)
        if self.task == "fill-mask":
            return self.model.masked_lm(sequence, table).reshape(rows, length, -1)
        return sequence


class _AtOneLength(nn.Cell):
    """Pads rows inside the graph: the LSTM's steps are unrolled, so their number is fixed."""

    def __init__(self, padded: _Padded, length: int) -> None:
        super().__init__()
        self.padded, self.places = padded, Tensor(np.arange(length, dtype=np.int32))

    def construct(self, input_ids: Tensor, input_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        given = ops.arange(input_ids.shape[1], dtype=ms.int32)
        columns = ops.minimum(self.places, given.max())
        mask = ops.gather(input_mask, columns, 1) * (columns == self.places).astype(ms.int32)
        logits = self.padded(ops.gather(input_ids, columns, 1), mask, ops.gather(token_type_ids, columns, 1))
        return ops.gather(logits, given, 1)


def _write_mindir(path: Path, cell: nn.Cell) -> Path:
    inputs = [Tensor(shape=[None, None], dtype=ms.int32) for _ in range(3)]
    stem = re.sub(r"[^\w-]", "_", path.stem, flags=re.ASCII)  # the exporter refuses spaces and Chinese
    with tempfile.TemporaryDirectory() as scratch:
        ms.export(cell, *inputs, file_name=f"{scratch}/{stem}", file_format="MINDIR")
        # Over 1 GB, it writes STEM_graph.mindir, which finds the weights in STEM_variables by that name.
        for made in sorted(Path(scratch).iterdir(), key=Path.is_file):
            written = path if made.stem == stem else path.with_name(made.name)
            with replacing(written) as copy:
                if made.is_dir():
                    shutil.copytree(made, copy, copy_function=shutil.copyfile)
                else:
                    shutil.copyfile(made, copy)
    return written


def _write_onnx(path: Path, task: str, config: BertConfig, weights: Weights) -> None:
    try:
        from ..checkpoint.onnx_graph import onnx_model
    except ImportError:
        raise UserError("ONNX export takes the extra mindbert[onnx]. Run: pip install onnx 'numpy<2'") from None
    if sum(array.nbytes for array in weights.values()) > _MOST_ONNX_BYTES:
        raise UserError(f"{path}: one ONNX file holds 2 GB at most. Use --file_format mindir.")
    with replacing(path) as scratch:
        scratch.write_bytes(onnx_model(task, config, weights).SerializeToString())


def _write_ckpt(path: Path, entries: Weights, config: BertConfig) -> None:
    if own := [f"{key} {getattr(config, key)}" for key, value in ZOO_NUMERICS.items() if getattr(config, key) != value]:
        log.warning(
            "This model has %s. The file records that for mindbert, but the zoo's own code runs it with the tanh "
            "GELU and an epsilon of 1e-7, which changes its outputs a little.",
            " and ".join(own),
        )
    parameters = [{"name": name, "data": Tensor(np.ascontiguousarray(array))} for name, array in entries.items()]
    with replacing(path) as scratch, tempfile.TemporaryDirectory(dir=path.parent) as folder:
        ms.save_checkpoint(parameters, f"{folder}/model.ckpt")  # it insists on the suffix
        Path(folder, "model.ckpt").replace(scratch)
        scratch.chmod(0o644)
