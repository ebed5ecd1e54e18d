"""Whole weights in place of the parts that a sharded model keeps."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from exporter.readers.pytorch import compat
from exporter.readers.toolkit.objects import is_instance


@contextmanager
def replaced(owner: object, attributes: Mapping[str, Any]) -> Iterator[None]:
    """Give an object other attributes for a while, without its `__setattr__` hearing of it."""
    own = vars(owner)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name, value in attributes.items():
            if own.get(name) is not value:  # Its owner has set it since.
                continue
            if name in before:
                own[name] = before[name]
            else:
                del own[name]


class Shards:
    """Gives each sharded weight a stand-in of its full shape, which takes no memory.

    FSDP puts another tensor in a weight's place for each call, so only that place identifies it.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._stand_ins: dict[nn.Module, dict[str, nn.Parameter]] = {}
        self._gathered: dict[int, tuple[Any, nn.Parameter]] = {}
        made: dict[int, nn.Parameter] = {}
        dtypes: dict[nn.Module, torch.dtype | None] = {}
        for module in model.modules():
            if is_instance(module, "torch", "FSDPModule"):
                policy = compat.sharding_policy(module)
                dtypes |= dict.fromkeys(module.modules(), policy.param_dtype)
            for name, weight in compat.own_parameters(module):
                if is_instance(weight, "torch", "DTensor"):
                    stand_in = _zeros(weight.shape, weight, dtypes.get(module))
                    stand_in = made.setdefault(id(weight), stand_in)
                    self._stand_ins.setdefault(module, {})[name] = stand_in
        for flat in {id(each): each for each in _flat_parameters(model)}.values():
            self._unflatten(flat)

    def __bool__(self) -> bool:
        return bool(self._stand_ins)

    def stand_ins(self) -> list[nn.Parameter]:
        """Return the stand-ins, whose elements mean nothing."""
        return [each for own in self._stand_ins.values() for each in own.values()]

    def _unflatten(self, flat: Any) -> None:
        weights, shapes, places, tied = compat.flat_fields(flat)
        weights = weights or [flat] * len(shapes)
        for (name, module, _), shape, weight in zip(places, shapes, weights, strict=True):
            self._stand_ins.setdefault(module, {})[name] = _zeros(shape, weight)
        for name, module, _, first_name, first, _ in tied:
            self._stand_ins.setdefault(module, {})[name] = self._stand_ins[first][first_name]

    def whole(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return the stand-in for a tensor that is in a weight's place now, or else the tensor."""
        if id(tensor) not in self._gathered:
            for module, stand_ins in self._stand_ins.items():
                for name, stand_in in stand_ins.items():
                    present = getattr(module, name, None)
                    self._gathered[id(present)] = (present, stand_in)
        return self._gathered.get(id(tensor), (None, tensor))[1]

    @contextmanager
    def standing_in(self) -> Iterator[None]:
        """Make the model an ordinary one, whose weights are the stand-ins."""
        with ExitStack() as undo:
            for module in self._model.modules():
                undo.enter_context(replaced(module, self._unsharded(module)))
            yield

    def _unsharded(self, module: nn.Module) -> dict[str, Any]:
        stand_ins = self._stand_ins.get(module, {})
        attributes: dict[str, Any] = dict(stand_ins)
        if stand_ins or any(compat.is_flat(each) for _, each in compat.own_parameters(module)):
            table = compat.PARAMETERS.of(module)
            kept = {name: each for name, each in table.items() if not compat.is_flat(each)}
            attributes[compat.PARAMETERS.name] = kept | stand_ins
        if is_instance(module, "torch", "FullyShardedDataParallel"):
            attributes["forward"] = module.module.__call__
        elif is_instance(module, "torch", "FSDPModule"):
            attributes |= _hooks_that_only_cast(module)
        return attributes


def _hooks_that_only_cast(module: nn.Module) -> dict[str, Any]:
    """Return a module's tables of hooks, in which those of `fully_shard` gather no weights."""
    policy = compat.sharding_policy(module)
    given = policy.param_dtype if policy.cast_forward_inputs else None
    casts = {
        compat.HOOKS_BEFORE: lambda _, args, kwargs: compat.cast_floats((args, kwargs), given),
        compat.HOOKS_AFTER: lambda _, args, output: compat.cast_floats(output, policy.output_dtype),
    }
    return {
        table: OrderedDict(
            (key, cast if _is_fsdps(hook) else hook) for key, hook in vars(module)[table].items()
        )
        for table, cast in casts.items()
    }


def _flat_parameters(model: nn.Module) -> Iterator[Any]:
    """Yield the vectors into which the first FSDP joins the weights."""
    for module in model.modules():
        found = [each for _, each in compat.own_parameters(module)]
        if is_instance(module, "torch", "FullyShardedDataParallel"):
            found.append(compat.flat_parameter(module))
        yield from filter(compat.is_flat, found)


def _is_fsdps(hook: Any) -> bool:
    return str(getattr(hook, "__module__", "")).startswith(compat.FSDP_PACKAGES)


def _zeros(shape: torch.Size, like: torch.Tensor, dtype: torch.dtype | None = None) -> nn.Parameter:
    is_cast = dtype is not None and like.is_floating_point()
    zero = torch.zeros((), dtype=dtype if is_cast else like.dtype, device=like.device)
    return nn.Parameter(zero.expand(shape), like.requires_grad)
