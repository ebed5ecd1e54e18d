"""What differs between releases of Paddle. Importing it refuses one that is too old."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import paddle

from exporter.readers.toolkit.private import Private, PrivateMember
from exporter.readers.toolkit.versions import require_version

require_version("paddlepaddle", paddle.__version__, "3.0")

_IN_PLACE = "follow ops that work in place"
convert_load = Private(_IN_PLACE, "paddle.jit.dy2static.convert_operators:convert_load")
INPLACE_MAP = Private(_IN_PLACE, "paddle.jit.dy2static.parameter_recorder:_global_inplace_map")
INPLACE_UTILS = Private(_IN_PLACE, "paddle.utils.inplace_utils")
dynamic_mode = Private("read a layer in static mode", "paddle.base.dygraph:guard")
INPUT_SPEC = PrivateMember(
    "read a static function without example inputs", "paddle.jit.to_static._input_spec"
)
_PRE_HOOKS = PrivateMember("find each layer's ops", "paddle.nn.Layer._forward_pre_hooks")


def prepend_hook(layer: Any, hook: Callable[..., Any]) -> None:
    """Call a hook before a layer, and before the hooks that it already has."""
    if "prepend" in inspect.signature(layer.register_forward_pre_hook).parameters:
        layer.register_forward_pre_hook(hook, prepend=True)
    else:
        layer.register_forward_pre_hook(hook)
        hooks = _PRE_HOOKS.of(layer)
        hooks.move_to_end(next(reversed(hooks)), last=False)
