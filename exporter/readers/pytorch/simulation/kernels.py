"""One call of one of ATen's kernels, and the layouts of its results."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.simulation.fake_tensors import META, FakeTensor, mapped, meta_like
from exporter.readers.pytorch.simulation.history import Region
from exporter.readers.pytorch.simulation.meta_functions import run_on_meta
from exporter.readers.pytorch.tracing.invocations import tensors_in


class Kernel(NamedTuple):
    """What an op's schema says."""

    name: str
    written: tuple[tuple[int, str], ...]
    """The position and name of each argument that it changes."""
    is_view: bool
    changes_layout: bool
    is_random: bool


@cache
def _kernel_of(func: Any) -> Kernel:
    qualified, (schema,) = compat.schemas_of(func, "")
    aliased = [(at, each) for at, each in enumerate(schema.arguments) if each.alias_info]
    written = tuple((at, each.name) for at, each in aliased if each.alias_info.is_write)
    changes_layout = torch.Tag.inplace_view in func.tags
    is_view = (bool(aliased) and not written) or changes_layout
    is_random = torch.Tag.nondeterministic_seeded in func.tags
    return Kernel(qualified.removeprefix("aten::"), written, is_view, changes_layout, is_random)


class KernelCall:
    """An overload of an op, with its arguments."""

    __slots__ = ("args", "func", "kernel", "kwargs", "operands")

    def __init__(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.func, self.args, self.kwargs, self.kernel = func, args, kwargs, _kernel_of(func)
        self.operands = tensors_in([args, list(kwargs.values())])

    def written(self) -> list[Tensor]:
        """Return the tensors that it changes."""
        args, kwargs = self.args, self.kwargs
        return tensors_in(
            [args[at] if at < len(args) else kwargs.get(name) for at, name in self.kernel.written]
        )

    def run(self) -> Any:
        """Run it as it is."""
        return self.func(*self.args, **self.kwargs)

    def on_meta(self, stays_real: Callable[[Tensor], bool] = lambda _: False) -> Any:
        """Run it on the meta device. An operand that comes back is put in its twin's place."""
        twins = {id(x): x.cpu() if stays_real(x) else meta_like(x) for x in self.operands}
        args, kwargs = self._arguments(twins)
        if "device" in kwargs:
            kwargs |= {"device": META} | dict.fromkeys(kwargs.keys() & {"pin_memory"}, False)
        result = run_on_meta(self.kernel.name, self.func, args, kwargs)
        if not self.kernel.written:
            return result
        originals = {id(twins[id(each)]): each for each in self.operands}
        return mapped(result, lambda each: originals.get(id(each), each))

    def to_replay(self, regions: Mapping[int, Region]) -> Callable[..., list[Tensor]]:
        """Return what runs it again on other tensors. That holds none of the present ones."""
        func, is_random = self.func, self.kernel.is_random
        args, kwargs = self._arguments(regions)
        kwargs.pop("generator", None)

        def replay(find: Callable[[Region], Tensor]) -> list[Tensor]:
            given, values = mapped((args, list(kwargs.values())), find, Region)
            with torch.random.fork_rng(devices=[]) if is_random else nullcontext():
                return tensors_in(func(*given, **dict(zip(kwargs, values, strict=True))))

        return replay

    def _arguments(self, others: Mapping[int, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, values = mapped((self.args, list(self.kwargs.values())), lambda x: others[id(x)])
        return args, dict(zip(self.kwargs, values, strict=True))


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class _Operand(NamedTuple):
    position: int


class Layouts:
    """Remembers the layouts of results by those of the operands, since layers repeat."""

    def __init__(self) -> None:
        self._known: dict[Any, Any] = {}

    def on_meta(self, call: KernelCall) -> Any:
        """Return meta tensors, and the operands themselves where the op returns them."""
        operands = call.operands
        if call.kernel.is_view or any(each.layout is not torch.strided for each in operands):
            return call.on_meta()
        state = torch.get_default_dtype(), torch.is_grad_enabled()
        key = (call.func, _key(call.args), _key(tuple(call.kwargs.items())), state)
        if key in self._known:
            return mapped(self._known[key], lambda each: _made(each, operands), _Layout | _Operand)
        result = call.on_meta()
        positions = {id(each): _Operand(at) for at, each in enumerate(operands)}
        made = [each for each in tensors_in(result) if id(each) not in positions]
        if all(each.is_meta and each.layout is torch.strided for each in made):
            held = [meta_like(x) for x in operands if type(x) is FakeTensor or x.is_meta] + made
            storages = [each.untyped_storage() for each in held]
            if all(storages.count(each.untyped_storage()) == 1 for each in made):
                self._known[key] = mapped(result, lambda x: positions.get(id(x)) or layout_of(x))
        return result


def layout_of(tensor: Tensor) -> _Layout:
    """Return all that a tensor has but its memory."""
    return _Layout(tensor.shape, tensor.stride(), tensor.dtype)


def _made(known: _Layout | _Operand, operands: list[Tensor]) -> Tensor:
    if isinstance(known, _Operand):
        return operands[known.position]
    return torch.empty_strided(known.shape, known.strides, dtype=known.dtype, device=META)


def _key(item: Any) -> Any:
    if isinstance(item, Tensor):
        return item.shape, item.stride(), item.dtype
    if isinstance(item, list | tuple):
        return tuple([_key(each) for each in item])
    return (type(item), item) if isinstance(item, int | float) else str(item)
