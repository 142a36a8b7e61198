import pytest

from src.data.files import Source
from src.data.labelled import LabelledText
from src.data.labels import LabelSet, without_missing
from src.errors import UserError


def rows(*labels):
    return [LabelledText(("text",), label, f"f:{line}") for line, label in enumerate(labels, 1)]


@pytest.mark.parametrize(
    ("labels", "kind", "names", "first"),
    [
        (["1.0", "10", "2", "1", "-1"], "classes", ["-1", "1", "2", "10"], "1"),
        (["c10", "c2", "B"], "classes", ["B", "c2", "c10"], "c10"),
        (["Pos", "pos", "neg", "pos", "ｐｏｓ."], "classes", ["neg", "pos"], "pos"),
        (["Health, Beauty", "Cars"], "classes", ["Cars", "Health, Beauty"], "Health, Beauty"),
        (["2.5", "1", "3e-1"], "regression", [], 2.5),
        (['["b", "a"]', "[]", "['c']"], "multi_label", ["a", "b", "c"], {"a", "b"}),
        (["a|b, c", "a", "b, c"], "multi_label", ["a", "b, c"], {"a", "b, c"}),
        (["a; b", "b;c", "a"], "multi_label", ["a", "b", "c"], {"a", "b"}),
        (["['a' 'b c']", "['a']", '["it\'s"\n "a"]'], "multi_label", ["a", "b c", "it's"], {"a", "b c"}),
        (["[ 8 20]", "[8]"], "multi_label", ["8", "20"], {"8", "20"}),
        (["{'a', 'b'}", "set()"], "multi_label", ["a", "b"], {"a", "b"}),
        (["[18-25]", "[deleted]"], "classes", ["[18-25]", "[deleted]"], "[18-25]"),
        (["pos\u200b", "pos", "pos", "neg"], "classes", ["neg", "pos"], "pos"),
        (["1,2", "2,3,1", "3"], "multi_label", ["1", "2", "3"], {"1", "2"}),
    ],
)
def test_kind_names_and_values(labels, kind, names, first):
    found = LabelSet.of(rows(*labels))
    assert (found.kind, list(found.names)) == (kind, names)
    saved = LabelSet(kind, tuple(names), found.positive)
    assert saved == found == LabelSet.of(rows(*reversed(labels)))
    assert saved.parse(rows(*labels)[0]) == first


@pytest.mark.parametrize(
    "labels",
    [["1,5", "2"], ["a|b", "c|d"], ["sport;golf", "sport;polo", "news"], ["0.5", *"01" * 10], ["[a, b]", "[a]"]],
)
def test_ambiguous_labels_name_the_flag(labels):
    with pytest.raises(UserError, match=r"f:1: .*--problem_type classes\|multi_label\|regression"):
        LabelSet.of(rows(*labels))


def test_the_flag_settles_the_kind():
    both = rows("1,5", "2")
    values = [LabelSet.of(both, kind).parse(both[0]) for kind in ("classes", "multi_label", "regression")]
    assert values == ["1,5", {"1", "5"}, 1.5]


@pytest.mark.parametrize(
    ("labels", "kind", "cause"),
    [
        (["a", "A"], "auto", "two labels or more"),
        (["[0, 1, 0]", "[1, 1, 0]"], "auto", "a switch for each label"),
        (["[0, 1]", "[1, 0]"], "auto", "a switch for each label"),
        (["[0.2, 0.8]", "[0.7, 0.3]"], "auto", "a switch for each label"),
        ([f"{number}.5%" for number in range(20)], "auto", "without units"),
        (["1,200", "900"], "regression", "decimals or thousands"),
    ],
)
def test_labels_that_would_train_nonsense_are_refused(labels, kind, cause):
    with pytest.raises(UserError, match=cause):
        LabelSet.of(rows(*labels), kind)


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "1", "0"],
        ["Yes", "Yes", "No"],
        ["toxic", "toxic", "non-toxic"],
        ["ham", "spam", "spam"],
        ["good", "good", "bad"],
    ],
)
def test_the_positive_class_goes_by_name_or_else_rarity(labels):
    assert LabelSet.of(rows(*labels)).positive == labels[0]


def test_merged_spellings_are_reported(caplog):
    LabelSet.of(rows("pos", "pos", "Pos", "neg", "neg"))
    assert "f:3: the label 'Pos' is read as 'pos'" in caplog.text


@pytest.mark.parametrize("labels", [["a", "b"], ["a|b", "a", "b"], ["0.5", "1"]])
def test_an_unknown_label_is_named_or_skipped(labels):
    found, later = LabelSet.of(rows(*labels)), rows(labels[0], "inf")
    with pytest.raises(UserError, match="f:2: the label 'inf'"):
        found.parse(later[1])
    source = Source("f", skip_bad_rows=True)
    assert found.usable(later, source) == later[:1]
    assert len(source.skipped) == 1


@pytest.mark.parametrize(
    ("labels", "kept"),
    [("1 0 NA", 2), ("pos neg N/A <NA> NULL \\N", 2), ("1 0 None ?", 2), ("Low High None", 3), ("None ?", 2)],
)
def test_marks_for_a_missing_label_are_no_classes(labels, kept):
    given, source = rows(*labels.split()), Source("f", skip_bad_rows=True)
    assert without_missing(given, source) == given[:kept]
    assert len(source.skipped) == len(given) - kept
