"""The limit on nesting, for parsers that recurse."""

from collections.abc import Iterator
from contextlib import contextmanager

from exporter import limits


@contextmanager
def limited_nesting() -> Iterator[None]:
    """Name the limit when input nests so deeply that a recursive parser runs out of stack."""
    try:
        yield
    except RecursionError:
        limits.NESTING.check(limits.NESTING.most + 1)
