"""A tokenised pretraining corpus: one run of ids, and where its sentences and documents start."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .tokenizer import Tokenizer

_DOCUMENTS_AT_ONCE = 256


class Corpus(NamedTuple):
    tokens: np.ndarray
    sentence_starts: np.ndarray  # [sentences + 1], into tokens; no sentence is empty
    document_starts: np.ndarray  # [documents + 1], into sentences; no document is empty


def tokenise_corpus(documents: Iterable[list[str]], tokenizer: Tokenizer) -> Corpus:
    tokens, sentence_lengths, document_lengths = [np.empty(0, np.int32)], [0], [0]
    documents = iter(documents)
    while group := list(itertools.islice(documents, _DOCUMENTS_AT_ONCE)):
        encoded = iter(tokenizer.ids([sentence for document in group for sentence in document]))
        for document in group:
            if sentences := [ids for ids in itertools.islice(encoded, len(document)) if ids]:
                tokens.append(np.fromiter(itertools.chain.from_iterable(sentences), np.int32))
                sentence_lengths += map(len, sentences)
                document_lengths.append(len(sentences))
    return Corpus(np.concatenate(tokens), np.cumsum(sentence_lengths), np.cumsum(document_lengths))
