"""Lines to cells: which separator a file has, and whether its quotes are a spreadsheet's."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Set
from typing import NamedTuple

from ..errors import UserError
from .files import MAX_LINE_CHARACTERS, Source

MAX_TITLE_ROWS = 20
SAMPLE_LINES = 500

_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)*"')

Lines = list[tuple[str, str]]  # (place, line)


class Split(NamedTuple):
    place: str  # where the row starts
    cells: list[str]  # stripped; none for a blank line


def name_key(name: str) -> str:
    """Column names match whatever their case and spacing: "Sentence 1" is "sentence1"."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def count_names(cells: list[str], names: Set[str]) -> int:
    return len({name_key(cell.strip('" ')) for cell in cells} & names)


def usual_width(rows: Iterable[list[str]]) -> int:
    widths = Counter(len(cells) for cells in rows if any(cells))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def find_separator(lines: Lines, names: Set[str]) -> str:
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
        return any(count_names(cells, names) >= 2 for cells in rows[: MAX_TITLE_ROWS + 1]), share

    return max("\t;,", key=merit)


def split_lines(source: Source, lines: Lines, separator: str) -> list[Split]:
    if separator != "\t":
        return _split_quoted(lines, separator, source.reject)
    # A spreadsheet's TSV quotes cells as CSV does; in GLUE's, a quote is a character like any other.
    plain = [Split(place, _stripped(line.split("\t"))) for place, line in lines]
    if not any(cell.startswith('"') for row in plain for cell in row.cells):
        return plain
    quoted = if_well_quoted(lines, separator)
    if quoted is None:
        return plain
    width = usual_width(row.cells for row in quoted)
    mends_rows = _ragged(quoted, width) < _ragged(plain, width)
    stray = any('"' in cell and not _QUOTED_CELL.fullmatch(cell) for row in plain for cell in row.cells)
    quotes_all = width > 1 and all(cell.startswith('"') for cell in plain[0].cells or [""])
    return quoted if mends_rows or quotes_all or not stray else plain


def if_well_quoted(lines: Lines, separator: str) -> list[Split] | None:
    try:
        return _split_quoted(lines, separator, Source("").reject)
    except UserError:
        return None


def _split_quoted(lines: Lines, separator: str, reject: Callable[..., None]) -> list[Split]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    text = (line + "\n" for _, line in lines)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    rows, long_rows = [], []
    while (start := reader.line_num) < len(lines):
        place = lines[start][0]
        try:
            rows.append(Split(place, _stripped(next(reader))))
            if reader.line_num > start + 1:
                long_rows.append((rows[-1], lines[start : reader.line_num]))
        except csv.Error:
            cause = 'a cell opens with a quote but does not end with one (write "" for a quote inside it)'
            if reader.line_num > start + 1:  # it ran on into other rows, so skipping it would lose them too
                raise UserError(f"{place}: {cause}. Correct it.") from None
            reject(place, cause)
    if long_rows:
        _refuse_swallowed_rows(rows, long_rows, separator)
    return rows


def _refuse_swallowed_rows(rows: list[Split], long_rows: list[tuple[Split, Lines]], separator: str) -> None:
    """Two stray quotes make one cell of the rows between them. Each of its lines then has a label like other rows'."""
    known = {pair for row in rows for pair in enumerate(row.cells) if pair[1]}
    for row, lines in long_rows:
        parts = [_stripped(line.split(separator)) for _, line in lines if line.strip()]
        fits = all(len(cells) == len(row.cells) for cells in parts) and not any('""' in line for _, line in lines)
        if fits and any(all((at, cells[at]) in known for cells in parts) for at in range(len(row.cells))):
            raise UserError(
                f"{row.place}: a quote here runs on to {lines[-1][0]}, over lines that look like rows. "
                'Quote both cells whole, and write "" for a quote inside them.'
            )


def _stripped(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    return [] if cells == [""] else cells


def _ragged(rows: list[Split], width: int) -> int:
    return sum(len(row.cells) not in (0, width) for row in rows)
