"""From a function, a module or a jaxpr to the graph."""

from __future__ import annotations

import itertools
import traceback
from typing import Any

import jax

from exporter.errors import ExportError, ModelRunError, UsageError
from exporter.ir import Graph, NodeKind
from exporter.readers.jax.compat import argument_names, set_xla_metadata
from exporter.readers.jax.conversion import Program, convert
from exporter.readers.jax.modules import Modules
from exporter.readers.jax.pytrees import abstract, is_array, label_of
from exporter.readers.jax.recognition import is_jaxpr
from exporter.readers.jax.targets import Target, find_target
from exporter.readers.jax.values import observe_run
from exporter.readers.toolkit.calls import missing_inputs
from exporter.readers.toolkit.pytree_paths import Leaf
from exporter.readers.toolkit.randomness import random_state_kept
from exporter.readers.toolkit.reader import Request

_TRACES = itertools.count()
_CALLERS = ("call", "find_target", "_on_method", "_on_linen_method")
"""Our functions that look up the model's methods or call them."""


def read_model(model: Any, request: Request) -> Graph:
    """Read a model. It is traced with shapes alone, and run only for the option `values`."""
    if request.options.get("gradients") and not request.observe:
        raise UsageError("For a JAX model, 'gradients' does not apply without 'values'. Add that.")
    if is_jaxpr(model):
        if request.observe:
            raise UsageError("A jaxpr has no inputs to run on. Pass the function and its inputs.")
        return convert(_given(model)).graph
    name = getattr(model, "__name__", type(model).__name__)
    try:
        target = find_target(model, request)
        program = _trace(target)
    except ExportError:
        raise
    except Exception as error:
        if _is_our_fault(error):
            raise
        if isinstance(error, TypeError) and request.inputs is None and "missing" in str(error):
            raise missing_inputs(name, model) from error
        cause = " ".join(str(error).split())[:400].rstrip(".")
        raise ModelRunError(
            f"{name} raised {type(error).__name__}: {cause}. Check that it can be called with "
            "these inputs under jax.jit."
        ) from error
    converted = convert(program)
    converted.graph.name = name
    if request.observe:
        arrays = [array for root in target.roots for array, _ in root.arrays()]
        observe_run(program.jaxpr, converted, arrays, request)
    return converted.graph


def _is_our_fault(error: Exception) -> bool:
    """Tell an error in our own code from one in the model's, or in the arguments that it gets."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_ours = frame.f_globals.get("__package__") == __package__
    return is_ours and frame.f_code.co_name not in _CALLERS


def _given(model: Any) -> Program:
    """Describe a jaxpr, open or closed, or the result of `jax.jit(f).trace(...)`."""
    closed = model if hasattr(model, "eqns") else model.jaxpr
    jaxpr = getattr(closed, "jaxpr", closed)
    inputs = [Leaf(NodeKind.INPUT, (), name or "input") for name in argument_names(jaxpr)]
    count = len(jaxpr.outvars)
    outputs = ["output"] if count == 1 else [f"output_{index}" for index in range(count)]
    return Program(closed, inputs, outputs, Modules([]))


def _trace(target: Target) -> Program:
    roots = target.roots
    arrays = [(each, leaf) for root in roots for each, leaf in root.arrays()]
    modules = Modules(roots)
    outputs: list[str] = []

    def call(*tracers: Any) -> list[Any]:
        supply = iter(tracers)
        rebuilt = [root.rebuild(supply) for root in roots]
        with modules.watching(rebuilt), random_state_kept():
            result = target.call(rebuilt)
        found = [item for item in jax.tree_util.tree_leaves_with_path(result) if is_array(item[1])]
        outputs.extend(_output_name(label_of(path), len(found)) for path, _ in found)
        return [value for _, value in found]

    # Metadata is part of the key of JAX's caches: no earlier trace, which lacks our marks or has
    # stale ones, is used here, and ours are never used for the user's own calls.
    with set_xla_metadata(tbexport=str(next(_TRACES))):
        closed = jax.make_jaxpr(call)(*(abstract(each) for each, _ in arrays))
    captured = {id(each): index for index, (each, leaf) in enumerate(arrays) if leaf.is_weight}
    return Program(closed, [leaf for _, leaf in arrays], outputs, modules, captured)


def _output_name(label: str, count: int) -> str:
    if label[:1].isalpha():
        return label
    return "output" if count == 1 else f"output_{label}"
