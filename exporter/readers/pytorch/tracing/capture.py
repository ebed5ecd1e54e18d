"""Reads a live model by calling it once, and leaves it as it was."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from exporter.errors import ExportError, ExportWarning, ModelRunError, UsageError
from exporter.ir import Graph, Profile
from exporter.readers.pytorch.calling import Target, calling, target_of, with_fallback, with_inputs
from exporter.readers.pytorch.probes import values
from exporter.readers.pytorch.probes.backward import OwnBackwardPass, silence_hooks
from exporter.readers.pytorch.probes.gradients import Gradients
from exporter.readers.pytorch.probes.plain import PlainCall
from exporter.readers.pytorch.probes.probe import Probe
from exporter.readers.pytorch.probes.timing import Timer, with_median_times
from exporter.readers.pytorch.simulation.guesses import Guesses, Question
from exporter.readers.pytorch.simulation.paths import follow, others
from exporter.readers.pytorch.simulation.simulator import Simulator
from exporter.readers.pytorch.tracing.example_inputs import is_on_meta
from exporter.readers.pytorch.tracing.recorder import Recorder
from exporter.readers.pytorch.tracing.torchscript import Interpreter
from exporter.readers.toolkit.reader import Request
from exporter.running.reruns import observed_again
from exporter.running.runs import Rerun
from exporter.running.timing import RUNS

_NEED_VALUES = ("profile", "find_nan", "values")
_NO_VALUES = "Tensors on the meta device have no values: use real weights for this model."
_TO_SEE_PART = "To see the graph up to the failure, pass partial=True or --partial."
_GUESSED = frozenset(Question) - {Question.SELECTION}
"""A graph with all of a mask's elements, or none, would have wrong shapes."""


def read(model: Any, request: Request) -> Graph:
    """Return the graph of a module, method or function."""
    target = target_of(model)
    run = partial(with_inputs, target, request, partial(_read, target))
    graph = run()
    if request.options.get("profile"):  # That was the warm-up.
        return with_median_times([run() for _ in range(RUNS)])
    return graph


def rerunning(model: Any, request: Request, _sites: Any) -> AbstractContextManager[Rerun]:
    """Return what calls a model again with some of its tensors changed."""
    return nullcontext(partial(observed_again, partial(read, model), request))


def _read(target: Target, request: Request) -> Graph:
    roots = [target.module] if target.module is not None else target.modules() or [None]
    is_empty = any(is_on_meta(each, [request.inputs, request.kwargs]) for each in roots)
    if not (is_empty or request.simulates):
        return with_fallback(partial(_capture, target, request, None))
    for option in _NEED_VALUES:
        if request.options.get(option):
            raise UsageError(
                f"{target.name} is on the meta device, where nothing is computed, so {option!r} "
                "has nothing to measure. Use real weights and inputs, or leave the option out."
            )
    return with_fallback(partial(_simulate, target, request))


def _simulate(target: Target, request: Request, *settings: bool) -> Graph:
    """Return the graph without weights, unless it depends on a number that we had to make up."""

    def run(simulator: Simulator) -> tuple[Graph, list[ExportWarning]]:
        found: list[ExportWarning] = []
        return _capture(target, replace(request, warn=found.append), simulator, *settings), found

    path = follow(run, Guesses(_GUESSED))
    for site in path.simulator.guesses.asked:
        if site.question in (Question.FLOAT, Question.INTEGER) and any(
            other is None or other.simulator.fingerprint != path.simulator.fingerprint
            for other in others(run, path, site)
        ):
            raise ModelRunError(
                f"What {target.name} runs depends on a number that it reads from a tensor at "
                f"{site.source}. {_NO_VALUES}"
            )
    graph, found = path.result
    for warning in found:
        request.warn(warning)
    return graph


def _capture(
    target: Target,
    request: Request,
    simulator: Simulator | None,
    takes_gradients: bool,
    interprets: bool,
) -> Graph:
    shows_gradients = request.options.get("gradients") or request.wants_saved_bytes
    gradients: Callable[[], Any] = partial(torch.inference_mode, False)
    if not shows_gradients:
        gradients = partial(torch.set_grad_enabled, takes_gradients and torch.is_grad_enabled())
    with gradients(), calling(target, request, simulator) as call:
        is_inference = not (shows_gradients or takes_gradients or simulator)
        wants_plain = request.observe_plain or request.options.get("profile")
        plain = PlainCall(call, request) if wants_plain and is_inference else None
        keeper = plain or call.snapshot
        recorder = Recorder(
            target.name, target.module, keeper, _probes(request, simulator), simulator
        )
        recorder.add_inputs(call.arguments)
        call.unwrap(Interpreter(recorder.stack) if interprets else None)
        if request.observe_gradient and request.options.get("gradients"):
            silence_hooks(call.modules())
        failure = None
        with plain.noticing(recorder.stack) if plain else nullcontext(), recorder.recording():
            try:
                result = call.run()
            except ExportError:
                raise
            except Exception as error:
                failure = recorder.explain(error)
        recorder.raise_own_fault()
        if failure:
            refusal = call.error(
                failure, _NO_VALUES if simulator and simulator.guesses.unanswered else ""
            )
            if request.options.get("partial"):
                refusal.graph = recorder.finish_at(failure, request.warn)
            else:
                refusal.args = (f"{refusal}\n{_TO_SEE_PART}",)
            raise refusal from failure.error
        if target.is_whole:
            recorder.add_unused_parameters(target.module)
        graph = recorder.finish(result, request.warn)
        if plain:
            plain.ended(result)
    if request.observe_plain and plain and (run := plain.run(graph)):
        request.observe_plain(graph, run)
    if plain and request.options.get("profile"):
        graph.profile = Profile(plain_microseconds=plain.microseconds())
    return graph


def _probes(request: Request, simulator: Simulator | None) -> list[Probe]:
    probes: list[Probe] = [Timer()] if request.options.get("profile") else []
    if request.observe and not request.wants_only_statistics:
        probes.append(values.Values(values.as_arrays(request.observe)))
    elif request.observe or request.options.get("find_nan"):
        probes.append(values.Values(values.record))
    if request.observe_gradient and request.options.get("gradients"):
        probes.append(OwnBackwardPass(values.statistics_of))
    elif request.options.get("gradients"):
        probes.append(Gradients(may_ask=simulator is None))
    elif request.wants_saved_bytes:
        probes.append(Gradients(is_shown=False))
    return probes
