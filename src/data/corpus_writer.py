"""Text to a prepared corpus. Files only grow, and the manifest says how much of each is whole."""

import json
import logging
import os
import time
import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ..atomic import sync, write_text
from ..errors import UserError
from .cache import cache_folder, check_size, sole_writer
from .corpus import FORMAT_VERSION, MANIFEST, SHARD_TOKENS, Corpus, Manifest, shard_name
from .digests import stamp
from .documents import check_counts, documents_after
from .files import Source
from .tokenizer import Tokenizer

log = logging.getLogger(__name__)

VOCABULARY = "vocabulary or lower-casing"  # its key in `made_from`

_CHARACTERS_AT_ONCE = 200_000
_CHUNKS_AT_ONCE = 2  # one keeps every core busy while the other's ids are collected
_SECONDS_BETWEEN_SAVES = 10


class _Chunk(NamedTuple):
    tokens: np.ndarray
    sentence_lengths: np.ndarray  # in tokens
    document_lengths: np.ndarray  # in sentences
    position: tuple[int, int]  # in the text, after it


def cached_corpus(source: Source, tokenizer: Tokenizer, cache_dir: str) -> Corpus:
    folder = cache_folder(cache_dir, "corpus", [FORMAT_VERSION, _made_from(source, tokenizer)])
    return write_corpus(source, tokenizer, folder)


def write_corpus(source: Source, tokenizer: Tokenizer, folder: Path) -> Corpus:
    """Does only what an earlier call has left undone."""
    if folder.resolve().is_relative_to(Path(source.pattern).expanduser().resolve()):
        raise UserError(f"{folder} lies inside the text's own folder. Name one outside it.")
    made_from, manifest = _made_from(source, tokenizer), Manifest.read(folder)
    if not (manifest and manifest.finished):
        with sole_writer(folder):
            manifest = Manifest.read(folder)  # another process may have done the work meanwhile
            if not manifest or not (manifest.finished or manifest.made_from == made_from):
                manifest = _begin(folder, made_from, tokenizer, over_ours=bool(manifest))
            if not manifest.finished:
                _Writer(folder, manifest).write(source, tokenizer)
    if changed := [key for key, value in made_from.items() if manifest.made_from.get(key) != value]:
        raise UserError(f"{folder} holds a corpus that differs in its {changed[0]}. Delete it, or name another folder.")
    return Corpus(folder)


def _made_from(source: Source, tokenizer: Tokenizer) -> dict[str, str]:
    return {
        "text": stamp(source.paths()),
        VOCABULARY: tokenizer.fingerprint(),
        "--encoding or --skip_bad_rows": f"{source.encoding} {source.skip_bad_rows}",
    }


def _begin(folder: Path, made_from: dict[str, str], tokenizer: Tokenizer, over_ours: bool) -> Manifest:
    if not over_ours and any(folder.glob("[!.]*")):
        raise UserError(f"{folder} is not empty. Name a new folder.")
    dtype = "uint16" if tokenizer.size <= 2**16 else "int32"
    return Manifest(made_from, tokenizer.options["do_lower_case"], dtype, SHARD_TOKENS)


class _Writer:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest, self.unsaved = folder, manifest, set[Path]()

    def write(self, source: Source, tokenizer: Tokenizer) -> None:
        manifest = self.manifest
        log.info(
            "%s %s into %s", "Going on tokenising" if manifest.tokens else "Tokenising", source.pattern, self.folder
        )
        self._save(source)
        tokenizer.save(self.folder)
        self.unsaved.update(self.folder.glob("*.json"))
        self._cut_back()
        with tqdm(
            desc="tokenise", initial=manifest.tokens, unit="token", unit_scale=True, leave=False, delay=2, disable=None
        ) as bar:
            for chunk in _tokenised(source, tokenizer, manifest):
                self._add(chunk)
                bar.update(len(chunk.tokens))
                if time.monotonic() - self.saved_at >= _SECONDS_BETWEEN_SAVES:
                    self._save(source)
        check_counts(source, manifest.documents, manifest.empty_documents)
        if stamp(source.paths()) != manifest.made_from["text"]:
            raise UserError(f"{source.pattern} changed while it was being read. Run the same command again.")
        manifest.finished = True
        self._save(source)

    def _cut_back(self) -> None:
        """Drops what an interruption left past the last save."""
        manifest, width = self.manifest, np.dtype(self.manifest.dtype).itemsize
        sizes = {name: tokens * width for name, tokens in manifest.shard_sizes().items()}
        if manifest.tokens:
            sizes |= {"sentences.bin": 8 * (manifest.sentences + 1), "documents.bin": 8 * (manifest.documents + 1)}
        for path in self.folder.glob("*.bin"):
            if path.name not in sizes:
                path.unlink()
            elif path.stat().st_size > sizes[path.name]:
                os.truncate(path, sizes[path.name])
        for name, size in sizes.items():
            check_size(self.folder / name, size)
        for name in [] if sizes else ["sentences.bin", "documents.bin"]:
            self._append(name, np.zeros(1, np.int64))

    def _add(self, chunk: _Chunk) -> None:
        manifest, tokens = self.manifest, chunk.tokens
        lengths = chunk.document_lengths[chunk.document_lengths > 0]
        sentences = manifest.tokens + np.cumsum(chunk.sentence_lengths, dtype=np.int64)
        documents = manifest.sentences + np.cumsum(lengths, dtype=np.int64)
        manifest.checksums = [*map(zlib.crc32, (tokens.data, sentences.data, documents.data), manifest.checksums)]
        self._append("sentences.bin", sentences)
        self._append("documents.bin", documents)
        while len(tokens):
            shard, used = divmod(manifest.tokens, manifest.shard_tokens)
            fitting, tokens = np.split(tokens, [manifest.shard_tokens - used])
            self._append(shard_name(shard), fitting)
            manifest.tokens += len(fitting)
        manifest.sentences += len(sentences)
        manifest.documents += len(documents)
        manifest.empty_documents += len(chunk.document_lengths) - len(documents)
        manifest.position = chunk.position

    def _append(self, name: str, values: np.ndarray) -> None:
        self.unsaved.add(self.folder / name)
        with (self.folder / name).open("ab") as file:
            file.write(values.data)

    def _save(self, source: Source) -> None:
        sync(*self.unsaved)
        self.unsaved.clear()
        self.manifest.skipped = list(dict.fromkeys(self.manifest.skipped + source.skipped))  # a resume meets some again
        write_text(self.folder / MANIFEST, json.dumps(asdict(self.manifest), indent=2) + "\n")
        self.saved_at = time.monotonic()


def _tokenised(source: Source, tokenizer: Tokenizer, manifest: Manifest) -> Iterator[_Chunk]:
    """Threads suffice: `tokenizers` works on all cores and lets go of the GIL, while this one reads on."""

    def tokenise(documents: list[list[str]], position: tuple[int, int]) -> _Chunk:
        ids = tokenizer.ids(list(chain.from_iterable(documents)))
        lengths = np.array([*map(len, ids)], np.int64)  # [sentences]; normalising leaves nothing of some
        owners = np.repeat(np.arange(len(documents)), [*map(len, documents)])
        tokens = np.fromiter(chain.from_iterable(ids), manifest.dtype, lengths.sum())
        return _Chunk(
            tokens, lengths[lengths > 0], np.bincount(owners[lengths > 0], minlength=len(documents)), position
        )

    with ThreadPoolExecutor(_CHUNKS_AT_ONCE) as threads:
        pending: deque[Future[_Chunk]] = deque()
        documents, characters = [], 0
        for position, document in documents_after(source, manifest.position):
            documents.append(document)
            characters += 1 + sum(map(len, document))
            if characters >= _CHARACTERS_AT_ONCE:
                pending.append(threads.submit(tokenise, documents, position))
                documents, characters = [], 0
            if len(pending) > _CHUNKS_AT_ONCE:
                yield pending.popleft().result()
        if documents:
            pending.append(threads.submit(tokenise, documents, position))
        yield from (future.result() for future in pending)
