"""A linear-chain conditional random field over an example's words."""

import numpy as np
from mindspore import Tensor, nn

from .bert_model import PLAIN, constant_weight
from .kernels import Kernels


class CRF(nn.Cell):
    """A tag sequence scores its emissions, its transitions [from, to], its first tag and its last."""

    def __init__(self, tags: int, kernels: Kernels = PLAIN) -> None:
        super().__init__()
        self.kernels = kernels
        self.transitions = constant_weight("zeros", tags, tags)
        self.first = constant_weight("zeros", tags)
        self.last = constant_weight("zeros", tags)

    def construct(self, emissions: Tensor, tags: Tensor) -> Tensor:
        """[examples, words, tags] and [examples, words], -1 after an example's end -> loss [examples]."""
        return self.kernels.crf_loss(emissions, self.transitions, self.first, self.last, tags)


def decode(
    emissions: np.ndarray, legal: tuple[np.ndarray, ...], crf: CRF | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The best legal tags for [words, tags] emissions, and each one's probability.

    `legal` says which transitions, first tags and last tags may occur. Without a CRF, all that may are equal.
    """
    from .kernels.cpu.crf import best_path

    learned = (0.0, 0.0, 0.0) if crf is None else [w.asnumpy() for w in (crf.transitions, crf.first, crf.last)]
    # Far below any float32 score, and yet finite, so that sums need no special case.
    scores = [np.where(allowed, np.float64(score), -1e100) for allowed, score in zip(legal, learned)]
    return best_path(emissions.astype(np.float64), *scores)
