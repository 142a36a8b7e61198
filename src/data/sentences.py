"""English and Chinese sentence splitting. Pretraining packs sentences together, so a slip costs little."""

import re

# A mark with the quotes and brackets that close after it. Tokenised text puts a space before each.
_END = re.compile(r"[.!?。！？][.!?。！？…]*(?: ?[)\]”’」』）]|['\"](?!\w))*")
_NEXT = re.compile(r"(\s*)(\S?)")
_ABBREVIATION = re.compile(
    r"\b(?:[a-z]|mrs?|ms|dr|prof|st|mt|jr|sr|gen|col|lt|sgt|capt|rev|gov|sen|rep|inc|ltd|co|corp|vs|cf|al"
    r"|ca|approx|fig|vol|pp|(?-i:No)|jan|feb|aug|sept?|oct|nov|dec)(?<!'[st])\.$",
    re.IGNORECASE,
)


def split_sentences(paragraph: str) -> list[str]:
    """The paragraph in pieces, with nothing lost but the spaces between them."""
    has_capitals = not paragraph.islower()
    cuts, quotes, counted = [0], 0, 0
    for match in _END.finditer(paragraph):
        end = match.end()
        # A straight quote that stands apart closes this sentence only if one is open.
        quotes, counted = quotes + paragraph.count('"', counted, end), end
        if quotes % 2 and paragraph.startswith(('"', ' "'), end):
            end = paragraph.index('"', end) + 1
        if _ends_a_sentence(paragraph, match.start(), end, has_capitals):
            cuts.append(end)
    pieces = (paragraph[start:end].strip() for start, end in zip(cuts, [*cuts[1:], None]))
    return [piece for piece in pieces if piece]


def _ends_a_sentence(text: str, mark: int, end: int, has_capitals: bool) -> bool:
    following = _NEXT.match(text, end)
    assert following  # the pattern matches the empty string
    space, first = following.groups()
    if first in ",;:.，；：、》":
        return False
    if text[mark] in "。！？":
        return True
    if not space:  # "3.5" and "a.out", but Chinese is also typed with ASCII marks
        return text[mark] != "." and "\u4e00" <= first <= "\u9fff"
    if first.islower() and has_capitals:
        return False
    is_list_number = mark <= 3 and text[:mark].strip().isdigit()
    return not (is_list_number or _ABBREVIATION.search(text, max(mark - 8, 0), mark + 1))
