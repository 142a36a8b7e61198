"""The processes that train one model together, and what they exchange.

All of it goes through a float32 sum, the one collective that MindSpore has on every device.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, communication, ops

BUCKET = 2**25  # gradient values reduced at once (128 MB): few messages, and little memory for the copy
_BLOCK = 256  # bytes; sizes are sent in these, as a float32 counts exactly only to 2**24


class Ranks:
    """A process on its own. In a `Group`, every rank must make the same calls in the same order."""

    rank, count = 0, 1

    @property
    def leads(self) -> bool:
        """Only the leader writes to the output folder."""
        return self.rank == 0

    def total(self, *values: float) -> Sequence[float]:
        """Each value, summed over the ranks."""
        return values

    def sum_gradients(self, gradients: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return gradients

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, which may hold what JSON can, and arrays."""
        return [value]

    def wait(self) -> None:
        """Returns once all ranks have come here."""
        self.total(0)


class Group(Ranks):
    """One of the ranks that msrun started, on HCCL, NCCL or MindSpore's CPU collectives.

    Make it after the device is set and before any tensor.
    """

    def __init__(self) -> None:
        communication.init()
        self.rank, self.count = communication.get_rank(), communication.get_group_size()
        self._all_reduce = all_reduce = ops.AllReduce(ops.ReduceOp.SUM)

        def sum_bucket(bucket: tuple[Tensor, ...]) -> Tensor:
            return all_reduce(ops.cat([gradient.reshape(-1) for gradient in bucket]))

        self._sum_bucket = ms.jit(sum_bucket)

    def _sum(self, values: Any) -> np.ndarray:
        return self._all_reduce(Tensor(np.asarray(values, np.float32))).asnumpy()

    def total(self, *values: float) -> Sequence[float]:
        return self._sum(values).tolist()

    def sum_gradients(self, gradients: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        sums = []
        for bucket in buckets(gradients, BUCKET):
            flat, start = self._sum_bucket(ms.mutable(bucket)), 0
            for gradient in bucket:  # compiled, these slices would take a CPU as long as the sum itself
                sums.append(flat[start : start + gradient.size].reshape(gradient.shape))
                start += gradient.size
        return tuple(sums)

    def gather(self, value: Any) -> list[Any]:
        """Each rank writes its bytes into its own stretch of a row of zeros, and the rows are summed."""
        text = json.dumps(value, default=lambda array: {"__array__": [array.tolist(), array.dtype.str]})
        blocks = len(text) // _BLOCK + 1
        sizes = self._sum(blocks * (np.arange(self.count) == self.rank)).astype(int) * _BLOCK  # [ranks]
        row = np.zeros(sizes.sum(), np.uint8)
        stretches = np.split(row, np.cumsum(sizes)[:-1])
        stretches[self.rank][:] = np.frombuffer(text.ljust(blocks * _BLOCK).encode(), np.uint8)
        row[:] = self._sum(row)
        return [json.loads(stretch.tobytes(), object_hook=_as_array) for stretch in stretches]


ALONE = Ranks()


def buckets(gradients: Sequence[Any], least_size: int) -> Iterator[tuple[Any, ...]]:
    start = size = 0
    for end, gradient in enumerate(gradients, 1):
        size += gradient.size
        if size >= least_size or end == len(gradients):
            yield tuple(gradients[start:end])
            start, size = end, 0


def _as_array(value: dict[str, Any]) -> Any:
    return np.array(*value["__array__"])[()] if value.keys() == {"__array__"} else value
