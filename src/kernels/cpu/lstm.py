"""An LSTM's steps. Arrays are [directions, examples, steps, ...]; a thread takes some examples of one direction."""

import numpy as np
from numba import prange
from numpy import float32 as f32

from .numerics import inner, narrow, parallel, share, sigmoid
from .onednn import gemm


@inner
def _tanh(x: f32) -> f32:
    return f32(2) * sigmoid(f32(2) * x) - f32(1)


@inner
def _four(row: np.ndarray) -> tuple[np.ndarray, ...]:
    width = len(row) // 4
    return row[:width], row[width : 2 * width], row[2 * width : 3 * width], row[3 * width :]


@parallel
def lstm_forward(
    gates: np.ndarray, weight: np.ndarray, cells: np.ndarray, previous: np.ndarray, out: np.ndarray, parts: int
) -> None:
    """Turns `gates` from the inputs' part into the gates' values. `cells` and the operand `previous` start as
    zeros, and get the state before each step."""
    directions, examples, steps, width = out.shape
    for job in prange(directions * parts):
        way, part = divmod(np.int64(job), parts)
        start, end = share(examples, part, parts)
        for t in range(steps if start < end else 0):
            gemm(previous[way, start:end, t], weight[way], gates[way, start:end, t], False, True, 1)
            for e in range(start, end):
                enter, forget, candidate, leave = _four(gates[way, e, t])
                before, cell, hidden = cells[way, e, t], cells[way, e, t + 1], out[way, e, t]
                for gate in enter, forget, leave:
                    for j in range(width):
                        gate[j] = sigmoid(gate[j])
                for j in range(width):
                    candidate[j] = _tanh(candidate[j])
                for j in range(width):
                    cell[j] = forget[j] * before[j] + enter[j] * candidate[j]
                    hidden[j] = leave[j] * _tanh(cell[j])
                for j in range(width if t + 1 < steps else 0):
                    previous[way, e, t + 1, j] = narrow(hidden[j], previous)


@parallel
def lstm_backward(
    d_out: np.ndarray, gates: np.ndarray, weight: np.ndarray, cells: np.ndarray, operand: np.ndarray, parts: int
) -> None:
    """Turns `gates` into their inputs' gradient, and writes that as an `operand` too."""
    directions, examples, steps, width = d_out.shape
    for job in prange(directions * parts):
        way, part = divmod(np.int64(job), parts)
        start, end = share(examples, part, parts)
        d_hiddens, d_cells = np.zeros((end - start, width), f32), np.zeros((end - start, width), f32)
        for t in range(steps - 1 if start < end else -1, -1, -1):
            for e in range(start, end):
                row, narrowed = gates[way, e, t], operand[way, e, t]
                enter, forget, candidate, leave = _four(row)
                before, cell, upstream = cells[way, e, t], cells[way, e, t + 1], d_out[way, e, t]
                d_hidden, d_cell = d_hiddens[e - start], d_cells[e - start]
                for j in range(width):
                    squashed, d_h = _tanh(cell[j]), d_hidden[j] + upstream[j]
                    d_cell[j] += d_h * leave[j] * (f32(1) - squashed * squashed)
                    leave[j] *= d_h * squashed * (f32(1) - leave[j])
                for j in range(width):
                    i, f, c, d_c = enter[j], forget[j], candidate[j], d_cell[j]
                    enter[j], candidate[j] = d_c * c * i * (f32(1) - i), d_c * i * (f32(1) - c * c)
                    forget[j], d_cell[j] = d_c * before[j] * f * (f32(1) - f), d_c * f
                for j in range(len(row)):
                    narrowed[j] = narrow(row[j], narrowed)
            gemm(operand[way, start:end, t], weight[way], d_hiddens, False, False)
