"""Text without its weights, which are literals of up to hundreds of megabytes."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Iterator
from typing import IO

from exporter import limits
from exporter.readers.toolkit.files import ModelFile

_LONGEST_LINE = 1 << 14
_CHUNK = 1 << 20
_OPEN_LITERAL = re.compile(r'(\s*\w+\s*:\s*")(?:[^"\\]|\\.)*+\\?')


def text_without_long_literals(file: ModelFile) -> str:
    """Return a file's text, in which each very long line `field: "..."` holds just three dots.

    Unlike `ModelFile.text`, this never holds such a line in memory.
    """
    return shortened_text(file, _short_lines)


def shortened_text(file: ModelFile, pieces: Callable[[IO[str]], Iterator[str]]) -> str:
    """Return the pieces of a file's text that a function keeps, within our limit."""
    file.stream.seek(0)
    stream = io.TextIOWrapper(file.stream, json.detect_encoding(file.data[:4]), errors="replace")
    kept = io.StringIO()
    try:
        for piece in pieces(stream):
            kept.write(piece)
            limits.TEXT_BYTES.check(kept.tell(), str(file))
    finally:
        stream.detach()
    return kept.getvalue()


def _short_lines(stream: IO[str]) -> Iterator[str]:
    while line := stream.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE and not line.endswith("\n"):
            if literal := _OPEN_LITERAL.fullmatch(line):
                for _ in _rest_of_line(stream):
                    pass
                yield f'{literal[1]}..."\n'
            else:
                yield line
                yield from _rest_of_line(stream)
        else:
            yield line


def _rest_of_line(stream: IO[str]) -> Iterator[str]:
    while piece := stream.readline(_CHUNK):
        yield piece
        if piece.endswith("\n"):
            return
