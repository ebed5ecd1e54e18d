"""`tbexport export`."""

from __future__ import annotations

import os
import posixpath
import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import PurePath

import click

from exporter.api.export import export_to_tensorboard
from exporter.cli import cuts, models
from exporter.cli.code import code_reference
from exporter.cli.flags import Command
from exporter.cli.results import say_where_to_click
from exporter.cli.serve import serve_logdir
from exporter.cli.terminal import say, working
from exporter.files import missing_folders, remove_folders, remove_quietly


@click.command(cls=Command, epilog=models.MODEL_HELP)
@click.argument("model", nargs=-1, required=True)
@click.option(
    "--logdir",
    default="runs",
    show_default=True,
    help="Where to write. Several models become several runs in it.",
)
@click.option("--name", help="Keep the run's other graphs, and list this one under Tag.")
@click.option("--image", is_flag=True, help="Also log a drawing, for the Images tab.")
@click.option("--serve", is_flag=True, help="Then start TensorBoard on localhost.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="For --serve. By default, the first free from 6006.",
)
@models.overlay_flag
@models.all_flags
@cuts.cut_flags
def export(
    model: Sequence[str],
    logdir: str,
    name: str | None,
    image: bool,
    serve: bool,
    port: int | None,
    overlay: str | None,
    flags: models.ReadFlags,
    cut: cuts.CutFlags,
) -> None:
    """Write models' graphs for TensorBoard."""
    runs = [posixpath.join(logdir, run) for run in _run_names(model)] if model[1:] else [logdir]
    graphs = []
    # Read them all before writing any, so that a bad one leaves nothing behind.
    for argument, run in zip(model, runs, strict=True):
        graph, failure = models.read_argument(argument, flags)
        if failure:
            export_to_tensorboard(graph, run, name=name)
            say(f"Exported {argument} to {run}, up to its failure")
            say_where_to_click([graph])
            raise failure
        graphs.append(cut.apply(graph, flags.dims))
    with ExitStack() as undo:
        for graph, run in zip(graphs, runs, strict=True):
            undo.callback(remove_folders, missing_folders(run))
            with working(f"Writing {len(graph.nodes):,} nodes to {run}"):
                written = export_to_tensorboard(
                    graph,
                    run,
                    name=name,
                    image=image,
                    overlay=overlay,
                    dims=flags.dims,
                    strict=flags.strict,
                )
            undo.callback(remove_quietly, written)
        undo.pop_all()
    for argument, run in zip(model, runs, strict=True):
        say(f"Exported {argument} to {run}")
    say_where_to_click(graphs)
    if serve:
        serve_logdir(logdir, port)
    else:
        say(f"See it with: tensorboard --logdir {shlex.quote(logdir)}")


def _run_names(arguments: Sequence[str]) -> list[str]:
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
