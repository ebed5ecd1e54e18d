"""Tells TensorFlow's files apart by their structure."""

from __future__ import annotations

import re
from enum import StrEnum

from exporter.errors import ModelNotFoundError
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.records import event_files, is_event_file
from exporter.readers.toolkit.wire import BYTES, Buffer, Field, leading_fields


class Container(StrEnum):
    """The messages that hold a graph."""

    GRAPH = "GraphDef"
    META_GRAPH = "MetaGraph"
    SAVED_MODEL = "SavedModel"


_OP_TYPE = re.compile(rb"[A-Za-z_][\w.:> -]{0,255}")
_SCHEMA_VERSION_1 = b"\x08\x01"
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_TEXT_STARTS = {
    Container.GRAPH: r"(node|library|versions)[\s:\[]*[{<].*?\bop\s*:\s*[\"']",
    Container.META_GRAPH: r"(meta_info_def|graph_def)[\s:]*[{<]",
    Container.SAVED_MODEL: r"saved_model_schema_version\s*:|meta_graphs[\s:]*[{<]",
}
_SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_CHECKPOINT_SHARD = re.compile(r"\.data-\d{5}-of-\d{5}$", re.IGNORECASE)
_INDEX_FOOTER = (0xDB4775248B80FB57).to_bytes(8, "little")


def is_model(file: ModelFile) -> bool:
    """Recognise a file that holds a graph, or a SavedModel's directory."""
    if file.is_dir:
        return saved_model_file(file) is not None
    if file.name.lower() in _SAVED_MODEL_NAMES and file.data[:3] == _SCHEMA_VERSION_1 + b"\x12":
        return True  # It may be cut short before its graph.
    return is_event_file(file) or bool(binary_container(file.data) or text_container(file))


def is_training_output(file: ModelFile) -> bool:
    """Recognise a log directory, a directory of checkpoints, or a part of a checkpoint."""
    if not file.is_dir:
        return (
            bool(_CHECKPOINT_SHARD.search(file.name))
            or file.data[-8:] == _INDEX_FOOTER
            or file.head.startswith("model_checkpoint_path:")
        )
    try:
        return holds_checkpoint(file) or bool(event_files(file))
    except ModelNotFoundError:  # A broken link, or a folder that is not ours to list.
        return False


def holds_checkpoint(directory: ModelFile) -> bool:
    """Tell whether a directory has a checkpoint's weights in it."""
    return any(map(_CHECKPOINT_SHARD.search, directory.children()))


def saved_model_file(directory: ModelFile) -> ModelFile | None:
    """Return the file that makes a directory a SavedModel."""
    children = directory.children().items()
    return next((file for name, file in children if name.lower() in _SAVED_MODEL_NAMES), None)


def text_container(file: ModelFile) -> Container | None:
    """Return the message that a text file starts like."""
    head = _COMMENT.sub("", file.head).lstrip()
    starts = _TEXT_STARTS.items()
    return next((each for each, start in starts if re.match(start, head, re.DOTALL)), None)


def binary_container(data: Buffer) -> Container | None:
    """Return the message that some bytes start like."""
    whole = Field(0, BYTES, 0, len(data))
    if _is_graph(data, whole):
        return Container.GRAPH
    if data[:1] != _SCHEMA_VERSION_1[:1] and _is_meta_graph(data, whole):  # No number comes first.
        return Container.META_GRAPH
    if data[:2] == _SCHEMA_VERSION_1 and _is_meta_graph(data, _nested(data, whole, 2)):
        return Container.SAVED_MODEL
    return None


def _is_graph(data: Buffer, graph: Field | None) -> bool:
    """Look for a first node with a name and an op type."""
    node = _nested(data, graph, 1)
    return _nested(data, node, 1) is not None and _is_op_type(data, _nested(data, node, 2))


def _is_meta_graph(data: Buffer, meta: Field | None) -> bool:
    """Look for its graph or, in a file that was cut short, for the list of ops that comes first."""
    info = _nested(data, meta, 1)
    if _is_graph(data, _nested(data, meta, 2)):
        return True
    return bool(info and info.end > len(data) and _is_op_type(data, _nested(data, info, 2, 1, 1)))


def _is_op_type(data: Buffer, field: Field | None) -> bool:
    return bool(field and _OP_TYPE.fullmatch(data[field.start : min(field.end, field.start + 300)]))


def _nested(data: Buffer, message: Field | None, *numbers: int) -> Field | None:
    """Follow field numbers inwards. Fields can be stored in any order."""
    for number in numbers:
        found = leading_fields(data, message.start, message.end) if message else []
        message = next((each for each in found if each[:2] == (number, BYTES)), None)
    return message
