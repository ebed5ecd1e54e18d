"""Whether two models compute the same."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from numbers import Real
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any

from exporter.api.read import make_request
from exporter.errors import UsageError
from exporter.faults import guarded
from exporter.reporting import reporting, tracked
from exporter.sources import model_names

if TYPE_CHECKING:
    from exporter.analysis.compare.outputs import OutputPair
    from exporter.reports.compare.result import Comparison

_KEPT_IN_MEMORY = 16 << 20


@guarded
def compare(
    a: Any,
    b: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    batches: Iterable[Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    runtime_a: str | None = None,
    runtime_b: str | None = None,
    signature: str | None = None,
    dims: Mapping[str, int] | None = None,
    format: str | None = None,
    strict: bool = False,
) -> Comparison:
    """Run two models on the same inputs, and find the first place where their values part.

    The result is true if they are `close`, and prints as a report. Its `graph` is the first model
    with that place, `first`, marked, for `export_to_tensorboard` or `draw`.

    Args:
        a: A live PyTorch, Keras or JAX model, an exported program, an ONNX, TFLite or OpenVINO
            file, or an `.npz` file of tensors that were dumped on some device.
        b: Likewise.
        inputs: As for `read`, in tensors of either framework or NumPy's arrays. Without any, a
            file's declared inputs are filled with seeded random numbers.
        kwargs: More keyword arguments, for the live models.
        batches: Several inputs in the place of `inputs`. The models must be close on each.
        rtol: How far an output's elements may differ, as a share of their size. By default, the
            square root of the coarsest dtype's epsilon.
        atol: A difference that is allowed on top of that, whatever an element's size. By default,
            `rtol` times the output's root mean square.
        runtime_a: For a file, `unoptimised`, or the provider or device to run it on, such as
            `CUDA`. By default it runs on the CPU, with its runtime's default settings.
        runtime_b: Likewise.
        signature: The signature to run, of a TFLite model that has several.
        dims: As for `read`. They size made-up inputs, and `batch` resizes those that you give.
        format: The reader for whichever model is not recognised without it.
        strict: As for `read`.

    """
    from exporter.analysis.compare.ranking import Ranking, rank_layers
    from exporter.analysis.compare.verdict import Verdict
    from exporter.api.runs import Model, prepare, run_both
    from exporter.reports.compare.report import Batches
    from exporter.reports.compare.result import Comparison

    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if tolerance is not None and not (
            isinstance(tolerance, Real) and 0 <= tolerance < math.inf
        ):
            raise UsageError(
                f"{name} must be a number of 0 or more, such as 1e-4, not {tolerance!r}."
            )
    options = {} if signature is None else {"signature": signature}
    with reporting(strict) as warn, ExitStack() as kept:
        request = make_request(None, kwargs, options, warn, dims)
        models: list[Model] = []
        worst: Verdict | None = None
        outputs: dict[str, OutputPair] = {}
        total = differing = number = 0
        for batch in tracked(_batches(inputs, batches), "Comparing batches"):
            request = replace(request, inputs=batch)  # A plain function is known by its inputs.
            models = models or prepare([(a, runtime_a), (b, runtime_b)], request, format)
            with ExitStack() as stack:
                files = [stack.enter_context(SpooledTemporaryFile(_KEPT_IN_MEMORY)) for _ in "ab"]
                run_a, run_b, moves_channels = run_both(models, request, files)
                verdict = Verdict(run_a, run_b, rtol, atol, moves_channels)
                for place, pair in enumerate(verdict.outputs):
                    key = f"{place} {pair.name_a}"
                    outputs[key] = outputs[key].plus(pair) if key in outputs else pair
                if worst is None or verdict.badness > worst.badness:
                    kept.close()  # Only the tensors of the worst batch so far are kept.
                    kept.push(stack.pop_all())
                    worst, number = verdict, total
                total, differing = total + 1, differing + bool(verdict.first)
        if worst is None:
            raise UsageError("batches is empty, so nothing was compared. Give at least one.")
        ranking = Ranking([], [])
        if worst.tolerance.is_coarse:
            ranking = rank_layers(worst.pairing, worst.tolerance.rtol, tracked)
        counts = Batches(total, differing, number)
        return Comparison(worst, ranking, list(outputs.values()), counts, model_names(a, b))


def _batches(inputs: Any, batches: Any) -> Iterable[Any]:
    if batches is None:
        return [inputs]
    if inputs is not None:
        raise UsageError("Give either inputs or batches, not both.")
    if (
        not isinstance(batches, Iterable)
        or isinstance(batches, str | Mapping)
        or hasattr(batches, "shape")
    ):
        raise UsageError(
            f"batches must be a list or a loader of inputs, not a {type(batches).__name__}. "
            "Pass one batch as inputs."
        )
    return batches
