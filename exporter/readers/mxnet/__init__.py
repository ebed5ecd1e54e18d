"""MXNet's symbol files, old and new, read without MXNet."""

from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.json_members import has_member
from exporter.readers.toolkit.reader import FileReader, lazy


def _recognises(file: ModelFile) -> bool:
    """Look for a variable among the nodes. TVM's graphs have the same layout, but its own op."""
    return (
        has_member(file, "op", '"null"')
        and has_member(file, "nodes", r"\[")
        and not has_member(file, "op", '"tvm_op"')
    )


READERS = (
    FileReader(
        format="mxnet",
        description="an MXNet symbol",
        recognises=_recognises,
        read=lazy(f"{__name__}.convert:read"),
        add_work=lazy(f"{__name__}.ops:TABLE.add_work"),
        takes_inputs=True,
        extensions=("-symbol.json",),
    ),
)
