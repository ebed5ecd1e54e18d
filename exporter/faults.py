"""What the user gets when our own code fails: one error, which says enough to report it."""

from __future__ import annotations

import functools
import os
import platform
import sys
import traceback
from collections.abc import Callable
from typing import Any, TypeVar, cast

from exporter.errors import ExportError, InternalError
from exporter.version import __version__

_Function = TypeVar("_Function", bound=Callable[..., Any])

SOURCE_FOLDER = os.path.dirname(__file__) + os.sep
_LIBRARIES = "torch transformers jax flax keras tensorflow paddle onnx onnxruntime numpy"


class UsersError(Exception):
    """Carries the user's own exception, its `__cause__`, out through `guarded`."""


def guarded(function: _Function) -> _Function:
    """Make a public function raise `InternalError` in the place of a fault of ours."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (ExportError, Warning, MemoryError):
            raise
        except UsersError as carrier:
            failure = carrier.__cause__ or carrier
        except Exception as error:
            if error.__traceback__ and not error.__traceback__.tb_next:
                raise  # Python has refused the caller's arguments.
            raise internal_error(error) from error
        raise failure

    return cast(_Function, call)


def internal_error(error: Exception) -> InternalError:
    """Return the error that stands for an exception which we did not expect."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_filename.startswith(SOURCE_FOLDER):
            place = f" at {frame.f_code.co_filename.removeprefix(SOURCE_FOLDER)}:{line}"
    versions = [f"tbexport {__version__}", f"Python {platform.python_version()}"]
    for name in _LIBRARIES.split():
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions.append(f"{name} {version}")
    return InternalError(
        f"tbexport failed{place} with {type(error).__name__}: {str(error)[:500]}\n"
        "This is a fault of ours. Upgrade tbexport and, if that does not help, report it with this "
        f"message. Versions: {', '.join(versions)}."
    )
