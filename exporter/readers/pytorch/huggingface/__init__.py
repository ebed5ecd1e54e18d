"""Hugging Face folders: the installed transformers builds the model from `config.json` alone."""

from __future__ import annotations

from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.json_members import has_member


def config_file(file: ModelFile) -> ModelFile:
    """Return a folder's config, or else the file itself."""
    entries = (each for name, each in file.children().items() if name.lower() == "config.json")
    return next(entries, file)


def recognises(file: ModelFile) -> bool:
    """Tell a config that names a type of model, or a folder with one."""
    return has_member(config_file(file), "model_type", '"')
