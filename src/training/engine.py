"""Runs a network on batches: gradients and updates for training, outputs for inference."""

import math
from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn

from ..checkpoint.weights import named_weights, set_weight
from ..errors import UserError
from ..kernels import Kernels
from .ranks import ALONE, Ranks

Gradients = tuple[Tensor, ...]


class Engine:
    """`network` returns a loss, and `network.model` the scores. Its weights are the engine's from now on."""

    def __init__(self, network: nn.Cell, kernels: Kernels) -> None:
        self.network, self.kernels = network, kernels
        self.weights = named_weights(network.model)
        self._held: list[Parameter] = []
        self.hold(self.weights)
        model = network.model

        def scaled_loss(scale: Tensor, inputs: tuple) -> Tensor:
            return network(*inputs) * scale

        def outputs(inputs: tuple) -> Tensor | tuple[Tensor, ...]:
            return model(*inputs)

        def add(totals: Gradients, gradients: Gradients) -> Gradients:
            return tuple([kernels.accumulate(totals[i], gradients[i]) for i in range(len(totals))])

        def squared_norm(gradients: Gradients) -> Any:
            total = kernels.squared_norm(gradients[0])
            for gradient in gradients[1:]:
                total = total + kernels.squared_norm(gradient)
            return total

        self._differentiated = kernels.differentiate(scaled_loss, list(self.weights.values()))
        self._outputs, self._add = kernels.compile(outputs), kernels.compile(add)
        self._squared_norm = kernels.compile(squared_norm)

    def gradients(
        self, passes: Sequence[tuple], scale: float = 1.0, ranks: Ranks = ALONE
    ) -> tuple[float, Gradients, float]:
        """An update's loss, its gradients times `scale`, and their global norm without it: alike on all ranks."""
        self._set_training(True)
        loss: float = 0.0
        totals: Gradients = ()
        for inputs in passes:
            part, gradients = self._differentiated(Tensor(np.float32(scale)), self._tensors(inputs))
            loss += float(part) / scale
            totals = self._add(ms.mutable(totals), ms.mutable(gradients)) if totals else gradients
            del gradients  # or the next pass would hold three sets
        totals = ms.mutable(ranks.sum_gradients(totals))
        # The leader's norm holds for all: hosts that rounded it differently would drift apart.
        loss, squared_norm = ranks.total(loss, float(self._squared_norm(totals)) if ranks.leads else 0.0)
        return loss, totals, math.sqrt(squared_norm) / scale

    def outputs(self, inputs: tuple) -> list[np.ndarray]:
        self._set_training(False)
        outputs = self._outputs(self._tensors(inputs))
        arrays = [output.asnumpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]
        if not all(np.isfinite(array).all() for array in arrays):
            raise UserError("The model's outputs are not finite. Train it with a lower --learning_rate.")
        return arrays

    def hold(self, parameters: dict[str, Parameter]) -> None:
        """From now on, only the kernels and `restore` may change these."""
        self._held += parameters.values()
        self.kernels.hold(self._held)

    def freeze(self, reuse: bool) -> None:
        """For inference alone. Without `reuse`, weights readied for repeated use would only take memory."""
        if not reuse:
            self._held = []
            self.kernels.hold(self._held)
        self.kernels.freeze()

    def restore(self, parameters: dict[str, Parameter], arrays: dict[str, np.ndarray]) -> None:
        for name, parameter in parameters.items():
            set_weight(parameter, arrays[name])
        self.kernels.hold(self._held)

    def _tensors(self, inputs: tuple) -> tuple:
        """Nested arrays as tensors. Unless a tuple is `mutable`, jit compiles again for each new content."""

        def convert(value: Any) -> Any:
            return tuple(map(convert, value)) if isinstance(value, tuple) else self.kernels.tensor(value)

        return ms.mutable(convert(inputs))

    def _set_training(self, training: bool) -> None:
        if self.network.training != training or self.network.model.training != training:
            self.network.set_train(training)


def arrays_of(parameters: dict[str, Parameter]) -> dict[str, np.ndarray]:
    return {name: parameter.asnumpy() for name, parameter in parameters.items()}
