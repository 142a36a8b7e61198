"""Classification files as texts with their labels."""

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..config import SWITCHES
from ..errors import UserError
from .cells import name_key
from .columns import KNOWN_NAMES, Columns, by_names, choose_columns, find_columns
from .files import HALF_CHARACTER, Source
from .tables import Nested, Row, Table, read_table, recurs, to_number

log = logging.getLogger(__name__)

_TOTALS = re.compile(r"((grand )?totals?|sum|count|average|mean|合计|总计|平均值?)[:：]?", re.IGNORECASE)
_MOST_TOTALS = 3
# What pandas and spreadsheets leave where a value is missing.
_NO_LABEL = re.compile(r"|nan|NaN|#N/A|#NAME\?|#(DIV/0|VALUE|REF|NUM|NULL)!")


class LabelledText(NamedTuple):
    texts: tuple[str, ...]  # one or two
    label: str | None  # as written, stripped
    place: str


def read_labelled(
    source: Source,
    text_columns: Sequence[str] = (),
    label_column: str = "",
    *,
    need_labels: bool = True,
    like: Columns | None = None,
    flags_are_like: bool = False,
) -> tuple[list[LabelledText], Columns]:
    """Every row of the source, and the columns taken from its first file.

    `like` is what the training file used. With `flags_are_like` the flags describe that file, so its columns' names
    come before their numbers. Without `need_labels`, every row is kept, even an empty one.
    """
    if len(text_columns) > 2:
        raise UserError(f"--text_columns {','.join(text_columns)}: name one column, or two for a pair.")
    if not need_labels:
        source = source.without_skipping()
    asked = Columns(tuple(text_columns), label_column or None)
    rows: list[LabelledText] = []
    first: Columns | None = None
    for path in source.paths():
        model = like or first
        label = label_column or (model and model.label) or ""
        given = [*text_columns, label, *label.split(","), *(model.texts if model else ())]
        names = KNOWN_NAMES | {name_key(name) for name in given if name and not name.isdecimal()}
        # A small file gives little to guess from, so it has no header if the training file had none.
        headless = model is not None and all(map(str.isdecimal, model.texts))
        one_text = len(model.texts if model else text_columns) < 2
        plain = one_text and not need_labels
        table = read_table(source, path, names, guess_header=not headless, may_be_plain=plain)
        if not table.rows:
            log.warning("%s has no rows", path)
            continue
        if need_labels:
            table = _with_switches_joined(source, table, label)
        own = by_names(table, asked, model) if model and (flags_are_like or not like) else asked
        columns = choose_columns(table, own, model, need_labels)
        first = first or columns
        found = _rows(source, table, columns, need_labels)
        if need_labels and not like and _starts_with_header(found, columns):
            cause = "its label is like no other, so it may be a header (if so, give its names as --text_columns)"
            source.reject(found.pop(0).place, cause)
        taken = f", label from column {columns.label}" if need_labels else ""
        log.info("%s: %d rows, text from column %s%s", path, len(found), " and ".join(columns.texts), taken)
        rows += found
    if need_labels:
        rows = _without_undecided(rows)
    if not rows or first is None:
        raise UserError(f"{source.pattern}: there are no rows of data. Check the file.")
    return rows, first


def _with_switches_joined(source: Source, table: Table, label: str) -> Table:
    """If `label` lists a 0/1 column for each label, adds a column of that name with the labels that are on."""
    switches = () if find_columns(table, [label]) else find_columns(table, label.split(","))
    if not switches:
        return table
    rows, unused = [], set(switches)
    for place, cells in table.rows:
        states = {name: _switch(cells.get(name, "")) for name in switches}
        if unclear := [name for name, state in states.items() if state is None]:
            if any(cells.values()):
                source.reject(place, f"column {unclear[0]} must hold 0 or 1, not {cells.get(unclear[0], '')!r}")
        else:
            on = [name for name in switches if states[name]]
            unused.difference_update(on)
            rows.append(Row(place, cells | {label: json.dumps(on)}))
    # The others keep their numbers, and no switch can be taken for a text.
    header = (f"{name} (a label)" if name in switches else name for name in table.header)
    for name in unused:
        log.warning("%s: no row has the label %s", table.path, name)
    return Table(table.path, (*header, label), rows)


def _switch(cell: str) -> bool | None:
    number = to_number(cell)
    return SWITCHES.get(cell.lower() if number is None else f"{number:g}")


def _rows(source: Source, table: Table, columns: Columns, need_labels: bool) -> list[LabelledText]:
    rows = []
    for place, cells in table.rows:
        if need_labels and not any(cells.values()):
            continue  # a spreadsheet's empty row
        texts = tuple(cells.get(name, "") for name in columns.texts)
        label = cells.get(columns.label, "") if columns.label else ""
        has_label = not _NO_LABEL.fullmatch(label)
        if any(isinstance(text, Nested) for text in texts):
            source.reject(place, "the text must be a string, not a JSON list or object")
        elif HALF_CHARACTER.search("".join(texts) + label):
            source.reject(place, "a \\u escape spells only half of a character")
        elif need_labels and not all(texts):
            source.reject(place, f"no text in column {columns.texts[texts.index('')]}")
        elif need_labels and not has_label:
            source.reject(place, f"no label in column {columns.label}" + (f", only {label}" if label else ""))
        else:
            rows.append(LabelledText(texts, str(label) if has_label else None, place))
    for row in _last_totals(rows) if need_labels else []:
        source.reject(row.place, "this looks like a row of totals, not an example")
        rows.remove(row)
    if empty := [row.place for row in rows if not all(row.texts)]:
        log.warning("%d rows have an empty text, the first at %s", len(empty), empty[0])
    return rows


def _starts_with_header(rows: list[LabelledText], columns: Columns) -> bool:
    """Whether a header that was not recognised, such as a survey's questions, stands above a few classes."""
    if len(rows) < 20 or to_number(label := rows[0].label or "") is not None:
        return False
    if not (columns.texts[0].isdecimal() or name_key(rows[0].texts[0]) in KNOWN_NAMES):
        return False
    below = Counter(row.label or "" for row in rows[1:])
    return min(below.values()) > 2 and not recurs(label, list(below))


def _last_totals(rows: list[LabelledText]) -> list[LabelledText]:
    """The last few rows whose text is a word such as "Total", and whose label sums up those above them."""
    end = len(rows)
    while end and len(rows) - end < _MOST_TOTALS and _TOTALS.fullmatch(rows[end - 1].texts[0]):
        end -= 1
    return [row for row in rows[end:] if _sums_up(row, rows[:end])]


def _sums_up(last: LabelledText, others: list[LabelledText]) -> bool:
    """Whether its label, which no other row has, is their sum, count or mean."""
    value = to_number(last.label or "")
    if value is None or any(row.label == last.label for row in others):
        return False
    total = sum(to_number(row.label or "") or 0 for row in others)
    return any(math.isclose(value, x, rel_tol=0.02) for x in (total, len(others), total / max(len(others), 1)))


def _without_undecided(rows: list[LabelledText]) -> list[LabelledText]:
    """SNLI and MNLI write "-" where their annotators found no majority. Elsewhere it may be a class."""
    labels = {row.label for row in rows}
    if "-" not in labels or not labels <= {"-", "entailment", "neutral", "contradiction"}:
        return rows
    undecided = [row.place for row in rows if row.label == "-"]
    log.warning('Left out %d rows labelled "-" (no agreed label), the first at %s', len(undecided), undecided[0])
    return [row for row in rows if row.label != "-"]
