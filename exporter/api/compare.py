"""Whether two models compute the same."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any

from exporter.api.read import make_request
from exporter.errors import UsageError
from exporter.faults import guarded
from exporter.reporting import reporting

if TYPE_CHECKING:
    from exporter.reports.compare.result import Comparison

_KEPT_IN_MEMORY = 16 << 20


@guarded
def compare(
    a: Any,
    b: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    signature: str | None = None,
    dims: Mapping[str, int] | None = None,
    format: str | None = None,
    strict: bool = False,
) -> Comparison:
    """Run two models on the same inputs, and find the first place where their values part.

    The result has `close` and `first`, and prints as a report. Its `graph` is the first model with
    that place marked, for `export_to_tensorboard` or `draw`.

    Args:
        a: A live PyTorch, Keras or JAX model, or an ONNX or TFLite model or its path.
        b: Likewise.
        inputs: As for `read`, in tensors of either framework or NumPy's arrays. Without any, a
            file's declared inputs are filled with seeded random numbers.
        kwargs: More keyword arguments, for the live models.
        rtol: How far an output's elements may differ, as a share of their size. By default, the
            square root of the coarsest dtype's epsilon.
        atol: A difference that is allowed on top of that, whatever an element's size. By default,
            `rtol` times the output's root mean square.
        signature: The signature to run, of a TFLite model that has several.
        dims: As for `read`. They size made-up inputs, and `batch` resizes those that you give.
        format: The reader for whichever model is not recognised without it.
        strict: As for `read`.

    """
    from exporter.api.runs import run_both
    from exporter.reports.compare.result import Comparison

    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if tolerance is not None and not (
            isinstance(tolerance, Real) and 0 <= tolerance < math.inf
        ):
            raise UsageError(
                f"{name} must be a number of 0 or more, such as 1e-4, not {tolerance!r}."
            )
    options = {} if signature is None else {"signature": signature}
    with (
        reporting(strict) as warn,
        SpooledTemporaryFile(_KEPT_IN_MEMORY) as first,
        SpooledTemporaryFile(_KEPT_IN_MEMORY) as second,
    ):
        request = make_request(inputs, kwargs, options, warn, dims)
        run_a, run_b, moves_channels = run_both((a, b), request, format, (first, second))
        return Comparison(run_a, run_b, rtol, atol, moves_channels)
