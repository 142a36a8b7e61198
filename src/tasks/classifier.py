"""One text or a pair, to a class, several labels or a number."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from mindspore import nn

from ..bert_for_finetune import BertCLS
from ..config import BertConfig, Settings
from ..data.columns import Columns
from ..data.example import NO_LABEL, Example
from ..data.files import Source
from ..data.labelled import LabelledText, read_labelled
from ..data.labels import LabelSet, without_missing
from ..data.recorded import Record, Tokenised
from ..data.texts import holds_only_texts
from ..errors import UserError
from ..finetune_eval_model import BertCLSModel
from ..kernels import Kernels
from ..training.evaluation import Evaluation
from .scoring import score_classes, score_label_sets, score_numbers
from .task import Encoded, Outputs, Prediction, Task, label_tables

log = logging.getLogger(__name__)

_PROBLEM_TYPES = {  # as config.json spells them
    "classes": "single_label_classification",
    "multi_label": "multi_label_classification",
    "regression": "regression",
}


class Classification(Task):
    architecture = "BertForSequenceClassification"
    record_labels = ("label_ids",)
    picked_share = 0.0
    output_rows = ("examples",)

    @staticmethod
    def read(source: Source, stage: str, settings: Settings, state: dict[str, Any]) -> list[LabelledText]:
        known = None if stage == "train" else state.get("columns")
        rows, columns = read_labelled(
            source,
            [name.strip() for name in settings.text_columns.split(",") if name.strip()],
            settings.label_column,
            need_labels=stage != "predict",
            like=known and Columns(tuple(known[0]), known[1]),
            flags_are_like=bool(settings.train_file),
        )
        if stage == "train":
            state["columns"] = columns
        return without_missing(rows, source) if stage == "train" and settings.problem_type == "auto" else rows

    @staticmethod
    def text(item: LabelledText) -> str:
        return " ".join(item.texts)

    def prepare(self, data: dict[str, list[LabelledText]], sources: dict[str, Source], state: dict[str, Any]) -> None:
        self.columns, self.labels = state.get("columns"), self._saved_label_set(state)
        self.centre, self.spread, self.counts_cuts = 0.0, 1.0, not data
        if data.get("train"):
            self._learn_labels(data["train"])
            count = len(data["train"][0].texts)  # records have no columns to name
            self.columns = self.columns or Columns(("text", "text_pair")[:count], "label")
        self.text_counts = (len(self.columns[0]),) if self.columns else (1, 2)  # other programs do not say
        for stage in data.keys() - {"predict"}:
            data[stage] = self.labels.usable(data[stage], sources[stage])
        if data.get("train") and self.labels.kind == "regression":
            # A head's outputs move by about 1 in a run, so prices or years are learned in standard units.
            values = np.array([self.labels.parse(row) for row in data["train"]])
            self.centre, self.spread = float(values.mean()), float(values.std()) or 1.0
        for stage, rows in data.items():
            if cut := self._count_cut(self._ids(rows)):
                self.note(f"{stage}: --seq_length {self.seq_length} cuts {cut:,} of {len(rows):,} examples.")

    def _saved_label_set(self, state: dict[str, Any]) -> LabelSet:
        names = self.saved_labels()
        kinds = {theirs: ours for ours, theirs in _PROBLEM_TYPES.items()}
        kind = kinds.get(self.saved.get("problem_type", ""), "regression" if len(names) == 1 else "classes")
        return LabelSet(kind, () if kind == "regression" else tuple(names), state.get("positive"))

    def saved_labels(self) -> list[str]:
        """Unnamed classes, LABEL_0 and so on, go by their numbers, as they did in the training file."""
        names = super().saved_labels()
        numbers = [str(number) for number in range(len(names))]
        return numbers if names == [f"LABEL_{number}" for number in numbers] else names

    def _learn_labels(self, rows: list[LabelledText]) -> None:
        """A trained head stays if it has just these labels. One for numbers never does: its units may differ."""
        labels, count = LabelSet.of(rows, self.settings.problem_type), self.settings.num_class
        if count and labels.kind == "classes" and count != len(labels.names):
            numbered = tuple(map(str, range(count)))
            if not set(labels.names) < set(numbered):
                raise UserError(f"--num_class is {count}, but {rows[0].place} and the rows after it have {labels}.")
            labels = LabelSet("classes", numbered)
            log.info("By --num_class, there are %s", labels)
        same = (labels.kind, set(labels.names)) == (self.labels.kind, set(self.labels.names))
        if not (self.saved and same and labels.names):
            self.labels, self.retrained = labels, ("classifier.",)
        self.notes.append(f"Labels: {self.labels}")

    def weights_to_save(self, weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Folds the units of regression into the head."""
        weight, bias = "classifier.dense.weight", "classifier.dense.bias"
        scaled = {weight: weights[weight] * self.spread, bias: weights[bias] * self.spread + self.centre}
        return weights | {name: array.astype(np.float32) for name, array in scaled.items()}

    def head(self) -> dict[str, Any]:
        own = {"columns": self.columns, "positive": self.labels.positive}
        tables = label_tables(self.labels.names or ["score"])
        return tables | {"problem_type": _PROBLEM_TYPES[self.labels.kind], "mindbert": own}

    def network(self, config: BertConfig, kernels: Kernels) -> nn.Cell:
        kind, outputs = self.labels.kind, len(self.labels.names) or 1
        model = BertCLSModel(config, False, outputs, exclusive=kind == "classes", kernels=kernels)
        return BertCLS(model, kernels, kind)

    def from_records(self, records: list[Record], stage: str) -> list[LabelledText]:
        """A class goes by its number, which for a trained model is its place among the model's labels."""
        names = dict(enumerate(self.saved_labels())) if len(self.saved_labels()) > 1 else {}
        numbers = [record.labels[0][0].item() for record in records]
        return [
            LabelledText(record.texts(self.tokenizer), names.get(number, str(number)), record.place)
            for record, number in zip(records, numbers)
        ]

    def item(self, *texts: str) -> LabelledText:
        return LabelledText(tuple(text.strip() for text in texts), None, "")

    def stream(self, source: Source) -> Iterable[LabelledText]:
        trained = self.columns and self.columns[0]
        if 1 in self.text_counts and not self.settings.text_columns and holds_only_texts(source, trained):
            return super().stream(source)
        return self.read(source, "predict", self.settings, {"columns": self.columns})

    def encode(self, items: Sequence[LabelledText], training: bool) -> list[Encoded]:
        encoded, all_ids = [], self._ids(items)
        if self.counts_cuts:  # a run has counted them already
            self.warn_if_cut(self._count_cut(all_ids), len(items))
        for item, texts in zip(items, all_ids):
            room = self._room(texts)
            # The longer text of a pair gives way first.
            first = texts[0][: room - min(sum(map(len, texts[1:])), room // 2)]
            ids, types = self.tokenizer.join(first, *(text[: room - len(first)] for text in texts[1:]))
            encoded.append(Encoded([Example(ids, types, label=self._target(item) if training else NO_LABEL)]))
        return encoded

    def _ids(self, items: Sequence[LabelledText]) -> list[list[list[int]]]:
        ids = iter(self.tokenizer.ids([text for item in items for text in item.texts]))
        return [
            [text.words.ids if isinstance(text, Tokenised) else own for text, own in zip(item.texts, ids)]
            for item in items
        ]

    def _count_cut(self, items: list[list[list[int]]]) -> int:
        return sum(sum(map(len, texts)) > self._room(texts) for texts in items)

    def _room(self, texts: list[list[int]]) -> int:
        return self.seq_length - 1 - len(texts)

    def _target(self, item: LabelledText) -> np.ndarray:
        label = self.labels.parse(item)
        if isinstance(label, str):
            return np.array([self.labels.names.index(label)], np.int32)
        if isinstance(label, frozenset):
            return np.array([name in label for name in self.labels.names], np.float32)
        return np.array([(label - self.centre) / self.spread], np.float32)

    def decode(self, item: LabelledText, encoded: Encoded, outputs: list[Outputs]) -> Prediction:
        scores, names = outputs[0][0].astype(np.float64), self.labels.names
        if self.labels.kind == "regression":
            return {"label": float(f"{scores[0] * self.spread + self.centre:.7g}")}
        label: str | list[str]
        if self.labels.kind == "classes":
            probabilities = np.exp(scores)
            label, score = names[scores.argmax()], probabilities.max()
        else:  # the score is the probability that every one of the decisions is right
            probabilities = np.exp(-np.logaddexp(0, -scores))
            label = [name for name, value in zip(names, scores) if value > 0]
            score = np.maximum(probabilities, 1 - probabilities).prod()
        by_name = dict(zip(names, probabilities.round(6).tolist()))
        return {"label": label, "score": round(float(score), 6), "probabilities": by_name}

    def score(self, items: Sequence[LabelledText], predictions: list[Prediction]) -> Evaluation:
        texts, names = [" ‖ ".join(item.texts) for item in items], list(self.labels.names)
        gold: list[Any] = [self.labels.parse(item) for item in items]
        said = [prediction["label"] for prediction in predictions]
        if self.labels.kind == "regression":
            return score_numbers(texts, gold, said)
        confidences = [prediction["score"] for prediction in predictions]
        if self.labels.kind == "multi_label":
            return score_label_sets(texts, gold, [set(labels) for labels in said], confidences, names)
        return score_classes(texts, gold, said, confidences, names, self.labels.positive)

    def main_score(self) -> str:
        return {"classes": "accuracy", "multi_label": "f1", "regression": "spearman"}[self.labels.kind]


TASK = Classification
