"""The JSON in which TensorRT's engine inspector describes an engine."""

from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.json_members import has_member
from exporter.readers.toolkit.reader import FileReader, lazy


def _recognises(file: ModelFile) -> bool:
    return has_member(file, "Layers", r"\[") and (
        has_member(file, "Bindings|I/O Tensors", r"\[") or has_member(file, "TacticValue")
    )


READERS = (
    FileReader(
        format="tensorrt",
        description="the layer information of a TensorRT engine",
        recognises=_recognises,
        read=lazy(f"{__name__}.convert:read"),
        add_work=lazy(f"{__name__}.ops:TABLE.add_work"),
        takes_inputs=True,
        extensions=(".json",),
    ),
)
