"""Live Keras 3 models. Functional ones are walked; the rest are traced without computing."""

from __future__ import annotations

from typing import Any

from exporter.errors import UnsupportedModelError
from exporter.ir import Graph
from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.reader import Request


def read_model(model: Any, request: Request) -> Graph:
    """Read a model or a layer. Keras is imported only once the object is known to be its own."""
    if not is_instance(model, "keras", "Operation"):
        raise UnsupportedModelError(
            f"This {type(model).__name__} is not a Keras 3 model. For one of Keras 2, save it with "
            "model.save('model.h5') and pass that file."
        )
    from exporter.readers.keras.live.walking import read

    return read(model, request)
