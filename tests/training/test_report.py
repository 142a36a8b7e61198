import re
from collections import Counter
from html.parser import HTMLParser
from itertools import pairwise

import pytest

from src.training import chart
from src.training.evaluation import Evaluation, LabelScore, Mistake
from src.training.report import MAX_MATRIX_LABELS, OPEN_NOTES, render_report


class Page(HTMLParser):
    """A rendered report as a parser sees it; every use checks that its tags nest."""

    def __init__(self, title="Run", settings=None, metrics=None, losses=(), evaluation=None, notes=()):
        super().__init__()
        self.source = render_report(title, settings or {}, metrics or {}, losses, evaluation, notes)
        self.elements, self.open = [], []
        self.feed(self.source)
        assert not self.open

    def handle_starttag(self, tag, attrs):
        self.elements.append({"tag": tag, "text": "", **dict(attrs)})
        if tag != "meta":
            self.open.append(self.elements[-1])

    def handle_endtag(self, tag):
        assert self.open.pop()["tag"] == tag

    def handle_data(self, data):
        for element in self.open:
            element["text"] += data

    def all(self, tag, key="text"):
        return [element[key] for element in self.elements if element["tag"] == tag and key in element]

    def lines(self):
        return [[tuple(map(float, p.split(","))) for p in s.split()] for s in self.all("polyline", "points")]


def confused(labels):
    confusion = Counter({(label, label): 100 for label in labels})
    confusion.update({(a, b): i + 1 for i, (a, b) in enumerate(pairwise(labels))})
    return Evaluation({}, confusion=confusion)


def test_empty_sections_are_left_out():
    assert Page().all("h2") == []
    assert Page(losses=[], evaluation=Evaluation({}, confusion=Counter({("a", "b"): 0}))).all("h2") == []
    assert Page(metrics={"steps": 3}, losses=[1.0]).all("h2") == ["Results", "Training loss"]


def test_metrics_are_named_and_unknown_ones_kept():
    page = Page(metrics={"train_tokens": 1234567, "f1": 79.016, "threshold": -1.5})
    shown = dict(zip(page.all("dt"), page.all("dd")))
    assert shown == {"F1": "79.02%", "threshold": "-1.5", "Tokens trained on": "1,234,567"}


@pytest.mark.parametrize("labels", [2, MAX_MATRIX_LABELS + 1])
def test_users_text_stays_text(labels):
    def page(text):
        evaluation = confused([f"{text}{i}" for i in range(labels)])
        evaluation.by_label = [LabelScore(text, 1, 2, 3, 4)]
        evaluation.mistakes = [Mistake(text * 200, text, text, 0.5)]
        return Page(text, {text: [text]}, {text: 1.0}, [1.0], evaluation, [text] * 20)

    markup = "\"' onclick=\"x\"></title><script>alert('好')</script>&amp;{0}"
    marked, plain = page(markup), page("plain")
    assert [(e["tag"], *e) for e in marked.elements] == [(e["tag"], *e) for e in plain.elements]
    assert all(markup in marked.all(tag) for tag in ["title", "h1", "dt", "li", "td"])
    assert not re.search(r"<script|<link|src=|href=|url\(|@import", plain.source)


def test_lone_surrogates_can_be_written():
    assert b"a\\udcff" in Page(settings={"train_file": "a\udcff"}).source.encode("utf-8")


def test_long_notes_fold_and_none_is_lost():
    notes = [f"row {i} skipped" for i in range(100)]
    assert Page(notes=notes[:OPEN_NOTES]).all("details") == []
    assert Page(notes=notes).all("li") == notes
    assert Page(notes=notes).all("summary") == [f"{100 - OPEN_NOTES} more"]


@pytest.mark.parametrize(
    "losses",
    [[2.5], [0.0] * 30, [-1.0, -3.0], [1e-9, 2e-9], [1e30, 1.0], [0.7] * 401],
)
def test_curve_stays_inside_its_axes(losses):
    lines = Page(losses=losses).lines()
    assert lines
    for line in lines:
        assert all(chart.LEFT <= x <= chart.RIGHT and chart.TOP <= y <= chart.BOTTOM for x, y in line)


def test_one_loss_is_a_dot_at_update_one():
    page = Page(losses=[3.0])
    assert (page.all("circle", "cx"), page.all("circle", "cy")) == ([f"{chart.RIGHT}.0"], [f"{chart.TOP}.0"])


def test_a_million_losses_make_a_small_page():
    page = Page(losses=[2 - i / 1e6 for i in range(1_000_000)])
    raw, trend = page.lines()
    assert len(raw) == len(trend) == chart.MAX_POINTS
    assert [y for _, y in trend] == sorted(y for _, y in trend)  # y grows downwards
    assert "1,000,000" in page.all("text")
    assert len(page.source) < 30_000


def test_matrix_rows_are_expected_labels():
    page = Page(evaluation=confused(["a", "b"]))
    assert page.all("td") == ["", "100", "1", "", "100"]
    assert "a → b: 1 of 101" in page.all("td", "title")


def test_many_labels_turn_the_matrix_into_a_list():
    labels = [f"L{i}" for i in range(MAX_MATRIX_LABELS + 1)]
    assert len(Page(evaluation=confused(labels[:-1])).all("tr")) == MAX_MATRIX_LABELS + 1
    assert Page(evaluation=confused(labels)).all("td")[:3] == [*labels[-2:], str(MAX_MATRIX_LABELS)]


def test_the_fifty_heaviest_mistakes_come_in_order():
    mistakes = [Mistake(f"text {i}", "a", "", i / 100) for i in range(80)]
    cells = Page(evaluation=Evaluation({}, mistakes=mistakes)).all("td")
    assert cells[::4] == [f"text {i}" for i in range(79, 29, -1)]
    assert cells[:4] == ["text 79", "a", "none", "0.790"]


def test_a_huge_text_is_cut_and_says_so():
    page = Page(evaluation=Evaluation({}, mistakes=[Mistake("字" * 1_000_000, "a", "b", 1.0)]))
    assert "995,000 more characters" in page.all("details")[0]
    assert len(page.source) < 20_000
