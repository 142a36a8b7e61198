"""Rows of fine-tuning record files, as texts that keep the ids they were stored with."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from .files import Source
from .records import read_records
from .spacing import join_tokens
from .tags import is_entity_tag
from .tokenizer import Tokenizer, Words


class Tokenised(str):
    """The text is for people to read; the model gets `words`, in which each token is a word."""

    words: Words

    @classmethod
    def of(cls, ids: np.ndarray, tokenizer: Tokenizer) -> "Tokenised":
        joined, spans = join_tokens([tokenizer.token(token) for token in ids.tolist()])
        text = cls(joined)
        text.words = Words(ids.tolist(), list(range(len(ids))), spans)
        return text


class Record(NamedTuple):
    place: str
    ids: np.ndarray  # without padding, like types
    types: np.ndarray
    labels: list[np.ndarray]  # the columns that were asked for

    def texts(self, tokenizer: Tokenizer) -> tuple[Tokenised, ...]:
        """The one or two texts between [CLS] and the [SEP]s."""
        second = int(np.count_nonzero(self.types == 0))
        parts = [self.ids[1 : second - 1]] + [self.ids[second:-1]] * (second < len(self.ids))
        return tuple(Tokenised.of(part, tokenizer) for part in parts)


def read_rows(source: Source, cache_dir: str, tokenizer: Tokenizer, labels: Sequence[str]) -> Iterator[Record]:
    columns, names = read_records(source, cache_dir), ("input_ids", "segment_ids", "input_mask", *labels)
    if missing := [name for name in names if name not in columns]:
        raise UserError(
            f"{source.pattern}: there is no column {missing[0]}, only {', '.join(columns)}. Check the task."
        )
    real = columns.get("is_real_example")  # Google's files are filled up to a whole batch
    for index, (ids, types, mask, *values) in enumerate(zip(*(columns[name] for name in names))):
        place, length = f"{source.pattern}, record {index + 1}", np.count_nonzero(mask)
        if real is not None and not real[index, 0]:
            continue
        if length < 2 or not mask[:length].all():
            source.reject(place, "input_mask must be 1 on two tokens or more, and then 0")
        elif not 0 <= ids.min() <= ids.max() < tokenizer.size or ids[0] != tokenizer.cls:
            raise UserError(f"{place}: its ids are not of this vocabulary. Give the model that they were made for.")
        else:
            yield Record(place, np.array(ids[:length]), np.minimum(types[:length], 1), values)


def read_tag_names(path: str) -> list[str]:
    """The zoo numbers tags from a file of entity types: O, then S, B, M and E of each. A file of tags is kept."""
    if not path:
        raise UserError("The zoo's NER files hold tag numbers only. Name the tags with --label_file_path.")
    source = Source(path)
    names = [line.strip() for _, line in source.lines(source.paths()[0]) if line.strip()]
    if all(map(is_entity_tag, names)):
        return names
    return ["O"] + [f"{prefix}-{name}" for name in names for prefix in "SBME"]
