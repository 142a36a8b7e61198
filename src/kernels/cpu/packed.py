"""Products of a few rows with weights that never change, through oneDNN's matmul primitive.

`gemm` rearranges the weight at each call, which for one sentence takes longer than multiplying.
Here it is rearranged once. The numbers are those of oneDNN 3's dnnl_types.h.
"""

import ctypes
import math
from functools import cache
from typing import Any

import numba
import numpy as np

from .numerics import THREADS, empty, inner, parallel, serial
from .onednn import LIBRARY, link

MOST_ROWS = 64  # each count of rows has primitives of its own, and beyond this they gain little

_BF16, _F32 = 2, 3  # dnnl_data_type_t
_SOURCE, _TARGET, _WEIGHTS, _SCRATCH = 1, 17, 33, 80  # DNNL_ARG_*
_WEIGHTS_QUERY, _SCRATCH_QUERY = 131, 136  # dnnl_query_t
_CPU = _IN_ORDER = _ANY_LAYOUT = _OWN_SCRATCH = 1

_word, _status = numba.int64, numba.int32
_create_memory = link("dnnl_memory_create", _status(_word, _word, _word, _word))
_destroy_memory = link("dnnl_memory_destroy", _status(_word))
_execute = link("dnnl_primitive_execute", _status(_word, _word, numba.int32, _word))


class PackedWeight:
    """A [columns, depth] bf16 weight, cut into a slab for each thread. `columns` is a multiple of 64."""

    def __init__(self, weight: np.ndarray) -> None:
        parts, self.depth = math.gcd(THREADS, len(weight) // 64), weight.shape[1]
        self.width = len(weight) // parts
        layout = _best_layout(self.width, self.depth)
        self.slabs = empty((parts, _call("memory_desc_get_size", layout)), np.uint8)
        plain, reorder = _reorder(self.width, self.depth)
        for source, slab in zip(np.split(weight, parts), self.slabs):
            arguments = [(_SOURCE, plain, source.ctypes.data), (_TARGET, layout, slab.ctypes.data)]
            _check(_run_once(reorder, *_handles()[:2], np.array(arguments)))

    def multiply(self, x: np.ndarray) -> np.ndarray:
        """x @ weight.T in float32, for a bf16 x."""
        primitive, layouts, scratch_bytes = _product(len(x), self.width, self.depth)
        out = np.empty((len(self.slabs), len(x), self.width), np.float32)
        scratch = np.empty((len(self.slabs), scratch_bytes), np.uint8)
        _check(_multiply_slabs(primitive, *_handles()[:2], layouts, x, self.slabs, out, scratch))
        return np.concatenate(out, 1)


def _call(name: str, *arguments: Any) -> int:
    function = getattr(LIBRARY, f"dnnl_{name}")
    function.restype = ctypes.c_int64
    return function(*(ctypes.c_int64(value) if isinstance(value, int) else value for value in arguments))


def _check(status: int) -> None:
    if status & 0xFFFFFFFF:
        raise RuntimeError(f"oneDNN failed with status {status & 0xFFFFFFFF}")


def _create(name: str, *arguments: Any) -> int:
    handle = ctypes.c_int64()
    _check(_call(name, ctypes.byref(handle), *arguments))
    return handle.value


def _pair(first: int, second: int) -> Any:
    return (ctypes.c_int64 * 12)(first, second)  # dnnl_dims_t


def _matrix(rows: int, columns: int, kind: int, transposed: bool = False) -> int:
    strides = _pair(1, rows) if transposed else _pair(columns, 1)
    return _create("memory_desc_create_with_strides", 2, _pair(rows, columns), kind, strides)


@cache
def _handles() -> tuple[int, int, int]:
    """The engine, a stream, and attributes that let threads share a primitive."""
    engine, attributes = _create("engine_create", _CPU, 0), _create("primitive_attr_create")
    _check(_call("primitive_attr_set_scratchpad_mode", attributes, _OWN_SCRATCH))
    return engine, _create("stream_create", engine, _IN_ORDER), attributes


def _describe(rows: int, width: int, depth: int, weights: int) -> tuple[int, int, int]:
    engine, _, attributes = _handles()
    source, target = _matrix(rows, depth, _BF16), _matrix(rows, width, _F32)
    return _create("matmul_primitive_desc_create", engine, source, weights, 0, target, attributes), source, target


@cache
def _best_layout(width: int, depth: int) -> int:
    free = _create("memory_desc_create_with_tag", 2, _pair(depth, width), _BF16, _ANY_LAYOUT)
    return _call("primitive_desc_query_md", _describe(MOST_ROWS, width, depth, free)[0], _WEIGHTS_QUERY, 0)


@cache
def _reorder(width: int, depth: int) -> tuple[int, int]:
    engine, plain = _handles()[0], _matrix(depth, width, _BF16, transposed=True)
    description = _create("reorder_primitive_desc_create", plain, engine, _best_layout(width, depth), engine, 0)
    return plain, _create("primitive_create", description)


@cache
def _product(rows: int, width: int, depth: int) -> tuple[int, np.ndarray, int]:
    weights = _best_layout(width, depth)
    description, source, target = _describe(rows, width, depth, weights)
    scratch = _call("primitive_desc_query_md", description, _SCRATCH_QUERY, 0)
    layouts = np.array([(_SOURCE, source, 0), (_WEIGHTS, weights, 0), (_TARGET, target, 0), (_SCRATCH, scratch, 0)])
    return _create("primitive_create", description), layouts, _call("memory_desc_get_size", scratch)


@inner
def _run(primitive: int, engine: int, stream: int, arguments: np.ndarray) -> int:
    """`arguments` has a row of (role, layout, address) for each."""
    bound, status = np.zeros((len(arguments), 2), np.int64), 0  # dnnl_exec_arg_t: role, memory object
    for i in range(len(arguments)):
        bound[i, 0] = arguments[i, 0]
        status |= _create_memory(bound[i, 1:].ctypes.data, arguments[i, 1], engine, arguments[i, 2])
    if not status:
        status |= _execute(primitive, stream, len(bound), bound.ctypes.data)
    for i in range(len(bound)):
        _destroy_memory(bound[i, 1])
    return status


@serial
def _run_once(primitive: int, engine: int, stream: int, arguments: np.ndarray) -> int:
    return _run(primitive, engine, stream, arguments)


@parallel
def _multiply_slabs(
    primitive: int, engine: int, stream: int, layouts: np.ndarray,
    x: np.ndarray, slabs: np.ndarray, out: np.ndarray, scratch: np.ndarray,
) -> int:  # fmt: skip
    failures = 0
    for part in numba.prange(len(slabs)):
        arguments = layouts.copy()
        arguments[0, 2], arguments[1, 2] = x.ctypes.data, slabs[part].ctypes.data
        arguments[2, 2], arguments[3, 2] = out[part].ctypes.data, scratch[part].ctypes.data
        failures += _run(primitive, engine, stream, arguments)
    return failures
