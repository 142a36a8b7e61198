"""The passes around a matrix product: bias, GELU and the change to and from operands. All are [rows, width].

`dtype` is that of an operand, and `parts` the number of threads.
"""

import numpy as np
from numba import prange
from numpy import float32 as f32

from .numerics import added_up, copy, empty, exp, inner, narrow, own_zeros, parallel, share, sigmoid, widen


@parallel
def operand(x: np.ndarray, bias: np.ndarray | None, dtype: np.dtype) -> np.ndarray:
    out = empty(x.shape, dtype)
    for i in prange(len(x)):
        for j in range(x.shape[1]):
            out[i, j] = narrow(x[i, j] if bias is None else x[i, j] + bias[j], out)
    return out


@parallel
def add_bias(x: np.ndarray, bias: np.ndarray) -> None:
    for i in prange(len(x)):
        for j in range(len(bias)):
            x[i, j] += bias[j]


@parallel
def bias_backward(d_out: np.ndarray, dtype: np.dtype, parts: int) -> tuple[np.ndarray, np.ndarray]:
    """`d_out` as an operand, and the bias's gradient."""
    d_x, sums = empty(d_out.shape, dtype), empty((parts, d_out.shape[1]), f32)
    for part in prange(parts):
        start, end = share(len(d_out), part, parts)
        total = own_zeros(sums.shape[1])
        for i in range(start, end):
            source, target = d_out[i], d_x[i]
            for j in range(len(total)):
                total[j] += source[j]
                target[j] = narrow(source[j], target)
        copy(total, sums[part])
    return d_x, added_up(sums)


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
def gelu_forward(
    x: np.ndarray, bias: np.ndarray, form: tuple[float, float], dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """GELU(x + bias) and its slope. `form` is one of SIGMOID_GELUS, or zeros for the erf form."""
    out, slope = empty(x.shape, dtype), empty(x.shape, dtype)
    linear, cubic = f32(form[0]), f32(form[1])
    for i in prange(len(x)):
        if linear == 0:
            for j in range(len(bias)):
                value, change = _erf_gelu(x[i, j] + bias[j])
                out[i, j], slope[i, j] = narrow(value, out), narrow(change, slope)
        else:
            for j in range(len(bias)):
                value, change = _sigmoid_gelu(x[i, j] + bias[j], linear, cubic)
                out[i, j], slope[i, j] = narrow(value, out), narrow(change, slope)
    return out, slope


@parallel
def gelu_backward(d_out: np.ndarray, slope: np.ndarray, parts: int) -> np.ndarray:
    """Turns `slope` into the input's gradient, and returns the bias's."""
    sums = empty((parts, d_out.shape[1]), f32)
    for part in prange(parts):
        start, end = share(len(d_out), part, parts)
        total = own_zeros(sums.shape[1])
        for i in range(start, end):
            source, target = d_out[i], slope[i]
            for j in range(len(total)):
                gradient = source[j] * widen(target[j])
                total[j] += gradient
                target[j] = narrow(gradient, target)
        copy(total, sums[part])
    return added_up(sums)


@parallel
def gather_backward(d_out: np.ndarray, rows: np.ndarray, table_rows: int, parts: int) -> np.ndarray:
    d_table = empty((table_rows, d_out.shape[1]), f32)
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
    return d_table
