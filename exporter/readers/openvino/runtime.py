"""Compiles a model with OpenVINO's runtime, and makes its inputs."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from exporter.errors import MissingDependencyError, ModelRunError, UsageError
from exporter.ir import Graph
from exporter.ir.text import one_of, printable
from exporter.locations import refuse_link_out
from exporter.readers.toolkit.calls import InputSpec
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request
from exporter.running import UNOPTIMISED
from exporter.running.declared_inputs import described_input
from exporter.running.feeds import as_array, inputs_by_name

_OPT_OUT = "OPENVINO_TELEMETRY_OPTOUT"
_TELEMETRY = "openvino_telemetry"


def imported() -> Any:
    """Import OpenVINO. Its converter would report that to its makers, so it gets no means to."""
    hides = _TELEMETRY not in sys.modules and os.environ.get(_OPT_OUT) != "1"
    try:
        if hides:
            sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
        return importlib.import_module("openvino")
    except ImportError as error:
        raise MissingDependencyError(
            "Running an OpenVINO model needs its runtime. Run: pip install openvino"
        ) from error
    finally:
        if hides:
            del sys.modules[_TELEMETRY]


@contextmanager
def loaded(file: ModelFile, runtime: str | None = None) -> Iterator[tuple[Any, Any, str]]:
    """Yield OpenVINO's core, the model and the device. Keep all but its work out of the block."""
    openvino = imported()
    name = os.path.splitext(file.name)[0] + ".bin"
    weights = file.beside(name)
    refuse_link_out(weights.local_path if weights else None, file.local_path)
    core, device = openvino.Core(), "CPU"
    if runtime not in (None, UNOPTIMISED):
        device = one_of([UNOPTIMISED, *core.available_devices], runtime, "An OpenVINO runtime")
    try:
        # A copy that the model owns, since views of its weights outlive this block.
        tensor = openvino.Tensor(
            np.frombuffer(bytearray(weights.data if weights else b""), np.uint8)
        )
        yield core, core.read_model(file.text().lstrip(), tensor), device
    except RuntimeError as error:
        cause = printable(" ".join(str(error).split()))[-400:]
        remedy = "Check the inputs." if weights else f"Put {name} beside it."
        raise ModelRunError(f"OpenVINO could not run the model: {cause} {remedy}") from error


def feeds_for(graph: Graph, request: Request) -> dict[str, Any]:
    """Return what the user gave for each input, or else noise, by the name of its layer."""
    given = inputs_by_name(request, [node.name for node in graph.inputs])
    feeds = {}
    for node in graph.inputs:
        item = given[node.name] if node.name in given else described_input(node)
        dtype = node.outputs[0].dtype
        if isinstance(item, InputSpec):
            item = InputSpec(item.shape, dtype or item.dtype)
        try:
            feeds[node.name] = np.array(as_array(item, node.name), dtype, order="C")
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"The input {node.name!r} is no array of numbers. Pass a NumPy array for it."
            ) from error
    return feeds


def run(compiled: Any, feeds: dict[str, Any]) -> list[Any]:
    """Run a compiled model once, and return its outputs in order."""
    ports = {port: feeds[port.get_node().get_friendly_name()] for port in compiled.inputs}
    return list(compiled.create_infer_request().infer(ports).to_tuple())
