"""The fast CPU kernels: oneDNN's matrix products and numba's fused loops, on views of MindSpore's tensors."""
