"""Extractive question answering. Answers are placed and returned by character offset."""

import bisect
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from mindspore import nn

from ..bert_for_finetune import BertSquad
from ..config import BertConfig, Settings
from ..data.example import Example, Examples, FixedExamples
from ..data.files import Source
from ..data.questions import Question, read_questions
from ..data.recorded import Record
from ..data.tokenizer import past_accents
from ..errors import UserError
from ..finetune_eval_model import BertSquadModel
from ..kernels import Kernels
from ..training.evaluation import Evaluation
from .answer_scoring import best_null_threshold, score_answers
from .task import Encoded, Outputs, Prediction, Task

_ANSWER_TOKENS = 30  # the longest answer returned, unless training saw longer ones often


class _Places(NamedTuple):
    offsets: list[tuple[int, int]]  # of the context's tokens
    starts: list[int]  # each window's first token


class Answering(Task):
    """A window's picks are [CLS], which stands for "not here", and its tokens of the context."""

    architecture = "BertForQuestionAnswering"
    record_labels = ("start_positions", "end_positions")
    text_counts = (2,)
    keeps_usual_length = True

    @staticmethod
    def read(source: Source, stage: str, settings: Settings, state: dict[str, Any]) -> list[Question]:
        return read_questions(source, need_answers=stage != "predict")

    @staticmethod
    def text(item: Question) -> str:
        return item.context

    def prepare(self, data: dict[str, list[Question]], sources: dict[str, Source], state: dict[str, Any]) -> None:
        own = state if self.saved else {}
        self.longest_answer = own.get("max_answer_length", _ANSWER_TOKENS)
        self.threshold: float | None = own.get("null_threshold")  # None: always answer
        train = [item for item in data.get("train", []) if isinstance(item, Question)]  # not records
        if "train" in data:
            answers = [answer.text for item in train for answer in item.answers[:1]]
            lengths = [len(ids) for ids in self.tokenizer.ids(answers)]
            self.longest_answer = max(_ANSWER_TOKENS, math.ceil(np.quantile(lengths or [0], 0.995)))
            self.threshold = 0.0 if any(item.impossible for item in train) else None
        elif not own and any(item.impossible for item in data.get("eval", [])):
            self.threshold = 0.0  # another program's model does not say whether it may abstain
        if self.settings.null_threshold is not None:
            self.threshold = self.settings.null_threshold
        self.longest_answer = self.settings.max_answer_length or self.longest_answer

    @property
    def _question_room(self) -> int:
        return (self.seq_length - 3) // 2

    def head(self) -> dict[str, Any]:
        return {"mindbert": {"null_threshold": self.threshold, "max_answer_length": self.longest_answer}}

    def network(self, config: BertConfig, kernels: Kernels) -> nn.Cell:
        return BertSquad(BertSquadModel(config, kernels=kernels), kernels)

    def from_records(self, records: list[Record], stage: str) -> list[Example]:
        """A record is a window without its text, so it can be trained on but not scored."""
        if stage != "train" or self.settings.eval_share:
            raise UserError("Records hold no answer texts to score or return. Give the questions' JSON file for that.")
        examples = []
        for place, ids, types, positions in records:
            picks = np.concatenate([[0], np.flatnonzero(types)[:-1]]).astype(np.int32)
            answer = np.concatenate(positions)
            if len(ids) > self.seq_length or not np.isin(answer, picks).all():
                raise UserError(f"{place}: it is longer than --seq_length, or its answer lies outside its context.")
            examples.append(Example(ids, types, picks, label=np.searchsorted(picks, answer).astype(np.int32)))
        return examples

    def training_set(self, items: Sequence[Any]) -> Examples:
        return FixedExamples(items) if isinstance(items[0], Example) else super().training_set(items)

    def item(self, *texts: str) -> Question:
        return Question("", texts[0], texts[1], (), False, "")

    def stream(self, source: Source) -> Iterable[Question]:
        return read_questions(source, need_answers=False)

    def encode(self, items: Sequence[Question], training: bool) -> list[Encoded]:
        distinct = list(dict.fromkeys(item.context for item in items))
        contexts = {text: (e.ids, e.offsets) for text, e in zip(distinct, self.tokenizer.encode(distinct))}
        encoded, unplaced, questions = [], [], self.tokenizer.ids([item.question for item in items])
        self.warn_if_cut(sum(len(ids) > self._question_room for ids in questions), len(items), "questions")
        for item, question in zip(items, questions):
            question, (context, offsets) = question[: self._question_room], contexts[item.context]
            room = self.seq_length - 3 - len(question)
            # Windows overlap by half at least, so every token is covered, with context on both sides.
            step = max(1, min(self.settings.doc_stride, room // 2))
            starts = list(range(0, max(len(context) - room, 0) + step, step)) if context else []
            span = _answer_tokens(item, offsets) if training else None
            examples, inside = [], False
            for start in starts:
                window = context[start : start + room]
                ids, types = self.tokenizer.join(question, window)
                picks = np.arange(len(question) + 1, len(ids) - 1, dtype=np.int32)
                picks[0], label = 0, np.zeros(2, np.int32)
                if span and start <= span[0] and span[1] < start + room:
                    label[:], inside = (span[0] - start + 1, span[1] - start + 1), True
                examples.append(Example(ids, types, picks, label=label))
            if training and not item.impossible and not inside:
                examples = []
                unplaced.append(item.place)
            encoded.append(Encoded(examples, _Places(offsets, starts)))
        if unplaced:
            self.note(
                f"{len(unplaced):,} questions are left out of training, as no window holds their answer "
                f"(the first at {unplaced[0]})."
            )
        return encoded

    def decode(self, item: Question, encoded: Encoded, outputs: list[Outputs]) -> Prediction:
        best, null, start, end, score = -math.inf, math.inf, 0, 0, 0.0
        for window_start, (logits,) in zip(encoded.places.starts, outputs):  # logits [1 + tokens, 2]
            ends = np.concatenate([logits[1:, 1], np.full(self.longest_answer - 1, -np.inf)])
            spans = logits[1:, :1] + np.lib.stride_tricks.sliding_window_view(ends, self.longest_answer)
            first, extra = np.unravel_index(spans.argmax(), spans.shape)  # [first token, further tokens]
            null = min(null, float(logits[0].sum()))
            if spans[first, extra] > best:
                best, first = float(spans[first, extra]), window_start + first
                start, end = encoded.places.offsets[first][0], encoded.places.offsets[first + extra][1]
                end = past_accents(item.context, end)
                score = math.exp(best - np.logaddexp.reduce(logits.astype(np.float64), 0).sum())
        prediction = {"id": item.id, "answer": item.context[start:end], "start": start, "end": end}
        prediction["score"] = round(score, 6)
        if not item.id:
            del prediction["id"]
        if self.threshold is not None and outputs:
            prediction |= {"null_margin": (margin := round(null - best, 4)), "best_span": prediction["answer"]}
            if margin > self.threshold:
                certainty = round(math.exp(-np.logaddexp(0, best - null)), 6)
                prediction |= {"answer": "", "start": 0, "end": 0, "score": certainty}
        return prediction

    def score(self, items: Sequence[Question], predictions: list[Prediction]) -> Evaluation:
        answers, confidences = ([p[key] for p in predictions] for key in ("answer", "score"))
        evaluation = score_answers(items, answers, confidences)
        if self.threshold is not None:
            spans = [prediction.get("best_span", "") for prediction in predictions]
            threshold, f1 = best_null_threshold(items, spans, [p.get("null_margin", 0.0) for p in predictions])
            evaluation.notes.append(
                f"The scores are for --null_threshold {self.threshold:g}. "
                f"On this file, {threshold:.4f} would give the best F1, {f1:.2f}."
            )
        return evaluation

    def main_score(self) -> str:
        return "f1"


def _answer_tokens(item: Question, offsets: list[tuple[int, int]]) -> tuple[int, int] | None:
    """The first and last token of the first answer that is in the context."""
    for answer in item.answers:
        if answer.start is not None:
            first = bisect.bisect_right(offsets, answer.start, key=lambda offset: offset[1])
            last = bisect.bisect_left(offsets, answer.start + len(answer.text), key=lambda offset: offset[0]) - 1
            if first <= last:
                return first, last
    return None


TASK = Answering
