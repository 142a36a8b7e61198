"""Attention, one example and head at a time, so that its scores stay in cache and padding costs nothing.

qkv is [tokens, 3 * hidden]; example e spans offsets[e]:offsets[e + 1]. `penalty` is added to the scores:
[examples, 1 or length, length], or empty when every token sees its whole example.
`relative` is NEZHA's table of distances; numba leaves its branches out when it is None.
Backward computes the probabilities again; storing them would take memory in the square of the length.
"""

import numpy as np
from numba import prange
from numpy import float32 as f32

from .numerics import empty, exp, inner, keep_factor, largest, mix, narrow, parallel, widen
from .onednn import gemm


@inner
def _head(rows: np.ndarray, index: int, width: int) -> np.ndarray:
    return rows[:, index * width : (index + 1) * width]


@inner
def _square(buffer: np.ndarray, length: int) -> np.ndarray:
    return buffer[: length * length].reshape(length, length)


@inner
def _near(query: int, length: int, reach: int) -> tuple[int, int]:
    """The run of keys whose distances have vectors of their own. Those beyond share the table's two ends."""
    return max(query - reach + 1, 0), min(query + reach, length)


@inner
def _add_by_distance(vectors: np.ndarray, relative: np.ndarray, square: np.ndarray) -> None:
    """square[i, j] += vectors[i] @ the vector of distance j - i."""
    length, reach = len(square), len(relative) // 2
    products = np.empty((length, len(relative)), f32)
    gemm(vectors, relative, products, False, True)
    for i in range(length):
        first, end = _near(i, length, reach)
        before, after, lowest, highest = square[i, :first], square[i, end:], products[i, 0], products[i, -1]
        for j in range(len(before)):
            before[j] += lowest
        for j in range(first, end):
            square[i, j] += products[i, j - i + reach]
        for j in range(len(after)):
            after[j] += highest


@inner
def _sum_by_distance(square: np.ndarray, relative: np.ndarray) -> np.ndarray:
    """[length, length] -> [length, distances], both operands."""
    length, reach = len(square), len(relative) // 2
    sums = np.zeros((length, len(relative)), square.dtype)
    for i in range(length):
        first, end = _near(i, length, reach)
        sums[i, 0], sums[i, -1] = narrow(_total(square[i, :first]), sums), narrow(_total(square[i, end:]), sums)
        for j in range(first, end):
            sums[i, j - i + reach] = square[i, j]
    return sums


@inner
def _total(row: np.ndarray) -> f32:
    total = f32(0)
    for j in range(len(row)):
        total += widen(row[j])
    return total


@inner
def _probabilities(
    query: np.ndarray, key: np.ndarray, relative: np.ndarray, penalty: np.ndarray, example: int, flat: np.ndarray
) -> None:
    length, scale = len(query), f32(query.shape[1] ** -0.5)
    scores = _square(flat, length)
    gemm(query, key, scores, False, True)
    if relative is not None:
        _add_by_distance(query, relative, scores)
    for i in range(length):
        row = scores[i]
        if len(penalty):
            hidden = penalty[example, i % penalty.shape[1]]
            for j in range(length):
                row[j] += hidden[j]
        peak = largest(row)
        for j in range(length):
            row[j] -= peak
    for k in range(length * length):  # one long loop: rows are often shorter than a few vectors
        flat[k] = exp(flat[k] * scale)
    for i in range(length):
        row = scores[i]
        inverse = f32(1) / _total(row)
        for j in range(length):
            row[j] *= inverse


@inner
def _drop(flat: np.ndarray, count: int, rate: f32, key: int, out: np.ndarray) -> None:
    if rate > 0:
        for k in range(count):
            out[k] = narrow(flat[k] * keep_factor(key, k, rate), out)
    else:
        for k in range(count):
            out[k] = narrow(flat[k], out)


@inner
def _longest(offsets: np.ndarray) -> int:
    longest = 0
    for example in range(len(offsets) - 1):
        longest = max(longest, offsets[example + 1] - offsets[example])
    return longest


@inner
def _first_job(offsets: np.ndarray, heads: int, part: int, parts: int) -> int:
    """A job is one head of one example. Each thread takes a run of them of about equal cost."""
    lengths = offsets[1:] - offsets[:-1]
    costs = lengths * (lengths + 64)
    before = np.cumsum(costs) - costs
    target = (before[-1] + costs[-1]) * np.int64(part) / parts
    example = np.searchsorted(before, target, side="right") - 1
    return example * heads + round(heads * (target - before[example]) / costs[example])


@parallel
def attention_forward(
    qkv: np.ndarray, relative: np.ndarray, offsets: np.ndarray, penalty: np.ndarray, heads: int,
    rate: f32, site: int, noise: np.ndarray, parts: int,
) -> np.ndarray:  # fmt: skip
    context = empty((len(qkv), qkv.shape[1] // 3), f32)
    width, size = context.shape[1] // heads, _longest(offsets) ** 2
    for part in prange(parts):
        probs, kept = np.empty(size, f32), np.empty(size, qkv.dtype)
        for job in range(_first_job(offsets, heads, part, parts), _first_job(offsets, heads, part + 1, parts)):
            example, head = divmod(job, heads)
            start, end = offsets[example], offsets[example + 1]
            rows, length = qkv[start:end], end - start
            query, key = _head(rows, head, width), _head(rows, heads + head, width)
            _probabilities(query, key, relative, penalty, example, probs)
            _drop(probs, length * length, rate, mix(mix(noise[start], site), head), kept)
            square, out = _square(kept, length), _head(context[start:end], head, width)
            gemm(square, _head(rows, 2 * heads + head, width), out, False, False)
            if relative is not None:
                gemm(_sum_by_distance(square, relative), relative, out, False, False, 1)
    return context


@parallel
def attention_backward(
    d_context: np.ndarray, qkv: np.ndarray, relative: np.ndarray, offsets: np.ndarray, penalty: np.ndarray, heads: int,
    rate: f32, site: int, noise: np.ndarray, d_relatives: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """The gradient of qkv. `d_relatives` has a zeroed table for each thread."""
    d_qkv = empty(qkv.shape, f32)
    width, size = d_context.shape[1] // heads, _longest(offsets) ** 2
    scale, parts = f32(width**-0.5), len(d_relatives)
    for part in prange(parts):
        probs, d_probs, operand = np.empty(size, f32), np.empty(size, f32), np.empty(size, qkv.dtype)
        for job in range(_first_job(offsets, heads, part, parts), _first_job(offsets, heads, part + 1, parts)):
            example, head = divmod(job, heads)
            start, end = offsets[example], offsets[example + 1]
            rows, d_rows, length = qkv[start:end], d_qkv[start:end], end - start
            query, key = _head(rows, head, width), _head(rows, heads + head, width)
            upstream, square = _head(d_context[start:end], head, width), _square(operand, length)
            dropout_key = mix(mix(noise[start], site), head)

            _probabilities(query, key, relative, penalty, example, probs)
            _drop(probs, length * length, rate, dropout_key, operand)
            gemm(square, upstream, _head(d_rows, 2 * heads + head, width), True, False)

            gemm(upstream, _head(rows, 2 * heads + head, width), _square(d_probs, length), False, True)
            if relative is not None:
                _add_by_distance(upstream, relative, _square(d_probs, length))
                gemm(_sum_by_distance(square, relative), upstream, d_relatives[part], True, False, 1)
            for k in range(length * length):
                d_probs[k] *= probs[k] * keep_factor(dropout_key, k, rate)
            for i in range(length):  # through the softmax
                row, d_row = probs[i * length : (i + 1) * length], d_probs[i * length : (i + 1) * length]
                total = _total(d_row)
                for j in range(length):
                    d_row[j] -= row[j] * total
            for k in range(length * length):
                operand[k] = narrow(d_probs[k] * scale, operand)
            gemm(square, key, _head(d_rows, head, width), False, False)
            gemm(square, query, _head(d_rows, heads + head, width), True, False)
            if relative is not None:
                summed = _sum_by_distance(square, relative)
                gemm(summed, relative, _head(d_rows, head, width), False, False, 1)
                gemm(summed, query, d_relatives[part], True, False, 1)
    return d_qkv
