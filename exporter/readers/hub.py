"""`hf://ORG/NAME`, which stands for the config of a model on the Hugging Face Hub."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from urllib.parse import unquote

from exporter.errors import MissingDependencyError, ModelNotFoundError

_REPOSITORY = re.compile(
    r"hf://(models/)?(?!datasets/|spaces/|buckets/)(?P<name>[\w.-]+(/[\w.-]+)?)"
    r"(@(?P<revision>refs/(pr|convert)/[\w.-]+|[^/]+))?/?",
    re.IGNORECASE,
)


def fetched(location: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Return the path of a repository's config, downloading only that. Leave any other as it is."""
    if not (repository := _repository(os.fsdecode(location))):
        return location
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise MissingDependencyError(
            f"Reading {location} needs transformers. Run: pip install transformers torch"
        ) from error
    try:
        return str(hf_hub_download(repository[0], "config.json", revision=repository[1]))
    except Exception as error:  # Its errors have no common base, and differ between versions.
        raise ModelNotFoundError(
            f"Cannot fetch the config of {location}: {' '.join(str(error).split())[:300]} "
            "Check the name and your connection, and log in if the model is gated."
        ) from error


def _repository(address: str) -> tuple[str, str | None] | None:
    """Return the name and the revision in the address of a whole model."""
    if not address.lower().startswith("hf://"):
        return None
    with suppress(ImportError, ValueError):  # Old releases cannot, nor new ones a bare name.
        from huggingface_hub import parse_hf_uri

        uri = parse_hf_uri(address)
        return (uri.id, uri.revision) if uri.type == "model" and not uri.path_in_repo else None
    match = _REPOSITORY.fullmatch(address)
    return match and (match["name"], match["revision"] and unquote(match["revision"]))
