"""A run's output folder: whose it is, whether it is finished, and its log."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from ..checkpoint.atomic import replacing, write_text
from ..checkpoint.state import Checkpoints
from ..errors import UserError

_OUTPUTS = ("model", "metrics.json", "log.jsonl", "predictions.jsonl", "report.html", "checkpoints")


class RunFolder:
    """`identity` is all that decides the run's result: its settings, and digests of its files."""

    def __init__(self, output_dir: str, identity: dict[str, Any]) -> None:
        self.identity = identity
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]
        self.path = Path(output_dir or f"output/{identity['task']}-{digest}").expanduser()
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self._log = self.path / "log.jsonl"

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Holds the folder for this run. The lock dies with the process."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UserError(
                f"{self.path} is in use by another run. Wait, or name another --output_dir."
            ) from None
        except OSError as error:
            raise UserError(f"{self.path}: cannot be written ({error}). Name another --output_dir.") from None
        try:
            self._check_owner()
            write_text(self.path / "run.json", json.dumps(self.identity, indent=2) + "\n")
            yield
        finally:
            lock.release()

    def _check_owner(self) -> None:
        if not (self.path / "run.json").exists():
            if taken := [name for name in _OUTPUTS if (self.path / name).exists()]:
                raise UserError(f"{self.path} already has a {taken[0]}. Name another --output_dir.")
        elif (differences := self._differences()) and (self.finished or self.checkpoints.steps("step")):
            raise UserError(
                f"{self.path} holds {'a finished' if self.finished else 'an unfinished'} run that differs in "
                f"{'; '.join(differences)}. Name another --output_dir."
            )
        elif differences:  # another run failed here before it had anything to resume from
            self._log.unlink(missing_ok=True)
            (self.path / "predictions.jsonl").unlink(missing_ok=True)

    def _differences(self) -> list[str]:
        theirs, ours = json.loads((self.path / "run.json").read_text()), self.identity
        return [
            f"{key} ({theirs.get(key, 'default')} there, {ours.get(key, 'default')} now)"
            for key in sorted(theirs.keys() | ours.keys())
            if theirs.get(key) != ours.get(key)
        ]

    @property
    def finished(self) -> bool:
        return (self.path / "metrics.json").exists()

    def metrics(self) -> dict[str, float]:
        return json.loads((self.path / "metrics.json").read_text())

    def finish(self, metrics: dict[str, float], report: str) -> None:
        write_text(self.path / "report.html", report)
        write_text(self.path / "metrics.json", json.dumps(metrics, indent=2) + "\n")  # last: it marks the end

    def write_predictions(self, predictions: Iterable[dict[str, Any]]) -> None:
        path = self.path / "predictions.jsonl"
        with (
            replacing(path) as scratch,
            scratch.open("w", encoding="utf-8", errors="backslashreplace") as file,
        ):
            file.writelines(json.dumps(prediction, ensure_ascii=False) + "\n" for prediction in predictions)

    def cut_log(self, step: int) -> None:
        """Drops the lines of updates that the checkpoint at `step` does not hold."""
        with self._log.open("a+b") as file:
            file.seek(0)
            file.truncate(sum(len(line) for line in itertools.islice(file, step) if line.endswith(b"\n")))

    def log(self, line: dict[str, float]) -> None:
        try:
            with self._log.open("a") as file:
                file.write(json.dumps(line) + "\n")
        except OSError as error:
            raise UserError(f"{self._log}: cannot be written ({error}). Make room, then run again.") from None

    def losses(self) -> list[float]:
        if not self._log.exists():
            return []
        with self._log.open() as file:
            return [json.loads(line)["loss"] for line in file]


def digest_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        try:
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        except OSError as error:
            raise UserError(f"{path}: cannot be read ({error}). Check or replace the file.") from None
        digest.update(b"\0")
    return f"contents {digest.hexdigest()[:16]}"
