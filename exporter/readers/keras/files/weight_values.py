"""The values of a file's weights, read from where HDF5 says that they lie."""

from __future__ import annotations

import math
import zipfile

from exporter.errors import MalformedError, UnsupportedModelError
from exporter.ir.dtypes import element_bits
from exporter.ir.weights import Weights
from exporter.readers.keras.files.containers import WEIGHTS, Container, container_of
from exporter.readers.keras.files.hdf5 import list_file
from exporter.readers.keras.files.reader import start_of
from exporter.readers.toolkit.archives import BROKEN_ZIP
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.weight_values import stored_weight

_NOT_THE_MODELS = ("optimizer", "optimizer_weights", "metrics")
_LOAD_IT = "Load the model with Keras, and pass that."


def of_file(file: ModelFile) -> Weights:
    """Return the arrays of an archive, a directory or an HDF5 file, by their paths in it."""
    container, start, size = container_of(file), 0, None
    try:
        if container is Container.DIRECTORY and WEIGHTS in file.children():
            file = file.children()[WEIGHTS]
        elif container is Container.ARCHIVE:
            start, size = _member(file)
        elif container is not Container.HDF5:
            return {}
        pending, weights = [("", list_file(file.stream, start, size))], Weights()
    except (*BROKEN_ZIP, ValueError) as error:
        raise MalformedError(f"{type(error).__name__}: {error}") from error
    for path, entry in pending:  # The list grows as we go.
        if path not in _NOT_THE_MODELS:
            pending += [(f"{path}/{x}".lstrip("/"), each) for x, each in entry.children.items()]
        shape = tuple(each or 0 for each in entry.shape or ())
        if entry.dtype and (length := math.prod(shape) * element_bits(entry.dtype) // 8):
            if entry.offset is None:
                raise UnsupportedModelError(f"{file} stores {path!r} in pieces. {_LOAD_IT}")
            weights[path] = stored_weight(file, start + entry.offset, length, entry.dtype, shape)
    return weights


def _member(file: ModelFile) -> tuple[int, int]:
    with zipfile.ZipFile(file.stream) as archive:
        for member in archive.infolist():
            if member.filename.endswith(WEIGHTS) and member.compress_type == zipfile.ZIP_STORED:
                return start_of(file, member), member.file_size
    raise UnsupportedModelError(f"{file} has no uncompressed {WEIGHTS}. {_LOAD_IT}")
