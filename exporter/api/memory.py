"""Whether a model fits in memory."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Unpack

from exporter.analysis.sizing import with_dims
from exporter.api.options import FormatOptions, checked_gpu, given_options, takes_read_options
from exporter.api.read import graph_from, make_request, unsized_graph
from exporter.errors import ExportWarning, UsageError
from exporter.ir import Graph
from exporter.ir.gpus import Gpu, gpu_named
from exporter.ir.memory_timeline import Measure, Resized
from exporter.readers.reading import check_options
from exporter.readers.registry import reader_for
from exporter.readers.toolkit.reader import MemoryOptions, Request
from exporter.reporting import reporting
from exporter.sources import model_names

if TYPE_CHECKING:
    from exporter.analysis.memory.fitting import Fit
    from exporter.analysis.memory.sharding import Sharding
    from exporter.analysis.memory.usage import Usage
    from exporter.reports.memory.result import Memory

_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d{1,20})?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_HALVES = {"bf16": "bfloat16", "fp16": "float16"}
_FLOATS = {**_HALVES, "fp32": "float32", "fp64": "float64"}


@takes_read_options
def memory(
    model: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    device: Any = None,
    training: bool = False,
    optimizer: Any = None,
    loss: Callable[[Any], Any] | None = None,
    autocast: Any = None,
    checkpointing: bool = False,
    gradient_accumulation: int = 1,
    dtype: Any = None,
    lora: Any = None,
    quantization: Any = None,
    generate: int | None = None,
    run: bool = False,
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
        device: `"cpu"`, `"cuda"`, or a GPU such as `"h100"`, `"a100-40gb"` or `"rtx4090"`, whose
            capacity is then the limit. None is needed on this machine. The default is that of the
            weights, and CUDA for a folder or the meta device.
        training: Measure a PyTorch model's forward pass, backward pass and optimizer step.
        optimizer: `"adamw"` (the default), `"sgd"`, `"momentum"`, `"adamw8bit"`, `"adamw_fused"`
            or another name in `torch.optim`; an optimizer, its class, or a function from weights
            to one. `"none"` leaves it out.
        loss: A function from the model's result to the loss, if the model returns none.
        autocast: `"bfloat16"` or `"float16"`, to run a PyTorch model under autocast.
        checkpointing: Turn on the activation checkpointing that a model of transformers, timm or
            diffusers has.
        gradient_accumulation: How many batches add up their gradients before each step.
        dtype: The dtype to cast the weights and inputs to, such as `"bfloat16"`.
        lora: A rank, to train adapters on every linear layer of the blocks; or a peft config.
        quantization: `"int8"`, `"nf4"`, `"fp4"`, `"awq"`, `"gptq"`, `"fp8"`, `"mxfp4"` or `"none"`;
            or a quantisation config of transformers. A folder's own is the default.
        generate: Measure a decoder that writes so many new tokens after the prompt, with a cache.
        run: Really run the step, and take its memory, if it depends on the values of tensors.
        dims: As for `read`.
        fits: A limit, in bytes or as `"24GB"`. The result then has `fits` and `largest_batch`.
        ranks: How many ranks share the model. The figure is then an estimate for one of them.
        sharding: How they do: `"fsdp"` (the default), `"zero1"`, `"zero2"`, `"zero3"`, or `"tp"`
            for tensor parallelism.
        format: As for `read`.
        strict: As for `read`.
        **options: Those below, and those of other packages' readers.

    """
    from exporter.analysis.memory.fitting import fit
    from exporter.analysis.memory.usage import Usage
    from exporter.reports.memory.result import Memory

    gpu = gpu_named(device) or gpu_named(fits)
    step = MemoryOptions(
        training=bool(training),
        optimizer=optimizer,
        loss=loss,
        autocast=_checked_dtype("autocast", autocast, _HALVES),
        checkpointing=bool(checkpointing),
        gradient_accumulation=_checked_count("gradient_accumulation", gradient_accumulation),
        device=_checked_device(device, gpu),
        gpu=gpu,
        dtype=_checked_dtype("dtype", dtype, _FLOATS),
        lora=_checked_count("lora", lora) if isinstance(lora, Real | str) else lora,
        quantization=quantization,
        generate=None if generate is None else _checked_count("generate", generate),
        run=bool(run),
    )
    step, shards = _checked_step(step), _checked_sharding(ranks, sharding)
    limit = gpu if fits is None else gpu_named(fits) or _checked_limit(fits)
    given = given_options(memory, options)
    with reporting(strict) as warn:
        request = make_request(inputs, kwargs, given, warn, dims)
        measure, graph = _measure(model, request, format, step)
        usage = Usage(measure(Resized()), shards)
        usage.timeline.gpu = gpu if step.device == "cuda" else None
        if usage.timeline.left_out:
            warn(ExportWarning(" ".join(["The peak is a lower bound.", *usage.timeline.left_out])))
        verdict = None
        if limit is not None:
            verdict = fit(usage, limit, lambda sizes: Usage(measure(sizes), shards).peak_bytes)
    (name,) = model_names(model)
    request = replace(request, warn=warnings.warn, simulates=not step.run)
    return Memory(
        usage, verdict, partial(_page, graph or model, name, request, format, usage, verdict)
    )


def _page(
    model: Any, name: str, request: Request, format: str | None, usage: Usage, fit: Fit | None
) -> bytes:
    """Read the graph only now, since most reports need none."""
    from exporter.writers.html.memory import memory_contents
    from exporter.writers.html.page import html_page

    graph = model if isinstance(model, Graph) else unsized_graph(model, request, format)
    graph = replace(with_dims(graph, request.dims), name=name)
    return html_page(memory_contents(graph, usage, fit, request.warn))


def _measure(
    model: Any, request: Request, format: str | None, step: MemoryOptions
) -> tuple[Measure, Graph | None]:
    """Follow a real step where the model's reader can run one, and otherwise its graph."""
    from exporter.analysis.memory.graphs import graph_measure

    if isinstance(model, Graph):
        graph = unsized_graph(model, request, format)
    else:
        with reader_for(model, request, format) as (reader, source):
            if reader.measure_memory:
                check_options(reader, request)
                return reader.measure_memory(source, request, step), None
            graph = graph_from(reader, source, request)
    if step != MemoryOptions(device=step.device, gpu=step.gpu):
        raise UsageError(
            "Training, generating and other dtypes are measured only for a live PyTorch model or a "
            f"Hugging Face folder, and this is a {graph.format or 'bare'} graph. Leave them out."
        )
    return graph_measure(graph, request.dims), graph


def _checked_step(step: MemoryOptions) -> MemoryOptions:
    optimizer, loss = step.optimizer, step.loss
    if isinstance(optimizer, str) and optimizer.lower() == "none":
        optimizer = None
    elif optimizer is None and step.training:
        optimizer = "adamw"
    is_for_training = step.checkpointing or step.gradient_accumulation > 1
    if not step.training and (optimizer is not None or loss is not None or is_for_training):
        raise UsageError(
            "An optimizer, a loss, checkpointing and gradient accumulation are for training. "
            "Add training=True, or --training."
        )
    if step.training and step.generate:
        raise UsageError("Training and generating are different steps. Measure one at a time.")
    if loss is not None and not callable(loss):
        raise UsageError(f"loss must be a function of the model's result, not {repr(loss)[:40]}.")
    return replace(step, optimizer=optimizer)


def _checked_device(device: Any, gpu: Gpu | None) -> str | None:
    kind = re.sub(r":\d+$", "", str(device).lower())
    if device is None or (kind in ("cpu", "cuda")):
        return ("cuda" if gpu else None) if device is None else kind
    checked_gpu(device, "cpu, cuda or ", "For another GPU, pass cuda, and its memory as the limit.")
    return "cuda"


def _checked_dtype(name: str, given: Any, dtypes: Mapping[str, str]) -> str | None:
    spelled = str(given).lower().removeprefix("torch.")
    if given is not None and dtypes.get(spelled, spelled) not in dtypes.values():
        raise UsageError(f"{name} must be {' or '.join(dtypes.values())}, not {repr(given)[:40]}.")
    return None if given is None else dtypes.get(spelled, spelled)


def _checked_count(name: str, count: Any) -> int:
    if type(count) is not int or not 1 <= count <= 1 << 30:
        raise UsageError(f"{name} must be a whole number from 1, not {repr(count)[:40]}.")
    return count


def _checked_sharding(ranks: Any, sharding: Any) -> Sharding | None:
    from exporter.analysis.memory.sharding import SHARDED, Sharding

    ranks = _checked_count("ranks", ranks)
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
