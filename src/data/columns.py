"""Which of a table's columns hold the texts and the label: by flag, as in training, by name, or by content."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import UserError
from .cells import name_key
from .tables import Nested, Table, to_number

# Names as `name_key` gives them. "Other" names count only where none of the main ones is present.
PAIR_NAMES = [
    ("sentence1", "sentence2"),
    ("sentence", "sentence2"),
    ("text1", "text2"),
    ("text", "text2"),
    ("texta", "textb"),
    ("sentencea", "sentenceb"),
    ("text", "textpair"),
    ("premise", "hypothesis"),
    ("question1", "question2"),  # QQP
    ("question", "sentence"),  # QNLI
    ("#1string", "#2string"),  # MRPC
]
TEXT_NAMES = {"text", "sentence", "texta", "文本", "句子"}
OTHER_TEXT_NAMES = {"review", "content", "comment", "message", "tweet", "body", "内容", "评论"}
LABEL_NAMES = {"label", "labels", "goldlabel", "isduplicate", "标签"}
OTHER_LABEL_NAMES = {"class", "category", "target", "sentiment", "intent", "score", "rating", "quality", "类别"}
ID_NAMES = {"id", "idx", "index", "unnamed:0", "编号", "序号"}
KNOWN_NAMES = ID_NAMES.union(TEXT_NAMES, OTHER_TEXT_NAMES, LABEL_NAMES, OTHER_LABEL_NAMES, *PAIR_NAMES)

SAMPLE_ROWS = 2000

_PROSE = re.compile(r"\w\W*\s\W*\w|[\u0e00-\u0e7f\u3040-\u9fff]{4}")  # two words, or a script without spaces
_DATE_OR_TIME = re.compile(r"\d:\d\d|\d{1,4}[-/.年]\d{1,2}[-/.月]\d")


class Columns(NamedTuple):
    texts: tuple[str, ...]  # header names, or numbers from 1
    label: str | None


class _Content(NamedTuple):
    distinct: int
    few: bool  # distinct values, as classes have
    numeric: bool
    prose: bool


def choose_columns(table: Table, asked: Columns, like: Columns | None, need_labels: bool) -> Columns:
    """`asked` holds the flags, and `like` the columns of the training file."""
    texts = find_columns(table, asked.texts)
    label = find_columns(table, [asked.label or ""])
    if asked.texts and not texts:
        # The flags describe the training file; a file to predict on often has fewer columns.
        trained_on = like and (asked.texts == like.texts or all(map(str.isdecimal, asked.texts)))
        if need_labels or not (trained_on or len(table.header) == 1):
            raise _refusal(table, f"no such column: --text_columns {','.join(asked.texts)}")
    if asked.label and not label and need_labels:
        raise _refusal(table, f"no such column: --label_column {asked.label}")
    if like:
        same = find_columns(table, like.texts, by_position=False)
        if same and not any(name.isdecimal() and _content(table, name).numeric for name in same):
            texts = texts or same
        if texts == same or not (like.label or "").isdecimal():
            label = label or find_columns(table, [like.label or ""], by_position=False)

    texts = texts or _named_texts(table, label)
    label = label or _named_label(table, texts, need_labels)
    if not texts and not label and _is_cola(table):
        texts, label = ("4",), ("2",)
    if not texts or (need_labels and not label):
        texts, label = _by_content(table, texts, label, need_labels, pair=bool(like and len(like.texts) == 2))

    if not texts or (need_labels and not label):
        raise _refusal(table, f"cannot tell which column holds the {'label' if texts else 'text'}")
    if need_labels and label[0] in texts:
        raise _refusal(table, f"column {label[0]} cannot be both text and label")
    if like and len(texts) != len(like.texts):
        wanted = "a pair of texts" if len(like.texts) == 2 else "one text"
        raise _refusal(table, f"the model takes {wanted} a row, but this file has {len(texts)}")
    return Columns(texts, label[0] if label and label[0] not in texts else None)


def by_names(table: Table, asked: Columns, like: Columns) -> Columns:
    """The flags, with the names of the columns that they chose in `like`, if this table has those."""
    texts = () if any(map(str.isdecimal, like.texts)) else find_columns(table, like.texts, by_position=False)
    if not texts:
        return asked
    return Columns(texts, next(iter(find_columns(table, [like.label or ""], by_position=False)), asked.label))


def find_columns(table: Table, names: Sequence[str], by_position: bool = True) -> tuple[str, ...]:
    """The table's own spelling of all the names, or nothing if one is missing."""
    spelling = {str(i): name for i, name in enumerate(table.header, 1)} if by_position else {}
    spelling |= {name_key(name): name for name in table.header}
    found = tuple(name if name in table.header else spelling.get(name_key(name), "") for name in names)
    return found if all(found) and all(names) else ()


def _named_texts(table: Table, label: tuple[str, ...]) -> tuple[str, ...]:
    for pair in PAIR_NAMES:
        if (found := find_columns(table, pair)) and not set(found) & set(label):
            return found
    named = tuple(name for name in table.header if name_key(name) in TEXT_NAMES and name not in label)
    return named if len(named) == 1 else ()


def _named_label(table: Table, texts: tuple[str, ...], need_labels: bool) -> tuple[str, ...]:
    for names in LABEL_NAMES, OTHER_LABEL_NAMES:
        named = tuple(name for name in table.header if name_key(name) in names and name not in texts)
        if len(named) == 1:
            return named
        if named and need_labels:
            raise _refusal(table, f"the label could be {' or '.join(named)}")
    return ()


def _is_cola(table: Table) -> bool:
    """Source, label, the author's mark (such as "*" or "??") and sentence, with no header."""
    if table.header[:4] != ("1", "2", "3", "4"):
        return False
    label, sentence = _content(table, "2"), _content(table, "4")
    marks = "".join(row.cells.get("3", "") for row in table.rows)
    return label.numeric and label.few and sentence.prose and not any(map(str.isalnum, marks))


def _content(table: Table, name: str) -> _Content:
    sample = table.rows[:: len(table.rows) // SAMPLE_ROWS + 1]  # spread out: files are often sorted by label
    values = [value for row in sample if (value := row.cells.get(name))]
    distinct = len(set(values))
    numbers = [number for number in map(to_number, values) if number is not None]
    numeric = 2 * len(numbers) > len(values)
    few = distinct <= max(len(values) / 2, 5)
    if numeric and not few and all(number.is_integer() for number in numbers):
        distinct = 0  # row numbers or ids, of as little use as an empty column
    if sum(map(_is_timestamp, values)) > 0.9 * len(values):
        distinct = 0
    sentences = sum(bool(_PROSE.search(value[:200])) and not isinstance(value, Nested) for value in values)
    return _Content(distinct, few, numeric, prose=2 * sentences > len(values))


def _is_timestamp(value: str) -> bool:
    return len(value) <= 40 and 3 * sum(map(str.isdigit, value)) > len(value) and bool(_DATE_OR_TIME.search(value))


def _by_content(
    table: Table, texts: tuple[str, ...], label: tuple[str, ...], need_labels: bool, pair: bool
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Fills in the texts and the label where the values leave only one choice."""
    if len(table.header) == 1:
        return table.header, ()
    if len(table.header) > 1000:  # nothing this wide has only one choice
        return texts, label
    unused = [name for name in table.header if name not in texts + label and name_key(name) not in ID_NAMES]
    free = {name: content for name in unused if (content := _content(table, name)).distinct}

    if not texts:
        words = [name for name, content in free.items() if not content.numeric]
        if need_labels and not label and len(words) == len(free) == 2:
            fewer, more = sorted(words, key=lambda name: free[name].distinct)
            if free[fewer].distinct < free[more].distinct and free[more].prose >= free[fewer].prose:
                words = [more]
        prose = [name for name in words if free[name].prose]
        prose = [name for name in prose if not free[name].few] or prose or words
        named = [name for name in prose if name_key(name) in OTHER_TEXT_NAMES]
        # Under a header, the second of two columns of prose is as likely a title or a remark.
        if len(prose) == 2 and (pair or (all(map(str.isdecimal, prose)) and all(free[n].prose for n in prose))):
            texts = tuple(prose)
        elif len(named or prose) == 1:
            texts = tuple(named or prose)

    if need_labels and not label:
        choices = [name for name, kind in free.items() if name not in texts and (kind.few or kind.numeric)]
        choices = [name for name in choices if free[name].distinct > 1] or choices
        choices = [name for name in choices if not free[name].prose] or choices
        label = tuple(choices) if len(choices) == 1 else ()
    return texts, label


def _refusal(table: Table, cause: str) -> UserError:
    first = next((row.cells for row in table.rows if any(row.cells.values())), {})
    listed = ", ".join(f"{name} ({first.get(name, '')[:30]!r})" for name in table.header[:40])
    return UserError(
        f"{table.path}: {cause}. Its columns are {listed}. "
        "Choose with --text_columns and --label_column, by name or by number from 1. "
        "If each label has a 0/1 column, list them all: --label_column a,b,c."
    )
