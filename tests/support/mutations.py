"""Damages a file in seeded ways."""

import contextlib
import random

import exporter
from tests.support.graphs import read_quietly


def read_mutants(path, format, count=300):
    """Read truncated and altered copies. Each must give a valid graph or an `ExportError`."""
    original, choose = path.read_bytes(), random.Random(0)
    for number in range(count):
        data = bytearray(original)
        if number % 10:
            for _ in range(choose.randint(1, 2)):
                data[choose.randrange(len(data))] = choose.choice(original)
        else:
            del data[choose.randrange(len(data)) :]
        path.write_bytes(data)
        with contextlib.suppress(exporter.ExportError):
            read_quietly(path, format=format)
