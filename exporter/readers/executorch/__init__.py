"""ExecuTorch programs (`.pte`), which are read without PyTorch."""

from exporter.readers.toolkit.reader import FileReader, lazy

READERS = (
    FileReader(
        format="executorch",
        description="an ExecuTorch program",
        add_work=lazy(f"{__name__}.ops:add_work"),
        recognises=lambda file: file.data[4:8] == b"ET12",
        read=lazy(f"{__name__}.reader:read"),
        extensions=(".pte",),
        options=("method",),
    ),
)
