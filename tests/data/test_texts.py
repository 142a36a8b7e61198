import pytest

from src.data.entities import read_tagged
from src.data.files import Source
from src.data.texts import read_texts
from src.errors import UserError


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "file").write_bytes(content.encode())
        return read_texts(Source(str(tmp_path / "file"), skip_bad_rows=True))

    return read


@pytest.mark.parametrize(
    "lines",
    [
        ["", " Ada ran. ", "", "Ada ran.", " "],
        ["{braces} open this line", "[1] and brackets this one"],
        ['{"a": 1} is JSON'],
        ['{"a": 1}', "is what Ada wrote"],
        ['[{"a": 1}] is a list', "of one"],
        ["{", "["],
        ["Jackie O"],
        ["vitamin B-12", "the B-52"],
        ["Ada Lovelace", "Jackie O", "Alan Turing"],
    ],
)
def test_plain_lines_come_back_as_they_are(read, lines):
    assert read("\r\n".join(lines) + "\r\n") == lines


def test_json_lines(read):
    assert read('{"id": 1, "text": " a\\nb"}\n\n{"text": ""}\n{"text": null}') == [" a\nb", "", ""]


def test_conll_tags_are_not_checked(read):
    assert read("# id = 1\nAda B-PER\nran O\n\nto O\nus O\nall B-a,B-b\n") == ["Ada ran", "to us all"]


@pytest.mark.parametrize(
    "content",
    [
        '{"text": "a"}\n{"sentence": "b"}\n',
        '{"text": "a"}\n{"text": "b\n',
        '{"text": "a"}\nb\n',
        "a O\nNew York B-LOC\n" + "b O\n" * 8,
    ],
)
def test_rows_are_never_skipped(read, content):
    with pytest.raises(UserError, match=r"file:2: .*never skipped"):
        read(content)


def test_an_empty_file(read):
    with pytest.raises(UserError, match="no text"):
        read("")


def test_public_files(data):
    assert len(read_texts(Source(str(data / "cluener/test.json")))) == 1_345
    assert len(read_texts(Source(str(data / "wnut17/multi_tag.conll")))) == 1_287
    source = Source(str(data / "wnut17/dev.conll"))
    assert read_texts(source) == [example.text for example in read_tagged(source).examples]
