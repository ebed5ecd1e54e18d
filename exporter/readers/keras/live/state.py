"""Undoes whatever building and tracing do to a model and to Keras."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from exporter.readers.keras.compat import UPDATE_SNAPSHOT, keras_of
from exporter.readers.toolkit.randomness import Generator, random_state_kept


@contextmanager
def preserved(model: Any) -> Iterator[None]:
    """Put back every attribute of the model's layers, and the sources of default names and seeds.

    Keras cannot copy a model without serialising it, which many subclassed models do not allow.
    """
    keras = keras_of(model)
    saved = list(_contents([model, *keras.global_state()], keras.stateful_types()))
    keras.fork_seeds()
    try:
        with _torch_state(model) if keras.backend == "torch" else random_state_kept():
            yield
    finally:
        for container, content in saved:
            _refill(container, content)


@contextmanager
def _torch_state(model: Any) -> Iterator[None]:
    """Put back the buffers of wrapped PyTorch modules, which Keras runs for real to build."""
    import torch

    buffers = [(each, each.clone()) for each in model.buffers()]
    try:
        with random_state_kept(Generator(torch.get_rng_state, torch.set_rng_state)) as draws:
            if any(type(each).__name__ == "TorchModuleWrapper" for each in model.modules()):
                draws.before_draw()
            yield
    finally:
        for buffer, content in buffers:
            buffer.data.copy_(content)


def _contents(pending: list[Any], kinds: tuple[type, ...]) -> Iterator[tuple[Any, list[Any]]]:
    """Yield each container that the layers hold, their attribute dictionaries included."""
    seen: set[int] = set()
    while pending:
        item = pending.pop()
        if not isinstance(item, (*kinds, list, tuple, set, dict)) or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, list | set | dict):
            if _is_proxy(item):
                UPDATE_SNAPSHOT.of(item)  # Fail now, and not when the model is half restored.
            yield item, _items(item)
        if isinstance(item, list | tuple | dict):
            pending.extend(item.values() if isinstance(item, dict) else item)
        if hasattr(item, "__dict__"):
            pending.append(vars(item))


def _is_proxy(container: Any) -> bool:
    """Tell what TensorFlow wraps around a dictionary to track it."""
    return isinstance(container, dict) and not issubclass(type(container), dict)


def _items(container: Any) -> list[Any]:
    """Return the content as one flat list, with keys and values in turn."""
    if isinstance(container, dict):
        return [each for pair in container.items() for each in pair]
    return list.copy(container) if isinstance(container, list) else list(container)


def _refill(container: Any, content: list[Any]) -> None:
    """Restore a container, bypassing Keras's tracking, which is restored in its own right."""
    now = _items(container)
    if len(now) == len(content) and all(a is b for a, b in zip(now, content, strict=True)):
        return
    if isinstance(container, list):
        list.__setitem__(container, slice(None), content)
    elif isinstance(container, set):
        set.clear(container)
        set.update(container, content)
    elif _is_proxy(container):
        _refill(container.__wrapped__, content)
        UPDATE_SNAPSHOT.of(container)()
    else:
        plain: Any = OrderedDict if isinstance(container, OrderedDict) else dict
        plain.clear(container)
        for key, value in zip(content[::2], content[1::2], strict=True):
            plain.__setitem__(container, key, value)
