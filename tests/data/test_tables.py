import csv
import random

import pytest

from src.data.files import Source
from src.data.tables import read_table
from src.errors import UserError


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode())
        table = read_table(Source(str(path), **options), path, {"text", "label", "question"})
        return [list(table.header), *(list(row.cells.values()) for row in table.rows)]

    return read


def random_text(rng, pieces):
    return "".join(rng.choices(pieces, k=rng.randint(0, 8))).strip()


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("separator", ",;\t")
def test_what_the_csv_module_writes_reads_back(tmp_path, separator, quoting):
    pieces = ["word", "好", " ", ",", ";", "\t", '"', "\n", "'", "\\"]
    path = tmp_path / "data.txt"
    for seed in range(100):
        rng = random.Random(seed)
        header = rng.sample(["text", "label", "note"], 3)
        rows = [[random_text(rng, pieces) for _ in header] for _ in range(rng.randint(1, 12))]
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=separator, quoting=quoting).writerows([header, *rows])
        table = read_table(Source(str(path)), path, {"text", "label"})
        assert [[row.cells.get(name, "") for name in header] for row in table.rows] == rows, seed


def test_unquoted_tsv_keeps_its_stray_quotes(read):
    for seed in range(200):
        rng = random.Random(seed)
        rows = [[random_text(rng, ["word", " ", ",", '"']), "1"] for _ in range(rng.randint(1, 6))]
        rows = [["text", "label"], *rows, ['a 5" disk', "0"]]
        assert read("\n".join(map("\t".join, rows)), "data.tsv") == rows, seed


def test_two_stray_quotes_do_not_join_their_rows(read):
    assert read('text\tlabel\n"Go\t1\naway"\t0\n')[1:] == [['"Go', "1"], ['away"', "0"]]


@pytest.mark.parametrize("header", ["text,label", "Satz,Klasse"])
@pytest.mark.parametrize("top", ["", "Reviews\n\n", "Reviews,\n,\n", "Exported,May\nBy,Ann\n\n", "sep=,\n"])
def test_rows_above_the_header_are_not_data(read, top, header):
    rows = ["very good,pos", "very bad,neg", "so good,pos", "so bad,neg"]
    assert read(top + "\n".join([header, *rows])) == [row.split(",") for row in [header, *rows]]


def test_a_class_with_a_column_s_name_is_no_header(read):
    assert read("how so,question\nlike so,answer\nwhy,question\n")[:2] == [["1", "2"], ["how so", "question"]]


def test_trailing_separators_and_repeated_headers(read):
    assert read("text,label\na,1,\ntext,label\n\nb,0\n") == [["text", "label"], ["a", "1"], ["b", "0"]]


def test_a_long_cell_is_read(read):
    assert len(read(f'text,label\n"{"word " * 50_000}",1\n')[1][0]) == 249_999


def test_json_lines_and_arrays_agree(read):
    first, second = '{"text": "a", "label": 1}', '{"text": "b", "label": ["x"]}'
    want = [["text", "label"], ["a", "1"], ["b", '["x"]']]
    assert read(f"{first}\n{second}\n", "a.txt") == read(f"[{first},\n{second}]", "a.json") == want


@pytest.mark.parametrize(("row", "cause"), [("a, b,1", "this row has 3"), ('"a" b,1', "opens with a quote")])
def test_a_bad_row_is_named_or_skipped(read, row, cause):
    content = f'text,label\n"two\nlines",0\n{row}\nlast,1\n'
    with pytest.raises(UserError, match=f"data.csv:4: .*{cause}"):
        read(content)
    assert len(read(content, skip_bad_rows=True)) == 3


def test_an_unclosed_quote_never_swallows_rows(read):
    with pytest.raises(UserError, match=r"data\.csv:2: a cell opens with a quote"):
        read('text,label\n"a,1\nb,0\nc,1\n', skip_bad_rows=True)
