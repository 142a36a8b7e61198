"""The likeliest tokens for each [MASK] in a text."""

import logging
from collections.abc import Sequence

import numpy as np
from mindspore import nn

from ..bert_for_finetune import WithLoss
from ..bert_for_pre_training import BertMaskedLM
from ..config import BertConfig
from ..data.example import Example
from ..kernels import Kernels
from .task import Encoded, Head, Outputs, Prediction

log = logging.getLogger(__name__)

MASK = "[MASK]"


class FillMask(Head):
    """A text that fits is read whole. In a longer one, each [MASK] gets the window around it."""

    def network(self, config: BertConfig, kernels: Kernels) -> nn.Cell:
        return WithLoss(BertMaskedLM(config, kernels=kernels), kernels)

    def encode(self, items: Sequence[str], training: bool) -> list[Encoded]:
        pieces = iter(self.tokenizer.ids([piece for text in items for piece in text.split(MASK)]))
        encoded, room = [], self.seq_length - 2
        for text in items:
            ids, masks = next(pieces), []
            for _ in range(text.count(MASK)):
                masks.append(len(ids))
                ids += [self.tokenizer.mask, *next(pieces)]
            windows: dict[int, list[int]] = {}
            for position in masks:
                start = max(0, min(position - room // 2, len(ids) - room))
                windows.setdefault(start, []).append(position - start + 1)
            examples = [
                Example(*self.tokenizer.join(ids[start : start + room]), np.array(picks, np.int32))
                for start, picks in windows.items()
            ]
            encoded.append(Encoded(examples))
        if bare := sum(bool(text.strip()) and MASK not in text for text in items):
            log.warning("%d of %d texts have no %s, in capitals, to fill.", bare, len(items), MASK)
        return encoded

    def decode(self, item: str, encoded: Encoded, outputs: list[Outputs]) -> Prediction:
        masks, end = [], 0
        for log_probs in (row for (rows,) in outputs for row in rows):
            start = item.index(MASK, end)
            end, best = start + len(MASK), np.argsort(-log_probs[: self.tokenizer.size])[: self.settings.top_k]
            scores = np.exp(log_probs[best].astype(np.float64)).round(6).tolist()
            candidates = [{"token": self.tokenizer.token(i), "score": score} for i, score in zip(best, scores)]
            masks.append({"start": start, "end": end, "candidates": candidates})
        return {"text": item, "masks": masks}


TASK = FillMask
