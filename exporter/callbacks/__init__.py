"""Log a model's graph from training, without example inputs.

`log_next_call` is for hand-written loops. Each trainer has a `GraphCallback` in its own module:
`exporter.callbacks.lightning`, `exporter.callbacks.transformers` and `exporter.callbacks.keras`.
"""

from exporter.callbacks.next_call import log_next_call

__all__ = ["log_next_call"]
