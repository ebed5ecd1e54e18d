"""What a model costs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from exporter.api.options import (
    ReadOptions,
    check_depth,
    checked_gpu,
    given_options,
    takes_read_options,
)
from exporter.api.overlay import Figures, checked_overlay, with_overlay
from exporter.api.read import make_request, unsized_graph
from exporter.errors import ExportWarning
from exporter.ir.gc_pause import many_objects
from exporter.passes.inline import LOOP_OPS
from exporter.reporting import reporting

if TYPE_CHECKING:
    from exporter.reports.summary.result import Summary

_OPENED_LOOP = (
    "This part was cut out with its loops opened, so each loop's body counts once. "
    "For all their trips, summarise the whole model."
)


@takes_read_options
def summary(
    model: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    depth: int | None = None,
    device: str | None = None,
    overlay: Figures = None,
    dims: Mapping[str, int] | None = None,
    format: str | None = None,
    strict: bool = False,
    **options: Unpack[ReadOptions],
) -> Summary:
    """Count a model's parameters, multiply-accumulates and memory, scope by scope.

    The result has `parameters`, `macs` and `to_dict()`, and prints as a tree. If either total
    leaves something out, a warning says what and why.

    Args:
        model: As for `read`.
        inputs: As for `read`.
        kwargs: As for `read`.
        depth: How many levels of scopes to list. Without it, as many as fit about two pages.
        device: A GPU, such as `h100`. Adds the least time that it allows each op and scope.
        overlay: Your own numbers or categories, as one more column. A mapping from the names of
            nodes or scopes, or the path of one in JSON.
        dims: As for `read`. A batch that stays open counts as 1.
        format: As for `read`.
        strict: As for `read`.
        **options: Those below, and those of other packages' readers.

    """
    from exporter.analysis.costs.counting import count_costs
    from exporter.reports.summary.report import omissions
    from exporter.reports.summary.result import Summary

    check_depth(depth)
    gpu, figures = None if device is None else checked_gpu(device), checked_overlay(overlay)
    given = given_options(summary, options)
    with reporting(strict) as warn:
        request = make_request(inputs, kwargs, given, warn, dims)
        graph = with_overlay(unsized_graph(model, request, format), figures)
        with many_objects():
            costs = count_costs(graph, request.dims)
        if left_out := omissions(costs, ("parameters", "macs")):
            warn(ExportWarning("\n".join(left_out)))
        if any(node.op in LOOP_OPS for node in graph.nodes):
            warn(ExportWarning(_OPENED_LOOP))
    return Summary(costs, depth, gpu)
