"""A run's output folder: whose it is, whether it is finished, and its log."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from ..atomic import replacing, write_text, writing
from ..checkpoint.state import Checkpoints
from ..data.digests import digest
from ..errors import UserError

_OUTPUTS = ("model", "metrics.json", "log.jsonl", "predictions.jsonl", "report.html", "checkpoints")


class RunFolder:
    """`identity` is all that decides the run's result: its settings, and digests of its files."""

    def __init__(self, output_dir: str, identity: dict[str, Any]) -> None:
        self.identity = identity
        self.path = Path(output_dir or f"output/{identity['task']}-{digest(identity)[:10]}")
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self._log = self.path / "log.jsonl"

    @contextmanager
    def claim(self, host: int = 0) -> Iterator[None]:
        """Holds the folder for this run. The lock dies with the process. Hosts after the first only look."""
        lock = filelock.FileLock(self.path / (f".lock_{host}" if host else ".lock"), timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UserError(f"{self.path} is in use by another run. Wait, or name another --output_dir.") from None
        except OSError as error:
            raise UserError(f"{self.path}: cannot be written ({error}). Name another --output_dir.") from None
        try:
            if not self._is_ours() and not host:  # new, or another run failed before it had anything to keep
                self._log.unlink(missing_ok=True)
                (self.path / "predictions.jsonl").unlink(missing_ok=True)
                write_text(self.path / "run.json", json.dumps(self.identity, indent=2) + "\n")
            yield
        finally:
            lock.release()

    def _is_ours(self) -> bool:
        """Refuses a folder that holds anything of worth from another run."""
        if not (self.path / "run.json").exists():
            if taken := [name for name in _OUTPUTS if (self.path / name).exists()]:
                raise UserError(f"{self.path} already has a {taken[0]}. Name another --output_dir.")
            return False
        found = differences(self._read("run.json"), self.identity)
        if found and (self.finished or self.checkpoints.steps("step") or (self.path / "model").exists()):
            raise UserError(
                f"{self.path} holds {'a finished' if self.finished else 'an unfinished'} run that differs in "
                f"{found}. Name another --output_dir."
            )
        return not found

    def _read(self, name: str) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            if isinstance(value := json.loads((self.path / name).read_text()), dict):
                return value
        raise UserError(f"{self.path / name} is damaged. Restore it, or name another --output_dir.")

    @property
    def finished(self) -> bool:
        return (self.path / "metrics.json").exists()

    def metrics(self) -> dict[str, float]:
        return self._read("metrics.json")

    def finish(self, metrics: dict[str, float], report: str) -> None:
        write_text(self.path / "report.html", report)
        write_text(self.path / "metrics.json", json.dumps(metrics, indent=2) + "\n")  # last: it marks the end

    def write_predictions(self, predictions: Iterable[dict[str, Any]]) -> None:
        path = self.path / "predictions.jsonl"
        with replacing(path) as scratch, scratch.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(json.dumps(prediction, ensure_ascii=False) + "\n" for prediction in predictions)

    def rewind(self, step: int) -> None:
        """Drops what came after the checkpoint at `step`: lines of the log, and a half-written save."""
        self.checkpoints.sweep()
        with self._open_log() as file:
            file.seek(0)
            file.truncate(sum(len(line) for line in itertools.islice(file, step) if line.endswith(b"\n")))

    def log(self, line: dict[str, float]) -> None:
        with self._open_log() as file:
            file.write(f"{json.dumps(line)}\n".encode())

    def sync_log(self) -> None:
        """So that a power cut cannot leave the log shorter than a checkpoint."""
        with self._open_log() as file:
            os.fsync(file)

    @contextmanager
    def _open_log(self) -> Iterator[BinaryIO]:
        with writing(self._log), self._log.open("a+b") as file:
            yield file

    def losses(self) -> list[float]:
        if not self._log.exists():
            return []
        with self._log.open() as file:
            return [json.loads(line)["loss"] for line in file]


def differences(theirs: dict[str, Any], ours: dict[str, Any]) -> str:
    return "; ".join(
        f"{key} ({theirs.get(key, 'default')} there, {ours.get(key, 'default')} now)"
        for key in sorted(theirs.keys() | ours.keys())
        if theirs.get(key) != ours.get(key)
    )
