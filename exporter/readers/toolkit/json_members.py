"""Recognises JSON formats by their keys, in whatever order a file has them."""

from __future__ import annotations

import json
import re

from exporter import limits
from exporter.readers.toolkit.files import ModelFile

_OBJECT = re.compile(r'\s*\{\s*"')


def has_member(file: ModelFile, key: str, value: str = "") -> bool:
    """Tell whether a file is a JSON object that holds this member, anywhere and at any depth.

    `key` is a regular expression for the whole key, and `value` one for the start of its value.
    The file is searched, not parsed: that takes no memory, and a truncated file is still known.
    """
    if not _OBJECT.match(file.head):
        return False
    data, end = file.data, limits.TEXT_BYTES.most
    if not (encoding := json.detect_encoding(data[:4])).startswith("utf-8"):
        data = data[:end].decode(encoding, "replace").encode()
    member = re.compile(rf'"(?:{key})"\s*:\s*(?:{value})'.encode())
    return member.search(data, 0, end) is not None
