"""What a training file's labels are (classes, several a row, or numbers), and the value of each row's."""

import ast
import contextlib
import json
import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from ..errors import UserError
from .files import Source
from .labelled import LabelledText
from .tables import to_number

log = logging.getLogger(__name__)

Label = str | frozenset[str] | float

POSITIVE = re.compile(r"1|\+|t(rue)?|y(es)?|pos(itive)?|good|entailment|是|正面|积极|好评")
NEGATIVE = re.compile(r"0|-1?|false|no|neg(ative)?|(not|non|no)[ _-].+|否|负面|消极|差评")
SEPARATORS = (r"\|", "[;；]", "[,，、]")  # a file uses the first that occurs in it

_ASK = "Say which with --problem_type classes|multi_label|regression."
_ENOUGH_ROWS = 20  # to call a label rare
_MISSING = re.compile(r"N/?A|NULL|<NA>|\\N", re.IGNORECASE)  # as R, pandas and databases write it
_PRINTED_ITEM = re.compile(r"""(?<![^\s,])(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?[\d.]+|True|False)""")
_UNQUOTED_LIST = re.compile(r"[\[{][^\[\]{},]*,[^\[\]{}]*[\]}]")


@dataclass(frozen=True)
class LabelSet:
    kind: str  # "classes", "multi_label" or "regression"
    names: tuple[str, ...] = ()  # none in regression
    positive: str | None = None  # of two classes, the one that F1 is about

    def __post_init__(self) -> None:
        if self.kind == "classes" and len(self.names) == 2 and self.positive is None:
            object.__setattr__(self, "positive", _named_positive(self.names) or self.names[1])

    @classmethod
    def of(cls, rows: Sequence[LabelledText], kind: str = "auto") -> "LabelSet":
        """The labels of a training file."""
        counts = Counter(row.label for row in rows if row.label)
        places = {row.label: row.place for row in reversed(rows) if row.label}  # where each first occurs
        if not counts:
            raise UserError("The training file has no labels. Name their column with --label_column.")
        if kind == "auto":
            kind = _kind(counts, places)
        if kind == "regression":
            _refuse_thousands(places)
            counts = Counter()
        elif kind == "multi_label":
            counts, places = _single_labels(counts, places)

        counts = _merge_spellings(counts, places)
        names = tuple(sorted(counts, key=_natural_order))
        if kind != "regression" and len(names) < 2:
            raise UserError(
                f"{rows[0].place}: training needs two labels or more, but the file has only {list(names)}. "
                "Add rows, or choose another --label_column."
            )
        binary = kind == "classes" and len(names) == 2
        positive = _named_positive(names) or min(names[::-1], key=counts.__getitem__) if binary else None
        labels = cls(kind, names, positive)
        log.info("Labels: %s", labels)
        return labels

    def __str__(self) -> str:
        if self.kind == "regression":
            return "numbers (regression)"
        what = "classes" if self.kind == "classes" else "labels, any number a row"
        positive = f"; F1 counts {self.positive} as positive" if self.positive else ""
        return f"{len(self.names)} {what} ({_listed(self.names)}){positive}"

    def parse(self, row: LabelledText) -> Label:
        """The row's class, set of labels or number."""
        try:
            return self._value(row.label or "")
        except ValueError as error:
            raise UserError(f"{row.place}: {error}. Correct it.") from None

    def usable(self, rows: Iterable[LabelledText], source: Source) -> list[LabelledText]:
        """The rows that have a value. The others go to `source.reject`."""
        kept = []
        for row in rows:
            try:
                self._value(row.label or "")
                kept.append(row)
            except ValueError as error:
                source.reject(row.place, str(error))
        return kept

    def _value(self, label: str) -> Label:
        if self.kind == "regression":
            if (number := to_number(label)) is None:
                raise ValueError(f"the label {label[:60]!r} is not a number, which regression needs")
            return number
        if self.kind == "classes":
            return self._name(label)
        parts = [label] if _key(label) in self._by_spelling else _parts(label, _separator([label]))
        return frozenset(map(self._name, parts))

    def _name(self, label: str) -> str:
        name = self._by_spelling.get(label) or self._by_spelling.get(_key(label))
        if name is None:
            raise ValueError(f"the label {label[:60]!r} is not among those of training ({_listed(self.names)})")
        return name

    @cached_property
    def _by_spelling(self) -> dict[str, str]:
        return {_key(name): name for name in self.names} | {name: name for name in self.names}


def without_missing(rows: list[LabelledText], source: Source) -> list[LabelledText]:
    """A word such as NA more often stands for a missing label than for a class. Among numbers, so do None and ?."""
    words = {label for label in {row.label or "" for row in rows} if to_number(label) is None}
    missing = set(filter(_MISSING.fullmatch, words))
    if words - missing <= {"None", "?"} and any(row.label not in words for row in rows):
        missing = words
    for row in rows:
        if row.label in missing:
            source.reject(row.place, f"no label, only {row.label} (if that is one, give --problem_type)")
    return [row for row in rows if row.label not in missing]


def _kind(counts: Counter[str], places: dict[str, str]) -> str:
    if any(_as_list(label) is not None or _UNQUOTED_LIST.fullmatch(label) for label in counts):
        return "multi_label"
    numbers = {label: number for label in counts if (number := to_number(label)) is not None}
    # Most, not all: a stray word among scores is then refused at its line, and does not make them classes.
    if 2 * sum(counts[label] for label in numbers) > counts.total():
        commas = [label for label in numbers if "," in label]
        if commas and len(numbers) == len(counts):
            raise UserError(f"{places[commas[0]]}: {commas[0]!r} could be one number or two labels. {_ASK}")
        if not commas and (decimals := [label for label, number in numbers.items() if not number.is_integer()]):
            if sum(counts[label] for label in decimals) <= min(3, counts.total() / _ENOUGH_ROWS) and len(numbers) <= 10:
                raise UserError(f"{places[decimals[0]]}: {decimals[0]} could be a score, or a mistyped class. {_ASK}")
            return "regression"

    separator = _separator(counts)
    parts = {label: set(map(_key, _parts(label, separator))) for label in counts}
    joined = [label for label in counts if len(parts[label]) > 1]
    uses = Counter(part for group in set(map(frozenset, parts.values())) for part in group)
    recurs = [uses[part] > 1 for part in set().union(*(parts[label] for label in joined))]
    if 2 * sum(recurs) > len(recurs):
        return "multi_label"
    if any(recurs) or (joined and separator == SEPARATORS[0]):  # a name may hold a comma, but seldom a bar
        raise UserError(f"{places[joined[0]]}: {joined[0][:60]!r} could be one class or several labels. {_ASK}")
    lone = [label for label in counts if counts[label] == 1]
    if counts.total() >= _ENOUGH_ROWS and 2 * len(lone) > counts.total():
        raise UserError(
            f"{places[lone[0]]}: most labels occur only once, as {lone[0][:60]!r} does. Write numbers without units, "
            "choose another --label_column, or pass --problem_type classes."
        )
    return "classes"


def _refuse_thousands(places: dict[str, str]) -> None:
    commas = [label for label in places if "," in label]
    if commas and all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", label) for label in commas):
        raise UserError(
            f"{places[commas[0]]}: the comma in {commas[0]!r} could mark decimals or thousands. "
            "Write the labels with a decimal point and no other mark."
        )


def _single_labels(counts: Counter[str], places: dict[str, str]) -> tuple[Counter[str], dict[str, str]]:
    """The counts and first places of whole cells, turned into those of the labels in them."""
    separator = _separator(counts)
    singles: Counter[str] = Counter()
    first: dict[str, str] = {}
    all_vectors, remedy = _are_vectors(counts), 'List the labels that apply, as in ["sport", "news"].'
    for label, count in counts.items():
        parts = _parts(label, separator)
        if all_vectors or (len(parts) > len(set(parts)) and set(map(_key, parts)) <= {"0", "1", "true", "false"}):
            raise UserError(f"{places[label]}: {label[:60]} looks like a switch for each label. {remedy}")
        if _as_list(label) is None and _UNQUOTED_LIST.fullmatch(label):
            raise UserError(f"{places[label]}: {label[:60]} looks like a list without its quotes. {remedy} {_ASK}")
        for part in parts:
            singles[part] += count
            first.setdefault(part, places[label])
    return singles, first


def _are_vectors(labels: Iterable[str]) -> bool:
    """Whether all are lists of one length, two or more, of numbers from 0 to 1."""
    lists = [_as_list(label) or () for label in labels]
    if len(set(map(len, lists))) != 1 or len(lists[0]) < 2:
        return False
    return all((number := to_number(item)) is not None and 0 <= number <= 1 for items in lists for item in items)


def _merge_spellings(counts: Counter[str], places: dict[str, str]) -> Counter[str]:
    """Counts each label under its commonest spelling."""
    spellings = defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings[_key(label)].append(label)
    merged: Counter[str] = Counter()
    for key, (usual, *others) in spellings.items():
        name = key if to_number(usual) is not None and not usual.isdecimal() else usual  # 1.0 is 1; 01 stays
        merged[name] = sum(counts[label] for label in spellings[key])
        for other in others:
            log.warning("%s: the label %r is read as %r", places[other], other, name)
    if lone := [usual for usual, *others in spellings.values() if counts[usual] == 1 and not others]:
        log.warning("Labels that occur only once: %s (the first at %s)", _listed(lone), places[lone[0]])
    return merged


@lru_cache(maxsize=65536)
def _key(label: str) -> str:
    """What the spellings of one label share, whatever their case, width, spacing or final full stop."""
    number = None if "," in label else to_number(label)
    if number is not None and number.is_integer() and abs(number) < 2**53:
        return str(int(number))
    visible = "".join(character for character in label if unicodedata.category(character) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", visible).casefold().split()).rstrip(".。") or label


@lru_cache(maxsize=65536)
def _as_list(label: str) -> tuple[str, ...] | None:
    """The items of a JSON list, or of a list, set or NumPy array as Python prints it."""
    if label == "set()":
        return ()
    if label[:1] + label[-1:] not in ("[]", "{}"):
        return None
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(items := json.loads(label), list) and all(isinstance(item, str | int | float) for item in items):
            return tuple(map(str, items))
    with contextlib.suppress(ValueError, SyntaxError):
        if not _PRINTED_ITEM.sub("", label[1:-1]).strip(", \n"):
            return tuple(str(ast.literal_eval(item)) for item in _PRINTED_ITEM.findall(label[1:-1]))
    return None


def _separator(labels: Iterable[str]) -> str:
    cells = "\n".join(label for label in labels if _as_list(label) is None)
    return next((separator for separator in SEPARATORS if re.search(separator, cells)), SEPARATORS[0])


def _parts(label: str, separator: str) -> list[str]:
    items = _as_list(label)
    return [part.strip() for part in (re.split(separator, label) if items is None else items) if part.strip()]


def _named_positive(names: Sequence[str]) -> str | None:
    positive = [name for name in names if POSITIVE.fullmatch(_key(name))]
    not_negative = [name for name in names if not NEGATIVE.fullmatch(_key(name))]
    return next((found[0] for found in (positive, not_negative) if len(found) == 1), None)


def _natural_order(name: str) -> tuple[bool, float, str]:
    """Numbers by value, then words, with "class2" before "class10"."""
    number = to_number(name)
    return number is None, number or 0, re.sub(r"\d+", lambda digits: digits[0].zfill(20), _key(name))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(name[:60] for name in names[:20]) + (", ..." if len(names) > 20 else "")
