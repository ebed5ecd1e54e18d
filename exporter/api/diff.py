"""What changed between two models."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import tee
from typing import TYPE_CHECKING, Any, Unpack

from exporter.analysis.sizing import with_dims
from exporter.api.options import ReadOptions, given_options, takes_read_options
from exporter.api.read import make_request, unsized_graph
from exporter.errors import UsageError
from exporter.faults import guarded
from exporter.ir import Graph
from exporter.ir.gc_pause import many_objects
from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.shapes import UnfitInputsError
from exporter.reporting import reporting
from exporter.sources import model_names

if TYPE_CHECKING:
    from exporter.reports.diff.result import Diff


@takes_read_options
def diff(
    before: Any,
    after: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    weights: bool = False,
    layers: bool = False,
    dims: Mapping[str, int] | None = None,
    format: str | None = None,
    strict: bool = False,
    **options: Unpack[ReadOptions],
) -> Diff:
    """Find what changed between two models: in their structure, settings and types.

    The result has `added`, `removed` and `changed`, is false if nothing differs, and prints as a
    report. Its `graph` shows both models at once, for `export_to_tensorboard` or `draw`.

    Args:
        before: Anything that `read` takes, such as the logdir of an earlier export.
        after: Likewise. Where the two need different arguments, `read` each first.
        inputs: As for `read`. If they do not fit one file or graph, it is read without them.
        kwargs: As for `read`.
        weights: Also compare the values of the weights. Then either side may be a state dict, a
            safetensors file or a folder of shards, and only the weights are compared.
        layers: Report layers and not nodes, so that a converted, quantised or LoRA model reads as
            that.
        dims: As for `read`. One of the models may lack these sizes.
        format: As for `read`.
        strict: As for `read`.
        **options: Those below, and those of other packages' readers.

    """
    given = given_options(diff, options)
    with reporting(strict) as warn:
        request = make_request(inputs, kwargs, given, warn, dims)
        return diff_of([(before, request), (after, request)], weights, layers, format)


@guarded
def diff_of(
    sides: Iterable[tuple[Any, Request]], weights: bool, layers: bool, format: str | None
) -> Diff:
    """Find what changed between two models, each of which is read in its own way."""
    from exporter.readers.weights.finding import weights_of
    from exporter.readers.weights.live import unsaved_buffers
    from exporter.reports.diff.result import Diff

    sides, again = tee(sides)  # The command loads each model only when its turn comes.
    given = (model for model, _ in again)
    models = list(given) if weights else []
    with ExitStack() as files:
        found = [weights_of(model, format, files) for model in models]
        if found and all(is_instance(model, "torch", "Module") for model in models):
            for model, (own, _) in zip(models, found, strict=True):  # No checkpoint has these.
                own.update(unsaved_buffers(model))
        has_graphs = all(has_graph for _, has_graph in found)
        if layers and not has_graphs:
            raise UsageError("Weights alone have no layers to compare. Leave out layers.")
        before, after = _graphs(sides, format) if has_graphs else (None, None)
        with many_objects():
            values = (found[0][0], found[1][0]) if found else None
            return Diff(before, after, values, layers, model_names(*(models or given)))


def _graphs(sides: Iterable[tuple[Any, Request]], format: str | None) -> list[Graph]:
    """Read both models. The inputs and the sizes may each be for only one of them."""
    graphs: list[Graph] = []
    unfit, unsized = False, False
    for model, request in sides:
        try:
            graph = unsized_graph(model, request, format)
        except UnfitInputsError:
            if unfit or request.runs_model:
                raise
            unfit, bare = True, replace(request, inputs=None, kwargs=None)
            graph = unsized_graph(model, bare, format)
        try:
            graphs.append(with_dims(graph, request.dims))
        except UsageError:
            if unsized:
                raise
            unsized = True
            graphs.append(graph)
    return graphs
