"""Texts to find entities in. Outputs are matched to them by position, so none is ever left out."""

import logging
from pathlib import Path
from typing import NoReturn

from ..errors import UserError
from .conll import read_sentences, split_columns
from .files import Source
from .json_rows import json_rows, text_of
from .tags import is_entity_tag

log = logging.getLogger(__name__)


class _EveryRow(Source):
    def reject(self, place: str, cause: str) -> NoReturn:
        raise UserError(f"{place}: {cause}. Correct it: rows to predict on are never skipped.")


def read_texts(source: Source) -> list[str]:
    """Plain lines (blank ones too), the `text` of JSON lines, or the sentences of a tagged CoNLL file."""
    strict = _EveryRow(source.pattern, source.encoding)
    texts = [text for path in strict.paths() for text in _read_file(strict, path)]
    if not texts:
        raise UserError(f"{source.pattern}: no text to predict on. Give a file with a text a line.")
    return texts


def _read_file(source: Source, path: Path) -> list[str]:
    if (rows := json_rows(source, path)) is not None:
        texts = []
        for place, row in rows:
            try:
                texts.append(text_of(row))
            except ValueError as error:
                source.reject(place, str(error))
        return texts
    lines = [line for _, line in source.lines(path)]
    if not _is_conll(lines):
        return lines
    log.info("%s: read as CoNLL columns, with a prediction for each sentence", path)
    return [sentence.text for sentence in read_sentences(source, path)]


def _is_conll(lines: list[str]) -> bool:
    """A line of prose can end in "O" or "B-52", but hardly line after line, and at the same word count."""
    rows = [columns for line in lines if not line.startswith("#") and (columns := split_columns(line))]
    tagged = [row for row in rows if len(row) > 1 and is_entity_tag(row[-1])]
    aligned = [row for row in tagged if len(row) == len(tagged[len(tagged) // 2])]
    return len(aligned) >= max(2, 0.8 * len(rows)) and any(row[-1].upper() == "O" for row in aligned)
