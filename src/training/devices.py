"""Picks the device, and sets this process up to run on it."""

import contextlib
import ctypes
import logging
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import mindspore as ms
import numpy as np
import psutil

from ..config import Settings
from ..errors import UserError
from ..kernels import Kernels, select_kernels

log = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # glibc's mallopt


def find_device(settings: Settings, device_ids: Sequence[int] = ()) -> str:
    """Ascend, GPU or CPU. An accelerator must have all of `device_ids`."""
    accelerators = {"Ascend": ms.device_context.ascend, "GPU": ms.device_context.gpu}
    device = settings.device_target
    if device == "auto":
        device = next((name for name, context in accelerators.items() if context.is_available()), "CPU")
    if device == "CPU":
        return device
    if not accelerators[device].is_available():
        raise UserError(f"MindSpore finds no {device} here. Check its drivers, or pass --device_target CPU.")
    if device_ids and max(device_ids) >= (count := accelerators[device].device_count()):
        raise UserError(
            f"There is no {device} {max(device_ids)}: MindSpore finds {count} here, numbered from 0. "
            "Check --device_id, --device_num and the rank table."
        )
    return device


def open_device(settings: Settings) -> Kernels:
    alone = settings.device_num == 1  # ranks are given their devices when they meet
    device = find_device(settings, [settings.device_id] * alone)
    with contextlib.suppress(RuntimeError):  # a program that has run MindSpore already has its device
        ms.set_device(device, settings.device_id if alone and device != "CPU" else None)
    if "numba" not in sys.modules:
        os.environ.setdefault("NUMBA_NUM_THREADS", str(usable_cores()))

    kernels = select_kernels(settings.kernels, settings.precision, device)
    if kernels.use_host_memory:
        with contextlib.suppress(RuntimeError):
            ms.device_context.cpu.op_tuning.threads_num(1)  # its idle threads would spin on our cores
        ms.runtime.launch_blocking()  # our kernels wait for each result anyway
        # That holds from the next operator on. If it were one inside a forward pass, gradients could be lost.
        ms.ops.add(ms.Tensor(0.0), ms.Tensor(0.0)).asnumpy()
        _reuse_freed_memory()
    log.info("Running on %s: %s, %s", device, kernels.name, kernels.precision)
    return kernels


def usable_cores() -> int:
    """The cores that this process may run on, or its container's quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def _reuse_freed_memory() -> None:
    """A step frees and allocates gigabytes. Memory that went back to the system would fault in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, value in (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1):
            mallopt(option, value)
        # NumPy asks for huge pages under a large array. This one is never touched, and leaves them to the whole heap.
        with contextlib.suppress(MemoryError):
            np.empty(min(2**33, psutil.virtual_memory().available // 2), np.uint8)
