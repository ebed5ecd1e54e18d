"""Files of `torch.jit.save`, read as data. This needs no PyTorch, and runs nothing from the file.

Such a file holds code in a subset of Python, and a pickle of the modules. We follow the code on
what is known, which inlines the calls, and add a node for all that depends on the inputs.
"""

import re

from exporter.readers.aten import add_work
from exporter.readers.toolkit.archives import is_zip, member_names
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import FileReader, lazy

CONSTANTS = re.compile(r"([^/]+/|)constants\.pkl")


def recognises(file: ModelFile) -> bool:
    """Tell such a file from one of `torch.save`, which has no constants and no code."""
    return is_zip(file) and any(map(CONSTANTS.fullmatch, member_names(file)))


READERS = (
    FileReader(
        format="torchscript",
        description="a TorchScript model",
        add_work=add_work,
        recognises=recognises,
        read=lazy(f"{__name__}.reader:read"),
        takes_inputs=True,
        extensions=(".pt", ".ptl", ".pth", ".jit", ".torchscript"),
        options=("method",),
    ),
)
