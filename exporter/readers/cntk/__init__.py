"""CNTK v2 model files, read without CNTK."""

from exporter.readers.support.reader import FileReader, lazy

READERS = (
    FileReader(
        format="cntk",
        recognises=lazy("exporter.readers.cntk.container:recognises"),
        read=lazy("exporter.readers.cntk.reader:read"),
        extensions=(".model", ".dnn", ".cmf", ".cntk"),
    ),
)
