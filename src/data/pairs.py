"""Masked sentence pairs, drawn from a corpus as a function of the seed, the epoch and the pair's number."""

import bisect

import numpy as np

from ..config import MASKED_SHARE
from ..errors import UserError
from .corpus import Corpus
from .example import Example
from .tokenizer import SPECIAL_TOKENS, Tokenizer

IS_NEXT, IS_RANDOM = 0, 1


class Pairs:
    """Each document is cut into even stretches, one for each of its pairs. No index of them is built."""

    def __init__(self, corpus: Corpus, tokenizer: Tokenizer, seq_length: int, seed: int, name: str) -> None:
        self.tokens, self.sentences, self.documents = corpus
        self.tokenizer, self.seed, self.longest = tokenizer, seed, seq_length
        self.room = seq_length - 3
        # A random second text leaves the true one unread, so an average pair moves on by 3/4 of its room.
        self.stride = max(1, self.room * 3 // 4)
        special = [tokenizer.vocab[token] for token in SPECIAL_TOKENS.values()]
        self.ordinary_ids = np.setdiff1d(np.arange(tokenizer.size), special)

        sentences, documents = len(self.sentences) - 1, len(self.documents) - 1
        if sentences < 4 or (documents == 1 and len(self.tokens) < 4 * self.room):
            raise UserError(f"{name}: too little text to draw sentence pairs from. Give more documents.")
        if sentences == documents:
            raise UserError(
                f"{name}: every document is one sentence, so none has a next sentence. "
                "Put blank lines between documents only."
            )

    def __len__(self) -> int:
        return self._pairs_before(len(self.documents) - 1)

    def _pairs_before(self, document: int) -> int:
        return int(self.sentences[self.documents[document]]) // self.stride + document

    def get(self, index: int, epoch: int) -> Example:
        rng = np.random.default_rng((self.seed, epoch, index))
        first, second, label = self._pair(index, *rng.random(6).tolist())
        ids, types = self.tokenizer.join(first, second)

        count = len(first) + len(second)
        picks = np.sort(rng.permutation(count)[: max(1, round(count * MASKED_SHARE))])
        picks += 1 + (picks >= len(first))  # past [CLS] and [SEP]
        originals, (fate, choice) = ids[picks], rng.random((2, len(picks)))
        others = self.ordinary_ids[(choice * len(self.ordinary_ids)).astype(int)]
        ids[picks] = np.where(fate < 0.8, self.tokenizer.mask, np.where(fate < 0.9, others, originals))
        return Example(ids, types, picks, originals, np.array([label], np.int32))

    def _pair(
        self, index: int, shift: float, split: float, coin: float, elsewhere: float, *trims: float
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """Two runs of tokens and their label, from uniform random numbers."""
        document = bisect.bisect_right(range(len(self.documents)), index, key=self._pairs_before) - 1
        begin, end = self._stretch(document, index, shift)
        start, stop = int(self.sentences[begin]), int(self.sentences[end])
        if end - begin > 1:
            middle = int(self.sentences[begin + 1 + int(split * (end - begin - 1))])
        else:  # a document of one sentence: its second part follows its first
            middle = start + 1 + int(split * (stop - start - 1))
        first, second, label = self.tokens[start:middle], self.tokens[middle:stop], IS_NEXT
        # Lengths are settled before the label, so that they say nothing about it.
        first_room = min(len(first), max(self.room - len(second), self.room // 2))
        if coin < 0.5 or not len(second):
            second, label = self._random_text(document, begin, end, len(second), elsewhere), IS_RANDOM
        return _trim(first, first_room, trims[0]), _trim(second, self.room - first_room, trims[1]), label

    def _stretch(self, document: int, index: int, shift: float) -> tuple[int, int]:
        """Enough whole sentences to fill the room, and two at least, from this pair's part of the document."""
        low, high = int(self.documents[document]), int(self.documents[document + 1])
        before, start, stop = (
            self._pairs_before(document),
            int(self.sentences[low]),
            int(self.sentences[high]),
        )
        count = self._pairs_before(document + 1) - before
        # The stretch is centred on a point that moves each epoch, then pushed back inside the document.
        centre = start + (stop - start) * (index - before + shift) / count
        token = max(start, min(int(centre) - self.room // 2, stop - self.room))
        begin = max(low, min(bisect.bisect_left(self.sentences, token, low, high), high - 2))
        if stop - token <= self.room:
            begin = min(begin, bisect.bisect_right(self.sentences, token, low, high) - 1)
        end = bisect.bisect_left(self.sentences, self.sentences[begin] + self.room, begin, high)
        return begin, min(max(end, begin + 2), high)

    def _random_text(self, document: int, begin: int, end: int, length: int, where: float) -> np.ndarray:
        """Whole sentences of about `length` tokens from another document. If this document is most of the
        corpus, they may come from it too, but never from the sentences begin:end or the one after."""
        low, high = int(self.documents[document]), int(self.documents[document + 1])
        total = len(self.sentences) - 1
        if 2 * (high - low) > total and end - begin + 1 < total:
            low, high = begin, min(end + 1, high)
        sentence = int(where * (total - (high - low)))
        sentence += (high - low) * (sentence >= low)
        limit = int(self.documents[bisect.bisect_right(self.documents, sentence)])
        limit = min(limit, low) if sentence < low else limit
        target = self.sentences[sentence] + length
        stop = bisect.bisect_left(self.sentences, target, sentence + 1, limit)
        if stop > sentence + 1 and self.sentences[stop] - target > target - self.sentences[stop - 1]:
            stop -= 1  # the nearer sentence end
        return self.tokens[self.sentences[sentence] : self.sentences[stop]]


def _trim(tokens: np.ndarray, room: int, front_share: float) -> np.ndarray:
    """Cuts what does not fit, partly from the front and partly from the back."""
    start = int(front_share * (max(len(tokens) - room, 0) + 1))
    return tokens[start : start + room]
