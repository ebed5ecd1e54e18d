"""Keeps transformers from the network: some of its models fetch configs and kernels when built."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from exporter.readers.toolkit.patching import intercept

_FETCHING = (
    ("socket", None, "getaddrinfo"),
    # These may have a connection open already.
    ("requests", "Session", "send"),
    ("httpx", "Client", "send"),
    ("httpx2", "Client", "send"),
    # These also run what was fetched earlier.
    ("kernels", None, "get_kernel"),
    ("transformers.integrations.hub_kernels", None, "get_kernel_hub"),
)


@contextmanager
def offline() -> Iterator[None]:
    """Refuse this thread's requests. The Hub's own switch would stop those of other threads too."""
    from huggingface_hub import HfApi

    owners = (
        (getattr(sys.modules.get(module), kind, None) if kind else sys.modules.get(module), name)
        for module, kind, name in _FETCHING
    )
    with (
        intercept([each for each in owners if hasattr(*each)], _refuse),
        # A backbone that is no repository is one of timm's, which needs no network.
        intercept([(HfApi, "repo_exists")], lambda *_: False),
    ):
        yield


def _refuse(*_: Any) -> NoReturn:
    # On this error, transformers does without a kernel.
    raise FileNotFoundError("it asks for something from the network, which we never fetch")
