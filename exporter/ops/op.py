"""One use of an op, as the rules see it, and the ways in which a table gives a setting.

A rule raises `ValueError`, with the reason, where a node does not fit it or too little is known.
Any other error is a fault in the rule, and nothing catches it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from exporter.ir import Dim, Formula, Node, Tensor, Value
from exporter.ir.tensors import HIGHEST_RANK, MOST_FOLLOWED

T = TypeVar("T")

Sizes: TypeAlias = tuple[Dim, ...]
"""A shape whose rank is known."""

Operand: TypeAlias = int | str
"""A position among a node's inputs, or the name of a port."""

Setting: TypeAlias = T | Callable[["Op"], Any]
"""A value that is the same for all nodes of a type, or a function that finds it for one node."""

UNKNOWN = Tensor(None, None)
_REQUIRED: Any = object()


class Lookup(Protocol):
    """What a rule can ask its table about other nodes. `Table` says what each gives."""

    key: Callable[[Node], str]

    def kind_of(self, node: Node) -> Any: ...  # noqa: D102
    def source_of(self, value: Value, through: Any = None) -> Value: ...  # noqa: D102
    def declared_type(self, value: Value) -> Tensor: ...  # noqa: D102


class _Entries(tuple[Any, ...]):
    """A shape or a list from a file, which may be shorter than a rule needs."""

    __slots__ = ()

    def __getitem__(self, at: Any) -> Any:
        if type(at) is slice:
            return _Entries(tuple.__getitem__(self, at))
        if not -len(self) <= at < len(self):
            raise ValueError(f"{list(self)[:HIGHEST_RANK]} has no entry {at}")
        return tuple.__getitem__(self, at)


class Op:
    """A node, with what is known of its operands. Its methods check what they return."""

    __slots__ = ("known", "node", "results", "table")

    def __init__(
        self, node: Node, table: Lookup, known: Callable[[Value], Tensor] | None = None
    ) -> None:
        self.node, self.table = node, table
        self.known = known or table.declared_type
        """Gives what is known of any value, such as one in a body."""
        self.results: Sequence[Sequence[Tensor]] = ()
        """What each of the node's bodies returns."""

    def as_if(self, shape: Sequence[Dim], operand: Setting[Operand] = 0) -> Op:
        """Return the same node, as if one operand had another shape."""
        value = self.node.inputs[self.position(operand)]
        other = Tensor(self.tensor(operand).dtype, tuple(shape))
        return Op(self.node, self.table, lambda x: other if x is value else self.known(x))

    def position(self, operand: Setting[Operand]) -> int:
        """Return an operand's place among the node's inputs."""
        count = len(self.node.inputs)
        if type(operand) is int and 0 <= operand < count:
            return operand
        found = self.get(operand)
        if isinstance(found, str) and found in self.node.input_names:
            return self.node.input_names.index(found)
        if isinstance(found, int) and -count <= found < count:
            return found % count
        raise ValueError(f"it has no operand {found!r}")

    def has(self, operand: Setting[Operand] | None) -> bool:
        """Tell whether an optional operand is given."""
        try:
            return operand is not None and self.node.inputs[self.position(operand)] is not None
        except ValueError:
            return False

    def given(self) -> list[int]:
        """Return the positions of all operands that are not omitted."""
        return [position for position, value in enumerate(self.node.inputs) if value]

    def tensor(self, operand: Setting[Operand]) -> Tensor:
        """Return what is known of an operand. Its `values` may hold symbols and `None`."""
        value = self.node.inputs[self.position(operand)]
        return UNKNOWN if value is None else self.known(value)

    def shape(self, operand: Setting[Operand]) -> Sizes:
        """Return an operand's shape, whose rank must be known."""
        return _Entries(known(self.tensor(operand).shape))

    def output_shape(self, port: int = 0) -> Sizes:
        """Return the shape that the format states for an output, whose rank must be known."""
        return _Entries(known(_Entries(self.node.outputs)[port].shape))

    def value(self, operand: Setting[Operand]) -> Value:
        """Return an operand that must be given, for a rule that asks where it comes from."""
        return known(self.node.inputs[self.position(operand)])

    def rank(self, operand: Setting[Operand] | None) -> int | None:
        """Return the number of an operand's axes, if it is given and that is known."""
        shape = self.tensor(operand).shape if operand is not None and self.has(operand) else None
        return None if shape is None else len(shape)

    def values(self, operand: Setting[Operand]) -> tuple[Any, ...]:
        """Return the elements of a small operand. Each that is not known is `None`."""
        tensor = self.tensor(operand)
        match tensor.values, tensor.shape:
            case None, ():
                return _Entries([None])
            case None, (int(length),) if length <= 2 * HIGHEST_RANK:
                return _Entries([None] * length)
        return _Entries(known(tensor.values))

    def formula_name(self, operand: Setting[Operand]) -> Formula:
        """Return what a formula calls an operand."""
        return f"in{self.position(operand)}"

    def get(self, setting: Setting[Any]) -> Any:
        """Return a setting's value for this node, unchecked."""
        return setting(self) if callable(setting) else setting

    def listed(self, setting: Setting[Any]) -> tuple[Any, ...]:
        """Return a setting as a list, of which a single value is the only entry."""
        found = known(self.get(setting))
        if isinstance(found, Tensor):
            found = known(found.values)
        if isinstance(found, range) and found[MOST_FOLLOWED:]:
            raise ValueError("a list is too long")
        return _Entries(found if isinstance(found, tuple | list | range) else (found,))

    def sizes(self, setting: Setting[Any]) -> Sizes:
        """Return a list of whole numbers, of which some may be symbolic or unknown."""
        found = self.listed(setting)
        if not all(each is None or isinstance(each, int | str) for each in found):
            raise ValueError("a size is not a whole number")
        return _Entries(int(each) if isinstance(each, bool) else each for each in found)

    def size(self, setting: Setting[Any]) -> Dim:
        """Return a whole number that may be symbolic or unknown."""
        (only,) = self.sizes(setting)
        return only

    def wholes(self, setting: Setting[Any]) -> tuple[int, ...]:
        """Return a list of whole numbers."""
        found = self.listed(setting)
        if not all(isinstance(each, int) for each in found):
            raise ValueError("a setting is not a whole number")
        return _Entries(map(int, found))

    def whole(self, setting: Setting[Any]) -> int:
        """Return a whole number."""
        if type(found := self.get(setting)) is not int:
            (found,) = self.wholes(found)
        return int(found)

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
        return [self.axis(axis, rank) for axis in self.wholes(setting)]

    def axis(self, setting: Setting[Any], rank: int) -> int:
        """Return one axis, from 0."""
        if not -rank <= (axis := self.whole(setting)) < rank:
            raise ValueError(f"there is no axis {axis} among {rank}")
        return axis % rank


def attr(name: str, default: Any = _REQUIRED) -> Callable[[Op], Any]:
    """Return the setting that is a node's attribute. The default may be a setting itself."""

    def find(op: Op) -> Any:
        if name not in op.node.attrs and default is _REQUIRED:
            raise ValueError(f"it has no attribute {name!r}")
        return op.node.attrs[name] if name in op.node.attrs else op.get(default)

    return find


def choice(setting: Setting[Any], meanings: Mapping[Any, T]) -> Callable[[Op], T]:
    """Return the setting that is what another one, such as a word or a code, stands for."""

    def find(op: Op) -> T:
        if (given := op.get(setting)) not in meanings:
            raise ValueError(f"we do not know what {str(given)[:40]!r} stands for")
        return meanings[given]

    return find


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


def replaced(shape: Sizes, axis: int, *sizes: Dim) -> Sizes:
    """Return a shape with these sizes in the place of one axis, which counts from 0."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
