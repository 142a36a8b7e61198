"""CPU ranks of one host sum their gradients in memory that they share: MindSpore's sockets move 250 MB a second."""

import os

import numpy as np
from mindspore import Tensor

from ..kernels.cpu.autodiff import view
from .ranks import Group, buckets

AVAILABLE = hasattr(os, "memfd_create")  # Pythons built for an old glibc lack it
PIECE = 2**22  # values; a bucket has fewer than twice as many


class Neighbours(Group):
    def __init__(self) -> None:
        super().__init__()
        # The leader's file has no name: it goes with the ranks, and a container's small /dev/shm does not limit it.
        file, shape = os.memfd_create("gradients"), (self.count + 1, 2 * PIECE)  # a row for each rank, and their sum
        os.ftruncate(file, 4 * shape[0] * shape[1])
        self._rows = np.asarray(np.memmap(self.gather(f"/proc/{os.getpid()}/fd/{file}")[0], np.float32, shape=shape))

    def sum_gradients(self, gradients: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """In place. Each rank adds up its own stretch of a bucket, so all get the same bits."""
        flat = [view(gradient).ravel() for gradient in gradients]
        pieces = [values[start : start + PIECE] for values in flat for start in range(0, values.size, PIECE)]
        for bucket in buckets(pieces, PIECE):
            ends = np.cumsum([piece.size for piece in bucket])
            rows = self._rows[:, : ends[-1]]
            np.concatenate(bucket, out=rows[self.rank])
            self.wait()
            own = np.array_split(rows, self.count, axis=1)[self.rank]
            np.sum(own[:-1], axis=0, out=own[-1])
            self.wait()
            for piece, summed in zip(bucket, np.split(rows[-1], ends)):
                piece[:] = summed
        return gradients
