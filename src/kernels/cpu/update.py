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
        total += float(partial)
    return total


@inner
def _flush(value: f32) -> f32:
    """The moments of unused embeddings decay into denormals, which are slow on many CPUs."""
    return f32(0) if abs(value) < f32(1e-32) else value


@inner
def _adam_direction(
    i: int, weight: np.ndarray, gradient: np.ndarray, mean: np.ndarray, square: np.ndarray, numbers: tuple
) -> f32:
    """Also moves the moments on."""
    clip, unbias1, unbias2, decay, beta1, beta2, eps = numbers
    clipped = gradient[i] * clip
    m = _flush(beta1 * mean[i] + (f32(1) - beta1) * clipped)
    v = _flush(beta2 * square[i] + (f32(1) - beta2) * clipped * clipped)
    mean[i], square[i] = m, v
    return m * unbias1 / (np.sqrt(v * unbias2) + eps) + decay * weight[i]


@inner
def _adam_numbers(pace: np.ndarray, constants: np.ndarray) -> tuple:
    return pace[1], pace[2], pace[3], constants[1], constants[2], constants[3], constants[4]


@inner
def _move(i: int, weight: np.ndarray, copy: np.ndarray, step: f32) -> None:
    """`copy` holds the weights as bf16 operands, or is empty."""
    moved = weight[i] - step
    weight[i] = moved
    if len(copy):
        copy[i] = narrow(moved, copy)


@parallel
def adam(
    weights: np.ndarray, copies: np.ndarray, gradients: np.ndarray, means: np.ndarray, squares: np.ndarray,
    pace: np.ndarray, constants: np.ndarray, parts: int,
) -> None:  # fmt: skip
    for part in prange(parts):
        start, end = share(len(weights), part, parts)
        own, rate = slice(start, end), constants[0] * pace[0]
        weight, copy, gradient, mean, square = weights[own], copies[own], gradients[own], means[own], squares[own]
        numbers = _adam_numbers(pace, constants)
        for i in range(len(weight)):
            _move(i, weight, copy, rate * _adam_direction(i, weight, gradient, mean, square, numbers))


def lamb(
    weights: np.ndarray, copies: np.ndarray, gradients: np.ndarray, means: np.ndarray, squares: np.ndarray,
    pace: np.ndarray, constants: np.ndarray, parts: int,
) -> None:  # fmt: skip
    """Overwrites the gradients."""
    _adam_directions(weights, gradients, means, squares, pace, constants, parts)
    size, step = squared_norm(weights), squared_norm(gradients)
    trust = (size / step) ** 0.5 if min(size, step) > 0 else 1.0
    _descend(weights, copies, gradients, f32(constants[0] * pace[0] * trust), parts)


@parallel
def _adam_directions(
    weights: np.ndarray, gradients: np.ndarray, means: np.ndarray, squares: np.ndarray,
    pace: np.ndarray, constants: np.ndarray, parts: int,
) -> None:  # fmt: skip
    for part in prange(parts):
        start, end = share(len(weights), part, parts)
        own, numbers = slice(start, end), _adam_numbers(pace, constants)
        weight, gradient, mean, square = weights[own], gradients[own], means[own], squares[own]
        for i in range(len(weight)):
            gradient[i] = _adam_direction(i, weight, gradient, mean, square, numbers)


@parallel
def _descend(weights: np.ndarray, copies: np.ndarray, directions: np.ndarray, rate: f32, parts: int) -> None:
    for part in prange(parts):
        start, end = share(len(weights), part, parts)
        own = slice(start, end)
        weight, copy, direction = weights[own], copies[own], directions[own]
        for i in range(len(weight)):
            _move(i, weight, copy, rate * direction[i])


@parallel
def momentum(
    weights: np.ndarray, copies: np.ndarray, gradients: np.ndarray, velocities: np.ndarray,
    pace: np.ndarray, constants: np.ndarray, parts: int,
) -> None:  # fmt: skip
    rate, decay, kept, clip = constants[0] * pace[0], constants[1], constants[2], pace[1]
    for part in prange(parts):
        start, end = share(len(weights), part, parts)
        own = slice(start, end)
        weight, copy, gradient, velocity = weights[own], copies[own], gradients[own], velocities[own]
        for i in range(len(weight)):
            velocity[i] = _flush(kept * velocity[i] + gradient[i] * clip)
            _move(i, weight, copy, rate * (velocity[i] + decay * weight[i]))
