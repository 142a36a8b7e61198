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

from .numerics import empty, inner, parallel, share

_SYMBOLS = {numba.float32: "dnnl_sgemm", numba.uint16: "dnnl_gemm_bf16bf16f32"}
_PATH = Path(mindspore.__file__).parent / "lib" / "libdnnl.so.3"
LIBRARY = ctypes.CDLL(str(_PATH)) if _PATH.exists() else None
AVAILABLE = all(hasattr(LIBRARY, symbol) for symbol in _SYMBOLS.values())

_AVX512_CORE_BF16 = 0xE7  # dnnl_cpu_isa_t is a bit mask; later instruction sets include these bits
_SMALL_PRODUCT = 500_000  # multiplications that are not worth waking a thread for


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


@inner
def _multiply_tile(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, flip_a: bool, flip_b: bool, tile: int, tiles: int
) -> int:
    """A thread repacks its rows of a and its columns of b, so the squarest tiles cost least."""
    rows, columns = c.shape
    down = 1
    for count in range(2, tiles + 1):
        if tiles % count == 0 and rows / count + columns * count / tiles < rows / down + columns * down / tiles:
            down = count
    across = tiles // down
    top, bottom = share(rows, np.int64(tile) // across, down)
    left, right = share(columns, np.int64(tile) % across, across)
    if top == bottom or left == right:
        return 0
    own_a, own_b = a[:, top:bottom] if flip_a else a[top:bottom, :], b[left:right, :] if flip_b else b[:, left:right]
    return gemm(own_a, own_b, c[top:bottom, left:right], flip_a, flip_b)


@inner
def _check(failures: int) -> None:
    if failures:
        raise MemoryError("oneDNN could not run a matrix product")


@parallel
def matmul(a: np.ndarray, b: np.ndarray, flip_a: bool, flip_b: bool, threads: int) -> np.ndarray:
    """The float32 product of two operands."""
    c = empty((a.shape[1] if flip_a else len(a), len(b) if flip_b else b.shape[1]), f32)
    tiles, failures = threads if a.size * c.shape[1] > _SMALL_PRODUCT else 1, 0
    for tile in numba.prange(tiles):
        failures += _multiply_tile(a, b, c, flip_a, flip_b, tile, tiles)
    _check(failures)
    return c


@parallel
def matmul_backward(
    d_out: np.ndarray, x: np.ndarray, weight: np.ndarray, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of x @ weight.T. They cost the same, so an even number of threads splits between them."""
    d_x, d_weight = empty(x.shape, f32), empty(weight.shape, f32)
    tiles, failures = threads if threads % 2 else threads // 2, 0
    for job in numba.prange(2 * tiles):
        which, tile = divmod(np.int64(job), tiles)
        b, c = (x, d_weight) if which else (weight, d_x)
        failures += _multiply_tile(d_out, b, c, which == 1, False, tile, tiles)
    _check(failures)
    return d_x, d_weight
