"""Adds the nodes for ops, and works out their types at once, because the code may test them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import reduce

from exporter import limits
from exporter.ir import Attr, DTypeAttr, GraphBuilder, Node, Scope, Tensor, Value
from exporter.ir.tensors import PREVIEW_ELEMENTS
from exporter.ops import UNKNOWN, Op, Split, Unstack
from exporter.readers.aten import packed
from exporter.readers.aten.aliasing import VIEW_WRITE
from exporter.readers.aten.ops.table import TABLE
from exporter.readers.aten.vocabulary import RESHAPES_IN_PLACE, VIEWS, op_type, words
from exporter.readers.torchscript.archive import Archive
from exporter.readers.torchscript.pickles import DTYPES, StoredTensor
from exporter.readers.torchscript.state import UNSET, Item, State
from exporter.readers.torchscript.types import SCALARS, Type, merged, named, overload
from exporter.readers.torchscript.views import Views
from exporter.readers.torchscript.weights import Weights

DTYPE_CODES = tuple(DTYPES.values())
_CONSTRUCTORS = {list: "ListConstruct", tuple: "TupleConstruct", dict: "DictConstruct"}
_BOOKKEEPING = {*_CONSTRUCTORS.values(), VIEW_WRITE, *words("ListUnpack getitem NumToTensor")}
_ALIASES = VIEWS | words("reshape flatten data")
_MOST_OUTPUTS = 256
"""A longer list of tensors is one value."""


class Emitter:
    """Builds the graph of one method. Until it is finished, scopes in bodies are absolute too."""

    def __init__(self, archive: Archive) -> None:
        self.builder = GraphBuilder()
        """That of the graph in which the code now runs."""
        self.state, self.weights = State(), Weights(archive, self.builder)
        self.scope: Scope = ()
        self.module = ""
        """The class of the module that now runs."""
        self.is_sized = False
        self.incidental: set[Node] = set()
        """The nodes that do no work on tensors. They are dropped unless something reads them."""
        self.working_nodes = 0
        self.dead_ends: set[Node] = set()
        self._types: dict[Value, Type] = {}
        self._views, self._main = Views(), self.builder
        self.steps = 0
        self.loop_start: int | None = None
        """The steps before the outermost loop that is being read."""

    def step(self, count: int = 1) -> None:
        """Count work, of which calls, loops and shared containers could make no end."""
        self.steps += count
        limits.NODES.check(self.steps // 10)

    @contextmanager
    def inside(self, builder: GraphBuilder) -> Iterator[None]:
        """Add the nodes to another graph for a while."""
        outer, self.builder = self.builder, builder
        try:
            yield
        finally:
            self.builder = outer

    def type_of(self, item: Item) -> Type:
        """Return what is known of any item."""
        self.step()
        match item := self.state.current(item):
            case Value():
                return self._types.get(item) or Type("Tensor", TABLE.declared_type(item))
            case StoredTensor():
                return Type("Tensor", Tensor(item.dtype, item.shape))
            case list() | tuple():
                types = [self.type_of(each) for each in item]
                each = reduce(merged, types) if types else Type("")
                is_flat = not each.is_list and (isinstance(item, list) or each.name == "int")
                name = "Tensor" if each.name == "None" else each.name
                return (
                    Type(f"{name}[]", each.tensor, len(item)) if is_flat else Type("any", UNKNOWN)
                )
            case None:
                return Type("None")
            case bool() | int() | float() | str():
                name = type(item).__name__
                return Type(name, Tensor(SCALARS[name], (), (item,)))
        return Type("number" if isinstance(item, complex) else "any", UNKNOWN)

    def typed(self, value: Value, known: Type) -> Value:
        """Say what is known of a new value."""
        value.dtype, value.shape = known.shown()
        self._types[value] = known
        return value

    def value_of(self, item: Item) -> Value:
        """Return the value for an item, with a node to make it if it has none."""
        self.step()
        item = self._up_to_date(self._handle(item))
        if isinstance(item, Value):
            return item
        known = self.type_of(item)
        if isinstance(item, list | tuple | dict):
            items = list(item.values() if isinstance(item, dict) else item)
            if len(items) > PREVIEW_ELEMENTS or not all(type(x) in (int, float) for x in items):
                parts = {f"items_{at}": each for at, each in enumerate(items) if each is not None}
                return self.simple(_CONSTRUCTORS[type(item)], parts, known)
            tensor = Tensor(known.shown()[0], (len(items),), tuple(items))
        else:
            tensor = known.tensor or UNKNOWN
        name = "None" if item is None else "uninitialized" if item is UNSET else ""
        value = self.builder.constant(name, tensor, self.scope)
        self.incidental.add(value.producer)
        return self.typed(self.state.new(value), known)

    def node(self, op: str, operands: Mapping[str, Item], attrs: Mapping[str, Attr] = {}) -> Node:
        """Add an op that has no outputs yet."""
        self.step(10)
        inputs = [self.value_of(each) for each in operands.values()]
        attrs = {**attrs, "module": self.module} if self.module else attrs
        node = self.builder.node(op, "", self.scope, inputs, attrs=attrs)
        node.input_names = tuple(operands)
        return node

    def output(self, node: Node, known: Type) -> Value:
        """Give a node one more output."""
        return self.typed(self.state.new(node.add_output()), known)

    def simple(self, op: str, operands: Mapping[str, Item], known: Type) -> Value:
        """Add an op of Python's own, whose one result the caller knows."""
        node = self.node(op, operands)
        self.incidental.add(node)
        return self.output(node, known)

    def call(
        self, name: str, args: Sequence[Item], kwargs: Mapping[str, Item], count: int | None = None
    ) -> Item:
        """Add a call of one of PyTorch's ops. `count` is how many results the code unpacks."""
        op = op_type(name)
        signature = overload(op, tuple(self.type_of(each).name for each in args), tuple(kwargs))
        names = [each.name for each in signature.arguments] if signature else ["input"]
        names += [f"arg{index}" for index in range(len(names), len(args))]
        arguments = dict(zip(names, args, strict=False)) | dict(kwargs)
        node = self._add(op, arguments)
        results = signature.results if signature else ("Tensor",) * (count or 1)
        parts = self._count_parts(node, count) if results == ("Tensor[]",) else None
        values = self._add_outputs(node, results if parts is None else ("Tensor",) * parts)
        first = self._handle(args[0]) if args else None
        written = self._handle(kwargs.get("out", first if op.endswith("_") else None))
        if isinstance(written, Value) and len(values) == 1:
            self.incidental.discard(node)
            self.write(written, values[0], moves_elements=op not in RESHAPES_IN_PLACE)
            return written
        if op in _ALIASES and isinstance(first, Value):
            self._views.add(values, first, op, node.attrs)
        items = [self._number_in(each) for each in values]
        if parts is not None:
            return self.state.new(items)
        return items[0] if len(items) == 1 else tuple(items) or None

    def write(self, target: Value, value: Value, moves_elements: bool = True) -> None:
        """Say that a tensor now holds a value, and so changes all that it is a view of."""
        self.state.set(self.state.slot(target), value)
        if moves_elements:
            self._views.wrote(target)
        while moves_elements and (base := self._views.bases.get(target)):
            known = Type("Tensor", Tensor(*self.type_of(base).shown()))
            joined = self.simple(VIEW_WRITE, {"input": base, "written": value}, known)
            self.state.set(self.state.slot(base), joined)
            target = base

    def _up_to_date(self, item: Item) -> Item:
        """Return an item as it is now. A view also gets what was written through others."""
        views, state = self._views, self.state
        if isinstance(item, Value) and item in views.bases and views.is_stale(item):
            stale, whole = state.current(item), state.current(views.chain(item)[0])
            node = self.builder.node(VIEW_WRITE, "", self.scope, [stale, whole])
            node.input_names = ("input", "written")
            self.incidental.add(node)
            known = Type("Tensor", Tensor(*self.type_of(stale).shown()))
            state.set(state.slot(item), self.output(node, known))
            if self.builder is self._main:  # A branch may be taken back.
                views.catch_up(item)
        return state.current(item)

    def _handle(self, item: Item) -> Item:
        return self.weights.value(item, self.scope) if isinstance(item, StoredTensor) else item

    def _add(self, op: str, arguments: Mapping[str, Item]) -> Node:
        """Add a node with its arguments in the form that `ops/arguments.py` describes."""
        operands: dict[str, Item] = {}
        attrs: dict[str, Attr] = {}
        packs: dict[str, list[packed.Packed]] = {}
        for name, given in arguments.items():
            item = self._up_to_date(given)
            items = item if isinstance(item, list | tuple) else [item]
            values = [each for each in items if isinstance(each, Value | StoredTensor)]
            if item is None or name == "out":
                continue
            if opened := list(filter(None, map(self.weights.packed, items))):
                packs[name] = opened
                continue
            for at, each in enumerate(values):
                operands[f"{name}_{at}" if len(values) > 1 else name] = each
            is_tensors = values and all(self.type_of(each).name == "Tensor" for each in items)
            if not (is_tensors or isinstance(item, Value)):
                attrs[name] = self._attr(name, item)
        node = self.node(op, operands, attrs)
        for name, opened in packs.items():
            self._add_packed(node, name, opened)
        return node

    def _add_packed(self, node: Node, argument: str, packs: list[packed.Packed]) -> None:
        def add(index: int, name: str) -> Value:
            return self.weights.packed_value(packs[index].weights[name], (*self.scope, name))

        packed.add_operands(node, argument, packs, add)

    def _attr(self, name: str, item: Item) -> Attr:
        self.step()
        match item := self.state.current(item):
            case int() if name.endswith("dtype"):
                return DTypeAttr(
                    DTYPE_CODES[item] if 0 <= item < len(DTYPES) else f"unknown({item})"
                )
            case None | int() | float() | complex() | str():
                return item
            case list() | tuple():
                return tuple(self._attr("", each) for each in item)
        return "tensor" if self.type_of(item).name == "Tensor" else "?"

    def _known(self, value: Value) -> Tensor:
        known = self.type_of(value)
        return UNKNOWN if known.is_list else known.tensor or UNKNOWN

    def _count_parts(self, node: Node, unpacked: int | None) -> int | None:
        kind, op, count = TABLE.kind_of(node), Op(node, TABLE, self._known), None
        with suppress(ValueError):
            if isinstance(kind, Split):
                count = len(op.sizes(kind.sizes))
            elif isinstance(kind, Unstack):
                count = op.whole([op.shape(0)[op.whole(kind.axis)]])
            elif kind.shapes:
                count = len(kind.shapes(op))
        return unpacked or (count if count is not None and count <= _MOST_OUTPUTS else None)

    def _add_outputs(self, node: Node, results: Sequence[str]) -> list[Value]:
        values = [self.state.new(node.add_output()) for _ in results]
        operands = [self.type_of(each) for each in node.inputs]
        kind, op = TABLE.categorise(node), Op(node, TABLE, self._known)
        is_plain = not any(each.is_list for each in operands)
        inferred = kind.infer(op) if is_plain else [UNKNOWN] * len(values)
        for value, name, tensor in zip(values, results, inferred, strict=True):
            known = named(name)
            if name == "Tensor" or (name == "Tensor[]" and isinstance(kind, Unstack)):
                known = Type(name, tensor)
            elif name in SCALARS and tensor.shape == ():
                known = Type(name, Tensor(SCALARS[name], (), tensor.values))
            self.typed(value, known)
        if isinstance(kind, Unstack) and results == ("Tensor[]",):
            with suppress(ValueError):
                length = op.shape(0)[op.whole(kind.axis)]
                self.typed(values[0], self.type_of(values[0])._replace(length=length))
        self._classify(node, results, operands)
        return values

    def _classify(self, node: Node, results: Sequence[str], operands: list[Type]) -> None:
        makes_tensors = any(each.startswith(("Tensor", "any")) for each in results)
        sources = [each.producer for each in node.inputs if each]
        are_scalars = all(each.tensor and each.tensor.shape == () for each in operands)
        # Tracing does its arithmetic on sizes with tensors.
        is_size = (
            are_scalars
            and all(each.shape == () for each in node.outputs)
            and any(each in self.incidental for each in sources)
        )
        if node.op in _BOOKKEEPING or (results and (is_size or not makes_tensors)):
            self.incidental.add(node)
            return
        self.working_nodes += 1
        outputs = [each.shape for each in node.outputs]
        has_sizes = all(
            each.shape is not None and None not in each.shape for each in node.inputs if each
        )
        if set(outputs) == {None} and has_sizes:
            self.dead_ends.add(node)

    def _number_in(self, value: Value) -> Item:
        """Return the number that a value of one of Python's types is known to be, or the value."""
        match self.type_of(value):
            case Type("int" | "float" | "bool" as name, Tensor(_, _, (int() | float() as number,))):
                return {"int": int, "float": float, "bool": bool}[name](number)
        return value
