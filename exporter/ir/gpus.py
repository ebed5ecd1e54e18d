"""The GPUs that can be named.

Capacities are the totals that `nvidia-smi` prints. The other figures are NVIDIA's published ones,
without sparsity, and for the SXM form where there are two. Most rates and bandwidths are collected,
with links to the data sheets, in Lightning's `fabric/utilities/throughput.py` and in
github.com/astroC86/gpu-datasheet. Those of the A10G, the RTX 3060 and 5090, and the sizes of the
caches, have not been checked against a data sheet.
"""

from __future__ import annotations

import re
from typing import NamedTuple


class Gpu(NamedTuple):
    """One model of GPU."""

    title: str
    capability: float
    mebibytes: int
    gigabytes_per_second: float
    teraflops: tuple[float, float, float]
    """The most that it reaches at 32, 16 and 8 bits, on tensor cores wherever it has them."""
    cache_mebibytes: int
    """Its L2 cache."""

    @property
    def bytes(self) -> int:
        """Return its capacity."""
        return self.mebibytes << 20


GPUS = {
    "t4": Gpu("T4", 7.5, 15360, 320, (8.1, 65, 130), 4),
    "v100-16gb": Gpu("V100 16GB", 7.0, 16384, 900, (15.7, 125, 125), 6),
    "v100-32gb": Gpu("V100 32GB", 7.0, 32768, 900, (15.7, 125, 125), 6),
    "a10": Gpu("A10", 8.6, 23028, 600, (62.5, 125, 250), 6),
    "a10g": Gpu("A10G", 8.6, 23028, 600, (35, 70, 140), 6),
    "a40": Gpu("A40", 8.6, 46068, 696, (74.8, 149.7, 299.3), 6),
    "a100-40gb": Gpu("A100 40GB", 8.0, 40960, 1555, (156, 312, 624), 40),
    "a100-80gb": Gpu("A100 80GB", 8.0, 81920, 2039, (156, 312, 624), 40),
    "l4": Gpu("L4", 8.9, 23034, 300, (60, 121, 242.5), 48),
    "l40s": Gpu("L40S", 8.9, 46068, 864, (183, 362, 733), 96),
    "h100": Gpu("H100", 9.0, 81559, 3350, (494.7, 989.4, 1978.9), 50),
    "h200": Gpu("H200", 9.0, 143771, 4800, (494.7, 989.4, 1978.9), 50),
    "b200": Gpu("B200", 10.0, 183359, 8000, (1125, 2250, 4500), 126),
    "rtxa6000": Gpu("RTX A6000", 8.6, 49140, 768, (77.4, 154.8, 309.7), 6),
    "rtx3060": Gpu("RTX 3060 12GB", 8.6, 12288, 360, (12.7, 51, 102), 3),
    "rtx3090": Gpu("RTX 3090", 8.6, 24576, 936, (35.6, 142, 284), 6),
    "rtx4080": Gpu("RTX 4080", 8.9, 16376, 717, (48.7, 194.9, 389.9), 64),
    "rtx4090": Gpu("RTX 4090", 8.9, 24564, 1008, (82.6, 330.3, 660.6), 72),
    "rtx5090": Gpu("RTX 5090", 12.0, 32607, 1792, (104.8, 419, 838), 96),
}
_BY_LETTERS = {name.replace("-", ""): gpu for name, gpu in GPUS.items()} | {
    "v100": GPUS["v100-16gb"],
    "a100": GPUS["a100-80gb"],
    "h10080gb": GPUS["h100"],
}


def gpu_named(name: object) -> Gpu | None:
    """Return the GPU of a name such as `rtx4090` or `NVIDIA GeForce RTX 4090`, if it is listed."""
    return _BY_LETTERS.get(re.sub(r"nvidia|geforce|tesla|[\s_-]", "", str(name).lower()))
