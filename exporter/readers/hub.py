"""`hf://ORG/NAME`, which stands for the config of a model on the Hugging Face Hub."""

from __future__ import annotations

import os
import re

from exporter.errors import MissingDependencyError, ModelNotFoundError

_REPOSITORY = re.compile(
    r"hf://(?P<name>[\w.-]+(/[\w.-]+)?)(@(?P<revision>[^/]+))?/?", re.IGNORECASE
)


def fetched(location: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Return the path of a repository's config, downloading only that. Leave any other as it is."""
    if not (match := _REPOSITORY.fullmatch(os.fsdecode(location))):
        return location
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise MissingDependencyError(
            f"Reading {location} needs transformers. Run: pip install transformers torch"
        ) from error
    try:
        return str(hf_hub_download(match["name"], "config.json", revision=match["revision"]))
    except Exception as error:  # Its errors have no common base, and differ between versions.
        raise ModelNotFoundError(
            f"Cannot fetch the config of {location}: {' '.join(str(error).split())[:300]} "
            "Check the name and your connection, and log in if the model is gated."
        ) from error
