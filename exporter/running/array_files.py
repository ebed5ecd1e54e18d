"""The arrays in what `numpy.savez` or `numpy.save` wrote."""

from __future__ import annotations

import os
import zipfile
import zlib
from typing import Any

import numpy as np

from exporter.errors import UsageError
from exporter.files import protect
from exporter.readers.toolkit.archives import is_zip, member_names
from exporter.readers.toolkit.files import ModelFile


def holds_arrays(path: str | os.PathLike[str]) -> bool:
    """Tell such a file by its content."""
    with ModelFile(path) as file:
        names = member_names(file) if not file.is_dir and is_zip(file) else []
        return file.data[:6] == b"\x93NUMPY" or {name[-4:] for name in names} == {".npy"}


def load_arrays(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the arrays by name. The one of an `.npy` file is `arr_0`."""
    try:
        with ModelFile(path) as file:
            protect(file.location)
            loaded = np.load(file.stream, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        if not arrays or not all(isinstance(each, np.ndarray) for each in arrays.values()):
            raise ValueError("it holds something else")
    except (ValueError, EOFError, OSError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(
            f"{path} does not hold plain arrays, and we load no pickle. Write it with "
            "numpy.savez(path, name=array), with arrays of numbers."
        ) from error
    return arrays
