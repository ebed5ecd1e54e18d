"""CNTK v2 model files, read without CNTK."""

from exporter.readers.toolkit.reader import FileReader, lazy

_add_work = lazy(f"{__name__}.work:add_work")

READERS = (
    FileReader(
        format="cntk",
        add_work=_add_work,
        recognises=lazy("exporter.readers.cntk.container:recognises"),
        read=lazy("exporter.readers.cntk.reader:read"),
        extensions=(".model", ".dnn", ".cmf", ".cntk"),
    ),
)
