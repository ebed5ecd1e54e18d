"""Opens each kind of file, and turns whatever is wrong with it into one clear error."""

from __future__ import annotations

import json
import shutil
import struct
import tempfile
import zipfile

from exporter import limits
from exporter.errors import MalformedError, UnsupportedModelError
from exporter.ir import Graph
from exporter.readers.keras.files.config import parse_model
from exporter.readers.keras.files.containers import CONFIG, WEIGHTS, Container, container_of
from exporter.readers.keras.files.graph import build_graph
from exporter.readers.keras.files.hdf5 import Entry, list_file
from exporter.readers.keras.files.logs import logged_config
from exporter.readers.keras.files.weight_lookup import ArchiveWeights, Stored, from_hdf5
from exporter.readers.toolkit.archives import BROKEN_ZIP, open_member, read_member
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.nesting import limited_nesting
from exporter.readers.toolkit.reader import Request

_PASS_IT_LIVE = "pass the live model: export_to_tensorboard(model, logdir, inputs=x)."
_LOCAL_HEADER = struct.Struct("<26xHH")
"""What precedes a zip member's bytes, ending in the lengths of its name and extra field."""

_Opened = tuple[str | bytes, Stored | None]


def read_file(file: ModelFile, request: Request) -> Graph:
    """Read a `.keras` archive or directory, an HDF5 model, or an architecture in JSON or a log."""
    container = container_of(file) or Container.JSON
    try:
        text, stored = _OPENERS[container](file)
        with limited_nesting():
            document = json.loads(text)
    except (*BROKEN_ZIP, ValueError, struct.error) as error:
        raise MalformedError(f"{type(error).__name__}: {error}") from error
    return read_config(file, document, stored, request)


def read_config(
    file: ModelFile, document: object, stored: Stored | None, request: Request
) -> Graph:
    """Return the graph of a file's parsed config."""
    try:
        model = parse_model(document)
        if model.network is None:
            raise UnsupportedModelError(
                f"{file} holds a subclassed model, {model.op!r}, whose graph is in its Python "
                f"code and not in the file. Load it with Keras and {_PASS_IT_LIVE}"
            )
        return build_graph(model, stored, request)
    except (LookupError, ValueError) as error:  # A call reads what the model lacks, or itself.
        raise MalformedError(f"its layers do not fit together: {error}") from error


def _open_json(file: ModelFile) -> _Opened:
    return file.text(), None


def _open_log(file: ModelFile) -> _Opened:
    return logged_config(file) or "", None


def _open_directory(file: ModelFile) -> _Opened:
    children = file.children()
    weights = children.get(WEIGHTS)
    return children[CONFIG].text(), ArchiveWeights(list_file(weights.stream)) if weights else None


def _open_hdf5(file: ModelFile) -> _Opened:
    root = list_file(file.stream)
    if config := root.texts.get("model_config"):
        return config[0], from_hdf5(root)
    if "layer_names" in root.texts or root.children.keys() & {"layers", "vars", "model_weights"}:
        raise UnsupportedModelError(
            f"{file} holds weights only: it has no model_config, and so no graph. Save the whole "
            f"model with model.save('model.keras'), or {_PASS_IT_LIVE}"
        )
    raise UnsupportedModelError(
        f"{file} is an HDF5 file, but not a Keras model: it has no model_config. "
        "Pass a file written by model.save()."
    )


def _open_archive(file: ModelFile) -> _Opened:
    with zipfile.ZipFile(file.stream) as archive:
        deepest_first = sorted(archive.infolist(), key=lambda each: -each.filename.count("/"))
        members = {each.filename.rpartition("/")[2]: each for each in deepest_first}
        if CONFIG not in members:
            raise file.damaged("a Keras archive", f"it has no {CONFIG}")
        text = read_member(file, archive, members[CONFIG])
        weights = _list_member(file, archive, members[WEIGHTS]) if WEIGHTS in members else None
    return text, ArchiveWeights(weights) if weights else None


def start_of(file: ModelFile, member: zipfile.ZipInfo) -> int:
    """Return where the bytes of an archive's member begin."""
    lengths = _LOCAL_HEADER.unpack_from(file.data, member.header_offset)
    return int(member.header_offset + _LOCAL_HEADER.size + sum(lengths))


def _list_member(
    file: ModelFile, archive: zipfile.ZipFile, member: zipfile.ZipInfo
) -> Entry | None:
    """List the weights where they lie, as Keras stores them. Another tool may have packed them."""
    if member.compress_type == zipfile.ZIP_STORED:
        return list_file(file.stream, start_of(file, member), member.file_size)
    if member.file_size > limits.UNPACKED_BYTES.most:
        return None
    with tempfile.TemporaryFile() as copy, open_member(file, archive, member) as stream:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        return list_file(copy)


_OPENERS = {
    Container.ARCHIVE: _open_archive,
    Container.DIRECTORY: _open_directory,
    Container.HDF5: _open_hdf5,
    Container.JSON: _open_json,
    Container.LOG: _open_log,
}
