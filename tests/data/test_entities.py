import json
import logging
import random
import re
from itertools import combinations

import pytest

from src.data.entities import Span, flat_spans, read_tagged
from src.data.files import Source
from src.errors import UserError

# The prefixes of a lone token, and of the first, inner and last tokens of a longer entity.
SCHEMES = {"IOB1": "IIII", "BIO": "BBII", "BIOES": "SBIE", "BILOU": "UBIL", "BMES": "SBME"}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "file").write_bytes(content.encode())
        return read_tagged(Source(str(tmp_path / "file"), **options))

    return read


def named(tagged):
    return [(text, [(text[a:b], label) for a, b, label in spans]) for text, spans, _ in tagged.examples]


def random_sentence(rng, scheme, dash, words, gap):
    tokens, tags, spans, previous = [], [], [], None
    for _ in range(rng.randint(1, 6)):
        label = rng.choice([None, "PER", "creative-work", "E_mail"])
        phrase = rng.choices(words, k=rng.randint(1, 4))
        tokens += phrase
        lone, first, inner, last = SCHEMES[scheme]
        prefixes = [lone] if len(phrase) == 1 else [first, *inner * (len(phrase) - 2), last]
        if scheme == "IOB1" and label == previous:
            prefixes[0] = "B"
        tags += [prefix + dash + label if label else "O" for prefix in prefixes]
        if label:
            end = len(gap.join(tokens))
            spans.append(Span(end - len(gap.join(phrase)), end, label))
        previous = label
    return list(zip(tokens, tags)), (gap.join(tokens), tuple(spans))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("dash", "-_")
@pytest.mark.parametrize("between", ["\t", " ", "   NN ", "\tNN\t"])
@pytest.mark.parametrize(
    ("words", "gap"), [(["Ada", "#", "#tag", "O", "{", '"', "B-52", "é"], " "), ("北京，NB3#", "")]
)
def test_random_spans_survive_every_scheme(read, scheme, dash, between, words, gap):
    rng = random.Random(0)
    sentences, expected = zip(*(random_sentence(rng, scheme, dash, words, gap) for _ in range(40)))
    tagged = read("\n\n".join("\n".join(map(between.join, rows)) for rows in sentences))
    assert not tagged.by_word
    assert tuple(example[:2] for example in tagged.examples) == expected


@pytest.mark.parametrize(
    "content",
    [
        "Ada B-PER\nran O\n\nAda B-PER\nran O\n",
        "\ufeff\r\nAda\tB-PER\t\r\nran\tO\t\r\n\t\r\n \r\nAda B-PER \r\nran\tO",
        "-DOCSTART- -X- O\n\nAda NNP b-PER\nran VBD o\n-DOCSTART-\nAda NNP I-PER\nran VBD O\n",
        "# id = 1\nAda B-PER\nran O\n\n# newdoc\n# text = an S-curve\n#two more words\nAda B-PER\nran O\n",
        '"Ada"\t"B-PER"\n"ran"\t"O"\n""\t""\n' * 2,
        "Token\tTag\nAda\tB-PER\nran\tO\n\nAda\tB-PER\nran\tO\n",
        '{"text": "Ada ran", "label": {"PER": {"Ada": [[0, 2]]}}}\n\n' * 2,
        '{"text": "Ada ran", "entities": [{"start": 0, "end": 3, "label": "PER", "score": 0.5}]}\n' * 2,
        json.dumps([{"text": "Ada ran", "label": {"PER": {"Ada": [[0, 2]]}}}] * 2, indent=1),
    ],
)
def test_one_result_however_it_is_saved(read, content):
    assert named(read(content)) == [("Ada ran", [("Ada", "PER")])] * 2


def test_bare_tags_give_a_span_a_word(read):
    tagged = read("# sent_id = 1\nNew NNP\nYork NNP\n# #\n( -LRB-\nme O\n")
    words = [("New", "NNP"), ("York", "NNP"), ("#", "#"), ("(", "-LRB-"), ("me", "O")]
    assert tagged.by_word
    assert named(tagged) == [("New York # ( me", words)]


def test_a_file_without_entities_is_not_taken_for_bare_tags(read):
    assert not read("just O\nwords O\n").by_word


def test_chinese_words_are_joined_but_latin_words_among_them_are_not(read):
    tagged = read("我们 O\n喜欢 O\nNew B-LOC\nYork I-LOC\n。 O\n")
    assert named(tagged) == [("我们喜欢New York。", [("New York", "LOC")])]


def test_a_tagged_space_stays_in_the_text(read):
    assert named(read("看 O\nA B-X\n  I-X\nB I-X\n\u3000 O\n吧 O\n")) == [("看A B\u3000吧", [("A B", "X")])]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("word", "found only 'word'"),
        ("#hashtag", "found only '#hashtag'"),
        ("New York B-LOC", "3 columns where most have 2"),
        ("#tag O O", "3 columns"),
        ("#tag PER", "unknown tag 'PER'"),
        ("word B-", "unknown tag"),
        ("word X-PER", "unknown tag"),
        ("word 0", "unknown tag"),
        ("word B-PER,B-LOC", "unknown tag"),
        ("word B-per", "elsewhere written 'PER'"),
    ],
)
def test_a_bad_row_is_named_or_skipped_with_its_sentence(read, row, cause):
    content = f"Ada B-PER\nran O\n\n{row}\nran O\n\nBob B-PER\n"
    with pytest.raises(UserError, match=f"file:4: .*{cause}"):
        read(content)
    assert [example.text for example in read(content, skip_bad_rows=True).examples] == ["Ada ran", "Bob"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"text": "Ada"}, "no labels"),
        ({"Text": "Ada", "label": {}}, 'no "text" key'),
        ({"text": " ", "label": {}}, "empty"),
        ({"text": 3, "label": {}}, "must be a string"),
        ({"text": "\ud83d", "label": {}}, "half of a character"),
        ({"text": "Ada", "label": "PER"}, "CLUENER's form"),
        ({"text": "Ada", "label": {"PER": {"Ada": []}}}, "CLUENER's form"),
        ({"text": "Ada ran", "label": {"PER": {"Ada": [[0, 3]]}}}, "point at 'Ada '"),
        ({"text": "Ada", "entities": None}, "must be a list"),
        ({"text": "Ada", "entities": [[0, 3, "PER"]]}, "must be a list"),
        ({"text": "Ada", "entities": [{"start": 0, "end": 4, "label": "PER"}]}, "not within"),
        ({"text": "Ada", "entities": [{"start": "0", "end": 3, "label": "PER"}]}, "whole numbers"),
        ({"text": "Ada", "entities": [{"start": 0, "end": 3, "label": None}]}, "must be a name"),
    ],
)
def test_bad_json_rows(read, row, cause):
    content = '{"text": "fine", "label": {}}\n' + json.dumps(row)
    with pytest.raises(UserError, match=f"file:2: .*{cause}"):
        read(content)
    assert named(read(content, skip_bad_rows=True)) == [("fine", [])]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no examples"),
        ("-DOCSTART- O\n\n", "no examples"),
        ("Ada,B-PER\nran,O\n", "a tab or space"),
        ("1\tAda\tB-PER\tO\n2\tran\tO\tO\n3\toff\tO\tO\n", "first column holds numbers"),
        ("B-PER\tAda\nO\tran\n", "first column holds tags"),
        ("Ada PER-B\nran O\n", "unknown tag"),
    ],
)
def test_files_that_would_be_misread_are_refused(read, content, cause):
    with pytest.raises(UserError, match=cause):
        read(content)


def test_bare_tags_and_entities_do_not_mix(tmp_path):
    (tmp_path / "a").write_text("Ada NNP\n")
    (tmp_path / "b").write_text("Ada B-PER\n")
    with pytest.raises(UserError, match="one kind only"):
        read_tagged(Source(str(tmp_path)))


def test_flat_spans_drops_only_what_a_span_as_long_overlaps():
    def overlap(a, b):
        return a.start < b.end and b.start < a.end

    rng = random.Random(0)
    for _ in range(300):
        spans = [Span(*sorted(rng.sample(range(15), 2)), rng.choice("ab")) for _ in range(5)]
        kept = flat_spans(spans)
        assert kept == sorted(kept) == flat_spans(spans[::-1])
        assert not any(overlap(a, b) for a, b in combinations(kept, 2))
        for span in spans:
            assert any(overlap(span, one) and one.end - one.start >= span.end - span.start for one in kept)


@pytest.mark.parametrize(
    ("name", "examples", "spans"),
    [
        ("cluener/train.json", 10_748, 23_971),
        ("cluener/dev.json", 1_343, 3_072),
        ("chinese_ner/train.txt", 4_499, None),
        ("chinese_ner/dev.txt", 2_318, None),
        ("chinese_ner/test.txt", 4_636, None),
        ("wnut17/train.conll", 3_394, None),
        ("wnut17/dev.conll", 1_009, None),
    ],
)
def test_public_files_are_read_whole(data, caplog, name, examples, spans):
    caplog.set_level(logging.INFO)
    tagged = read_tagged(Source(str(data / name)))
    assert len(tagged.examples) == examples
    spans = spans or len(re.findall(rb"[ \t]B-", (data / name).read_bytes()))
    assert sum(len(example.spans) for example in tagged.examples) == spans
    assert ("overlapping" in caplog.text) == (name == "cluener/train.json")
    assert "comment" not in caplog.text


def test_comma_joined_tags_are_refused_or_listed(data):
    path = str(data / "wnut17/multi_tag.conll")
    with pytest.raises(UserError, match=r"multi_tag\.conll:212: unknown tag 'B-corporation,"):
        read_tagged(Source(path))
    source = Source(path, skip_bad_rows=True)
    assert len(read_tagged(source).examples) + len(source.skipped) == 1_287
