"""BERT on MindSpore, from raw text to predictions."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .config import RUNS, USES, Settings
from .errors import UserError
from .flags import make_settings

if TYPE_CHECKING:
    from .tasks.inference import Model

__all__ = ["Result", "UserError", "load", "train"]

os.environ.setdefault("GLOG_v", "3")  # keeps MindSpore's start-up warnings off the screen


class Result(NamedTuple):
    output_dir: Path
    metrics: dict[str, float]

    @property
    def model(self) -> Path:
        return self.output_dir / "model"


def load(model: str | Path, task: str = "auto", **settings: Any) -> "Model":
    """A model to call on texts. `task` is "predict", "fill-mask" or "embed"; "auto" goes by the model's head.

    `settings` are that command's flags, such as precision="fp32".
    """
    from .tasks.inference import Model
    from .tasks.trained import command_for

    if task == "auto":
        task = command_for(make_settings("predict", {"model": model, "network": settings.get("network")}))
    return Model(_settings(task, USES, {"model": model, **settings}))


def train(task: str, **settings: Any) -> Result | None:
    """Runs "pretrain", "classifier", "ner" or "squad" with these flags. A dry run returns None."""
    from .tasks.dispatch import run

    finished = run(_settings(task, RUNS, settings))
    return finished and Result(*finished)


def _settings(task: str, allowed: tuple[str, ...], values: dict[str, Any]) -> Settings:
    if task not in allowed:
        raise UserError(f"The task must be one of {', '.join(allowed)}, not {task!r}.")
    return make_settings(task, values)
