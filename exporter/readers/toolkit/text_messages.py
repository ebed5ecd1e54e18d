"""Protobuf's text format, within our limits."""

from __future__ import annotations

import re
from typing import TypeVar

from google.protobuf.message import Message

from exporter import limits
from exporter.errors import MalformedError
from exporter.readers.toolkit.nesting import limited_nesting

M = TypeVar("M", bound=Message)

_NODE_START = re.compile(r"^[ \t]*+(?:node|node_def|op|layers?)[ :]*+[{<]", re.MULTILINE)


def parse_text_message(text: str, message: M) -> M:
    """Fill a message from text, whose nodes are counted first: parsing them takes far longer."""
    from google.protobuf import text_format

    limits.NODES.check(sum(1 for _ in _NODE_START.finditer(text)))
    try:
        with limited_nesting():
            text_format.Merge(text, message, allow_unknown_field=True)
    except (text_format.ParseError, ValueError) as error:
        raise MalformedError(str(error)) from error
    return message
