"""Runs ATen's ops for the layouts of their results.

Small tensors that come from no weight, such as masks, lengths and positions, keep their values, so
that a model takes the same paths as in a real run. All others become stand-ins.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import torch

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.memory.kernels import run_on_meta
from exporter.readers.pytorch.memory.stand_ins import (
    CPU,
    META,
    NeedsValuesError,
    StandIn,
    device_of,
    is_plain,
    meta_like,
)
from exporter.readers.pytorch.tracing.invocations import tensors_in

_MOST_FLOATS, _MOST_INTEGERS = 1 << 18, 1 << 22
"""The elements of the largest tensors that keep their values."""

_MOST_GUESSES = 2000
"""More tests than this of a tensor without values are a loop that waits for a real one."""

_TESTS = ("equal", "allclose", "is_nonzero")


class Kernel(NamedTuple):
    """What an op's schema says."""

    name: str
    written: tuple[tuple[int, str], ...]
    """The position and name of each argument that it changes."""
    is_view: bool
    changes_layout: bool

    def written_in(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        """Return the tensors that one call changes."""
        given = [args[at] if at < len(args) else kwargs.get(name) for at, name in self.written]
        return tensors_in(given)


@cache
def kernel_of(func: Any) -> Kernel:
    """Describe an overload of an op."""
    qualified, (schema,) = compat.schemas_of(func, "")
    aliased = [(at, each) for at, each in enumerate(schema.arguments) if each.alias_info]
    written = tuple((at, each.name) for at, each in aliased if each.alias_info.is_write)
    changes_layout = torch.Tag.inplace_view in func.tags
    is_view = (bool(aliased) and not written) or changes_layout
    return Kernel(qualified.removeprefix("aten::"), written, is_view, changes_layout)


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


def is_small(tensor: torch.Tensor | _Layout) -> bool:
    """Tell whether a tensor is worth its values."""
    most = _MOST_FLOATS if tensor.dtype.is_floating_point else _MOST_INTEGERS
    return bool(torch.Size(tensor.shape).numel() <= most)


class Simulator:
    """Runs ops on stand-ins, and on real tensors where that is cheap."""

    def __init__(self, may_guess: bool) -> None:
        self.may_guess = may_guess
        """Whether to make up a value that the model asks for, or else to raise."""
        self.guesses_numbers = False
        """Whether any float will do, as for the norms by which an optimizer scales its step."""
        self.guessed_tests = 0
        self.guessed_routes = False
        self.has_failed = False
        """Whether an op raised, whatever the model then made of that."""
        self._stale: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        """The real memory into which an op should have written what only a stand-in has."""
        self._known: dict[Any, Any] = {}
        """The layouts of results, by an op and the layouts of its operands. Layers repeat."""

    def has_values(self, tensor: torch.Tensor) -> bool:
        """Tell whether a tensor holds what it would in a real run."""
        if type(tensor) is not torch.Tensor or tensor.is_meta:
            return False
        return not (self._stale and tensor.untyped_storage() in self._stale)

    def run(
        self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], operands: list[torch.Tensor]
    ) -> Any:
        """Return an op's results."""
        try:
            if not all(type(each) is StandIn or is_plain(each) for each in operands):
                raise NeedsValuesError(f"{func} has an operand that is no dense tensor")
            return self._run(func, args, kwargs, operands)
        except Exception:
            self.has_failed = True
            raise

    def _run(
        self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], operands: list[torch.Tensor]
    ) -> Any:
        kernel = kernel_of(func)
        if kernel.is_view and not any(type(each) is StandIn for each in operands):
            return func(*args, **kwargs)
        if (device := kwargs.get("device")) == META:
            kwargs = {**kwargs, "device": (device := CPU)}
        is_known = all(map(self.has_values, operands))
        if is_known and (kernel.written or kernel.name == "_local_scalar_dense"):
            return func(*args, **kwargs)
        if not is_known and (guess := self._guess(kernel.name, operands)) is not None:
            return guess
        try:
            result = self._on_meta(func, args, kwargs, operands)
        except (RuntimeError, NotImplementedError):
            if is_known:
                return func(*args, **kwargs)
            result = self._beside_values(func, args, kwargs, operands)
        if is_known and all(map(is_small, tensors_in(result))):
            return func(*args, **kwargs)
        devices = (device_of(each) for each in operands if not each.is_cpu)
        result = self._wrapped(kernel, result, operands, device or next(devices, CPU))
        for tensor in kernel.written_in(args, kwargs) if kernel.written else ():
            self._after_write(tensor)
        if kernel.name == "topk" and self.may_guess:
            return result[0], self._even_routes(result[1], *args)
        return result

    def _on_meta(
        self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], operands: list[torch.Tensor]
    ) -> Any:
        """Return meta tensors, and the operands themselves where the op returns them."""
        if kernel_of(func).is_view:
            return _call(func, args, kwargs, operands, meta_like)
        state = torch.get_default_dtype(), torch.is_grad_enabled()
        key = (func, _key(args), _key(tuple(kwargs.items())), state)
        if key in self._known:
            return _mapped(self._known[key], lambda each: _made(each, operands), _Layout | _Operand)
        result = _call(func, args, kwargs, operands, meta_like)
        positions = {id(each): _Operand(at) for at, each in enumerate(operands)}
        made = [each for each in tensors_in(result) if id(each) not in positions]
        held = [each.meta for each in operands if type(each) is StandIn] + made
        storages = [each.untyped_storage() for each in held]
        if all(each.is_meta and storages.count(each.untyped_storage()) == 1 for each in made):
            self._known[key] = _mapped(result, lambda x: positions.get(id(x)) or _layout(x))
        return result

    def _beside_values(
        self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], operands: list[torch.Tensor]
    ) -> Any:
        """Try again with the real masks and lengths, on which a result's shape may depend."""

        def convert(tensor: torch.Tensor) -> torch.Tensor:
            is_index = self.has_values(tensor) and not tensor.is_floating_point()
            return tensor.cpu() if is_index else meta_like(tensor)

        return _call(func, args, kwargs, operands, convert)

    def _wrapped(
        self, kernel: Kernel, result: Any, operands: list[torch.Tensor], device: torch.device
    ) -> Any:
        def wrap(tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_meta or any(tensor is each for each in operands):
                return tensor
            if not is_plain(tensor):
                raise NeedsValuesError(f"{kernel.name} has a result that is no dense tensor")
            if kernel.is_view and torch.is_inference_mode_enabled():
                with torch.inference_mode(operands[0].is_inference()):  # As its base was made.
                    return StandIn(tensor, device)
            return StandIn(tensor, device)

        return _mapped(result, wrap)

    def _after_write(self, tensor: torch.Tensor) -> None:
        if type(tensor) is not StandIn:
            self._stale.add(tensor.untyped_storage())
        elif _layout(tensor) != _layout(tensor.meta):
            compat.copy_layout(tensor, tensor.meta)

    def _guess(self, name: str, operands: list[torch.Tensor]) -> bool | float | None:
        """Answer an op that reads a value into Python, or return `None` for any other."""
        if name != "_local_scalar_dense" and name not in _TESTS:
            return None
        if self.guesses_numbers and name not in _TESTS and operands[0].is_floating_point():
            return 1.0
        is_test = name in _TESTS or operands[0].dtype is torch.bool
        if not (self.may_guess and is_test and self.guessed_tests < _MOST_GUESSES):
            raise NeedsValuesError("the model reads the value of a tensor that has none")
        self.guessed_tests += 1
        return False

    def _even_routes(
        self, indices: torch.Tensor, scores: torch.Tensor, k: int, dim: int = -1, *_: Any
    ) -> torch.Tensor:
        """Choose each option equally often, as a balanced router chooses its experts."""
        if not (is_small(indices) and scores.dim() and indices.numel()):
            return indices
        self.guessed_routes = True
        turns = torch.arange(indices.numel(), device=indices.device) % scores.shape[dim]
        return turns.view(indices.meta.movedim(dim, -1).shape).movedim(-1, dim).contiguous()


class _Operand(NamedTuple):
    position: int


def _layout(tensor: torch.Tensor) -> _Layout:
    return _Layout(tensor.shape, tensor.stride(), tensor.dtype)


def _made(known: _Layout | _Operand, operands: list[torch.Tensor]) -> torch.Tensor:
    if isinstance(known, _Operand):
        return operands[known.position]
    return torch.empty_strided(known.shape, known.strides, dtype=known.dtype, device=META)


def _key(item: Any) -> Any:
    if isinstance(item, torch.Tensor):
        return item.shape, item.stride(), item.dtype
    if isinstance(item, list | tuple):
        return tuple([_key(each) for each in item])
    return (type(item), item) if isinstance(item, int | float) else str(item)


def _mapped(item: Any, convert: Callable[[Any], Any], leaf: Any = torch.Tensor) -> Any:
    if isinstance(item, leaf):
        return convert(item)
    if isinstance(item, list | tuple):
        members = [_mapped(each, convert, leaf) for each in item]
        return members if isinstance(item, list) else tuple(members)
    return item


def _call(
    func: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    operands: list[torch.Tensor],
    convert: Callable[[torch.Tensor], torch.Tensor],
) -> Any:
    """Run an op on the meta device. An operand that comes back is put in its twin's place."""
    twins = {id(each): convert(each) for each in operands}
    originals = {id(twins[id(each)]): each for each in operands}
    args, values = _mapped((args, list(kwargs.values())), lambda each: twins[id(each)])
    kwargs = dict(zip(kwargs, values, strict=True))
    if "device" in kwargs:
        kwargs |= {"device": META} | dict.fromkeys(kwargs.keys() & {"pin_memory"}, False)
    result = run_on_meta(kernel_of(func).name, func, args, kwargs)
    if not kernel_of(func).written:
        return result
    return _mapped(result, lambda each: originals.get(id(each), each))
