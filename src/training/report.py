"""A run as one HTML page that needs no scripts, no network and no other file."""

import heapq
import html
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from .chart import loss_chart
from .evaluation import Evaluation, LabelScore, Mistake

MAX_MISTAKES = 50
MAX_MATRIX_LABELS = 50  # more do not fit a screen
MAX_CONFUSIONS = 30  # rows of the list that then replaces the matrix
OPEN_NOTES = 8  # the rest are folded
OPEN_CHARS = 400  # likewise, of a mistake's text
MAX_CHARS = 5000  # fifty whole books would make the page too heavy to open

# Key of metrics.json: its name on the page, and its format. Unknown keys join the scores as they are.
SCORES = {
    "accuracy": ("Accuracy", "{:.2f}%"),
    "f1": ("F1", "{:.2f}%"),
    "macro_f1": ("Macro F1", "{:.2f}%"),
    "precision": ("Precision", "{:.2f}%"),
    "recall": ("Recall", "{:.2f}%"),
    "mcc": ("Matthews × 100", "{:.2f}"),
    "pearson": ("Pearson × 100", "{:.2f}"),
    "spearman": ("Spearman × 100", "{:.2f}"),
    "exact_match": ("Exact match", "{:.2f}%"),
    "mlm_accuracy": ("Masked-LM accuracy", "{:.2f}%"),
    "nsp_accuracy": ("Next-sentence accuracy", "{:.2f}%"),
    "mlm_loss": ("Masked-LM loss", "{:.3f}"),
}
COUNTS = {
    "steps": ("Updates", "{:,.0f}"),
    "train_tokens": ("Tokens trained on", "{:,.0f}"),
    "train_seconds": ("Training time", "{:,.1f} s"),
    "eval_examples": ("Examples evaluated", "{:,.0f}"),
    "eval_seconds": ("Evaluation time", "{:,.1f} s"),
}


def render_report(
    title: str,
    settings: Mapping[str, object],
    metrics: Mapping[str, float],
    losses: Sequence[float],
    evaluation: Evaluation | None,
    notes: Sequence[str],
) -> str:
    """The page, to be written as UTF-8. `losses[i]` belongs to update i + 1. Empty sections are left out."""
    evaluation = evaluation or Evaluation({})
    sections = {
        "Results": _metrics(metrics),
        "Notes": _notes(notes),
        "Training loss": loss_chart(losses),
        "Scores by label": _by_label(evaluation.by_label),
        "Confusions": _confusions(+evaluation.confusion),  # + drops counts of zero
        "Worst mistakes": _mistakes(evaluation.mistakes),
        "Settings": _table("settings", ["Setting", "Value"], [map(_text, row) for row in settings.items()]),
    }
    body = "\n".join(f"<section><h2>{name}</h2>\n{part}</section>" for name, part in sections.items() if part)
    style = Path(__file__).with_name("report.css").read_text(encoding="utf-8")
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{_text(title)}</title>\n<style>\n{style}</style></head>\n"
        f"<body><h1>{_text(title)}</h1>\n{body}\n</body></html>\n"
    )


def _text(value: object) -> str:
    """Users' text, safe in elements and attributes. JSON and paths can hold surrogates that UTF-8 cannot."""
    return html.escape(str(value).encode("utf-8", "backslashreplace").decode("utf-8"))


def _table(kind: str, header: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    """Cells are HTML already."""
    if not rows:
        return ""
    head = "".join(f"<th>{name}</th>" for name in header)
    body = "\n".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="scroll"><table class="{kind}"><tr>{head}</tr>\n{body}</table></div>'


def _metrics(metrics: Mapping[str, float]) -> str:
    others = {key: (key, "{:,.6g}") for key in metrics if key not in SCORES and key not in COUNTS}
    lists = []
    for kind, known in [("scores", SCORES | others), ("counts", COUNTS)]:
        items = [
            f"<div><dt>{_text(name)}</dt><dd>{form.format(metrics[key])}</dd></div>"
            for key, (name, form) in known.items()
            if key in metrics
        ]
        if items:
            lists.append(f'<dl class="{kind}">{"".join(items)}</dl>')
    return "\n".join(lists)


def _notes(notes: Sequence[str]) -> str:
    items = [f"<li>{_text(note)}</li>" for note in notes]
    shown = f"<ul>{''.join(items[:OPEN_NOTES])}</ul>" if items else ""
    if rest := items[OPEN_NOTES:]:
        shown += f"<details><summary>{len(rest):,} more</summary><ul>{''.join(rest)}</ul></details>"
    return shown


def _by_label(scores: Sequence[LabelScore]) -> str:
    rows = [
        [
            _text(score.label),
            *(f"{percent:.2f}" for percent in (score.precision, score.recall, score.f1)),
            f'<div class="bar"><div style="width:{score.f1:.0f}%"></div></div>',
            f"{score.support:,}",
        ]
        for score in scores
    ]
    return _table("labels", ["Label", "Precision", "Recall", "F1", "", "Support"], rows)


def _confusions(confusion: Counter[tuple[str, str]]) -> str:
    labels = sorted({label for pair in confusion for label in pair})
    if len(labels) <= MAX_MATRIX_LABELS:
        return _matrix(confusion, labels) if labels else ""
    wrong = Counter({pair: count for pair, count in confusion.items() if pair[0] != pair[1]})
    rows = [[*map(_text, pair), f"{count:,}"] for pair, count in wrong.most_common(MAX_CONFUSIONS)]
    table = _table("pairs", ["Expected", "Predicted", "Count"], rows)
    return table and (
        f"<p>The commonest confusions among {len(labels):,} labels. "
        f"A matrix is drawn for up to {MAX_MATRIX_LABELS} labels.</p>{table}"
    )


def _matrix(confusion: Counter[tuple[str, str]], labels: Sequence[str]) -> str:
    def heading(label: str, scope: str) -> str:
        return f'<th scope="{scope}" title="{_text(label)}"><span>{_text(label)}</span></th>'

    def cell(expected: str, predicted: str, total: int) -> str:
        if not (count := confusion[expected, predicted]):
            return "<td></td>"
        colour = "right" if expected == predicted else "wrong"
        # The root keeps rare confusions visible; the cap keeps the digits legible.
        shade = f"background:rgb(var(--{colour})/{0.05 + 0.55 * (count / total) ** 0.5:.2f})"
        hint = _text(f"{expected} → {predicted}: {count:,} of {total:,}")
        return f'<td style="{shade}" title="{hint}">{count}</td>'

    rows = ["<td></td>" + "".join(heading(label, "col") for label in labels)]
    for expected in labels:
        total = sum(confusion[expected, predicted] for predicted in labels)
        rows.append(heading(expected, "row") + "".join(cell(expected, label, total) for label in labels))
    # Column headings turn sideways once they no longer fit across the page.
    turned = " turned" if len(labels) * max(6, *map(len, labels)) > 80 else ""
    dense = " dense" if len(labels) > 20 else ""
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    return (
        "<p>Rows are expected labels, columns are predicted ones. Shading shows the share of the row.</p>"
        f'<div class="scroll"><table class="matrix{turned}{dense}">{body}</table></div>'
    )


def _mistakes(mistakes: Sequence[Mistake]) -> str:
    worst = heapq.nlargest(MAX_MISTAKES, mistakes, key=lambda mistake: mistake.weight)
    rows = [[*map(_folded, (m.text, m.expected, m.predicted)), f"{m.weight:.3f}"] for m in worst]
    table = _table("mistakes", ["Text", "Expected", "Predicted", "Weight"], rows)
    return table and (
        f"<p>{len(worst)} of {len(mistakes):,}, by weight: the model's confidence in its wrong answer, "
        f"or in regression the size of the error.</p>{table}"
    )


def _folded(text: str) -> str:
    if len(text) <= OPEN_CHARS:
        return _text(text) or '<span class="none">none</span>'
    cut = f" … ({len(text) - MAX_CHARS:,} more characters)" if len(text) > MAX_CHARS else ""
    rest = _text(text[OPEN_CHARS:MAX_CHARS])
    return f"{_text(text[:OPEN_CHARS])}<details><summary>more</summary>{rest}{cut}</details>"
