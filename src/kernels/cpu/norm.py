"""Dropout, residual and LayerNorm in one pass, and log-softmax. Arrays are [rows, width]."""

import numpy as np
from numba import prange
from numpy import float32 as f32

from .numerics import added_up, copy, empty, exp, inner, keep_factor, largest, mix, own_zeros, parallel, share


@inner
def _drop(x: np.ndarray, rate: f32, key: int, out: np.ndarray) -> None:
    if rate > 0:
        for j in range(len(x)):
            out[j] = x[j] * keep_factor(key, j, rate)
    else:
        copy(x, out)


@parallel
def dropout(x: np.ndarray, rate: f32, site: int, noise: np.ndarray) -> np.ndarray:
    """Its own backward."""
    out = empty(x.shape, f32)
    for i in prange(len(x)):
        _drop(x[i], rate, mix(noise[i], site), out[i])
    return out


@inner
def _standardise(x: np.ndarray, residual: np.ndarray, rate: f32, key: int, eps: f32, out: np.ndarray) -> f32:
    """Writes dropout(x) + residual with mean 0 and variance 1. Returns 1 / its former deviation."""
    _drop(x, rate, key, out)
    total, squares = f32(0), f32(0)
    for j in range(len(x)):
        out[j] += residual[j]
        total += out[j]
    mean = total / f32(len(x))
    for j in range(len(x)):
        squares += (out[j] - mean) * (out[j] - mean)
    scale = f32(1) / np.sqrt(squares / f32(len(x)) + eps)
    for j in range(len(x)):
        out[j] = (out[j] - mean) * scale
    return scale


@parallel
def add_norm_forward(
    x: np.ndarray, residual: np.ndarray, gamma: np.ndarray, beta: np.ndarray, eps: f32,
    rate: f32, site: int, noise: np.ndarray,
) -> np.ndarray:  # fmt: skip
    out = empty(x.shape, f32)
    for i in prange(len(x)):
        row = out[i]
        _standardise(x[i], residual[i], rate, mix(noise[i], site), eps, row)
        for j in range(len(row)):
            row[j] = row[j] * gamma[j] + beta[j]
    return out


@parallel
def add_norm_backward(
    d_out: np.ndarray, x: np.ndarray, residual: np.ndarray, gamma: np.ndarray, eps: f32,
    rate: f32, site: int, noise: np.ndarray, parts: int,
) -> tuple[np.ndarray, ...]:  # fmt: skip
    """Standardises the inputs again, since autodiff keeps them anyway."""
    d_x, d_residual = empty(x.shape, f32), empty(x.shape, f32)
    d_gammas, d_betas = empty((parts, len(gamma)), f32), empty((parts, len(gamma)), f32)
    for part in prange(parts):
        start, end = share(len(x), part, parts)
        d_gamma, d_beta = own_zeros(len(gamma)), own_zeros(len(gamma))
        for i in range(start, end):
            key, upstream, row = mix(noise[i], site), d_out[i], d_residual[i]
            scale = _standardise(x[i], residual[i], rate, key, eps, row)
            total, along = f32(0), f32(0)
            for j in range(len(row)):
                d_gamma[j] += upstream[j] * row[j]
                d_beta[j] += upstream[j]
            for j in range(len(row)):
                total += upstream[j] * gamma[j]
                along += upstream[j] * gamma[j] * row[j]
            total, along = total / f32(len(row)), along / f32(len(row))
            for j in range(len(row)):
                row[j] = scale * (upstream[j] * gamma[j] - total - row[j] * along)
            _drop(row, rate, key, d_x[i])
        copy(d_gamma, d_gammas[part])
        copy(d_beta, d_betas[part])
    return d_x, d_residual, added_up(d_gammas), added_up(d_betas)


@parallel
def log_softmax_forward(logits: np.ndarray) -> np.ndarray:
    out = empty(logits.shape, f32)
    for i in prange(len(logits)):
        row = logits[i]
        peak, total = largest(row), f32(0)
        for j in range(len(row)):
            total += exp(row[j] - peak)
        shift = peak + np.log(total)
        for j in range(len(row)):
            out[i, j] = row[j] - shift
    return out


@parallel
def log_softmax_backward(d_out: np.ndarray, out: np.ndarray) -> np.ndarray:
    d_logits = empty(out.shape, f32)
    for i in prange(len(out)):
        total = f32(0)
        for j in range(out.shape[1]):
            total += d_out[i, j]
        for j in range(out.shape[1]):
            d_logits[i, j] = d_out[i, j] - exp(out[i, j]) * total
    return d_logits
