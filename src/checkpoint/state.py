"""Training state: one safetensors file a checkpoint, with the run's counters and a checksum in its header."""

import json
import logging
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ..atomic import replacing
from ..errors import UserError

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
Arrays = dict[str, np.ndarray]


class DamagedError(UserError):
    pass


class Checkpoints:
    """step-<n>.safetensors holds weights and optimizer state; best-<n>.safetensors, the best epoch's weights."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _path(self, kind: str, step: int) -> Path:
        return self.folder / f"{kind}-{step:09d}.safetensors"

    def steps(self, kind: str) -> list[int]:
        """Newest first."""
        paths = self.folder.glob(f"{kind}-{'[0-9]' * 9}.safetensors")
        return sorted((int(path.stem[-9:]) for path in paths), reverse=True)

    def save(self, kind: str, step: int, arrays: Arrays, counters: dict[str, Any]) -> None:
        header = {"format_version": str(FORMAT_VERSION), "counters": json.dumps(counters)}
        header["checksum"] = _checksum(arrays, header["counters"])
        with replacing(self._path(kind, step)) as scratch:
            safetensors.numpy.save_file(arrays, scratch, header)

    def load(self, kind: str, step: int) -> tuple[Arrays, dict[str, Any]]:
        path = self._path(kind, step)
        try:
            with safetensors.safe_open(path, "np") as file:
                header = file.metadata()
                if int(header["format_version"]) > FORMAT_VERSION:
                    raise UserError(f"{path} was saved by a newer mindbert. Upgrade to resume it.")
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if header["checksum"] == _checksum(arrays, header["counters"]):
                return arrays, json.loads(header["counters"])
        except (safetensors.SafetensorError, FileNotFoundError, KeyError, TypeError, ValueError):
            pass
        raise DamagedError(f"{path} is damaged.")

    def newest(self) -> tuple[Arrays, dict[str, Any]] | None:
        """The newest whole checkpoint, or None if there are none at all."""
        for step in (steps := self.steps("step")):
            try:
                return self.load("step", step)
            except DamagedError as error:
                log.warning("%s Trying the one before.", error)
        if steps:
            raise UserError(f"{self.folder}: no checkpoint is whole. Delete this folder to train from the start.")
        return None

    def keep_only(self, kind: str, steps: set[int]) -> None:
        for step in set(self.steps(kind)) - steps:
            self._path(kind, step).unlink()

    def sweep(self) -> None:
        """Removes what a run killed in the middle of a save has left. Only scratch files are hidden."""
        for path in [*self.folder.glob(".*.partial"), *self.folder.glob(".tmp*")]:  # ours, and safetensors' own
            path.unlink()


def _checksum(arrays: Arrays, counters: str) -> str:
    checksum = zlib.crc32(counters.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, zlib.crc32(name.encode(), checksum))
    return f"{checksum:08x}"
