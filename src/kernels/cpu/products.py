"""Products with weights, and the bf16 copies that spare converting a weight at each use."""

from collections.abc import Iterable

import numpy as np
from numpy import ndarray as Array

from . import dense
from .autodiff import Backward
from .numerics import THREADS
from .onednn import matmul, matmul_backward
from .packed import MOST_ROWS, PackedWeight

_NO_COPY = np.empty(0, np.uint16)


def as_rows(x: Array) -> Array:
    return x if x.ndim == 2 else x.reshape(-1, x.shape[-1])


class Products:
    """Only `held` weights keep a copy. They go by `id`, which cannot be reused while they are kept alive here."""

    def __init__(self, precision: str, held: Iterable[Array] = ()) -> None:
        self._narrows = precision == "bf16"
        self.dtype: np.dtype = np.dtype(np.uint16 if self._narrows else np.float32)
        self.frozen = False  # the held weights will not change, so there will be no backward pass
        self._held = {id(array): array for array in held if self._narrows}
        self._copies: dict[int, Array] = {}
        self._packed: dict[int, PackedWeight] = {}

    def operand(self, x: Array) -> Array:
        """x as a bf16 or float32 matrix."""
        return dense.operand(as_rows(x), None, self.dtype) if self._narrows else as_rows(x)

    def weight_operand(self, weight: Array) -> Array:
        if id(weight) not in self._held:
            return self.operand(weight)
        if id(weight) not in self._copies:
            self._copies[id(weight)] = self.operand(weight)
        return self._copies[id(weight)]

    def copy_of(self, weight: Array) -> Array:
        """For the optimizer to keep current; empty if the weight has none."""
        return self._copies.get(id(weight), _NO_COPY)

    def multiply(self, x: Array, weight: Array) -> tuple[Array, Backward]:
        """x @ weight.T for an operand x. Backward takes an operand too, and gives (d_x, d_weight)."""
        if self.frozen and len(x) <= MOST_ROWS and len(weight) % 64 == 0 and id(weight) in self._held:
            return self._pack(weight).multiply(x), lambda d: ()
        weight = self.weight_operand(weight)
        return matmul(x, weight, False, True, THREADS), lambda d: matmul_backward(d, x, weight, THREADS)

    def _pack(self, weight: Array) -> PackedWeight:
        if id(weight) not in self._packed:
            self._packed[id(weight)] = PackedWeight(self.weight_operand(weight))
            del self._copies[id(weight)]  # only long batches would need it
        return self._packed[id(weight)]
