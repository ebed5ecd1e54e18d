"""What a reader shows its observer."""

import numpy as np

from exporter.readers.reading import read_model
from exporter.readers.toolkit.reader import Request


def observed(model, inputs=None, kwargs=None, **options):
    """Return the graph, and the list of arrays and that of gradients for each value."""
    arrays, gradients = {}, {}

    def keeping(found):
        return lambda value, array: found.setdefault(value, []).append(np.array(array))

    request = Request(
        warn=lambda _: None,
        inputs=inputs,
        kwargs=kwargs,
        options={"values": True, **options},
        observe=keeping(arrays),
        observe_gradient=keeping(gradients),
    )
    return read_model(model, request), arrays, gradients


def of_op(found, op):
    """Return the arrays of every node of this type, in the order in which they were shown."""
    return [array for value, each in found.items() if value.producer.op == op for array in each]
