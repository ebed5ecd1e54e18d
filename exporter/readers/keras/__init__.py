"""Keras: live models of Keras 2 and, on any backend, Keras 3; files of Keras 1, 2 and 3."""

from exporter.readers.keras.files.containers import container_of
from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.reader import FileReader, ObjectReader, lazy

READERS = (
    FileReader(
        format="keras",
        recognises=lambda file: container_of(file) is not None,
        read=lazy("exporter.readers.keras.files.reader:read_file"),
        weights=lazy("exporter.readers.keras.files.weight_values:of_file"),
        description="a Keras model",
        takes_inputs=True,
        extensions=(".keras", ".h5", ".hdf5", ".json"),
    ),
    ObjectReader(
        format="keras",
        recognises=lambda model, _: (
            is_instance(model, "keras", "Layer") or is_instance(model, "tf_keras", "Layer")
        ),
        read=lazy("exporter.readers.keras.live.convert:read"),
        options=("values",),
        priority=10,
    ),
)
