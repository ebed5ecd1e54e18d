"""JAX: functions, jaxprs, and the modules of Flax (Linen and NNX) and Equinox."""

from exporter.readers.jax.recognition import recognises
from exporter.readers.toolkit.reader import ObjectReader, lazy

READERS = (
    ObjectReader(
        format="jax",
        add_work=lazy("exporter.readers.jax.ops:TABLE.add_work"),
        recognises=recognises,
        read=lazy("exporter.readers.jax.reader:read_model"),
        options=("values", "gradients"),
    ),
)
