import copy
import json
import random
from contextlib import suppress

import pytest

from src.data.files import Source
from src.data.questions import Answer, read_questions
from src.errors import UserError

CONTEXT = "a cat saw a cat"
QUESTION = {"id": "q", "question": " Who? ", "answers": [{"text": "cat", "answer_start": 12}]}
FLAT = {**QUESTION, "context": CONTEXT}
SQUAD = {"data": [{"paragraphs": [{"context": CONTEXT, "qas": [QUESTION]}]}]}


@pytest.fixture
def read(tmp_path):
    def read(*records, indent=None, skip=False, **options):
        path = tmp_path / "data.json"
        path.write_text("\n".join(json.dumps(record, indent=indent) for record in records))
        return read_questions(Source(str(path), skip_bad_rows=skip), **options)

    return read


@pytest.mark.parametrize(
    ("name", "count", "impossible", "absent"),
    [
        ("squad1/dev-v1.1.json", 10570, 0, 0),
        ("squad1/train-subset.json", 11877, 0, 0),
        ("squad2/dev-half.json", 6078, 3168, 0),
        ("cmrc2018/dev.json", 3219, 0, 193),
        ("cmrc2018/dev-original.json", 3219, 0, 193),
    ],
)
def test_every_question_of_the_public_sets(data, name, count, impossible, absent):
    questions = read_questions(Source(str(data / name)))
    answers = [(question.context, *answer) for question in questions for answer in question.answers]
    assert (len(questions), sum(question.impossible for question in questions)) == (count, impossible)
    assert sum(start is None for _, _, start in answers) == absent
    assert all(start is None or context.startswith(text, start) for context, text, start in answers)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("value", [SQUAD, FLAT, [FLAT], {**FLAT, "answers": {"text": ["cat"], "answer_start": [12]}}])
def test_the_layouts_agree(read, value, indent):
    assert [q[:5] for q in read(value, indent=indent)] == [("q", "Who?", CONTEXT, (Answer("cat", 12),), False)]


@pytest.mark.parametrize(
    ("text", "offset", "start", "note"),
    [
        ("cat", 5, 2, "moved"),
        ("cat", 9, 12, "moved"),
        ("cat", -1, 2, "moved"),
        ("dog", 2, None, "not in their"),
    ],
)
def test_offsets_are_repaired_and_counted(read, caplog, text, offset, start, note):
    (question,) = read({**FLAT, "answers": [{"text": text, "answer_start": offset}]})
    assert question.answers == (Answer(text, start),)
    assert note in caplog.text


def test_an_answer_matches_whatever_its_kind_of_space(read):
    (question,) = read({"question": "Who?", "context": "Ann\xa0Lee did", "answers": ["Ann Lee"]})
    assert question.answers == (Answer("Ann\xa0Lee", 0),)


def test_repeated_ids_and_empty_answer_lists(read):
    questions = read(FLAT, {**FLAT, "answers": {"text": [], "answer_start": []}})
    assert [(question.id, question.impossible) for question in questions] == [("q", False), ("q", True)]


@pytest.mark.parametrize(
    "change",
    [{"answers": None}, {"answers": [""]}, {"is_impossible": True}, {"question": ""}, {"context": 3}],
)
def test_a_bad_question_is_named_or_skipped(read, change):
    with pytest.raises(UserError, match=r"data\.json:2: "):
        read(FLAT, FLAT | change)
    assert len(read(FLAT, FLAT | change, skip=True)) == 1


def test_a_place_in_a_nested_file_is_its_path(read):
    with pytest.raises(UserError, match=r"json, data\[0\]\.paragraphs\[0\]\.qas\[1\]: "):
        read({"data": [{"paragraphs": [{"context": CONTEXT, "qas": [QUESTION, "Who?"]}]}]})


def test_prediction_needs_no_answers_and_keeps_empty_texts(read):
    questions = read({"question": "Who?", "context": ""}, {"question": "", "context": "x"}, need_answers=False)
    assert [question.id for question in questions] == ["1", "2"]


def test_no_structure_gives_a_traceback(read):
    for seed in range(300):
        rng = random.Random(seed)
        value = node = copy.deepcopy(SQUAD)
        while True:
            key = rng.choice(list(node)) if isinstance(node, dict) else 0
            if not isinstance(node[key], dict | list) or rng.random() < 0.15:
                break
            node = node[key]
        node[key] = rng.choice([None, 1, float("inf"), True, "", "x", [], [[]], [None], {}, {"text": [{}]}])
        with suppress(UserError):
            read(value)


@pytest.mark.parametrize(
    ("context", "keys", "start"),
    [
        ("In 1995 he had 5 cats", {"answer": 5}, 15),
        ("Education of a cat", {"answers": [{"text": "cat", "answer_start": 4}]}, 15),
        ("Education of a cat", {"answers": [{"text": "cat", "answer_start": 3}]}, 3),
        ("Two cats", {"answer": "cat"}, 4),
        ("1995年有5只猫和5只狗", {"answer": "5"}, 6),
        (CONTEXT, {"answer": "cat", "answer_start": 12}, 12),
    ],
)
def test_an_answer_goes_to_its_offset_or_else_to_a_whole_word(read, context, keys, start):
    assert read({"question": "What?", "context": context, **keys})[0].answers[0].start == start


def test_a_missing_answer_is_not_the_word_nan(read):
    with pytest.raises(UserError, match="each answer must be a string"):
        read({"question": "What?", "context": "finance", "answer": float("nan")})
