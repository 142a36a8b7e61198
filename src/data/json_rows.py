"""Tells a file of JSON objects from plain text by its content, as file endings cannot be relied on."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from .files import Source

JsonRows = Iterator[tuple[str, dict[str, Any]]]

# Single quotes match too, so that printed Python dicts are refused as bad JSON and not read as prose.
_OBJECT = re.compile(r"""\{\s*["'][^"']*["']\s*:""")
_WHOLE_FILE = re.compile(r'(\[\s*\{|\{\n)\s*"[^"]*"\s*:')  # a list of objects, or an indented one
_TEXT_KEY = re.compile(r'"text"\s*:', re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")


def json_rows(source: Source, path: Path) -> JsonRows | None:
    """(place, object) for each row of JSON lines or of a JSON list; None if the file is neither."""
    head = list(islice(filter(None, (line.strip() for _, line in source.lines(path))), 50))
    start = "\n".join(head)
    if _WHOLE_FILE.match(start) and (head[0] in ("[", "{") or _TEXT_KEY.search(start)):
        return _list_items(source, path)
    # A vote, as a line of prose may start with a brace and a line of JSON may be broken.
    objects = [line for line in head if _OBJECT.match(line) and (line[-1] == "}" or _TEXT_KEY.search(line))]
    needed = len(head) / 2 if _TEXT_KEY.search(start) else (len(head) + 1) / 2
    return source.json_lines(path) if len(objects) >= needed else None


def text_of(row: dict[str, Any]) -> str:
    """A row's text, or a ValueError that gives the cause. Tables export an empty cell as null."""
    if "text" not in row:
        raise ValueError(f'the row has no "text" key (its keys are {list(row)[:10]})')
    text = "" if row["text"] is None else row["text"]
    if not isinstance(text, str):
        raise ValueError('"text" must be a string')
    if half := _SURROGATE.search(text):
        raise ValueError(f"the text holds {half[0]!r}, which is half of a character")
    return text


def _list_items(source: Source, path: Path) -> JsonRows:
    value = source.json_value(path)
    for number, row in enumerate(value if isinstance(value, list) else [value], 1):
        place = f"{path}, item {number}"
        if isinstance(row, dict):
            yield place, row
        else:
            source.reject(place, "each item must be a JSON object")
