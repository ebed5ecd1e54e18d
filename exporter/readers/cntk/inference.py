"""Works out the type of every primitive's outputs, which the file does not store."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from exporter.readers.cntk.model import (
    LARGEST_RANK,
    Dims,
    Function,
    Kind,
    Model,
    Type,
    Variable,
    dtype_name,
)
from exporter.readers.cntk.shapes import RULES, named_axes
from exporter.readers.cntk.wiring import Port, Source, Wiring, output_count

BATCH_AXIS = "defaultBatchAxis"

_WITHOUT_DYNAMIC_AXES = {
    "SumAll",
    "SquaredError",
    "CrossEntropyWithSoftmax",
    "ClassificationError",
    "EditDistanceError",
    "ForwardBackward",
    "LatticeSequenceWithSoftmax",
    "Logistic",
    "LambdaRank",
    "NDCG",
    "UnpackBatchAxis",
}
_DYNAMIC_AXES_OF_OPERAND = {
    "PastValue": 0,
    "FutureValue": 0,
    "PackedIndex": 1,
    "GatherPacked": 1,
    "ReconcileDynamicAxis": 1,
    "ToSequenceLike": 1,
    "ScatterPacked": 2,
}
_TIMES_SUMS_SEQUENCE = -2
"""The `inferInputRankToMap` of a product that also sums over the sequence axis."""

# The settings come from the file, so a rule may meet any type of value, or none.
_UNFIT_SETTINGS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def infer_types(model: Model, wiring: Wiring) -> dict[Port, Type]:
    """Return the types that can be known. A cycle starts from the type that the file states."""
    types = dict(_stated(model, wiring))
    readers: dict[Function, list[Function]] = defaultdict(list)
    waiting = dict.fromkeys(wiring.operands, 0)
    for function, operands in wiring.operands.items():
        for operand in operands:
            if isinstance(operand, Port) and operand not in types:
                readers[operand.function].append(function)
                waiting[function] += 1
    ready = [function for function, count in waiting.items() if not count]
    for function in ready:  # The list grows as we go.
        for number, inferred in enumerate(_infer(function, wiring.operands[function], types)):
            types.setdefault(Port(function, number), inferred)
        for reader in readers[function]:
            waiting[reader] -= 1
            if not waiting[reader]:
                ready.append(reader)
    return types


def _stated(model: Model, wiring: Wiring) -> Iterator[tuple[Port, Type]]:
    """Yield the types that CNTK stored on placeholders: block arguments and forward references."""
    for variable in model.variables.values():
        if None not in variable.type and wiring.is_needed(variable.uid):
            source = wiring.source(variable.uid)
            if isinstance(source, Port):
                yield source, variable.type


def _infer(function: Function, sources: list[Source], types: dict[Port, Type]) -> list[Type]:
    if function.op not in RULES:
        return []
    operands = [
        each.type if isinstance(each, Variable) else types.get(each, Type()) for each in sources
    ]
    dtype = dims = dynamic = None
    with suppress(*_UNFIT_SETTINGS):
        dtype = _dtype(function, sources, operands)
    with suppress(*_UNFIT_SETTINGS):
        dynamic = _dynamic_axes(function, [each.dynamic for each in operands])
        dims = _dims(function, [each.dims for each in operands])
    outputs = [Type(dtype, dims, dynamic)] * output_count(function)
    if function.op == "UnpackSequenceOp" and len(outputs) > 1:
        outputs[1] = Type(dtype, (None,), dynamic)
    return outputs


def _dtype(function: Function, sources: list[Source], operands: list[Type]) -> str | None:
    """Take the first operand's dtype. Constants are converted, so they decide only among equals."""
    if "newDataType" in function.settings:
        return dtype_name(int(function.settings["newDataType"]))
    for source, operand in zip(sources, operands, strict=True):
        if not (isinstance(source, Variable) and source.kind is Kind.CONSTANT):
            return operand.dtype
    return operands[0].dtype


def _dims(function: Function, operands: list[Dims | None]) -> Dims | None:
    if None in operands:
        return None
    dims = RULES[function.op](function.settings, *operands)
    if dims is None or len(dims) > LARGEST_RANK:
        return None
    return tuple(size if type(size) is int and 0 <= size < 1 << 63 else None for size in dims)


def _dynamic_axes(
    function: Function, operands: list[tuple[str, ...] | None]
) -> tuple[str, ...] | None:
    op, settings = function.op, function.settings
    if op in _WITHOUT_DYNAMIC_AXES:
        return ()
    if op == "ToBatch":
        return (BATCH_AXIS,)
    if op in ("Where", "ToSequenceOp"):
        return tuple(axis.name for axis in settings["newDynamicAxes"])
    if op in _DYNAMIC_AXES_OF_OPERAND:
        return operands[_DYNAMIC_AXES_OF_OPERAND[op]]
    axes = next(filter(None, operands), None if None in operands else ())
    if axes is None:
        return None
    if op == "UnpackSequenceOp" or settings.get("inferInputRankToMap") == _TIMES_SUMS_SEQUENCE:
        return axes[1:]
    if op == "ReduceElements":
        reduced = {axis.name for axis in named_axes(settings) if not axis.is_static}
        return () if "AllAxes" in reduced else tuple(each for each in axes if each not in reduced)
    return axes
