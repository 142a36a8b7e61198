"""A TSV, CSV, JSON or plain text file as column names and rows."""

import csv
import json
import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Set
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import UserError
from .files import MAX_LINE_CHARACTERS, Source, format_suffix
from .json_rows import json_records

log = logging.getLogger(__name__)

MAX_TITLE_ROWS = 20
SAMPLE_LINES = 500
SHEET_SUFFIXES = (".csv", ".tsv")

_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)*"')
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


Lines = list[tuple[str, str]]  # (place, line)


class Nested(str):
    """A JSON list or object, written out: it may be a row's labels, but not its text."""


class Row(NamedTuple):
    place: str
    cells: dict[str, str]  # by column name, stripped; a JSON row may lack some


class Table(NamedTuple):
    path: Path
    header: tuple[str, ...]  # a column with no name of its own goes by its number, from 1
    rows: list[Row]


class _Split(NamedTuple):
    place: str  # where the row starts
    cells: list[str]  # stripped; none for a blank line


def name_key(name: str) -> str:
    """Column names match whatever their case and spacing: "Sentence 1" is "sentence1"."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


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
    first = next((line.strip() for _, line in lines if line.strip()), "")
    if re.match(r'\{\s*"[^"]*"\s*:', first):
        return _json_table(source, path)

    separator = _find_separator(lines, names)
    if lines and re.fullmatch("sep=[\t;,]", lines[0][1]):  # Excel's own hint
        separator = lines.pop(0)[1][-1]
    if may_be_plain and not _has_columns(path, lines, separator, names):
        if format_suffix(path) in SHEET_SUFFIXES:
            return _one_column(source, path, lines, separator, names)
        return Table(path, ("1",), [Row(place, {"1": line.strip()}) for place, line in lines])

    rows = _split_lines(source, lines, separator)
    at = _named_header(rows, names)
    if at is None and guess_header:
        at = _guessed_header(rows)
    if at is None:
        return _fit(source, path, [""] * _usual_width(row.cells for row in rows), rows)
    _note_titles(rows, at)
    return _fit(source, path, rows[at].cells, rows[at + 1 :])


def _json_table(source: Source, path: Path) -> Table:
    def cell(value: Any) -> str:
        if value is None or isinstance(value, str):
            return (value or "").strip()
        written = json.dumps(value, ensure_ascii=False)
        return Nested(written) if isinstance(value, list | dict) else written

    rows = [
        Row(place, {key: cell(value) for key, value in record.items()}) for place, record in json_records(source, path)
    ]
    return Table(path, tuple({key: None for row in rows for key in row.cells}), rows)


# Lines to cells


def _usual_width(rows: Iterable[list[str]]) -> int:
    widths = Counter(len(cells) for cells in rows if any(cells))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _find_separator(lines: Lines, names: Set[str]) -> str:
    """The separator that reveals a header, or else cuts most rows alike. On a tie, the rarest in prose."""
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    sample = [line for _, line in lines[:SAMPLE_LINES] if line.strip()]

    def merit(separator: str) -> tuple[bool, float]:
        try:
            rows = list(csv.reader(sample, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return False, 0
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        share = max(widths.values(), default=0) / max(len(rows), 1)
        if separator == "\t" and share > 0.5:
            share = 1  # prose has no tabs, so a few ragged rows do not speak against them
        return any(_known(cells, names) >= 2 for cells in rows[: MAX_TITLE_ROWS + 1]), share

    return max("\t;,", key=merit)


def _split_lines(source: Source, lines: Lines, separator: str) -> list[_Split]:
    if separator != "\t":
        return _split_quoted(lines, separator, source.reject)
    # A spreadsheet's TSV quotes cells as CSV does; in GLUE's, a quote is a character like any other.
    plain = [_Split(place, _stripped(line.split("\t"))) for place, line in lines]
    if not any(cell.startswith('"') for row in plain for cell in row.cells):
        return plain
    quoted = _if_well_quoted(lines, separator)
    if quoted is None:
        return plain
    width = _usual_width(row.cells for row in quoted)
    mends_rows = _ragged(quoted, width) < _ragged(plain, width)
    stray = any('"' in cell and not _QUOTED_CELL.fullmatch(cell) for row in plain for cell in row.cells)
    quotes_all = width > 1 and all(cell.startswith('"') for cell in plain[0].cells or [""])
    return quoted if mends_rows or quotes_all or not stray else plain


def _if_well_quoted(lines: Lines, separator: str) -> list[_Split] | None:
    try:
        return _split_quoted(lines, separator, Source("").reject)
    except UserError:
        return None


def _split_quoted(lines: Lines, separator: str, reject: Callable[..., None]) -> list[_Split]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    text = (line + "\n" for _, line in lines)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    while (start := reader.line_num) < len(lines):
        place = lines[start][0]
        try:
            rows.append(_Split(place, _stripped(next(reader))))
        except csv.Error:
            cause = 'a cell opens with a quote but does not end with one (write "" for a quote inside it)'
            if reader.line_num > start + 1:  # it ran on into other rows, so skipping it would lose them too
                raise UserError(f"{place}: {cause}. Correct it.") from None
            reject(place, cause)
    return rows


def _stripped(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    return [] if cells == [""] else cells


def _ragged(rows: list[_Split], width: int) -> int:
    return sum(len(row.cells) not in (0, width) for row in rows)


# Cells to a header and rows


def _known(cells: list[str], names: Set[str]) -> int:
    return len({name_key(cell.strip('" ')) for cell in cells} & names)


def _has_columns(path: Path, lines: Lines, separator: str, names: Set[str]) -> bool:
    """Whether a file that might be one text a line, commas and all, is a table."""
    sample = [line for _, line in lines[:SAMPLE_LINES] if line.strip()]
    top = [line.split(separator) for line in sample[: MAX_TITLE_ROWS + 1]]
    if any(_known(cells, names) >= 2 for cells in top):
        return True
    if separator != "\t" and format_suffix(path) not in SHEET_SUFFIXES:
        return False
    if top and _known(top[0], names):
        return any(top[0][1:])
    # In prose a space follows a comma, and a number seldom stands before the first one.
    cut = re.compile("\t" if separator == "\t" else rf"{separator}(?! )|^\d+{separator}")
    return 2 * sum(bool(cut.search(line.rstrip(separator))) for line in sample) > len(sample)


def _one_column(source: Source, path: Path, lines: Lines, separator: str, names: Set[str]) -> Table:
    """A spreadsheet's only column: commas in it are text, and a blank line is an empty cell."""
    rows = _if_well_quoted(lines, separator)
    if rows is None or any(any(row.cells[1:]) for row in rows):
        rows = _split_lines(source, lines, "\t")
    texts = ["\t".join(row.cells).strip() for row in rows]
    name, start = "1", 0
    for at, text in enumerate(texts[: MAX_TITLE_ROWS + 1]):
        if name_key(text) in names and (at == 0 or texts[at - 1][:1] in ("", "#")):
            _note_titles(rows, at)
            name, start = text, at + 1
            break
    return Table(path, (name,), [Row(row.place, {name: text}) for row, text in zip(rows, texts)][start:])


def _note_titles(rows: list[_Split], at: int) -> None:
    if titles := sum(any(row.cells) for row in rows[:at]):
        log.warning("%s is the header; the %d rows above it are not data", rows[at].place, titles)


def _openers(rows: list[_Split]) -> list[int]:
    """Where a table may start: at the top, or below a blank or half-empty row."""
    top = [sum(map(bool, row.cells)) for row in rows[: MAX_TITLE_ROWS + 1]]
    return [at for at, filled in enumerate(top) if filled > 1 and (at == 0 or top[at - 1] < 2)]


def _values_below(rows: list[_Split], at: int) -> list[list[str]]:
    """For each cell of a row, the values in its column further down, apart from repeats of the whole row."""
    cells = rows[at].cells
    below = [row.cells for row in rows[at + 1 : at + 2000] if row.cells != cells]
    return [[row[i] for row in below if i < len(row) and row[i]] for i in range(len(cells))]


def _named_header(rows: list[_Split], names: Set[str]) -> int | None:
    known = [_known(row.cells, names) for row in rows[: MAX_TITLE_ROWS + 1]]
    if max(known, default=0) >= 2:
        return known.index(max(known))
    for at in _openers(rows):
        # One familiar word may be a class, such as "question"; then it comes again.
        if known[at] and not any(cell in below for cell, below in zip(rows[at].cells, _values_below(rows, at))):
            return at
    return None


def _guessed_header(rows: list[_Split]) -> int | None:
    found = None
    for at in _openers(rows):
        columns = [(cell, below) for cell, below in zip(rows[at].cells, _values_below(rows, at)) if cell]
        if any(cell in below for cell, below in columns):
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


def _fit(source: Source, path: Path, header: list[str], rows: list[_Split]) -> Table:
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
