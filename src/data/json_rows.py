"""A file's JSON objects. Its content says how they are laid out, as file endings cannot be relied on."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from .files import HALF_CHARACTER, MAX_JSON_CHARACTERS, Source, format_suffix

JsonRows = Iterator[tuple[str, dict[str, Any]]]

# Single quotes match too, so that printed Python dicts are refused as bad JSON and not read as prose.
_OBJECT = re.compile(r"""\{\s*["'][^"']*["']\s*:""")
_WHOLE_FILE = re.compile(r'(\[\s*\{|\{\n)\s*"[^"]*"\s*:')  # a list of objects, or an indented one
_TEXT_KEY = re.compile(r'"text"\s*:', re.IGNORECASE)


def json_rows(source: Source, path: Path) -> JsonRows | None:
    """(place, object) for each row of JSON lines or of a JSON list; None if the file is neither."""
    head = list(islice(filter(None, (line.strip() for _, line in source.lines(path))), 50))
    start = "\n".join(head)
    if _WHOLE_FILE.match(start) and (head[0] in ("[", "{") or _TEXT_KEY.search(start)):
        return _whole_value(source, path)
    # A vote, as a line of prose may start with a brace and a line of JSON may be broken.
    objects = [line for line in head if _OBJECT.match(line) and (line[-1] == "}" or _TEXT_KEY.search(line))]
    needed = len(head) / 2 if _TEXT_KEY.search(start) else (len(head) + 1) / 2
    return source.json_lines(path) if len(objects) >= needed else None


def json_records(source: Source, path: Path) -> JsonRows:
    """The same, for a file that is known to be JSON."""
    by_line = format_suffix(path) in (".jsonl", ".ndjson") or not _is_one_value(source, path)
    return source.json_lines(path) if by_line else _whole_value(source, path)


def text_of(row: dict[str, Any]) -> str:
    """A row's text, or a ValueError that gives the cause. Tables export an empty cell as null."""
    if "text" not in row:
        raise ValueError(f'the row has no "text" key (its keys are {list(row)[:10]})')
    text = "" if row["text"] is None else row["text"]
    if not isinstance(text, str):
        raise ValueError('"text" must be a string')
    if half := HALF_CHARACTER.search(text):
        raise ValueError(f"the text holds {half[0]!r}, which is half of a character")
    return text


def _whole_value(source: Source, path: Path) -> JsonRows:
    value = source.json_value(path)
    if isinstance(value, dict):
        yield str(path), value
        return
    for number, row in enumerate(value, 1):
        if isinstance(row, dict):
            yield f"{path}, record {number}", row
        else:
            source.reject(f"{path}, record {number}", "each record must be a JSON object")


def _is_one_value(source: Source, path: Path) -> bool:
    """The extension cannot tell: CLUE's JSON lines and SQuAD's single object are both named .json."""
    lines = filter(None, (line.strip() for _, line in source.lines(path, MAX_JSON_CHARACTERS)))
    first, second, *_ = *islice(lines, 2), "", ""
    if first.startswith("{"):
        return not second or first.endswith(("{", "[")) or second.startswith('"')
    return first.startswith("[")
