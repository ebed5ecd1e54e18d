"""Turns the tensors that a model has kept from a simulation into those of a real call."""

from __future__ import annotations

import functools
import gc
from collections import OrderedDict, defaultdict
from contextlib import suppress
from typing import Any

import torch

from exporter.readers.pytorch.simulation.fake_tensors import FakeTensor
from exporter.readers.pytorch.simulation.history import Block, Region, replay_bytes, replayed
from exporter.readers.pytorch.simulation.simulator import Simulator

_MOST_BYTES = 256 << 20
"""What we fill at once. Any other tensor gets its values when it is first used."""

_CACHE = type(functools.cache(len))
_NESTING = 4
"""How deep in tuples and lists a cache may keep a tensor."""


def settle(simulator: Simulator) -> None:
    """Give values to what is left of a simulation that has ended."""
    history, spare = simulator.history, _MOST_BYTES
    if simulator.made or any(each.is_stale for each in history.real_blocks.values()):
        gc.collect()
    for storage, block in list(history.real_blocks.items()):
        if block.is_stale and block.is_made:
            _refill(storage, block)
    history.real_blocks.clear()
    valueless = []
    for key in reversed(list(simulator.made)):  # Each lets go of the earlier ones that it saved.
        if (fake := simulator.made.pop(key, None)) is None:
            continue
        cost = replay_bytes(history.block_of(fake.meta))
        if cost is None:
            valueless.append(fake)
        if cost is None or cost <= spare:
            spare -= cost or 0
            _make_real(fake)
        elif fake.requires_grad:
            with suppress(RuntimeError):  # A view cannot be detached in place.
                fake.detach_()
    _forget(valueless)


def _refill(storage: torch.UntypedStorage, block: Block) -> None:
    whole = Region(block, torch.uint8, 0, (block.size,), (1,))
    cost = replay_bytes(block)
    if cost is not None and cost <= _MOST_BYTES and (real := replayed(whole)) is not None:
        whole.of(storage).copy_(real)


def _make_real(fake: FakeTensor) -> None:
    real = fake.real_tensor().detach()
    vars(real).update({k: v for k, v in vars(fake).items() if k not in ("meta", "values_")})
    with suppress(RuntimeError):  # PyTorch itself still holds it, so it stays as it is.
        torch.utils.swap_tensors(fake, real)


def _forget(tensors: list[Any]) -> None:
    """Take tensors that can have no values out of caches, where a real model would find them."""
    wanted = tensors
    for _ in range(_NESTING):
        if not wanted:
            return
        ids, holders = set(map(id, wanted)), gc.get_referrers(*wanted)
        for holder in holders:
            if isinstance(holder, _CACHE):
                holder.cache_clear()
            elif type(holder) in (dict, OrderedDict, defaultdict) and not _is_namespace(holder):
                for key in [key for key, each in holder.items() if id(each) in ids]:
                    del holder[key]
        wanted = [x for x in holders if type(x) in (tuple, list) and x is not wanted]


def _is_namespace(table: dict[Any, Any]) -> bool:
    """Tell the attributes of a class, a module or an object, which must not lose one."""
    return "__module__" in table or any(
        getattr(each, "__dict__", None) is table for each in gc.get_referrers(table)
    )
