"""Named entities, and bare tags such as parts of speech.

Text is split into words by one rule (`Tokenizer.words`) for training, evaluation and prediction alike.
A word's tag sits on its first token.
"""

import bisect
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from mindspore import nn

from .. import crf
from ..bert_for_finetune import BertNER
from ..checkpoint.zoo import NEVER
from ..config import BertConfig, Settings
from ..data.entities import Span, TaggedText, flat_spans, read_tagged
from ..data.example import NOTHING, Example
from ..data.files import Source
from ..data.recorded import Record, Tokenised, read_tag_names
from ..data.tags import entity_ranges, is_entity_tag, legal_sequences
from ..data.texts import read_texts, stream_texts
from ..data.tokenizer import Words
from ..dataset import Batch
from ..errors import UserError
from ..finetune_eval_model import BertNERModel
from ..kernels import Kernels
from ..lstm import packed_order
from ..training.evaluation import Evaluation
from .scoring import score_entities, score_words
from .task import Encoded, Outputs, Prediction, Task, label_tables


class Tagging(Task):
    architecture = "BertForTokenClassification"
    record_labels = ("label_ids",)

    @staticmethod
    def read(source: Source, stage: str, settings: Settings, state: dict[str, Any]) -> list[TaggedText]:
        if stage == "predict":
            return [TaggedText(text, (), source.pattern) for text in read_texts(source, state.get("by_word", False))]
        examples, by_word = read_tagged(source)
        if stage == "eval" and state.get("by_word", by_word) != by_word:
            raise UserError(f"{source.pattern}: only one of this file and the training data has B- and I- tags.")
        state["by_word"] = by_word
        return examples

    @staticmethod
    def text(item: TaggedText) -> str:
        return item.text

    def prepare(self, data: dict[str, list[TaggedText]], sources: dict[str, Source], state: dict[str, Any]) -> None:
        self.by_word, self.labels = state.get("by_word", False), self.saved_labels()
        if self.labels[:1] == ["LABEL_0"] and self.settings.label_file_path:  # a checkpoint of the zoo's
            names = read_tag_names(self.settings.label_file_path)
            if len(names) != len(self.labels) and "train" not in data:
                raise UserError(f"--label_file_path gives {len(names)} tags, but the model has {len(self.labels)}.")
            self.labels = names if len(names) == len(self.labels) else self.labels
        saved_crf = bool(self.saved) and state.get("use_crf", False)
        self.use_crf = saved_crf if self.settings.use_crf is None else self.settings.use_crf
        saved_lstm = bool(self.saved) and state.get("with_lstm", False)
        self.with_lstm = saved_lstm if self.settings.with_lstm is None else self.settings.with_lstm
        if self.with_lstm != saved_lstm:
            self.retrained = ("classifier.",)
        if "train" in data:
            types = sorted({span.label for item in data["train"] for span in item.spans})
            if not types:
                raise UserError(f"{sources['train'].pattern}: no word is tagged, so there is nothing to learn.")
            labels = ["O"] + [f"{prefix}-{name}" for name in types for prefix in "BI"]
            if set(labels) != set(self.labels):
                self.labels, self.retrained = labels, ("classifier.", "crf.")
            self.note(f"Labels: {', '.join(types)}")
        # Other programs' models may have bare labels: each word is then an entity of its own.
        self.tags = [label if is_entity_tag(label) else f"B-{label}" for label in self.labels]
        self.legal = legal_sequences(self.tags, maybe_iob1="train" not in data and "mindbert" not in self.saved)
        if self.tags and "eval" in data:
            data["eval"] = [item for item in data["eval"] if self._is_known(item, sources["eval"])]

    def _is_known(self, item: TaggedText, source: Source) -> bool:
        known = {tag[2:] for tag in self.tags}
        if unknown := [span.label for span in item.spans if span.label not in known]:
            listed = ", ".join(sorted(known - {""}))
            source.reject(item.place, f"the label {unknown[0]!r} is not among those of training ({listed})")
        return not unknown

    def head(self) -> dict[str, Any]:
        return label_tables(self.labels) | {
            "mindbert": {"use_crf": self.use_crf, "with_lstm": self.with_lstm, "by_word": self.by_word}
        }

    def exported_files(self, weights: dict[str, np.ndarray]) -> dict[str, Any]:
        """The scores that Viterbi's search adds to the logits: the CRF's, if any, and a bar on illegal tags."""
        tables = {
            name: np.where(legal, weights.get(f"crf.{name}", 0.0), NEVER).tolist()
            for name, legal in zip(("transitions", "first", "last"), self.legal)
        }
        return {"decoding.json": {"tags": self.tags, **tables}}

    def network(self, config: BertConfig, kernels: Kernels) -> nn.Cell:
        self.model = BertNERModel(config, False, len(self.tags), self.use_crf, self.with_lstm, kernels=kernels)
        return BertNER(self.model, kernels)

    def from_records(self, records: list[Record], stage: str) -> list[TaggedText]:
        names, items = read_tag_names(self.settings.label_file_path), []
        for record in records:
            text = Tokenised.of(record.ids[1:-1], self.tokenizer)
            numbers, bounds = record.labels[0][1 : len(record.ids) - 1].tolist(), text.words.spans
            if len(numbers) != len(bounds) or not all(0 <= number < len(names) for number in numbers):
                raise UserError(f"{record.place}: each token needs one of the {len(names)} tags of --label_file_path.")
            ranges = entity_ranges(names[number] for number in numbers)
            spans = tuple(Span(bounds[first][0], bounds[last][1], label) for first, last, label in ranges)
            items.append(TaggedText(text, spans, record.place))
        return items

    def item(self, *texts: str) -> TaggedText:
        return TaggedText(texts[0], (), "")

    def stream(self, source: Source) -> Iterable[TaggedText]:
        return map(self.item, stream_texts(source, self.settings.text_columns, self.by_word))

    def model_inputs(self, batch: Batch) -> tuple:
        if not self.with_lstm:
            return batch.inputs
        order = packed_order(batch.packing, batch.pick_grid, batch.lengths, batch.longest)
        return batch.ids, batch.mask, batch.types, (*batch.packing, np.arange(len(batch.ids), dtype=np.int32), *order)

    def encode(self, items: Sequence[TaggedText], training: bool) -> list[Encoded]:
        encoded, inexact = [], []
        tag_ids = {tag: index for index, tag in enumerate(self.tags)}
        for item, words in zip(items, self.tokenizer.words([item.text for item in items])):
            tags, words = NOTHING, item.text.words if isinstance(item.text, Tokenised) else words
            if training:
                names, misfits = _word_tags(words, item)
                tags = np.array([tag_ids[name] for name in names], np.int32)
                inexact += [item.place] * misfits
            encoded.append(Encoded(self._windows(words, tags), words.spans))
        if inexact:
            self.note(
                f"{len(inexact):,} entities start or end inside a word (the first at {inexact[0]}); "
                "training takes them to its edge."
            )
        return encoded

    def _windows(self, words: Words, tags: np.ndarray) -> list[Example]:
        """Overlapping windows. Each word is tagged in just one of them, away from its edges."""
        room, total, firsts = self.seq_length - 2, len(words.ids), np.array(words.first_tokens, np.int32)
        margin, examples, done = room // 6, [], 0  # tokens before `done` have their window
        while done < total:
            start = max(0, min(done - margin, total - room))
            until = total if start + room >= total else start + room - margin
            own = slice(*np.searchsorted(firsts, [done, until]))
            if own.start < own.stop:
                ids, types = self.tokenizer.join(words.ids[start : start + room])
                examples.append(Example(ids, types, firsts[own] - start + 1, tags[own]))
            done = until
        return examples

    def decode(self, item: TaggedText, encoded: Encoded, outputs: list[Outputs]) -> Prediction:
        entities = []
        if outputs:
            emissions = np.concatenate([output[0] for output in outputs])  # [the whole text's words, tags]
            path, probabilities = crf.decode(emissions, self.legal, self.model.crf)
            for first, last, label in entity_ranges(self.tags[tag] for tag in path):
                start, end = encoded.places[first][0], encoded.places[last][1]
                score = round(float(probabilities[first : last + 1].mean()), 6)
                entities.append(
                    {"text": item.text[start:end], "label": label, "start": start, "end": end, "score": score}
                )
        return {"text": item.text, "entities": entities}

    def score(self, items: Sequence[TaggedText], predictions: list[Prediction]) -> Evaluation:
        found = [
            [(Span(e["start"], e["end"], e["label"]), e["score"]) for e in prediction["entities"]]
            for prediction in predictions
        ]
        return (score_words if self.by_word else score_entities)(list(items), found)

    def main_score(self) -> str:
        return "accuracy" if self.by_word else "f1"


def _word_tags(words: Words, item: TaggedText) -> tuple[list[str], int]:
    """Each word's BIO tag, and how many entities do not begin and end with a word."""
    starts, ends = [start for start, _ in words.spans], [end for _, end in words.spans]
    tags, misfits = ["O"] * len(starts), 0
    for span in flat_spans(item.spans):
        touched = range(bisect.bisect_right(ends, span.start), bisect.bisect_left(starts, span.end))
        free = [word for word in touched if tags[word] == "O"]
        for word in free:
            tags[word] = f"{'B' if word == free[0] else 'I'}-{span.label}"
        misfits += not free or (starts[free[0]], ends[free[-1]]) != (span.start, span.end)
    return tags, misfits


TASK = Tagging
