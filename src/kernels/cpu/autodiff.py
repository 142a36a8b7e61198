"""Joins a NumPy forward and backward pair to MindSpore's eager autodiff, without copying."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn

Backward = Callable[[np.ndarray], tuple[np.ndarray, ...]]


def view(value: Any) -> Any:
    """A tensor's own memory as an array. Anything else passes through."""
    return np.ascontiguousarray(value.asnumpy()) if isinstance(value, Tensor) else value


class _Node(nn.Cell):
    def construct(self, call: SimpleNamespace, *inputs: Tensor) -> Tensor:
        out, call.backward = call.forward()
        return ms.from_numpy(out)

    def bprop(self, call: SimpleNamespace, *inputs_out_dout: Tensor) -> tuple[Tensor | None, ...]:
        gradients = call.backward(view(inputs_out_dout[-1]))
        vars(call).clear()  # what forward saved makes room for the gradients
        shaped = (gradient.reshape(x.shape) for gradient, x in zip(gradients, inputs_out_dout))
        return (None, *map(ms.from_numpy, shaped))


_NODE = _Node()


def differentiable(count: int) -> Callable[[Callable[..., tuple[np.ndarray, Backward]]], Any]:
    """Makes a method on arrays one on tensors. It returns (out, backward), and backward returns the
    gradients of its first `count` arguments."""

    def wrap(forward: Callable[..., tuple[np.ndarray, Backward]]) -> Callable[..., Tensor]:
        @functools.wraps(forward)
        def method(self: Any, *arguments: Any) -> Tensor:
            call = SimpleNamespace(forward=lambda: forward(self, *map(view, arguments)))
            return _NODE(call, *arguments[:count])

        return method

    return wrap
