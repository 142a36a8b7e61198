"""The optimizer and its learning-rate schedule."""

import math

import mindspore as ms
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn

from ..config import OPTIMIZERS, Settings
from ..kernels import Kernels


def rate_factor(step: int, steps: int, warmup_ratio: float, power: float) -> float:
    """The share of the peak rate after `step` of `steps` updates: a linear rise, then a polynomial fall.

    No update runs at rate 0.
    """
    warmup = math.ceil(round(steps * warmup_ratio, 6))
    return (step + 1) / warmup if step < warmup else ((steps - step) / (steps - warmup)) ** power


class Optimizer(nn.Cell):
    """Adam with bias correction and decoupled weight decay, which spares biases, norms and the CRF."""

    def __init__(self, weights: dict[str, Parameter], settings: Settings, kernels: Kernels) -> None:
        super().__init__(auto_prefix=False)
        self.kernels, self.config = kernels, OPTIMIZERS[settings.optimizer]
        self.weights = ParameterTuple(weights.values())
        self.means, self.squares = _zeros_like(weights, "mean"), _zeros_like(weights, "square")
        self.constants = tuple(
            (
                settings.crf_learning_rate if name.startswith("crf.") else settings.learning_rate,
                settings.weight_decay if weight.ndim > 1 and not name.startswith("crf.") else 0.0,
                self.config.beta1,
                self.config.beta2,
                self.config.eps,
            )
            for name, weight in weights.items()
        )

    def state(self) -> dict[str, Parameter]:
        return {moment.name: moment for moment in self.means + self.squares}

    def pace(self, step: int, rate: float, gradient_factor: float) -> Tensor:
        """What changes from update to update, as a tensor, so that one compiled step serves them all."""
        unbias = (1 / (1 - beta ** (step + 1)) for beta in (self.config.beta1, self.config.beta2))
        return Tensor(np.array([rate, gradient_factor, *unbias], np.float32))

    def construct(self, gradients: tuple[Tensor, ...], pace: Tensor) -> Tensor:
        for i in range(len(self.weights)):
            moments = (self.means[i], self.squares[i])
            self.kernels.adam(self.weights[i], gradients[i], moments, pace, self.constants[i])
        return pace


def _zeros_like(weights: dict[str, Parameter], kind: str) -> ParameterTuple:
    zeros = ms.common.initializer.initializer
    return ParameterTuple(
        Parameter(zeros("zeros", weight.shape), f"{kind}.{name}", requires_grad=False)
        for name, weight in weights.items()
    )
