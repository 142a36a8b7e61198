"""Exact match and F1 of answers, as SQuAD 1.1, SQuAD 2.0 and CMRC 2018 define them."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import groupby

from ..data.language import language_of
from ..data.questions import Question
from ..training.evaluation import Evaluation, Mistake
from .scoring import scores_by_label

NO_ANSWER = "(no answer)"

_ENGLISH_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:an?|the)\b")

# CMRC also lists "……", but it compares single characters, so that entry never matches.
_CHINESE_PUNCTUATION = str.maketrans("", "", "-:_*^/\\~`+=，。：？！“”；’《》·、「」（）－～『』")
_HAN = re.compile("([\u4e00-\u9fa5])")
# CMRC cuts what stands between Chinese characters into Penn Treebank tokens. These are the ones that part
# from their neighbours: most marks, an ellipsis, a comma outside a number, a final full stop, and clitics.
_TREEBANK_TOKEN = re.compile(
    r"""[;@#$%&?!()\[\]{}<>"«»‘„] | \.{2,} | ,(?!\d) | \.(?=[)\]}>"'\s]*$)
    | (?<=\w)(?:n't|'(?:s|m|d|ll|re|ve)?)(?!\w)""",
    re.VERBOSE,
)


def score_answers(questions: Sequence[Question], answers: list[str], confidences: list[float]) -> Evaluation:
    """Scores one answer a question; "" stands for no answer."""
    marks = _marks(questions, answers)
    total = max(len(marks), 1)
    exact_match = 100 * sum(exact for exact, _ in marks) / total
    evaluation = Evaluation({"exact_match": exact_match, "f1": 100 * sum(f1 for _, f1 in marks) / total})
    for question, answer, confidence, (exact, _) in zip(questions, answers, confidences, marks, strict=True):
        if not exact:
            expected = " | ".join(dict.fromkeys(gold.text for gold in question.answers)) or NO_ANSWER
            text = f"{question.question}\n{question.context}"
            evaluation.mistakes.append(Mistake(text, expected, answer or NO_ANSWER, confidence))
    if any(question.impossible for question in questions):
        kinds = ("answerable", "unanswerable")
        evaluation.confusion.update((kinds[q.impossible], kinds[not a]) for q, a in zip(questions, answers))
        evaluation.by_label = scores_by_label(evaluation.confusion, kinds)  # whatever the answers given
    return evaluation


def best_null_threshold(
    questions: Sequence[Question], answers: list[str], null_margins: list[float]
) -> tuple[float, float]:
    """(threshold, F1 at it), where an answer is replaced by "" when its margin exceeds the threshold."""
    answering = [f1 for _, f1 in _marks(questions, answers)]
    abstaining = [f1 for _, f1 in _marks(questions, [""] * len(questions))]
    best = total = sum(abstaining)
    threshold = min(null_margins, default=0.0) - 1
    # Raising the threshold lets answers through in the order of their margins, equal ones together.
    order = sorted(range(len(questions)), key=null_margins.__getitem__)
    for margin, group in groupby(order, key=null_margins.__getitem__):
        total += sum(answering[i] - abstaining[i] for i in group)
        if total > best:
            best, threshold = total, margin
    return float(threshold), 100 * best / max(len(questions), 1)


def is_chinese(questions: Sequence[Question]) -> bool:
    return language_of({question.context[:200] for question in questions}) == "zh"


def _marks(questions: Sequence[Question], answers: list[str]) -> list[tuple[bool, float]]:
    """(exact match, F1) for each question, each against the gold answer that suits it best."""
    chinese = is_chinese(questions)
    normalise = _normalise_chinese if chinese else _normalise_english
    f1 = _chinese_f1 if chinese else _english_f1
    squad2 = any(question.impossible for question in questions)
    marks = []
    for question, answer in zip(questions, answers, strict=True):
        said = normalise(answer)
        golds = {normalise(gold.text) for gold in question.answers}
        if squad2:  # where an empty answer is a claim, a gold answer such as "." must not match it
            golds.discard("")
        if golds:
            marks.append((said in golds, max(f1(said, gold) for gold in golds)))
        else:
            marks.append((not said, float(not said)))
    return marks


def _normalise_english(text: str) -> str:
    return " ".join(_ARTICLE.sub(" ", text.lower().translate(_ENGLISH_PUNCTUATION)).split())


def _english_f1(said: str, gold: str) -> float:
    """By the words in common, in any order."""
    ours, theirs = Counter(said.split()), Counter(gold.split())
    return _f1((ours & theirs).total(), ours.total(), theirs.total())


def _normalise_chinese(text: str) -> str:
    return text.lower().strip().translate(_CHINESE_PUNCTUATION)


def _chinese_f1(said: str, gold: str) -> float:
    """By the longest unbroken run of tokens in common."""
    ours, theirs = _mixed_tokens(said), _mixed_tokens(gold)
    shared = SequenceMatcher(None, ours, theirs, autojunk=False).find_longest_match().size
    return _f1(shared, len(ours), len(theirs))


def _mixed_tokens(text: str) -> list[str]:
    """Each Chinese character, and the words between them."""
    return [token for run in _HAN.split(text) for token in _TREEBANK_TOKEN.sub(r" \g<0> ", run).split()]


def _f1(shared: int, predicted: int, expected: int) -> float:
    return 2 * shared / (predicted + expected) if shared else 0.0
