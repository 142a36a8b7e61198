"""Pretraining: masked words and next sentences."""

import heapq
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mindspore import nn

from ..bert_for_pre_training import BertNetworkWithLoss
from ..config import MASKED_SHARE, BertConfig, Settings
from ..data.corpus import Corpus, is_prepared, prepared_folder
from ..data.corpus_writer import VOCABULARY, cached_corpus
from ..data.documents import first_texts
from ..data.example import Example, Examples
from ..data.files import Source
from ..data.masked_records import MaskedRecords
from ..data.pairs import NO_PAIR, Pairs
from ..data.records import is_records
from ..dataset import Batch
from ..errors import UserError
from ..kernels import Kernels
from ..training.evaluation import Evaluation, Mistake
from .scoring import score_classes
from .stand_in import with_prepared_vocabulary
from .task import Encoded, Outputs, Prediction, Task

_PAIR_LABELS = ["next", "random"]
_EVAL_SEED = 0  # every run is scored on the same pairs and masks
_SHOWN_TOKENS = 12  # on each side of a mistake
_KEPT_MISTAKES = 1000


class HeldOut(Sequence):
    """A set's first epoch as a list, whose examples are made when they are asked for."""

    def __init__(self, examples: Examples, indices: range) -> None:
        self.examples, self.indices = examples, indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, key: Any) -> Any:
        chosen = self.indices[key]
        return HeldOut(self.examples, chosen) if isinstance(chosen, range) else self.examples.get(chosen, 0)


class Pretraining(Task):
    """Items are a sample of sentences as read, and masked pairs once prepared."""

    architecture = "BertForPreTraining"
    fine_tunes = False
    keeps_usual_length = True
    picked_share = MASKED_SHARE
    output_rows = ("picks", "examples")

    @staticmethod
    def settle(settings: Settings) -> Settings:
        return with_prepared_vocabulary(settings)

    @staticmethod
    def read(source: Source, stage: str, settings: Settings, state: dict[str, Any]) -> list[str]:
        return [] if is_prepared(source.pattern) or is_records(source) else first_texts(source)

    @staticmethod
    def text(item: str) -> str:
        return item

    def prepare(self, data: dict[str, Any], sources: dict[str, Source], state: dict[str, Any]) -> None:
        self.fingerprints: dict[str, str] = {}
        self.text_counts = (2 if self.settings.next_sentence else 1,)
        for stage, source in sources.items():
            folder = prepared_folder(source.pattern)
            if folder and Corpus(folder).manifest.made_from.get(VOCABULARY) != self.tokenizer.fingerprint():
                raise UserError(
                    f"{source.pattern} was prepared with another {VOCABULARY} than this run's. Give both "
                    "commands the same --model, --vocab_file_path and --do_lower_case."
                )
            stored = not is_prepared(source.pattern) and is_records(source)
            examples = self._records(stage, source) if stored else self._pairs(stage, source, folder)
            data[stage] = examples if stage == "train" else HeldOut(examples, range(len(examples)))

    def fingerprint(self, source: Source) -> str:
        return self.fingerprints[source.pattern]

    def _pairs(self, stage: str, source: Source, folder: Path | None) -> Examples:
        settings, tokenizer = self.settings, self.tokenizer
        corpus = Corpus(folder) if folder else cached_corpus(source, tokenizer, settings.cache_dir)
        self.fingerprints[source.pattern], found = corpus.fingerprint, corpus.manifest
        source.skipped[:] = found.skipped
        seed = settings.seed if stage == "train" else _EVAL_SEED
        pairs = Pairs(corpus, tokenizer, self.seq_length, seed, settings.whole_word_mask, settings.next_sentence)
        paired = pairs.probe(source.pattern)
        self.note(f"{stage}: {found.documents:,} documents, {found.tokens:,} tokens, {len(pairs):,} examples")
        if settings.next_sentence and paired < 0.9:
            self.note(f"{stage}: about {1 - paired:.0%} of them have no next sentence, and count for masked words only")
        return pairs

    def _records(self, stage: str, source: Source) -> Examples:
        records = MaskedRecords(source, self.settings.cache_dir, self.settings.next_sentence)
        if records.highest_id >= self.tokenizer.size:
            raise UserError(
                f"{source.pattern}: it holds id {records.highest_id}, but the vocabulary has {self.tokenizer.size:,} "
                "tokens. Name the one that made the records with --vocab_file_path or --model."
            )
        if records.longest > self.seq_length:
            raise UserError(
                f"{source.pattern}: its rows have up to {records.longest} tokens, more than --seq_length "
                f"{self.seq_length}. Pass --seq_length {records.longest}."
            )
        self.fingerprints[source.pattern] = records.fingerprint
        self.picked_share = max(self.picked_share, records.picked_share)
        self.note(f"{stage}: {len(records):,} records, masked as they were stored")
        return records

    def training_set(self, items: Any) -> Examples:
        return items

    def network(self, config: BertConfig, kernels: Kernels) -> nn.Cell:
        return BertNetworkWithLoss(config, kernels=kernels)

    def model_inputs(self, batch: Batch) -> tuple:
        return batch.ids, batch.mask, batch.types, batch.picks, batch.packing

    def loss_inputs(self, batch: Batch) -> tuple:
        pairs = np.where(batch.present > 0, batch.labels[:, 0], -1)
        words = batch.pick_labels, (batch.pick_labels >= 0).astype(np.float32)
        return (batch.ids, batch.mask, batch.types, pairs, batch.picks, *words, batch.packing, batch.shares)

    def encode(self, items: Sequence[Example], training: bool) -> list[Encoded]:
        return [Encoded([example]) for example in items]

    def decode(self, item: Example, encoded: Encoded, outputs: list[Outputs]) -> Prediction:
        """A few numbers an example: all that scoring needs."""
        words, pair = outputs[0]  # log-probabilities [picks, vocabulary] and [2]
        rows, guesses = np.arange(len(words)), words.argmax(1)
        wrong = (guesses != item.pick_labels).nonzero()[0].tolist()
        misses = [(float(np.exp(words[pick, guesses[pick]])), pick, int(guesses[pick])) for pick in wrong]
        return {
            "loss": -float(words[rows, item.pick_labels].sum()),
            "masked": len(rows),
            "wrong": len(wrong),
            "worst": max(misses, default=None),  # confidence, pick, guess
            "pair": (int(item.label[0]), int(pair.argmax())),  # expected, predicted
        }

    def score(self, items: Sequence[Example], predictions: list[Prediction]) -> Evaluation:
        loss, masked, wrong = (sum(found[key] for found in predictions) for key in ("loss", "masked", "wrong"))
        if not masked:
            raise UserError(f"{self.settings.eval_file}: no word in it is masked. Give more text.")
        evaluation = Evaluation({})
        if pairs := [found["pair"] for found in predictions if found["pair"][0] != NO_PAIR]:
            expected, predicted = ([_PAIR_LABELS[label] for label in labels] for labels in zip(*pairs))
            evaluation = score_classes([""] * len(pairs), expected, predicted, np.ones(len(pairs)), _PAIR_LABELS)
            evaluation.scores = {"nsp_accuracy": evaluation.scores["accuracy"]}
        evaluation.scores = {"mlm_accuracy": 100 * (1 - wrong / masked), "mlm_loss": loss / masked} | evaluation.scores
        misses = ((found["worst"], index) for index, found in enumerate(predictions) if found["worst"])
        evaluation.mistakes = [self._mistake(items[i], *miss) for miss, i in heapq.nlargest(_KEPT_MISTAKES, misses)]
        return evaluation

    def main_score(self) -> str:
        return "mlm_accuracy"

    def _mistake(self, item: Example, confidence: float, pick: int, guess: int) -> Mistake:
        token, position = self.tokenizer.token, item.picks[pick]
        before, after = item.ids[:position][-_SHOWN_TOKENS:], item.ids[position + 1 :][:_SHOWN_TOKENS]
        text = " ".join([*map(token, before), "____", *map(token, after)]).replace(" ##", "")
        return Mistake(text, token(item.pick_labels[pick]), token(guess), confidence)


TASK = Pretraining
