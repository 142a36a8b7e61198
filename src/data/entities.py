"""NER files. Every format becomes text plus character spans, the form that users' raw text has too."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import UserError
from .conll import read_sentences
from .files import Source
from .json_rows import JsonRows, json_rows, text_of
from .tags import are_bare, entity_ranges, is_entity_tag

log = logging.getLogger(__name__)


class Span(NamedTuple):
    start: int
    end: int  # exclusive
    label: str


class TaggedText(NamedTuple):
    text: str
    spans: tuple[Span, ...]  # sorted; they may overlap
    place: str  # file:line


class TaggedData(NamedTuple):
    examples: list[TaggedText]
    by_word: bool  # every word has a span of its own, as with parts of speech


def read_tagged(source: Source) -> TaggedData:
    examples: list[TaggedText] = []
    kinds: dict[bool, Path] = {}  # by_word: a file of that kind
    for path in source.paths():
        rows = json_rows(source, path)
        part = _read_conll(source, path) if rows is None else _read_json(source, rows)
        examples += part.examples
        if part.examples:
            kinds[part.by_word] = path
    if len(kinds) > 1:
        raise UserError(f"{kinds[True]} has bare tags, but {kinds[False]} has entities. Give one kind only.")
    by_word = True in kinds
    if not by_word:  # sets of word tags do tell "Ng" from "ng"
        examples = list(_consistently_spelled(source, examples))
    if not examples:
        raise UserError(f"{source.pattern}: no examples. Give CoNLL columns or JSON lines with entities.")
    if overlaps := sum(len(example.spans) - len(flat_spans(example.spans)) for example in examples):
        message = "%s: overlapping spans: %d. All are scored; training takes the longest."
        log.info(message, source.pattern, overlaps)
    return TaggedData(examples, by_word)


def flat_spans(spans: Iterable[Span]) -> list[Span]:
    """The sorted spans that one tag a word can express: of two that overlap, the longer, then the earlier."""
    kept = []
    taken: set[int] = set()
    for span in sorted(spans, key=lambda span: (span.start - span.end, span)):
        # No kept span is shorter than this one, so one that overlaps it covers one of its ends.
        if span.start not in taken and span.end - 1 not in taken:
            kept.append(span)
            taken.update(range(span.start, span.end))
    return sorted(kept)


def _read_conll(source: Source, path: Path) -> TaggedData:
    sentences = read_sentences(source, path)
    by_word = are_bare(tag for sentence in sentences for tag in sentence.tags)
    examples = []
    for text, bounds, tags, places in sentences:
        if by_word:
            spans = [Span(start, end, tag) for (start, end), tag in zip(bounds, tags)]
        elif unknown := [(place, tag) for place, tag in zip(places, tags) if not is_entity_tag(tag)]:
            place, tag = unknown[0]
            source.reject(place, f"unknown tag {tag[:80]!r}: expected O, or one tag such as B-PER or I-PER")
            continue
        else:
            spans = [Span(bounds[i][0], bounds[j][1], label) for i, j, label in entity_ranges(tags)]
        examples.append(TaggedText(text, tuple(spans), places[0]))
    return TaggedData(examples, by_word)


def _read_json(source: Source, rows: JsonRows) -> TaggedData:
    examples = []
    for place, row in rows:
        try:
            text = text_of(row)
            if not text.strip():
                raise ValueError("the text is empty")
            spans = {_checked_span(text, *entity) for entity in _json_entities(row)}
        except ValueError as error:
            source.reject(place, str(error))
        else:
            examples.append(TaggedText(text, tuple(sorted(spans)), place))
    return TaggedData(examples, by_word=False)


def _json_entities(row: dict[str, Any]) -> list[tuple[Any, Any, Any, Any]]:
    """(start, exclusive end, label, the entity's text if given), as yet unchecked."""
    if "entities" in row:
        form = '"entities" must be a list such as [{"start": 0, "end": 3, "label": "name"}]'
        if not isinstance(row["entities"], list):
            raise ValueError(form)
        try:
            return [(one["start"], one["end"], one["label"], one.get("text")) for one in row["entities"]]
        except (KeyError, TypeError):
            raise ValueError(form) from None
    if "label" not in row:
        raise ValueError('the row has no labels: expected "entities" ([] for none) or CLUENER\'s "label"')
    try:
        return [
            (start, last + 1, label, name)
            for label, names in row["label"].items()
            for name, offsets in names.items()
            for start, last in offsets or [None]  # a name without offsets is an error
        ]
    except (AttributeError, TypeError, ValueError):
        raise ValueError('"label" must have CLUENER\'s form, {"name": {"Ada": [[0, 2]]}}') from None


def _checked_span(text: str, start: Any, end: Any, label: Any, name: Any) -> Span:
    if not isinstance(label, str) or not label.strip():
        raise ValueError(f"an entity's label must be a name, not {label!r}")
    if type(start) is not int or type(end) is not int:
        raise ValueError(f"the offsets of the {label!r} entity must be whole numbers")
    if not 0 <= start < end <= len(text):
        raise ValueError(f"the {label!r} entity at {start} is empty or not within the {len(text)} characters")
    if name is not None and name != text[start:end]:
        raise ValueError(f"the offsets of {name!r} point at {text[start:end]!r}")
    return Span(start, end, label.strip())


def _consistently_spelled(source: Source, examples: list[TaggedText]) -> Iterator[TaggedText]:
    """A stray "per" among "PER"s would otherwise become a type of its own."""
    counts = Counter(span.label for example in examples for span in example.spans)
    usual = {label.casefold(): label for label, _ in reversed(counts.most_common())}
    for example in examples:
        if odd := [label for _, _, label in example.spans if label != usual[label.casefold()]]:
            cause = f"this example has the label {odd[0]!r}, elsewhere written {usual[odd[0].casefold()]!r}"
            source.reject(example.place, cause)
        else:
            yield example
