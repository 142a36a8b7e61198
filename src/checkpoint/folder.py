"""Model folders in the `transformers` layout, on disk or by hub name."""

import json
import logging
import re
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ..config import BertConfig
from ..data.files import Source
from ..data.tokenizer import Tokenizer
from ..errors import UserError
from .atomic import replacing
from .names import NOT_WEIGHTS, current_spelling, stored_names

log = logging.getLogger(__name__)

FORMAT_VERSION = 1  # of the "mindbert" block in config.json
_VOCABULARIES = ("tokenizer.json", "vocab.txt")
_WEIGHT_FILES = "model*.safetensors"
# Values of config.json that make a network another one than ours.
_REQUIRED = {
    "model_type": "bert",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "tie_word_embeddings": True,
}


@dataclass(frozen=True)
class ModelFolder:
    name: str
    path: Path
    saved: dict[str, Any]  # config.json
    config: BertConfig
    weight_files: list[Path]

    @classmethod
    def open(cls, name: str, with_weights: bool = True) -> "ModelFolder":
        """`name` is a folder, a .safetensors file in one, or a model on the hub."""
        named = Path(name).expanduser()
        if named.is_file() and named.suffix != ".safetensors":
            raise UserError(f"{name}: --model takes a hub name, a model folder or a .safetensors file.")
        path = named.parent if named.is_file() else named if named.is_dir() else _download(name, with_weights)
        if not (path / "config.json").exists():
            hint = f"Did you mean {path / 'model'}?" if (path / "model").is_dir() else "Give a model folder."
            raise UserError(f"{path}: there is no config.json in it. {hint}")
        saved = _read_object(path / "config.json")
        for key, value in _REQUIRED.items():
            if saved.get(key, value) != value:
                raise UserError(
                    f"{name}: its {key} is {saved[key]!r}, where BERT's is {value!r}. Give a BERT."
                )
        if saved.get("mindbert", {}).get("format_version", 0) > FORMAT_VERSION:
            raise UserError(f"{name} was saved by a newer mindbert. Upgrade to load it.")
        try:
            config = BertConfig(
                **{key.name: saved[key.name] for key in fields(BertConfig) if key.name in saved}
            )
        except UserError as error:
            raise UserError(f"{path / 'config.json'}: {error}") from None
        weight_files = [named] if named.is_file() else sorted(path.glob(_WEIGHT_FILES))
        if with_weights and not weight_files:
            raise UserError(
                f"{name}: there is no model.safetensors in it. Save it with `transformers` again."
            )
        return cls(name, path, saved, config, weight_files)

    @property
    def vocabulary(self) -> Path | None:
        return next((self.path / name for name in _VOCABULARIES if (self.path / name).exists()), None)

    @property
    def files(self) -> list[Path]:
        small = (self.path / name for name in ("config.json", "tokenizer_config.json", *_VOCABULARIES))
        return [path for path in small if path.exists()] + self.weight_files

    def tokenizer(
        self, lower_case: bool | None = None, training: bool = False, vocabulary: Path | None = None
    ) -> Tokenizer:
        vocabulary = vocabulary or self.vocabulary
        if vocabulary is None:
            raise UserError(f"{self.name}: there is no vocab.txt in it. Name one with --vocab_file_path.")
        options = self.path / "tokenizer_config.json"
        return Tokenizer(vocabulary, _read_object(options) if options.exists() else {}, lower_case, training)

    def weights(self) -> dict[str, np.ndarray]:
        """As float32, under the names that `transformers` now gives them."""
        try:
            stored = {
                name: array for path in self.weight_files for name, array in _read_weights(path).items()
            }
        except (safetensors.SafetensorError, OSError) as error:
            raise UserError(f"{self.name}: its weights cannot be read ({error}). Copy them again.") from None
        renamed = {current_spelling(name): array for name, array in stored.items()}
        return {
            name: array.astype(np.float32, copy=False)
            for name, array in renamed.items()
            if name not in NOT_WEIGHTS
        }


def save_model(
    path: Path, weights: dict[str, np.ndarray], config: BertConfig, tokenizer: Tokenizer, head: dict[str, Any]
) -> None:
    """`weights` go by our names; `head` is the task's part of config.json."""
    stored = {}
    for name, array in weights.items():
        names = stored_names(name)
        stored.update(zip(names, np.split(array, len(names))))
    saved = {"model_type": "bert", **asdict(config), "pad_token_id": tokenizer.pad, **head}
    saved["mindbert"] = {"format_version": FORMAT_VERSION, **head.get("mindbert", {})}
    with replacing(path) as scratch:
        scratch.mkdir()
        safetensors.numpy.save_file(stored, scratch / "model.safetensors", {"format": "pt"})
        (scratch / "config.json").write_text(json.dumps(saved, indent=2, ensure_ascii=False) + "\n", "utf-8")
        tokenizer.save(scratch, config.max_position_embeddings)


def _read_object(path: Path) -> dict[str, Any]:
    value = Source(str(path)).json_value(path)
    if not isinstance(value, dict):
        raise UserError(f"{path}: this must be a JSON object. Replace it.")
    return value


def _read_weights(path: Path) -> dict[str, np.ndarray]:
    with safetensors.safe_open(path, "np") as file:
        narrow = {name for name in file.keys() if file.get_slice(name).get_dtype() == "BF16"}  # noqa: SIM118
        weights = {name: file.get_tensor(name) for name in file.keys() if name not in narrow}  # noqa: SIM118
    for name, raw in safetensors.deserialize(path.read_bytes()) if narrow else []:
        if name in narrow:  # NumPy has no bf16; it is the upper half of a float32
            bits = np.frombuffer(raw["data"], np.uint16).astype(np.uint32) << 16
            weights[name] = bits.view(np.float32).reshape(raw["shape"])
    return weights


def _download(name: str, with_weights: bool) -> Path:
    """The hub's files. A whole copy in the cache is used without asking the hub."""
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII):
        raise UserError(f"{name}: no such folder. --model takes a model folder or a hub name.")
    import huggingface_hub

    wanted = [["config.json"], _VOCABULARIES] + [[_WEIGHT_FILES]] * with_weights
    cached = huggingface_hub.try_to_load_from_cache(name, "config.json")
    if isinstance(cached, str):
        path = Path(cached).parent
        if all(any(any(path.glob(pattern)) for pattern in choices) for choices in wanted):
            return path
    log.info("Downloading %s", name)
    patterns = ["tokenizer_config.json", *(pattern for choices in wanted for pattern in choices)]
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise UserError(
            f"{name} is not a local folder, and the hub did not give it ({type(error).__name__}). Check the "
            "name, set HF_ENDPOINT to a mirror that you can reach, or pass a local model folder as --model."
        ) from None
