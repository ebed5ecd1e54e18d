"""What changed between two models."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Unpack

from exporter.api.options import ReadOptions, given_options, takes_read_options
from exporter.api.read import as_graph
from exporter.errors import UsageError
from exporter.faults import guarded
from exporter.ir import Graph
from exporter.ir.gc_pause import many_objects
from exporter.readers.registry import weights_of
from exporter.readers.toolkit.objects import is_instance
from exporter.reporting import reporting

if TYPE_CHECKING:
    from exporter.reports.diff.result import Diff


@takes_read_options
@guarded
def diff(
    before: Any,
    after: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    weights: bool = False,
    layers: bool = False,
    format: str | None = None,
    strict: bool = False,
    **options: Unpack[ReadOptions],
) -> Diff:
    """Compare two models by structure, settings and types.

    The result has `added`, `removed` and `changed`, is false if nothing differs, and prints as a
    report. Its `graph` shows both models at once, for `export_to_tensorboard` or `draw`.

    Args:
        before: Anything that `read` takes, such as the logdir of an earlier export.
        after: Likewise. Where the two need different arguments, `read` each first.
        inputs: As for `read`.
        kwargs: As for `read`.
        weights: Also compare the values of the weights. Then either side may be a state dict, a
            safetensors file or a folder of shards, and only the weights are compared.
        layers: Report layers and not nodes, so that a quantised or LoRA model reads as that.
        format: As for `read`.
        strict: As for `read`.
        **options: Those below, and those of other packages' readers.

    """
    given = given_options(diff, options)
    with reporting(strict) as warn:
        return diff_of(
            (before, after),
            lambda side: as_graph((before, after)[side], inputs, kwargs, format, given, warn),
            weights,
            layers,
            format,
        )


def diff_of(
    models: Sequence[Any],
    read: Callable[[int], Graph],
    weights: bool,
    layers: bool,
    format: str | None,
) -> Diff:
    """Compare two models, calling `read(0)` and `read(1)` for their graphs if both have one."""
    from exporter.readers.weights.live import unsaved_buffers
    from exporter.reports.diff.result import Diff

    with ExitStack() as files:
        found = [weights_of(model, format, files) for model in models] if weights else []
        if found and all(is_instance(model, "torch", "Module") for model in models):
            for model, (own, _) in zip(models, found, strict=True):  # No checkpoint has these.
                own.update(unsaved_buffers(model))
        has_graphs = all(has_graph for _, has_graph in found)
        if layers and not has_graphs:
            raise UsageError("Weights alone have no layers to compare. Leave out layers.")
        before, after = map(read, (0, 1)) if has_graphs else (None, None)
        with many_objects():
            return Diff(before, after, (found[0][0], found[1][0]) if found else None, layers)
