import threading
from concurrent.futures import ThreadPoolExecutor

import mindspore as ms
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from src.training import shared_memory


@pytest.mark.skipif(not shared_memory.AVAILABLE, reason="this Python has no memfd_create")
def test_three_ranks_get_the_sum_over_many_buckets(monkeypatch):
    """Threads stand in for the ranks; test_launch.py has real ones."""
    barrier, said, own = threading.Barrier(3, timeout=60), [None] * 3, threading.local()

    def join(group):
        group.rank, group.count = own.rank, 3

    def gather(group, value):
        said[group.rank] = value
        barrier.wait()
        return said

    monkeypatch.setattr(shared_memory, "PIECE", 10)
    for name, method in ("__init__", join), ("gather", gather), ("wait", lambda _: barrier.wait()):
        monkeypatch.setattr(shared_memory.Group, name, method)
    rng = np.random.default_rng(0)
    arrays = [rng.integers(99, size=(3, *shape)).astype(np.float32) for shape in [(9,), (5, 7), (1,), (10,), (2,)]]
    gradients = [tuple(ms.from_numpy(array[rank].copy()) for array in arrays) for rank in range(3)]

    def work(rank):
        own.rank = rank
        return shared_memory.Neighbours().sum_gradients(gradients[rank])

    with ThreadPoolExecutor(3) as pool:
        for sums in pool.map(work, range(3)):
            for got, array in zip(sums, arrays, strict=True):
                assert_array_equal(got.asnumpy(), array.sum(0))
