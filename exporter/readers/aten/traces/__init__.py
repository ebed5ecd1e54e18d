"""Traces of `torch.profiler`, whose times go on a graph of PyTorch's ops."""
