"""Vectors for texts: the mean of their tokens' ([CLS] and [SEP] included), [CLS]'s, the pooler's, or each token's."""

from collections.abc import Sequence

import numpy as np
from mindspore import nn

from ..bert_for_finetune import WithLoss
from ..config import BertConfig
from ..data.example import Example
from ..finetune_eval_model import BertVectors
from ..kernels import Kernels
from .task import Encoded, Head, Outputs, Prediction


class Embedding(Head):
    """A text longer than --seq_length is cut, and its line says so."""

    def network(self, config: BertConfig, kernels: Kernels) -> nn.Cell:
        pooled = self.settings.pooling == "pooled"
        self.output_rows = ("examples" if pooled else "picks",)
        return WithLoss(BertVectors(config, pooled, kernels), kernels)

    def encode(self, items: Sequence[str], training: bool) -> list[Encoded]:
        encoded, room = [], self.seq_length - 2
        for encoding in self.tokenizer.encode(items):
            ids, types = self.tokenizer.join(encoding.ids[:room])
            picks = np.arange(len(ids) if self.settings.pooling in ("mean", "tokens") else 1, dtype=np.int32)
            encoded.append(Encoded([Example(ids, types, picks)], encoding))
        self.warn_if_cut(sum(len(item.places) > room for item in encoded), len(items))
        return encoded

    def decode(self, item: str, encoded: Encoded, outputs: list[Outputs]) -> Prediction:
        vectors, room = outputs[0][0], self.seq_length - 2
        cut = {"cut_at": encoded.places.offsets[room][0]} if len(encoded.places) > room else {}
        if self.settings.pooling != "tokens":
            return {"vector": np.atleast_2d(vectors).mean(0), **cut}
        tokens = [self.tokenizer.token(token) for token in encoded.examples[0].ids]
        offsets = [(0, 0), *encoded.places.offsets[:room], (0, 0)]
        return {"tokens": tokens, "offsets": offsets, "vectors": vectors.copy(), **cut}


TASK = Embedding
