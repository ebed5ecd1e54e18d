"""Loops and branches as bodies, the same way on every backend.

Each method stands in for a function of Keras or TensorFlow, and has its signature. It runs every
function that it is given once, on the tape that is already running. One that returns
`NotImplemented` leaves the call to the original.
"""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from exporter.ir import Attr, Binding, BodyKind, Tensor
from exporter.readers.keras.arguments import leaves
from exporter.readers.keras.compat import TF_COND, Keras, Target
from exporter.readers.keras.live.tapes import Frame, Slot, TapeEntry, TracedBody

if TYPE_CHECKING:
    from exporter.readers.keras.live.tracing import Recorder

_Function = Callable[..., Any]
_NUMBERS = (bool, int, float)


def tensorflow_control_flow(keras: Keras) -> Iterator[tuple[Target, str]]:
    """Yield TensorFlow's own loops and branches. AutoGraph's `if` uses the same `cond`."""
    if keras.backend == "tensorflow":
        tf = importlib.import_module("tensorflow")
        yield TF_COND.target(), "tf_cond"
        yield from (((tf, name), f"tf_{name}") for name in ("while_loop", "scan", "map_fn"))


class ControlFlow:
    """The stand-ins for one recorder."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._ops, self._map = recorder.keras.ops, recorder.keras.tree.map_structure

    def operation(self, name: str, operation: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run a Functional model's operation, which holds some of the arguments itself."""
        method = getattr(self, name)
        held = {
            k: v for k, v in vars(operation).items() if k in inspect.signature(method).parameters
        }
        if not held:
            return method(*args, **kwargs)
        return method(**held | inspect.signature(operation.call).bind(*args, **kwargs).arguments)

    def cond(self, pred: Any, true_fn: _Function, false_fn: _Function) -> Any:
        """Stand in for `ops.cond`."""
        branches = [(BodyKind.TRUE, "then", true_fn), (BodyKind.FALSE, "else", false_fn)]
        return self._branch("Cond", pred, branches, ())

    def switch(self, index: Any, branches: Sequence[_Function], *operands: Any) -> Any:
        """Stand in for `ops.switch`."""
        cases = [(BodyKind.CASE, f"branch_{at}", each) for at, each in enumerate(branches)]
        return self._branch("Switch", index, cases, operands)

    def scan(
        self,
        f: _Function,
        init: Any,
        xs: Any = None,
        length: Any = None,
        reverse: bool = False,
        unroll: Any = 1,
    ) -> Any:
        """Stand in for `ops.scan`."""
        return self._loop("Scan", f, init, xs, length=length, reverse=reverse)

    def map(self, f: _Function, xs: Any) -> Any:
        """Stand in for `ops.map`."""
        return self._loop("Map", lambda _, x: ((), f(x)), (), xs)[1]

    def vectorized_map(self, function: _Function, elements: Any) -> Any:
        """Stand in for `ops.vectorized_map`."""
        return self._loop("VectorizedMap", lambda _, x: ((), function(x)), (), elements)[1]

    def fori_loop(self, lower: Any, upper: Any, body_fun: _Function, init_val: Any) -> Any:
        """Stand in for `ops.fori_loop`."""
        is_known = isinstance(lower, int) and isinstance(upper, int)
        holder = self._holder("ForiLoop", length=max(0, upper - lower) if is_known else None)
        state = self._carry(holder, init_val)
        self._operands(holder, {"lower": lower, "upper": upper})
        counter = self._tensor(lower), "index", lambda _: Binding()
        result = self._body(holder, BodyKind.BODY, "", body_fun, [counter, state])
        return self._finish(holder, self._fresh(result))

    def while_loop(
        self, cond: _Function, body: _Function, loop_vars: Any, maximum_iterations: Any = None
    ) -> Any:
        """Stand in for `ops.while_loop`."""
        if not self._are_plain(loop_vars):
            return NotImplemented
        holder = self._holder("WhileLoop", maximum_iterations=maximum_iterations)
        state = self._carry(holder, loop_vars)
        if self._recorder.is_tensor(maximum_iterations):
            self._operands(holder, {"maximum_iterations": maximum_iterations})
        is_spread = isinstance(loop_vars, list | tuple)
        for kind, label, function in (
            (BodyKind.CONDITION, "cond", cond),
            (BodyKind.BODY, "body", body),
        ):
            run = (lambda x, f=function: f(*x)) if is_spread else function
            result = self._body(holder, kind, label, run, [state])
        results = iter([x for _, x in leaves(self._fresh(result))])
        return self._finish(
            holder, self._recorder.keras.tree.map_structure(lambda _: next(results), loop_vars)
        )

    def time_distributed(
        self, layer: Any, inputs: Any, training: Any = None, mask: Any = None
    ) -> Any:
        """Stand in for `TimeDistributed.call`."""
        takes = inspect.signature(layer.layer.call).parameters
        options = {"training": training} if "training" in takes and training is not None else {}

        def step(_: Any, x: Any) -> Any:
            masked = {} if x["mask"] is None else {"mask": x["mask"]}
            return (), layer.layer(x["inputs"], **options, **masked)

        sliced = {"inputs": inputs, "mask": mask if "mask" in takes else None}
        return self._loop("Steps", step, (), sliced, axis=1)[1]

    def cell_loop(
        self, layer: Any, sequences: Any, initial_state: Any, mask: Any, training: Any = False
    ) -> Any:
        """Stand in for the `RNN.inner_loop` of Keras 3."""
        takes = inspect.signature(layer.cell.call).parameters
        options = {"training": training} if "training" in takes else {}

        def step(x: Any, states: Any) -> Any:
            output, states = layer.cell(x, states, **options)
            return output, states if isinstance(states, list | tuple) else [states]

        return self.rnn(step, sequences, initial_state, layer.go_backwards, mask)

    def rnn(
        self,
        step_function: _Function,
        inputs: Any,
        initial_states: Any,
        go_backwards: bool = False,
        mask: Any = None,
        constants: Any = None,
        time_major: bool = False,
        **_: Any,
    ) -> Any:
        """Stand in for the `backend.rnn` of Keras 2."""
        last = []

        def step(states: Any, x: Any) -> Any:
            output, states = step_function(x["inputs"], (*states, *(constants or ())))
            last.append(output)
            return states, output

        sliced = {"inputs": inputs, "mask": mask}
        axis = 0 if time_major else 1
        states, outputs = self._loop(
            "Steps", step, initial_states, sliced, axis, reverse=go_backwards
        )
        holder = self._recorder.trace.steps[-1]
        final = self._fresh(last[0])
        holder.outputs += self._slots(final)
        return final, outputs, states

    def tf_cond(
        self, pred: Any, true_fn: Any = None, false_fn: Any = None, strict: bool = False, **_: Any
    ) -> Any:
        """Stand in for `tf.cond`."""
        if not (true_fn and false_fn):
            return NotImplemented
        result = self.cond(pred, true_fn, false_fn)
        is_single = isinstance(result, list | tuple) and len(result) == 1
        return result[0] if is_single and not strict else result

    def tf_while_loop(
        self, cond: _Function, body: _Function, loop_vars: Any, *rest: Any, **options: Any
    ) -> Any:
        """Stand in for `tf.while_loop`, unless its variables change their shapes."""
        if rest or options.get("shape_invariants") is not None:
            return NotImplemented
        return self.while_loop(cond, body, loop_vars, options.get("maximum_iterations"))

    def tf_scan(
        self, fn: _Function, elems: Any, initializer: Any = None, *rest: Any, **options: Any
    ) -> Any:
        """Stand in for `tf.scan`."""
        if rest or initializer is None:
            return NotImplemented
        reverse = options.get("reverse", False)
        return self.scan(lambda *given: (fn(*given),) * 2, initializer, elems, reverse=reverse)[1]

    def tf_map_fn(self, fn: _Function, elems: Any, *_: Any, **options: Any) -> Any:
        """Stand in for `tf.map_fn`, over dense tensors."""
        is_ragged = "Ragged" in repr(options.get("fn_output_signature"))
        return self.map(fn, elems) if self._are_plain(elems) and not is_ragged else NotImplemented

    def _branch(
        self, op: str, test: Any, branches: Sequence[tuple[BodyKind, str, _Function]], args: Any
    ) -> Any:
        holder = self._holder(op)
        self._operands(holder, {"pred": test})
        results = [
            self._body(holder, kind, label, lambda f=function: f(*args), [])
            for kind, label, function in branches
        ]
        result = self._finish(holder, self._fresh(results[0]))
        for other in results[1:]:  # TensorFlow lets the shapes differ.
            for slot, twin in zip(holder.outputs, self._slots(other), strict=False):
                slot.shape = slot.shape if slot.shape == twin.shape else None
        return result

    def _loop(
        self, op: str, step: _Function, init: Any, xs: Any, axis: int = 0, **attrs: Any
    ) -> Any:
        """Add a loop over one axis, whose `step` gives the next state and one slice of output."""
        holder = self._holder(op, axis=axis, **attrs)
        state = self._carry(holder, init)
        first = self._operands(holder, xs if isinstance(xs, dict) else {"xs": xs})
        sizes = [x.shape[axis] for _, x in leaves(xs) if self._recorder.is_tensor(x)]
        length = sizes[0] if sizes else attrs.get("length")
        before = (slice(None),) * axis
        with self._recorder.muted():
            xs = self._each(
                lambda x: self._recorder.run_model(lambda: x[(*before, 0)]), self._tensor(xs)
            )
        slices = xs, "slice", lambda index: Binding(first + index, sliced=True)
        carry, ys = self._body(holder, BodyKind.BODY, "", step, [state, slices])
        with self._recorder.muted():
            ys = self._each(lambda y: self._stacked(y, length or 1, axis), ys)
        result = self._finish(holder, self._fresh((carry, ys)))
        if length is None:
            for slot in self._slots(result[1]):
                slot.shape = slot.shape and (*slot.shape[:axis], None, *slot.shape[axis + 1 :])
        return result

    def _stacked(self, tensor: Any, count: int, axis: int) -> Any:
        repeats = [1] * len(tensor.shape)
        repeats.insert(axis, count)
        return self._ops.tile(self._ops.expand_dims(tensor, axis), repeats)

    def _holder(self, op: str, **settings: Any) -> TapeEntry:
        attrs: dict[str, Attr] = {k: v for k, v in settings.items() if isinstance(v, int)}
        return TapeEntry(op, [], [], attrs, frame=self._recorder.frame)

    def _operands(self, holder: TapeEntry, named: dict[str, Any]) -> int:
        """Let a holder read the tensors and numbers among these, and return the first's index."""
        first = len(holder.operands)
        for label, x in leaves(named):
            if isinstance(x, _NUMBERS):
                holder.operands.append((label, self._recorder.slot(Tensor(None, (), (x,)))))
            elif self._recorder.is_tensor(x):
                holder.operands.append((label, self._recorder.slot(x)))
        self._recorder.trace.steps.append(
            TapeEntry("", holder.operands[first:], [], frame=holder.frame)
        )
        return first

    def _carry(self, holder: TapeEntry, init: Any) -> tuple[Any, str, Callable[[int], Binding]]:
        """Make the loop's variables its first operands, and its body's first results."""
        self._operands(holder, {"state": init})
        return self._tensor(init), "state", lambda index: Binding(index, index)

    def _body(
        self,
        holder: TapeEntry,
        kind: BodyKind,
        label: str,
        function: _Function,
        arguments: Sequence[tuple[Any, str, Callable[[int], Binding]]],
    ) -> Any:
        """Run a function as a body, on copies of the arguments, each with its name and bindings."""
        recorder = self._recorder
        given = [self._fresh(argument) for argument, _, _ in arguments]
        formals = [
            (name, slot, bind(index))
            for argument, (_, name, bind) in zip(given, arguments, strict=True)
            for index, slot in enumerate(self._slots(argument))
        ]
        body = TracedBody(holder, kind, label, formals, markers=[self._marker()])
        outer = recorder.frame
        recorder.frame = frame = Frame(None, outer, body)
        holder.bodies.append(frame)
        recorder.trace.steps.append(
            TapeEntry("", [], [slot for _, slot, _ in formals], frame=frame)
        )
        try:
            result = self._tensor(recorder.run_model(function, *given))
        finally:
            recorder.frame = outer
        body.results = [slot for _, slot in recorder.boundary(result, frame)]
        body.markers.append(self._marker())
        return result

    def _finish(self, holder: TapeEntry, result: Any) -> Any:
        holder.outputs = self._slots(result)
        self._recorder.trace.steps.append(holder)
        return result

    def _marker(self) -> Slot:
        with self._recorder.muted():
            return self._slots(self._fresh(self._ops.zeros((1,), "float32")))[0]

    def _slots(self, structure: Any) -> list[Slot]:
        return [self._recorder.slot(x) for _, x in leaves(structure) if self._recorder.is_tensor(x)]

    def _each(self, function: _Function, structure: Any) -> Any:
        return self._map(lambda x: function(x) if self._recorder.is_tensor(x) else x, structure)

    def _tensor(self, structure: Any) -> Any:
        """Return a structure with a tensor for each number, as a real loop or branch has."""
        with self._recorder.muted():
            convert = self._ops.convert_to_tensor
            return self._map(lambda x: convert(x) if isinstance(x, _NUMBERS) else x, structure)

    def _fresh(self, structure: Any) -> Any:
        """Return a structure of like tensors that have slots of their own."""
        is_tensor, copy = self._recorder.keras.is_tensor, self._recorder.tape.copy
        with self._recorder.muted():
            convert = self._ops.convert_to_tensor
            return self._each(lambda x: copy(x if is_tensor(x) else convert(x)), structure)

    def _are_plain(self, structure: Any) -> bool:
        """Tell that there is no `TensorArray`, and no sparse or ragged tensor."""
        return all(
            isinstance(x, _NUMBERS)
            or (self._recorder.is_tensor(x) and not hasattr(x, "with_values"))
            for _, x in leaves(structure)
        )
