import random
import time

import pytest

from src.data.sentences import split_sentences


@pytest.mark.parametrize(
    "marked",  # | stands where a sentence ends
    [
        "It rained.| Did it?!| Yes...| It's Ada's.| The end",
        "Mr. J. Smith of the U.S. Navy paid $3.50 at No. 5, e.g. for tea.| He left.",
        'She said, "Go."| "Why?" he asked.| (Nobody knew.)| “Fine.”| Done.',
        'He said " it is over . "| " Is it ? " she asked .| ( It was . )| In 2004 he left .| " Go " won .',
        "all in lower case.| it still splits .| mr. smith agrees",
        "1. Open example.com first.| Then wait.",
        "今天下雨。|他说：“走吧！”|真的吗？！|圆周率是3.14。|iPhone很贵",
        '他写了《你好！》这本书。|"好。"|他说。|"走"是动词。|真的?|真的!',
    ],
)
def test_sentence_ends(marked):
    assert split_sentences(marked.replace("|", "")) == [piece.strip() for piece in marked.split("|")]


def test_only_spaces_are_lost():
    rng = random.Random(0)
    for _ in range(3000):
        text = "".join(rng.choices([*'aA1 \t..!?。！""\'”)中,', "Mr", "  "], k=rng.randrange(25)))
        sentences = split_sentences(text)
        assert all(sentences)
        assert "".join("".join(sentences).split()) == "".join(text.split())


@pytest.mark.parametrize("unit", [".", " ", "a. ", '. "', "a", ". )"])
def test_long_runs_take_linear_time(unit):
    start = time.process_time()
    split_sentences("A." + unit * 50_000 + "x")
    assert time.process_time() - start < 2
