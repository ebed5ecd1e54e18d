"""One use of an op, as the rules see it, and the ways in which a table gives a setting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from exporter.ir import Dim, Node, Shape, Tensor, Value
from exporter.ir.work import Formula

if TYPE_CHECKING:
    from exporter.ops.table import OpTable

T = TypeVar("T")

Sizes: TypeAlias = tuple[Dim, ...]
"""A shape whose rank is known."""

Operand: TypeAlias = int | str
"""A position among a node's inputs, or the name of a port."""

Setting: TypeAlias = T | Callable[["Op"], Any]
"""A value that is the same for all nodes of a type, or a function that finds it for one node."""

MISFITS = (ArithmeticError, LookupError, ValueError)
"""What a rule raises where a node is not as its op should be, or too little is known of it."""

HIGHEST_RANK = 64
UNKNOWN = Tensor(None, None)
_REQUIRED: Any = object()


class Op:
    """A node, with what is known of its operands. Each method may raise one of `MISFITS`."""

    __slots__ = ("_known", "node", "results", "table")

    def __init__(
        self, node: Node, table: OpTable, known: Callable[[Value], Tensor] | None = None
    ) -> None:
        self.node, self.table = node, table
        self._known = known or table.stated
        self.results: Sequence[Sequence[Tensor]] = ()
        """What each of the node's bodies returns."""

    def position(self, operand: Setting[Operand]) -> int:
        """Return an operand's place among the node's inputs."""
        if type(operand) is int and 0 <= operand < len(self.node.inputs):
            return operand
        found = self.get(operand)
        if isinstance(found, str):
            return self.node.input_names.index(found)
        return range(len(self.node.inputs))[self.whole(found)]

    def has(self, operand: Setting[Operand] | None) -> bool:
        """Tell whether an optional operand is given."""
        try:
            return operand is not None and self.node.inputs[self.position(operand)] is not None
        except MISFITS:
            return False

    def given(self) -> list[int]:
        """Return the positions of all operands that are not omitted."""
        return [position for position, value in enumerate(self.node.inputs) if value]

    def tensor(self, operand: Setting[Operand]) -> Tensor:
        """Return what is known of an operand. Its `values` may hold symbols and `None`."""
        value = self.node.inputs[self.position(operand)]
        return UNKNOWN if value is None else self._known(value)

    def shape(self, operand: Setting[Operand]) -> Sizes:
        """Return an operand's shape, whose rank must be known."""
        return known(self.tensor(operand).shape)

    def rank(self, operand: Setting[Operand] | None) -> int | None:
        """Return the number of an operand's axes, if it is given and that is known."""
        shape = self.tensor(operand).shape if operand is not None and self.has(operand) else None
        return None if shape is None else len(shape)

    def values(self, operand: Setting[Operand]) -> tuple[Any, ...]:
        """Return the elements of a small operand. Each that is not known is `None`."""
        tensor = self.tensor(operand)
        match tensor.values, tensor.shape:
            case None, ():
                return (None,)
            case None, (int(length),) if length <= 2 * HIGHEST_RANK:
                return (None,) * length
        return known(tensor.values)

    def term(self, operand: Setting[Operand]) -> Formula:
        """Return what a formula calls an operand."""
        return f"in{self.position(operand)}"

    def get(self, setting: Setting[Any]) -> Any:
        """Return a setting's value for this node, unchecked."""
        return setting(self) if callable(setting) else setting

    def listed(self, setting: Setting[Any]) -> tuple[Any, ...]:
        """Return a setting as a list, of which a single value is the only entry."""
        found = known(self.get(setting))
        if isinstance(found, Tensor):
            return known(found.values)
        return tuple(found) if isinstance(found, tuple | list | range) else (found,)

    def sizes(self, setting: Setting[Any]) -> Sizes:
        """Return a list of whole numbers, of which some may be symbolic or unknown."""
        found = self.listed(setting)
        if not all(each is None or isinstance(each, int | str) for each in found):
            raise ValueError("a size is not a whole number")
        return tuple(int(each) if isinstance(each, bool) else each for each in found)

    def size(self, setting: Setting[Any]) -> Dim:
        """Return a whole number that may be symbolic or unknown."""
        (only,) = self.sizes(setting)
        return only

    def wholes(self, setting: Setting[Any]) -> tuple[int, ...]:
        """Return a list of whole numbers."""
        found = self.listed(setting)
        if not all(isinstance(each, int) for each in found):
            raise ValueError("a setting is not a whole number")
        return tuple(map(int, found))

    def whole(self, setting: Setting[Any]) -> int:
        """Return a whole number."""
        (only,) = self.wholes(setting)
        return only

    def flag(self, setting: Setting[Any]) -> bool:
        """Return a setting that is on or off."""
        return bool(self.whole(setting))

    def text(self, setting: Setting[Any]) -> str:
        """Return a setting that is a word."""
        found = self.get(setting)
        if not isinstance(found, str | bytes):
            raise ValueError("a setting is not text")
        return found if isinstance(found, str) else found.decode()

    def axes(self, setting: Setting[Any], rank: int) -> list[int]:
        """Return a list of axes, with those that count from the end made positive."""
        return [range(rank)[axis] for axis in self.wholes(setting)]

    def axis(self, setting: Setting[Any], rank: int) -> int:
        """Return one axis, from 0."""
        return range(rank)[self.whole(setting)]


def attr(name: str, default: Any = _REQUIRED) -> Callable[[Op], Any]:
    """Return the setting that is a node's attribute. The default may be a setting itself."""
    if default is _REQUIRED:
        return lambda op: op.node.attrs[name]
    return lambda op: op.node.attrs[name] if name in op.node.attrs else op.get(default)


def operand(which: Operand, default: Any = _REQUIRED) -> Callable[[Op], Any]:
    """Return the setting that is the elements of an operand, or the default if that is omitted."""
    return lambda op: op.values(which) if default is _REQUIRED or op.has(which) else op.get(default)


def shape_like(which: Operand) -> Callable[[Op], Sizes]:
    """Return the setting that is the shape of an operand."""
    return lambda op: op.shape(which)


def dtype_like(which: Operand) -> Callable[[Op], str | None]:
    """Return the setting that is the dtype of an operand."""
    return lambda op: op.tensor(which).dtype


def known(value: T | None) -> T:
    """Return what a rule cannot do without."""
    if value is None:
        raise ValueError("too little is known")
    return value


def per_axis(given: Sequence[T], rank: int) -> list[T]:
    """Return a setting that is given either once or for each axis."""
    if len(given) not in (1, rank):
        raise ValueError("a setting does not fit the number of axes")
    return list(given) if len(given) == rank else list(given) * rank


def replaced(shape: Sizes, axis: int, *sizes: Dim) -> Shape:
    """Return a shape with these sizes in the place of one axis, which counts from 0."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
