import json
import logging
import textwrap

import pytest

from src.data.documents import MAX_BLOCK_LINES, read_documents
from src.data.files import Source
from src.errors import UserError

ENGLISH = [
    ["The river rose all through the night.", "By morning the bridge was gone.", "Nobody crossed that week."],
    ["Bread needs little but flour and time.", "A slow rise gives it a much better taste."],
]
CHINESE = [
    ["河水整夜都在上涨。", "到了早上桥已经不见了。", "那一周没有人过河。"],
    ["做面包只要面粉和时间。", "慢慢发酵味道更好。"],
]
LAYOUTS = {
    "a sentence a line": lambda sentences, text: "\n".join(sentences) + "\n \n",
    "double-spaced": lambda sentences, text: "\n\n".join(sentences) + "\n\n\n",
    "paragraphs": lambda sentences, text: text + "\r\n\r\n",
    "wrapped": lambda sentences, text: textwrap.fill(text, len(sentences[0]) * 3 // 4 + 1) + "\n\n",
    "wikitext": lambda sentences, text: (
        f" \n = Title = \n \n {sentences[0]} \n \n = = Part = = \n \n" + "\n".join(sentences[1:]) + "\n"
    ),
    "doc": lambda sentences, text: f'<doc id="1" title="A &amp; B">\nA & B\n\n{text}<br>\n\n</doc>\n',
    "wiki json": lambda sentences, text: json.dumps({"url": "", "title": "T", "text": f"T\n\n{text}"}) + "\n",
    "json": lambda sentences, text: json.dumps({"text": text}) + "\n",
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "file").write_bytes(content.encode())
        return list(read_documents(Source(str(tmp_path / "file"), **options)))

    return read


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("documents", "gap"), [(ENGLISH, " "), (CHINESE, "")])
def test_every_layout_gives_the_same_documents(read, layout, documents, gap):
    assert read("".join(LAYOUTS[layout](one, gap.join(one)) for one in documents)) == documents


def test_a_lone_sentence_runs_on_only_in_prose(read):
    assert read("Title\n\nOne. Two.\n\nThree. Four.\n") == [["Title", "One.", "Two."], ["Three.", "Four."]]
    assert read("Alone.\n\nOne.\nTwo.\n") == [["Alone."], ["One.", "Two."]]


def test_lines_without_punctuation_are_not_taken_for_wrapped_ones(read):
    lines = [f"this is sentence {number}" for number in range(9)]
    assert read("\n".join(lines)) == [lines]


def test_wikitext_joiners_are_undone(read):
    assert read(" = T = \n \n A 1 @.@ 5 m sea @-@ wall . \n") == [["A 1.5 m sea-wall ."]]


def test_an_endless_document_is_cut(read):
    assert list(map(len, read("A line.\n" * (MAX_BLOCK_LINES + 5)))) == [MAX_BLOCK_LINES, 5]


def test_files_are_read_one_at_a_time_and_each_ends_a_document(tmp_path):
    (tmp_path / "a").write_text('<doc title="cut short">\nOne.')
    (tmp_path / "b").write_text("Two.")
    (tmp_path / "c").write_bytes(b"\xff")
    documents = read_documents(Source(str(tmp_path)))
    assert [next(documents), next(documents)] == [["One."], ["Two."]]
    with pytest.raises(UserError, match="--encoding"):
        next(documents)


def test_a_row_without_text(read):
    content = '{"text": "One."}\n{"body": "Two."}\n'
    with pytest.raises(UserError, match='file:2: the row has no "text" key'):
        read(content)
    assert read(content, skip_bad_rows=True) == [["One."]]


@pytest.mark.parametrize("content", ["", " \n\n", '{"text": ""}'])
def test_no_text_at_all(read, content):
    with pytest.raises(UserError, match="no text"):
        read(content)


@pytest.mark.parametrize(
    ("name", "total", "empty"),
    [
        ("bert_sample", 3, 0),
        ("wikitext2_raw/valid.txt", 60, 0),
        ("wikitext2_raw/test.txt", 60, 0),
        ("enwiki/doc", 124, 1),
        ("enwiki/json/AA", 35, 0),
        ("enwiki/json/wikinews", 998, 359 + 2),  # two more hold only markup
        ("zhwiki", 286, 0),
    ],
)
def test_public_files_are_read_whole(data, caplog, name, total, empty):
    caplog.set_level(logging.INFO)
    assert len(list(read_documents(Source(str(data / name))))) == total - empty
    assert caplog.messages == [f"{data / name}: left out {empty} empty documents"] * bool(empty)


def test_lone_sentences_between_blank_lines_are_not_run_together(tmp_path):
    (tmp_path / "text").write_text("\n\n".join(ENGLISH[0]) + "\n\n")
    assert list(read_documents(Source(str(tmp_path / "text")))) == [[sentence] for sentence in ENGLISH[0]]
