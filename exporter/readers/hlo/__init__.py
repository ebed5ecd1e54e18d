"""The two text forms of XLA's programs: StableHLO, which is a dialect of MLIR, and HLO."""

from __future__ import annotations

import re

from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import FileReader, lazy

_COMMENTS = r"(?s)(?:\s|//[^\r\n]*|/\*.*?\*/)*+"
_HLO_MODULE = _COMMENTS + r"HloModule\s"
_HLO_COMPUTATION = (
    _COMMENTS + r"(?:ENTRY\s+)?%?[\w.-]+\s*(?:\([^{]*)?\{\s*(?:ROOT\s+)?%?[\w.-]+\s*=[\s(]*\w+\["
)
_MLIR = _COMMENTS + r'(?:[#!][\w.$]+\s*=|"?(?:builtin\.)?module"?\s*[@{(a]|"?\w+\.func\b)'
_STABLEHLO_OP = r'=\s*"?(?:stable|m|c)hlo\.'


def _is_hlo(file: ModelFile) -> bool:
    return any(re.match(pattern, file.head) for pattern in (_HLO_MODULE, _HLO_COMPUTATION))


def _is_stablehlo(file: ModelFile) -> bool:
    """Tell MLIR with one of the dialect's ops. Locations may put the first one far into a file."""
    return bool(re.match(_MLIR, file.head)) and bool(
        re.search(_STABLEHLO_OP, file.head) or re.search(_STABLEHLO_OP.encode(), file.data)
    )


_add_work = lazy(f"{__name__}.weights:add_work")

READERS = (
    FileReader(
        format="stablehlo",
        description="a StableHLO module",
        recognises=_is_stablehlo,
        read=lazy(f"{__name__}.reader:read_stablehlo"),
        add_work=_add_work,
        takes_inputs=True,
        extensions=(".mlir", ".stablehlo"),
        options=("method",),
    ),
    FileReader(
        format="hlo",
        description="an HLO module",
        recognises=_is_hlo,
        read=lazy(f"{__name__}.reader:read_hlo"),
        add_work=_add_work,
        takes_inputs=True,
        extensions=(".hlo",),
        options=("method",),
    ),
)
