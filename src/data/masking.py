"""Which tokens to hide, and what to put in their place."""

import warnings
from collections.abc import Callable, Iterable
from functools import cache
from itertools import accumulate

import numpy as np

from ..config import MASKED_SHARE
from ..errors import UserError
from .language import HAN
from .tokenizer import SPECIAL_TOKENS, Tokenizer


class Masking:
    def __init__(self, tokenizer: Tokenizer, whole_words: bool) -> None:
        self.mask, self.sep = tokenizer.mask, tokenizer.sep
        special = [tokenizer.vocab[token] for token in SPECIAL_TOKENS.values()]
        self.ordinary_ids = np.setdiff1d(np.arange(tokenizer.size), special).astype(np.int32)
        self.words = _Words(tokenizer) if whole_words else None

    def __call__(self, ids: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Masks `ids` in place, by 2 * len(ids) random integers. Returns the places, and what stood there."""
        maskable = ids != self.sep
        maskable[0] = False
        places = maskable.nonzero()[0]
        wanted = max(1, round(len(places) * MASKED_SHARE))
        if self.words:
            picks = self.words.choose(ids, places, wanted, noise)
        else:
            picks = places[noise[: len(places)].argsort()[:wanted]]
        picks.sort()
        originals = ids[picks]
        choice, fate = np.divmod(noise[len(ids) : len(ids) + len(picks)], 10)
        others = self.ordinary_ids[choice % len(self.ordinary_ids)]
        ids[picks] = np.where(fate < 8, self.mask, np.where(fate == 8, others, originals))
        return picks, originals


class _Words:
    """Finds words in token ids, so that one prepared corpus serves with and without whole-word masking."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        tokens = [tokenizer.token(i) for i in range(tokenizer.size)]
        self.continues = np.array([token.startswith("##") for token in tokens])
        self.characters = np.array([ord(token) if HAN.fullmatch(token) else 0 for token in tokens], "<u4")

    def choose(self, ids: np.ndarray, places: np.ndarray, wanted: int, noise: np.ndarray) -> np.ndarray:
        """The places of random words: `wanted` of them, or as near below as whole words allow."""
        starts = ~self._continuing(ids)[places]
        starts[0] = True
        starts[1:] |= places[1:] - places[:-1] > 1  # trimming may leave the end of a word after [SEP]
        edges = [*starts.nonzero()[0].tolist(), len(places)]
        chosen: list[int] = []
        for word in noise[: len(edges) - 1].argsort().tolist():
            if len(chosen) + edges[word + 1] - edges[word] <= wanted:
                chosen += range(edges[word], edges[word + 1])
                if len(chosen) == wanted:
                    break
        return places[chosen]

    def _continuing(self, ids: np.ndarray) -> np.ndarray:
        continues, characters = self.continues[ids], self.characters[ids]
        if np.count_nonzero(characters) > 1:
            text = characters.tobytes().decode("utf-32-le")  # a character a token; jieba keeps each NUL apart
            inside = np.ones(len(ids) + 1, bool)
            inside[[0, *accumulate(map(len, chinese_words()(text)))]] = False
            continues |= inside[:-1]
        return continues


@cache
def chinese_words() -> Callable[[str], Iterable[str]]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # its source draws deprecation warnings
            import jieba
    except ImportError:
        raise UserError(
            "--whole_word_mask needs jieba to find Chinese words. Install it: pip install 'mindbert[chinese]'"
        ) from None
    # Left to itself, jieba would load a cache that any user of the machine can write.
    cutter = jieba.Tokenizer()
    cutter.FREQ, cutter.total = cutter.gen_pfdict(cutter.get_dict_file())
    cutter.initialized = True
    return lambda text: cutter.cut(text, HMM=False)
