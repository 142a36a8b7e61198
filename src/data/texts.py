"""Texts to predict on. Outputs are matched to them by position, so none is ever left out."""

import logging
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from ..errors import UserError
from .conll import read_sentences, split_columns
from .files import Source
from .json_rows import json_rows, text_of
from .tags import is_entity_tag

log = logging.getLogger(__name__)


def read_texts(source: Source) -> list[str]:
    return list(stream_texts(source))


def stream_texts(source: Source) -> Iterator[str]:
    """Plain lines (blank ones too), the `text` of JSON lines, or the sentences of a tagged CoNLL file."""
    strict = source.without_skipping()
    texts = (text for path in strict.paths() for text in _read_file(strict, path))
    if (first := next(texts, None)) is None:
        raise UserError(f"{source.pattern}: no text to predict on. Give a file with a text a line.")
    return chain([first], texts)


def holds_only_texts(source: Source) -> bool:
    """Whether `stream_texts` reads these files as a table's reader would: they have no columns to choose from."""

    def is_simple(path: Path) -> bool:
        if (rows := json_rows(source, path)) is not None:
            return all("text" in row for _, row in islice(rows, 1))
        has_tabs = any("\t" in line for _, line in islice(source.lines(path), 50))
        return not has_tabs and not {".csv", ".tsv", ".json", ".jsonl"} & {suffix.lower() for suffix in path.suffixes}

    return all(map(is_simple, source.paths()))


def _read_file(source: Source, path: Path) -> Iterator[str]:
    if (rows := json_rows(source, path)) is not None:
        for place, row in rows:
            try:
                yield text_of(row)
            except ValueError as error:
                source.reject(place, str(error))
    elif _is_conll([line for _, line in islice(source.lines(path), 1000)]):
        log.info("%s: read as CoNLL columns, with a prediction for each sentence", path)
        yield from (sentence.text for sentence in read_sentences(source, path))
    else:
        yield from (line for _, line in source.lines(path))


def _is_conll(lines: list[str]) -> bool:
    """A line of prose can end in "O" or "B-52", but hardly line after line, and at the same word count."""
    rows = [columns for line in lines if not line.startswith("#") and (columns := split_columns(line))]
    tagged = [row for row in rows if len(row) > 1 and is_entity_tag(row[-1])]
    aligned = [row for row in tagged if len(row) == len(tagged[len(tagged) // 2])]
    return len(aligned) >= max(2, 0.8 * len(rows)) and any(row[-1].upper() == "O" for row in aligned)
