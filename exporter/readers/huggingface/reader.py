"""Builds a model on the meta device, and reads it as a live one."""

from __future__ import annotations

import importlib
import json
from dataclasses import replace
from typing import Any

from exporter.errors import (
    ExportWarning,
    MalformedError,
    MissingDependencyError,
    ModelRunError,
    UnsupportedModelError,
    UsageError,
)
from exporter.ir import Graph
from exporter.limits import Limit
from exporter.readers.huggingface import config_file
from exporter.readers.huggingface.inputs import Sizes, made_up_inputs
from exporter.readers.huggingface.offline import offline
from exporter.readers.toolkit import ModelFile, Request, checked, member, members
from exporter.readers.toolkit.versions import require_version

LAYERS = Limit(10_000, "layers or experts in a config", "Check the config.")
_COUNTS = ("layers", "layer", "depth", "depths", "experts", "blocks")
_NEVER_FOLLOWED = (
    *("auto_map", "custom_pipelines", "trust_remote_code"),
    *("quantization_config", "_name_or_path", "name_or_path"),
    "checkpoint_path",  # timm would unpickle it.
    "attribute_map",  # It gives any of these another name.
)
"""Settings that would have transformers fetch or run something. So would any `_implementation`."""
_PASS_THE_MODEL = "If you trust it, load it with transformers and pass the model itself."


def read(file: ModelFile, request: Request) -> Graph:
    """Return the graph of the model that a config describes."""
    model = build_model(file, request)
    from exporter.readers.pytorch.tracing import capture

    if request.inputs is not None or request.kwargs:
        return capture.read(model, request)
    sizes = Sizes(request.dims)
    inputs = made_up_inputs(model, sizes, request.warn)
    try:
        graph = capture.read(model, replace(request, kwargs=inputs))
    except ModelRunError as error:
        error.args = (
            f"{error}\nIt ran without weights, on inputs that we made up. Give others with "
            "--input or inputs=, or load the model with transformers and pass that.",
        )
        raise
    graph.dims = sizes.used
    return graph


def build_model(file: ModelFile, request: Request) -> Any:
    """Return a model without weights, made by the installed transformers and by no other code."""
    settings = _settings(file)
    torch, transformers = _frameworks(file)
    from exporter.readers.pytorch.simulation.building import built_without_weights

    kind = member(settings, "model_type", str)
    if kind not in transformers.CONFIG_MAPPING:
        if "auto_map" in settings:
            raise UnsupportedModelError(
                f"{file} needs code of its own, which we never run. {_PASS_THE_MODEL}"
            )
        raise MissingDependencyError(
            f"transformers {transformers.__version__} has no model of type {kind!r}. Upgrade it."
        )
    if settings.get("quantization_config"):
        message = f"{file} is quantised, but is shown and counted as the model was before that."
        request.warn(ExportWarning(message))
    dtype = getattr(torch, str(settings.get("dtype") or settings.get("torch_dtype")), None)
    named, settings = members(settings, "architectures", str), _inert(settings, file)
    try:
        importlib.import_module("transformers.modeling_utils")  # Loads what `offline` stops.
        with offline():
            config = transformers.CONFIG_MAPPING[kind].from_dict(settings)
            model_class = _model_class(transformers, config, named, request)
            model = built_without_weights(lambda: model_class(config))
    except ImportError as error:
        raise MissingDependencyError(
            f"{file} needs another package: {str(error).strip()}"
        ) from error
    except Exception as error:  # transformers checks little, so a bad setting raises anything.
        raise UnsupportedModelError(
            f"transformers {transformers.__version__} cannot build {file} without its weights "
            f"({type(error).__name__}: {error}). Check the config, or upgrade transformers."
        ) from error
    is_float = isinstance(dtype, torch.dtype) and dtype.is_floating_point
    return (model.to(dtype) if is_float else model).eval()


def _settings(file: ModelFile) -> dict[str, Any]:
    config = config_file(file)
    if config.is_dir:
        raise UsageError(f"{file} has no config.json. Pass the folder that has one.")
    try:
        return checked(json.loads(config.text(), object_hook=_special_float), dict, "the config")
    except ValueError as error:
        raise MalformedError(str(error)) from error


def _special_float(entry: dict[str, Any]) -> Any:
    """Read an infinity or a NaN as transformers writes one, since JSON has neither."""
    return float(str(entry["__float__"])) if entry.keys() == {"__float__"} else entry


def _frameworks(file: ModelFile) -> tuple[Any, Any]:
    try:
        torch, transformers = map(importlib.import_module, ("torch", "transformers"))
    except ImportError as error:
        raise MissingDependencyError(
            f"{file} has a Hugging Face config, and the model is built from it by transformers and "
            f"PyTorch ({error}). Run: pip install transformers torch"
        ) from error
    require_version("transformers", transformers.__version__, "4.40", for_files=True)
    return torch, transformers


def _inert(settings: dict[str, Any], file: ModelFile) -> dict[str, Any]:
    """Return a config, and those inside it, without what could run code or reach the network."""
    kept: dict[str, Any] = {}
    for key, value in settings.items():
        if key.rpartition("_")[2] in _COUNTS:
            for count in value if isinstance(value, list) else [value]:
                LAYERS.check(count if isinstance(count, int) else 0, str(file))
        if (
            key.endswith(("backbone", "architecture"))
            and isinstance(value, str)
            and set(value) & set("/:")
        ):
            raise UnsupportedModelError(
                f"{file} takes its {key} from another repository, {value!r}. {_PASS_THE_MODEL}"
            )
        if key == "use_pretrained_backbone":
            kept[key] = False
        elif key not in _NEVER_FOLLOWED and "_implementation" not in key:
            kept[key] = _inert(value, file) if isinstance(value, dict) else value
    return kept


def _model_class(transformers: Any, config: Any, named: list[str], request: Request) -> Any:
    """Return the class that the config names, with its head, or else the base model."""
    for name in named:
        found = getattr(transformers, name, None)
        if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
            return found
    base = transformers.MODEL_MAPPING[type(config)]
    base = base[0] if isinstance(base, tuple) else base
    if named:
        message = f"transformers has no {named[0]}, so {base.__name__} is shown, without a head."
        request.warn(ExportWarning(message))
    return base
