"""Products with weights, and the bf16 copies that spare converting a weight at each use."""

from collections.abc import Iterable

import numpy as np
from numpy import float32 as f32
from numpy import ndarray as Array

from .autodiff import Backward
from .dense import add_bias
from .numerics import empty
from .onednn import matmul
from .packed import MOST_ROWS, PackedWeight

_NO_COPY = np.empty(0, np.uint16)


def as_rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


class Products:
    """Only `held` weights keep a copy. They go by address, which cannot be reused while they are kept alive here."""

    def __init__(self, precision: str, held: Iterable[Array] = ()) -> None:
        self.dtype = np.uint16 if precision == "bf16" else f32
        self.frozen = False  # the held weights will not change, so there will be no backward pass
        self._held = {array.ctypes.data: array for array in held} if precision == "bf16" else {}
        self._copies: dict[int, Array] = {}
        self._packed: dict[int, PackedWeight] = {}

    def operand(self, x: Array) -> Array:
        """x as a bf16 or float32 matrix."""
        x = as_rows(x)
        if self.dtype is f32:
            return x
        copy = empty(x.shape, self.dtype)
        add_bias(x, np.zeros(x.shape[1], f32), copy)
        return copy

    def weight_operand(self, weight: Array) -> Array:
        address = weight.ctypes.data
        if address not in self._held:
            return self.operand(weight)
        if address not in self._copies:
            self._copies[address] = self.operand(weight)
        return self._copies[address]

    def copy_of(self, weight: Array) -> Array:
        """For the optimizer to keep current; empty if the weight has none."""
        return self._copies.get(weight.ctypes.data, _NO_COPY)

    def multiply(self, x: Array, weight: Array) -> tuple[Array, Backward]:
        """x @ weight.T for an operand x. Backward takes an operand too, and gives (d_x, d_weight)."""
        if self.frozen and len(x) <= MOST_ROWS and len(weight) % 64 == 0 and weight.ctypes.data in self._held:
            return self._pack(weight).multiply(x), lambda d: ()
        weight = self.weight_operand(weight)
        return matmul(x, weight, flip_b=True), lambda d: (matmul(d, weight), matmul(d, x, flip_a=True))

    def _pack(self, weight: Array) -> PackedWeight:
        address = weight.ctypes.data
        if address not in self._packed:
            self._packed[address] = PackedWeight(self.weight_operand(weight))
            del self._copies[address]  # only long batches would need it
        return self._packed[address]
