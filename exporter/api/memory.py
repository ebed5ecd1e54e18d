"""Whether a model fits in memory."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any, Unpack

from exporter.api.options import FormatOptions, given_options, takes_read_options
from exporter.api.read import graph_from, make_request, unsized_graph
from exporter.errors import ExportWarning, UsageError
from exporter.ir import Graph
from exporter.ir.memory_timeline import Measure
from exporter.readers.reading import check_options
from exporter.readers.registry import reader_for
from exporter.readers.toolkit.reader import MemoryOptions, Request
from exporter.reporting import reporting

if TYPE_CHECKING:
    from exporter.analysis.memory.sharding import Sharding
    from exporter.reports.memory.result import Memory

_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d{1,20})?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_AUTOCAST = {"bfloat16": "bfloat16", "bf16": "bfloat16", "float16": "float16", "fp16": "float16"}


@takes_read_options
def memory(
    model: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    training: bool = False,
    optimizer: Any = None,
    loss: Callable[[Any], Any] | None = None,
    autocast: Any = None,
    checkpointing: bool = False,
    dims: Mapping[str, int] | None = None,
    fits: int | float | str | None = None,
    ranks: int = 1,
    sharding: str | None = None,
    format: str | None = None,
    strict: bool = False,
    **options: Unpack[FormatOptions],
) -> Memory:
    """Find the peak memory of inference or of a training step, and what fills it.

    The result has `peak_bytes`, `to_dict()` and `save("memory.svg")`, and prints as a report.
    A PyTorch model is followed without taking that memory, and may be on the meta device.

    Args:
        model: As for `read`.
        inputs: As for `read`.
        kwargs: As for `read`.
        training: Measure a PyTorch model's forward pass, backward pass and optimizer step.
        optimizer: `"sgd"`, `"momentum"`, `"adam"`, `"adamw"` or another name in `torch.optim`; an
            optimizer, its class, or a function from weights to one. Without it, there is no state
            and no step to count.
        loss: A function from the model's result to the loss, if the model returns none.
        autocast: `"bfloat16"` or `"float16"`, to run a PyTorch model under autocast.
        checkpointing: Turn on the activation checkpointing that a Hugging Face model has.
        dims: As for `read`.
        fits: A limit, in bytes or as `"24GB"`. The result then has `fits` and `largest_batch`.
        ranks: How many ranks share the model. The figure is then an estimate for one of them.
        sharding: How they do: `"fsdp"` (the default), `"zero1"`, `"zero2"` or `"zero3"`.
        format: As for `read`.
        strict: As for `read`.
        **options: Those below, and those of other packages' readers.

    """
    from exporter.analysis.memory.fitting import fit
    from exporter.analysis.memory.usage import Usage
    from exporter.reports.memory.result import Memory

    step = _checked_step(training, optimizer, loss, autocast, bool(checkpointing))
    shards = _checked_sharding(ranks, sharding)
    limit = None if fits is None else _checked_limit(fits)
    given = given_options(memory, options)
    with reporting(strict) as warn:
        measure = _measure(model, make_request(inputs, kwargs, given, warn, dims), format, step)
        usage = Usage(measure(None), shards)
        if usage.timeline.left_out:
            warn(ExportWarning(" ".join(["The peak is a lower bound.", *usage.timeline.left_out])))
        verdict = None
        if limit is not None:
            verdict = fit(usage, limit, lambda batch: Usage(measure(batch), shards).peak_bytes)
    return Memory(usage, verdict)


def _measure(model: Any, request: Request, format: str | None, step: MemoryOptions) -> Measure:
    """Follow a real step where the model's reader can run one, and otherwise its graph."""
    from exporter.analysis.memory.graphs import graph_measure

    if isinstance(model, Graph):
        graph = unsized_graph(model, request, format)
    else:
        with reader_for(model, request, format) as (reader, source):
            if reader.measure_memory:
                check_options(reader, request)
                return reader.measure_memory(source, request, step)
            graph = graph_from(reader, source, request)
    if step != MemoryOptions():
        raise UsageError(
            "Training and autocast are measured only for a live PyTorch model or a Hugging "
            f"Face folder, and this is a {graph.format or 'bare'} graph. Leave them out."
        )
    return graph_measure(graph, request.dims)


def _checked_step(
    training: Any, optimizer: Any, loss: Any, autocast: Any, checkpointing: bool
) -> MemoryOptions:
    if not training and (optimizer is not None or loss is not None or checkpointing):
        raise UsageError(
            "An optimizer, a loss and checkpointing are for training. "
            "Add training=True, or --training."
        )
    if loss is not None and not callable(loss):
        raise UsageError(f"loss must be a function of the model's result, not {repr(loss)[:40]}.")
    dtype = _AUTOCAST.get(str(autocast).lower().removeprefix("torch."))
    if autocast is not None and not dtype:
        raise UsageError(f"autocast must be bfloat16 or float16, not {repr(autocast)[:40]}.")
    return MemoryOptions(
        training=bool(training),
        optimizer=optimizer,
        loss=loss,
        autocast=dtype,
        checkpointing=checkpointing,
    )


def _checked_sharding(ranks: Any, sharding: Any) -> Sharding | None:
    from exporter.analysis.memory.sharding import SHARDED, Sharding

    if type(ranks) is not int or ranks < 1:
        raise UsageError(f"ranks must be a whole number from 1, not {repr(ranks)[:40]}.")
    method = str(sharding or "fsdp").lower().replace("-", "")
    if method not in SHARDED:
        raise UsageError(f"sharding must be one of {', '.join(SHARDED)}, not {sharding!r}.")
    if sharding and ranks == 1:
        raise UsageError("Sharding needs more than one rank. Pass ranks=N, or --ranks N.")
    return Sharding(method, ranks) if ranks > 1 else None


def _checked_limit(fits: Any) -> int:
    if isinstance(fits, Real) and not isinstance(fits, bool) and 1 <= float(fits) < 1e30:
        return int(float(fits))
    if isinstance(fits, str) and (match := _SIZE.fullmatch(fits)):
        power = " kmgt".index((match[2] or " ").lower())
        if limit := int(Decimal(match[1]) * (1024 if match[3] else 1000) ** power):
            return limit
    raise UsageError(f"Cannot read the limit {repr(fits)[:40]}. Write it like 24GB or 512MiB.")
