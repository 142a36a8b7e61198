"""Pretraining examples in the zoo's and Google's columns, which store the masks."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import trange

from ..config import MASKED_SHARE, PUBLISHED_MODELS
from ..errors import UserError
from .cache import cache_folder, made_once
from .example import Example, Examples
from .files import Source
from .pairs import NO_PAIR
from .records import read_records, records_fingerprint

_TOKEN_COLUMNS = ("input_ids", "input_mask", "segment_ids")  # [rows, seq_length]
_MASK_COLUMNS = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")  # [rows, most masked]
_COLUMNS = (*_TOKEN_COLUMNS, *_MASK_COLUMNS, "next_sentence_labels")
_ROWS_AT_ONCE, _ROWS_A_FILE = 4096, 250_000
PUBLISHED_VOCABULARIES = {"en": (30522, 1012), "zh": (21128, 511)}  # size, and the id of the full stop


class _Survey(NamedTuple):
    longest: int
    highest_id: int
    picked_share: float  # the most of a row's tokens that are masked, one aside


class MaskedRecords:
    def __init__(self, source: Source, cache_dir: str, next_sentence: bool = True) -> None:
        self.name, self.next_sentence, columns = source.pattern, next_sentence, read_records(source, cache_dir)
        if missing := [name for name in _COLUMNS if name not in columns]:
            raise UserError(f"{self.name}: these records have no {missing[0]}. Give records made for pretraining.")
        self.columns = [columns[name] for name in _COLUMNS]
        self.fingerprint = records_fingerprint(source, cache_dir)
        survey = made_once(cache_folder(cache_dir, "survey", self.fingerprint) / "survey.json", self._survey)
        self.longest, self.highest_id, self.picked_share = _Survey(*survey)

    def __len__(self) -> int:
        return len(self.columns[0])

    def get(self, index: int, epoch: int) -> Example:
        ids, mask, types, positions, originals, weights, label = (column[index] for column in self.columns)
        length, masked = np.count_nonzero(mask), weights > 0
        label = label if self.next_sentence else np.array([NO_PAIR], np.int32)
        return Example(ids[:length], types[:length], positions[masked], originals[masked], label)

    def published_vocabulary(self) -> str:
        """The model whose vocabulary made these ids: they reach its end, and its full stop is common in them."""
        ids = self.columns[0][:_ROWS_AT_ONCE]
        for language, (size, full_stop) in PUBLISHED_VOCABULARIES.items():
            is_common = np.count_nonzero(ids == full_stop) > 0.005 * np.count_nonzero(ids)
            if is_common and 0.95 * size < self.highest_id < size and (ids[:, 0] == 101).all():
                return PUBLISHED_MODELS["base", language]
        raise UserError(
            f"{self.name}: records do not say which vocabulary made them. Name it with --vocab_file_path or --model."
        )

    def _survey(self) -> _Survey:
        """Checks every row, once for all runs."""
        widths = [column.shape[1] for column in self.columns]
        kinds = [column.dtype.kind for name, column in zip(_COLUMNS, self.columns) if name != "masked_lm_weights"]
        if widths != [widths[0]] * 3 + [widths[3]] * 3 + [1] or "f" in kinds:
            raise UserError(f"{self.name}: the widths or types of {_COLUMNS} do not match. Write the records again.")
        found = _Survey(0, 0, 0.0)
        for first in trange(0, len(self), _ROWS_AT_ONCE, desc="check records", leave=False, delay=2, disable=None):
            ids, mask, types, positions, originals, weights, labels = (
                column[first : first + _ROWS_AT_ONCE] for column in self.columns
            )
            lengths, masked = np.count_nonzero(mask, axis=1)[:, None], weights > 0
            faults = {
                "input_mask is not ones and then zeros": (mask != (np.arange(widths[0]) < lengths)) | (lengths == 0),
                "a token id is negative": np.hstack([ids < 0, masked & (originals < 0)]),
                "a segment id is not 0 or 1": (types < 0) | (types > 1),
                "a masked position is outside the text": masked & ((positions < 0) | (positions >= lengths)),
                "a mask's weight is not 0 or 1": weights != masked,
                "next_sentence_labels is not 0, 1 or -1": abs(labels) > 1,
            }
            for cause, places in faults.items():
                if places.any():
                    row = first + places.any(1).argmax() + 1
                    raise UserError(f"{self.name}, record {row:,}: {cause}. Write the records again.")
            shares = (masked.sum(1, keepdims=True) - 1) / lengths
            here = lengths.max().item(), max(ids.max(), (originals * masked).max()).item(), shares.max().item()
            found = _Survey._make(map(max, found, here))
        return found


def write_mindrecord(examples: Examples, folder: Path) -> list[Path]:
    """One epoch of examples, in numbered files. A file that is there already is kept."""
    from mindspore.mindrecord import FileWriter

    widths = [examples.longest] * 3 + [math.ceil(examples.longest * MASKED_SHARE)] * 3
    schema = {name: {"type": "float32" if "weights" in name else "int64", "shape": [-1]} for name in _COLUMNS}

    def row(index: int) -> dict[str, Any]:
        ids, types, picks, originals, label = examples.get(index, 0)
        values = ids, np.ones(len(ids)), types, picks, originals, np.ones(len(picks)), label
        padded = {name: np.zeros(width, schema[name]["type"]) for name, width in zip(_COLUMNS, [*widths, 1])}
        for column, value in zip(padded.values(), values):
            column[: len(value)] = value
        return padded

    paths = []
    for number, first in enumerate(
        trange(0, len(examples), _ROWS_A_FILE, desc="write", unit="file", delay=2, disable=None)
    ):
        paths.append(path := folder / f"part-{number:05}.mindrecord")
        if not (done := path.with_suffix(".done")).exists():
            writer = FileWriter(str(path), overwrite=True)
            writer.set_header_size(1 << 20)  # the defaults would make even a tiny file 48 MB
            writer.set_page_size(1 << 22)
            writer.add_schema(schema)
            indices = range(first, min(first + _ROWS_A_FILE, len(examples)))
            for start in range(0, len(indices), _ROWS_AT_ONCE):
                writer.write_raw_data([row(index) for index in indices[start : start + _ROWS_AT_ONCE]])
            writer.commit()
            done.touch()
    return paths
