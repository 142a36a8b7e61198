"""Attention, one example and head at a time, so that its scores stay in cache and padding costs nothing.

qkv is [tokens, 3 * hidden]; example e spans offsets[e]:offsets[e + 1]. `penalty` is added to the scores:
[examples, 1 or length, length], or empty when every token sees its whole example.
Backward computes the probabilities again; storing them would take memory in the square of the length.
"""

import numpy as np
from numba import prange
from numpy import float32 as f32

from .numerics import exp, inner, keep_factor, largest, mix, narrow, parallel
from .onednn import gemm


@inner
def _head(rows: np.ndarray, index: int, width: int) -> np.ndarray:
    return rows[:, index * width : (index + 1) * width]


@inner
def _square(buffer: np.ndarray, length: int) -> np.ndarray:
    return buffer[: length * length].reshape(length, length)


@inner
def _probabilities(query: np.ndarray, key: np.ndarray, penalty: np.ndarray, example: int, flat: np.ndarray) -> None:
    length, scale = len(query), f32(query.shape[1] ** -0.5)
    scores = _square(flat, length)
    gemm(query, key, scores, False, True)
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
        row, total = scores[i], f32(0)
        for j in range(length):
            total += row[j]
        inverse = f32(1) / total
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
    qkv: np.ndarray, offsets: np.ndarray, penalty: np.ndarray, heads: int,
    rate: f32, site: int, noise: np.ndarray, context: np.ndarray, parts: int,
) -> None:  # fmt: skip
    width, size = context.shape[1] // heads, _longest(offsets) ** 2
    for part in prange(parts):
        probs, kept = np.empty(size, f32), np.empty(size, qkv.dtype)
        for job in range(_first_job(offsets, heads, part, parts), _first_job(offsets, heads, part + 1, parts)):
            example, head = divmod(job, heads)
            start, end = offsets[example], offsets[example + 1]
            rows, length = qkv[start:end], end - start
            _probabilities(_head(rows, head, width), _head(rows, heads + head, width), penalty, example, probs)
            _drop(probs, length * length, rate, mix(mix(noise[start], site), head), kept)
            value = _head(rows, 2 * heads + head, width)
            gemm(_square(kept, length), value, _head(context[start:end], head, width), False, False)


@parallel
def attention_backward(
    d_context: np.ndarray, qkv: np.ndarray, offsets: np.ndarray, penalty: np.ndarray, heads: int,
    rate: f32, site: int, noise: np.ndarray, d_qkv: np.ndarray, parts: int,
) -> None:  # fmt: skip
    width, size = d_context.shape[1] // heads, _longest(offsets) ** 2
    scale = f32(width**-0.5)
    for part in prange(parts):
        probs, d_probs, operand = np.empty(size, f32), np.empty(size, f32), np.empty(size, qkv.dtype)
        for job in range(_first_job(offsets, heads, part, parts), _first_job(offsets, heads, part + 1, parts)):
            example, head = divmod(job, heads)
            start, end = offsets[example], offsets[example + 1]
            rows, d_rows, length = qkv[start:end], d_qkv[start:end], end - start
            query, key = _head(rows, head, width), _head(rows, heads + head, width)
            upstream, square = _head(d_context[start:end], head, width), _square(operand, length)
            dropout_key = mix(mix(noise[start], site), head)

            _probabilities(query, key, penalty, example, probs)
            _drop(probs, length * length, rate, dropout_key, operand)
            gemm(square, upstream, _head(d_rows, 2 * heads + head, width), True, False)

            gemm(upstream, _head(rows, 2 * heads + head, width), _square(d_probs, length), False, True)
            for k in range(length * length):
                d_probs[k] *= probs[k] * keep_factor(dropout_key, k, rate)
            for i in range(length):  # through the softmax
                row, d_row = probs[i * length : (i + 1) * length], d_probs[i * length : (i + 1) * length]
                total = f32(0)
                for j in range(length):
                    total += d_row[j]
                for j in range(length):
                    d_row[j] -= row[j] * total
            for k in range(length * length):
                operand[k] = narrow(d_probs[k] * scale, operand)
            gemm(square, key, _head(d_rows, head, width), False, False)
            gemm(square, query, _head(d_rows, heads + head, width), True, False)
