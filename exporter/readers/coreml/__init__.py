"""Core ML models and packages, read without Core ML."""

from exporter.readers.toolkit.reader import FileReader, lazy

READERS = (
    FileReader(
        format="coreml",
        description="a Core ML model",
        recognises=lazy(f"{__name__}.container:recognises"),
        read=lazy(f"{__name__}.convert:read"),
        add_work=lazy(f"{__name__}.ops:TABLE.add_work"),
        takes_inputs=True,
        extensions=(".mlmodel", ".mlpackage"),
        options=("signature",),
    ),
)
