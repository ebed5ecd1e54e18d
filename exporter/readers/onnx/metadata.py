"""What PyTorch's dynamo exporter records about each node."""

from __future__ import annotations

import re
import sys
from typing import NamedTuple

from onnx import NodeProto

from exporter.readers.onnx.protos import text

_QUOTED = re.compile(r"'([^']*)'")
_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')
_TORCH_FILE = re.compile(r"(^|[\\/])torch[\\/]|^<")
_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"


class Origin(NamedTuple):
    """Where in the user's model a node was made."""

    modules: tuple[str, ...] | None
    """The full path of each module that was running, outermost first, without the model."""
    frames: tuple[str, ...]
    """The stack as `file:line`, outermost first."""
    is_batch_norm: bool = False
    """Whether the innermost module is one."""

    @property
    def source(self) -> str | None:
        """Return the innermost line of the user's own code."""
        return next((each for each in reversed(self.frames) if not _TORCH_FILE.search(each)), None)

    @property
    def is_in_layer(self) -> bool:
        """Tell whether one of PyTorch's own layers made the node."""
        return any(map(_TORCH_FILE.search, self.frames[-1:]))


def origin_of(proto: NodeProto) -> Origin:
    """Return what a node's metadata says."""
    metadata = {each.key: text(each.value) for each in proto.metadata_props}
    frames = _FRAME.findall(metadata.get("pkg.torch.onnx.stack_trace", ""))
    classes = _QUOTED.findall(metadata.get("pkg.torch.onnx.class_hierarchy", ""))
    lines = tuple(sys.intern(":".join(each)) for each in frames)
    return Origin(_modules(metadata), lines, any("BatchNorm" in each for each in classes[-2:]))


def _modules(metadata: dict[str, str]) -> tuple[str, ...] | None:
    """Both forms end with the name of the op itself."""
    if scopes := metadata.get("pkg.torch.onnx.name_scopes"):
        paths = _QUOTED.findall(scopes)
    elif namespace := metadata.get("namespace"):
        paths = [part.partition(": ")[0] for part in namespace.split("/")]
    else:
        return None
    if _NO_MODULE in paths:
        return None
    return tuple(sys.intern(path) for path in paths[:-1] if path)
