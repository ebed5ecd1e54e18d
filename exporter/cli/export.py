"""`tbexport export`."""

from __future__ import annotations

import os
import posixpath
import shlex
from collections import Counter
from contextlib import ExitStack
from pathlib import PurePath
from typing import Annotated

import typer

from exporter.api.exporting import export_to_tensorboard
from exporter.cli import cuts, models
from exporter.cli.code import code_reference
from exporter.cli.serve import serve_logdir
from exporter.cli.terminal import say, working
from exporter.errors import ModelRunError
from exporter.writers.files import missing_folders, remove_folders, remove_quietly


def export(
    model: Annotated[list[str], typer.Argument(metavar="MODEL...", help=models.MODEL_HELP)],
    logdir: Annotated[
        str, typer.Option(help="Where to write. Several models become several runs in it.")
    ] = "runs",
    name: Annotated[
        str | None, typer.Option(help="Keep the run's other graphs, and list this one under Tag.")
    ] = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Run the model and record time and memory.")
    ] = False,
    image: Annotated[
        bool, typer.Option("--image", help="Also log a drawing, for the Images tab.")
    ] = False,
    serve: Annotated[
        bool, typer.Option("--serve", help="Then start TensorBoard on localhost.")
    ] = False,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="For --serve. By default, the first free from 6006."),
    ] = None,
    inputs: models.Inputs = None,
    format: models.Format = None,
    options: models.Options = None,
    strict: models.Strict = False,
    feeds: cuts.Feeds = None,
    fetches: cuts.Fetches = None,
    targets: cuts.Targets = None,
    scope: cuts.Scope = None,
    around: cuts.Around = None,
    hops: cuts.Hops = 2,
) -> None:
    """Write models' graphs for TensorBoard."""
    flags = models.ReadFlags(inputs, format, options, strict)
    cut = cuts.CutFlags(feeds, fetches, targets, scope, around, hops)
    runs = [posixpath.join(logdir, run) for run in _run_names(model)] if model[1:] else [logdir]
    measure = {"profile": True} if profile else {}
    graphs = []
    # Read them all before writing any, so that a bad one leaves nothing behind.
    for argument, run in zip(model, runs, strict=True):
        try:
            graphs.append(cut.apply(models.read_argument(argument, flags, **measure)))
        except ModelRunError as error:
            if error.graph is not None:
                export_to_tensorboard(error.graph, run, name=name)
                say(f"Exported {argument} to {run}, up to its failure")
            raise
    with ExitStack() as undo:
        for graph, run in zip(graphs, runs, strict=True):
            undo.callback(remove_folders, missing_folders(run))
            with working(f"Writing {len(graph.nodes):,} nodes to {run}"):
                written = export_to_tensorboard(graph, run, name=name, image=image, strict=strict)
            undo.callback(remove_quietly, written)
        undo.pop_all()
    for argument, run in zip(model, runs, strict=True):
        say(f"Exported {argument} to {run}")
    if serve:
        serve_logdir(logdir, port)
    else:
        say(f"See it with: tensorboard --logdir {shlex.quote(logdir)}")


def _run_names(arguments: list[str]) -> list[str]:
    """Name each run by the first of its candidates that no other model has."""
    candidates = [_candidates(argument) for argument in arguments]
    counts = Counter(name.casefold() for names in candidates for name in set(names))
    return [
        next((name for name in names if counts[name.casefold()] == 1), f"{names[0]}-{number}")
        for number, names in enumerate(candidates, 1)
    ]


def _candidates(argument: str) -> list[str]:
    if reference := code_reference(argument):
        return [reference.name, f"{PurePath(reference.module).name}.{reference.name}"]
    path = PurePath(os.path.abspath(argument))
    names = [path.stem, path.name, f"{path.parent.name}-{path.stem}"]
    return [name.strip(".") or "model" for name in names]
