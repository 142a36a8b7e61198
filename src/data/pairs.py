"""Masked sentence pairs, drawn from a corpus as a function of the seed, the epoch and the pair's number."""

import hashlib
from bisect import bisect_left, bisect_right

import numpy as np

from ..errors import UserError
from .corpus import Corpus
from .example import Example
from .masking import Masking
from .tokenizer import Tokenizer

IS_NEXT, IS_RANDOM, NO_PAIR = 0, 1, -1

Range = tuple[int, int]  # start and stop

_SEARCHED_SENTENCES = 128  # for a random text of just the right length
_PROBES = 100  # examples that show what share of a corpus gives pairs


class Pairs:
    """Each document is cut into even stretches, one for each of its examples. No index of them is built.

    A stretch that cannot make a pair, such as a document of one sentence, is a single text labelled NO_PAIR.
    """

    def __init__(
        self,
        corpus: Corpus,
        tokenizer: Tokenizer,
        seq_length: int,
        seed: int,
        whole_words: bool = False,
        next_sentence: bool = True,
    ) -> None:
        self.corpus, self.sentences, self.documents = corpus, corpus.sentences, corpus.documents
        self.tokenizer, self.seed, self.longest, self.next_sentence = tokenizer, seed, seq_length, next_sentence
        self.masking = Masking(tokenizer, whole_words)
        self.room = seq_length - (3 if next_sentence else 2)
        # A random second text leaves the true one unread, so an average pair moves on by 3/4 of its room.
        self.stride = self.room * 3 // 4 if next_sentence else self.room

    def __len__(self) -> int:
        return self._examples_before(len(self.documents) - 1)

    def probe(self, name: str) -> float:
        """The share of examples that are pairs. It raises now whatever drawing them would raise later."""
        indices = range(0, len(self), len(self) // _PROBES + 1)
        share = float(np.mean([self.get(index, 0).label[0] != NO_PAIR for index in indices]))
        if self.next_sentence and not share:
            cause = (
                "its documents are one sentence each, with no next one. Put blank lines between documents only"
                if len(self.sentences) < 1.5 * len(self.documents) and len(self.documents) > 2
                else "there is too little text to draw sentence pairs from. Give more"
            )
            raise UserError(f"{name}: {cause}, or pretrain with --next_sentence=false.")
        return share

    def get(self, index: int, epoch: int) -> Example:
        noise = _random_integers(5 + 2 * self.longest, self.seed, epoch, index)
        texts, label = self._texts(index, epoch, *(number / 2**32 for number in noise[:5].tolist()))
        ids, types = self.tokenizer.join(*(self.corpus.tokens(*text) for text in texts))
        return Example(ids, types, *self.masking(ids, noise[5:]), np.array([label], np.int32))

    def _examples_before(self, document: int) -> int:
        return self.sentences[self.documents[document]] // self.stride + document

    def _texts(
        self, index: int, epoch: int, split: float, coin: float, where: float, *trims: float
    ) -> tuple[list[Range], int]:
        """One or two ranges of tokens and their label, from uniform random numbers."""
        document = bisect_right(range(len(self.documents)), index, key=self._examples_before) - 1
        begin, end = self._stretch(document, index, epoch)
        start, stop = self.sentences[begin], self.sentences[end]
        if self.next_sentence and end - begin > 1:
            # Both lengths are settled before the label, so that they say nothing about it.
            middle = self.sentences[begin + 1 + int(split * (end - begin - 1))]
            first_length = min(middle - start, max(self.room - (stop - middle), self.room // 2))
            second_length = min(stop - middle, self.room - first_length)
            if elsewhere := self._elsewhere(document, (begin, end), second_length):
                second, label = (middle, stop), IS_NEXT
                if coin < 0.5:
                    second, label = self._random_text(elsewhere, where, stop - middle), IS_RANDOM
                return [_trim((start, middle), first_length, trims[0]), _trim(second, second_length, trims[1])], label
        return [_trim((start, stop), self.room, trims[0])], NO_PAIR

    def _stretch(self, document: int, index: int, epoch: int) -> Range:
        """Enough whole sentences to fill the room, from this example's part of the document."""
        sentences, low, high = self.sentences, self.documents[document], self.documents[document + 1]
        start, stop, before = sentences[low], sentences[high], self._examples_before(document)
        # A document's centres are evenly spaced, and move together each epoch by a golden-ratio step.
        shift = (0.5 + 0.6180339887 * (epoch + self.seed % 1000)) % 1
        centre = start + int((stop - start) * (index - before + shift) / (self._examples_before(document + 1) - before))
        central = bisect_right(sentences, centre, low, high) - 1
        token = min(centre - self.room // 2, stop - self.room)
        fewest = 2 if self.next_sentence else 1
        begin = max(low, min(bisect_left(sentences, token, low, high), central, high - fewest))
        end = bisect_left(sentences, sentences[begin] + self.room, begin, high)
        return begin, min(max(end, central + 1, begin + fewest), high)

    def _elsewhere(self, document: int, stretch: Range, length: int) -> list[Range]:
        """The runs of sentences that a random text may come from: the other documents or, if this one is
        most of the corpus, all but the stretch itself."""
        sentences, low, high = self.sentences, self.documents[document], self.documents[document + 1]
        if 2 * (sentences[high] - sentences[low]) > sentences[-1] + self.room:
            low, high = stretch
        return [(a, b) for a, b in ((0, low), (high, len(sentences) - 1)) if sentences[b] - sentences[a] >= length]

    def _random_text(self, runs: list[Range], where: float, length: int) -> Range:
        """As many tokens as the true text has, and like it whole sentences of one document, if any such are near."""
        sentence = int(where * sum(high - low for low, high in runs))
        for low, high in runs:
            if sentence < high - low:
                break
            sentence -= high - low
        first = max(low, min(low + sentence - _SEARCHED_SENTENCES // 2, high - _SEARCHED_SENTENCES))
        edges = self.sentences[first : min(first + _SEARCHED_SENTENCES, high) + 1].tolist()
        turn, ends = low + sentence - first, set(edges)
        for start in edges[turn:] + edges[:turn]:
            if start + length in ends:
                next_document = self.documents[bisect_right(self.documents, first + edges.index(start))]
                if start + length <= self.sentences[next_document]:
                    return start, start + length
        stop = min(edges[turn] + length, self.sentences[high])
        return max(stop - length, self.sentences[low]), stop


def _trim(text: Range, length: int, front_share: float) -> Range:
    """Cuts what does not fit, partly from the front and partly from the back."""
    start = text[0] + int(front_share * (max(text[1] - text[0] - length, 0) + 1))
    return start, min(start + length, text[1])


def _random_integers(count: int, *key: int) -> np.ndarray:
    """A hash is several times quicker than seeding a generator, and the same under every NumPy."""
    return np.frombuffer(hashlib.shake_128(" ".join(map(str, key)).encode()).digest(4 * count), "<u4")
