"""The fine-tuning losses. Each takes a `dataset.Batch`'s fields, and returns its part of the update's mean."""

import mindspore as ms
from mindspore import Tensor, nn, ops

from .bert_model import Packing
from .config import HIDDEN_SCORE
from .kernels import Kernels


class WithLoss(nn.Cell):
    """A model, and the `loss` that a subclass defines."""

    def __init__(self, model: nn.Cell, kernels: Kernels) -> None:
        super().__init__()
        self.model, self.kernels = model, kernels

    def construct(
        self,
        ids: Tensor,
        mask: Tensor,
        types: Tensor,
        packing: Packing,
        pick_labels: Tensor,
        pick_grid: Tensor,
        labels: Tensor,
        present: Tensor,
        shares: Tensor,
    ) -> Tensor:
        scores = self.model(ids, mask, types, packing)
        return self.loss(scores, pick_labels, pick_grid, labels, present * shares[1], shares[0])


class BertCLS(WithLoss):
    """Cross-entropy for classes, binary cross-entropy for several labels, squared error for regression."""

    def __init__(self, model: nn.Cell, kernels: Kernels, kind: str) -> None:
        super().__init__(model, kernels)
        self.kind = kind

    def loss(
        self, scores: Tensor, tags: Tensor, grid: Tensor, labels: Tensor, weights: Tensor, pick_weight: Tensor
    ) -> Tensor:
        if self.kind == "classes":
            return self.kernels.total(self.kernels.label_loss(scores, labels.reshape(-1)), weights)
        losses = ops.square(scores - labels) if self.kind == "regression" else ops.softplus(scores) - scores * labels
        return self.kernels.total(losses, weights.reshape(-1, 1) / scores.shape[1])


class BertNER(WithLoss):
    """The loss of a word: of its own tag or, with a CRF, its part of the whole sequence's."""

    def loss(
        self, scores: Tensor, tags: Tensor, grid: Tensor, labels: Tensor, weights: Tensor, pick_weight: Tensor
    ) -> Tensor:
        if self.model.crf is None:
            return self.kernels.total(self.kernels.label_loss(scores, tags), pick_weight)
        rows = ops.maximum(grid, 0)  # [examples, words]
        tag_grid = ops.select(grid >= 0, self.kernels.gather(tags, rows), grid)
        return self.kernels.total(self.model.crf(self.kernels.gather(scores, rows), tag_grid), pick_weight)


class BertSquad(WithLoss):
    """The mean of the start's and the end's cross-entropy, over [CLS] and the context's tokens."""

    def loss(
        self, scores: Tensor, tags: Tensor, grid: Tensor, labels: Tensor, weights: Tensor, pick_weight: Tensor
    ) -> Tensor:
        logits = self.kernels.gather(scores, ops.maximum(grid, 0)).transpose(0, 2, 1)  # [examples, 2, picks]
        logits = logits + ops.expand_dims((grid < 0).astype(ms.float32), 1) * HIDDEN_SCORE
        log_probs = self.kernels.log_softmax(logits.reshape(-1, grid.shape[1]))
        losses = self.kernels.label_loss(log_probs, labels.reshape(-1)).reshape(-1, 2)
        return self.kernels.total(losses, weights.reshape(-1, 1) / 2)
