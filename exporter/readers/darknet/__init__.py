"""Darknet's `.cfg` files, of Joseph Redmon's version and of AlexeyAB's."""

import re

from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import FileReader, lazy

_FIRST_SECTION = r"(?i)(?:\s|[#;][^\r\n]*+)*+\[[ \t]*(net|network)[ \t]*\]"
_INPUT_SIZE = r"(?i)[\r\n][ \t]*(width|height|channels|inputs)[ \t]*="


def _recognises(file: ModelFile) -> bool:
    return bool(re.match(_FIRST_SECTION, file.head) and re.search(_INPUT_SIZE, file.head))


READERS = (
    FileReader(
        format="darknet",
        description="a Darknet configuration",
        recognises=_recognises,
        read=lazy(f"{__name__}.convert:read"),
        add_work=lazy(f"{__name__}.ops:TABLE.add_work"),
        takes_inputs=True,
        extensions=(".cfg",),
    ),
)
