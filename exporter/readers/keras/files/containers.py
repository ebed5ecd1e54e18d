"""Tells which of Keras's kinds of file something is."""

from __future__ import annotations

from enum import Enum, auto

from exporter.readers.toolkit.archives import is_zip, member_names
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.json_members import has_member
from exporter.readers.toolkit.reader import lazy

CONFIG = "config.json"
WEIGHTS = "model.weights.h5"

_logged_config = lazy(f"{__package__}.logs:logged_config")


class Container(Enum):
    """A way to store a config."""

    ARCHIVE = auto()
    DIRECTORY = auto()
    HDF5 = auto()
    JSON = auto()
    LOG = auto()


def container_of(file: ModelFile) -> Container | None:
    """Return the kind of Keras file, or `None` for anything else."""
    if file.is_dir:
        config = file.children().get(CONFIG)
        if config and _is_config(config):
            return Container.DIRECTORY
    if _logged_config(file):
        return Container.LOG
    if file.is_dir:
        return None
    if file.data[:8] == b"\x89HDF\r\n\x1a\n":
        return Container.HDF5
    if is_zip(file):
        return Container.ARCHIVE if _is_archive(file) else None
    return Container.JSON if _is_config(file) else None


def _is_config(file: ModelFile) -> bool:
    return (
        has_member(file, "class_name")
        and has_member(file, "config", r"[\[{]")
        and not has_member(file, "modelTopology")  # TensorFlow.js wraps a config in its own file.
        and (
            has_member(file, "class_name", '"(Sequential|Functional|Model)"')
            or has_member(file, "keras_version|inbound_nodes|registered_name")
        )
    )


def _is_archive(file: ModelFile) -> bool:
    if b'metadata.json{"keras_version"' in file.data[:256]:
        return True
    return {CONFIG, WEIGHTS} <= {name.rpartition("/")[2] for name in member_names(file)}
