"""The passes around a matrix product: bias, GELU and the change to and from operands. All are [rows, width].

A backward pass also sums the bias's gradient, into one row of `sums` for each thread.
"""

import numpy as np
from numba import prange
from numpy import float32 as f32

from .numerics import copy, exp, inner, narrow, own_zeros, parallel, share, sigmoid, widen


@parallel
def add_bias(x: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    for i in prange(len(x)):
        for j in range(len(bias)):
            out[i, j] = narrow(x[i, j] + bias[j], out)


@parallel
def add_bias_in_place(x: np.ndarray, bias: np.ndarray) -> None:  # add_bias(x, bias, x) would not vectorise
    for i in prange(len(x)):
        for j in range(len(bias)):
            x[i, j] += bias[j]


@parallel
def bias_backward(d_out: np.ndarray, d_x: np.ndarray, sums: np.ndarray) -> None:
    for part in prange(len(sums)):
        start, end = share(len(d_out), part, len(sums))
        total = own_zeros(sums.shape[1])
        for i in range(start, end):
            source, target = d_out[i], d_x[i]
            for j in range(len(total)):
                total[j] += source[j]
                target[j] = narrow(source[j], target)
        copy(total, sums[part])


@inner
def _erf_gelu(x: f32) -> tuple[f32, f32]:
    """Value and slope. The normal tail is formula 26.2.17 of Abramowitz and Stegun (error < 7.5e-8)."""
    density = exp(f32(-0.5) * x * x) * f32(0.3989422804)
    t = f32(1) / (f32(1) + f32(0.2316419) * abs(x))
    series = f32(1.781477937) + t * (f32(-1.821255978) + t * f32(1.330274429))
    tail = density * t * (f32(0.319381530) + t * (f32(-0.356563782) + t * series))
    gate = tail if x < 0 else f32(1) - tail
    return x * gate, gate + x * density


@inner
def _sigmoid_gelu(x: f32, linear: f32, cubic: f32) -> tuple[f32, f32]:
    gate = sigmoid(x * (linear + cubic * x * x))
    return x * gate, gate + x * gate * (f32(1) - gate) * (linear + f32(3) * cubic * x * x)


@parallel
def gelu_forward(x: np.ndarray, bias: np.ndarray, linear: f32, cubic: f32, out: np.ndarray, slope: np.ndarray) -> None:
    """GELU(x + bias) and its slope; the erf form if `linear` is 0."""
    for i in prange(len(x)):
        if linear == 0:
            for j in range(len(bias)):
                value, change = _erf_gelu(x[i, j] + bias[j])
                out[i, j], slope[i, j] = narrow(value, out), narrow(change, slope)
        else:
            for j in range(len(bias)):
                value, change = _sigmoid_gelu(x[i, j] + bias[j], linear, cubic)
                out[i, j], slope[i, j] = narrow(value, out), narrow(change, slope)


@parallel
def gelu_backward(d_out: np.ndarray, slope: np.ndarray, sums: np.ndarray) -> None:
    """Turns `slope` into the input's gradient."""
    for part in prange(len(sums)):
        start, end = share(len(d_out), part, len(sums))
        total = own_zeros(sums.shape[1])
        for i in range(start, end):
            source, target = d_out[i], slope[i]
            for j in range(len(total)):
                gradient = source[j] * widen(target[j])
                total[j] += gradient
                target[j] = narrow(gradient, target)
        copy(total, sums[part])


@parallel
def gather_backward(d_out: np.ndarray, rows: np.ndarray, d_table: np.ndarray, parts: int) -> None:
    for part in prange(parts):  # each thread owns some rows of the table, so none collide
        start, end = share(len(d_table), part, parts)
        own = d_table[start:end].reshape(-1)
        for k in range(len(own)):
            own[k] = 0
        for i in range(len(rows)):
            if start <= rows[i] < end:
                source, target = d_out[i], d_table[rows[i]]
                for j in range(len(source)):
                    target[j] += source[j]
