"""Exports every `transformers` architecture that runs from a shrunken config, and checks each.

    python -m scripts.sweep [MODEL_TYPE...]
    python -m scripts.sweep --checkpoints

A model passes if its log keeps the dashboard's rules, by ../shared/tools/check_logdir.py, and its
graph has every path that autograd has. Exits 1 if fewer than 98% pass. Needs Linux.
"""

import argparse
import functools
import multiprocessing
import resource
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import huggingface_hub
import torch
import transformers

import exporter
from exporter.ir import validate
from scripts import shrunken
from tests.readers.pytorch.oracle import judge
from tests.support.needs import shared_module

TARGET = 0.98
MOST_BYTES = 6 << 30
MOST_SECONDS = 90
"""Of processor time, for each model."""

Build = Callable[[], tuple[Any, dict[str, Any] | None]]
"""Returns a model that has run by itself, with its inputs, or else a file's path and `None`."""

_IDS = torch.arange(3, 11)[None]
_CHECKPOINTS = {
    "openai-community/gpt2": ("AutoModelForCausalLM", {"input_ids": _IDS}),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", {"input_ids": _IDS, "decoder_input_ids": _IDS}),
    "microsoft/resnet-50": (
        "AutoModelForImageClassification",
        {"pixel_values": torch.ones(1, 3, 224, 224)},
    ),
    "openai/whisper-tiny": (
        "AutoModelForSpeechSeq2Seq",
        {"input_features": torch.ones(1, 80, 3000), "decoder_input_ids": _IDS},
    ),
}
_KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


def _checkpoints() -> dict[str, Build]:
    def load(repository: str) -> tuple[Any, dict[str, Any]]:
        loader, inputs = _CHECKPOINTS[repository]
        return getattr(transformers, loader).from_pretrained(repository), inputs

    builds: dict[str, Build] = {name: functools.partial(load, name) for name in _CHECKPOINTS}
    builds[_KOKORO] = lambda: (huggingface_hub.hf_hub_download(_KOKORO, "onnx/model.onnx"), None)
    return builds


def _architectures(kinds: list[str]) -> dict[str, Build]:
    classes = shrunken.architectures()
    return {
        kind: functools.partial(shrunken.build, kind, classes[kind]) for kind in kinds or classes
    }


def _check(model: Any, inputs: dict[str, Any] | None) -> tuple[str, str]:
    """Export a model, and return the outcome and what there is to say of it."""
    checker = shared_module("tools/check_logdir.py")
    with tempfile.TemporaryDirectory() as logdir, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", exporter.ExportWarning)
        graph = exporter.read(model, kwargs=inputs)
        exporter.export_to_tensorboard(graph, logdir)
        problems = checker.problems(checker.load_graph(logdir))
    validate(graph)
    notes = [f"{len(graph.nodes)} nodes", *sorted({each.category.__name__ for each in caught})]
    if inputs is not None:
        verdict = judge(graph, model, kwargs=inputs)
        problems += [f"no path from {source} to {output}" for source, output in verdict.lost]
        notes.append(f"{verdict.checked} paths checked")
    return ("FAILED", "; ".join(problems[:3])) if problems else ("passed", ", ".join(notes))


def _work(build: Build, pipe: Connection) -> None:
    """Report the outcome so far before each stage, so that it stands if the process is killed."""
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    outcome = "skipped"
    try:
        pipe.send((outcome, "killed while it was built"))
        model, inputs = build()
        outcome = "FAILED"
        pipe.send((outcome, "killed while it was exported"))
        pipe.send(_check(model, inputs))
    except Exception as error:
        pipe.send((outcome, " ".join(f"{type(error).__name__}: {error}".split())[:300]))


def _in_own_process(build: Build) -> tuple[str, str]:
    reader, writer = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_work, args=(build, writer))
    process.start()
    process.join()
    result = reader.recv()
    while reader.poll():
        result = reader.recv()
    return result


def main() -> bool:
    """Print a line for each model and then the pass rate. Tell whether that meets the target."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", metavar="MODEL_TYPE", help="by default, all")
    parser.add_argument("--checkpoints", action="store_true", help="real ones from huggingface.co")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)  # A pool of threads does not survive a fork.
    _check(*shrunken.build("bert", "BertModel"))  # So that each process has its imports done.

    counts: Counter[str] = Counter()
    builds = _checkpoints() if arguments.checkpoints else _architectures(arguments.kinds)
    for name, build in builds.items():
        outcome, detail = _in_own_process(build)
        counts[outcome] += 1
        print(f"{outcome:8}{name}: {detail}", flush=True)
    ran = counts["passed"] + counts["FAILED"]
    rate = counts["passed"] / max(ran, 1)
    print(f"{counts['passed']} of {ran} passed ({rate:.1%}). {counts['skipped']} did not run.")
    return rate >= TARGET


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
