"""MindSpore's MindIR files, read without MindSpore."""

from exporter.readers.toolkit.reader import FileReader, lazy

_add_work = lazy(f"{__name__}.ops:add_work")

READERS = (
    FileReader(
        format="mindir",
        description="a MindIR model",
        add_work=_add_work,
        recognises=lazy("exporter.readers.mindir.container:recognises"),
        read=lazy("exporter.readers.mindir.reader:read"),
        extensions=(".mindir",),
    ),
)
