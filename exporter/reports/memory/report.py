"""The words and cells of a report on memory."""

from __future__ import annotations

from exporter.analysis.memory.fitting import CONTEXT_BYTES, Fit
from exporter.analysis.memory.largest_users import Alike, Holder, Holders
from exporter.analysis.memory.usage import Usage
from exporter.ir.memory_timeline import Part, Phase
from exporter.ir.tensors import format_shape
from exporter.ir.text import printable
from exporter.reports.forms import Block, Table
from exporter.reports.wording import cell, percent, rounded

PARTS = {
    Part.WEIGHTS: "Weights",
    Part.BUFFERS: "Buffers and constants",
    Part.WORKSPACE: "cuBLAS's workspace",
    Part.OPTIMIZER: "Optimizer state",
    Part.INPUTS: "Inputs",
    Part.GATHERED: "Gathered from other ranks",
    Part.GRADIENTS: "Gradients",
    Part.KV_CACHE: "Key-value cache",
    Part.SAVED: "Saved for backward",
    Part.OUTPUTS: "Outputs",
    Part.TEMPORARIES: "Temporaries",
}
PHASES = {
    Phase.FORWARD: "forward pass",
    Phase.BACKWARD: "backward pass",
    Phase.OPTIMIZER: "optimizer step",
    Phase.DECODING: "last step of decoding",
}
MOST_TENSORS = 8

_METHODS = {
    "fsdp": "FSDP",
    "zero1": "ZeRO-1",
    "zero2": "ZeRO-2",
    "zero3": "ZeRO-3",
    "tp": "tensor parallelism",
}
_REMEDIES = {
    Part.WEIGHTS: "store them in fewer bits, or shard them over more ranks",
    Part.OPTIMIZER: "train fewer weights (LoRA), shard it, or use a leaner optimizer",
    Part.GRADIENTS: "train fewer weights (LoRA), or shard them over more ranks",
    Part.GATHERED: "shard the model in smaller blocks",
    Part.KV_CACHE: "use fewer or shorter sequences, or turn it off if you do not generate",
    Part.SAVED: "checkpoint the fullest scopes, or use a smaller batch",
}


def size(amount: int) -> str:
    """Spell some bytes."""
    return rounded(amount, "bytes")


def headline(usage: Usage) -> str:
    """Say how high the peak is, of what, and where."""
    timeline = usage.timeline
    work = {
        Phase.BACKWARD: "training without an optimizer",
        Phase.OPTIMIZER: "a training step",
    }.get(usage.moments[-1].phase, "generating" if timeline.context else "inference")
    if timeline.gpu:
        work += f" on the {timeline.gpu.title} (CUDA)"
    elif timeline.device:
        work += " on the CPU" if timeline.device == "cpu" else f" on {timeline.device.upper()}"
    bound = "at least " if timeline.left_out else "at most " if timeline.lightest else ""
    line = f"Peak memory of {work}: {bound}{size(usage.peak_bytes)}"
    if sharding := usage.sharding:
        line += f" on each of {sharding.ranks:,} ranks under {_METHODS[sharding.method]} (estimate)"
    return line


def answer_lines(usage: Usage, fit: Fit | None) -> list[str]:
    """Say how high the peak is, when it comes, and whether it fits."""
    verdict = [*_verdict(usage, fit), *_largest_sizes(usage, fit)] if fit else []
    return [headline(usage), _when(usage), *verdict]


def make_blocks(usage: Usage, fit: Fit | None) -> list[Block]:
    """Return the whole report: the answer first, and the fine print last."""
    holders = Holders(usage)
    scopes = [(0, scope_row(each, usage)) for each in holders.scopes()]
    tensors = [(0, _tensor_row(each)) for each in holders.tensors(MOST_TENSORS)]
    return [
        answer_lines(usage, fit),
        _parts(usage),
        _cache(usage) + _remedy(usage),
        Table(["Fullest scopes", "Mostly", "At the peak", "Share"], 2, scopes),
        Table(["Largest activations", "Tensor", "Source", "Part", "Count", "Each"], 4, tensors),
        [*usage.timeline.left_out, *notes(usage)],
    ]


def phase_name(usage: Usage, phase: Phase) -> str:
    """Return what a stretch of this step is called."""
    return "prefill" if usage.timeline.context and phase is Phase.FORWARD else PHASES[phase]


def notes(usage: Usage) -> list[str]:
    """Return a sentence for each thing that the figures take as given."""
    timeline, found = usage.timeline, []
    if timeline.dims:
        sizes = ", ".join(f"{name}={each}" for name, each in timeline.dims.items())
        found.append(f"Figures are for {sizes}.")
    if not timeline.device:
        found.append(
            "The figure is for running the nodes in order and freeing each value after its last "
            "use. A runtime may differ: it can fuse, reorder and reuse."
        )
    if usage.sharding:
        unit = (
            "" if usage.sharding.method == "tp" else ", and each numbered block is one shard unit"
        )
        found.append(f"Each rank has the whole batch given{unit}.")
    unseen = "an allocator's fragmentation, and most kernels' workspaces"
    if timeline.device == "cuda":
        unseen = "the CUDA context, the allocator's fragmentation, and cuDNN's workspaces"
    return list(map(printable, [*found, *timeline.notes, f"Not in the peak: {unseen}."]))


def _when(usage: Usage) -> str:
    phase, scope, op, source = usage.moments[usage.peak_index]
    line = f"It comes in the {phase_name(usage, phase)}"
    line += f", at {cell('/'.join((*scope, op)), 120)}" if op else ""
    return line + (f" ({_brief(source)})." if source else ".")


def _verdict(usage: Usage, fit: Fit) -> list[str]:
    limit, gap = size(fit.limit), size(abs(fit.limit - usage.peak_bytes))
    room = f"the {fit.gpu.title}" if fit.gpu else limit
    lines = {
        True: [f"It fits in {room}, with {gap} to spare."],
        False: [f"It does not fit in {room}: it is {gap} over."],
        None: [f"Whether it fits in {room} is unknown."],
    }[fit.fits]
    if fit.is_close and fit.fits is not None:
        lines[0] += " That is close, and a real run may go either way."
    if fit.gpu:
        slack = size(fit.gpu.bytes - CONTEXT_BYTES - fit.limit)
        lines.append(
            f"Of its {size(fit.gpu.bytes)}, we leave {size(CONTEXT_BYTES)} for the CUDA context "
            f"and {slack} for the allocator, so the peak may be {limit}."
        )
    return lines


def _largest_sizes(usage: Usage, fit: Fit) -> list[str]:
    timeline, batch, context = usage.timeline, fit.largest_batch, fit.longest_context
    if batch is None:
        return [f"The largest batch that fits is unknown: {cell(fit.obstacle, 300)}."]
    lines = [f"The largest batch that fits is {batch:,} (this one is {timeline.batch:,})."]
    if not batch:
        lines = ["Not even a batch of 1 fits."]
    if context:
        bound = ", all that the model takes" if context == timeline.longest_context else ""
        lines.append(
            f"The longest context that fits is {context:,} tokens{bound} "
            f"(this one is {timeline.context:,})."
        )
    elif timeline.context and context is None:
        lines.append(f"The longest context that fits is unknown: {cell(fit.obstacle, 300)}.")
    elif timeline.context:
        lines.append("Not even a prompt of 1 token fits.")
    return lines


def _parts(usage: Usage) -> Table:
    rows = []
    for part, series in usage.series.items():
        now = series[usage.peak_index]
        share = percent(now / usage.peak_bytes) if now else ""
        rows.append((0, [PARTS[part], size(now), share, size(max(series))]))
    return Table(["Part", "At the peak", "Share", "At its most"], 1, rows)


def _cache(usage: Usage) -> list[str]:
    if not (cache := usage.cache):
        return []
    each = cache.bytes_per_token
    growth = f"{each:,} bytes per token of each sequence" if each else "an unknown amount per token"
    lines = [f"Key-value cache: {size(cache.bytes)} after the call, growing by {growth}."]
    if window := cache.sliding_window:
        rest = cache.bytes_per_token_past_window
        then = f"grows by only {rest:,} bytes per token" if rest else "stops growing"
        lines.append(f"Past its sliding window of {window:,} tokens, it {then}.")
    return lines


def _remedy(usage: Usage) -> list[str]:
    if not usage.peak_bytes:
        return []
    part = max(usage.series, key=lambda each: usage.series[each][usage.peak_index])
    if part is Part.WORKSPACE:
        return []
    remedy = _REMEDIES.get(part, "use a smaller batch, or make the largest tensors in pieces")
    if part is Part.TEMPORARIES and usage.moments[usage.peak_index].phase is Phase.OPTIMIZER:
        remedy = "use a fused optimizer"
    return [f"To lower the largest part ({PARTS[part].lower()}), {remedy}."]


def scope_row(holder: Holder, usage: Usage) -> list[str]:
    """Return a scope's name, its largest part, its bytes at the peak and their share."""
    ((part, _),), amount = holder.parts.most_common(1), holder.parts.total()
    name = cell("/".join(holder.scope) or "(top level)")
    return [name, PARTS[part].lower(), size(amount), percent(amount / usage.peak_bytes)]


def _tensor_row(alike: Alike) -> list[str]:
    tensor = alike.example
    name = "/".join((*alike.scope, tensor.origin.op)) if tensor.origin.op else tensor.name
    kind = f"{format_shape(tensor.shape)} {tensor.dtype}" if tensor.dtype else "scratch"
    words = [cell(name), cell(kind), _brief(tensor.origin.source), tensor.part.replace("_", " ")]
    return [*words, f"{alike.number:,}", size(tensor.bytes)]


def _brief(source: str | None) -> str:
    return cell((source or "").replace("\\", "/").rpartition("/")[2])
