"""Everything that we raise and warn. A message gives the cause, then the remedy."""

from typing import Any


class ExportError(Exception):
    """The root of all our errors."""


class UsageError(ExportError):
    """An argument is wrong, whatever the model."""


class ModelNotFoundError(ExportError):
    """The model's path does not exist or cannot be opened."""


class UnsupportedModelError(ExportError):
    """The file or object is not a kind of model that we read."""


class DamagedModelError(ExportError):
    """The format is known, but the content breaks its rules."""


class MalformedError(DamagedModelError):
    """What a parser raises. The message is a clause, such as `layer 'a' has no type`.

    The user gets a `DamagedModelError` that adds the file's name and the remedy.
    """


class MissingInputsError(ExportError):
    """The model must be called to be seen, and there is nothing to call it with."""


class MissingDependencyError(ExportError):
    """The job needs a package or program that is not installed."""


class UnsupportedVersionError(MissingDependencyError):
    """The installed release of a framework lacks something that the job needs."""


class ModelRunError(ExportError):
    """The user's model raised. Its exception is the `__cause__`."""

    graph: Any = None
    """The `Graph` up to the failure, if the option `partial` asked for it."""


class LimitError(ExportError):
    """The input is past one of our limits, which `docs/limits.md` lists."""


class OutputError(ExportError):
    """The result could not be written or served."""


class InternalError(ExportError):
    """A fault of ours, which is worth a report. The exception that it raised is the `__cause__`."""


class StrictError(ExportError):
    """A warning, raised because of `strict=True`."""


class ExportWarning(UserWarning):
    """The root of all our warnings."""


class UnknownShapeWarning(ExportWarning):
    """Some shapes or dtypes could not be worked out, and are shown as unknown."""


class IncompleteGraphWarning(ExportWarning):
    """A node or edge of the real model may be missing from the graph."""


class FoldedGraphWarning(ExportWarning):
    """The graph is too big to draw whole, so its deepest scopes are shown closed."""


class DataDependentWarning(ExportWarning):
    """The model branched on a tensor's value, so the graph shows only the path taken."""
