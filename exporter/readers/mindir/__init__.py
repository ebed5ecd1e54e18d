"""MindSpore's MindIR files, read without MindSpore."""

from exporter.readers.support.reader import FileReader, lazy

READERS = (
    FileReader(
        format="mindir",
        recognises=lazy("exporter.readers.mindir.container:recognises"),
        read=lazy("exporter.readers.mindir.reader:read"),
        extensions=(".mindir",),
    ),
)
