"""Loads our own protobuf schemas, compiled from `protos/` by `scripts/compile_schemas.py`."""

from __future__ import annotations

from functools import cache
from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SCHEMA_FILE = "schema.binpb"


@cache
def message_class(package: str, full_name: str) -> Any:
    """Return a message class from the schema shipped in a reader's package."""
    return class_of(_pool(package).FindMessageTypeByName(full_name))


def class_of(descriptor: Any) -> Any:
    """Return the class of a message that was declared at run time."""
    factory: Any = message_factory
    if hasattr(factory, "GetMessageClass"):
        return factory.GetMessageClass(descriptor)
    return factory.MessageFactory(descriptor.file.pool).GetPrototype(descriptor)  # Before 4.22.


@cache
def _pool(package: str) -> descriptor_pool.DescriptorPool:
    """Use a private pool: in the default one our messages would clash with a framework's own."""
    pool = descriptor_pool.DescriptorPool()
    compiled = files(package).joinpath(SCHEMA_FILE).read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        pool.Add(file)
    return pool
