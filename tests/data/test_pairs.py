"""Each word of these corpora is a token of its own, numbered in order, so that ids show where text came from."""

import json
import sys
from collections import Counter
from itertools import count, islice

import numpy as np
import pytest

from src.data.corpus_writer import write_corpus
from src.data.files import Source
from src.data.masking import Masking, chinese_words
from src.data.pairs import IS_NEXT, IS_RANDOM, NO_PAIR, Pairs
from src.data.tokenizer import SPECIAL_TOKENS, Tokenizer
from src.errors import UserError

FIRST = len(SPECIAL_TOKENS)
RNG = np.random.default_rng(0)
SHAPES = {  # each document's sentence lengths
    "articles": [RNG.integers(3, 20, 40) for _ in range(8)],
    "short documents": [RNG.integers(3, 12, RNG.integers(2, 5)) for _ in range(150)],
    "one document": [RNG.integers(3, 20, 300)],
    "a giant and dwarfs": [RNG.integers(3, 20, 300), [4, 5], [1], [7]],
    "huge sentences": [RNG.integers(1, 200, 4) for _ in range(8)],
    "some lone sentences": [RNG.integers(1, 40, RNG.integers(1, 5)) for _ in range(80)],
}


def tokenizer_of(folder, tokens):
    (folder / "vocab.txt").write_text("\n".join([*SPECIAL_TOKENS.values(), *tokens]), "utf-8")
    return Tokenizer(folder / "vocab.txt", {}, None, True)


def numbered(folder, shape, length=48, **options):
    words = (f"w{number}" for number in count())
    texts = ["\n".join(" ".join(islice(words, size)) for size in sizes) for sizes in shape]
    (folder / "text").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    tokenizer = tokenizer_of(folder, " ".join(texts).split())
    return Pairs(write_corpus(Source(str(folder / "text")), tokenizer, folder / "out"), tokenizer, length, 1, **options)


def draw(pairs, least):
    return [pairs.get(index, epoch) for epoch in range(least // len(pairs) + 1) for index in range(len(pairs))]


def texts_of(example):
    """The place in the corpus of each token, for each text."""
    ids = example.ids.copy()
    ids[example.picks] = example.pick_labels
    return [part[part >= FIRST] - FIRST for segment in (0, 1) if len(part := ids[example.types == segment])]


@pytest.fixture(scope="module", params=SHAPES)
def drawn(request, tmp_path_factory):
    pairs = numbered(tmp_path_factory.mktemp("pairs"), SHAPES[request.param])
    return request.param, pairs, draw(pairs, 4000)


def test_labels_are_true(drawn):
    shape, pairs, examples = drawn
    sentence_of = np.repeat(np.arange(len(pairs.sentences) - 1), np.diff(pairs.sentences))
    document_of = np.repeat(np.arange(len(pairs.documents) - 1), np.diff(pairs.documents))[sentence_of]
    for example in examples:
        texts = texts_of(example)
        assert len(example.ids) == 1 + sum(len(text) + 1 for text in texts) <= 48
        assert all((np.diff(text) == 1).all() for text in texts)
        assert document_of[texts[0][0]] == document_of[texts[0][-1]]
        if example.label == NO_PAIR:
            assert len(texts) == 1 and np.diff(pairs.documents)[document_of[texts[0][0]]] == 1
            continue
        first, second = texts
        if example.label == IS_NEXT:  # trimming may take a sentence or so from between them
            assert document_of[first[0]] == document_of[second[-1]]
            assert 0 < sentence_of[second[0]] - sentence_of[first[-1]] <= 5
        elif shape in ("one document", "a giant and dwarfs"):
            assert second[0] != first[-1] + 1 and not set(first) & set(second)
        else:
            assert document_of[first[0]] not in document_of[second]


def test_half_are_consecutive_and_only_the_words_tell_which(drawn):
    shape, pairs, examples = drawn
    edges, cues = set(pairs.sentences), {IS_NEXT: [], IS_RANDOM: []}
    for example in examples:
        if example.label != NO_PAIR:
            first, second = texts_of(example)
            lengths = [len(first) / 20, len(second) / 20, len(example.ids) == 48]
            whole = [second[0] in edges, second[-1] + 1 in edges]
            cues[example.label[0]].append(lengths + whole * (shape != "huge sentences"))
    assert len(cues[IS_NEXT]) == pytest.approx(len(cues[IS_RANDOM]), rel=0.1)
    assert np.mean(cues[IS_NEXT], 0) == pytest.approx(np.mean(cues[IS_RANDOM], 0), abs=0.06)


def test_all_text_gets_used(drawn):
    _, pairs, examples = drawn
    seen = np.unique(np.concatenate([text for example in examples for text in texts_of(example)]))
    assert len(seen) >= 0.99 * pairs.sentences[-1]


def test_15_percent_are_masked_at_80_10_10(tmp_path):
    pairs, fates, tokens = numbered(tmp_path, SHAPES["articles"], 128), Counter(), 0
    for example in draw(pairs, 1000):
        assert (example.pick_labels >= FIRST).all() and (np.diff(example.picks) > 0).all()
        tokens += len(example.ids) - 3
        for shown, original in zip(example.ids[example.picks], example.pick_labels):
            fates["mask" if shown == pairs.tokenizer.mask else "same" if shown == original else shown >= FIRST] += 1
    assert fates.total() / tokens == pytest.approx(0.15, abs=0.004)
    shares = {fate: number / fates.total() for fate, number in fates.items()}
    assert shares == pytest.approx({"mask": 0.8, "same": 0.1, True: 0.1}, abs=0.01)


def test_an_example_is_a_function_of_seed_epoch_and_index(tmp_path):
    pairs = numbered(tmp_path, SHAPES["articles"])
    again, other = (Pairs(pairs.corpus, pairs.tokenizer, 48, seed) for seed in (1, 2))
    assert all(map(np.array_equal, pairs.get(5, 3), again.get(5, 3)))
    assert len({tuple(one.get(5, epoch).picks) for one in (pairs, other) for epoch in range(10)}) == 20


def test_long_texts_are_trimmed_from_front_and_back(tmp_path):
    pairs = numbered(tmp_path, [[100, 100]] * 4)
    starts = np.array([[text[0] % 100 for text in texts_of(example)] for example in draw(pairs, 500)])
    assert (starts.min(0) < 3).all() and (starts.max(0) > 74).all()


def test_without_next_sentences_one_epoch_reads_nearly_everything(tmp_path):
    pairs = numbered(tmp_path, SHAPES["articles"], 128, next_sentence=False)
    examples = draw(pairs, 0)
    assert all(example.label == NO_PAIR and not example.types.any() for example in examples)
    assert len({place for example in examples for place in texts_of(example)[0]}) > 0.85 * pairs.sentences[-1]


@pytest.mark.parametrize(("shape", "cause"), [([[9]] * 50, "one sentence each"), ([[5, 5, 5]], "too little text")])
def test_corpora_without_pairs_are_refused_unless_none_are_wanted(tmp_path, shape, cause):
    pairs = numbered(tmp_path, shape)
    with pytest.raises(UserError, match=f"{cause}.*--next_sentence=false"):
        pairs.probe("text")
    assert Pairs(pairs.corpus, pairs.tokenizer, 8, 0, next_sentence=False).probe("text") == 0


@pytest.mark.parametrize(
    "words", [["un ##believ ##able", "it", "play ##ing", "."], ["北 京", "的", "图 书 馆", "，", "play ##ing", "。"]]
)
def test_words_are_masked_whole(tmp_path, words):
    if not words[0].isascii():
        pytest.importorskip("jieba")
    tokens = " ".join(words).split()
    tokenizer, rng, seen = tokenizer_of(tmp_path, tokens), np.random.default_rng(0), set()
    masking, text = Masking(tokenizer, whole_words=True), [tokenizer.vocab[token] for token in tokens * 6]
    word_of = np.repeat(np.arange(6 * len(words)), [len(word.split()) for word in words * 6])
    for _ in range(100):
        ids = tokenizer.join(text)[0]
        picks = masking(ids, rng.integers(2**32, size=2 * len(ids)))[0] - 1
        assert picks.tolist() == np.isin(word_of, word_of[picks]).nonzero()[0].tolist()
        assert len(picks) == round(0.15 * len(text))
        seen.update(picks)
    assert len(seen) == len(text)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "jieba", None)
    with pytest.raises(UserError, match=r"mindbert\[chinese\]"):
        chinese_words.__wrapped__()
