"""The kernels in plain MindSpore: they define each operation, compile with `jit` and run on any device.

Tensors are float32 between operations; only matrix products take narrower operands.
Compiled code may hold tensors and plain tuples only: a NamedTuple silently stops the gradient.
"""

from collections.abc import Callable, Sequence

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from ..config import HIDDEN_SCORE, SIGMOID_GELUS

# (rate, site, noise). `site` numbers the place in the model and `noise` holds a random int32 for each
# token; the fast kernels derive their masks from the two, while these use the device's own generator.
Dropout = tuple[float, int, Tensor | None]

_DTYPES = {"fp32": ms.float32, "fp16": ms.float16, "bf16": ms.bfloat16}


@ms.jit_class
class Kernels:
    name = "plain MindSpore kernels"
    static_shapes = True  # each new input shape costs a compilation
    use_host_memory = False  # whether they work on NumPy views, outside MindSpore's operators

    def __init__(self, precision: str = "fp32") -> None:
        self.precision = precision
        self.dtype = _DTYPES[precision]

    def compile(self, function: Callable) -> Callable:
        return ms.jit(function)

    def tensor(self, array: np.ndarray) -> Tensor:
        return ms.from_numpy(np.ascontiguousarray(array))

    def differentiate(self, function: Callable, weights: Sequence[Parameter]) -> Callable:
        """A function that returns `function`'s value, and a gradient for each weight."""
        return self.compile(ms.value_and_grad(function, None, list(weights)))

    def hold(self, weights: Sequence[Parameter]) -> None:
        """Promises that from now on only this object's optimizer kernels change these weights."""

    def freeze(self) -> None:
        """Promises that the held weights will not change at all, and that no backward pass follows."""

    def recompute(self, layer: nn.Cell) -> None:
        """Makes the backward pass run this layer again, in place of keeping its activations."""
        layer.recompute()

    # The network

    def layer(self, layer: nn.Cell, x: Tensor, mask: Tensor, noise: Tensor | None, wanted: Tensor | None) -> Tensor:
        """Runs a cell that computes with these kernels alone, which the fast ones make one node of the tape."""
        return layer(x, mask, noise, wanted)

    def gather(self, table: Tensor, rows: Tensor) -> Tensor:  # [n, width], [...] -> [..., width]
        return ops.gather(table, rows, 0)

    def join(self, first: Tensor, second: Tensor) -> Tensor:  # along the last axis
        return ops.cat((first, second), -1)

    def total(self, values: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum. `weights` may be broadcast, and get no gradient."""
        return (values * weights).sum()

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:  # [..., in], [out, in] -> [..., out]
        rows = x.reshape(-1, x.shape[-1]).astype(self.dtype)
        product = ops.MatMul(transpose_b=True)(rows, weight.astype(self.dtype))
        return (product.astype(ms.float32) + bias).reshape(x.shape[:-1] + bias.shape)

    def gelu(self, x: Tensor, form: str) -> Tensor:
        if form == "gelu":
            return x * 0.5 * (1.0 + ops.erf(x * 0.7071067811865476))
        linear, cubic = SIGMOID_GELUS[form]
        return x * ops.sigmoid(x * (linear + cubic * x * x))

    def feed_forward(
        self, x: Tensor, up: Tensor, up_bias: Tensor, down: Tensor, down_bias: Tensor, form: str
    ) -> Tensor:
        return self.linear(self.gelu(self.linear(x, up, up_bias), form), down, down_bias)

    def dropout(self, x: Tensor, dropout: Dropout) -> Tensor:
        return ops.dropout(x, dropout[0]) if dropout[0] > 0 else x

    def add_norm(
        self, x: Tensor, residual: Tensor | None, gamma: Tensor, beta: Tensor, eps: float, dropout: Dropout
    ) -> Tensor:
        """LayerNorm(dropout(x) + residual)."""
        x = self.dropout(x, dropout)
        if residual is not None:
            x = x + residual
        return ops.LayerNorm(-1, -1, eps)(x, gamma, beta)[0]

    def attention(
        self, x: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, heads: int, dropout: Dropout,
        relative: Tensor | None = None,
    ) -> Tensor:  # fmt: skip
        """Self-attention, from the fused query, key and value product to the joined heads.

        `mask` is [rows, 1 or length, length], 1 where a query sees a key. The fast kernels also take
        [examples + 1] offsets into a flat run of tokens.
        `relative` is NEZHA's table: a vector for each distance from the query, added to keys and values.
        """
        rows, length, width = mask.shape[0], mask.shape[2], weight.shape[1] // heads
        qkv = self.linear(x, weight, bias).astype(self.dtype).reshape(rows, length, 3 * heads, width)
        query, key, value = ops.split(qkv.transpose(0, 2, 1, 3), heads, 1)  # [rows, heads, length, width]
        query = query * width**-0.5
        scores = ops.BatchMatMul(transpose_b=True)(query, key)
        if relative is not None:
            places, reach = ops.arange(length, dtype=ms.int32), relative.shape[0] // 2
            distances = ops.minimum(ops.maximum(places.reshape(1, -1) - places.reshape(-1, 1), -reach), reach)
            relative = self.gather(relative, distances + reach).astype(self.dtype)  # [length, length, width]
            scores = scores + _by_query(query, relative.transpose(0, 2, 1))
        probs = ops.softmax(scores.astype(ms.float32) + ops.expand_dims(1.0 - mask, 1) * HIDDEN_SCORE)
        probs = self.dropout(probs, dropout).astype(self.dtype)
        context = ops.BatchMatMul()(probs, value)
        if relative is not None:
            context = context + _by_query(probs, relative)
        return context.transpose(0, 2, 1, 3).reshape(x.shape).astype(ms.float32)

    def lstm(self, inputs: Tensor, weight: Tensor) -> Tensor:
        """The hidden state after each step, [directions, examples, steps, width].

        inputs [directions, examples, steps, 4 * width] is their part of the gates: input, forget, cell, output.
        weight [directions, 4 * width, width] gives the last hidden state's part.
        """
        hidden = cell = ops.zeros(inputs.shape[:2] + weight.shape[2:], ms.float32)
        states = []
        for step in ops.unstack(inputs, 2):
            gates = step + ops.BatchMatMul(transpose_b=True)(hidden, weight)
            enter, forget, candidate, leave = ops.split(gates, weight.shape[2], 2)
            cell = ops.sigmoid(forget) * cell + ops.sigmoid(enter) * ops.tanh(candidate)
            hidden = ops.sigmoid(leave) * ops.tanh(cell)
            states.append(hidden)
        return ops.stack(states, 2)

    def log_softmax(self, logits: Tensor) -> Tensor:  # [rows, classes]
        return ops.log_softmax(logits, -1)

    def label_loss(self, log_probs: Tensor, labels: Tensor) -> Tensor:  # [rows, classes], [rows] -> [rows]
        """Minus the log-probability of each row's label; 0 where the label is negative."""
        chosen = ops.gather_elements(log_probs, 1, ops.maximum(labels, 0).reshape(-1, 1))
        return -chosen.reshape(-1) * (labels >= 0).astype(ms.float32)

    def crf_loss(self, emissions: Tensor, transitions: Tensor, first: Tensor, last: Tensor, tags: Tensor) -> Tensor:
        """Minus the log-probability of each tag sequence.

        emissions [examples, words, tags]; transitions [from, to]; first and last [tags];
        tags [examples, words], -1 after an example's end.
        """
        real = ops.expand_dims((tags >= 0).astype(ms.float32), 2)  # [examples, words, 1]
        gold = ops.one_hot(ops.maximum(tags, 0), emissions.shape[2]).astype(ms.float32) * real
        # Scores count from the gold tag's, so they stay small however long the sequence is.
        emissions = emissions - (emissions * gold).sum(2, keepdims=True)
        steps, gold_steps, real_steps = ops.unstack(emissions, 1), ops.unstack(gold, 1), ops.unstack(real, 1)
        alpha, final = first + steps[0], gold_steps[0]  # [examples, tags]
        for t in range(1, len(steps)):
            advanced = _log_sum_exp(ops.expand_dims(alpha, 2) + transitions) + steps[t]
            alpha = advanced * real_steps[t] + alpha * (1.0 - real_steps[t])
            final = gold_steps[t] + final * (1.0 - real_steps[t])
        gold_score = (gold_steps[0] * first + final * last).sum(1)
        if len(steps) > 1:
            gold_score += (ops.matmul(gold[:, :-1], transitions) * gold[:, 1:]).sum((1, 2))
        return (_log_sum_exp(alpha + last) - gold_score) * real_steps[0].reshape(-1)

    # The update. `pace` is [schedule factor, gradient factor, 1 / (1 - beta1^t), 1 / (1 - beta2^t)].

    def accumulate(self, total: Tensor, gradient: Tensor) -> Tensor:
        return total + gradient

    def squared_norm(self, gradient: Tensor) -> Tensor:
        return ops.square(gradient).sum()

    def adam(
        self, weight: Parameter, gradient: Tensor, moments: tuple[Parameter, ...], pace: Tensor,
        constants: tuple[float, ...], trust: bool,
    ) -> None:  # fmt: skip
        """With `trust` it is Lamb: the step is scaled to the size of the weight."""
        rate, decay, beta1, beta2, eps = constants
        gradient = gradient * pace[1]
        mean = beta1 * moments[0] + (1.0 - beta1) * gradient
        square = beta2 * moments[1] + (1.0 - beta2) * gradient * gradient
        direction = mean * pace[2] / (ops.sqrt(square * pace[3]) + eps) + decay * weight
        if trust:
            size, step = self.squared_norm(weight), self.squared_norm(direction)
            direction = direction * ops.select(ops.minimum(size, step) > 0, ops.sqrt(size / step), ops.ones_like(size))
        ops.assign(moments[0], mean)
        ops.assign(moments[1], square)
        ops.assign(weight, weight - rate * pace[0] * direction)

    def momentum(
        self, weight: Parameter, gradient: Tensor, velocity: Parameter, pace: Tensor, constants: tuple[float, ...]
    ) -> None:
        rate, decay, momentum = constants
        moved = momentum * velocity + gradient * pace[1]
        ops.assign(velocity, moved)
        ops.assign(weight, weight - rate * pace[0] * (moved + decay * weight))


def _by_query(x: Tensor, matrices: Tensor) -> Tensor:
    """[rows, heads, length, a] times a matrix for each query, [length, a, b] -> [rows, heads, length, b]."""
    rows, heads, length, size = x.shape
    product = ops.BatchMatMul()(x.transpose(2, 0, 1, 3).reshape(length, rows * heads, size), matrices)
    return product.reshape(length, rows, heads, -1).transpose(1, 2, 0, 3)


def _log_sum_exp(scores: Tensor) -> Tensor:  # over axis 1
    peak = ops.stop_gradient(ops.amax(scores, 1))
    return ops.log(ops.exp(scores - ops.expand_dims(peak, 1)).sum(1)) + peak
