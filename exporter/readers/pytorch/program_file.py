"""A `.pt2` file as a module that can be called.

`torch.export.load` unpickles and evaluates what the file says. Here nothing of the file becomes
code: its ops are looked up among those that we know, and its weights are plain bytes.
"""

from __future__ import annotations

import math
import operator
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx, nn

from exporter.errors import MalformedError, UnsupportedModelError
from exporter.readers.aten.ops.table import TABLE
from exporter.readers.pt2 import schema
from exporter.readers.pt2.archive import json_in, program_in
from exporter.readers.pt2.schema import Json, names_in
from exporter.readers.toolkit.archives import BROKEN_ZIP, read_member
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request

_ON_SIZES = "add sub mul floordiv truediv mod neg pow eq ne lt le gt ge and_ or_ getitem"
_FUNCTIONS = {
    **{f"_operator.{name}": getattr(operator, name) for name in _ON_SIZES.split()},
    **{f"math.{name}": getattr(math, name) for name in ("ceil", "floor", "trunc")},
    **{f"torch.sym_{x}": getattr(torch, f"sym_{x}") for x in ("not", "int", "float", "max", "min")},
}
_WITH_BODIES = ("cond", "while_loop", "wrap_with_set_grad_enabled", "wrap_with_autocast")
_TOUCH_FILES = ("from_file", "save")
_BY_KEYWORD = 2
_BROKEN_PROGRAM = (LookupError, ValueError, TypeError, AttributeError, SyntaxError, RuntimeError)
_LOAD_IT = "If you trust it, load it with torch.export.load, and pass the program."


def load(file: ModelFile, request: Request) -> fx.GraphModule:
    """Return the file's program, with its weights on the CPU."""
    try:
        with zipfile.ZipFile(file.stream) as archive:
            member, program = program_in(archive, file, request)
            stored = dict(_tensors(archive, file, member))
        return _module(program["graph_module"], stored)
    except (*BROKEN_ZIP, *_BROKEN_PROGRAM) as error:
        raise MalformedError(repr(error)) from error


def _tensors(archive: zipfile.ZipFile, file: ModelFile, member: str) -> Iterator[tuple[str, Any]]:
    root, _, name = member.removesuffix(".json").rpartition("models/")
    storages: dict[str, torch.Tensor] = {}
    for part in ("weights", "constants"):
        config = f"{root}data/{part}/{name}_{part}_config.json"
        is_listed = config in archive.namelist()
        entries = json_in(archive, config, file)["config"] if is_listed else {}
        if not is_listed or any(each["use_pickle"] for each in entries.values()):
            raise UnsupportedModelError(f"{file} keeps its {part} in a pickle. {_LOAD_IT}")
        for target, entry in entries.items():
            path = f"{root}data/{part}/{entry['path_name']}"
            types = {"tensor_values": {target: entry["tensor_meta"]}}
            dtype = getattr(torch, str(schema.type_in(types, target)[0]))
            if path not in storages:
                data = bytearray(read_member(file, archive, archive.getinfo(path)))
                storages[path] = (
                    torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
                )
            if region := schema.region_in(types, target):
                yield target, storages[path].as_strided(region.shape, region.strides, region.start)


def _module(module: Json, stored: dict[str, torch.Tensor]) -> fx.GraphModule:
    builder = _Builder()
    for kind, spec in (spec for (spec,) in map(dict.items, module["signature"]["input_specs"])):
        if kind == "user_input":
            builder.add_inputs(spec["arg"])
        elif kind != "constant_input":
            tensor = stored[target := spec[f"{kind}_name"]]
            tensor = nn.Parameter(tensor, requires_grad=False) if kind == "parameter" else tensor
            builder.named[spec["arg"]["name"]] = builder.hold(target, tensor)
    outputs = (each.get("user_output") for each in module["signature"]["output_specs"])
    return builder.finish(module["graph"], [each["arg"] for each in outputs if each])


class _Builder:
    """Makes one graph. `fx` writes names into the code that it generates, so they are cleaned."""

    def __init__(self) -> None:
        self.named: dict[str, fx.Node] = {}
        self._graph, self._held = fx.Graph(), dict[str, Any]()

    def add_inputs(self, arguments: Json) -> None:
        for name in names_in(arguments):
            self.named[name] = self._graph.placeholder(re.sub(r"\W", "_", name, flags=re.ASCII))

    def hold(self, path: str, item: Any) -> fx.Node:
        path = re.sub(r"[^\w.]", "_", path, flags=re.ASCII)
        self._held[path] = item
        return self._graph.get_attr(path)

    def finish(self, graph: Json, outputs: Json) -> fx.GraphModule:
        for entry in graph["nodes"]:
            if not schema.target_op(entry["target"]).startswith(("_assert", "sym_constrain")):
                self._add(entry)
        self._graph.output(tuple(self._argument(outputs)))
        return fx.GraphModule(self._held, self._graph)

    def _add(self, entry: Json) -> None:
        args, kwargs = [], {}
        for each in entry["inputs"]:
            if each.get("kind") == _BY_KEYWORD and each["name"].isidentifier():
                kwargs[each["name"]] = self._argument(each["arg"])
            else:
                args.append(self._argument(each["arg"]))
        node = self._graph.call_function(_function(entry["target"]), tuple(args), kwargs)
        stack = schema.module_stack(entry["metadata"])
        node.meta["nn_module_stack"] = {key: (path, cls) for key, path, cls in stack}
        outputs = entry["outputs"]
        is_tuple = len(outputs) > 1 or ".higher_order." in entry["target"]
        self._bind(node, outputs if is_tuple else next(iter(outputs), {}))

    def _bind(self, node: fx.Node, result: Json) -> None:
        parts = result if isinstance(result, list) else result.get("as_tensors")
        if parts is None:
            self.named |= dict.fromkeys(names_in(result), node)
        for place, part in enumerate(parts or ()):
            self._bind(self._graph.call_function(operator.getitem, (node, place)), part)

    def _argument(self, item: Json, kind: str = "") -> Any:
        if isinstance(item, list):
            return [self._argument(member, kind) for member in item]
        if kind == "as_graph":
            body = _Builder()
            body.add_inputs(item["graph"]["inputs"])
            module = body.finish(item["graph"], item["graph"]["outputs"])
            return self.hold(f"body_{len(self._held)}", module)
        if kind in ("as_none", "as_device"):
            return None if kind == "as_none" else torch.device("cpu")
        if kind == "as_name" or (isinstance(item, dict) and "name" in item):
            return self.named[item if kind == "as_name" else item["name"]]
        if isinstance(item, dict) and len(item) == 1:
            ((kind, inner),) = item.items()
            return self._argument(inner, kind)
        attr = schema.attr_of(item, kind)
        is_torchs = kind in ("as_scalar_type", "as_layout", "as_memory_format")
        return getattr(torch, str(getattr(attr, "dtype", attr))) if is_torchs else attr


def _function(target: str) -> Any:
    if target in _FUNCTIONS:
        return _FUNCTIONS[target]
    match target.split("."):
        case ["torch", "ops", "higher_order", name] if name in _WITH_BODIES:
            return getattr(torch.ops.higher_order, name)
        case ["torch", "ops", "aten" | "prims" | "quantized_decomposed" as space, name, overload]:
            packet = getattr(getattr(torch.ops, space), name, None)
            is_known = (
                schema.target_op(target).rstrip("_") in TABLE.entries or name in TABLE.entries
            )
            if is_known and name not in _TOUCH_FILES and packet and overload in packet.overloads():
                return getattr(packet, overload)
    raise UnsupportedModelError(f"We do not run {target[:100]!r} from a file. {_LOAD_IT}")
