"""From a file flag to lines and JSON values, each with its place for error messages."""

import bz2
import glob
import gzip
import io
import itertools
import json
import logging
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ..errors import UserError

log = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 10_000_000
MAX_JSON_CHARACTERS = 1_000_000_000  # a file that is one JSON value, as SQuAD's is
MAX_JSON_DEPTH = 100

HALF_CHARACTER = re.compile("[\ud800-\udfff]")  # a JSON escape can spell one; no tokenizer takes it

_OPENERS: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open}
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # NUL, or a byte that did not decode


@dataclass
class Source:
    """The files that one flag names (a file, a folder or a glob), and how to read them."""

    pattern: str
    encoding: str = "utf-8"
    skip_bad_rows: bool = False
    skipped: list[str] = field(default_factory=list)  # "place: cause" for each row left out

    def paths(self) -> list[Path]:
        """Every file, in sorted order. Hidden files inside a folder are not data."""
        named = Path(self.pattern).expanduser()
        pattern = glob.escape(str(named)) if named.exists() else str(named)
        if named.is_dir():
            pattern += "/**"
        matches = map(Path, glob.glob(pattern, recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
        paths = sorted(path for path in matches if path.is_file())
        if not paths:
            cause = "the folder holds no files" if named.is_dir() else "no such file"
            raise UserError(f"{self.pattern}: {cause}. Give a file, a folder or a quoted glob.")
        return paths

    def lines(self, path: Path, limit: int = MAX_LINE_CHARACTERS) -> Iterator[tuple[str, str]]:
        """Yields ("path:number", line without its line end)."""
        remedy = "If it is text at all, name its encoding with --encoding (gbk, utf-16, cp1252, ...)."
        try:
            with reading(path), self._open(path) as file:
                for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), 1):
                    place, line = f"{path}:{number}", line.removesuffix("\n")
                    if len(line) > limit:
                        raise UserError(f"{place}: the line is over {limit:,} characters long. Split it.")
                    if _NOT_TEXT.search(line):
                        raise UserError(f"{place}: this is not {self.encoding} text. {remedy}")
                    yield place, line.removeprefix("\ufeff")  # on any line: files get joined with cat
        except UnicodeError:
            raise UserError(f"{path}: this is not {self.encoding} text. {remedy}") from None

    def _open(self, path: Path) -> IO[str]:
        return _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=self.encoding, errors="surrogateescape")

    def last_pass(self) -> None:
        """Says that the next reading of the lines is the last one."""

    def json_lines(self, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yields (place, object) for each line that is not blank."""
        for place, line in self.lines(path):
            if not line.strip():
                continue
            try:
                row = _parse_json(line, place)
            except json.JSONDecodeError as error:
                self.reject(place, f"not valid JSON ({error.msg}, column {error.colno})")
                continue
            if isinstance(row, dict):
                yield place, row
            else:
                self.reject(place, "each line must be one JSON object")

    def json_value(self, path: Path) -> Any:
        """The one JSON value that a whole file holds."""
        text = "\n".join(line for _, line in self.lines(path, MAX_JSON_CHARACTERS))
        try:
            return _parse_json(text, str(path))
        except json.JSONDecodeError as error:
            cause = f"not valid JSON ({error.msg}, column {error.colno})"
            raise UserError(f"{path}:{error.lineno}: {cause}. Correct it.") from None

    def reject(self, place: str, cause: str) -> None:
        """Stops the run at a bad row or, under --skip_bad_rows, lists it; the caller then leaves it out."""
        if not self.skip_bad_rows:
            raise UserError(f"{place}: {cause}. Correct it, or pass --skip_bad_rows to go on without it.")
        self.skipped.append(f"{place}: {cause}")
        log.warning("Skipped %s", self.skipped[-1])

    def without_skipping(self) -> "Source":
        """For files to predict on, where outputs are matched to rows by position."""
        return _EveryRow(self.pattern, self.encoding)


class _EveryRow(Source):
    def reject(self, place: str, cause: str) -> None:
        raise UserError(f"{place}: {cause}. Correct it: rows to predict on are never skipped.")

    def without_skipping(self) -> Source:
        return self


class StandardInput(_EveryRow):
    """Readers look at a file's start before they read it, so lines are kept until the `last_pass`."""

    def __init__(self, encoding: str) -> None:
        super().__init__("standard input", encoding)
        self._lines, self._keeping = super().lines(Path(self.pattern), MAX_JSON_CHARACTERS), True

    def paths(self) -> list[Path]:
        return [Path(self.pattern)]

    def lines(self, path: Path, limit: int = MAX_LINE_CHARACTERS) -> Iterator[tuple[str, str]]:
        kept, lines = itertools.tee(self._lines)
        self._lines = kept if self._keeping else iter(())
        return lines

    def _open(self, path: Path) -> IO[str]:
        return io.TextIOWrapper(sys.stdin.buffer, self.encoding, "surrogateescape")

    def last_pass(self) -> None:
        self._keeping = False


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Words a failure to read, or to unpack, for the user."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: cannot be read ({error}). Check or replace the file.") from None


def read_json(path: Path) -> Any:
    return Source(str(path)).json_value(path)


def format_suffix(path: Path) -> str:
    """The extension that names the format: ".csv" for "Reviews.CSV.gz"."""
    return Path(path.name.lower().removesuffix(".gz").removesuffix(".bz2")).suffix


def _parse_json(text: str, place: str) -> Any:
    too_deep = UserError(f"{place}: JSON is nested over {MAX_JSON_DEPTH} levels deep. Flatten it.")
    try:
        value = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise UserError(f"{place}: a JSON number has thousands of digits. Write it as a string.") from None
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return value
        level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
    raise too_deep
