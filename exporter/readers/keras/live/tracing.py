"""Records what a layer's `call` does, on tensors that have shapes but no values.

We watch the calls of layers and of `keras.ops`. Whatever else lies between them, such as `x + y`
or `tf.nn.relu(x)`, is found on the backend's own tape.
"""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import keras
from keras.ops import is_tensor  # By name, so that our own calls are never intercepted.

from exporter.ir import Tensor
from exporter.readers.keras.arguments import by_name, leaves, split_arguments
from exporter.readers.keras.live.failures import needs_values
from exporter.readers.keras.live.layers import call_arguments_of, declares_shape, is_composite
from exporter.readers.keras.live.tapes import Frame, Slot, Step, Tape
from exporter.readers.toolkit.calls import argument_names
from exporter.readers.toolkit.patching import intercept

_STAND_INS = ((64, 96), (8, 16))
"""Unknown sizes are traced with two numbers. What then differs is unknown too."""
_MODULES = ("ops", "ops.numpy", "ops.nn", "ops.image", "ops.linalg", "activations", "random")


@dataclass(slots=True)
class Trace:
    """One call of a layer."""

    root: Frame
    steps: list[Step] = field(default_factory=list)
    inputs: dict[Slot, int] = field(default_factory=dict)
    """The id of the `KerasTensor` that each input stands for."""
    variables: dict[Slot, Any] = field(default_factory=dict)
    outputs: list[tuple[str, Slot]] = field(default_factory=list)
    omission: str | None = None
    """Why some calls of layers are missing, if any are."""


def trace(layer: Any, args: Any, kwargs: Any) -> Trace:
    """Trace a layer whose arguments hold `KerasTensor`s. Raises whatever the layer does."""
    tensors = [x for _, x in leaves([args, kwargs]) if isinstance(x, keras.KerasTensor)]
    if not any(None in x.shape for x in tensors):
        return _Recorder(layer).run(args, kwargs, 0)

    def with_sizes(sizes: tuple[int, int]) -> Trace:
        first, second = (_Recorder(layer).run(args, kwargs, size) for size in sizes)
        _keep_what_agrees(first, second)
        return first

    try:
        return with_sizes(_STAND_INS[0])
    except Exception:  # The layer may hold a table with fewer positions than that.
        return with_sizes(_STAND_INS[1])


def _keep_what_agrees(first: Trace, second: Trace) -> None:
    if [step.op for step in first.steps] != [step.op for step in second.steps]:
        raise ValueError("what the layer does depends on a size that is not known")
    for step, other in zip(first.steps, second.steps, strict=True):
        step.attrs = {key: _agreed(attr, other.attrs.get(key)) for key, attr in step.attrs.items()}
        for slot, twin in zip(step.slots(), other.slots(), strict=True):
            slot.shape = _agreed(slot.shape, twin.shape)
            slot.values = slot.values if slot.values == twin.values else None


def _agreed(first: Any, second: Any) -> Any:
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return tuple(map(_agreed, first, second))
    return first if first == second else None


def _watched() -> Iterator[tuple[Any, str]]:
    yield keras.Operation, "__call__"
    for module in (pkgutil.resolve_name(f"keras:{name}") for name in _MODULES):
        yield from ((module, name) for name, x in vars(module).items() if inspect.isfunction(x))


class _Recorder:
    def __init__(self, layer: Any) -> None:
        backend = keras.config.backend()
        self._tape: Tape = pkgutil.resolve_name(f"{__package__}.tapes.{backend}:BackendTape")()
        self._layer = layer
        self._trace = Trace(Frame(layer, None))
        self._frame: Frame | None = None
        self._is_muted = False
        self._variables: dict[int, Slot] = {}

    def run(self, args: Any, kwargs: Any, size: int) -> Trace:
        symbolic = {id(x): x for _, x in leaves([args, kwargs]) if isinstance(x, keras.KerasTensor)}
        variables = list(self._layer.variables)

        def call(tensors: list[Any]) -> None:
            given = dict(zip(symbolic, tensors, strict=False))
            self._trace.inputs = {self._tape.slot(x): key for key, x in given.items()}
            filled = keras.tree.map_structure(lambda x: given.get(id(x), x), (args, kwargs))
            state = list(zip(variables, tensors[len(given) :], strict=True))
            with keras.StatelessScope(state, initialize_variables=False) as scope:
                for variable in variables:
                    slot = self._tape.slot(scope.get_current_value(variable))
                    self._variables[id(variable)], self._trace.variables[slot] = slot, variable
                with keras.SymbolicScope(), intercept(_watched(), self._hook):
                    result = self._layer(*filled[0], **filled[1])
            self._trace.outputs = self._boundary(result, self._trace.root)

        self._tape.run(
            call,
            [
                (tuple(size if each is None else each for each in x.shape), x.dtype)
                for x in (*symbolic.values(), *variables)
            ],
        )
        self._trace.steps = _with_backend_steps(self._trace)
        return self._trace

    def _hook(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        layer = args[0] if function.__name__ == "__call__" else None
        if self._is_muted or (self._frame is None and layer is not self._layer):
            return function(*args, **kwargs)
        if not self._tape.is_outermost():
            if isinstance(layer, keras.Layer):
                self._trace.omission = "a loop, a branch or a transform is shown as one node."
            return function(*args, **kwargs)
        if layer is not None and (self._frame is None or is_composite(layer)):
            return self._open(layer, function, args, kwargs)
        if layer is not None:
            arguments = call_arguments_of(layer, args[1:], kwargs)
            return self._record(type(layer).__name__, layer, arguments, function, args, kwargs)
        return self._call_function(function, args, kwargs)

    def _call_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        arguments = by_name(argument_names(function, len(args)), args, kwargs)
        if any(inspect.isroutine(x) or isinstance(x, keras.Layer) for x in arguments.values()):
            if function.__name__ == "cond" and keras.config.backend() == "torch":
                self._trace.omission = "on PyTorch, only the true branch of ops.cond is traced."
            return function(*args, **kwargs)  # Only the tape knows what a body captures.
        op = function.__name__.title().replace("_", "")
        return self._record(op, None, arguments, function, args, kwargs)

    def _open(self, layer: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outer = self._frame
        self._boundary([args[1:], kwargs], outer or self._trace.root)
        self._frame = inner = Frame(layer, outer) if outer else self._trace.root
        try:
            result = function(*args, **kwargs)
        finally:
            self._frame = outer
        self._boundary(result, inner)
        return result

    def _boundary(self, crossing: Any, frame: Frame) -> list[tuple[str, Slot]]:
        """Note what enters or leaves a layer, so that backend ops land on the right side."""
        slots = [(label, self._slot(x)) for label, x in leaves(crossing) if self._is_tensor(x)]
        self._trace.steps.append(Step("", slots, [], frame=frame))
        return slots

    def _record(
        self,
        op: str,
        layer: Any,
        arguments: dict[str, Any],
        function: Callable[..., Any],
        args: Any,
        kwargs: Any,
    ) -> Any:
        found, attrs = split_arguments(arguments, self._is_tensor)
        operands = [(label, self._slot(x)) for label, x in found]
        taken = {id(x) for _, x in found}

        def distinct(x: Any) -> Any:
            """Tell an output from an input that is handed on, as `Dropout` does."""
            x = self._tape.copy(x) if self._is_tensor(x) and id(x) in taken else x
            taken.add(id(x))
            return x

        self._is_muted = True
        try:
            result = self._result(layer, function, args, kwargs)
            if isinstance(layer, keras.Layer):
                result = keras.tree.map_structure(distinct, result)
        finally:
            self._is_muted = False
        outputs = [self._slot(x) for _, x in leaves(result) if self._is_tensor(x)]
        read = {slot for _, slot in operands}
        if outputs and read.isdisjoint(outputs):
            attrs.pop("training", None)
            self._trace.steps.append(Step(op, operands, outputs, attrs, layer, self._frame))
        return result

    def _result(self, layer: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Make a call. For a layer that needs real values, stand in what it says that it gives."""
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if not (declares_shape(layer) and needs_values(error)):
                raise
            args, kwargs = keras.tree.map_structure(
                lambda x: keras.KerasTensor(x.shape, x.dtype) if is_tensor(x) else x,
                (args[1:], kwargs),
            )
            return keras.tree.map_structure(
                lambda x: self._tape.copy(keras.ops.zeros(x.shape, x.dtype)),
                layer.compute_output_spec(*args, **kwargs),
            )

    def _is_tensor(self, thing: Any) -> bool:
        is_array = hasattr(thing, "__array_interface__") and hasattr(thing, "ndim") and thing.ndim
        return bool(is_array or isinstance(thing, keras.Variable) or is_tensor(thing))

    def _slot(self, thing: Any) -> Slot:
        if isinstance(thing, Tensor):
            return Slot(thing.dtype, thing.shape, thing.values)
        if isinstance(thing, keras.Variable):
            slot = self._variables.setdefault(id(thing), Slot(thing.dtype, tuple(thing.shape)))
            self._trace.variables[slot] = thing
            return slot
        return self._tape.slot(thing)


def _with_backend_steps(trace: Trace) -> list[Step]:
    """Return the steps, each preceded by the backend's ops that lead to its operands."""
    steps: list[Step] = []
    made = {*trace.inputs, *trace.variables}
    for step in trace.steps:
        pending = [(step, iter(step.operands))]
        while pending:
            current, operands = pending[-1]
            for _, slot in operands:
                if slot not in made and slot.origin:
                    pending.append((slot.origin, iter(slot.origin.operands)))
                    break
            else:
                pending.pop()
                current.frame = step.frame
                made.update(current.outputs)
                steps.append(current)
    return steps
