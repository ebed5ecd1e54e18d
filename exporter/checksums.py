"""The checksum of TensorBoard's records, which we both read and write."""

from __future__ import annotations

from collections.abc import Iterable

import google_crc32c


def masked_crc(chunks: Iterable[bytes]) -> bytes:
    """Return the four bytes that follow a record's length, or its data."""
    crc: int = 0
    for chunk in chunks:
        crc = google_crc32c.extend(crc, chunk)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")
