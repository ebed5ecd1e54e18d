"""Our own logs, which hold the graph as it was read. See `docs/internals/stored-format.md`."""

from exporter.readers.toolkit.reader import FileReader, lazy

_read = lazy(f"{__name__}.reading:read_log")

READERS = (
    FileReader(
        format="tbexport",
        recognises=lazy(f"{__name__}.logs:is_ours"),
        read=_read,
        options=("graph",),
        priority=20,
    ),
    FileReader(
        format="tbexport",
        recognises=lazy(f"{__name__}.logs:has_runs_below"),
        read=_read,
        options=("graph",),
        priority=-1,  # A model's own directory can have logs somewhere inside it.
    ),
)
