"""The few operations that the model is made of, in plain MindSpore and in a fast form for CPUs."""

from ..errors import UserError
from .plain import Kernels

__all__ = ["Kernels", "select_kernels"]


def select_kernels(kernels: str = "auto", precision: str = "auto", device: str = "CPU") -> Kernels:
    """The fastest kernels that the device has, unless `kernels` or `precision` says otherwise."""
    if device != "CPU":
        if kernels == "cpu":
            raise UserError(f"--kernels cpu cannot run on {device}. Leave the flag out.")
        if precision == "bf16" and device == "GPU":
            raise UserError("MindSpore has no bf16 on GPUs. Use --precision fp16 or fp32.")
        return Kernels("fp16" if precision == "auto" else precision)

    from .cpu import onednn

    if kernels == "cpu" and precision == "fp16":
        raise UserError("The fast CPU kernels have no fp16. Use --precision bf16 or fp32.")
    if kernels == "cpu" and not onednn.AVAILABLE:
        raise UserError("This MindSpore build ships no oneDNN, which --kernels cpu needs. Leave the flag out.")
    fast = onednn.AVAILABLE and kernels != "mindspore" and precision != "fp16"
    has_bf16 = fast and onednn.has_bf16()
    if precision == "bf16" and not has_bf16:
        raise UserError("On a CPU, bf16 needs the fast kernels and AVX-512 bf16. Use --precision fp32.")
    if precision == "auto":
        precision = "bf16" if has_bf16 else "fp32"
    if not fast:
        return Kernels(precision)

    from .cpu.kernels import CpuKernels

    return CpuKernels(precision)
