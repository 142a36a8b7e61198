"""What the fused loops share: how they compile, bf16, an exp that vectorises, and dropout's hash.

An "operand" is an array that enters a matrix product: float32, or bf16 held as uint16.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.extending import overload
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint32 as u32

THREADS: int = numba.config.NUMBA_NUM_THREADS

# Reordering lets sums vectorise. The flags that assume finite values stay off, so a NaN reaches the loss.
_OPTIONS = {"fastmath": {"contract", "reassoc", "arcp", "nsz"}, "error_model": "numpy", "nogil": True}
# numba's cache notices a change to a function's own file only, and an entry written when the package was
# imported under one name fails under the other. So the shared files and that name go into each entry's name.
_SOURCES = b"".join(Path(__file__).with_name(name).read_bytes() for name in ("numerics.py", "onednn.py"))
_CACHE_TAG = f"{zlib.crc32(__name__.encode() + _SOURCES):08x}"

inner = numba.njit(forceinline=True, **_OPTIONS)  # for functions that only compiled code calls


def serial(function: Callable, parallel: bool = False) -> Any:
    function.__qualname__ += _CACHE_TAG
    return numba.njit(cache=True, parallel=parallel, **_OPTIONS)(function)


def parallel(function: Callable) -> Any:
    return serial(function, parallel=True)


@serial
def empty(shape: tuple[int, int], dtype: Any) -> np.ndarray:
    """A matrix that starts on a cache line, so that no vector load straddles two.

    The loops make their own outputs with it. A product leaves the caches cold, and Python is slow then.
    """
    size = shape[0] * shape[1]
    memory = np.empty(size + 64, dtype)
    start = -np.int64(memory.ctypes.data) % 64 // memory.itemsize
    return memory[start : start + size].reshape(shape)


@inner
def share(count: int, part: int, parts: int) -> tuple[Any, Any]:
    """The start and end of one of `parts` even runs of `count` items."""
    return count * np.int64(part) // parts, count * (np.int64(part) + 1) // parts


@inner
def own_zeros(size: int) -> np.ndarray:
    """For a thread's running sums. In rows of one shared array, threads would fight over cache lines."""
    return np.zeros(size, f32)


@inner
def copy(source: np.ndarray, target: np.ndarray) -> None:  # numba's slice assignment does not vectorise
    for j in range(len(source)):
        target[j] = source[j]


@inner
def added_up(sums: np.ndarray) -> np.ndarray:
    """[threads, width] -> [width]."""
    total = own_zeros(sums.shape[1])
    for part in range(len(sums)):
        for j in range(len(total)):
            total[j] += sums[part, j]
    return total


def widen(value: Any) -> Any:
    """An operand's element as a float32. Compiled code only."""


@overload(widen, jit_options={"forceinline": True})
def _widen(value: Any) -> Callable:
    def from_bf16(value: Any) -> Any:
        return u32(u32(value) << 16).view(f32)

    def same(value: Any) -> Any:
        return value

    return from_bf16 if value == numba.uint16 else same


def narrow(value: Any, like: Any) -> Any:
    """A float32 as an element of the operand `like`, rounded to nearest even. Compiled code only."""


@overload(narrow, jit_options={"forceinline": True})
def _narrow(value: Any, like: Any) -> Callable:
    def to_bf16(value: Any, like: Any) -> Any:
        bits = f32(value).view(u32)
        return np.uint16(u32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)

    def same(value: Any, like: Any) -> Any:
        return value

    return to_bf16 if like.dtype == numba.uint16 else same


@inner
def exp(x: f32) -> f32:
    """exp(x) for x <= 0, to float32's precision. It is 0 below -60: denormals are slow on many CPUs."""
    clamped = f32(-60) if x < f32(-60) else x
    power = np.floor(clamped * f32(1.4426950409) + f32(0.5))
    r = clamped - power * f32(0.6931471806)  # |r| <= ln(2) / 2
    series = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * series)))
    two_to_power = i32(f32(power + f32(2**23 + 127)).view(i32) << 23).view(f32)  # the sum's low bits
    return f32(0) if x < f32(-60) else series * two_to_power


@inner
def sigmoid(x: f32) -> f32:
    small = exp(-abs(x))
    return (small if x < 0 else f32(1)) / (f32(1) + small)


@inner
def largest(row: np.ndarray) -> f32:
    """The maximum, taken over the bits as ordered integers, because a float maximum does not vectorise."""
    best = i32(-(2**31))
    for j in range(len(row)):
        bits = f32(row[j]).view(i32)
        best = max(best, i32(bits ^ ((bits >> 31) & 0x7FFFFFFF)))
    return i32(best ^ ((best >> 31) & 0x7FFFFFFF)).view(f32)


@inner
def mix(key: Any, counter: Any) -> u32:
    """32 random bits for each (key, counter)."""
    bits = u32(u32(key) + u32(counter) * u32(0x9E3779B9))
    bits = u32((bits ^ (bits >> u32(16))) * u32(0x85EBCA6B))
    bits = u32((bits ^ (bits >> u32(13))) * u32(0xC2B2AE35))
    return u32(bits ^ (bits >> u32(16)))


@inner
def keep_factor(key: Any, counter: Any, rate: f32) -> f32:
    """Dropout's factor, 0 or 1 / (1 - rate). Backward hashes again, so no mask is stored."""
    return f32(1) / (f32(1) - rate) if mix(key, counter) >= u32(rate * f32(2**32)) else f32(0)
