"""Zip archives. A member is read into memory or from a stream, and never written under its name."""

from __future__ import annotations

import struct
import zipfile
import zlib
from typing import IO

from exporter import limits
from exporter.errors import UnsupportedModelError
from exporter.readers.toolkit.files import ModelFile

BROKEN_ZIP = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    OSError,
    EOFError,
    OverflowError,
    ValueError,
    RuntimeError,
)
"""What `zipfile` raises for a damaged or encrypted archive."""


def is_zip(file: ModelFile) -> bool:
    """Tell whether a file starts like an archive."""
    return file.data[:4] == b"PK\x03\x04"


def member_names(file: ModelFile) -> list[str]:
    """Return the names in an archive. One that is damaged has none."""
    try:
        with zipfile.ZipFile(file.stream) as archive:
            return archive.namelist()
    except BROKEN_ZIP:
        return []


def open_member(file: ModelFile, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    """Open a member, unless its method is one that `zipfile` unpacks without any bound."""
    limits.UNPACKED_BYTES.check(member.file_size, str(file))
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UnsupportedModelError(
            f"{file} is packed by a method that we do not unpack, such as bzip2 or LZMA. "
            "Pass the file as its framework saved it, or zip it again with Deflate."
        )
    return archive.open(member)


def read_member(file: ModelFile, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """Return a member's bytes, and no more of them than it declares."""
    with open_member(file, archive, member) as stream:
        return stream.read(member.file_size)
