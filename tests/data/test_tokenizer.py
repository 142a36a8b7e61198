import random

import pytest

from src.data.files import Source
from src.data.samples import sample_path
from src.data.tokenizer import SPECIAL_TOKENS, Tokenizer
from src.data.vocabulary import learn_tokens
from src.errors import UserError

VOCAB = sample_path("pretrain", "en", "train").with_name("vocab_en.txt")
FRAGMENTS = [*"aZ9.,'#- \t\n\u00a0\u3000", *"北京，。𠀀한éİßﬁΣ😀", *"\u0301\u200b\u200d\ufe0f\ufffd\x07\x1c\x85\u00ad"]
FRAGMENTS += ["the", " river ", "London", "x" * 101, "\ud83d"]


def random_texts(seed, fragments=FRAGMENTS):
    rng = random.Random(seed)
    return ["".join(rng.choices(fragments, k=rng.randrange(12))) for _ in range(2000)]


@pytest.mark.parametrize("lower_case", [True, False])
def test_ids_equal_those_of_transformers(tmp_path, lower_case):
    transformers = pytest.importorskip("transformers")
    tokenizer, texts = Tokenizer(VOCAB, {}, lower_case, False), random_texts(0, FRAGMENTS[:-1])
    tokenizer.save(tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert tokenizer.ids(texts) == theirs(texts, add_special_tokens=False)["input_ids"]
    ids, types = tokenizer.join(*tokenizer.ids(["The river", "rose"]))
    pair = theirs("The river", "rose")
    assert (ids.tolist(), types.tolist()) == (pair["input_ids"], pair["token_type_ids"])


@pytest.mark.parametrize("lower_case", [True, False])
def test_words_cover_every_character_but_spaces_once_and_in_order(lower_case):
    tokenizer, texts = Tokenizer(VOCAB, {}, lower_case, False), random_texts(1)
    for text, words in zip(texts, tokenizer.words(texts)):
        edges = [edge for span in words.spans for edge in span]
        assert edges == sorted(edges) and all(start < end for start, end in words.spans), ascii(text)
        assert "".join("".join(text[start:end] for start, end in words.spans).split()) == "".join(text.split())
        assert len(words.first_tokens) == len(words.spans)
        assert words.first_tokens == sorted(set(words.first_tokens) & set(range(len(words.ids))))


@pytest.mark.parametrize("added", [[], ["he ri"]])
def test_the_quick_ids_equal_those_with_offsets(tmp_path, added):
    backend = Tokenizer(VOCAB, {}, None, True)._backend
    backend.add_tokens(added)
    backend.save(str(tmp_path / "tokenizer.json"))
    tokenizer = Tokenizer(tmp_path / "tokenizer.json", {}, None, True)
    texts = ["the river", *random_texts(2, [*FRAGMENTS, "[SEP]", *map(chr, range(0, 0x3400, 97))])]
    assert tokenizer.ids(texts) == [encoding.ids for encoding in tokenizer.encode(texts)]


def test_where_words_split():
    text = "Cafe\u0301 isn't 在北京 \u200b [SEP]"
    tokenizer = Tokenizer(VOCAB, {}, True, False)
    (words,) = tokenizer.words([text])
    found = [text[start:end] for start, end in words.spans]
    assert found == ["Cafe\u0301", "isn", "'", "t", *"在北京", "\u200b", "[", "SEP", "]"]
    assert tokenizer.sep not in words.ids


@pytest.mark.parametrize(
    ("token", "options", "flag", "training", "lowered"),
    [
        ("a", {}, None, False, True),
        ("A", {}, None, True, False),
        ("<S>", {}, None, True, True),
        ("a", {"do_lower_case": False}, None, True, True),
        ("a", {"do_lower_case": False}, None, False, False),
        ("A", {"do_lower_case": True}, None, True, True),
        ("a", {}, False, True, False),
    ],
)
def test_lower_casing(tmp_path, token, options, flag, training, lowered):
    (tmp_path / "vocab.txt").write_text("\n".join([*SPECIAL_TOKENS.values(), token]))
    assert Tokenizer(tmp_path / "vocab.txt", options, flag, training).options["do_lower_case"] == lowered


def test_both_saved_files_give_the_same_tokenizer(tmp_path):
    tokenizer = Tokenizer(VOCAB, {}, None, True)
    tokenizer.save(tmp_path)
    for name in ("vocab.txt", "tokenizer.json"):
        assert Tokenizer(tmp_path / name, {}, None, True).fingerprint() == tokenizer.fingerprint()


@pytest.mark.parametrize(("name", "message"), [("vocab.txt", r"lacks \[PAD\]"), ("tokenizer.json", "not a tokenizer")])
def test_other_files_are_refused(tmp_path, name, message):
    (tmp_path / name).write_text("hello")
    with pytest.raises(UserError, match=message):
        Tokenizer(tmp_path / name, {}, None, True)


@pytest.mark.parametrize("lower_case", [True, False])
def test_a_learnt_vocabulary_spells_its_text_in_few_pieces(tmp_path, lower_case):
    text = "\n\n".join(sample_path("pretrain", language, "train").read_text("utf-8") for language in ("en", "zh"))
    (tmp_path / "text").write_text(text, "utf-8")
    tokens = learn_tokens(Source(str(tmp_path / "text")), 1500, lower_case)
    (tmp_path / "vocab.txt").write_text("\n".join(tokens), "utf-8")
    tokenizer = Tokenizer(tmp_path / "vocab.txt", {}, None, True)
    assert len(tokenizer.vocab) == 1500 and tokenizer.options["do_lower_case"] == lower_case
    words, unseen = tokenizer.words([text, "Quixotic zebras, 1789!"])
    assert tokenizer.unk not in words.ids + unseen.ids and len(words.ids) < 1.4 * len(words.spans)
    assert all(len(token) == 1 for token in tokens if any("\u4e00" <= character <= "\u9fff" for character in token))
    with pytest.raises(UserError, match="--vocab_size 100 is too small"):
        learn_tokens(Source(str(tmp_path / "text")), 100, lower_case)
