"""PyTorch's private names, and all that differs between its versions.

No private name is looked up before it is used. Where a public way exists, or a feature can do
without, a missing name costs nothing. Otherwise it stops that one feature, and says so.
"""

from __future__ import annotations

import importlib
import json
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache, lru_cache
from typing import Any, TypeVar

import torch
from torch import nn

from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.patching import intercept
from exporter.readers.toolkit.private import Private, PrivateMember
from exporter.readers.toolkit.versions import require_version

VERSION = str(torch.__version__)
require_version("torch", VERSION, "2.4")

T = TypeVar("T")

CUDA_FUSES_RMS_NORM = CUDNN_ATTENDS = torch.__version__ >= "2.9"
COPIES_IN_A_LOSS = 1 if torch.__version__ >= "2.16" else 2
EFFICIENT_ATTENTION_HAS_GROUPS = torch.__version__ >= "2.16"

_RECORD = "record a model's ops"
_GRADIENTS = "follow the backward pass"
_SIMULATE = "run a model without its weights"
_SCRIPT = "look inside TorchScript"
_WATCH = "watch a training call"
_SHARDED = "read a sharded model"
_EXPORTED = "read what torch.export or torch.fx made"


@lru_cache(maxsize=1024)
def _derives(cls: type, *names: str) -> bool:
    """Tell one of PyTorch's classes by its name. Those of TorchScript are on their way out."""
    return any(x.__name__ in names and x.__module__.startswith("torch") for x in cls.__mro__)


def is_a(item: Any, *class_names: str) -> bool:
    """Tell an instance of a class of PyTorch's that is private, or that a release may lack."""
    return _derives(type(item), *class_names)  # type: ignore[arg-type]


# Modules

_CHILDREN = PrivateMember(_RECORD, "torch.nn.Module._modules")
PARAMETERS = PrivateMember(_RECORD, "torch.nn.Module._parameters")
_BUFFERS = PrivateMember(_RECORD, "torch.nn.Module._buffers")
CALL = PrivateMember(_WATCH, "torch.nn.Module._call_impl")
COMPILED_CALL = PrivateMember(_WATCH, "torch.nn.Module._compiled_call_impl")
"""Where `module.compile()` puts its own. It encloses the hooks, and copies of a module omit it."""

WRAPPED_MODULES = {
    "OptimizedModule": "_orig_mod",
    "DataParallel": "module",
    "DistributedDataParallel": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "ActivationWrapper": "_checkpoint_wrapped_module",
    "_FabricModule": "_forward_module",
}
"""The attribute under which each wrapper keeps the user's module."""
FABRIC_ALIAS = "_original_module"
HOOKS_BEFORE, HOOKS_AFTER = "_forward_pre_hooks", "_forward_hooks"


def children(module: nn.Module) -> list[tuple[str, nn.Module]]:
    """Return the submodules by name. Unlike `named_children`, this lists a shared one each time."""
    return _members(module, _CHILDREN, nn.Module.named_children)


def own_parameters(module: nn.Module) -> list[tuple[str, torch.Tensor]]:
    """Return a module's own parameters by name, and call no method that its author overrode."""
    return _members(module, PARAMETERS, lambda x: nn.Module.named_parameters(x, "", False, False))


def own_buffers(module: nn.Module) -> list[tuple[str, torch.Tensor]]:
    """Return a module's own buffers likewise."""
    return _members(module, _BUFFERS, lambda x: nn.Module.named_buffers(x, "", False, False))


def tables(module: nn.Module) -> list[Any]:
    """Return the mappings that hold a module's parameters, buffers and children, `None` or not."""
    return [table.of(module) for table in (PARAMETERS, _BUFFERS, _CHILDREN)]


def _members(module: nn.Module, table: PrivateMember, public: Callable[[Any], Any]) -> list[Any]:
    found = table.of(module, None)
    return [x for x in (public(module) if found is None else found.items()) if x[1] is not None]


def is_data(module: Any) -> bool:
    """Tell a key-value cache, which in some releases of transformers derives from `Module`."""
    return hasattr(type(module), "get_seq_length") and is_instance(module, "transformers", "Cache")


def gradient_hooks(owner: torch.Tensor | nn.Module) -> list[dict[int, Any]]:
    """Return the tables of the hooks that a backward pass runs for a tensor or a module."""
    names = ("_backward_hooks", "_backward_pre_hooks", "_post_accumulate_grad_hooks")
    return [hooks for name in names if (hooks := getattr(owner, name, None))]


# Operators

_SCHEMA = PrivateMember(_RECORD, "torch._ops.OpOverload._schema")


def is_higher_order(function: Any) -> bool:
    """Tell an operator that takes functions, such as the one behind `torch.cond`."""
    return is_a(function, "HigherOrderOperator")


def as_plain_call(function: Any, args: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """See through the wrapper with which attention masks are indexed under `vmap`."""
    is_wrapped = len(args) == 3 and is_higher_order(function)
    if is_wrapped and getattr(args[0], "__name__", None) == "ModIndex":
        return torch.Tensor.__getitem__, (args[1], tuple(args[2]))
    return function, args


def schemas_of(function: Any, name: str) -> tuple[str, list[Any]]:
    """Return the qualified name of the operator behind a function, and its overloads' schemas."""
    if is_a(function, "OpOverload"):
        return (schema := _SCHEMA.of(function)).name, [schema]
    is_packet = is_a(function, "OpOverloadPacket")
    qualified = str(function).replace(".", "::") if is_packet else f"aten::{name}"
    return qualified, [_SCHEMA.of(each) for each in overloads(qualified)]


def overloads(qualified: str) -> list[Any]:
    """Return the overloads of an operator, if there is one of that name."""
    namespace, _, name = qualified.partition("::")
    packet = getattr(getattr(torch.ops, namespace), name, None)
    if not is_a(packet, "OpOverloadPacket"):
        return []
    return [found for each in packet.overloads() if (found := getattr(packet, each, None))]  # type: ignore[union-attr]


# Tensors

_VERSION = PrivateMember(_GRADIENTS, "torch.Tensor._version")
_SET_VERSION = Private(_RECORD, "torch._C._autograd._unsafe_set_version_counter")
_IS_WRAPPER = Private(_RECORD, "torch._C._functorch.is_functorch_wrapped_tensor")
_UNWRAPPED = Private(_RECORD, "torch._C._functorch.get_unwrapped")
_SPARSE_PARTS = [
    PrivateMember("read a sparse tensor", f"torch.Tensor.{x}") for x in ("_indices", "_values")
]
_PACKED_TYPE = PrivateMember("read packed weights", "torch.ScriptObject._type")
_NO_FUNCTIONS = Private(_RECORD, "torch._C.DisableTorchFunction")
_NO_DISPATCH = Private(_SIMULATE, "torch._C._DisableTorchDispatch")
_NO_AUTOCAST = Private(_RECORD, "torch._C._DisableAutocast")
_NO_TRANSFORMS = Private(_RECORD, "torch._C._DisableFuncTorch")


def physical(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor behind the wrappers of `vmap` and `grad`, with all its dimensions."""
    if hasattr(torch.func, "debug_unwrap"):
        return torch.func.debug_unwrap(tensor)
    while _IS_WRAPPER(tensor):
        tensor = _UNWRAPPED(tensor)
    return tensor


def parts_of(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Return the tensors in which a subclass or a sparse tensor keeps its data, values last."""
    if tensor.layout is torch.sparse_coo:
        return [each.of(tensor)() for each in _SPARSE_PARTS]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.detach().values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.detach().values()]
    if not hasattr(tensor, "__tensor_flatten__"):
        return []
    parts = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    return [each for each in parts if isinstance(each, torch.Tensor)]


def has_own_dispatch(tensor: torch.Tensor) -> bool:
    """Tell a subclass whose ops run its own code, such as a sharded or a fake tensor."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_opaque(dtype: torch.dtype) -> bool:
    """Tell a dtype of bits or of packed numbers, which cannot be cast."""
    return bool(re.fullmatch(r"torch\.(bits.*|u?int[1-7]|.*_x2)", str(dtype)))


def without_function_modes() -> AbstractContextManager[Any]:
    """Keep modes and subclasses from hearing of our own questions about a tensor."""
    return _NO_FUNCTIONS() if _NO_FUNCTIONS else nullcontext()


def without_dispatch_modes() -> AbstractContextManager[Any]:
    """Run kernels unseen by modes and subclasses."""
    return _NO_DISPATCH() if _NO_DISPATCH else DISPATCH_MODES.lifted()


@contextmanager
def plain_ops() -> Iterator[None]:
    """Run our own ops as they are written, unseen by modes, autocast, autograd and `vmap`."""
    with (
        without_function_modes(),
        without_dispatch_modes(),
        _NO_AUTOCAST() if _NO_AUTOCAST else torch.autocast("cpu", enabled=False),
        _NO_TRANSFORMS() if _NO_TRANSFORMS else nullcontext(),
        torch.no_grad(),
    ):
        yield


def packed_state(packed: Any) -> tuple[Any, str]:
    """Return what an object of a C++ class would pickle, and the name of the class."""
    state = script_method(packed, "__getstate__")
    return () if state is None else state(), _PACKED_TYPE.of(packed)().qualified_name()


def version_counter(tensor: torch.Tensor) -> int | None:
    """Return the count of in-place writes that autograd checks, where there is one."""
    return None if tensor.is_inference() else _VERSION.of(tensor, None)


def set_version_counter(tensor: torch.Tensor, version: int) -> None:
    """Set that count. Without a way to, a backward pass that is still to come says so itself."""
    if not _SET_VERSION:
        return
    if "arg0: torch.Tensor" in _SET_VERSION.get().__doc__:
        _SET_VERSION(tensor, version)
    else:
        _SET_VERSION([tensor], [version])


def synchronize(device: torch.device) -> None:
    """Wait for an accelerator."""
    if hasattr(torch, "accelerator"):
        torch.accelerator.synchronize(device)
    else:
        getattr(torch, device.type).synchronize(*([] if device.type == "mps" else [device]))


# Autograd

is_forward_grad_enabled = Private(_GRADIENTS, "torch._C._is_fwd_grad_enabled")
autograd_sequence_number = Private(_GRADIENTS, "torch.autograd._get_sequence_nr")
_RUNNING_FUNCTION = Private(_GRADIENTS, "torch._C._current_autograd_node")
_ENGINE = Private(_WATCH, "torch.autograd.Variable._execution_engine")
_NUMBER = PrivateMember(_GRADIENTS, "torch.autograd.graph.Node._sequence_nr")
GRADIENT_TYPES = PrivateMember(_GRADIENTS, "torch.autograd.graph.Node._input_metadata")
"""The dtype and shape of each gradient, which autograd tells from 2.5 on."""
_IS_VIEW = PrivateMember(_GRADIENTS, "torch.Tensor._is_view")
_SAVED = "_raw_saved_"
"""Unlike `_saved_`, these attributes run no hook, and so recompute no checkpoint."""


def after_backward(callback: Callable[[], None]) -> None:
    """From inside a backward pass, have a function called at its end."""
    _ENGINE.get().queue_callback(callback)


def sequence_number(function: Any) -> int:
    """Return how many of autograd's functions were made before this one."""
    return int(_NUMBER.of(function)())


def running_sequence_number() -> int | None:
    """Return the number of the function that a backward pass is in, if it is in one."""
    function = _RUNNING_FUNCTION()
    return None if function is None else sequence_number(function)


def is_view(tensor: torch.Tensor) -> bool:
    """Tell whether autograd knows a tensor as a view of another, which it keeps alive."""
    return bool(_IS_VIEW.of(tensor)())


def saved_by(function: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the tensors that a function saved, by name. Old versions tell each only once."""
    for attribute in dir(function):
        if attribute.startswith(_SAVED):
            name, saved = attribute.removeprefix(_SAVED), getattr(function, attribute)
            is_list = isinstance(saved, tuple)
            for position, each in enumerate(saved if is_list else [saved]):
                if isinstance(tensor := _saved_tensor(each), torch.Tensor):
                    yield f"{name}_{position}" if is_list else name, tensor


def overwritten(function: Any) -> Iterator[torch.Tensor]:
    """Yield the tensors that a function saved, and that autograd would refuse for a later write."""
    for attribute in (each for each in dir(function) if each.startswith(_SAVED)):
        saved = getattr(function, attribute)
        for each in saved if isinstance(saved, tuple) else [saved]:
            if hasattr(type(each), "data") and each.unpack_hook is None:
                try:
                    is_custom = hasattr(type(function), "saved_tensors")
                    getattr(function, "saved_tensors" if is_custom else attribute[len("_raw") :])
                except RuntimeError as error:
                    if "inplace operation" in str(error) and each.data is not None:
                        yield each.data


def _saved_tensor(saved: Any) -> Any:
    if hasattr(type(saved), "data"):
        return saved.data
    found = []

    def pack(tensor: torch.Tensor) -> torch.Tensor:
        found.append(tensor)
        return tensor.detach()

    if saved is not None:
        with suppress(RuntimeError):  # It has hooks already, or holds nothing.
            saved.register_hooks(pack, lambda tensor: tensor)
    return found[0] if found else None


# TorchScript

wrap_script_module = Private(_SCRIPT, "torch.jit._recursive.wrap_cpp_module")
inline_script_calls = Private(_SCRIPT, "torch._C._jit_pass_inline")
infer_script_type = Private(_SCRIPT, "torch._C._jit_try_infer_type")
parse_schema = Private(_SCRIPT, "torch._C.parse_schema")
SCRIPT_OBJECT = PrivateMember(_SCRIPT, "torch.jit.ScriptModule._c")
"""Where a TorchScript module keeps its state, in C++."""
_METHOD_NAMES = PrivateMember(_SCRIPT, "torch.ScriptObject._method_names")
_GET_METHOD = PrivateMember(_SCRIPT, "torch.ScriptObject._get_method")


def script_methods(owner: Any) -> list[str]:
    """Return the names of the methods of an object in C++."""
    return list(_METHOD_NAMES.of(owner)())


def script_method(owner: Any, name: str) -> Any:
    """Return one of those methods, if there is one of that name."""
    return _GET_METHOD.of(owner)(name) if name in script_methods(owner) else None


def unoptimised_scripts() -> AbstractContextManager[Any]:
    """Have TorchScript run its ops as they are written, and remember nothing of the shapes."""
    switch = getattr(getattr(torch, "jit", None), "optimized_execution", None)
    return switch(False) if switch else nullcontext()


# Tensors without memory

_WRAPPER_TENSOR = Private(_SIMULATE, "torch.Tensor._make_wrapper_subclass")
_REFUSE_ADDRESS = Private(_SIMULATE, "torch._C._set_throw_on_mutable_data_ptr")
_NO_TORCH_FUNCTION = Private(_SIMULATE, "torch._C._disabled_torch_function_impl")
_KEYS = Private(_SIMULATE, "torch._C.DispatchKey")
_HAS_KERNEL = Private(_SIMULATE, "torch._C._dispatch_has_kernel_for_dispatch_key")
_RUN_KERNEL = PrivateMember(_SIMULATE, "torch._ops.OpOverload._op_dk")
_CONVOLUTION_BACKEND = Private("count a convolution's memory", "torch._C._select_conv_backend")
memory_format = Private(_SIMULATE, "torch._prims_common.suggest_memory_format")
"""Returns the order that kernels take a tensor to have. Strides settle a size of one."""


def wrapper_tensor(cls: type, like: torch.Tensor, device: torch.device) -> Any:
    """Make an instance of a subclass that has no memory, and raises if asked for its address."""
    if "__torch_function__" not in vars(cls):
        cls.__torch_function__ = _NO_TORCH_FUNCTION.get()  # type: ignore[attr-defined]
    wrapper = _WRAPPER_TENSOR(
        cls, like.shape, like.stride(), like.storage_offset(), dtype=like.dtype, device=device
    )
    _REFUSE_ADDRESS(wrapper)
    return wrapper


def convolution_backend(data: torch.Tensor, weight: torch.Tensor, settings: list[Any]) -> str:
    """Return the name of the kernel that PyTorch picks. A transposed one of oneDNN has none."""
    with without_dispatch_modes():
        # It copies a one-dimensional input, which a tensor without memory does not survive.
        rows = [1] if data.dim() == 3 else []
        if rows:
            more = (1, 0, 1, None, 0, None)
            settings = [x if y is None else [y, *x] for x, y in zip(settings, more, strict=True)]
        blanks = (
            torch.empty((), dtype=x.dtype, device="cpu").expand(*x.shape[:2], *rows, *x.shape[2:])
            for x in (data, weight)
        )
        backend = _CONVOLUTION_BACKEND(*blanks, None, *settings)
    return "Mkldnn" if backend.name in ("???", "MkldnnTranspose") else str(backend.name)


def composite_kernel(op: Any) -> Callable[..., Any] | None:
    """Return what runs the ops that one is made of, if it is made of others."""
    key = _KEYS.get().CompositeImplicitAutograd
    if not _HAS_KERNEL(op.name(), key):
        return None
    return lambda *args, **kwargs: _RUN_KERNEL.of(op)(key, *args, **kwargs)


HIGHER_ORDER = Private("train through control flow", "torch._ops.HigherOrderOperator")


def eager_kernel(op: Any) -> Callable[..., Any] | None:
    """Return the Python that a higher-order operator runs when nothing compiles it."""
    return op.py_kernels.get(_KEYS.get().CompositeExplicitAutograd)  # type: ignore[no-any-return]


# Modes

DISPATCH_MODE = Private(_SIMULATE, "torch.utils._python_dispatch.TorchDispatchMode")


@cache
def dispatch_mode(cls: type[T]) -> type[T]:
    """Make a kind of mode from a class that has `__torch_dispatch__`."""

    def initialise(self: Any, *args: Any) -> None:
        DISPATCH_MODE.get().__init__(self)
        cls.__init__(self, *args)

    members = {"__init__": initialise, "supports_higher_order_operators": True}
    return type(cls.__name__, (cls, DISPATCH_MODE.get()), members)


class ModeStack:
    """One thread's modes of one kind. Unlike `with mode`, it sets no flags that others see.

    Where a release has no such stack, `with mode` has to do, and we know only our own modes.
    """

    def __init__(self, *names: str, pop_with: tuple[None, ...] = ()) -> None:
        self.privates = [Private(_RECORD, f"torch._C.{name}") for name in names]
        self._pop_with, self._own = pop_with, threading.local()

    def __getattr__(self, name: str) -> Any:
        if all(self.privates):
            size, at, push, pop = (each.get() for each in self.privates)
            vars(self).update(_size=size, _at=at, push=push, _pop=lambda: pop(*self._pop_with))
        else:
            vars(self).update(
                _size=lambda: len(self._entered()),
                _at=lambda index: self._entered()[index],
                push=lambda mode: self._entered().append(mode.__enter__()),
                _pop=self._leave,
            )
        return object.__getattribute__(self, name)

    def _entered(self) -> list[Any]:
        return vars(self._own).setdefault("modes", [])  # type: ignore[no-any-return]

    def _leave(self) -> Any:
        (mode := self._entered().pop()).__exit__(None, None, None)
        return mode

    def modes(self) -> list[Any]:
        """Return the modes, innermost last."""
        return [self._at(index) for index in range(self._size())]

    def pop_if_innermost(self, mode: Any) -> bool:
        """Take a mode off if no other is inside it, and tell whether that was so."""
        depth = self._size()
        is_innermost = bool(depth) and self._at(depth - 1) is mode
        if is_innermost:
            self._pop()
        return is_innermost

    def remove(self, mode: Any) -> None:
        """Take a mode off wherever it is. After an interrupt, it may be nowhere."""
        if mode in (modes := self.modes()):
            inside = [self._pop() for _ in modes[modes.index(mode) :]]
            for each in reversed(inside):
                if each is not mode:
                    self.push(each)

    @contextmanager
    def again(self, mode: Any) -> Iterator[None]:
        """From inside a mode's handler, let it see what the op that it is handling runs."""
        try:
            self.push(mode)
            yield
        finally:
            self.pop_if_innermost(mode)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Take all modes off for a while. Subclasses go on handling their own ops."""
        with ExitStack() as undo:
            for _ in range(self._size() if all(self.privates) else 0):
                undo.callback(self.push, self._pop())
            yield


FUNCTION_MODES = ModeStack(
    "_len_torch_function_stack",
    "_get_function_stack_at",
    "_push_on_torch_function_stack",
    "_pop_torch_function_stack",
)
DISPATCH_MODES = ModeStack(
    "_len_torch_dispatch_stack",
    "_get_dispatch_stack_at",
    "_push_on_torch_dispatch_stack",
    "_pop_torch_dispatch_stack",
    pop_with=(None,),
)


def subclassing_allowed() -> AbstractContextManager[None]:
    """Lift the dispatch modes during `as_subclass`, which in older versions fails under any."""

    def lifted(original: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with DISPATCH_MODES.lifted():
            return original(*args, **kwargs)

    return intercept([] if _subclasses_under_modes() else [(torch.Tensor, "as_subclass")], lifted)


@cache
def _subclasses_under_modes() -> bool:
    class Forwarding:
        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            return func(*args, **(kwargs or {}))

    with DISPATCH_MODES.lifted():
        tensor = torch.empty(0, device="cpu")
        try:
            with DISPATCH_MODES.again(dispatch_mode(Forwarding)()):
                tensor.as_subclass(type("Subclass", (torch.Tensor,), {}))
        except RuntimeError:
            return False
    return True


# torch.compile

_COMPILED_MODULE = Private(_WATCH, "torch._dynamo:OptimizedModule")
_COMPILED_CALLER = Private(_WATCH, "torch._dynamo.eval_frame:_TorchDynamoContext")
_COMPILERS_FIRST_CALLS = ("_is_skip_guard_eval_unsafe_stance", "_maybe_set_eval_frame")
_stance_lock = threading.RLock()
_stance = ExitStack()
_eager_calls: set[object] = set()


def compiled_module_classes() -> list[type]:
    """Return the class of what `torch.compile` makes of a module, if it makes one."""
    return [_COMPILED_MODULE.get()] if _COMPILED_MODULE else []


@contextmanager
def running_eagerly() -> Iterator[None]:
    """Run compiled functions as the Python that they were made from, and compile nothing."""
    if not hasattr(torch.compiler, "set_stance"):
        with _intercept_dynamo(lambda set_callback, *_: set_callback(None)):
            yield
        return
    call = object()
    try:
        with _stance_lock:  # The stance is the process's, so the last call to end puts it back.
            if not _eager_calls:
                _stance.enter_context(torch.compiler.set_stance("force_eager"))
            _eager_calls.add(call)
        yield
    finally:
        with _stance_lock:
            _eager_calls.discard(call)
            if not _eager_calls:
                _stance.close()


def before_compiled_code(notice: Callable[[], None]) -> AbstractContextManager[None]:
    """Call `notice` whenever this thread is about to enter what `torch.compile` made."""

    def hook(original: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if sys._getframe(2).f_locals.get("callback"):  # `torch.compiler.disable` has none.
            notice()
        return original(*args, **kwargs)

    return _intercept_dynamo(hook)


@contextmanager
def _intercept_dynamo(hook: Callable[..., Any]) -> Iterator[None]:
    """Intercept the first function that every compiled function calls."""
    caller = _COMPILED_CALLER.get()
    eval_frame = sys.modules[caller.__module__]
    constants = caller.__call__.__code__.co_consts
    called = max((getattr(each, "co_names", ()) for each in constants), key=len)
    asks_stance, guarded_setter = _COMPILERS_FIRST_CALLS
    if {"set_eval_frame", asks_stance} <= set(called):  # It turns the compiler off first.
        name = asks_stance
    else:
        name = guarded_setter if guarded_setter in called else "set_eval_frame"
    if not (name in called and hasattr(eval_frame, name)):
        raise _COMPILED_CALLER.missing()
    with intercept([(eval_frame, name)], hook):
        if name != asks_stance:  # Other threads call these with the compiler on.
            eval_frame.skip_code(getattr(eval_frame, name).__code__)
        yield


# Sharding

FSDP_PACKAGES = ("torch.distributed.fsdp.", "torch.distributed._composable.fsdp.")
_FSDP_STATE = PrivateMember(_SHARDED, "torch.distributed.fsdp.FSDPModule._get_fsdp_state")
_FSDP_POLICY = PrivateMember(_SHARDED, "torch.distributed.fsdp.FSDPState._mp_policy")
_FSDP_HANDLE = PrivateMember(_SHARDED, "torch.distributed.fsdp.FullyShardedDataParallel._handle")
_FLAT_FIELDS = [
    PrivateMember(_SHARDED, f"torch.distributed.fsdp.FlatParameter.{name}")
    for name in ("_params", "_shapes", "_param_infos", "_shared_param_infos")
]
_APPLY_TO_TENSORS = Private(_SHARDED, "torch.distributed.utils:_apply_to_tensors")


def sharding_policy(module: nn.Module) -> Any:
    """Return the `MixedPrecisionPolicy` of a module that `fully_shard` was applied to."""
    return _FSDP_POLICY.of(_FSDP_STATE.of(module)())


def is_flat(weight: Any) -> bool:
    """Tell a vector into which the first FSDP has joined weights."""
    return bool(getattr(weight, "_is_flat_param", False))


def flat_parameter(wrapper: nn.Module) -> Any:
    """Return that vector of a `FullyShardedDataParallel`, if it has weights of its own."""
    return (handle := _FSDP_HANDLE.of(wrapper)) and handle.flat_param


def flat_fields(flat: Any) -> list[Any]:
    """Return such a vector's weights, their shapes, their places, and the places of tied ones."""
    return [each.of(flat) for each in _FLAT_FIELDS]


def cast_floats(item: Any, dtype: torch.dtype | None) -> Any:
    """Cast the floating-point tensors in a structure, as `fully_shard` does."""

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    return item if dtype is None else _APPLY_TO_TENSORS(cast, item)


# torch.export and torch.fx

INPUT_STRUCTURE = PrivateMember(_EXPORTED, "torch.fx.GraphModule._in_spec")
NODES_BY_LINE = PrivateMember(_EXPORTED, "torch.fx.GraphModule._lineno_map")
_SERIALIZER = Private(_EXPORTED, "torch._export.serde.serialize:GraphModuleSerializer")
_TO_JSON = Private(_EXPORTED, "torch._export.serde.serialize:_to_json_bytes")
_TO_DICT = Private(_EXPORTED, "torch._export.serde.serialize:_dataclass_to_dict")


def serialized_module(program: Any) -> str:
    """Return a program's graph module as the JSON of a `.pt2` file, or raise `ValueError`."""
    serializer = _SERIALIZER(program.graph_signature, program.module_call_graph)
    serde = importlib.import_module(type(serializer).__module__)
    try:
        module = serializer.serialize(program.graph_module)
    except (serde.SerializeError, NotImplementedError) as error:
        raise ValueError(str(error)) from error
    if _TO_JSON:
        return str(_TO_JSON(module).decode())
    return json.dumps(_TO_DICT(module), cls=serde.EnumEncoder)


def dim_names(program: Any) -> dict[str, str]:
    """Return the name of the user's `Dim` for each symbol that has one, such as `s31`."""
    values = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    sizes = (size for value in values for size in getattr(value, "shape", [value]))
    shapes = next((size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)), None)
    if shapes is None:
        return {}
    return {
        str(symbol): name
        for symbol, sources in shapes.var_to_sources.items()
        for source in sources
        if (name := shapes.source_name_to_debug_name.get(_name_of(source), "")).isidentifier()
    }


def _name_of(source: Any) -> str:
    return str(source.name() if callable(source.name) else source.name)
