"""Joins NumPy forward and backward pairs to MindSpore's eager autodiff, without copying."""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn

from .update import accumulate

Backward = Callable[[np.ndarray], tuple[np.ndarray, ...]]
Forward = Callable[..., tuple[np.ndarray, Backward]]

# While `chained` runs: each operation's (output, inputs, backward).
_CHAIN: ContextVar[list[tuple[Tensor, Sequence[Tensor], Backward]] | None] = ContextVar("chain", default=None)


def view(value: Any) -> Any:
    """A tensor's own memory as an array. Anything else passes through."""
    if not isinstance(value, Tensor):
        return value
    known = getattr(value, "array", None)
    return np.ascontiguousarray(value.asnumpy()) if known is None else known


def as_tensor(array: np.ndarray) -> Tensor:
    """Shares the array's memory, and remembers the array: that is quicker than `asnumpy`."""
    tensor = ms.from_numpy(array)
    tensor.array = array
    return tensor


class _Node(nn.Cell):
    def construct(self, call: SimpleNamespace, *inputs: Tensor) -> Tensor:
        out, call.backward = call.forward()
        return ms.from_numpy(out)

    def bprop(self, call: SimpleNamespace, *inputs_out_dout: Tensor) -> tuple[Tensor | None, ...]:
        gradients = call.backward(view(inputs_out_dout[-1]))
        vars(call).clear()  # what forward saved makes room for the gradients
        shaped = (gradient.reshape(x.shape) for gradient, x in zip(gradients, inputs_out_dout[:-2]))
        return (None, *map(ms.from_numpy, shaped))


_NODE = _Node()


def record(forward: Forward, inputs: Sequence[Tensor]) -> Tensor:
    """Runs `forward`, which returns (out, backward); backward returns the gradients of `inputs`."""
    chain = _CHAIN.get()
    if chain is None:
        return _NODE(SimpleNamespace(forward=forward), *inputs)
    out, backward = forward()
    chain.append((tensor := as_tensor(out), inputs, backward))
    return tensor


def differentiable(count: int) -> Callable[[Forward], Any]:
    """Makes a method on arrays one on tensors, with gradients for its first `count` arguments.

    The last of those may be None.
    """

    def wrap(forward: Forward) -> Callable[..., Tensor]:
        @functools.wraps(forward)
        def method(self: Any, *arguments: Any) -> Tensor:
            inputs = arguments[: count - (arguments[count - 1] is None)]
            return record(lambda: forward(self, *map(self.view, arguments)), inputs)

        return method

    return wrap


def chained(function: Callable[[], Tensor], inputs: Sequence[Tensor]) -> tuple[np.ndarray, Backward]:
    """One forward and backward pair from a function that computes with our kernels alone.

    MindSpore spends about 0.3 ms on each node, and adds a residual's two gradients on one thread.
    """
    chain: list[tuple[Tensor, Sequence[Tensor], Backward]] = []
    token = _CHAIN.set(chain)
    try:
        result = function()
    finally:
        _CHAIN.reset(token)

    def backward(d_result: np.ndarray) -> tuple[np.ndarray, ...]:
        gradients = {id(result): d_result}
        while chain:
            out, sources, step = chain.pop()
            for source, gradient in zip(sources, step(gradients.pop(id(out)))):
                if id(source) in gradients:
                    accumulate(gradient.ravel(), gradients[id(source)].ravel())
                gradients[id(source)] = gradient
        return tuple(gradients[id(x)] for x in inputs)

    return view(result), backward
