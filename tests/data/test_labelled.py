import pytest

from src.data.columns import Columns
from src.data.files import Source
from src.data.labelled import read_labelled
from src.data.labels import LabelSet
from src.errors import UserError

PAIR = ("sentence1", "sentence2")
QNLI = Columns(("question", "sentence"), "label")
NLI = Columns(PAIR, "gold_label")
SETS = {  # file pattern: the columns of its first file, and the rows in each
    "glue/CoLA/{}.tsv": (Columns(("4",), "2"), {"train": 8551, "dev": 1043, "test": 1063}),
    "glue/MRPC/{}.tsv": (
        Columns(("#1 String", "#2 String"), "Quality"),
        {"train": 3668, "dev": 408, "test": 1725},
    ),
    "glue/RTE/{}.tsv": (Columns(PAIR, "label"), {"train": 2490, "dev": 277, "test": 3000}),
    "glue/STS-B/{}.tsv": (Columns(PAIR, "score"), {"train": 5749, "dev": 1500, "test": 1379}),
    "glue/SST-2/{}.tsv": (Columns(("sentence",), "label"), {"train": 67349, "dev": 872, "test": 1821}),
    "glue/QNLI/{}.tsv": (QNLI, {"dev": 5463}),
    "glue_heads/QNLI/{}.tsv": (QNLI, {"train": 5, "dev": 5, "test": 5463}),
    "glue_heads/MNLI/{}.tsv": (
        NLI,
        {"train": 6, "dev_matched": 11, "dev_mismatched": 5, "test_matched": 5, "test_mismatched": 5},
    ),
    "glue_heads/QQP/{}.tsv": (
        Columns(("question1", "question2"), "is_duplicate"),
        {"train": 9, "dev": 9, "test": 9},
    ),
    "snli_heads/snli_1.0_{}": (
        NLI,
        dict.fromkeys(["train.jsonl", "dev.jsonl", "test.jsonl", "dev.txt", "test.txt"], 10),
    ),
    "tnews/{}.json": (Columns(("sentence",), "label"), {"train": 11999, "dev": 10000}),
}
ONE_TEXT = Columns(("review",), "stars")


@pytest.fixture
def read(tmp_path):
    def read(content, *flags, name="data.csv", skip=False, **options):
        (tmp_path / name).write_bytes(content.encode())
        return read_labelled(Source(str(tmp_path / name), skip_bad_rows=skip), *flags, **options)

    return read


@pytest.mark.parametrize("pattern", SETS)
def test_every_row_of_the_public_sets(data, pattern):
    want, counts = SETS[pattern]
    like = None
    for split, count in counts.items():
        source = Source(str(data / pattern.format(split)))
        rows, columns = read_labelled(source, need_labels=not split.startswith("test"), like=like)
        assert len(rows) == count
        if split.startswith("test"):
            assert columns.texts == (("sentence",) if "CoLA" in pattern else want.texts)
        else:
            assert columns == want
        if like is None:
            like = columns
            assert LabelSet.of(rows).kind == ("regression" if "STS-B" in pattern else "classes")


def test_qqp_without_a_header_has_one_ragged_row(data):
    path = str(data / "glue_heads/QQP/train_sample_noheader.tsv")
    with pytest.raises(UserError, match="tsv:1: the table has 6 columns, but this row has 5"):
        read_labelled(Source(path))
    rows, columns = read_labelled(Source(path, skip_bad_rows=True))
    assert (len(rows), columns) == (23496, Columns(("4", "5"), "6"))


@pytest.mark.parametrize(
    ("content", "texts", "label"),
    [
        ("Klasse;Satz\ngut;Sehr fein, danke\nmies;Nie wieder\ngut;Gerne wieder", ("Satz",), "Klasse"),
        ("1\t很好看的电影\n0\t太难看了\n1\t值得一看", ("2",), "1"),
        ("good,pos\nbad,neg\nfine,pos\npoor,neg", ("1",), "2"),
        (",Text ,LABEL\n0,a b,x\n1,c d,y", ("Text",), "LABEL"),
        ("id,author,review,stars\n1,Ann Lee,so good,5\n2,Bo Li,so bad,1", ("review",), "stars"),
        ("a cat\ta pet\t4.5\na dog\ta car\t0.5", ("1", "2"), "3"),
    ],
)
def test_columns_are_found(read, content, texts, label):
    assert read(content)[1] == Columns(texts, label)


def test_an_ambiguous_file_lists_its_columns_and_flags_settle_it(read):
    content = "title,story,topic,region\nA b,C d e,x,n\nF g,H i j,y,s\nK l,M n o,x,s\nP q,R s t,y,n"
    with pytest.raises(UserError, match=r"title \('A b'\), story .*--text_columns and --label_column"):
        read(content)
    assert read(content, ["Title", "2"], "topic")[1] == Columns(("title", "story"), "topic")
    with pytest.raises(UserError, match="no such column: --label_column topik"):
        read(content, ["title"], "topik")


def test_a_small_file_is_read_like_the_training_file(read):
    rows, _ = read("Great,pos\nNot so good,neg\nReally very bad,neg", like=Columns(("1",), "2"))
    assert [row.label for row in rows] == ["pos", "neg", "neg"]
    assert read("text,review,stars\nno,yes,1", like=ONE_TEXT)[1] == ONE_TEXT
    with pytest.raises(UserError, match="takes a pair of texts"):
        read("text,label\na,1", like=NLI)


@pytest.mark.parametrize(("row", "cause"), [(",1", "no text"), ("b,", "no label"), ("b,#N/A", "no label")])
def test_an_incomplete_row_is_named_or_skipped(read, row, cause):
    content = f"text,label\na,0\n{row}\n,\n"
    with pytest.raises(UserError, match=f"data.csv:3: {cause}"):
        read(content)
    assert len(read(content, skip=True)[0]) == 1


@pytest.mark.parametrize("text", ['["a"]', '"\\ud83d"'])
def test_json_that_is_not_text_is_refused(read, text):
    with pytest.raises(UserError, match="jsonl:1: "):
        read(f'{{"text": {text}, "label": 1}}', name="data.jsonl")


def test_a_dash_is_left_out_only_among_entailment_labels(read, caplog):
    assert len(read("text,label\na,neutral\nb,-\nc,entailment")[0]) == 2
    assert "Left out 1 rows" in caplog.text
    assert len(read("text,label\na,+\nb,-")[0]) == 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Well, yes\n\nNo, never\n"),
        ("a.csv", "text\nWell, yes\n\nNo, never\n"),
        ("a.csv", 'review\n"Well, yes"\n""\n"No, never"\n'),
        ("a.csv", '"Well, yes"\n\n"No, never"\n'),
        ("a.csv", 'Reviews\n\ntext\n"Well, yes"\n\n"No, never"\n'),
        ("a.csv", 'text,\n"Well, yes",\n,\n"No, never",\n'),
        ("a.csv", "Well, yes\n\nNo, never\n"),
        ("a.csv", 'id,review\n1,"Well, yes"\n2,\n3,"No, never"\n'),
        ("a.tsv", "review\tstars\nWell, yes\t\n\t\nNo, never\t1\n"),
        ("a.jsonl", '{"text": "Well, yes"}\n{"text": null}\n{"text": "No, never"}\n'),
    ],
)
def test_prediction_keeps_every_row(read, name, content):
    rows, _ = read(content, ["review"], "stars", name=name, need_labels=False, like=ONE_TEXT)
    assert [row.texts for row in rows] == [("Well, yes",), ("",), ("No, never",)]


def test_a_single_column_may_have_cells_of_several_lines(read):
    rows, _ = read('text\n"Well,\nyes"\nNo\n', need_labels=False)
    assert [row.texts for row in rows] == [("Well,\nyes",), ("No",)]


def test_prediction_never_skips_a_row(read):
    with pytest.raises(UserError, match=r"csv:2: .*never skipped"):
        read("id,text\n1,a, b\n", need_labels=False, skip=True)


@pytest.mark.parametrize("content", ["", "text,label\n", "text,label\n,\n"])
def test_a_file_without_rows_is_refused(read, content):
    with pytest.raises(UserError, match="no rows"):
        read(content)


def test_labels_may_have_a_column_each(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("id,remark,Rude,spam\n1,go away now,1,0\n,,,\n2,buy this you fool,TRUE,1.0\n3,nice day,0,0\n")
    with pytest.raises(UserError, match="--label_column a,b,c"):
        read_labelled(Source(str(path)))
    rows, columns = read_labelled(Source(str(path)), label_column="rude, spam")
    assert [(*row.texts, row.label) for row in rows] == [
        ("go away now", '["Rude"]'),
        ("buy this you fool", '["Rude", "spam"]'),
        ("nice day", "[]"),
    ]
    assert read_labelled(Source(str(path)), like=columns)[0] == rows
    path.write_text("sentence,question,spam\nwhere is it,1,0\nbuy it now,0,1\n")
    assert read_labelled(Source(str(path)), label_column="question,spam")[1].texts == ("sentence",)
    path.write_text("remark,Rude,spam\ngo away now,1,2\n")
    with pytest.raises(UserError, match="column spam must hold 0 or 1"):
        read_labelled(Source(str(path)), label_column="rude,spam")


def test_a_row_of_totals_is_no_example(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("text,score\ngood film,4.5\nbad film,1.5\nTotal,6\n")
    with pytest.raises(UserError, match="row of totals"):
        read_labelled(Source(str(path)))
    path.write_text("word,score\ngood,0.9\nbad,-0.7\nmean,-0.6\n")
    assert len(read_labelled(Source(str(path)))[0]) == 3


def test_a_column_named_by_a_mark_is_not_the_label(tmp_path):
    (tmp_path / "a.csv").write_text("text,_,label\ngood film,a,1\nbad film,b,0\n")
    assert read_labelled(Source(str(tmp_path / "a.csv")))[1].label == "label"


BODY = "".join(f"the film number {number} was so,{('pos', 'neg')[number % 2]}\n" for number in range(24))


def test_every_row_of_totals_is_found(read):
    content = "text,label\n" + "a b,0\nc d,1\n" * 10 + "Total,10\nAverage,0.5\n"
    assert len(read(content, skip=True)[0]) == 20


@pytest.mark.parametrize("stamp", ["2024-01-01 10:00:{:02}", "Mon Apr 06 22:19:{:02} PDT 2009", "1/{}/24 9:05 PM"])
@pytest.mark.parametrize(("header", "want"), [("created,remark,label\n", ("remark",)), ("", ("2",))])
def test_a_timestamp_is_not_the_text(read, stamp, header, want):
    lines = [f"{stamp.format(number + 1)},nice film {number % 3},{number % 2}\n" for number in range(24)]
    assert read(header + "".join(lines))[1].texts == want


def test_numbered_flags_mean_the_training_files_columns(read):
    like, content = Columns(("q", "d"), "label"), "q,d,notes,label\na,b,c,1\n"
    assert read(content, ["2", "3"], "1", like=like, flags_are_like=True)[1] == like
    assert read(content, ["2", "3"], like=like, need_labels=False)[1].texts == ("d", "notes")


@pytest.mark.parametrize("first", ["Great film,Pos", "Great film,pos|neg"])
def test_a_first_row_with_another_spelling_is_data(read, first):
    assert len(read(f"{first}\n{BODY}")[0]) == 25


@pytest.mark.parametrize(
    "top", ["What did you think of the film?,Would you recommend it to a friend?", "Report,Q1\ntext,Verdict"]
)
def test_a_header_that_is_not_recognised_is_not_trained_on(read, top):
    with pytest.raises(UserError, match="may be a header"):
        read(f"{top}\n{BODY}")
    assert read(f"{top}\n{BODY}", skip=True)[0][0].label == "pos"


def test_a_surveys_questions_can_be_named(read):
    question = "What did you think of the film?"
    assert len(read(f"{question},Would you recommend it to a friend?\n{BODY}", [question])[0]) == 24


def test_the_header_of_an_unnamed_data_frame_is_not_data(read):
    indexed = "".join(f"{number},{line}\n" for number, line in enumerate(BODY.splitlines()))
    assert len(read(f"0,1\n{BODY}")[0]) == len(read(f",0,1\n{indexed}")[0]) == 24


def test_two_stray_quotes_do_not_swallow_rows(read):
    with pytest.raises(UserError, match=r"csv:2: a quote here runs on to .*csv:4"):
        read(f'text,label\n"Go on,pos\nb c,neg\nsize 5",neg\n{BODY}')
    assert read(f'text,label\n"Hi, Ann\nbye, Bo\nAl",neg\n{BODY}')[0][0].texts == ("Hi, Ann\nbye, Bo\nAl",)


def test_a_json_list_is_known_by_its_content(read):
    content = '[\n {\n  "text": "a b", "label": 1},\n {"text": NaN, "label": 0}]'
    assert [row.texts for row in read(content, name="rows.txt", need_labels=False)[0]] == [("a b",), ("",)]
