"""One session that runs a model many times, with any of some tensors changed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from exporter.readers.onnx import runtime
from exporter.readers.onnx.files import parse
from exporter.readers.onnx.inputs import Inputs
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request
from exporter.running.runs import Change, Rerun, Site


@contextmanager
def rerunning(
    source: ModelFile | ModelProto, request: Request, sites: Mapping[Site, Any]
) -> Iterator[Rerun]:
    """Yield what runs a model again. `sites` has the dtype of each tensor to change or to see."""
    file, model = source if isinstance(source, ModelFile) else None, ModelProto()
    model.CopyFrom(parse(source, with_weights=True) if isinstance(source, ModelFile) else source)
    unchanged = runtime.feeds_for(Inputs(model), request)
    graph, dtypes = model.graph, {site.name: dtype for site, dtype in sites.items()}
    shown = {each.name: each.name for each in graph.output}
    for node in list(graph.node):
        for port, name in enumerate(node.output):
            if name in dtypes and dtypes[name].kind == "f":
                own, change, adds, kept = (f"{name} {x}" for x in ("own", "change", "adds", "kept"))
                node.output[port] = shown[name] = own
                code = helper.np_dtype_to_tensor_dtype(dtypes[name])
                graph.output.add(name=own)
                graph.input.append(helper.make_tensor_value_info(change, code, None))
                graph.input.append(helper.make_tensor_value_info(adds, TensorProto.BOOL, []))
                graph.node.append(helper.make_node("Add", [own, change], [kept]))
                graph.node.append(helper.make_node("Where", [adds, kept, change], [name]))
                unchanged |= {change: np.zeros((), dtypes[name]), adds: np.array(True)}

    def rerun(changes: Mapping[Site, Change], wanted: Collection[Site]) -> dict[Site, Any]:
        feeds = dict(unchanged)
        for site, (array, replaces) in changes.items():
            if f"{site.name} adds" in feeds:
                feeds[f"{site.name} change"] = np.asarray(array, sites[site])
                feeds[f"{site.name} adds"] = np.array(not replaces)
        names = {site: shown[site.name] for site in wanted if site.name in shown}
        return dict(zip(names, session.run(list(names.values()), feeds), strict=False))

    with runtime.session(model, file, request.runtime) as session:
        yield rerun
