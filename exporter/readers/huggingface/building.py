"""Builds a model without weights, by the installed libraries and by no other code."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from exporter.errors import (
    ExportError,
    ExportWarning,
    MalformedError,
    MissingDependencyError,
    ModelNotFoundError,
    UnsupportedModelError,
    UsageError,
)
from exporter.limits import Limit
from exporter.readers.huggingface import config_file
from exporter.readers.huggingface.offline import offline
from exporter.readers.toolkit import ModelFile, Request, checked, member, members
from exporter.readers.toolkit.versions import require_version

if TYPE_CHECKING:
    from exporter.readers.pytorch.memory.quantization import Quantization

_FLOATS = ("float16", "bfloat16", "float32", "float64")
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


class Built(NamedTuple):
    """A model on the meta device."""

    model: Any
    quantization: Quantization | None
    """How its checkpoint stores the weights."""
    dtype_note: str


def build_model(file: ModelFile, request: Request, dtype: str | None = None) -> Built:
    """Return the model of a folder or a config, with any adapters, in this dtype or its own."""
    settings, adapter = _settings(config_file(file)), None
    if "peft_type" in settings:
        adapter, settings = settings, _settings(_base_config(config_file(file), settings))
    is_diffusers = "_diffusers_version" in settings
    torch, library = _frameworks(file, "diffusers" if is_diffusers else "transformers")
    from exporter.readers.pytorch.memory.quantization import quantization_of
    from exporter.readers.pytorch.memory.recipes import with_peft
    from exporter.readers.pytorch.simulation.building import built_without_weights

    method = quantization_of(settings.get("quantization_config") or None)
    parts = (settings, *(each for each in settings.values() if isinstance(each, dict)))
    named = (part.get(key) for part in parts for key in ("dtype", "torch_dtype"))
    own = next((each for each in named if each in _FLOATS), None)
    chosen = dtype or own or ("bfloat16" if method else "float32")
    note = f"The weights are {chosen}" + (", by the config." if own and not dtype else ".")
    if not (dtype or own):
        note = (
            f"The config names no dtype, so we take {chosen}. For another, pass dtype or --dtype."
        )
    maker = _diffusers_maker if is_diffusers else _transformers_maker
    try:
        with offline():
            model = built_without_weights(maker(library, settings, file, request))
            torch.nn.Module.to(model, getattr(torch, chosen))
            if adapter:
                with torch.device("meta"):
                    with_peft(model, adapter | {"inference_mode": False})
    except ExportError:
        raise
    except ImportError as error:
        raise MissingDependencyError(
            f"{file} needs another package: {str(error).strip()}"
        ) from error
    except Exception as error:  # They check little, so a bad setting raises anything.
        name = library.__name__
        raise UnsupportedModelError(
            f"{name} {library.__version__} cannot build {file} without its weights "
            f"({type(error).__name__}: {error}). Check the config, or upgrade {name}."
        ) from error
    return Built(model.eval(), method and method._replace(is_stored=True), note)


def _transformers_maker(
    transformers: Any, settings: dict[str, Any], file: ModelFile, request: Request
) -> Callable[[], Any]:
    kind = member(settings, "model_type", str)
    if kind not in transformers.CONFIG_MAPPING:
        if "auto_map" in settings:
            raise UnsupportedModelError(
                f"{file} needs code of its own, which we never run. {_PASS_THE_MODEL}"
            )
        raise MissingDependencyError(
            f"transformers {transformers.__version__} has no model of type {kind!r}. Upgrade it."
        )
    named = members(settings, "architectures", str)
    config = transformers.CONFIG_MAPPING[kind].from_dict(_inert(settings, file))
    return partial(_model_class(transformers, config, named, request), config)


def _diffusers_maker(
    diffusers: Any, settings: dict[str, Any], file: ModelFile, _: Request
) -> Callable[[], Any]:
    found = getattr(diffusers, name := member(settings, "_class_name", str), None)
    if name.endswith("Pipeline"):
        raise UsageError(f"{file} is a pipeline. Pass the folder of one model in it, such as unet.")
    if not (isinstance(found, type) and issubclass(found, diffusers.ModelMixin)):
        raise UnsupportedModelError(
            f"diffusers {diffusers.__version__} has no model {name!r}. Upgrade it, or pass the "
            "folder of a model, such as unet."
        )
    return partial(found.from_config, _inert(settings, file))  # type: ignore[attr-defined]


def _settings(config: ModelFile) -> dict[str, Any]:
    if config.is_dir:
        raise UsageError(f"{config} has no config.json. Pass the folder that has one.")
    try:
        return checked(json.loads(config.text(), object_hook=_special_float), dict, "the config")
    except ValueError as error:
        raise MalformedError(str(error)) from error


def _base_config(adapter: ModelFile, settings: dict[str, Any]) -> ModelFile:
    """Find the config of an adapter's model: beside it, in a local folder or in the Hub's cache."""
    if beside := adapter.beside("config.json"):
        return beside
    base = str(settings.get("base_model_name_or_path"))
    places = [os.path.join(x, base, "config.json") for x in (os.path.dirname(str(adapter)), "")]
    with suppress(ImportError, ValueError):
        from huggingface_hub import try_to_load_from_cache

        places.append(str(try_to_load_from_cache(base, "config.json")))
    for place in filter(os.path.isfile, places):
        return adapter.opened(place)
    raise ModelNotFoundError(
        f"{adapter} adapts {base!r}, whose config is not on this machine. Put that model's "
        "config.json beside it."
    )


def _special_float(entry: dict[str, Any]) -> Any:
    """Read an infinity or a NaN as transformers writes one, since JSON has neither."""
    return float(str(entry["__float__"])) if entry.keys() == {"__float__"} else entry


def _frameworks(file: ModelFile, name: str) -> tuple[Any, Any]:
    try:
        torch, library = map(importlib.import_module, ("torch", name))
        if name == "transformers":
            require_version(name, library.__version__, "4.40", for_files=True)
            importlib.import_module("transformers.modeling_utils")  # Loads what `offline` stops.
    except ImportError as error:
        raise MissingDependencyError(
            f"{file} has a Hugging Face config, and the model is built from it by {name} and "
            f"PyTorch ({error}). Run: pip install {name} torch"
        ) from error
    return torch, library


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
