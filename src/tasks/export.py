"""A trained model as a MindIR, ONNX or .ckpt file, with a folder beside it for all that is not the network."""

import json
import logging
import re
import shutil
import tempfile
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from ..atomic import replacing
from ..bert_for_pre_training import BertMaskedLM
from ..checkpoint.files import Weights
from ..checkpoint.folder import description, files_beside, save_description
from ..checkpoint.zoo import to_zoo
from ..config import BertConfig, Settings
from ..errors import UserError
from ..finetune_eval_model import BertCLSModel, BertNERModel, BertSquadModel, BertVectors
from ..kernels import Kernels
from ..training.engine import arrays_of
from ..zoo_stock import ZOO_NUMERICS
from .trained import open_model

log = logging.getLogger(__name__)

_HEADS = {
    BertCLSModel: "classifier",
    BertNERModel: "ner",
    BertSquadModel: "squad",
    BertMaskedLM: "fill-mask",
    BertVectors: "embed",
}
_MOST_ONNX_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes


def export(settings: Settings) -> Path:
    """Returns the file to load."""
    path = _target(settings)
    task, network = open_model(settings)
    engine, config = network.engine(task, _WithoutSoftmax()), network.config
    model, weights = engine.network.model, arrays_of(engine.weights)
    if type(model) not in _HEADS:
        raise UserError(f"{settings.model}: `export` does not know its kind of model, {type(model).__name__}.")
    saved = description(config, task.tokenizer, task.description())

    written = path
    if settings.file_format == "ckpt":
        assert network.folder  # its weights, as it may have more heads than the model
        _write_ckpt(path, to_zoo(network.folder.weights(), saved), config)
    elif settings.file_format == "onnx":
        _write_onnx(path, _HEADS[type(model)], config, weights)
    else:
        cell = _Padded(model, _HEADS[type(model)])
        if "lstm.weight_ih" in weights:
            log.info("In MindIR, this LSTM model takes %s tokens a row at most.", task.seq_length)
            cell = _AtOneLength(cell, task.seq_length)
        written = _write_mindir(path, cell)
    with replacing(files_beside(path)) as folder:
        folder.mkdir()
        save_description(folder, saved, task.tokenizer)
        for name, value in task.exported_files(weights).items():
            (folder / name).write_text(json.dumps(value) + "\n")
    log.info("Its labels and vocabulary are in %s", files_beside(path))
    return written


def _target(settings: Settings) -> Path:
    path, suffix = Path(settings.output or "model"), f".{settings.file_format}"
    if settings.output and (path.is_dir() or settings.output.endswith("/")):
        path /= "model"
    if path.suffix in {".mindir", ".onnx", ".ckpt"} - {suffix}:
        raise UserError(f"{path}: the format is {settings.file_format}. Pass --file_format {path.suffix[1:]}.")
    path = path if path.suffix == suffix else path.with_name(path.name + suffix)
    if path.resolve() == Path(settings.model).resolve():
        raise UserError(f"{path} is the model itself. Name another --output.")
    return path


@ms.jit_class
class _WithoutSoftmax(Kernels):
    def log_softmax(self, logits: Tensor) -> Tensor:
        return logits


class _Padded(nn.Cell):
    """The same output as the ONNX graph's: [batch, labels] for a classifier, else [batch, length, ...]."""

    def __init__(self, model: nn.Cell, head: str) -> None:
        super().__init__()
        self.model, self.head = model, head

    def construct(self, input_ids: Tensor, input_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        rows, length = input_ids.shape
        if self.head == "classifier":
            return self.model(input_ids, input_mask, token_type_ids)
        if self.head == "ner":
            return self.model(input_ids, input_mask, token_type_ids).reshape(rows, length, -1)
        sequence, _, table = self.model.bert(input_ids, token_type_ids, input_mask)
        if self.head == "squad":
            return self.model.span(sequence)
        if self.head == "fill-mask":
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


def _write_onnx(path: Path, head: str, config: BertConfig, weights: Weights) -> None:
    try:
        from ..checkpoint.onnx_graph import onnx_model
    except ImportError:
        raise UserError("ONNX export takes the extra mindbert[onnx]. Run: pip install onnx 'numpy<2'") from None
    if sum(array.nbytes for array in weights.values()) > _MOST_ONNX_BYTES:
        raise UserError(f"{path}: one ONNX file holds 2 GB at most. Use --file_format mindir.")
    with replacing(path) as scratch:
        scratch.write_bytes(onnx_model(head, config, weights).SerializeToString())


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
