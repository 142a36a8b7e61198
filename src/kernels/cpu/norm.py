"""Dropout, residual and LayerNorm in one pass, and log-softmax. Arrays are [rows, width]."""

import numpy as np
from numba import prange
from numpy import float32 as f32

from .numerics import copy, exp, inner, keep_factor, largest, mix, own_zeros, parallel, share


@inner
def _drop(x: np.ndarray, rate: f32, key: int, out: np.ndarray) -> None:
    if rate > 0:
        for j in range(len(x)):
            out[j] = x[j] * keep_factor(key, j, rate)
    else:
        copy(x, out)


@parallel
def dropout(x: np.ndarray, rate: f32, site: int, noise: np.ndarray, out: np.ndarray) -> None:
    """Its own backward."""
    for i in prange(len(x)):
        _drop(x[i], rate, mix(noise[i], site), out[i])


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
    rate: f32, site: int, noise: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    for i in prange(len(x)):
        row = out[i]
        _standardise(x[i], residual[i], rate, mix(noise[i], site), eps, row)
        for j in range(len(row)):
            row[j] = row[j] * gamma[j] + beta[j]


@parallel
def add_norm_backward(
    d_out: np.ndarray, x: np.ndarray, residual: np.ndarray, gamma: np.ndarray, eps: f32,
    rate: f32, site: int, noise: np.ndarray,
    d_x: np.ndarray, d_residual: np.ndarray, d_gammas: np.ndarray, d_betas: np.ndarray,
) -> None:  # fmt: skip
    """Standardises the inputs again, since autodiff keeps them anyway."""
    for part in prange(len(d_gammas)):
        start, end = share(len(x), part, len(d_gammas))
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


@parallel
def log_softmax_forward(logits: np.ndarray, out: np.ndarray) -> None:
    for i in prange(len(logits)):
        row = logits[i]
        peak, total = largest(row), f32(0)
        for j in range(len(row)):
            total += exp(row[j] - peak)
        shift = peak + np.log(total)
        for j in range(len(row)):
            out[i, j] = row[j] - shift


@parallel
def log_softmax_backward(d_out: np.ndarray, out: np.ndarray, d_logits: np.ndarray) -> None:
    for i in prange(len(out)):
        total = f32(0)
        for j in range(out.shape[1]):
            total += d_out[i, j]
        for j in range(out.shape[1]):
            d_logits[i, j] = d_out[i, j] - exp(out[i, j]) * total
