"""Programs made by `torch.export`, read from their JSON form. Only `live` needs PyTorch."""

from exporter.readers.aten import add_work
from exporter.readers.pt2 import archive
from exporter.readers.toolkit.reader import FileReader

READERS = (
    FileReader(
        format="pt2",
        add_work=add_work,
        recognises=archive.recognises,
        read=archive.read,
        extensions=(".pt2",),
    ),
)
