"""From one of our event files, or a directory of them, to the graph that was exported."""

from __future__ import annotations

from exporter.errors import ModelNotFoundError, UnsupportedModelError, UsageError
from exporter.ir import Graph
from exporter.ir.serialization import deserialize
from exporter.ir.text import first_lines, name_some, printable
from exporter.readers.stored.logs import Export, exports, runs_below
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request

_RUNS_NAMED = 20


def read_log(log: ModelFile, request: Request) -> Graph:
    """Read an event file, a run, or a log directory that has one run."""
    if next(exports(log), None):
        return _graph(_chosen(log, request.options.get("graph")))
    match runs_below(log):
        case []:
            raise UnsupportedModelError(
                f"{log} holds no graph that tbexport wrote. Pass the logdir of an export."
            )
        case [location]:
            with ModelFile(location) as run:
                return read_log(run, request)
        case runs:
            listed = first_lines(runs, _RUNS_NAMED)
            raise UsageError(
                "\n    ".join(
                    [f"{log} holds {len(runs):,} runs. Pass one of them:", *map(printable, listed)]
                )
            )


def _chosen(run: ModelFile, wanted: object) -> Export:
    """Return the latest export of a name. One that is damaged may be it, so it is not skipped."""
    names: dict[str, None] = {}
    for export in exports(run):
        if wanted is None or export.name is None or export.name == wanted:
            return export
        names[export.name] = None
    raise ModelNotFoundError(
        f"{run} has no graph named {wanted!r}. Choose from {name_some(list(names))}, "
        "or leave the option out for the latest."
    )


def _graph(export: Export) -> Graph:
    try:
        if export.content is None:
            raise ValueError("its stored graph is missing or fails its checksum")
        return deserialize(export.file.data[export.content.start : export.content.end])
    except ValueError as error:
        raise export.file.damaged("a log that tbexport wrote", error) from error
