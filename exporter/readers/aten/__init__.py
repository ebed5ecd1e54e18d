"""What all of PyTorch's formats share: its ops, views and packed weights. This needs no PyTorch."""

from exporter.readers.toolkit.reader import lazy

add_work = lazy(f"{__name__}.ops.table:add_work")
