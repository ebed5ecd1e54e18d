"""CNTK v2 model files, read without CNTK."""

from exporter.readers.toolkit.reader import FileReader, lazy

READERS = (
    FileReader(
        format="cntk",
        description="a CNTK model",
        add_work=lazy(f"{__name__}.ops:add_work"),
        recognises=lazy("exporter.readers.cntk.container:recognises"),
        read=lazy("exporter.readers.cntk.reader:read"),
        extensions=(".model", ".dnn", ".cmf", ".cntk"),
    ),
)
