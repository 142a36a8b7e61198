import ctypes
import gc

import pytest

from tests.support import begin


class HeapFigures(ctypes.Structure):
    _fields_ = [("before", 7 * ctypes.c_size_t), ("in_use", ctypes.c_size_t), ("after", 2 * ctypes.c_size_t)]


@pytest.mark.parametrize("task", ["pretrain", "classifier", "ner", "squad"])
def test_memory_stays_flat(task, small_bert, tmp_path):
    """Many of MindSpore's eager operators leak at each call, so the fast kernels must do their work."""
    figures = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("it needs glibc 2.33")
    figures.restype = HeapFigures
    trainer = begin(task, tmp_path, model=small_bert, train_batch_size=2).trainer()
    passes, sizes = [trainer.loss_inputs(batch) for batch in trainer.updates.get(0)[0]], []
    for _ in range(2):
        for _ in range(50):
            trainer.engine.gradients(passes)
        gc.collect()
        sizes.append(figures().in_use)
    assert (sizes[1] - sizes[0]) / 50 < 1000
