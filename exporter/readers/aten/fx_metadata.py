"""Scopes and source lines as `torch.fx` records them on nodes. This module needs no PyTorch."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from exporter.ir import Scope
from exporter.readers.aten.vocabulary import repeated
from exporter.readers.toolkit.scopes import classes_along

_FRAME = re.compile(r'File "([^"\n]+)", line (\d+), in (\S+)')
_TORCHS_OWN = r"_|(nn|fx|export|utils|autograd|ao|distributed)/|(functional|overrides)\.py"
_NOT_THE_USERS = re.compile(rf"-packages/torch/|(^|/)torch/({_TORCHS_OWN})|^<eval_with_key>")


@dataclass(frozen=True, slots=True)
class RecordedCall:
    """One call of a module."""

    scope: Scope = ()
    path: Scope = ()
    class_name: str | None = None
    scope_classes: tuple[str, ...] = ()


class RecordedCalls:
    """Turns each node's `nn_module_stack` into the call that a live recording would find."""

    def __init__(self) -> None:
        self._known: dict[tuple[RecordedCall, str], RecordedCall] = {}
        self._counts: Counter[Scope] = Counter()

    def innermost(self, stack: Iterable[tuple[str, str, str]]) -> RecordedCall:
        """Take each level's key, which is unique to a call, its dotted path and its class."""
        calls = [RecordedCall()]
        for key, dotted, class_name in stack:
            if key.startswith("_empty_nn_module_stack"):
                continue
            if (calls[-1], key) not in self._known:
                path = tuple(part for part in dotted.split(".") if part and part != "_orig_mod")
                owner = next(each for each in calls[::-1] if each.path == path[: len(each.path)])
                scope = owner.scope + path[len(owner.path) :]
                if path != owner.path:
                    self._counts[scope] += 1
                    scope = repeated(scope, self._counts[scope])
                name = class_name.rpartition(".")[2]
                classes = {each.scope: each.class_name or "" for each in calls} | {scope: name}
                call = RecordedCall(scope, path, name, classes_along(scope, classes))
                self._known[calls[-1], key] = call
            calls.append(self._known[calls[-1], key])
        return calls[-1]


def with_unique_leaf(
    stack: list[tuple[str, str, str]], call_name: str
) -> list[tuple[str, str, str]]:
    """Make the innermost key unique to a call. Older versions give a module's calls one key."""
    return [*stack[:-1], *((f"{key} {call_name}", path, cls) for key, path, cls in stack[-1:])]


def source_and_step(stack_trace: str) -> tuple[str | None, str | None]:
    """Return the user's innermost line, and the outermost helper below the last `forward`."""
    source = step = None
    for file, line, function in _FRAME.findall(stack_trace):
        if function == "forward":
            step = None
        if not _NOT_THE_USERS.search(file.replace("\\", "/")):
            if source and function != "forward" and not function.startswith(("<", "__", "wrap")):
                step = step or function
            source = f"{file}:{line}"
    return source, step
