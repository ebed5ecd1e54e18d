"""The `.param` files of ncnn and of its converter pnnx."""

import re

from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import FileReader, lazy

MAGIC = 7767517


def is_compiled(file: ModelFile) -> bool:
    """Recognise a `.param.bin`."""
    return file.data[:4] == MAGIC.to_bytes(4, "little")


READERS = (
    FileReader(
        format="ncnn",
        description="an ncnn network",
        recognises=lambda file: bool(re.match(rf"\s*{MAGIC}\s", file.head)) or is_compiled(file),
        read=lazy(f"{__name__}.convert:read"),
        add_work=lazy(f"{__name__}.ops:TABLE.add_work"),
        takes_inputs=True,
        extensions=(".param",),
    ),
)
