"""Writing that a crash or a full disk cannot leave half done."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from .errors import UserError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Words a failure to write, which is mostly a full disk, for the user."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path}: cannot be written ({error}). Make room, then run the same command.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path for a file or a flat folder, which takes `path`'s place once it is on disk."""
    scratch = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            _remove(scratch)
            path.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            for written in [*scratch.glob("*"), scratch]:
                if written.is_file():  # safetensors makes its files private; be as open as the folder
                    with suppress(OSError):  # some network disks have no modes
                        written.chmod(path.parent.stat().st_mode & 0o664)
                sync(written)
            if scratch.is_dir():
                _remove(path)
            scratch.replace(path)
            sync(path.parent)
        finally:
            _remove(scratch)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8", "backslashreplace")


def sync(*paths: Path) -> None:
    """Waits until these files or folders are on the disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()
