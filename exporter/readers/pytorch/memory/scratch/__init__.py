"""The memory that kernels take for themselves, beside their results.

The CPU's sizes were read off PyTorch's profiler, on x86 with AVX2 and AVX-512. CUDA's are the
copies that PyTorch's source makes, without the workspace of whichever algorithm cuDNN picks.
"""

from __future__ import annotations

from torch import Tensor

from exporter.readers.pytorch.memory.scratch import copies, onednn

_PEAKS = {
    "cpu": copies.ANYWHERE | copies.ON_CPU | onednn.PEAKS,
    "cuda": copies.ANYWHERE | copies.ON_CUDA,
}


def scratch_bytes(
    device: str | None, op: str, args: copies.Arguments, results: list[Tensor]
) -> int:
    """Return the memory that a kernel takes beside its results, where that is known."""
    peak = _PEAKS.get(device or "", {}).get(op.removesuffix("_"))
    if peak is None or not results or any(each.is_nested for each in results):
        return 0
    return max(0, peak(args, results) - copies.bytes_of(*results))
