import json
from collections import Counter
from itertools import chain, pairwise

import pytest

from src.data.samples import sample_path
from src.errors import UserError

pytestmark = pytest.mark.parametrize("language", ["en", "zh"])

SPLITS = {
    "pretrain": ["train", "eval"],
    "ner": ["train", "eval", "predict"],
    "classifier": ["train", "eval", "predict"],
    "squad": ["train", "eval", "predict"],
}


def read(task, language, split):
    return sample_path(task, language, split).read_text(encoding="utf-8").strip()


def paragraphs(language, split):
    articles = json.loads(read("squad", language, split))["data"]
    return [paragraph for article in articles for paragraph in article["paragraphs"]]


def tagged(language, split):
    """Each NER sentence as its text and its (name, type) pairs, checking offsets and tags on the way."""
    content = read("ner", language, split)
    if language == "zh":
        for row in map(json.loads, content.splitlines()):
            entities = [(name, kind) for kind, names in row["label"].items() for name in names]
            for name, kind in entities:
                assert {row["text"][start : end + 1] for start, end in row["label"][kind][name]} == {name}
            yield row["text"], entities
        return
    for block in content.split("\n\n"):
        words, tags = zip(*map(str.split, block.splitlines()))
        entities = []
        for word, (before, tag) in zip(words, pairwise(["O", *tags])):
            if tag.startswith("I-"):
                assert before[2:] == tag[2:]
                word = f"{entities.pop()[0]} {word}"
            if tag != "O":
                entities.append((word, tag[2:]))
        yield " ".join(words), entities


def sentences(task, language, split):
    if task == "squad":
        texts = [text for p in paragraphs(language, split) for text in (p["context"], *questions(p))]
    elif task == "ner" and split != "predict":
        texts = [text for text, _ in tagged(language, split)]
    else:
        lines = read(task, language, split).splitlines()
        texts = [line.split("\t")[0] for line in lines if line and line != "text\tlabel"]
    return ["".join(text.split()) for text in texts]  # CoNLL spaces its punctuation; raw text does not


def questions(paragraph):
    return [qa["question"] for qa in paragraph["qas"]]


@pytest.mark.parametrize("task", SPLITS)
def test_every_split_exists_and_no_sentence_repeats(task, language):
    splits = [sentences(task, language, split) for split in SPLITS[task]]
    assert all(splits)
    assert max(Counter(chain(*splits)).values()) == 1


def test_missing_sample_is_named(language):
    with pytest.raises(UserError, match="No sample of pretrain"):
        sample_path("pretrain", language, "predict")


def test_documents_are_long_enough_for_sentence_pairs(language):
    for split in SPLITS["pretrain"]:
        documents = read("pretrain", language, split).split("\n\n")
        assert len(documents) >= 4
        assert all(len(document.splitlines()) >= 8 for document in documents)


def test_names_recur_enough_to_be_learnt(language):
    known = Counter(entity for _, entities in tagged(language, "train") for entity in entities)
    assert {kind for _, kind in known} == {"PER", "LOC", "ORG"}
    assert min(known.values()) >= 4
    assert all(entity in known for _, entities in tagged(language, "eval") for entity in entities)
    for line in read("ner", language, "predict").splitlines():
        assert any(name in line for name, _ in known)


def test_classes_are_balanced(language):
    labels = {"en": ["positive", "negative"], "zh": ["好评", "差评"]}[language]
    for split, each in [("train", 40), ("eval", 10)]:
        header, *rows = (line.split("\t") for line in read("classifier", language, split).splitlines())
        assert header == ["text", "label"]
        assert Counter(label for _, label in rows) == dict.fromkeys(labels, each)


def test_answers_sit_at_their_offsets(language):
    for split in SPLITS["squad"]:
        for paragraph in paragraphs(language, split):
            for qa in paragraph["qas"]:
                assert bool(qa.get("answers")) == (split != "predict")
                for answer in qa.get("answers", []):
                    assert paragraph["context"].startswith(answer["text"], answer["answer_start"])
