"""Fills a network's parameters. No weight is left out or made up without a word."""

import logging
import zlib
from collections.abc import Iterable

import mindspore as ms
import numpy as np
from mindspore import Parameter, nn
from mindspore.common.initializer import Normal

from ..errors import UserError
from .folder import ModelFolder
from .names import is_encoder, stored_names

log = logging.getLogger(__name__)


def named_weights(model: nn.Cell) -> dict[str, Parameter]:
    """A model's parameters by our names. A bare encoder's are named as if it had a head."""
    prefix = "" if hasattr(model, "bert") else "bert."
    return {prefix + name: weight for name, weight in model.parameters_and_names()}


def load_weights(
    model: nn.Cell, folder: ModelFolder, *, new_head_seed: int | None = None, ignore: tuple[str, ...] = ()
) -> None:
    """A head that the folder lacks, or whose stored name starts with one of `ignore`, is drawn from
    `new_head_seed`. Without a seed that is an error, as a missing encoder weight always is."""
    stored, new = folder.weights(), {}
    for name, weight in named_weights(model).items():
        names = stored_names(name)
        shape = (weight.shape[0] // len(names), *weight.shape[1:])
        for part in names:
            if part in stored and not part.startswith(ignore) and stored[part].shape != shape:
                raise UserError(
                    f"{folder.name}: {part} has shape {stored[part].shape}, but config.json makes it {shape}. "
                    "Use the config.json that was saved with these weights."
                )
        missing = [part for part in names if part not in stored or part.startswith(ignore)]
        if not missing:
            parts = [stored.pop(part) for part in names]
            set_weight(weight, parts[0] if len(parts) == 1 else np.concatenate(parts))
        elif is_encoder(missing[0]):
            raise UserError(f"{folder.name}: the weight {missing[0]} is missing. Give a whole BERT.")
        else:
            new[name] = weight
    if extra := [name for name in stored if is_encoder(name)]:
        raise UserError(f"{folder.name}: config.json has no place for the weight {extra[0]}. Correct it.")
    if new:
        heads = _modules(stored_names(name)[0] for name in new)
        if new_head_seed is None:
            raise UserError(f"{folder.name} has no trained {heads}. Give a model that has.")
        log.info("New weights, to be trained: %s", heads)
        draw_weights(new, folder.config.initializer_range, new_head_seed)
    if stored:
        log.info("Weights that this task does not use: %s", _modules(stored))


def draw_weights(weights: dict[str, Parameter], deviation: float, seed: int) -> None:
    """First values for parameters made under `no_init_parameters`, from the seed and each one's name."""
    for name, weight in weights.items():
        if isinstance(weight.init, Normal):
            rng = np.random.default_rng((seed, zlib.crc32(name.encode())))
            set_weight(weight, rng.standard_normal(weight.shape, np.float32) * np.float32(deviation))
        else:
            weight.init_data()


def set_weight(weight: Parameter, array: np.ndarray) -> None:
    """On the CPU the parameter takes over the array's memory."""
    weight.set_data(ms.from_numpy(np.require(array, np.float32, ["C", "W"])))


def _modules(names: Iterable[str]) -> str:
    return ", ".join(sorted({".".join(name.split(".")[:-1][:2]) or name for name in names}))
