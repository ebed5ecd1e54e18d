"""What a model costs."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any, Unpack

from exporter.api.options import ReadOptions, given_options, takes_read_options
from exporter.api.read import as_graph
from exporter.errors import ExportWarning, UsageError
from exporter.faults import guarded
from exporter.ir.gc_pause import many_objects
from exporter.passes.inline import LOOP_OPS
from exporter.reporting import reporting

if TYPE_CHECKING:
    from exporter.reports.summary.result import Summary

_LARGEST_SIZE = (1 << 63) - 1
_OPENED_LOOP = (
    "This part was cut out with its loops opened, so each loop's body counts once. "
    "For all their trips, summarise the whole model."
)


@takes_read_options
@guarded
def summary(
    model: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    depth: int | None = None,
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
        dims: Sizes for symbolic dimensions, such as `{"batch": 8}`. The batch is 1 unless given.
        format: As for `read`.
        strict: As for `read`.
        **options: Those below, and those of other packages' readers.

    """
    from exporter.analysis.costs.counting import count_costs
    from exporter.reports.summary.report import omissions
    from exporter.reports.summary.result import Summary

    check_depth(depth)
    sizes = checked_dims(dims)
    given = given_options(summary, options)
    with reporting(strict) as warn:
        graph = as_graph(model, inputs, kwargs, format, given, warn, sizes)
        with many_objects():
            costs = count_costs(graph, sizes)
        if left_out := omissions(costs, ("parameters", "macs")):
            warn(ExportWarning("\n".join(left_out)))
        if any(node.op in LOOP_OPS for node in graph.nodes):
            warn(ExportWarning(_OPENED_LOOP))
    return Summary(costs, depth)


def check_depth(depth: Any) -> None:
    """Refuse a `depth` argument that is neither a number of levels nor `None`."""
    if depth is not None and (type(depth) is not int or depth < 0):
        raise UsageError(f"depth must be a whole number from 0, not {depth!r}. Or leave it out.")


def checked_dims(dims: Any) -> dict[str, int]:
    """Return the sizes that a `dims` argument gives."""
    if dims is None:
        return {}
    if not isinstance(dims, Mapping):
        raise UsageError(f"dims must be a mapping such as {{'batch': 8}}, not {repr(dims)[:40]}.")
    for name, size in dims.items():
        is_number = isinstance(size, Integral) and not isinstance(size, bool)
        if not (is_number and 0 <= int(size) <= _LARGEST_SIZE):
            raise UsageError(
                f"The size of {name!r} must be a whole number from 0, not {repr(size)[:40]}."
            )
    return {name: int(size) for name, size in dims.items()}
