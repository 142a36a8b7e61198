"""The optimizer's passes over flat arrays. They are bound by memory, so each array is touched once."""

import numpy as np
from numba import prange
from numpy import float32 as f32

from .numerics import inner, narrow, parallel, share

_BLOCK = 4096  # float32 sums are exact enough over a block; blocks add up in float64


@parallel
def accumulate(total: np.ndarray, gradient: np.ndarray) -> None:
    for i in prange(len(total)):
        total[i] += gradient[i]


@parallel
def squared_norm(values: np.ndarray) -> float:
    total = 0.0
    for index in prange((len(values) + _BLOCK - 1) // _BLOCK):
        block, partial = values[index * _BLOCK : (index + 1) * _BLOCK], f32(0)
        for i in range(len(block)):
            partial += block[i] * block[i]
        total += partial
    return total


@inner
def _flush(value: f32) -> f32:
    """The moments of unused embeddings decay into denormals, which are slow on many CPUs."""
    return f32(0) if abs(value) < f32(1e-32) else value


@parallel
def adam(
    weights: np.ndarray, gradients: np.ndarray, means: np.ndarray, squares: np.ndarray, copies: np.ndarray,
    pace: np.ndarray, constants: np.ndarray, parts: int,
) -> None:  # fmt: skip
    """Also refreshes `copies`, the weights as operands, unless it is empty."""
    step, decay, beta1, beta2, eps = (
        constants[0] * pace[0],
        constants[1],
        constants[2],
        constants[3],
        constants[4],
    )
    clip, unbias1, unbias2 = pace[1], pace[2], pace[3]
    for part in prange(parts):
        start, end = share(len(weights), part, parts)
        weight, gradient, copy = weights[start:end], gradients[start:end], copies[start:end]
        mean, square = means[start:end], squares[start:end]
        for i in range(len(weight)):
            clipped = gradient[i] * clip
            m = _flush(beta1 * mean[i] + (f32(1) - beta1) * clipped)
            v = _flush(beta2 * square[i] + (f32(1) - beta2) * clipped * clipped)
            w = weight[i] - step * (m * unbias1 / (np.sqrt(v * unbias2) + eps) + decay * weight[i])
            mean[i], square[i], weight[i] = m, v, w
            if len(copy):
                copy[i] = narrow(w, copy)
