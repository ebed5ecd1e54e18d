"""How much input we accept. Each limit is far above the models that people bring."""

from dataclasses import dataclass

from exporter.errors import LimitError

_MIB = 1 << 20


@dataclass(frozen=True, slots=True)
class Limit:
    """The most that we accept of one thing."""

    most: int
    unit: str
    remedy: str

    def check(self, amount: int, subject: str = "The model") -> None:
        """Refuse an amount that is past the limit."""
        if amount > self.most:
            raise LimitError(
                f"{subject} is past the limit of {self.most:,} {self.unit}. {self.remedy}"
            )


_EXPORT_A_PART = "Export one part of the model at a time."

NODES = Limit(2_000_000, "nodes, counting a function once for each call", _EXPORT_A_PART)
NESTING = Limit(200, "levels of scopes, bodies or calls", _EXPORT_A_PART)
PROTOBUF_NESTING = Limit(
    100, "levels of messages that protobuf parses (about 32 nested bodies)", _EXPORT_A_PART
)
FILE_BYTES = Limit(64 * 1024 * _MIB, "bytes in one file", "Save the weights apart from the graph.")
TEXT_BYTES = Limit(1024 * _MIB, "bytes of text", "Save the model in a binary format, or in parts.")
UNPACKED_BYTES = Limit(
    256 * _MIB, "bytes of graph unpacked from an archive", "Check that it is a model file."
)
