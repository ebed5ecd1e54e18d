"""OpenVINO's IR files, read without OpenVINO."""

import re

from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import FileReader, lazy

_ROOT = re.compile(
    r"(?:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*(?:\[.*?\]\s*)?>)*+<[nN]et\s[^>]*\bversion\s*=",
    re.DOTALL,
)


def _recognises(file: ModelFile) -> bool:
    return bool(_ROOT.match(file.head)) and "<layers" in file.head


READERS = (
    FileReader(
        format="openvino",
        description="an OpenVINO model",
        recognises=_recognises,
        read=lazy(f"{__name__}.convert:read"),
        add_work=lazy(f"{__name__}.ops:TABLE.add_work"),
        takes_inputs=True,
        extensions=(".xml",),
        options=("profile", "values"),
    ),
)
