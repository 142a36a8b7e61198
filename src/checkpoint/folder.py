"""A model to start from: a folder in the `transformers` layout, a hub name or a checkpoint file."""

import json
import logging
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ..atomic import replacing
from ..config import BertConfig
from ..data.files import read_json
from ..data.tokenizer import Tokenizer
from ..errors import UserError
from . import zoo
from .files import READERS, Weights, read_weights, refuse_tensorflow, weight_file_names
from .hub import SMALL_FILES, VOCABULARIES, download
from .names import COUNTERS, TIED, current_spelling, stored_names

log = logging.getLogger(__name__)

FORMAT_VERSION = 1  # of the "mindbert" block in config.json
OWN_MODEL_TYPE = "mindbert"  # NEZHA and LSTM models: as "bert", `transformers` would run a part of them
# Values of config.json that make a network another one than ours.
_REQUIRED = {
    "position_embedding_type": "absolute",
    "use_relative_position": False,  # the hub's NEZHA, whose distances are sinusoids
    "is_decoder": False,
    "tie_word_embeddings": True,
}
# All else in a network was fixed when its weights were trained.
_ADJUSTABLE = ("hidden_dropout_prob", "attention_probs_dropout_prob", "initializer_range")


@dataclass(frozen=True)
class ModelFolder:
    name: str
    path: Path  # where the vocabulary is
    saved: dict[str, Any]  # config.json
    config: BertConfig
    weight_files: list[Path]

    @classmethod
    def open(cls, name: str, with_weights: bool = True, overrides: dict[str, Any] | None = None) -> "ModelFolder":
        """`overrides` are BertConfig's keys. They set dropout, and what a .ckpt file does not tell."""
        named, overrides = Path(name).expanduser(), overrides or {}
        if named.suffix == ".ckpt" and named.is_file():
            path = files_beside(named) if files_beside(named).is_dir() else named.parent
            saved, weight_files = zoo.describe(named, read_weights(named), overrides), [named]
        else:
            path, weight_files = _locate(name, named, with_weights)
            saved = _read_object(path / "config.json")
        _check_is_ours(name, saved)
        if with_weights and not weight_files:
            raise UserError(f"{name}: there is no model.safetensors or pytorch_model.bin in it. Copy it in.")
        return cls(name, path, saved, _network(name, saved, overrides), weight_files)

    @property
    def vocabulary(self) -> Path | None:
        return next((self.path / name for name in VOCABULARIES if (self.path / name).exists()), None)

    @property
    def files(self) -> list[Path]:
        return [self.path / name for name in SMALL_FILES if (self.path / name).exists()] + self.weight_files

    def tokenizer(
        self, lower_case: bool | None = None, training: bool = False, vocabulary: Path | None = None
    ) -> Tokenizer:
        vocabulary = vocabulary or self.vocabulary
        if vocabulary is None:
            raise UserError(f"{self.name}: there is no vocab.txt with it. Name one with --vocab_file_path.")
        options = self.path / "tokenizer_config.json"
        return Tokenizer(vocabulary, _read_object(options) if options.exists() else {}, lower_case, training)

    def weights(self) -> Weights:
        """As float32, under the names that `transformers` now gives them."""
        weights: Weights = {}
        for path in self.weight_files:
            stored = zoo.from_zoo(path, read_weights(path)) if path.suffix == ".ckpt" else read_weights(path)
            weights |= {current_spelling(name): array for name, array in stored.items()}
        weights = {name: array for name, array in weights.items() if name not in COUNTERS}
        if whole := [name for name, array in weights.items() if array.dtype.kind != "f" and array.ndim > 1]:
            raise UserError(f"{self.name}: {whole[0]} is quantised. Give the model in fp32, fp16 or bf16.")
        for copy, original in TIED.items():  # a file may have either, or both
            if copy in weights and np.array_equal(weights.setdefault(original, weights[copy]), weights[copy]):
                del weights[copy]
        return {name: array.astype(np.float32, copy=False) for name, array in weights.items()}


def save_model(path: Path, weights: Weights, config: BertConfig, tokenizer: Tokenizer, head: dict[str, Any]) -> None:
    """`weights` go by our names; `head` is the task's part of config.json."""
    with replacing(path) as scratch:
        scratch.mkdir()
        safetensors.numpy.save_file(as_stored(weights), scratch / "model.safetensors", {"format": "pt"})
        save_description(scratch, description(config, tokenizer, head), tokenizer)


def as_stored(weights: Weights) -> Weights:
    """From our names to those of `transformers`."""
    stored: Weights = {}
    for name, array in weights.items():
        names = stored_names(name)
        stored.update(zip(names, np.split(array, len(names))))
    return stored


def description(config: BertConfig, tokenizer: Tokenizer, head: dict[str, Any]) -> dict[str, Any]:
    """What goes into config.json."""
    own = {"format_version": FORMAT_VERSION, **head.get("mindbert", {})}
    model_type = OWN_MODEL_TYPE if config.use_relative_positions or own.get("with_lstm") else "bert"
    return {"model_type": model_type, **asdict(config), "pad_token_id": tokenizer.pad, **head, "mindbert": own}


def save_description(folder: Path, saved: dict[str, Any], tokenizer: Tokenizer) -> None:
    (folder / "config.json").write_text(json.dumps(saved, indent=2, ensure_ascii=False) + "\n", "utf-8")
    tokenizer.save(folder, saved["max_position_embeddings"])


def files_beside(exported: Path) -> Path:
    """The folder that holds an exported file's config.json and vocabulary."""
    return exported.with_name(f"{exported.name}.files")


def _locate(name: str, named: Path, with_weights: bool) -> tuple[Path, list[Path]]:
    """The folder that has config.json, and the weight files."""
    if named.is_dir():
        path, weight_files = named, []
    elif named.is_file() and named.suffix in READERS:
        path, weight_files = named.parent, [named]
    else:
        # TensorFlow names a checkpoint by what its files' names start with.
        refuse_tensorflow(name, [file.name for file in (named, Path(f"{named}.index")) if file.is_file()])
        if named.is_file():
            raise UserError(f"{name}: --model takes a hub name, a folder, or a {', '.join(READERS)} file.")
        path, weight_files = download(name, with_weights), []
    names = sorted(file.name for file in path.glob("*") if file.exists())
    weight_files = weight_files or [path / file for file in weight_file_names(names)]
    if with_weights and not weight_files:
        refuse_tensorflow(name, names)
    if "config.json" not in names:
        inside = [file for file in names if file == "model" or file.endswith(".ckpt")]
        hint = f"Did you mean {path / inside[-1]}?" if inside else "Give a model folder."
        raise UserError(f"{path}: there is no config.json in it. {hint}")
    return path, weight_files


def _check_is_ours(name: str, saved: dict[str, Any]) -> None:
    model_type = {} if saved.get("model_type") == OWN_MODEL_TYPE else {"model_type": "bert"}
    for key, value in (model_type | _REQUIRED).items():
        if saved.get(key) not in (value, None):
            raise UserError(f"{name}: its {key} is {saved[key]!r}, where BERT's is {value!r}. Give a BERT.")
    own = saved.get("mindbert", {})
    if not isinstance(own, dict) or own.get("format_version", 0) not in range(FORMAT_VERSION + 1):
        raise UserError(f"{name} was saved by a newer mindbert. Upgrade to load it.")


def _network(name: str, saved: dict[str, Any], overrides: dict[str, Any]) -> BertConfig:
    keys = [key.name for key in fields(BertConfig)]
    values = saved | {key: overrides[key] for key in _ADJUSTABLE if key in overrides}
    try:
        config = BertConfig(**{key: values[key] for key in keys if key in values})
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    if kept := [f"{key} {getattr(config, key)}" for key in overrides if overrides[key] != getattr(config, key)]:
        log.info("The model's own network holds over the one given: %s.", ", ".join(kept))
    return config


def _read_object(path: Path) -> dict[str, Any]:
    value = read_json(path)
    if not isinstance(value, dict):
        raise UserError(f"{path}: this must be a JSON object. Replace it.")
    return value
