"""Names what the user gave us, when no reader takes it."""

from __future__ import annotations

import re
from collections.abc import Mapping

from exporter.errors import ExportError, UnsupportedModelError
from exporter.readers.toolkit.archives import is_zip, member_names
from exporter.readers.toolkit.calls import missing_inputs
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request

_BUILD_IT = (
    "Build the model in Python and pass it with an example input: "
    "export_to_tensorboard(model, logdir, inputs=x)."
)
_PICKLE = (
    "is a pickle, which we never load because that can run code. If you trust it, run:\n"
    "    model = torch.load(path, weights_only=False)\n"
    "    exporter.export_to_tensorboard(model, logdir, inputs=x)\n"
    "A file of torch.jit.save or torch.export.save can be passed as it is. "
    "A state dict or a checkpoint holds weights but no graph: build the model first."
)
_DIFF = "To compare two sets of weights, use diff with weights=True or --weights."
_UNPACK = "is a compressed archive. Unpack it and pass the model inside."

_SIGNATURES = (
    (rb"\x80[\x02-\x05]", _PICKLE),
    (rb".{4}PTMF", "is a PyTorch Mobile FlatBuffer. Pass the file of torch.jit.save instead."),
    (rb"GGUF", f"is a GGUF file, which holds weights but no graph. {_BUILD_IT}"),
    (
        rb'.{4}\0{4}\{\s*"',
        f"is a safetensors file, which holds weights but no graph. {_BUILD_IT} {_DIFF}",
    ),
    (rb"ML\xefR", "is MLIR bytecode. If it is StableHLO, save it as text, and pass that."),
    (rb"\x93NUMPY", f"is a NumPy array, which holds no graph. {_BUILD_IT}"),
    (rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar", _UNPACK),
)
_TEXT_SIGNATURES = (
    (r"version https://git-lfs", "is a Git LFS pointer, not the model. Run `git lfs pull`."),
    (
        r"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body|error)\b",
        "is an HTML page or a server's error, not a model: the download probably failed. "
        "Download the raw file.",
    ),
)


def refuse_file(file: ModelFile, formats: str) -> ExportError:
    """Return the error for a file or directory that no reader recognises."""
    cause = _known_cause(file) or (
        f"is not in a format that we recognise, or is damaged. We read: {formats}. "
        "If it is one of these, name the format with format= or --format."
    )
    return UnsupportedModelError(f"{file} {cause}")


def refuse_object(model: object, request: Request, formats: str) -> ExportError:
    """Return the error for an object that no reader recognises."""
    name = getattr(model, "__name__", type(model).__name__)
    if isinstance(model, Mapping):
        return UnsupportedModelError(
            f"A {name}, such as a state dict, has no graph. {_BUILD_IT} {_DIFF}"
        )
    if isinstance(model, type):
        return UnsupportedModelError(f"{name} is a class. Pass an instance of it.")
    if callable(model) and request.inputs is None and not request.kwargs:
        return missing_inputs(name, model)
    if callable(model):
        return UnsupportedModelError(
            f"Cannot tell which framework {name} uses. Pass that framework's tensors as inputs, "
            f"or name it with format= or --format: {formats}."
        )
    return UnsupportedModelError(
        f"An object of type {name} is not a model that we read. "
        f"Pass a model file's path, or a live model of one of these: {formats}."
    )


def _known_cause(file: ModelFile) -> str | None:
    if file.is_dir:
        return "is a directory with no model that we recognise. Pass the model's own file."
    for signature, cause in _SIGNATURES:
        if re.match(signature, file.data[:512], re.DOTALL):
            return cause
    for pattern, cause in _TEXT_SIGNATURES:
        if re.match(pattern, file.head, re.IGNORECASE):
            return cause
    return _archive_cause(file) if is_zip(file) else None


def _archive_cause(file: ModelFile) -> str:
    if not (members := member_names(file)):
        return "is a truncated or damaged zip archive. Download or save it again."
    if any(member.endswith(".pkl") for member in members):
        return _PICKLE
    if all(member.endswith(".npy") for member in members):
        return f"is a NumPy archive, which holds weights but no graph. {_BUILD_IT}"
    return _UNPACK
