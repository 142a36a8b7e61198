import json
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from src.data import corpus_writer
from src.data.corpus import Corpus
from src.data.corpus_writer import cached_corpus, write_corpus
from src.data.documents import read_documents
from src.data.files import Source
from src.data.samples import sample_path
from src.data.tokenizer import Tokenizer
from src.errors import UserError

SAMPLE = sample_path("pretrain", "en", "train")
TOKENIZER = Tokenizer(SAMPLE.with_name("vocab_en.txt"), {}, None, True)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(corpus_writer, "SHARD_TOKENS", 500)
    monkeypatch.setattr(corpus_writer, "_CHARACTERS_AT_ONCE", 2000)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "text").mkdir()
    rows = [json.dumps({"text": text}) for text in ["\u200b", "", *SAMPLE.read_text().split("\n\n")]]
    (tmp_path / "text" / "a.jsonl").write_text("\n".join([*rows[:9], '{"text": 7}', *rows[9:]]))
    (tmp_path / "text" / "b.txt").write_text(SAMPLE.read_text())
    return Source(str(tmp_path / "text"), skip_bad_rows=True)


def contents(corpus):
    sentences = [corpus.tokens(*edges).tolist() for edges in pairwise(corpus.sentences)]
    return [sentences[low:high] for low, high in pairwise(corpus.documents)]


def expected(source):
    return [ids for document in read_documents(source) if any(ids := TOKENIZER.ids(document))]


def test_shards_hold_every_sentence_of_every_document(source, tmp_path):
    corpus = write_corpus(source, TOKENIZER, tmp_path / "out")
    assert contents(corpus) == expected(source)
    assert len(list(tmp_path.glob("out/tokens-*"))) > 5
    assert (corpus.manifest.empty_documents, len(corpus.manifest.skipped)) == (2, 1)


@pytest.mark.parametrize("chunks", [0, 1, 3, 7])
def test_an_interruption_costs_only_the_unsaved_chunk(source, tmp_path, monkeypatch, chunks):
    whole, add, added = write_corpus(source, TOKENIZER, tmp_path / "whole"), corpus_writer._Writer._add, []

    def add_and_fail_once(writer, chunk):
        add(writer, chunk)
        added.append(len(chunk.tokens))
        if len(added) == chunks + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(corpus_writer, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(corpus_writer._Writer, "_add", add_and_fail_once)
    with pytest.raises(KeyboardInterrupt):
        write_corpus(source, TOKENIZER, tmp_path / "out")
    with pytest.raises(UserError, match="only partly prepared"):
        Corpus(tmp_path / "out")
    resumed = write_corpus(source, TOKENIZER, tmp_path / "out")
    assert contents(resumed) == contents(whole) and resumed.manifest == whole.manifest
    assert sum(added) == whole.manifest.tokens + added[chunks]


def test_several_preparers_share_one_folder(source, tmp_path):
    with ThreadPoolExecutor(3) as threads:
        corpora = list(threads.map(lambda _: cached_corpus(source, TOKENIZER, str(tmp_path / "cache")), range(3)))
    assert [contents(corpus) for corpus in corpora] == [expected(source)] * 3


def test_the_cache_notices_changes_and_nothing_else(source, tmp_path, monkeypatch):
    def fingerprint(tokenizer=TOKENIZER):
        return cached_corpus(source, tokenizer, str(tmp_path / "cache")).fingerprint

    first, text = fingerprint(), tmp_path / "text" / "b.txt"
    with monkeypatch.context() as patch:
        patch.delattr(corpus_writer, "_Writer")
        assert fingerprint() == first
    os.utime(text, (0, 0))
    assert fingerprint() == first
    assert fingerprint(Tokenizer(SAMPLE.with_name("vocab_en.txt"), {}, False, True)) != first
    text.write_text(text.read_text().replace(" the ", " and ", 1))
    assert fingerprint() != first


def test_folders_that_hold_something_else_are_left_alone(source, tmp_path):
    write_corpus(source, TOKENIZER, tmp_path / "out")
    with pytest.raises(UserError, match="differs in its text"):
        write_corpus(Source(str(SAMPLE)), TOKENIZER, tmp_path / "out")
    with pytest.raises(UserError, match="not empty"):
        write_corpus(Source(str(SAMPLE)), TOKENIZER, tmp_path / "text")
    with pytest.raises(UserError, match="inside the text's own folder"):
        write_corpus(source, TOKENIZER, tmp_path / "text" / "out")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokens-00003.bin", "", "damaged"),
        ("sentences.bin", "", "damaged"),
        ("corpus.json", "[]", "damaged"),
        ("corpus.json", '{"format_version": 99}', "another version"),
    ],
)
def test_a_spoilt_folder_is_refused_at_the_start(source, tmp_path, name, content, message):
    write_corpus(source, TOKENIZER, tmp_path / "out")
    (tmp_path / "out" / name).write_text(content)
    with pytest.raises(UserError, match=message):
        Corpus(tmp_path / "out")
