"""CoNLL columns: a token a line with its tag last, and a blank line between sentences."""

import logging
import re
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from .files import Source
from .spacing import is_by_character, join_tokens
from .tags import are_bare, is_entity_tag

log = logging.getLogger(__name__)

_QUOTED = re.compile('".*"')
_HEADER = re.compile(r"(token|word|char)s? (tag|label|ner|pos|ner_tag)s?", re.IGNORECASE)


class Row(NamedTuple):
    place: str
    line: str
    columns: list[str]  # none on a line between sentences


class Sentence(NamedTuple):
    text: str
    bounds: list[tuple[int, int]]  # each token's (start, end) in the text
    tags: list[str]
    places: list[str]


def split_columns(line: str) -> list[str]:
    if not line.strip() or line.lstrip().upper().startswith("-DOCSTART-"):
        return []
    # Not str.split(): a no-break or ideographic space can be a token, and between tabs so can "New York".
    inner = line.strip(" \t")
    cells = (cell.strip(" ") for cell in inner.split("\t" if "\t" in inner else " "))
    columns = [cell for cell in cells if cell]
    # Elsewhere a quote is an ordinary token, but a quoted tag shows an export that quotes every cell.
    if len(columns) > 1 and _QUOTED.fullmatch(columns[-1]):
        columns = [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in columns]
        return [cell for cell in columns if cell]
    if line.startswith(("  ", " \t")) and len(columns) == 1 and is_entity_tag(inner):
        return [" ", inner]  # files with a character a line tag their spaces too
    return columns


def read_sentences(source: Source, path: Path) -> list[Sentence]:
    """A file's sentences. A bad row takes its sentence with it, as the rest would be another text."""
    rows = [Row(place, line, split_columns(line)) for place, line in source.lines(path)]
    if rows and rows[0].columns and _HEADER.fullmatch(f"{rows[0].columns[0]} {rows[0].columns[-1]}"):
        del rows[0]
    filled = [row for row in rows if row.columns]
    if not filled:
        return []

    # The layout is that of most rows, leaving aside those that may be comments.
    sure = [row for row in filled if not row.line.startswith("#")] or filled
    widths = Counter(len(row.columns) for row in sure if len(row.columns) > 1)
    width = max(widths, key=widths.__getitem__, default=2)
    sure = [row for row in sure if len(row.columns) == width]
    _check_token_is_first(sure)
    any_tag = are_bare(row.columns[-1] for row in sure) and not any("\t" in row.line for row in sure)
    by_character = is_by_character([row.columns[0] for row in sure])

    kept = [row for row in rows if not _is_comment(row, width, any_tag)]
    if len(kept) < len(rows):
        log.info("%s: passed over %d comment lines", path, len(rows) - len(kept))
    blocks = (list(block) for is_text, block in groupby(kept, lambda row: bool(row.columns)) if is_text)
    sentences = []
    for block in blocks:
        if ragged := next((row for row in block if len(row.columns) != width), None):
            source.reject(ragged.place, _why_ragged(ragged, width))
            continue
        text, bounds = join_tokens([row.columns[0] for row in block], by_character)
        tags, places = [row.columns[-1] for row in block], [row.place for row in block]
        sentences.append(Sentence(text, bounds, tags, places))
    return sentences


def _is_comment(row: Row, width: int, any_tag: bool) -> bool:
    """Hashtags and "#" are tokens, so a comment is a line that cannot be a row, good or bad."""
    if not row.line.startswith("#") or " " not in row.line.partition("\t")[0].strip():
        return False
    if is_entity_tag(row.columns[-1]):
        return len(row.columns) != width and "=" in row.columns  # "# text = an S-curve"
    return len(row.columns) != width or (row.line.startswith("# ") and not any_tag)


def _check_token_is_first(rows: list[Row]) -> None:
    """Other column orders would pass for words with bare tags, and train a useless model."""
    firsts = [row.columns[0] for row in rows]
    if firsts[:3] in (["0", "1", "2"], ["1", "2", "3"]) and all(first[0].isdigit() for first in firsts):
        found = "numbers"
    elif "O" in firsts and all(map(is_entity_tag, firsts)) and not is_entity_tag(rows[0].columns[-1]):
        found = "tags"
    elif len(firsts) > 4 and 2 * sum(first.count(" ") > 1 for first in firsts) > len(firsts):
        found = "whole sentences"
    else:
        return
    raise UserError(f"{rows[0].place}: the first column holds {found}. Put the token first and its tag last.")


def _why_ragged(row: Row, width: int) -> str:
    if len(row.columns) == 1:
        return f"expected a token, then a tab or space, then its tag, but found only {row.columns[0][:40]!r}"
    return f"the row has {len(row.columns)} columns where most have {width} (token first, tag last)"
