"""Runs a model as its users do, with onnxruntime's optimiser, and finds a fusion that is wrong."""

from __future__ import annotations

import bisect
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import ModelProto, NodeProto

from exporter.ir import Value
from exporter.readers.onnx import runtime
from exporter.readers.onnx.ordering import in_order, reads
from exporter.readers.onnx.protos import text
from exporter.readers.onnx.values import Observed, part_of
from exporter.readers.toolkit.files import ModelFile
from exporter.running.feeds import NUMPY_TYPES
from exporter.running.runs import Blame, Departs, PlainRun

_LEVELS = ("ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL")


@dataclass(frozen=True, slots=True)
class DefaultSession:
    """One model and its inputs. `light` may lack the weights, which `whole` reads."""

    light: ModelProto
    whole: Callable[[], ModelProto]
    file: ModelFile | None
    feeds: dict[str, Any]
    provider: str | None

    def run(self, observed: Observed) -> PlainRun:
        """Return the outputs that onnxruntime's default settings give."""
        values = observed.values
        names = [x for x in observed.outputs if values[text(x)].dtype in NUMPY_TYPES]
        with runtime.default_session(self.light, self.whole, self.file, self.provider) as session:
            results = session.run(names, self.feeds) if names else []
        return PlainRun(
            {values[text(x)]: observed.outputs[x] for x in names},
            {values[text(x)]: observed.real(x, y) for x, y in zip(names, results, strict=True)},
            lambda departs: self._blame(values, departs),
        )

    def _blame(self, values: dict[str, Value], departs: Departs) -> Blame | None:
        """Find the fewest first nodes that the optimiser gets wrong. The last ends a fusion."""
        model = self.whole()
        nodes = list(in_order(model.graph.node))

        def is_wrong(count: int, level: str = _LEVELS[-1], saves_to: str = "") -> bool:
            part = self._first(model, nodes, count, values)
            if not part.graph.output:
                return False
            feeds = {each.name: self.feeds[each.name] for each in part.graph.input}
            own = runtime.run(part, self.file, feeds, self.provider)
            fused = runtime.run(part, self.file, feeds, self.provider, level, saves_to)
            return any(map(departs, own, fused))

        if not is_wrong(len(nodes)):
            return None
        count = bisect.bisect_left(range(len(nodes)), True, lo=1, key=is_wrong)
        last = nodes[count - 1]
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "optimised.onnx")
            level = next((x for x in _LEVELS if is_wrong(count, x, path)), _LEVELS[-1])
            optimised = onnx.load(path, load_external_data=False).graph.node
        fused = [x.op_type for x in optimised if set(x.output) & set(last.output)]
        how = f"makes it part of a {fused[0]}" if fused[:1] != [last.op_type] and fused else ""
        return values[text(next(filter(None, last.output)))].producer, (
            f"onnxruntime's optimiser {how or 'rewrites it'}, which gives other values. "
            f"A graph_optimization_level below {level} avoids that."
        )

    def _first(
        self, model: ModelProto, nodes: list[NodeProto], count: int, values: dict[str, Value]
    ) -> ModelProto:
        """Return a model of the first nodes, whose outputs are the floats that the rest needs."""
        stored = {each.name: each for each in model.graph.initializer}
        part = part_of(model, nodes[:count], self.feeds, stored)
        needed = {name for node in nodes[count:] for name in reads(node)}
        needed.update(each.name for each in model.graph.output)
        for name in (name for node in nodes[:count] for name in node.output if name):
            if name in needed and values[text(name)].dtype in NUMPY_TYPES:
                part.graph.output.add(name=name)
        return part
