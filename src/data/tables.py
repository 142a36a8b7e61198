"""A TSV, CSV, JSON or plain text file as column names and rows."""

import json
import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Set
from pathlib import Path
from typing import Any, NamedTuple

from .cells import (
    MAX_TITLE_ROWS,
    SAMPLE_LINES,
    Lines,
    Split,
    count_names,
    find_separator,
    if_well_quoted,
    name_key,
    split_lines,
    usual_width,
)
from .files import Source, format_suffix
from .json_rows import json_records

log = logging.getLogger(__name__)

SHEET_SUFFIXES = (".csv", ".tsv")

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_PARTS = re.compile("[|;,]")
_JSON_START = re.compile(r'(\[\s*)?\{\s*"[^"]*"\s*:')


class Nested(str):
    """A JSON list or object, written out: it may be a row's labels, but not its text."""


class Row(NamedTuple):
    place: str
    cells: dict[str, str]  # by column name, stripped; a JSON row may lack some


class Table(NamedTuple):
    path: Path
    header: tuple[str, ...]  # a column with no name of its own goes by its number, from 1
    rows: list[Row]


def to_number(cell: str) -> float | None:
    """The finite number in a cell, written with a decimal point or comma."""
    cell = unicodedata.normalize("NFKC", cell).replace(",", ".").replace("−", "-")
    return float(cell) if _NUMBER.fullmatch(cell) and math.isfinite(float(cell)) else None


def read_table(
    source: Source, path: Path, names: Set[str] = frozenset(), *, guess_header: bool = True, may_be_plain: bool = False
) -> Table:
    """Reads one file. Ragged rows go to `source.reject`; rows of empty cells are kept.

    A header is recognised by `names` (as `name_key` gives them) or, with `guess_header`, by being unlike the
    rows below it. With `may_be_plain`, a file that is not clearly a table is one column, a line a row.
    """
    if format_suffix(path) in (".json", ".jsonl", ".ndjson"):
        return _json_table(source, path)
    lines = list(source.lines(path))
    if _JSON_START.match("".join(line.strip()[:200] for _, line in lines[:SAMPLE_LINES])):
        return _json_table(source, path)

    separator = find_separator(lines, names)
    if lines and re.fullmatch("sep=[\t;,]", lines[0][1]):  # Excel's own hint
        separator = lines.pop(0)[1][-1]
    if may_be_plain and not _has_columns(path, lines, separator, names):
        if format_suffix(path) in SHEET_SUFFIXES:
            return _one_column(source, path, lines, separator, names)
        return Table(path, ("1",), [Row(place, {"1": line.strip()}) for place, line in lines])

    rows = split_lines(source, lines, separator)
    if rows and _is_numbering(rows[0].cells):
        log.warning("%s numbers the columns, so it is not data", rows[0].place)
        rows = rows[1:]
    at = _named_header(rows, names)
    if at is None and guess_header and (at := _guessed_header(rows)) is not None:
        log.warning("%s is unlike the rows below it, so it is taken for the header", rows[at].place)
    if at is None:
        return _fit(source, path, [""] * usual_width(row.cells for row in rows), rows)
    _note_titles(rows, at)
    return _fit(source, path, rows[at].cells, rows[at + 1 :])


def _json_table(source: Source, path: Path) -> Table:
    def cell(value: Any) -> str:
        if isinstance(value, str):
            return value.strip()
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        written = json.dumps(value, ensure_ascii=False)
        return Nested(written) if isinstance(value, list | dict) else written

    rows = [
        Row(place, {key: cell(value) for key, value in record.items()}) for place, record in json_records(source, path)
    ]
    return Table(path, tuple({key: None for row in rows for key in row.cells}), rows)


def _has_columns(path: Path, lines: Lines, separator: str, names: Set[str]) -> bool:
    """Whether a file that might be one text a line, commas and all, is a table."""
    sample = [line for _, line in lines[:SAMPLE_LINES] if line.strip()]
    top = [line.split(separator) for line in sample[: MAX_TITLE_ROWS + 1]]
    if any(count_names(cells, names) >= 2 for cells in top):
        return True
    if separator != "\t" and format_suffix(path) not in SHEET_SUFFIXES:
        return False
    if top and count_names(top[0], names):
        return any(top[0][1:])
    # In prose a space follows a comma, and a number seldom stands before the first one.
    cut = re.compile("\t" if separator == "\t" else rf"{separator}(?! )|^\d+{separator}")
    return 2 * sum(bool(cut.search(line.rstrip(separator))) for line in sample) > len(sample)


def _one_column(source: Source, path: Path, lines: Lines, separator: str, names: Set[str]) -> Table:
    """A spreadsheet's only column: commas in it are text, and a blank line is an empty cell."""
    rows = if_well_quoted(lines, separator)
    if rows is None or any(any(row.cells[1:]) for row in rows):
        rows = split_lines(source, lines, "\t")
    texts = ["\t".join(row.cells).strip() for row in rows]
    name, start = "1", 0
    for at, text in enumerate(texts[: MAX_TITLE_ROWS + 1]):
        if name_key(text) in names and (at == 0 or texts[at - 1][:1] in ("", "#")):
            _note_titles(rows, at)
            name, start = text, at + 1
            break
    return Table(path, (name,), [Row(row.place, {name: text}) for row, text in zip(rows, texts)][start:])


def _note_titles(rows: list[Split], at: int) -> None:
    if titles := sum(any(row.cells) for row in rows[:at]):
        log.warning("%s is the header; the %d rows above it are not data", rows[at].place, titles)


def _openers(rows: list[Split]) -> list[int]:
    """Where a table may start: at the top, or below a blank or half-empty row."""
    top = [sum(map(bool, row.cells)) for row in rows[: MAX_TITLE_ROWS + 1]]
    return [at for at, filled in enumerate(top) if filled > 1 and (at == 0 or top[at - 1] < 2)]


def _values_below(rows: list[Split], at: int) -> list[list[str]]:
    """For each cell of a row, the values in its column further down, apart from repeats of the whole row."""
    cells = rows[at].cells
    below = [row.cells for row in rows[at + 1 : at + 2000] if row.cells != cells]
    return [[row[i] for row in below if i < len(row) and row[i]] for i in range(len(cells))]


def _is_numbering(cells: list[str]) -> bool:
    """The header that pandas gives unnamed columns, after that of its index."""
    numbers = cells[1:] if cells[:1] == [""] else cells
    return len(numbers) > 1 and numbers == [str(number) for number in range(len(numbers))]


def recurs(cell: str, below: list[str]) -> bool:
    """Whether the cell comes again, in any case, or lists labels that all do."""
    own, others = {part.strip() for part in _PARTS.split(cell.casefold())}, [value.casefold() for value in below]
    return own <= {part.strip() for value in others for part in (_PARTS.split(value) if len(own) > 1 else [value])}


def _named_header(rows: list[Split], names: Set[str]) -> int | None:
    known = [count_names(row.cells, names) for row in rows[: MAX_TITLE_ROWS + 1]]
    if max(known, default=0) >= 2:
        return known.index(max(known))
    for at in _openers(rows):
        # One familiar word may be a class, such as "question"; then it comes again.
        if known[at] and not any(cell in below for cell, below in zip(rows[at].cells, _values_below(rows, at))):
            return at
    return None


def _guessed_header(rows: list[Split]) -> int | None:
    found = None
    for at in _openers(rows):
        columns = [(cell, below) for cell, below in zip(rows[at].cells, _values_below(rows, at)) if cell]
        if any(recurs(*pair) for pair in columns):
            break  # the data has begun
        if all(_could_be_name(cell) for cell, _ in columns) and any(_stands_out(*pair) for pair in columns):
            found = at
    return found


def _could_be_name(cell: str) -> bool:
    return len(cell) <= 40 and len(cell.split()) <= 4 and cell[-1] not in ".!。！" and to_number(cell) is None


def _stands_out(cell: str, below: list[str]) -> bool:
    """Whether the cell is a word above numbers, a one-off above classes, or short above sentences."""
    if len(below) < 2:
        return False
    numbers = sum(to_number(value) is not None for value in below)
    one_offs = sum(count == 1 for count in Counter(below).values())
    classes = len(set(below)) > 1 and one_offs <= 0.05 * len(below)
    sentences = " " not in cell and all(len(value) > 2 * len(cell) for value in below)
    return numbers >= 0.9 * len(below) or classes or sentences


def _fit(source: Source, path: Path, header: list[str], rows: list[Split]) -> Table:
    counts = Counter(map(name_key, header))
    columns = [name if name and counts[name_key(name)] == 1 else str(i) for i, name in enumerate(header, 1)]
    needed = max((i for i, name in enumerate(header, 1) if name), default=len(header))
    fitted = []
    for place, cells in rows:
        if not cells:
            continue
        if cells == header and any(header):
            log.warning("%s repeats the header, so it is not data", place)
        # Separators that only trail a row, or the header, add no column.
        elif len(cells) == len(header) or not any(cells) or (len(cells) >= needed and not any(cells[needed:])):
            fitted.append(Row(place, dict(zip(columns, cells))))
        else:
            hint = " (quote a text that holds the separator)" if len(cells) > len(header) else ""
            source.reject(place, f"the table has {len(header)} columns, but this row has {len(cells)}{hint}")
    return Table(path, tuple(columns), fitted)
