"""Folders of memory-mapped arrays that are made once, by one process, and read by many."""

import json
import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from ..atomic import sync, write_text
from ..errors import UserError
from .digests import digest
from .files import read_json

log = logging.getLogger(__name__)


def cache_folder(cache_dir: str, kind: str, key: Any) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "mindbert"
    return Path(cache_dir or os.environ.get("MINDBERT_CACHE") or default).expanduser() / f"{kind}-{digest(key)}"


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Waits until no other process writes the folder. The lock dies with its process."""
    lock = filelock.FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            log.info("Waiting for the process that is writing %s", folder)
            lock.acquire()
        yield
    except OSError as error:
        raise UserError(f"{folder}: cannot be written ({error}). Make room, or name another folder.") from None
    finally:
        lock.release()


def made_once(path: Path, make: Callable[[], Any]) -> Any:
    """The JSON in `path`. If there is none, `make` gives it, after writing whatever else the folder holds."""
    if not path.exists():
        with sole_writer(path.parent):
            if not path.exists():
                value = make()
                sync(*path.parent.glob("[!.]*"))  # the data must be on the disk before `path` says that it is
                write_text(path, json.dumps(value))
    return read_json(path)


def map_array(path: Path, dtype: Any, *shape: int) -> np.ndarray:
    """A file of raw numbers, read only where it is touched."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    check_size(path, size)
    return np.asarray(np.memmap(path, dtype, "r", shape=shape)) if size else np.empty(shape, dtype)


def check_size(path: Path, size: int) -> None:
    if not path.is_file() or path.stat().st_size != size:
        raise UserError(f"{path} is missing or damaged. Delete {path.parent}, and make it again.")
