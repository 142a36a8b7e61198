"""Finds a folder's weight files, and reads each format without running code from it."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import safetensors

from ..errors import UserError

Weights = dict[str, np.ndarray]

_FOLDER_FORMATS = (("model", "safetensors"), ("pytorch_model", "bin"))  # the first is preferred
_TENSORFLOW = re.compile(r"tf_model.*\.h5|.*\.ckpt(-\d+)?\.(index|meta|data-\d+-of-\d+)")
_CKPT_FLOATS = {"Float16": np.float16, "Float32": np.float32, "Float64": np.float64}


def weight_file_names(names: Iterable[str]) -> list[str]:
    """Of a folder's files, the one that holds the weights, or all of its shards, present or not."""
    names = sorted(names)
    for stem, suffix in _FOLDER_FORMATS:
        if f"{stem}.{suffix}" in names:
            return [f"{stem}.{suffix}"]
        for name in names:
            if shard := re.fullmatch(rf"{stem}-\d{{5}}-of-(\d{{5}})\.{suffix}", name):
                return [f"{stem}-{i + 1:05}-of-{shard[1]}.{suffix}" for i in range(int(shard[1]))]
    return []


def refuse_tensorflow(place: str, names: Iterable[str]) -> None:
    if any(map(_TENSORFLOW.fullmatch, names)):
        raise UserError(
            f"{place} is a TensorFlow checkpoint. Convert it with transformers 4 and TensorFlow installed: "
            "BertForPreTraining.from_pretrained(CHECKPOINT, from_tf=True, config=BERT_CONFIG_JSON)"
            ".save_pretrained(FOLDER), where CHECKPOINT is the .ckpt.index or .h5 file. "
            "Then copy vocab.txt into FOLDER, and pass that as --model."
        )


def read_weights(path: Path) -> Weights:
    """Every array of a file, under its own name. bf16 comes as float32."""
    try:
        return READERS[path.suffix](path)
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise UserError(f"{path}: its weights cannot be read ({error}). Copy the file again.") from None


def _read_safetensors(path: Path) -> Weights:
    with safetensors.safe_open(path, "np") as file:
        types = {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
        if any(kind.startswith(("F4", "F6", "F8")) for kind in types.values()):
            raise UserError(f"{path}: its weights are quantised. Give the model in fp32, fp16 or bf16.")
    weights = {}
    for name in (name for name, kind in types.items() if kind != "BF16"):
        with safetensors.safe_open(path, "np") as file:  # anew, or the file's pages would stay mapped beside the copy
            weights[name] = file.get_tensor(name)
    for name, raw in safetensors.deserialize(path.read_bytes()) if len(weights) < len(types) else []:
        if name not in weights:
            weights[name] = _from_bf16(raw["data"]).reshape(raw["shape"])
    return weights


def _from_bf16(data: bytes | bytearray) -> np.ndarray:
    """NumPy has no bf16; it is the upper half of a float32."""
    return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)


def _read_torch(path: Path) -> Weights:
    remedy = f"{path}: reading it takes the extra mindbert[torch]. Run: pip install 'torch>=2.6' 'numpy<2'"
    try:
        import torch
    except ImportError:
        raise UserError(remedy) from None
    if torch.__version__ < "2.6":  # compared as versions; before it, weights_only could be got around
        raise UserError(remedy)
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)
        return {
            name: (tensor.float() if tensor.is_floating_point() else tensor).detach().numpy()
            for name, tensor in tensors.items()
        }
    except Exception as error:  # a damaged pickle can raise anything
        raise UserError(
            f"{path}: it is damaged, or holds more than named tensors ({type(error).__name__}). "
            "Copy it again, or save the model's state_dict() alone."
        ) from None


def _read_ckpt(path: Path) -> Weights:
    """Record by record: `load_checkpoint` would start the device, and holds the whole file twice over."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from mindspore.train.checkpoint_pb2 import Checkpoint

    weights = {}
    with path.open("rb") as file:
        try:
            records = map(Checkpoint.Value.FromString, _records(file, path.stat().st_size))
            for name, group in itertools.groupby(records, lambda record: record.tag):
                slices = [record.tensor for record in group]  # a large tensor comes in several
                kind, data = slices[0].tensor_type, bytearray().join(part.tensor_content for part in slices)
                shape = [size for size in slices[0].dims if size]  # a scalar's is [0]
                if kind == "BFloat16":
                    weights[name] = _from_bf16(data).reshape(shape)
                elif kind in _CKPT_FLOATS:
                    weights[name] = np.frombuffer(data, _CKPT_FLOATS[kind]).reshape(shape)
                else:  # counters and text stay bytes
                    weights[name] = np.frombuffer(data, np.uint8)
        except DecodeError:
            raise ValueError("it is no MindSpore checkpoint") from None
    return weights


def _records(file: IO[bytes], file_size: int) -> Iterator[bytes]:
    """Protobuf's repeated field 1: a newline, a length at seven bits a byte, and that many bytes."""
    while (mark := file.read(1)) == b"\n":
        size = 0
        for shift in range(0, 64, 7):
            byte = (file.read(1) or b"\xff")[0]
            size |= (byte & 127) << shift
            if byte < 128:
                break
        if size > file_size - file.tell():
            raise ValueError("it is cut short")
        yield file.read(size)
    if mark and mark + file.read(6) != b"crc_num":  # an optional checksum ends the file
        raise ValueError("it is no MindSpore checkpoint")


READERS: dict[str, Callable[[Path], Weights]] = {
    ".safetensors": _read_safetensors,
    ".bin": _read_torch,
    ".ckpt": _read_ckpt,
}
