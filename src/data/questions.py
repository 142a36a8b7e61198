"""Questions with their contexts and answers: SQuAD 1.1 and 2.0, CMRC 2018, and flat JSON lines."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..errors import UserError
from .files import HALF_CHARACTER, Source
from .json_rows import json_records

log = logging.getLogger(__name__)

NESTING_KEYS = ("data", "paragraphs", "qas")

_SPACE = re.compile(r"\s")
_JOINED = re.compile(r"\d\d|[^\W\d\u0e00-\u9fff]{2}")  # two digits, or two letters of a script with spaces

_ABSENT = "answers are not in their context, so they count in scores but cannot be trained on"
_MOVED = "answers missed their offset and were moved to the nearest match"
_PLACED = "answers have no offset and were placed at their first match"


class Answer(NamedTuple):
    text: str
    start: int | None  # None: absent from the context


class Question(NamedTuple):
    id: str
    question: str
    context: str  # exactly as written, since offsets point into it
    answers: tuple[Answer, ...]
    impossible: bool
    place: str


class _Malformed(Exception):
    """What is wrong with one question."""


def read_questions(source: Source, *, need_answers: bool = True) -> list[Question]:
    """Every question, in file order. Without `need_answers`, answers are not read and no row is left out."""
    if not need_answers:
        source = source.without_skipping()
    questions: list[Question] = []
    notes: dict[str, list[str]] = defaultdict(list)  # what was odd about an answer: its places
    for path in source.paths():
        for top, record in json_records(source, path):
            for place, entry, context in _entries(source, top, record, None):
                try:
                    question = _question(place, entry, context, len(questions) + 1)
                    questions.append(_answered(question, entry, notes) if need_answers else question)
                except _Malformed as error:
                    source.reject(place, str(error))
    if not questions:
        raise UserError(f"{source.pattern}: there are no questions. Check the file.")
    impossible = sum(question.impossible for question in questions)
    marked = f", {impossible} of them marked as having no answer" * need_answers
    log.info("%s: %d questions%s", source.pattern, len(questions), marked)
    for note, places in notes.items():
        log.log(logging.INFO if note == _PLACED else logging.WARNING, "%d %s; first: %s", len(places), note, places[0])
    return questions


def _entries(source: Source, place: str, node: Any, context: Any) -> Iterator[tuple[str, dict[str, Any], Any]]:
    """Yields (place, question entry, the context that it has or inherits), however deep the layout is."""
    if not isinstance(node, dict):
        source.reject(place, "this must be a JSON object")
        return
    context = node.get("context", node.get("context_text", context))
    key = next((key for key in NESTING_KEYS if key in node), None)
    if key is None or "question" in node:
        yield place, node, context
    elif isinstance(node[key], list):
        joint = "." if place.endswith("]") else ", "
        for index, child in enumerate(node[key]):
            yield from _entries(source, f"{place}{joint}{key}[{index}]", child, context)
    else:
        source.reject(place, f'"{key}" must be a list')


def _question(place: str, entry: dict[str, Any], context: Any, number: int) -> Question:
    text = entry.get("question", entry.get("query_text"))
    if not isinstance(text, str):
        keys = ", ".join(list(entry)[:20]) or "none"
        raise _Malformed(f'expected a "question" string or a list of "paragraphs" or "qas" (keys here: {keys})')
    if not isinstance(context, str):
        raise _Malformed('the question has no "context" string')
    if HALF_CHARACTER.search(text + context):
        raise _Malformed("a \\u escape spells only half of a character")
    name = entry.get("id", entry.get("query_id"))
    return Question(str(number if name is None else name), text.strip(), context, (), False, place)


def _answered(question: Question, entry: dict[str, Any], notes: dict[str, list[str]]) -> Question:
    if not question.question or not question.context.strip():
        raise _Malformed(f"the {'context' if question.question else 'question'} is empty")
    written = entry.get("answers", entry.get("answer"))
    if isinstance(written, str):
        written = {"text": written, "answer_start": entry.get("answer_start")}
    impossible = entry.get("is_impossible")
    if impossible not in (None, True, False):
        raise _Malformed('"is_impossible" must be true or false, without quotes')
    pairs = [] if written is None else _texts_and_offsets(written)
    if impossible is None:
        impossible = written is not None and not pairs  # Hugging Face's SQuAD 2.0 has only the empty list
    pairs = [(text, offset) for text, offset in pairs if text.strip()]
    if impossible and pairs:
        raise _Malformed('the question has an answer, yet "is_impossible" is true')
    if not impossible and not pairs:
        raise _Malformed('the question has no "answers" text (set "is_impossible": true if that is meant)')

    answers = []
    for text, offset in pairs:
        if offset is not None:
            offset += len(text) - len(text.lstrip())
        text = text.strip()
        start = _nearest(question.context, text, offset)
        if start is None:  # an answer that was typed has plain spaces where the context may have others
            start = _nearest(_SPACE.sub(" ", question.context), _SPACE.sub(" ", text), offset)
            text = text if start is None else question.context[start : start + len(text)]
        if start is None or start != offset:
            notes[_ABSENT if start is None else _PLACED if offset is None else _MOVED].append(question.place)
        answers.append(Answer(text, start))
    return question._replace(answers=tuple(answers), impossible=bool(impossible))


def _texts_and_offsets(written: Any) -> list[tuple[str, int | None]]:
    if isinstance(written, dict) and isinstance(written.get("text"), list):  # Hugging Face: a list a field
        texts = written["text"]
        offsets = written.get("answer_start") or [None] * len(texts)
        if not isinstance(offsets, list) or len(offsets) != len(texts):
            raise _Malformed('"answer_start" must list one offset for each "text"')
        written = [{"text": text, "answer_start": offset} for text, offset in zip(texts, offsets)]
    pairs = []
    for item in written if isinstance(written, list) else [written]:
        text, offset = (item.get("text"), item.get("answer_start")) if isinstance(item, dict) else (item, None)
        # CMRC has answers that are JSON numbers; its scorer compares them as str() writes them.
        if type(text) not in (str, int, float) or (isinstance(text, float) and math.isnan(text)):
            raise _Malformed('each answer must be a string, or an object with a "text" string')
        try:
            pairs.append((str(text), None if offset is None else int(offset)))
        except (TypeError, ValueError, OverflowError):
            raise _Malformed('"answer_start" must be a whole number') from None
    return pairs


def _nearest(context: str, text: str, offset: int | None) -> int | None:
    """Unless the offset is right, a whole word or number goes before a match inside another."""
    if offset is not None and offset >= 0 and context.startswith(text, offset):
        return offset

    def distance(start: int) -> tuple[bool, int]:
        inside = any(at and _JOINED.match(context, at - 1) for at in (start, start + len(text)))
        return inside, abs(start - (offset or 0))

    starts = (match.start() for match in re.finditer(f"(?={re.escape(text)})", context))
    return min(starts, key=distance, default=None)
