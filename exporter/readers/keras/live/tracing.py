"""Records what a layer's `call` does, on tensors that have shapes but no values.

We watch the calls of layers and of `keras.ops`. Whatever else lies between them, such as `x + y`
or `tf.nn.relu(x)`, is found on the backend's own tape.
"""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from exporter.errors import UnsupportedVersionError
from exporter.ir import Tensor
from exporter.readers.keras.arguments import by_name, leaves, split_arguments
from exporter.readers.keras.compat import keras_of
from exporter.readers.keras.live.control_flow import ControlFlow, tensorflow_control_flow
from exporter.readers.keras.live.failures import ModelError, model_code, needs_values
from exporter.readers.keras.live.layers import (
    call_arguments_of,
    control_operation,
    declares_shape,
    has_sublayers,
    opens,
    sizes_of,
)
from exporter.readers.keras.live.tapes import Frame, Slot, Tape, TapeEntry
from exporter.readers.toolkit.calls import argument_names
from exporter.readers.toolkit.patching import intercept

_STAND_INS = ((64, 96), (8, 16))
"""Unknown sizes are traced with two numbers. What then differs is unknown too."""
_BUGS = (TypeError, AttributeError, NameError, AssertionError, UnsupportedVersionError)


@dataclass(slots=True)
class Trace:
    """One call of a layer."""

    root: Frame
    steps: list[TapeEntry] = field(default_factory=list)
    inputs: dict[Slot, int] = field(default_factory=dict)
    """The id of the `KerasTensor` that each input stands for."""
    variables: dict[Slot, Any] = field(default_factory=dict)
    outputs: list[tuple[str, Slot]] = field(default_factory=list)
    omission: str | None = None
    """Why some calls of layers are missing, if any are."""


def trace(layer: Any, args: Any, kwargs: Any) -> Trace:
    """Trace a layer whose arguments hold `KerasTensor`s, or raise `ModelError`."""
    keras = keras_of(layer)
    tensors = [x for _, x in leaves([args, kwargs]) if keras.is_symbolic(x)]
    if not all(keras.is_dense(x) and sizes_of(x) is not None for x in tensors):
        raise ModelError(ValueError("an input is sparse, ragged or of unknown rank"))
    if keras.backend != "tensorflow" and any(x.dtype == "string" for x in tensors):
        raise ModelError(ValueError("the backend has no strings"))
    if not any(None in tuple(x.shape) for x in tensors):
        return Recorder(layer).run(args, kwargs, 0)

    def with_sizes(sizes: tuple[int, int]) -> Trace:
        first, second = (Recorder(layer).run(args, kwargs, size) for size in sizes)
        _keep_what_agrees(first, second, sizes)
        return first

    with suppress(ModelError):  # The layer may hold a table with fewer positions than that.
        return with_sizes(_STAND_INS[0])
    if keras.backend != "tensorflow":
        return with_sizes(_STAND_INS[1])
    with suppress(ModelError):
        return with_sizes(_STAND_INS[1])
    return Recorder(layer).run(args, kwargs, None)  # TensorFlow can leave them unknown.


def _keep_what_agrees(first: Trace, second: Trace, sizes: tuple[int, int]) -> None:
    outline, other_outline = ([(x.op, len(x.slots())) for x in t.steps] for t in (first, second))
    if outline != other_outline:
        raise ModelError(ValueError("what the layer does depends on a size that is not known"))
    for step, other in zip(first.steps, second.steps, strict=True):
        twins = zip(step.outputs, other.outputs, strict=True)
        axes = (x for a, b in twins for x in zip(a.shape or (), b.shape or (), strict=False))
        step.keeps_sizes = all(each == sizes or each[0] == each[1] is not None for each in axes)
        step.attrs = {key: _agreed(attr, other.attrs.get(key)) for key, attr in step.attrs.items()}
        for slot, twin in zip(step.slots(), other.slots(), strict=True):
            slot.shape = _agreed(slot.shape, twin.shape)
            slot.values = slot.values if slot.values == twin.values else None


def _agreed(first: Any, second: Any) -> Any:
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return tuple(map(_agreed, first, second))
    return first if first == second else None


class Recorder:
    """One run of a layer on its backend's tape."""

    def __init__(self, layer: Any) -> None:
        self.keras = keras_of(layer)
        tape_class = pkgutil.resolve_name(f"{__package__}.tapes.{self.keras.backend}:BackendTape")
        self.tape: Tape = tape_class(self.keras)
        self.trace = Trace(Frame(layer, None))
        self.frame: Frame | None = None
        self._layer = layer
        self._is_muted = False
        self._variables: dict[int, Slot] = {}
        self._model_error: Exception | None = None
        self._own_error: Exception | None = None
        """A fault of ours. On its way out through the model, it would pass for the model's."""

    def run(self, args: Any, kwargs: Any, size: int | None) -> Trace:
        """Call the layer, with `size` for each size that is not known."""
        keras = self.keras
        symbolic = {id(x): x for _, x in leaves([args, kwargs]) if keras.is_symbolic(x)}
        state = list(getattr(self._layer, "variables", ()))
        state = [each for each in state if isinstance(each, keras.variable_type)]

        def call(tensors: list[Any]) -> None:
            given = dict(zip(symbolic, tensors, strict=False))
            self.trace.inputs = {self.tape.slot(x): key for key, x in given.items()}
            filled = keras.tree.map_structure(lambda x: given.get(id(x), x), (args, kwargs))
            with keras.stateless(state, tensors[len(given) :]) as current:
                for variable, slot in zip(state, map(self.tape.slot, current), strict=True):
                    self._variables[id(variable)], self.trace.variables[slot] = slot, variable
                result = self._call_root(*filled)
            self.trace.outputs = self.boundary(result, self.trace.root)

        specs = [
            (tuple(size if each is None else each for each in x.shape), keras.dtype_name(x.dtype))
            for x in (*symbolic.values(), *state)
        ]
        self.tape.run(call, specs)
        self.trace.steps = _with_backend_steps(self.trace)
        return self.trace

    def _call_root(self, args: Any, kwargs: Any) -> Any:
        keras, control = self.keras, ControlFlow(self)
        flows = [*keras.control_flow(), *tensorflow_control_flow(keras)]
        watched = [(keras.operation_type, "__call__"), *keras.functions()]
        with ExitStack() as stack:
            stack.enter_context(intercept(watched, partial(self._hook, self._call)))
            stack.enter_context(intercept(keras.shape_inference_calls(), self._unrecorded))
            for target, name in flows:
                handle = partial(self._run_control_flow, getattr(control, name))
                stack.enter_context(intercept([target], partial(self._hook, handle)))
            function = self._layer
            if control_operation(self._layer):  # Its class may have a `__call__` of its own.
                self.frame = self.trace.root
                function = partial(self._hook, self._call, type(self._layer).__call__)
                args, kwargs = ((self._layer, *args), kwargs), {}
            try:
                with model_code():
                    return function(*args, **kwargs)
            finally:
                if self._own_error:
                    raise self._own_error

    def run_model(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call code of the model's or of Keras's."""
        try:
            return function(*args, **kwargs)
        except Exception as error:
            self._model_error = error
            raise

    @contextmanager
    def muted(self) -> Iterator[None]:
        """Record nothing."""
        was_muted, self._is_muted = self._is_muted, True
        try:
            yield
        finally:
            self._is_muted = was_muted

    def _hook(self, handle: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        is_root = bool(args) and args[0] is self._layer
        if self._is_muted or (self.frame is None and not is_root):
            return function(*args, **kwargs)
        try:
            if any(self.keras.is_symbolic(x) for _, x in leaves([args, kwargs])):
                return self._unrecorded(function, args, kwargs)  # A layer is building its parts.
            if self.tape.is_outermost():
                return handle(function, args, kwargs)
            if args and isinstance(args[0], self.keras.layers.Layer):
                self.trace.omission = "a loop or a transform is shown as one node."
            return self.run_model(function, *args, **kwargs)
        except _BUGS as error:
            if error is not self._model_error:
                self._own_error = self._own_error or error
            raise

    def _unrecorded(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with self.muted():
            return self.run_model(function, *args, **kwargs)

    def _run_control_flow(self, method: Any, function: Any, args: Any, kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        return self.run_model(function, *args, **kwargs) if result is NotImplemented else result

    def _call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if function.__name__ != "__call__":
            return self._call_function(function, args, kwargs)
        layer = args[0]
        if self.frame is None:
            return self._open(layer, function, args, kwargs)
        if name := control_operation(layer):
            method = partial(ControlFlow(self).operation, name)
            return self._run_control_flow(method, function, args, kwargs)
        if opens(layer):
            start = len(self.trace.steps)
            try:
                return self._open(layer, function, args, kwargs)
            except Exception as error:
                if has_sublayers(layer) or not (declares_shape(layer) and needs_values(error)):
                    raise
                del self.trace.steps[start:]
        arguments = call_arguments_of(layer, args[1:], kwargs)
        return self._record(type(layer).__name__, layer, arguments, function, args, kwargs)

    def _call_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        arguments = by_name(argument_names(function, len(args)), args, kwargs)
        layer_type = self.keras.layers.Layer
        if any(inspect.isroutine(x) or isinstance(x, layer_type) for _, x in leaves(arguments)):
            return self.run_model(function, *args, **kwargs)  # Only the tape knows its captures.
        op = function.__name__.title().replace("_", "")
        return self._record(op, None, arguments, function, args, kwargs)

    def _open(self, layer: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outer = self.frame
        self.boundary([args[1:], kwargs], outer or self.trace.root)
        self.frame = inner = Frame(layer, outer) if outer else self.trace.root
        try:
            result = self.run_model(function, *args, **kwargs)
        finally:
            self.frame = outer
        if not has_sublayers(layer):  # Or one that hands on its input would not show at all.
            result = self._distinct(result, [x for _, x in leaves([args[1:], kwargs])])
        self.boundary(result, inner)
        return result

    def boundary(self, crossing: Any, frame: Frame) -> list[tuple[str, Slot]]:
        """Note what enters or leaves a frame, so that backend ops land on the right side."""
        slots = [(label, self.slot(x)) for label, x in leaves(crossing) if self.is_tensor(x)]
        self.trace.steps.append(TapeEntry("", slots, [], frame=frame))
        return slots

    def _distinct(self, result: Any, operands: list[Any]) -> Any:
        """Tell an output from an input that is handed on, as `Dropout` does."""
        taken = set(map(id, operands))

        def distinct(x: Any) -> Any:
            if self.keras.is_tensor(x) and id(x) in taken:
                original, x = x, self.tape.copy(x)
                self.keras.copy_mask(original, x)
            taken.add(id(x))
            return x

        return self.keras.tree.map_structure(distinct, result)

    def _record(
        self,
        op: str,
        layer: Any,
        arguments: dict[str, Any],
        function: Callable[..., Any],
        args: Any,
        kwargs: Any,
    ) -> Any:
        found, attrs = split_arguments(arguments, self.is_tensor)
        operands = [(label, self.slot(x)) for label, x in found]
        with self.muted():
            result = self._result(layer, function, args, kwargs)
            if isinstance(layer, self.keras.layers.Layer):
                result = self._distinct(result, [x for _, x in found])
        outputs = [self.slot(x) for _, x in leaves(result) if self.is_tensor(x)]
        read = {slot for _, slot in operands}
        if outputs and read.isdisjoint(outputs):
            attrs.pop("training", None)
            self.trace.steps.append(TapeEntry(op, operands, outputs, attrs, layer, self.frame))
        return result

    def _result(self, layer: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Make a call. For a layer that needs real values, stand in what it says that it gives."""
        keras = self.keras
        try:
            return self.run_model(function, *args, **kwargs)
        except Exception as error:
            if layer is None or not (declares_shape(layer) and needs_values(error)):
                raise
        args, kwargs = keras.tree.map_structure(
            lambda x: keras.symbolic(x.shape, x.dtype) if keras.is_tensor(x) else x,
            (args[1:], kwargs),
        )
        return keras.tree.map_structure(
            lambda x: self.tape.copy(keras.ops.zeros(x.shape, x.dtype)),
            self.run_model(keras.declared_outputs, layer, args, kwargs),
        )

    def is_tensor(self, thing: Any) -> bool:
        """Tell a tensor, a variable or an array with axes."""
        if isinstance(thing, self.keras.variable_type) or self.keras.is_tensor(thing):
            return True
        return bool(hasattr(thing, "__array_interface__") and getattr(thing, "ndim", 0))

    def slot(self, thing: Any) -> Slot:
        """Return the slot of a tensor, a variable, an array or a literal."""
        if isinstance(thing, Tensor):
            return Slot(thing.dtype, thing.shape, thing.values)
        if isinstance(thing, self.keras.variable_type):
            described = Slot(self.keras.dtype_name(thing.dtype), sizes_of(thing))
            slot = self._variables.setdefault(id(thing), described)
            self.trace.variables[slot] = thing
            return slot
        return self.tape.slot(thing)


def _with_backend_steps(trace: Trace) -> list[TapeEntry]:
    """Return the steps, each preceded by the backend's ops that lead to its operands."""
    steps: list[TapeEntry] = []
    made: dict[Slot, list[Frame]] = {slot: [] for slot in (*trace.inputs, *trace.variables)}
    for step in trace.steps:
        pending = [(step, iter(step.operands))]
        while pending:
            current, operands = pending[-1]
            for _, slot in operands:
                if slot not in made and slot.origin:
                    slot.origin.frame = _frame_of(slot.origin, current.frame or trace.root)
                    pending.append((slot.origin, iter(slot.origin.operands)))
                    break
            else:
                pending.pop()
                bodies = (current.frame or trace.root).bodies()
                if any(x not in bodies for _, slot in current.operands for x in made.get(slot, ())):
                    raise ModelError(
                        ValueError("a tensor made in a loop or branch is used outside it")
                    )
                made.update((slot, made.get(slot, bodies)) for slot in current.outputs)
                steps.append(current)
    return steps


def _frame_of(step: TapeEntry, reader: Frame) -> Frame | None:
    """Return the frame of an op's first reader, unless the op ran before that body began."""
    outside = (x.parent for x in reader.bodies() if x.body and not x.body.has_made(step))
    return next(outside, reader)
