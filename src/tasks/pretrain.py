"""Pretraining: masked words and next sentences."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mindspore import nn

from ..bert_for_pre_training import BertNetworkWithLoss
from ..config import MASKED_SHARE, BertConfig, Settings
from ..data.corpus import tokenise_corpus
from ..data.documents import read_documents
from ..data.example import Example, Examples
from ..data.files import Source
from ..data.pairs import Pairs
from ..dataset import Batch
from ..kernels import Kernels
from ..training.evaluation import Evaluation, Mistake
from .scoring import score_classes
from .task import Encoded, Outputs, Prediction, Task

_PAIR_LABELS = ["next", "random"]
_EVAL_SEED = 0  # every run is scored on the same pairs and masks
_SHOWN_TOKENS = 12  # on each side of a mistake


class Pretraining(Task):
    """Items are documents as read, and masked pairs once prepared."""

    architecture = "BertForPreTraining"
    picked_share = MASKED_SHARE
    output_rows = ("picks", "examples")

    @staticmethod
    def read(source: Source, stage: str, settings: Settings, state: dict[str, Any]) -> list[list[str]]:
        return list(read_documents(source))

    @staticmethod
    def text(item: list[str]) -> str:
        return " ".join(item[:20])

    def prepare(self, data: dict[str, Any], sources: dict[str, Source], state: dict[str, Any]) -> None:
        for stage, documents in data.items():
            corpus = tokenise_corpus(documents, self.tokenizer)
            seed = self.settings.seed if stage == "train" else _EVAL_SEED
            pairs = Pairs(corpus, self.tokenizer, self.seq_length, seed, sources[stage].pattern)
            self.note(
                f"{stage}: {len(documents):,} documents, {len(corpus.tokens):,} tokens, {len(pairs):,} pairs"
            )
            data[stage] = pairs if stage == "train" else [pairs.get(index, 0) for index in range(len(pairs))]

    def training_set(self, items: Any) -> Examples:
        return items

    def network(self, config: BertConfig, kernels: Kernels) -> nn.Cell:
        return BertNetworkWithLoss(config, kernels=kernels)

    def model_inputs(self, batch: Batch) -> tuple:
        return batch.ids, batch.mask, batch.types, batch.packing[3], batch.packing

    def loss_inputs(self, batch: Batch) -> tuple:
        pairs = np.where(batch.present > 0, batch.labels[:, 0], -1)
        words = batch.pick_labels, (batch.pick_labels >= 0).astype(np.float32)
        return (
            batch.ids,
            batch.mask,
            batch.types,
            pairs,
            batch.packing[3],
            *words,
            batch.packing,
            batch.shares,
        )

    def encode(self, items: Sequence[Example], training: bool) -> list[Encoded]:
        return [Encoded([example]) for example in items]

    def decode(self, item: Example, encoded: Encoded, outputs: list[Outputs]) -> Prediction:
        words, pair = outputs[0]  # log-probabilities [picks, vocabulary] and [2]
        rows, guesses = np.arange(len(words)), words.argmax(1)
        return {
            "loss": -float(words[rows, item.pick_labels].sum()),
            "guesses": guesses,
            "confidences": np.exp(words[rows, guesses]),
            "pair": _PAIR_LABELS[pair.argmax()],
            "pair_confidence": float(np.exp(pair.max())),
        }

    def score(self, items: Sequence[Example], predictions: list[Prediction]) -> Evaluation:
        evaluation = score_classes(
            [""] * len(items),
            [_PAIR_LABELS[item.label[0]] for item in items],
            [prediction["pair"] for prediction in predictions],
            [prediction["pair_confidence"] for prediction in predictions],
            _PAIR_LABELS,
        )
        masked = sum(len(item.picks) for item in items)
        wrong = [item.pick_labels != prediction["guesses"] for item, prediction in zip(items, predictions)]
        evaluation.scores = {
            "mlm_accuracy": 100 * (1 - sum(map(np.count_nonzero, wrong)) / masked),
            "mlm_loss": sum(prediction["loss"] for prediction in predictions) / masked,
            "nsp_accuracy": evaluation.scores["accuracy"],
        }
        evaluation.mistakes = [
            self._mistake(item, prediction, int(np.argmax(prediction["confidences"] * misses)))
            for item, prediction, misses in zip(items, predictions, wrong)
            if misses.any()
        ]
        return evaluation

    def main_score(self) -> str:
        return "mlm_accuracy"

    def _mistake(self, item: Example, prediction: Prediction, pick: int) -> Mistake:
        token, position = self.tokenizer.token, item.picks[pick]
        before, after = item.ids[:position][-_SHOWN_TOKENS:], item.ids[position + 1 :][:_SHOWN_TOKENS]
        text = " ".join([*map(token, before), "____", *map(token, after)]).replace(" ##", "")
        guess, confidence = prediction["guesses"][pick], float(prediction["confidences"][pick])
        return Mistake(text, token(item.pick_labels[pick]), token(guess), confidence)
