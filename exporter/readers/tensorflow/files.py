"""Reads GraphDefs, MetaGraphs, SavedModels and logs, without TensorFlow."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError

from exporter.errors import MalformedError, UnsupportedModelError
from exporter.ir import Graph
from exporter.readers.tensorflow import recognise
from exporter.readers.tensorflow.events import latest_graph
from exporter.readers.tensorflow.messages import parse_binary, parse_text
from exporter.readers.tensorflow.recognise import Container
from exporter.readers.tensorflow.stored import read_graph_def, read_meta_graph, read_saved_model
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.records import event_files, is_event_file

_READERS = {
    Container.GRAPH: read_graph_def,
    Container.META_GRAPH: read_meta_graph,
    Container.SAVED_MODEL: read_saved_model,
}


def read_model(file: ModelFile, request: Request) -> Graph:
    """Read a file that holds a graph, or a SavedModel's directory."""
    if file.is_dir:
        if saved := recognise.saved_model_file(file):
            return _read_message(saved, request, Container.SAVED_MODEL)
        return read_training_output(file, request)
    if is_event_file(file):
        if graph_def := _logged_graph(file, [file]):
            return read_graph_def(graph_def, request)
        raise _no_graph(file, "the event file")
    return _read_message(file, request, Container.GRAPH)


def read_training_output(file: ModelFile, request: Request) -> Graph:
    """Read a directory's logged graph or else its last MetaGraph. Refuse a lone checkpoint."""
    if graph_def := _logged_graph(file, event_files(file)):
        return read_graph_def(graph_def, request)
    if metas := [each for name, each in file.children().items() if name.lower().endswith(".meta")]:
        last = max(metas, key=lambda each: list(map(int, re.findall(r"\d+", each.name))))
        return _read_message(last, request, Container.META_GRAPH)
    if file.is_dir and not recognise.holds_checkpoint(file):
        raise _no_graph(file, "the log directory")
    raise UnsupportedModelError(
        f"{file} is a TensorFlow checkpoint, which holds weights but no graph. Pass its .meta "
        "file or the SavedModel's directory, if there is one, or build the model in Python and "
        "pass it with an example input: export_to_tensorboard(model, logdir, inputs=x)."
    )


def _read_message(file: ModelFile, request: Request, expected: Container) -> Graph:
    binary = recognise.binary_container(file.data)
    text = None if binary else recognise.text_container(file)
    container = binary or text or expected
    try:
        message = parse_text(text, file) if text else parse_binary(container, file.data)
    except (DecodeError, MalformedError, ValueError) as error:
        raise file.damaged(f"a TensorFlow {container}", error) from error
    return _READERS[container](message, request)


def _logged_graph(source: ModelFile, files: Sequence[ModelFile]) -> Any:
    try:
        return latest_graph(files)
    except DecodeError as error:
        raise source.damaged("a TensorBoard log", error) from error


def _no_graph(file: ModelFile, what: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{file}: {what} holds no graph. Pass the model itself, or a log of a run that wrote one."
    )
