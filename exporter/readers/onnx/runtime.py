"""Feeds and sessions of onnxruntime."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from exporter.errors import (
    ExportError,
    ExportWarning,
    MissingDependencyError,
    ModelRunError,
    UsageError,
)
from exporter.ir import Tensor
from exporter.ir.tensors import format_shape
from exporter.ir.text import one_of, printable
from exporter.locations import refuse_link_out
from exporter.readers.onnx.compat import external_locations, for_runtime
from exporter.readers.onnx.inputs import Inputs
from exporter.readers.onnx.recognition import encoding_of
from exporter.readers.onnx.types import DTYPE_CODES
from exporter.readers.toolkit.calls import InputSpec
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request
from exporter.running import UNOPTIMISED
from exporter.running.feeds import as_array, inputs_by_name

_AS_WRITTEN = "ORT_DISABLE_ALL"
_SUFFIX = "ExecutionProvider"


def feeds_for(inputs: Inputs, request: Request) -> dict[str, Any]:
    """Return the arrays to run a model on, and give its inputs the sizes of the user's own."""
    given = inputs_by_name(request, inputs.listed)
    feeds = {
        name: _array(name, declared, given.get(name), request)
        for name, declared in inputs.listed.items()
        if name in given or name not in inputs.defaults
    }
    with suppress(UsageError):  # Whether the sizes fit is for onnxruntime to say.
        inputs.give({name: Tensor(None, feeds[name].shape) for name in given})
    return feeds


def _array(name: str, declared: Tensor, given: Any, request: Request) -> Any:
    """Return what the user gave. Else noise for `values`, or ones, which suit any input."""
    verb, done = ("run", "run") if request.observe else ("profile", "profiled")
    try:
        if declared.dtype not in DTYPE_CODES:
            raise ValueError("it is not a tensor")
        dtype = helper.tensor_dtype_to_np_dtype(DTYPE_CODES[declared.dtype])
        if given is not None and not isinstance(given, InputSpec):
            return _converted(given, dtype)
        if given is None and declared.shape is None:
            raise ValueError("its shape is not known")
        ones = tuple(size if isinstance(size, int) else 1 for size in declared.shape or ())
        shape = given.shape if given else ones
        if request.observe and not dtype.hasobject:
            array = as_array(InputSpec(shape, dtype.name), name)
        else:
            array = np.full(shape, "a" if dtype.hasobject else 1, dtype)
    except (ValueError, MemoryError, RuntimeError) as error:
        raise UsageError(
            f"Cannot make the input {name!r} to {verb} with: {error}. "
            "Pass a NumPy array for it in inputs=, or its shape with --input."
        ) from error
    if given is None and array.shape != declared.shape:
        message = (
            f"The input {name!r} is {format_shape(declared.shape)}, and was {done} as "
            f"{format_shape(array.shape)}. Pass inputs= or --input to use your real sizes."
        )
        request.warn(ExportWarning(message))
    return array


def _converted(given: Any, dtype: Any) -> Any:
    try:
        return np.asarray(as_array(given), dtype)
    except TypeError as error:  # NumPy's answer to an object that holds no numbers.
        raise ValueError(error) from error


def run(
    model: ModelProto,
    file: ModelFile | None,
    feeds: dict[str, Any],
    provider: str | None,
    level: str = _AS_WRITTEN,
    saves_to: str = "",
) -> list[Any]:
    """Run a model once, and return its outputs."""
    with session(model, file, provider, level=level, saves_to=saves_to) as running:
        return list(running.run(None, feeds))


def default_session(
    light: ModelProto,
    whole: Callable[[], ModelProto],
    file: ModelFile | None,
    provider: str | None = None,
    is_profiled: bool = False,
) -> AbstractContextManager[Any]:
    """Return the session that a user would make. Where it can, it loads the file by itself."""
    path = file.local_path if file and encoding_of(file) == "binary" else None
    model = light if path else whole()
    return session(model, file, provider, level=None, is_profiled=is_profiled, path=path)


@contextmanager
def session(
    model: ModelProto,
    file: ModelFile | None,
    provider: str | None = None,
    *,
    level: str | None = _AS_WRITTEN,
    is_profiled: bool = False,
    saves_to: str = "",
    path: str | None = None,
) -> Iterator[Any]:
    """Yield a session, by default of each node as it is. Keep all but its runs out of the block.

    `level` names one of the optimiser's, and `None` leaves the default. The optimised model is
    written to `saves_to`. With a `path` to load, `model` need not hold its weights.
    External data lies beside `file`. An older onnxruntime would follow a path out of that folder.
    """
    for location in sorted(external_locations(model)):
        if not (file and (data := file.beside(location))):
            raise ModelRunError(
                f"We could not run the model: its external data {location!r} is not beside its "
                "file, or below it. Put it there, and pass the model's path."
            )
        refuse_link_out(data.local_path, file.local_path)
    try:
        import onnxruntime
    except ImportError as error:
        raise MissingDependencyError(
            "Running an ONNX model needs onnxruntime. Run: pip install onnxruntime"
        ) from error
    providers = _providers(provider, onnxruntime.get_available_providers())
    with tempfile.TemporaryDirectory() as scratch:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.optimized_model_filepath = 4, saves_to
        options.add_session_config_entry("session.load_model_format", "ONNX")
        if level:
            options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        if is_profiled:
            options.enable_profiling = True
            options.profile_file_prefix = os.path.join(scratch, "profile")
            options.add_session_config_entry(  # Or no model past 2 GB could be saved.
                "session.optimized_model_external_initializers_file_name", "weights"
            )
        else:  # None of this pays in a single run.
            options.enable_cpu_mem_arena = False
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            if level == _AS_WRITTEN:
                options.add_session_config_entry("session.disable_prepacking", "1")
        folder = os.path.dirname(file.local_path) if file and file.local_path else None
        if not path:
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", folder or scratch
            )
        try:
            made = onnxruntime.InferenceSession(
                path or for_runtime(model, folder, onnxruntime.__version__),
                options,
                providers=providers,
            )
            if providers[0] not in made.get_providers():  # It would go on without a word.
                raise RuntimeError(f"{providers[0]} is installed, but does not start.")
            yield made
        except ExportError:
            raise
        except Exception as error:  # onnxruntime's errors have no common base.
            cause = printable(" ".join(str(error).split()))
            how = "" if level == _AS_WRITTEN else " with its optimiser on"
            raise ModelRunError(
                f"onnxruntime could not run the model{how}: {cause} Check the inputs. "
                "External data needs a local model file, and past 2 GB onnxruntime 1.21."
                + (" Or export without profiling." if is_profiled else "")
            ) from error


def _providers(wanted: str | None, installed: list[str]) -> list[str]:
    """Return the provider that a name such as `cuda` means, and the CPU for what that lacks."""
    names = [each.removesuffix(_SUFFIX) for each in installed]
    name = one_of([UNOPTIMISED, *names], (wanted or "CPU").removesuffix(_SUFFIX), "An ONNX runtime")
    return [f"{each}{_SUFFIX}" for each in dict.fromkeys((name, "CPU")) if each != UNOPTIMISED]
