"""A prepared corpus: one run of token ids in shards, and where its sentences and documents start."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from ..errors import UserError
from .cache import check_size, map_array
from .digests import digest
from .files import read_json

FORMAT_VERSION = 1
MANIFEST = "corpus.json"
SHARD_TOKENS = 2**30  # few enough files that each can stay open


@dataclass
class Manifest:
    """What the folder holds. While it is being written, this is also the point to go on from."""

    made_from: dict[str, str]  # a digest of each thing that decides the contents
    lower_case: bool
    dtype: str  # of a token
    shard_tokens: int
    format_version: int = FORMAT_VERSION
    finished: bool = False
    tokens: int = 0
    sentences: int = 0
    documents: int = 0
    checksums: list[int] = field(default_factory=lambda: [0, 0, 0])  # of those three
    position: tuple[int, int] = (0, 0)  # in the text
    empty_documents: int = 0
    skipped: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "Manifest | None":
        path = folder / MANIFEST
        if not path.is_file():
            return None
        try:
            saved = read_json(path)
            if saved["format_version"] != FORMAT_VERSION:
                raise UserError(f"{folder} was prepared by another version of mindbert. Prepare the text again.")
            return cls(**saved)
        except (TypeError, KeyError):
            raise UserError(f"{path} is damaged. Delete {folder}, and make it again.") from None

    def shard_sizes(self) -> dict[str, int]:
        """Each shard's name, and its number of tokens."""
        starts = range(0, self.tokens, self.shard_tokens)
        return {shard_name(i): min(self.shard_tokens, self.tokens - start) for i, start in enumerate(starts)}


def shard_name(number: int) -> str:
    return f"tokens-{number:05}.bin"


def is_prepared(pattern: str) -> bool:
    """Text may well be called corpus.json, but has no index beside it."""
    folder = Path(pattern).expanduser()
    return (folder / MANIFEST).is_file() and any((folder / name).exists() for name in ("sentences.bin", ".lock"))


SHARDS = ".shards"  # inside a folder of MindRecord files, the corpus that they are drawn from


class Corpus:
    """Opening one reads none of its text, so that start-up does not grow with it."""

    def __init__(self, folder: Path) -> None:
        manifest = Manifest.read(folder)
        if not (manifest and manifest.finished):
            raise UserError(f"{folder} is only partly prepared. Run the same `mindbert prepare` again to finish it.")
        self.manifest, self.dtype, sizes = manifest, np.dtype(manifest.dtype), manifest.shard_sizes()
        for name, size in sizes.items():
            check_size(folder / name, size * self.dtype.itemsize)
        self._shard = cache(lambda i: map_array(folder / shard_name(i), self.dtype, sizes[shard_name(i)]))
        # As memoryviews, which index and bisect several times faster than arrays. Nothing is empty.
        self.sentences = map_array(folder / "sentences.bin", np.int64, manifest.sentences + 1).data  # into tokens
        self.documents = map_array(folder / "documents.bin", np.int64, manifest.documents + 1).data  # into sentences

    @property
    def fingerprint(self) -> str:
        return f"tokens {digest([self.manifest.tokens, self.manifest.checksums])}"

    def tokens(self, start: int, stop: int) -> np.ndarray:
        shard, offset = divmod(start, self.manifest.shard_tokens)
        found = self._shard(shard)[offset : offset + stop - start]
        if len(found) < stop - start:  # the rest is in the next shard
            return np.concatenate([found, self.tokens(start + len(found), stop)])
        return found


def prepared_folder(pattern: str) -> Path | None:
    """The shards that `prepare` wrote there, whichever format it was asked for."""
    named = Path(pattern).expanduser()
    if (named / SHARDS).exists() and not (named / "prepared.json").exists():
        raise UserError(f"{named} is only partly prepared. Run the same `mindbert prepare` again to finish it.")
    return next((folder for folder in (named, named / SHARDS) if is_prepared(str(folder))), None)
