"""Entity tags: IOB1, BIO, BIOES, BILOU and BMES, all read by one rule."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

# A label with a separator in it is several tags run together, as in "B-person,B-group".
_TAG = re.compile(r"O|[BIMELSU][-_][^,;|]+", re.IGNORECASE)
_MARKS_AN_ENTITY = re.compile(r"[BIMELSU][-_].|.+[-_][BI]$", re.IGNORECASE)


def is_entity_tag(tag: str) -> bool:
    return _TAG.fullmatch(tag) is not None


def are_bare(tags: Iterable[str]) -> bool:
    """Whether a file's tags label single words, as parts of speech do, and not entities."""
    distinct = set(tags) - {"O", "o"}
    return bool(distinct) and not any(map(_MARKS_AN_ENTITY.match, distinct))


def entity_ranges(tags: Iterable[str]) -> list[tuple[int, int, str]]:
    """(first token, last token, label) of each entity.

    As in CoNLL's own scorer, an inside or end tag with nothing to continue starts an entity.
    That is how IOB1 works, so the scheme need not be known.
    """
    ranges: list[tuple[int, int, str]] = []
    open_label = None
    for index, tag in enumerate(tags):
        prefix, label = tag[0].upper(), tag[2:]
        if prefix in "IMEL" and label == open_label:
            ranges[-1] = (ranges[-1][0], index, label)
        elif prefix != "O":
            ranges.append((index, index, label))
        open_label = label if prefix in "BIM" else None
    return ranges


def legal_sequences(tags: Sequence[str], maybe_iob1: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which tag may follow which [from, to], which may come first, and which last. In IOB1, I- may begin an entity."""
    prefixes, labels = [tag[0].upper() for tag in tags], np.array([tag[2:] for tag in tags])
    begun = {label for prefix, label in zip(prefixes, labels) if prefix == "B"}
    ended = {label for prefix, label in zip(prefixes, labels) if prefix in "EL"}
    if maybe_iob1 and not ended:
        begun = set()
    is_open = np.array([prefix in "BIM" for prefix in prefixes], bool)
    continues = np.array([prefix in "IMEL" and label in begun for prefix, label in zip(prefixes, labels)], bool)
    may_stop = ~is_open | np.array([label not in ended for label in labels], bool)
    same_entity = is_open[:, None] & (labels[:, None] == labels)
    return np.where(continues, same_entity, may_stop[:, None]), ~continues, may_stop
