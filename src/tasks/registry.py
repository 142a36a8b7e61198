"""A command's class is the `TASK` of the module that has its name."""

import importlib

from ..config import RUNS
from .task import Head, Task


def _load(command: str) -> type:
    return importlib.import_module(f".{command.replace('-', '_')}", __package__).TASK


TASKS: dict[str, type[Task]] = {command: _load(command) for command in RUNS}
HEADS: dict[str, type[Head]] = {command: _load(command) for command in ("fill-mask", "embed")}  # nothing trains these
