"""JAX: functions, jaxprs, and the modules of Flax (Linen and NNX) and Equinox."""

from exporter.readers.jax.recognition import recognises
from exporter.readers.support.reader import ObjectReader, lazy

READERS = (
    ObjectReader(
        format="jax", recognises=recognises, read=lazy("exporter.readers.jax.reader:read_model")
    ),
)
