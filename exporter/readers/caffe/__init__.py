"""Caffe networks, as text or with their weights, read without Caffe."""

import re

from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import FileReader, lazy
from exporter.readers.toolkit.wire import BYTES, VARINT, leading_fields

_FIRST_FIELD = r"(?:\s|#.*+)*+(name|input\w*|layers?|state|force_backward|default_\w+|\w+_param)\b"
_LAYER = r"\blayers?[\s:\[]*+[{<]"
_NAME = re.compile(rb"[^\0-\x1f]{1,255}")
_NET_FIELDS = {(1, BYTES), (3, BYTES), (4, VARINT), (4, BYTES), (5, VARINT), (6, BYTES), (8, BYTES)}


def _is_text(file: ModelFile) -> bool:
    """Look for a field of a network at the start, and for a layer that names a blob."""
    return bool(
        re.match(_FIRST_FIELD + r"\s*[:{<]", file.head)
        and re.search(_LAYER, file.head)
        and re.search(r"\b(top|bottom)\s*:[\s\[]*[\"']", file.head)
        and "\0" not in file.head
    )


def is_binary(file: ModelFile) -> bool:
    """Look, after nothing but a network's own fields, for a layer with a type and a blob."""
    for field in leading_fields(file.data):
        if field[:2] in ((100, BYTES), (2, BYTES)):
            inner = {each[:2]: each for each in leading_fields(file.data, field.start, field.end)}
            if field.number == 100:
                return {(1, BYTES), (2, BYTES), (4, BYTES)} <= inner.keys()
            names = [inner.get((number, BYTES)) for number in (3, 4)]
            return (5, VARINT) in inner and all(
                each and _NAME.fullmatch(file.data, each.start, each.end) for each in names
            )
        if field[:2] not in _NET_FIELDS:
            break
    return False


READERS = (
    FileReader(
        format="caffe",
        description="a Caffe network",
        recognises=lambda file: _is_text(file) or is_binary(file),
        read=lazy(f"{__name__}.convert:read"),
        add_work=lazy(f"{__name__}.ops:TABLE.add_work"),
        takes_inputs=True,
        extensions=(".prototxt", ".caffemodel"),
        options=("phase",),
    ),
)
