"""All that differs between Keras 2, which `tf_keras` continues, and the releases of Keras 3.

Both can be loaded in one process, so each model leads to its own: `keras_of(model)`.
"""

from __future__ import annotations

import copy
import importlib
import inspect
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple

from exporter.readers.toolkit.private import Private, PrivateMember
from exporter.readers.toolkit.versions import require_version

PACKAGES = ("keras", "tf_keras")
CONTROL_FLOW = ("cond", "switch", "scan", "map", "vectorized_map", "while_loop", "fori_loop")
"""The functions of `keras.ops` that open as bodies."""
_OLDEST = "2.15"

Target = tuple[Any, str]
"""A class or module, and the name of one of its functions."""

_WIRING = "read a Functional model"
_WEIGHTS = "find a model's layers and weights"
_BUILDING = "tell how a model was built"
_RESTORING = "leave a model as it was"
_OPENING = "look inside a custom layer"
_MASKS = "follow a mask"

INBOUND_NODES = PrivateMember(_WIRING, "keras.Operation._inbound_nodes")
HISTORY = PrivateMember(_WIRING, "keras.KerasTensor._keras_history")
_NODES_BY_DEPTH = PrivateMember(_WIRING, "keras.Model._nodes_by_depth")
_MASK = PrivateMember(_MASKS, "keras.KerasTensor._keras_mask")

# Keras 3
_FUNCTIONAL = PrivateMember(_WIRING, "keras.Sequential._functional")
_INPUTS = PrivateMember(_WIRING, "keras.Function._inputs_struct")
_OUTPUTS = PrivateMember(_WIRING, "keras.Function._outputs_struct")
_LAYERS = PrivateMember(_WEIGHTS, "keras.Layer._layers")
_TRAINABLE = PrivateMember(_WEIGHTS, "keras.Layer._trainable_variables")
_NON_TRAINABLE = PrivateMember(_WEIGHTS, "keras.Layer._non_trainable_variables")
_WAS_CALLED = PrivateMember(_BUILDING, "keras.Layer._called")
_DROPOUT_MASKS = PrivateMember(_OPENING, "keras.layers.RNN._maybe_config_dropout_masks")
_TRACKER = Private(_RESTORING, "keras.src.utils.tracking:Tracker")
_GLOBAL_STATE = Private(_RESTORING, "keras.src.backend.common.global_state:GLOBAL_STATE_TRACKER")
_IN_TF_GRAPH = Private(_OPENING, "keras.src.utils.backend_utils:in_tf_graph")
_get_mask = Private(_MASKS, "keras.src.backend.common.masking:get_keras_mask")
_set_mask = Private(_MASKS, "keras.src.backend.common.masking:set_keras_mask")
_ADAPTERS = Private("log a fit on JAX", "keras.src.trainers.data_adapters.data_adapter_utils")

# Keras 2
_IS_NETWORK = PrivateMember(_WIRING, "tf_keras.Model._is_graph_network")
_IS_DEFERRED = PrivateMember(_WIRING, "tf_keras.Sequential._use_legacy_deferred_behavior")
_HAS_INPUT_SHAPE = PrivateMember(_WIRING, "tf_keras.Sequential._has_explicit_input_shape")
_NESTED_INPUTS = PrivateMember(_WIRING, "tf_keras.Model._nested_inputs")
_NESTED_OUTPUTS = PrivateMember(_WIRING, "tf_keras.Model._nested_outputs")
_MODULES = PrivateMember(_WEIGHTS, "tf_keras.layers.Layer._flatten_modules")
_TRAINABLE_2 = PrivateMember(_WEIGHTS, "tf_keras.layers.Layer._trainable_weights")
_NON_TRAINABLE_2 = PrivateMember(_WEIGHTS, "tf_keras.layers.Layer._non_trainable_weights")
_INPUTS_SPEC = PrivateMember(_BUILDING, "tf_keras.Model._saved_model_inputs_spec")
_SAVE_SPEC = PrivateMember(_BUILDING, "tf_keras.Model._get_save_spec")
_BUILD_SHAPE = PrivateMember(_BUILDING, "tf_keras.Model._build_input_shape")
_MASK_METADATA = PrivateMember(_OPENING, "tf_keras.layers.Layer._set_mask_metadata")


def _of_keras_2(purpose: str, path: str) -> dict[str, Private]:
    return {package: Private(purpose, f"{package}.src.{path}") for package in PACKAGES}


_KERAS_TENSOR = _of_keras_2(_WIRING, "engine.keras_tensor:KerasTensor")
_RNN = _of_keras_2(_OPENING, "backend:rnn")
_NAME_COUNTS = _of_keras_2(_RESTORING, "backend:get_default_graph_uid_map")
_NAMES = _of_keras_2(_RESTORING, "backend:OBSERVED_NAMES")
_SEEDS = _of_keras_2(_RESTORING, "backend:_SEED_GENERATOR")
_GENERATOR = _of_keras_2(_RESTORING, "backend:RandomGenerator")
_IDENTITY_DICT = _of_keras_2(_RESTORING, "utils.object_identity:ObjectIdentityDictionary")

# The backends
FuncGraph = Private(_OPENING, "tensorflow:__internal__.FuncGraph")
TF_COND = Private(_OPENING, "tensorflow.python.ops.cond:cond")
UNCAST_VARIABLE = PrivateMember(_OPENING, "tf_keras.mixed_precision.AutoCastVariable._variable")
UPDATE_SNAPSHOT = PrivateMember(_RESTORING, "tensorflow.trackable.DictWrapper._update_snapshot")
_TF_IDENTITY_DICT = Private(
    _RESTORING, "tensorflow.python.util.object_identity:ObjectIdentityDictionary"
)
tree_leaves = Private(_OPENING, "torch.utils._pytree:tree_leaves")
tree_map = Private(_OPENING, "torch.utils._pytree:tree_map")
without_torch_modes = Private(_OPENING, "torch._C:DisableTorchFunction")
innermost_transform = Private(_OPENING, "torch._C._functorch:peek_interpreter_stack")
TORCH_VERSION = PrivateMember(_OPENING, "torch.Tensor._version")
TORCH_BASE = PrivateMember(_OPENING, "torch.Tensor._base")


class Network(NamedTuple):
    """The graph of a Functional model."""

    inputs: Any
    outputs: Any
    nodes_by_depth: dict[int, list[Any]]
    is_chain: bool = False
    """Whether Keras made the calls, for a Sequential. Some releases then record defaults."""


class LayerCall(NamedTuple):
    """One call of a layer in a Functional model."""

    layer: Any
    args: Any
    kwargs: Any
    outputs: Any


class Variable(NamedTuple):
    """A variable that a layer holds itself."""

    variable: Any
    name: str
    is_state: bool
    trainable: bool


class Remembered(NamedTuple):
    """The positional arguments that a model was built for."""

    args: tuple[Any, ...]
    has_dtypes: bool


def keras_of(layer: Any) -> Keras:
    """Return the Keras that a layer, model or operation belongs to."""
    packages = (cls.__module__.partition(".")[0] for cls in type(layer).__mro__)
    return _load(next(each for each in packages if each in PACKAGES))


@cache
def _load(package: str) -> Keras:
    keras = importlib.import_module(package)
    require_version("Keras", keras.__version__, _OLDEST)
    return _Keras3(keras) if hasattr(keras, "Operation") else _Keras2(keras)


class Keras(ABC):
    """One installed Keras."""

    backend: str
    ops: Any
    """Has `zeros`, `tile`, `expand_dims` and `convert_to_tensor`."""
    tree: Any
    """Has `flatten` and `map_structure`."""
    symbolic_type: Any
    variable_type: Any
    operation_type: type
    """The class whose `__call__` every layer goes through."""
    guesses_outputs: bool
    """Whether a layer's symbolic outputs are declared, and not found by running it."""

    def __init__(self, keras: Any) -> None:
        self.keras = keras
        self.layers = keras.layers

    def is_symbolic(self, thing: Any) -> bool:
        """Tell a `KerasTensor`."""
        return isinstance(thing, self.symbolic_type)

    def copy_mask(self, source: Any, target: Any) -> None:
        """Give a tensor the mask of another."""
        if (mask := _MASK.of(source, None)) is not None:
            setattr(target, _MASK.name, mask)

    def all_layers(self, model: Any) -> list[Any]:
        """Return a model and the layers at any depth within it."""
        found, pending = {}, [model]
        while pending:
            if id(layer := pending.pop()) not in found:
                found[id(layer)] = layer
                pending += self.sublayers(layer)
        return list(found.values())

    @abstractmethod
    def symbolic(self, shape: Sequence[int | None] | None, dtype: str) -> Any:
        """Return a new `KerasTensor`."""

    @abstractmethod
    def dtype_name(self, dtype: Any) -> str:
        """Return the name of a dtype of any library, or raise `ValueError`."""

    @abstractmethod
    def is_tensor(self, thing: Any) -> bool:
        """Tell a tensor of the backend."""

    @abstractmethod
    def is_dense(self, symbolic: Any) -> bool:
        """Tell that a `KerasTensor` is neither sparse nor ragged."""

    @abstractmethod
    def to_numpy(self, tensor: Any) -> Any:
        """Return the values of a tensor, variable or array."""

    @abstractmethod
    def network(self, model: Any) -> Network | None:
        """Return the graph of a Functional model, or of a Sequential one that is built."""

    @abstractmethod
    def call_of(self, node: Any) -> LayerCall:
        """Return what a node of a network stands for."""

    @abstractmethod
    def fixes_inputs(self, model: Any) -> bool:
        """Tell whether a network takes only the shapes that it was built with."""

    @abstractmethod
    def sublayers(self, layer: Any) -> list[Any]:
        """Return the layers directly inside a layer."""

    @abstractmethod
    def own_variables(self, layer: Any) -> Iterator[Variable]:
        """Yield the weights that belong to none of a layer's sublayers."""

    @abstractmethod
    def is_built(self, model: Any) -> bool:
        """Tell whether a call would add no weights."""

    @abstractmethod
    def remembered(self, model: Any) -> Remembered:
        """Return what a model knows of its arguments, which may be none of them."""

    @abstractmethod
    def output_spec(self, layer: Any, args: Any, kwargs: Any) -> Any:
        """Return a layer's symbolic outputs for symbolic arguments."""

    def declared_outputs(self, layer: Any, args: Any, kwargs: Any) -> Any:
        """Return the same for a layer that defines `compute_output_shape`, without calling it."""
        return self.output_spec(layer, args, kwargs)

    @abstractmethod
    def functions(self) -> Iterator[Target]:
        """Yield the public functions that each show as one node."""

    @abstractmethod
    def control_flow(self) -> Iterator[tuple[Target, str]]:
        """Yield Keras's own loops and branches, each with the `ControlFlow` method for it."""

    @abstractmethod
    def shape_inference_calls(self) -> list[Target]:
        """Return the methods that call layers a second time, only to learn about masks."""

    @abstractmethod
    def stateless(self, variables: Sequence[Any], tensors: Sequence[Any]) -> Any:
        """Return a context in which no variable changes. It gives what each one reads as."""

    @abstractmethod
    def unchanged(self, model: Any) -> Any:
        """Return a context for a real call, after which each variable is as it was."""

    @abstractmethod
    def stateful_types(self) -> tuple[type, ...]:
        """Return the kinds of object whose attributes building and calling may change."""

    @abstractmethod
    def global_state(self) -> list[Any]:
        """Return what holds Keras's counters of default names, and its seeds."""

    def fork_seeds(self) -> None:  # noqa: B027
        """Draw seeds from a copy of Keras's generator, until `global_state` is restored."""


class _Keras3(Keras):
    guesses_outputs = True

    def __init__(self, keras: Any) -> None:
        super().__init__(keras)
        self.backend = keras.config.backend()
        self.ops = keras.ops
        self.tree = getattr(keras, "tree", None) or importlib.import_module("tree")
        self.symbolic_type = keras.KerasTensor
        # In early releases, weights share only a base class with `keras.Variable`.
        *_, self.variable_type = (x for x in keras.Variable.__mro__ if "Variable" in x.__name__)
        self.operation_type = keras.Operation
        self._is_tensor = keras.ops.is_tensor  # Kept, so that our own calls are not intercepted.

    def symbolic(self, shape: Sequence[int | None] | None, dtype: str) -> Any:
        return self.keras.KerasTensor(shape, dtype)

    def dtype_name(self, dtype: Any) -> str:
        return str(self.keras.backend.standardize_dtype(dtype))

    def is_tensor(self, thing: Any) -> bool:
        return bool(self._is_tensor(thing))

    def is_dense(self, symbolic: Any) -> bool:
        return not (symbolic.sparse or getattr(symbolic, "ragged", False))

    def to_numpy(self, tensor: Any) -> Any:
        return self.ops.convert_to_numpy(tensor)

    def copy_mask(self, source: Any, target: Any) -> None:
        if not (_get_mask and _set_mask):
            super().copy_mask(source, target)
        elif (mask := _get_mask(source)) is not None:  # It is kept apart from a tensor with slots.
            _set_mask(target, mask)

    def network(self, model: Any) -> Network | None:
        is_chain = isinstance(model, self.keras.Sequential)
        found = _FUNCTIONAL.of(model) if is_chain else model
        if not isinstance(found, self.keras.Function):
            return None
        return Network(_INPUTS.of(found), _OUTPUTS.of(found), _NODES_BY_DEPTH.of(found), is_chain)

    def call_of(self, node: Any) -> LayerCall:
        return LayerCall(node.operation, node.arguments.args, node.arguments.kwargs, node.outputs)

    def fixes_inputs(self, model: Any) -> bool:
        return True

    def sublayers(self, layer: Any) -> list[Any]:
        return list(_LAYERS.of(layer)) if isinstance(layer, self.layers.Layer) else []

    def own_variables(self, layer: Any) -> Iterator[Variable]:
        if isinstance(layer, self.layers.Layer):
            for each in _TRAINABLE.of(layer):  # The scales of float8 only pass for weights.
                is_state = bool(getattr(each, "overwrite_with_gradient", False))
                yield Variable(each, each.name, is_state, each.trainable)
            for each in _NON_TRAINABLE.of(layer):
                yield Variable(each, each.name, True, each.trainable)

    def is_built(self, model: Any) -> bool:
        return all(x.built for x in self.all_layers(model)) or bool(_WAS_CALLED.of(model, False))

    def remembered(self, model: Any) -> Remembered:
        config = (model.get_build_config() if model.built else None) or {}
        shapes = list(config.get("shapes_dict", config).values())
        args = () if None in shapes else tuple(_from_shapes(self, each) for each in shapes)
        return Remembered(args, False)

    def output_spec(self, layer: Any, args: Any, kwargs: Any) -> Any:
        return layer.compute_output_spec(*args, **kwargs)

    def functions(self) -> Iterator[Target]:
        inner = [getattr(self.ops, name, None) for name in ("numpy", "nn", "image", "linalg")]
        for module in filter(None, (self.ops, *inner, self.keras.activations, self.keras.random)):
            yield from ((module, name) for name, x in vars(module).items() if inspect.isfunction(x))

    def control_flow(self) -> Iterator[tuple[Target, str]]:
        for name in CONTROL_FLOW:
            if hasattr(self.ops, name):
                yield (self.ops, name), name
        yield (self.layers.TimeDistributed, "call"), "time_distributed"
        yield (self.layers.RNN, "inner_loop"), "cell_loop"

    def shape_inference_calls(self) -> list[Target]:
        rnn = self.layers.RNN
        return [(rnn, _DROPOUT_MASKS.name)] if _DROPOUT_MASKS.of(rnn, None) else []

    @contextmanager
    def stateless(self, variables: Sequence[Any], tensors: Sequence[Any]) -> Iterator[list[Any]]:
        state = list(zip(variables, tensors, strict=True))
        symbolic_scope = getattr(self.keras, "SymbolicScope", nullcontext)
        with self.keras.StatelessScope(state, initialize_variables=False) as scope:
            current = [scope.get_current_value(each) for each in variables]
            with symbolic_scope():
                yield current

    @contextmanager
    def unchanged(self, model: Any) -> Iterator[None]:
        is_torch = self.backend == "torch"
        no_gradients = importlib.import_module("torch").no_grad() if is_torch else nullcontext()
        with self.keras.StatelessScope(), no_gradients:
            yield

    def stateful_types(self) -> tuple[type, ...]:
        return self.keras.Operation, _TRACKER.get()

    def global_state(self) -> list[Any]:
        return [vars(_GLOBAL_STATE.get())]


class _Keras2(Keras):
    backend = "tensorflow"
    guesses_outputs = False

    def __init__(self, keras: Any) -> None:
        import tensorflow as tf

        super().__init__(keras)
        self.ops, self.tree = tf, tf.nest
        self._package = keras.__name__
        self.symbolic_type = _KERAS_TENSOR[self._package].get()
        self.variable_type, self.operation_type = tf.Variable, keras.layers.Layer

    def symbolic(self, shape: Sequence[int | None] | None, dtype: str) -> Any:
        return self.symbolic_type(self.ops.TensorSpec(shape, dtype))

    def dtype_name(self, dtype: Any) -> str:
        try:
            return str(self.ops.as_dtype(dtype).name)
        except TypeError as error:  # TensorFlow's answer to a name that it does not know.
            raise ValueError(str(error)) from error

    def is_tensor(self, thing: Any) -> bool:
        return isinstance(thing, self.ops.Tensor | self.ops.SparseTensor | self.ops.RaggedTensor)

    def is_dense(self, symbolic: Any) -> bool:
        return isinstance(symbolic.type_spec, self.ops.TensorSpec)

    def to_numpy(self, tensor: Any) -> Any:
        return self.ops.convert_to_tensor(tensor).numpy()

    def network(self, model: Any) -> Network | None:
        is_chain = isinstance(model, self.keras.Sequential)
        if not _IS_NETWORK.of(model) or (is_chain and _IS_DEFERRED.of(model)):
            return None
        return Network(*(x.of(model) for x in (_NESTED_INPUTS, _NESTED_OUTPUTS, _NODES_BY_DEPTH)))

    def call_of(self, node: Any) -> LayerCall:
        return LayerCall(node.layer, tuple(node.call_args), node.call_kwargs, node.outputs)

    def fixes_inputs(self, model: Any) -> bool:
        return not isinstance(model, self.keras.Sequential) or bool(_HAS_INPUT_SHAPE.of(model))

    def sublayers(self, layer: Any) -> list[Any]:
        inside = _MODULES.of(layer)(include_self=False, recursive=False)
        metric = self.keras.metrics.Metric
        return [x for x in inside if isinstance(x, self.layers.Layer) and not isinstance(x, metric)]

    def own_variables(self, layer: Any) -> Iterator[Variable]:
        held = [(each, False) for each in _TRAINABLE_2.of(layer)]
        held += [(each, True) for each in _NON_TRAINABLE_2.of(layer)]
        for module in _MODULES.of(layer)(include_self=False, recursive=False):
            if not isinstance(module, self.layers.Layer):
                held += [(each, not each.trainable) for each in module.variables]
        for each, is_state in held:
            if isinstance(each, self.variable_type):  # A lookup table is listed too.
                name = each.name.rpartition("/")[2].partition(":")[0]
                yield Variable(each, name, is_state, bool(each.trainable and layer.trainable))

    def is_built(self, model: Any) -> bool:
        was_called = _INPUTS_SPEC.of(model) is not None
        return was_called or all(layer.built for layer in self.all_layers(model))

    def remembered(self, model: Any) -> Remembered:
        if saved := _SAVE_SPEC.of(model)(dynamic_batch=False, inputs_only=False):
            return Remembered(self.tree.map_structure(self.symbolic_type, tuple(saved[0])), True)
        shape = _BUILD_SHAPE.of(model)
        return Remembered(() if shape is None else (_from_shapes(self, shape),), False)

    def output_spec(self, layer: Any, args: Any, kwargs: Any) -> Any:
        return layer(*args, **kwargs)

    def declared_outputs(self, layer: Any, args: Any, kwargs: Any) -> Any:
        specs = self.tree.map_structure(lambda x: x.type_spec, args[0])
        return layer.compute_output_signature(specs)

    def functions(self) -> Iterator[Target]:
        return iter(())

    def control_flow(self) -> Iterator[tuple[Target, str]]:
        yield (self.layers.TimeDistributed, "call"), "time_distributed"
        yield _RNN[self._package].target(), "rnn"

    def shape_inference_calls(self) -> list[Target]:
        return [_MASK_METADATA.target(self.layers.Layer)]

    def stateless(self, variables: Sequence[Any], tensors: Sequence[Any]) -> Any:
        return nullcontext(variables)  # An assignment is an op of a graph that never runs.

    @contextmanager
    def unchanged(self, model: Any) -> Iterator[None]:
        state = []
        for layer in self.all_layers(model):
            state += [each.variable for each in self.own_variables(layer) if each.is_state]
            if getattr(layer, "stateful", False):
                state += self.tree.flatten(getattr(layer, "states", None))
        saved = [(x, x.read_value()) for x in state if isinstance(x, self.variable_type)]
        try:
            yield
        finally:
            for variable, content in saved:
                variable.assign(content)

    def stateful_types(self) -> tuple[type, ...]:
        private = _GENERATOR[self._package], _IDENTITY_DICT[self._package], _TF_IDENTITY_DICT
        public = self.ops.Module, self.keras.initializers.Initializer, threading.local
        return *public, *(each.get() for each in private)

    def global_state(self) -> list[Any]:
        package = self._package
        return [_NAME_COUNTS[package](), _NAMES[package].get(), _SEEDS[package].get()]

    def fork_seeds(self) -> None:
        seeds = _SEEDS[self._package].get()
        seeds.generator = copy.copy(getattr(seeds, "generator", None))


class Keras2Callback:
    """What Keras 2's `fit` asks of a callback, which a callback of Keras 3 lacks."""

    _supports_tf_logs = True  # Or Keras would wait for the device after every batch.

    def _implements_train_batch_hooks(self) -> bool:
        return True

    def _implements_test_batch_hooks(self) -> bool:
        return False

    def _implements_predict_batch_hooks(self) -> bool:
        return False


def graph_tests(keras: Keras) -> list[Target]:
    """Return the functions by which preprocessing layers tell that they are in `tf.data`."""
    return [_IN_TF_GRAPH.target()] if isinstance(keras, _Keras3) else []


def first_batch_of_jax(data: Any, steps: int) -> tuple[Any, bool]:
    """Return the batch that JAX's step is given, and whether it is a stack of several steps'."""
    listed = getattr(_ADAPTERS.get(), "PartialBatchList", None)  # It came with stacking.
    if listed and isinstance(data, listed):
        return data[0], False
    return data, bool(listed) and steps > 1


def jax_trace_state() -> Any:
    """Return something that differs inside each body or transform that JAX traces."""
    import jax.extend.core

    module = jax.extend.core if hasattr(jax.extend.core, "get_opaque_trace_state") else jax.core
    return module.get_opaque_trace_state(convention="flax")


def _from_shapes(keras: Keras, shapes: Any) -> Any:
    """Return a `KerasTensor` of the default dtype in place of each shape in nested containers."""
    if isinstance(shapes, dict):
        return {key: _from_shapes(keras, each) for key, each in shapes.items()}
    if shapes and any(not isinstance(each, int | None) for each in shapes):
        parts = [_from_shapes(keras, each) for each in shapes]
        return tuple(parts) if isinstance(shapes, tuple) else parts
    return keras.symbolic(tuple(shapes), keras.keras.backend.floatx())
