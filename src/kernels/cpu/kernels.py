"""Each operation's fast form: which products and fused loops make its forward, and which its backward."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn
from numpy import float32 as f32
from numpy import ndarray as Array

from ...config import HIDDEN_SCORE, SIGMOID_GELUS
from ..plain import Dropout, Kernels
from . import attention, crf, dense, lstm, norm, update
from .autodiff import Backward, as_tensor, chained, differentiable, record, view
from .numerics import THREADS
from .onednn import matmul
from .products import Products, as_rows


class CpuKernels(Kernels):
    name = f"fast CPU kernels on {THREADS} thread{'s' * (THREADS > 1)}"
    static_shapes, use_host_memory = False, True

    def __init__(self, precision: str = "fp32") -> None:
        super().__init__(precision)
        self._recomputed: set[int] = set()
        self.hold([])

    def compile(self, function: Callable) -> Callable:
        return function

    def tensor(self, array: Array) -> Tensor:
        return as_tensor(np.ascontiguousarray(array))

    def differentiate(self, function: Callable, weights: Sequence[Parameter]) -> Callable:
        differentiated = super().differentiate(function, weights)

        def with_own_memory(*inputs: Any) -> tuple[Tensor, tuple[Tensor, ...]]:
            """The update works in place, but MindSpore gives weights that are added together one gradient."""
            value, gradients = differentiated(*inputs)
            last_users = {gradient.data_ptr(): index for index, gradient in enumerate(gradients)}
            arrays = (view(g) if last_users[g.data_ptr()] == i else view(g).copy() for i, g in enumerate(gradients))
            return value, tuple(map(as_tensor, arrays))

        return with_own_memory

    def hold(self, weights: Sequence[Parameter]) -> None:
        self._views = {id(weight): (weight, view(weight)) for weight in weights}
        self._products = Products(self.precision, (array for _, array in self._views.values()))
        self._layer_weights: dict[nn.Cell, tuple[Parameter, ...]] = {}  # listing them takes as long as a small layer

    def freeze(self) -> None:
        self._products.frozen = True

    def view(self, value: Any) -> Any:
        known = self._views.get(id(value))
        return view(value) if known is None else known[1]

    def recompute(self, layer: nn.Cell) -> None:
        self._recomputed.add(id(layer))

    def _product(self, x: Array, weight: Array) -> tuple[Array, Backward]:
        return self._products.multiply(self._products.operand(x), weight)

    def _through_bias(self, d_out: Array, product_backward: Backward) -> tuple[Array, ...]:
        d_product, d_bias = dense.bias_backward(as_rows(d_out), self._products.dtype, THREADS)
        return (*product_backward(d_product), d_bias)

    # The network

    def layer(self, layer: nn.Cell, x: Tensor, mask: Tensor, noise: Tensor | None, wanted: Tensor | None) -> Tensor:
        if self._products.frozen:
            return ms.from_numpy(chained(lambda: layer(x, mask, noise, wanted), ())[0])
        if layer not in self._layer_weights:
            self._layer_weights[layer] = tuple(layer.get_parameters())
        inputs = (x, *self._layer_weights[layer])

        def forward() -> tuple[Array, Backward]:
            return chained(lambda: layer(x, mask, noise, wanted), inputs)

        if id(layer) in self._recomputed:
            return record(lambda: (forward()[0], lambda d_out: forward()[1](d_out)), inputs)
        return record(forward, inputs)

    def gather(self, table: Tensor, rows: Tensor) -> Tensor:
        if table.dtype == ms.int32:
            return as_tensor(view(table).take(view(rows), 0))
        return self._gather(table, rows)

    @differentiable(1)
    def _gather(self, table: Array, rows: Array) -> tuple[Array, Backward]:
        if rows.min() < 0:
            raise IndexError(f"ids must not be negative, but one is {rows.min()}")
        return table.take(rows, 0), lambda d: (dense.gather_backward(as_rows(d), rows.ravel(), len(table), THREADS),)

    @differentiable(2)
    def join(self, first: Array, second: Array) -> tuple[Array, Backward]:
        def backward(d_out: Array) -> tuple[Array, ...]:
            return tuple(part.copy() for part in np.split(d_out, [first.shape[-1]], -1))

        return np.concatenate((first, second), -1), backward

    @differentiable(1)
    def total(self, values: Array, weights: Array) -> tuple[Array, Backward]:
        weights = np.broadcast_to(weights, values.shape)
        return np.array((values * weights).sum(), f32), lambda d_out: (weights * d_out,)

    @differentiable(3)
    def linear(self, x: Array, weight: Array, bias: Array) -> tuple[Array, Backward]:
        out, backward = self._product(x, weight)
        dense.add_bias(out, bias)
        return out.reshape(*x.shape[:-1], -1), lambda d_out: self._through_bias(d_out, backward)

    @differentiable(1)
    def gelu(self, x: Array, form: str) -> tuple[Array, Backward]:
        out, slope = _gelu(as_rows(x), np.zeros(x.shape[-1], f32), form, np.dtype(f32))
        return out.reshape(x.shape), lambda d_out: (as_rows(d_out) * slope,)

    @differentiable(5)
    def feed_forward(
        self, x: Array, up: Array, up_bias: Array, down: Array, down_bias: Array, form: str
    ) -> tuple[Array, Backward]:
        wide, up_backward = self._product(x, up)
        active, slope = _gelu(wide, up_bias, form, self._products.dtype)
        out, down_backward = self._products.multiply(active, down)
        dense.add_bias(out, down_bias)

        def backward(d_out: Array) -> tuple[Array, ...]:
            d_active, d_down, d_down_bias = self._through_bias(d_out, down_backward)
            d_up_bias = dense.gelu_backward(d_active, slope, THREADS)
            return (*up_backward(slope), d_up_bias, d_down, d_down_bias)

        return out.reshape(x.shape), backward

    def dropout(self, x: Tensor, dropout: Dropout) -> Tensor:
        return self._dropout(x, dropout) if dropout[0] > 0 else x

    @differentiable(1)
    def _dropout(self, x: Array, dropout: Dropout) -> tuple[Array, Backward]:
        draw = _draw(dropout, x)
        return norm.dropout(as_rows(x), *draw).reshape(x.shape), lambda d_out: (norm.dropout(as_rows(d_out), *draw),)

    def add_norm(
        self, x: Tensor, residual: Tensor | None, gamma: Tensor, beta: Tensor, eps: float, dropout: Dropout
    ) -> Tensor:
        residual = as_tensor(np.zeros(x.shape, f32)) if residual is None else residual
        return self._add_norm(x, residual, gamma, beta, eps, dropout)

    @differentiable(4)
    def _add_norm(
        self, x: Array, residual: Array, gamma: Array, beta: Array, eps: float, dropout: Dropout
    ) -> tuple[Array, Backward]:
        inputs, draw = (as_rows(x), as_rows(residual), gamma), (f32(eps), *_draw(dropout, x))
        out = norm.add_norm_forward(*inputs, beta, *draw).reshape(x.shape)
        return out, lambda d_out: norm.add_norm_backward(as_rows(d_out), *inputs, *draw, THREADS)

    def attention(
        self, x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, heads: int, dropout: Dropout,
        relative: Tensor | None = None,
    ) -> Tensor:  # fmt: skip
        return self._attention(x, weight, bias, relative, mask, heads, dropout)

    @differentiable(4)
    def _attention(
        self, x: Array, weight: Array, bias: Array, relative: Array | None, mask: Array, heads: int, dropout: Dropout
    ) -> tuple[Array, Backward]:
        if mask.ndim == 1:
            offsets, penalty = mask.astype(np.int64), np.empty((0, 0, 0), f32)
        else:
            offsets, penalty = np.arange(len(mask) + 1) * mask.shape[2], (1 - mask) * f32(HIDDEN_SCORE)
        if offsets[-1] != len(as_rows(x)):
            raise ValueError(f"a mask of shape {mask.shape} does not fit tokens of shape {x.shape[:-1]}")
        product, product_backward = self._product(x, weight)
        distances = None if relative is None else self._products.weight_operand(relative)
        qkv = dense.operand(product, bias, self._products.dtype)
        inputs = (qkv, distances, offsets, penalty, heads, *_draw(dropout, x))

        def backward(d_context: Array) -> tuple[Array, ...]:
            d_distances = np.zeros(THREADS if relative is None else (THREADS, *relative.shape), f32)
            d_qkv = attention.attention_backward(self._products.operand(d_context), *inputs, d_distances)
            gradients = self._through_bias(d_qkv, product_backward)
            return gradients if relative is None else (*gradients, d_distances.sum(0))

        return attention.attention_forward(*inputs, THREADS).reshape(x.shape), backward

    @differentiable(2)
    def lstm(self, inputs: Array, weight: Array) -> tuple[Array, Backward]:
        directions, examples, steps, _ = inputs.shape
        width, parts = weight.shape[2], -(-THREADS // directions)
        gates, weight = inputs.copy(), self._products.weight_operand(weight).reshape(weight.shape)
        out = np.empty((directions, examples, steps, width), f32)
        cells = np.zeros((directions, examples, steps + 1, width), f32)
        previous = np.zeros(out.shape, weight.dtype)
        lstm.lstm_forward(gates, weight, cells, previous, out, parts)

        def backward(d_out: Array) -> tuple[Array, ...]:
            operand = np.empty(gates.shape, weight.dtype)
            lstm.lstm_backward(d_out, gates, weight, cells, operand, parts)
            d_weights = [matmul(as_rows(d), as_rows(h), True, False, THREADS) for d, h in zip(operand, previous)]
            return gates, np.stack(d_weights)

        return out, backward

    @differentiable(1)
    def log_softmax(self, logits: Array) -> tuple[Array, Backward]:
        out = norm.log_softmax_forward(logits)
        return out, lambda d_out: (norm.log_softmax_backward(d_out, out),)

    @differentiable(1)
    def label_loss(self, log_probs: Array, labels: Array) -> tuple[Array, Backward]:
        chosen, signs = (np.arange(len(labels)), np.maximum(labels, 0)), -(labels >= 0).astype(f32)

        def backward(d_losses: Array) -> tuple[Array, ...]:
            d_log_probs = np.zeros(log_probs.shape, f32)
            d_log_probs[chosen] = signs * d_losses
            return (d_log_probs,)

        return signs * log_probs[chosen], backward

    @differentiable(4)
    def crf_loss(
        self, emissions: Array, transitions: Array, first: Array, last: Array, tags: Array
    ) -> tuple[Array, Backward]:
        examples, _, count = emissions.shape
        shapes = examples, emissions.shape, (examples, count, count), (examples, count)
        losses, d_emissions, d_transitions, d_last = outputs = [np.zeros(shape) for shape in shapes]
        scores = (array.astype(np.float64) for array in (emissions, transitions, first, last))
        crf.loss_and_gradients(*scores, tags, *outputs)

        def backward(d_losses: Array) -> tuple[Array, ...]:
            shared = (np.einsum("e,e...", d_losses, d) for d in (d_transitions, d_emissions[:, 0], d_last))
            return tuple(d.astype(f32) for d in (d_losses[:, None, None] * d_emissions, *shared))

        return losses.astype(f32), backward

    # The update

    def accumulate(self, total: Tensor, gradient: Tensor) -> Tensor:
        update.accumulate(view(total).ravel(), view(gradient).ravel())
        return total

    def squared_norm(self, gradient: Tensor) -> float:
        return update.squared_norm(view(gradient).ravel())

    def adam(
        self, weight: Parameter, gradient: Tensor, moments: tuple[Parameter, ...], pace: Tensor,
        constants: tuple[float, ...], trust: bool,
    ) -> None:  # fmt: skip
        rule: Callable = update.lamb if trust else update.adam
        rule(*self._flat(weight, gradient, *moments), *_numbers(pace, constants))

    def momentum(
        self, weight: Parameter, gradient: Tensor, velocity: Parameter, pace: Tensor, constants: tuple[float, ...]
    ) -> None:
        update.momentum(*self._flat(weight, gradient, velocity), *_numbers(pace, constants))

    def _flat(self, weight: Parameter, *others: Tensor) -> list[Array]:
        """The weight, its bf16 copy (empty if it has none) and the others."""
        array = self.view(weight)
        return [array.ravel(), self._products.copy_of(array).ravel(), *(self.view(other).ravel() for other in others)]


_as_array = cache(lambda constants: np.array(constants, f32))


def _numbers(pace: Tensor, constants: tuple[float, ...]) -> tuple[Array, Array, int]:
    return view(pace), _as_array(constants), THREADS


def _gelu(x: Array, bias: Array, form: str, dtype: np.dtype) -> tuple[Array, Array]:
    return dense.gelu_forward(x, bias, SIGMOID_GELUS.get(form, (0.0, 0.0)), dtype)


def _draw(dropout: Dropout, x: Array) -> tuple[f32, int, Array]:
    """Dropout's arguments for the loops. A caller that brings no noise gets some from NumPy's generator."""
    rate, site, noise = dropout
    if noise is None:
        noise = np.random.randint(2**31, size=len(as_rows(x)), dtype=np.int32)
    return f32(rate), site, view(noise).ravel()
