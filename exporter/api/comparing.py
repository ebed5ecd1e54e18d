"""What changed between two models."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from exporter.api.options import ReadOptions, given_options, takes_read_options
from exporter.api.reading import as_graph
from exporter.ir.allocation import many_objects
from exporter.reporting import reporting

if TYPE_CHECKING:
    from exporter.analysis.diff.result import Diff


@takes_read_options
def diff(
    before: Any,
    after: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    format: str | None = None,
    strict: bool = False,
    **options: Unpack[ReadOptions],
) -> Diff:
    """Compare two models by structure, settings and types, but not by the values of weights.

    Either may be anything that `read` takes, such as the logdir of an earlier export. The other
    arguments are those of `read` and apply to both: where they must differ, `read` each first.

    The result has `added`, `removed` and `changed`, is false if all are empty, and prints as a
    report. Its `graph` shows both models at once, for `export_to_tensorboard` or `draw`.
    """
    from exporter.analysis.diff.result import Diff

    given = given_options(diff, options)
    with reporting(strict) as warn:
        graphs = [as_graph(each, inputs, kwargs, format, given, warn) for each in (before, after)]
    with many_objects():
        return Diff(*graphs)
