"""Texts to predict on. Outputs are matched to them by position, so none is ever left out."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ..errors import UserError
from .conll import read_sentences, split_columns
from .files import Source, format_suffix
from .json_rows import JsonRows, json_rows, text_of
from .labelled import read_labelled
from .tables import SHEET_SUFFIXES
from .tags import is_entity_tag

log = logging.getLogger(__name__)

_SNIFFED_LINES = 1000


def read_texts(source: Source, by_word: bool = False) -> list[str]:
    if not (texts := list(stream_texts(source, by_word=by_word))):
        raise UserError(f"{source.pattern}: no text to predict on. Give a file with a text a line.")
    return texts


def stream_texts(source: Source, column: str = "", by_word: bool = False) -> Iterator[str]:
    """Plain lines (blank ones too), the `text` of JSON lines, a table's `column`, or a CoNLL file's sentences.

    `by_word` says that a CoNLL file would have bare tags.
    """
    source = source.without_skipping()
    for path in source.paths():
        rows = json_rows(source, path)
        if rows is not None and not column:
            source.last_pass()
            yield from _json_texts(source, rows)
        elif rows is None and _is_conll([line for _, line in islice(source.lines(path), _SNIFFED_LINES)], by_word):
            log.info("%s: read as CoNLL columns, with a prediction for each sentence", path)
            yield from (sentence.text for sentence in read_sentences(source, path))
        elif column or format_suffix(path) in SHEET_SUFFIXES:
            yield from _table_texts(source if len(source.paths()) == 1 else Source(str(path), source.encoding), column)
        else:
            source.last_pass()
            yield from (line for _, line in source.lines(path))


def holds_only_texts(source: Source, columns: Sequence[str] | None) -> bool:
    """Whether `stream_texts` gives what a classifier trained on `columns` needs: there is nothing to choose."""

    def is_simple(path: Path) -> bool:
        if (rows := json_rows(source, path)) is None:
            has_tabs = any("\t" in line for _, line in islice(source.lines(path), 50))
            return not has_tabs and format_suffix(path) not in (*SHEET_SUFFIXES, ".json", ".jsonl")
        _, row = next(rows, ("", {}))
        rivals = row.keys() - {"id", "label"} if columns is None else row.keys() & columns
        return "text" in row and rivals <= {"text"}

    return all(map(is_simple, source.paths()))


def _json_texts(source: Source, rows: JsonRows) -> Iterator[str]:
    for place, row in rows:
        try:
            yield text_of(row)
        except ValueError as error:
            source.reject(place, str(error))


def _table_texts(source: Source, column: str) -> list[str]:
    rows, columns = read_labelled(source, [column] * bool(column), need_labels=False)
    if len(columns.texts) > 1:
        names = " and ".join(columns.texts)
        raise UserError(f"{source.pattern}: columns {names} both hold text. Name one with --text_columns.")
    return [row.texts[0] for row in rows]


def _is_conll(lines: list[str], by_word: bool) -> bool:
    """A line of prose can end in "O" or "B-52", but hardly line after line, and at the same word count."""
    rows = [columns for line in lines if not line.startswith("#") and (columns := split_columns(line))]
    tagged = [row for row in rows if len(row) > 1 and (by_word or is_entity_tag(row[-1]))]
    aligned = [row for row in tagged if len(row) == len(tagged[len(tagged) // 2])]
    if len(aligned) < max(2, 0.8 * len(rows)):
        return False
    if by_word:  # tags recur, and blank lines part the sentences
        return len({row[-1] for row in aligned}) < len(aligned) and any(not line.strip() for line in lines)
    return any(row[-1].upper() == "O" for row in aligned)
