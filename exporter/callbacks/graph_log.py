"""What the callbacks share: who writes, where to, and what becomes of a failure."""

from __future__ import annotations

import os
import posixpath
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from exporter.api.export import export_to_tensorboard, log_directory
from exporter.errors import ExportError, ExportWarning
from exporter.ir import Graph
from exporter.readers.toolkit.versions import require_version
from exporter.reporting import Warn, reporting

if TYPE_CHECKING:
    from exporter.writers.tensorboard.curves import Curves

_SUBDIRECTORY = "graph"
"""A run of its own, so that no loader's place in the training's event files is disturbed."""


@dataclass(frozen=True, slots=True)
class GraphLog:
    """The arguments that every callback takes."""

    logdir: str | None
    name: str | None
    strict: bool

    @classmethod
    def of(cls, logdir: Any, name: str | None, strict: bool) -> GraphLog:
        """Check the logdir now, before any training, and keep only its location."""
        return cls(None if logdir is None else log_directory(logdir), name, strict)

    def write(self, read: Callable[[Warn], Graph | None], default: Callable[[], str] = str) -> bool:
        """Write any graph that is read, to the `default` run if none was given. Tell of success."""
        try:
            with reporting(self.strict) as warn:
                graph = read(warn)
                # Marks are written even if `strict` then raises, for they show what went wrong.
                if graph and any(node.mark for node in graph.nodes):
                    self._export(graph, default)
                    graph = None
            if graph:
                self._export(graph, default)
        except Exception as error:  # Whatever went wrong, the training is worth more.
            self.fail(error)
            return False
        return True

    def _export(self, graph: Graph, default: Callable[[], str]) -> None:
        directory = posixpath.join(self.logdir or default(), _SUBDIRECTORY)
        export_to_tensorboard(graph, directory, name=self.name, strict=self.strict)

    def curves(self, default: Callable[[], str]) -> Curves:
        """Return the run for the layers' statistics. Each name has its own."""
        from exporter.writers.tensorboard.curves import Curves
        from exporter.writers.tensorboard.names import clean

        run = f"layers-{clean(self.name)}" if self.name else "layers"
        return Curves(posixpath.join(self.logdir or default(), run))

    def supports(self, package_name: str, floor: str) -> bool:
        """Tell whether an imported trainer is new enough, and `fail` if it is not."""
        try:
            require_version(package_name, sys.modules[package_name].__version__, floor)
        except ExportError as error:
            self.fail(error)
            return False
        return True

    def fail(self, error: Exception) -> None:
        """Warn that there will be no graph or, if `strict`, raise."""
        is_ours = isinstance(error, ExportError | ExportWarning)
        cause = str(error) if is_ours else f"{type(error).__name__}: {error}"
        if not self.strict:
            message = f"The graph was not logged, and training goes on. {cause}"
            warnings.warn(ExportWarning(message), stacklevel=2)
        elif isinstance(error, ExportError):
            raise error
        else:
            raise ExportError(f"The graph was not logged. {cause}") from error


def is_first_process() -> bool:
    """Tell whether this is rank 0 of a PyTorch job, or the only process."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    return os.environ.get("RANK", "0") == "0"


def sibling_callbacks(callback: object) -> list[Any]:
    """Return the list that is calling a callback now, for trainers that do not pass it."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_varnames[:1] == ("self",):
            found = getattr(frame.f_locals.get("self"), "callbacks", None)
            if isinstance(found, list) and any(each is callback for each in found):
                return found
    return []
