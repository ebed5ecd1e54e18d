"""TensorFlow.js: graph models and layers models, from their `model.json`."""

from __future__ import annotations

from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.json_members import has_member
from exporter.readers.toolkit.reader import FileReader, lazy


def model_file(file: ModelFile) -> ModelFile | None:
    """Return the file with the model's topology, given that file or its folder."""
    named = (each for name, each in file.children().items() if name.lower() == "model.json")
    found = next(named, file)
    return found if has_member(found, "modelTopology", r"\{") else None


READERS = (
    FileReader(
        format="tfjs",
        description="a TensorFlow.js model",
        recognises=lambda file: model_file(file) is not None,
        read=lazy(f"{__name__}.reader:read"),
        takes_inputs=True,
        extensions=(".json",),
    ),
)
