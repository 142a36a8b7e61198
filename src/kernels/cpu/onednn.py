"""Matrix products from the oneDNN that MindSpore ships. Each call runs on one thread; we split the work."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding
import mindspore
import numba
import numpy as np
from numba.extending import overload
from numpy import float32 as f32

from .numerics import THREADS, empty, parallel, share

_SYMBOLS = {numba.float32: "dnnl_sgemm", numba.uint16: "dnnl_gemm_bf16bf16f32"}
_PATH = Path(mindspore.__file__).parent / "lib" / "libdnnl.so.3"
LIBRARY = ctypes.CDLL(str(_PATH)) if _PATH.exists() else None
AVAILABLE = all(hasattr(LIBRARY, symbol) for symbol in _SYMBOLS.values())

_AVX512_CORE_BF16 = 0xE7  # dnnl_cpu_isa_t is a bit mask; later instruction sets include these bits
_SMALL_PRODUCT = 500_000  # multiplications that are not worth waking a thread for
_GRIDS = [(rows, THREADS // rows) for rows in range(1, THREADS + 1) if THREADS % rows == 0]


def link(symbol: str, signature: Any) -> Any:
    """A function of oneDNN for compiled code. Cached code cannot hold an address, but it can link to a name."""
    llvmlite.binding.add_symbol(f"mindbert_{symbol}", ctypes.cast(getattr(LIBRARY, symbol), ctypes.c_void_p).value)
    return numba.types.ExternalFunction(f"mindbert_{symbol}", signature)


_flag, _size, _scale, _matrix = numba.int8, numba.int64, numba.float32, (numba.uintp, numba.int64)  # and row stride
_SIGNATURE = numba.int32(_flag, _flag, _size, _size, _size, _scale, *_matrix, *_matrix, _scale, *_matrix)
_GEMMS = {dtype: link(symbol, _SIGNATURE) for dtype, symbol in _SYMBOLS.items() if AVAILABLE}


def has_bf16() -> bool:
    return LIBRARY is not None and ~LIBRARY.dnnl_get_effective_cpu_isa() & _AVX512_CORE_BF16 == 0


def gemm(a: Any, b: Any, c: Any, flip_a: Any, flip_b: Any, keep: Any = 0) -> Any:
    """c = keep * c + a @ b, transposing those that are flipped. Rows are contiguous. Compiled code only."""


@overload(gemm)
def _gemm(a: Any, b: Any, c: Any, flip_a: Any, flip_b: Any, keep: Any = 0) -> Callable:
    call = _GEMMS[a.dtype]

    def run(a: Any, b: Any, c: Any, flip_a: Any, flip_b: Any, keep: Any = 0) -> Any:
        return call(
            np.int8(84 if flip_a else 78), np.int8(84 if flip_b else 78),  # "T" or "N"
            c.shape[0], c.shape[1], a.shape[0] if flip_a else a.shape[1],
            f32(1), a.ctypes.data, a.strides[0] // a.itemsize, b.ctypes.data, b.strides[0] // b.itemsize,
            f32(keep), c.ctypes.data, c.strides[0] // c.itemsize,
        )  # fmt: skip

    return run


def matmul(a: np.ndarray, b: np.ndarray, flip_a: bool = False, flip_b: bool = False) -> np.ndarray:
    """The float32 product of two operands, on all cores."""
    rows, depth = a.shape[::-1] if flip_a else a.shape
    columns = b.shape[0] if flip_b else b.shape[1]
    # A thread repacks its rows of a and its columns of b, so the squarest tiles cost least.
    grids = _GRIDS if rows * columns * depth > _SMALL_PRODUCT else [(1, 1)]
    grid = min(grids, key=lambda grid: rows / grid[0] + columns / grid[1])
    c = empty((rows, columns))
    if _multiply_tiles(a, b, c, flip_a, flip_b, *grid):
        raise MemoryError("oneDNN could not run a matrix product")
    return c


@parallel
def _multiply_tiles(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, flip_a: bool, flip_b: bool, down: int, across: int
) -> int:
    failures = 0
    for tile in numba.prange(down * across):
        top, bottom = share(c.shape[0], np.int64(tile) // across, down)
        left, right = share(c.shape[1], np.int64(tile) % across, across)
        if top < bottom and left < right:
            rows = a[:, top:bottom] if flip_a else a[top:bottom, :]
            columns = b[left:right, :] if flip_b else b[:, left:right]
            failures += gemm(rows, columns, c[top:bottom, left:right], flip_a, flip_b)
    return failures
