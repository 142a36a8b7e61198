"""Short names for values and files, which change whenever those do."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .files import reading


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def stamp(paths: Iterable[Path]) -> str:
    """Changes when a file does, without reading any."""
    return digest([(str(path.resolve()), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in paths])


def digest_files(paths: Iterable[Path]) -> str:
    contents = hashlib.sha256()
    for path in paths:
        with reading(path), path.open("rb") as file:
            while block := file.read(1 << 20):
                contents.update(block)
        contents.update(b"\0")
    return f"contents {contents.hexdigest()[:16]}"
