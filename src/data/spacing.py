"""Tokens or wrapped lines back into running text, which in Chinese has no spaces."""

import re
from collections.abc import Sequence

# Chinese characters, kana and their punctuation. Hangul is left out: Korean is written with spaces.
_UNSPACED = re.compile("[\u2e80-\u312f\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af！-／：-？]")


def is_by_character(tokens: Sequence[str]) -> bool:
    """Whether this is Chinese cut into characters, where "N", "B", "A" stands for "NBA"."""
    singles = sum(len(token) == 1 for token in tokens)
    return singles >= 0.9 * len(tokens) and any(map(_UNSPACED.match, tokens))


def join_tokens(tokens: Sequence[str], by_character: bool = False) -> tuple[str, list[tuple[int, int]]]:
    """The text, and each token's (start, end) in it."""
    pieces, bounds, end = [], [], 0
    for before, token in zip(["", *tokens], tokens):
        touching = (
            not (before.strip() and token.strip())
            or _UNSPACED.match(before[-1])
            or _UNSPACED.match(token)
            or (by_character and 1 in (len(before), len(token)))
        )
        pieces.append(token if touching else " " + token)
        end += len(pieces[-1])
        bounds.append((end - len(token), end))
    return "".join(pieces), bounds
