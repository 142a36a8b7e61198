"""TFRecord and MindRecord files, as the zoo and Google write them, turned once into memory-mapped columns."""

import hashlib
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from tqdm import tqdm

from ..errors import UserError
from .cache import cache_folder, made_once, map_array
from .digests import stamp
from .files import Source, reading

Columns = dict[str, np.ndarray]  # each [rows, width], int32 or float32

_FORMAT_VERSION = 1
_ROWS_AT_ONCE = 1024
_NAME = re.compile(r"\.(?:(tf)[_-]?|mind)records?(?:[-_.]?\d+(?:-of-\d+)?)?$", re.IGNORECASE)
_AGAIN = "Copy or write the file again."


def is_records(source: Source) -> bool:
    return bool(_record_files(source))


def read_records(source: Source, cache_dir: str) -> Columns:
    """Every column of numbers, with the rows of all the files in order."""
    folder, manifest = _converted(source, cache_dir)
    return {
        name: map_array(folder / f"{number}.bin", dtype, manifest["rows"], width)
        for number, (name, (dtype, width)) in enumerate(manifest["columns"].items())
    }


def records_fingerprint(source: Source, cache_dir: str) -> str:
    """A digest of the rows, which is quick however many there are."""
    return f"records {_converted(source, cache_dir)[1]['digest']}"


def _record_files(source: Source) -> dict[Path, str]:
    """Each record file's format. Their indexes (.db) and schemas (.json) may lie beside them."""
    formats = {path: _format(path) for path in source.paths() if path.suffix != ".db"}
    records = {path: kind for path, kind in formats.items() if kind}
    if records and (others := [path for path in formats if path not in records and path.suffix != ".json"]):
        raise UserError(f"{others[0]}: not a record file, as those beside it are. Name them with a glob.")
    return records


def _format(path: Path) -> str | None:
    with reading(path), path.open("rb") as file:
        head = file.read(32)
    if head[8:12] == _checksum(head[:8]):
        return "TFRecord"
    if head[8:].startswith(b'{"header_size"'):
        return "MindRecord"
    named = _NAME.search(path.name)  # then it is empty or damaged, which reading will say
    return ("TFRecord" if named[1] else "MindRecord") if named else None


def _converted(source: Source, cache_dir: str) -> tuple[Path, dict[str, Any]]:
    files = _record_files(source)
    folder = cache_folder(cache_dir, "records", [_FORMAT_VERSION, stamp(files)])
    return folder, made_once(folder / "records.json", lambda: _convert(files, folder, source.pattern))


def _convert(files: dict[Path, str], folder: Path, name: str) -> dict[str, Any]:
    layout: dict[str, tuple[str, int]] = {}
    rows, digest = 0, hashlib.sha256()
    for path, kind in tqdm(files.items(), "read records", unit="file", leave=False, delay=2, disable=None):
        for columns in _batches(path, kind):
            found = {key: (values.dtype.name, values.shape[1]) for key, values in columns.items()}
            if rows and found != layout:
                raise UserError(
                    f"{path}: its columns (type, width) are {found}, but earlier rows have {layout}. "
                    "Give files that were written alike."
                )
            for number, values in enumerate(columns.values()):
                with (folder / f"{number}.bin").open("ab" if rows else "wb") as file:
                    file.write(values.data)
                digest.update(values.data)
            rows, layout = rows + len(values), found
    if not rows:
        raise UserError(f"{name}: there are no records in it. {_AGAIN}")
    return {"rows": rows, "columns": layout, "digest": digest.hexdigest()[:16]}


def _batches(path: Path, kind: str) -> Iterator[Columns]:
    import mindspore.dataset as ds

    if kind == "TFRecord" and not _count_frames(path):
        return
    if kind == "MindRecord" and not Path(f"{path}.db").exists():
        raise UserError(f"{path}: its index, {path.name}.db, is missing. Keep the two files together.")
    reader = ds.TFRecordDataset if kind == "TFRecord" else ds.MindDataset
    try:
        dataset = reader([str(path)], shuffle=False, num_parallel_workers=1).batch(_ROWS_AT_ONCE)
        for batch in dataset.create_dict_iterator(num_epochs=1, output_numpy=True):
            numbers = {key: batch[key] for key in sorted(batch) if batch[key].dtype.kind in "biuf"}
            if not numbers:
                raise UserError(f"{path}: no column holds numbers. Give records of token ids.")
            yield {key: _narrowed(values, f"{path}: {key}") for key, values in numbers.items()}
    except (RuntimeError, ValueError) as error:
        cause = re.sub(r"(?s).*?\[(Internal )?ERROR\] ", "", str(error), count=1).split("\n")[0][:200]
        raise UserError(f"{path}: not a {kind} file of rows that are all alike ({cause}). {_AGAIN}") from None


def _narrowed(values: np.ndarray, place: str) -> np.ndarray:
    narrow = values.astype(np.float32 if values.dtype.kind == "f" else np.int32)
    if not (np.isfinite(narrow).all() if values.dtype.kind == "f" else np.array_equal(narrow, values)):
        raise UserError(f"{place} holds a number that is not finite, or needs over 32 bits. {_AGAIN}")
    return narrow.reshape(len(values), -1)


def _count_frames(path: Path) -> int:
    """Checks a TFRecord file's checksums, which MindSpore's reader passes over."""
    count = 0
    with path.open("rb") as file:
        while head := file.read(12):  # length, its checksum; then the record, its checksum
            count += 1
            whole = head[8:] == _checksum(head[:8])
            if not whole or _checksum(file.read(struct.unpack("<Q", head[:8])[0])) != file.read(4):
                raise UserError(f"{path}: record {count:,} is damaged, cut short or compressed. {_AGAIN}")
    return count


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
