"""The optimizers and their learning-rate schedule."""

import math
from dataclasses import asdict

import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn
from mindspore.common.initializer import initializer

from ..config import OPTIMIZERS, Settings
from ..kernels import Kernels


def learning_rate(step: int, steps: int, settings: Settings) -> float:
    """The rate after `step` of `steps` updates: a linear rise, then a polynomial fall. No update runs at 0."""
    peak, end, warmup = settings.learning_rate or 0.0, settings.end_learning_rate, settings.warmup_steps
    if warmup is None:
        warmup = math.ceil(round(steps * settings.warmup_ratio, 6))
    if step < warmup:
        return peak * (step + 1) / warmup
    return end + (peak - end) * ((steps - step) / (steps - warmup)) ** settings.decay_power


class Optimizer(nn.Cell):
    """AdamWeightDecay or Lamb (both with bias correction and decoupled decay), or Momentum.

    Weight decay spares biases, norms and the modules that have a rate of their own.
    """

    def __init__(self, weights: dict[str, Parameter], settings: Settings, kernels: Kernels) -> None:
        super().__init__(auto_prefix=False)
        self.kernels, self.rule = kernels, settings.optimizer
        own = asdict(OPTIMIZERS[self.rule]) | settings.in_use()
        self.betas = own["beta1"], own["beta2"]
        shared = (own["momentum"],) if self.rule == "Momentum" else (*self.betas, own["eps"])
        self.constants = tuple((*_rate_and_decay(name, weight, settings), *shared) for name, weight in weights.items())
        self.weights = ParameterTuple(weights.values())
        self.means = _zeros_like(weights, "mean")
        self.squares = () if self.rule == "Momentum" else _zeros_like(weights, "square")

    def state(self) -> dict[str, Parameter]:
        return {moment.name: moment for moment in (*self.means, *self.squares)}

    def pace(self, step: int, rate: float, gradient_factor: float) -> Tensor:
        """What changes from update to update, as a tensor, so that one compiled step serves them all."""
        unbias = (1 / (1 - beta ** (step + 1)) for beta in self.betas)
        return self.kernels.tensor(np.array([rate, gradient_factor, *unbias], np.float32))

    def construct(self, gradients: tuple[Tensor, ...], pace: Tensor) -> Tensor:
        for i in range(len(self.weights)):
            weight, constants = self.weights[i], self.constants[i]
            if self.rule == "Momentum":
                self.kernels.momentum(weight, gradients[i], self.means[i], pace, constants)
            else:
                moments = (self.means[i], self.squares[i])
                self.kernels.adam(weight, gradients[i], moments, pace, constants, self.rule == "Lamb")
        return pace


def _rate_and_decay(name: str, weight: Parameter, settings: Settings) -> tuple[float, float]:
    if (own_rate := settings.own_rates.get(name.partition(".")[0])) is not None:
        return own_rate, 0.0
    return settings.learning_rate or 0.0, settings.weight_decay if weight.ndim > 1 and "bias" not in name else 0.0


def _zeros_like(weights: dict[str, Parameter], kind: str) -> ParameterTuple:
    return ParameterTuple(
        Parameter(initializer("zeros", weight.shape), f"{kind}.{name}", requires_grad=False)
        for name, weight in weights.items()
    )
