"""Hugging Face folders: transformers, diffusers or peft builds the model from a config alone."""

from __future__ import annotations

from exporter.readers.aten import add_work
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.json_members import has_member
from exporter.readers.toolkit.reader import FileReader, lazy

_CONFIGS = ("adapter_config.json", "config.json", "model_index.json")


def config_file(file: ModelFile) -> ModelFile:
    """Return a folder's config, an adapter's before a model's, or else the file itself."""
    entries = {name.lower(): each for name, each in file.children().items()}
    return next((entries[name] for name in _CONFIGS if name in entries), file)


def recognises(file: ModelFile) -> bool:
    """Tell a config of transformers, diffusers or peft, or a folder with one."""
    return has_member(config_file(file), "(?:model_type|_diffusers_version|peft_type)", '"')


READERS = (
    FileReader(
        format="huggingface",
        description="a Hugging Face config",
        add_work=add_work,
        recognises=recognises,
        read=lazy(f"{__name__}.reader:read"),
        measure_memory=lazy(f"{__name__}.memory:measure_memory"),
        options=("partial", "gradients"),
        takes_inputs=True,
        priority=-2,  # A config often lies beside a model of another format, or beside our logs.
    ),
)
