"""PyTorch's private names, and all that differs between its versions."""

from __future__ import annotations

import importlib
import json
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import torch

from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.patching import intercept
from exporter.readers.toolkit.versions import require_version

VERSION = str(torch.__version__)
require_version("torch", VERSION, "2.4")


def _module(name: str) -> Any:
    """Import late: below the oldest supported version, an import statement would fail first."""
    return importlib.import_module(f"torch.{name}")


DisableTorchFunction = torch._C.DisableTorchFunction
TorchDispatchMode = _module("utils._python_dispatch").TorchDispatchMode
HigherOrderOperator = torch._ops.HigherOrderOperator
COND = _module("_higher_order_ops.cond").cond_op
WHILE_LOOP = _module("_higher_order_ops.while_loop").while_loop_op
LAZY_INITIALISER = torch.nn.modules.lazy.LazyModuleMixin._infer_parameters

is_functorch_wrapper = torch._C._functorch.is_functorch_wrapped_tensor
functorch_unwrapped = torch._C._functorch.get_unwrapped
is_forward_grad_enabled = torch._C._is_fwd_grad_enabled
autograd_sequence_number = torch.autograd._get_sequence_nr

wrap_script_module = torch.jit._recursive.wrap_cpp_module
inline_script_calls = torch._C._jit_pass_inline
infer_script_type = torch._C._jit_try_infer_type
parse_schema = torch._C.parse_schema


# Operators and tensors


def as_plain_call(function: Any, args: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """See through the wrapper with which attention masks are indexed under `vmap`."""
    is_wrapped = isinstance(function, HigherOrderOperator) and len(args) == 3
    if is_wrapped and getattr(args[0], "__name__", None) == "ModIndex":
        return torch.Tensor.__getitem__, (args[1], tuple(args[2]))
    return function, args


def schemas_of(function: Any, name: str) -> tuple[str, list[Any]]:
    """Return the qualified name of the operator behind a function, and its overloads' schemas."""
    if isinstance(function, torch._ops.OpOverload):
        return function._schema.name, [function._schema]
    is_packet = isinstance(function, torch._ops.OpOverloadPacket)
    qualified = function._qualified_op_name if is_packet else f"aten::{name}"
    return qualified, torch._C._jit_get_schemas_for_operator(qualified)


def is_seeded(op: str) -> bool:
    """Tell whether ATen declares that an op may draw random numbers."""
    overloads = (
        torch._C._get_operation_overload(each.name, each.overload_name)
        for each in torch._C._jit_get_schemas_for_operator(f"aten::{op}")
    )
    return any(torch.Tag.nondeterministic_seeded in each[2] for each in overloads if each)


def parts_of(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Return the tensors in which a subclass or a sparse tensor keeps its data, values last."""
    if tensor.layout is torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.detach().values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.detach().values()]
    if not hasattr(tensor, "__tensor_flatten__"):
        return []
    parts = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    return [each for each in parts if isinstance(each, torch.Tensor)]


def is_data(module: Any) -> bool:
    """Tell a key-value cache, which in some releases of transformers derives from `Module`."""
    return hasattr(type(module), "get_seq_length") and is_instance(module, "transformers", "Cache")


def has_own_dispatch(tensor: torch.Tensor) -> bool:
    """Tell a subclass whose ops run its own code, such as a sharded or a fake tensor."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_opaque(dtype: torch.dtype) -> bool:
    """Tell a dtype of bits or of packed numbers, which cannot be cast."""
    return bool(re.fullmatch(r"torch\.(bits.*|u?int[1-7]|.*_x2)", str(dtype)))


@contextmanager
def plain_ops() -> Iterator[None]:
    """Run our own ops as they are written, unseen by modes, autocast, autograd and `vmap`."""
    with (
        DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableAutocast(),
        torch._C._DisableFuncTorch(),
        torch.no_grad(),
    ):
        yield


def gradient_hooks(owner: torch.Tensor | torch.nn.Module) -> list[dict[int, Any]]:
    """Return the tables of the hooks that a backward pass runs for a tensor or a module."""
    names = ("_backward_hooks", "_backward_pre_hooks", "_post_accumulate_grad_hooks")
    return [hooks for name in names if (hooks := getattr(owner, name, None))]


def after_backward(callback: Callable[[], None]) -> None:
    """From inside a backward pass, have a function called at its end."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def packed_state(packed: Any) -> tuple[Any, str]:
    """Return what an object of a C++ class would pickle, and the name of the class."""
    name = packed._type().qualified_name()
    return (
        packed._get_method("__getstate__")() if packed._has_method("__getstate__") else ()
    ), name


def set_version_counter(tensor: torch.Tensor, version: int) -> None:
    """Set the count of in-place writes that autograd checks."""
    setter = torch._C._autograd._unsafe_set_version_counter
    if "arg0: torch.Tensor" in setter.__doc__:
        setter(tensor, version)
    else:
        setter([tensor], [version])


def synchronize(device: torch.device) -> None:
    """Wait for an accelerator."""
    if hasattr(torch, "accelerator"):
        torch.accelerator.synchronize(device)
    else:
        getattr(torch, device.type).synchronize(*([] if device.type == "mps" else [device]))


KNOWS_GRADIENT_TYPES = hasattr(torch.autograd.graph.Node, "_input_metadata")
"""Whether autograd tells the dtype and shape of each gradient, as it does from 2.5 on."""


def saved_tensor(saved: Any) -> Any:
    """Return what autograd saved, without running a hook that would recompute a checkpoint."""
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


def running_sequence_number() -> int | None:
    """Return the number of the function that a backward pass is in, if it is in one."""
    function = torch._C._current_autograd_node()
    return None if function is None else int(function._sequence_nr())


def is_view(tensor: torch.Tensor) -> bool:
    """Tell whether autograd knows a tensor as a view of another, which it keeps alive."""
    return bool(tensor._is_view())


def script_tensors(module: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    """Return a TorchScript module's own parameters and buffers, by name."""
    return [*module._parameters.items(), *module._buffers.items()]


# Tensors without memory

NO_TORCH_FUNCTION = torch._C._disabled_torch_function_impl
without_dispatch_modes = torch._C._DisableTorchDispatch
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def wrapper_tensor(cls: type, like: torch.Tensor, device: torch.device) -> Any:
    """Make an instance of a subclass that has no memory, and raises if asked for its address."""
    wrapper = torch.Tensor._make_wrapper_subclass(
        cls, like.shape, like.stride(), like.storage_offset(), dtype=like.dtype, device=device
    )
    torch._C._set_throw_on_mutable_data_ptr(wrapper)
    return wrapper


def copy_layout(wrapper: torch.Tensor, like: torch.Tensor) -> None:
    """Give such an instance another shape, strides and offset."""
    with without_dispatch_modes():
        wrapper.data = wrapper_tensor(type(wrapper), like, wrapper.device)


def memory_format(tensor: torch.Tensor) -> torch.memory_format:
    """Return the order that kernels take a tensor to have. Strides settle a size of one."""
    return torch._prims_common.suggest_memory_format(tensor)


def convolution_backend(data: torch.Tensor, weight: torch.Tensor, settings: list[Any]) -> str:
    """Return the name of the kernel that PyTorch picks. A transposed one of oneDNN has none."""
    with without_dispatch_modes():
        # It copies a one-dimensional input, which a tensor without memory does not survive.
        if rows := [1] * (data.dim() == 3):
            more = (1, 0, 1, None, 0, None)
            settings = [x if y is None else [y, *x] for x, y in zip(settings, more, strict=True)]
        blanks = (
            torch.empty((), dtype=x.dtype, device="cpu").expand(*x.shape[:2], *rows, *x.shape[2:])
            for x in (data, weight)
        )
        backend = torch._C._select_conv_backend(*blanks, None, *settings)
    return "Mkldnn" if backend.name in ("???", "MkldnnTranspose") else str(backend.name)


cpu_fused_attention = torch._scaled_dot_product_flash_attention_for_cpu


def cpu_fuses_attention(*args: Any, **kwargs: Any) -> bool:
    """Tell whether `scaled_dot_product_attention` would use that kernel. It reads no elements."""
    with without_dispatch_modes():
        choice = torch._fused_sdp_choice(*args, **kwargs)
    return bool(choice == int(torch._C._SDPBackend.FLASH_ATTENTION))


def is_composite(op: Any) -> bool:
    """Tell an op that is made of others."""
    return isinstance(op, torch._ops.OpOverload) and torch._C._dispatch_has_kernel_for_dispatch_key(
        op.name(), _COMPOSITE
    )


def run_composite(mode: Any, op: Any, args: Any, kwargs: Any) -> Any:
    """Run the ops that one is made of, under a dispatch mode that is handling it."""
    try:
        DISPATCH_MODES.push(mode)
        return op._op_dk(_COMPOSITE, *args, **kwargs)
    finally:
        DISPATCH_MODES.pop_if_innermost(mode)


# This thread's stacks of modes. Unlike `with mode`, these set no flags that other threads see.


class _ModeStack:
    def __init__(self, size: Any, at: Any, push: Any, pop: Any) -> None:
        self._size, self._at, self.push, self._pop = size, at, push, pop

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


FUNCTION_MODES = _ModeStack(
    torch._C._len_torch_function_stack,
    torch._C._get_function_stack_at,
    torch._C._push_on_torch_function_stack,
    torch._C._pop_torch_function_stack,
)
DISPATCH_MODES = _ModeStack(
    torch._C._len_torch_dispatch_stack,
    torch._C._get_dispatch_stack_at,
    torch._C._push_on_torch_dispatch_stack,
    lambda: torch._C._pop_torch_dispatch_stack(None),
)


def subclassing_allowed(mode: Any) -> AbstractContextManager[None]:
    """Lift a dispatch mode during `as_subclass`, which in older versions fails under any."""

    def lifted(original: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        was_innermost = DISPATCH_MODES.pop_if_innermost(mode)
        try:
            return original(*args, **kwargs)
        finally:
            if was_innermost:
                DISPATCH_MODES.push(mode)

    return intercept([] if _subclasses_under_modes() else [(torch.Tensor, "as_subclass")], lifted)


@cache
def _subclasses_under_modes() -> bool:
    class Forwarding(TorchDispatchMode):  # type: ignore[misc,valid-type]
        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            return func(*args, **(kwargs or {}))

    mode, tensor = Forwarding(), torch.empty(0, device="cpu")
    try:
        DISPATCH_MODES.push(mode)
        tensor.as_subclass(type("Subclass", (torch.Tensor,), {}))
    except RuntimeError:
        return False
    finally:
        DISPATCH_MODES.remove(mode)
    return True


# torch.compile

_stance_lock = threading.RLock()
_stance = ExitStack()
_eager_calls: set[object] = set()


def compiled_module_class() -> type:
    """Return the class of what `torch.compile` makes of a module."""
    return _module("_dynamo").OptimizedModule  # type: ignore[no-any-return]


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
    eval_frame = _module("_dynamo.eval_frame")
    constants = eval_frame._TorchDynamoContext.__call__.__code__.co_consts
    wrapper = max(constants, key=lambda each: len(getattr(each, "co_names", ())))
    asks_stance = "_is_skip_guard_eval_unsafe_stance"
    if {"set_eval_frame", asks_stance} <= set(wrapper.co_names):  # It turns the compiler off first.
        name = asks_stance
    else:
        has_guarded_setter = "_maybe_set_eval_frame" in wrapper.co_names
        name = "_maybe_set_eval_frame" if has_guarded_setter else "set_eval_frame"
    with intercept([(eval_frame, name)], hook):
        if name != asks_stance:  # Other threads call these with the compiler on.
            eval_frame.skip_code(getattr(eval_frame, name).__code__)
        yield


# Sharding


def sharding_policy(module: torch.nn.Module) -> Any:
    """Return the `MixedPrecisionPolicy` of a module that `fully_shard` was applied to."""
    return module._get_fsdp_state()._mp_policy


def cast_floats(item: Any, dtype: torch.dtype | None) -> Any:
    """Cast the floating-point tensors in a structure, as `fully_shard` does."""

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    return item if dtype is None else _module("distributed.utils")._apply_to_tensors(cast, item)


# torch.export


def serialized_module(program: Any) -> str:
    """Return a program's graph module as the JSON of a `.pt2` file, or raise `ValueError`."""
    serialize = _module("_export.serde.serialize")
    serializer = serialize.GraphModuleSerializer(program.graph_signature, program.module_call_graph)
    try:
        module = serializer.serialize(program.graph_module)
    except (serialize.SerializeError, NotImplementedError) as error:
        raise ValueError(str(error)) from error
    if hasattr(serialize, "_to_json_bytes"):
        return str(serialize._to_json_bytes(module).decode())
    return json.dumps(serialize._dataclass_to_dict(module), cls=serialize.EnumEncoder)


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
