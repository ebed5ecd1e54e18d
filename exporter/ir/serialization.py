"""A graph as compressed JSON, and back. `docs/internals/stored-format.md` describes the format.

Each field is one column, with an entry for every node or value, which is quick to write and packs
well. A column that holds only `None` is left out and an unknown one is ignored, so a new
optional field needs a row in `NODE_FIELDS` or `VALUE_FIELDS`, and no new version.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, asdict, fields
from functools import lru_cache
from itertools import chain, count, islice
from operator import attrgetter
from typing import Any, TypeVar

from exporter import limits
from exporter.errors import UnsupportedModelError
from exporter.ir.attr_json import attr_from_json, attrs_json, shape_from_json
from exporter.ir.graph import Binding, Body, Graph, Measurement, Node, Profile, Value
from exporter.ir.statistics import Statistics
from exporter.ir.validation import validate
from exporter.ir.vocabulary import BodyKind, Category, Mark, NodeKind
from exporter.ir.work import Work

VERSION = 2
"""Goes up only for a change that an earlier release would misread. All versions stay readable."""

_MARKS_OF_VERSION_2 = frozenset({Mark.DEAD, Mark.TOO_LARGE, Mark.VANISHING, Mark.DIVERGES})

PLUGIN = "tbexport"
TAG = "tbexport/graph"
"""In an event file, the summary that holds the graph. A graph's name follows after a slash."""

T = TypeVar("T")
Decoder = Callable[[Any], Any]


def _typed(*types: type) -> Decoder:
    def decode(data: Any) -> Any:
        if type(data) not in types:
            raise ValueError(f"{type(data).__name__} is in the place of {types[0].__name__}")
        return data

    return decode


def _optional(decode: Decoder) -> Decoder:
    return lambda data: None if data is None else decode(data)


def _tuple_of(decode: Decoder) -> Decoder:
    return lambda data: tuple(map(decode, _LIST(data)))


def _sizes(data: Any) -> dict[str, int]:
    return {name: _INT(size) for name, size in _OBJECT(data).items()}


def _named_number(data: Any) -> tuple[str, float]:
    name, number = _LIST(data)
    return _TEXT(name), _NUMBER(number)


def _record(kind: type, **decoders: Decoder) -> Decoder:
    """Decode a dataclass. As with columns, a field that is absent keeps its default."""
    required = {x.name for x in fields(kind) if x.default is x.default_factory is MISSING}

    def decode(data: Any) -> Any:
        if missing := required.difference(_OBJECT(data)):
            raise ValueError(f"a {kind.__name__} lacks {min(missing)!r}")
        return kind(**{key: decoders[key](data[key]) for key in decoders if key in data})

    return decode


_TEXT, _INT, _NUMBER, _FLAG = _typed(str), _typed(int), _typed(float, int), _typed(bool)
_LIST, _OBJECT = _typed(list), _typed(dict)
_TEXTS, _OPTIONAL_TEXT = _tuple_of(_TEXT), _optional(_TEXT)
_INTS, _LISTS = _tuple_of(_INT), _tuple_of(_LIST)
_BINDING = _record(Binding, operand=_optional(_INT), feedback=_optional(_INT), sliced=_FLAG)
_PROFILE = _record(
    Profile,
    **dict.fromkeys(("method", "device"), _TEXT),
    **dict.fromkeys(("elsewhere", "uncounted"), _tuple_of(_named_number)),
    steps=_INT,
    calls=_NUMBER,
    plain_microseconds=_optional(_NUMBER),
    mismatch=_OPTIONAL_TEXT,
)
_GRAPH = _record(
    Graph, name=_TEXT, format=_TEXT, native=_FLAG, dims=_sizes, is_redacted=_FLAG, profile=_PROFILE
)
_MEASUREMENT = _record(
    Measurement,
    **dict.fromkeys(("microseconds", "backward_microseconds"), _NUMBER),
    output_bytes=_INT,
    kernel=_OPTIONAL_TEXT,
)
_WORK = _record(
    Work,
    **dict.fromkeys(("macs", "uncounted", "trips", "elements"), _OPTIONAL_TEXT),
    stores=_optional(NodeKind),
    resizes=_FLAG,
    hidden_weights=_OPTIONAL_TEXT,
)
_STATISTICS = _record(
    Statistics,
    **dict.fromkeys(("minimum", "maximum", "mean", "std"), _NUMBER),
    **dict.fromkeys(("elements", "zeros", "nans", "infinities", "minus_infinities"), _INT),
    histogram=_tuple_of(_INT),
)

NODE_FIELDS: Mapping[str, Decoder] = {
    "op": _TEXT,
    "name": _TEXT,
    "kind": NodeKind,
    "category": Category,
    "input_names": _TEXTS,
    "device": _OPTIONAL_TEXT,
    "original_name": _OPTIONAL_TEXT,
    "source": _OPTIONAL_TEXT,
    "step": _OPTIONAL_TEXT,
    "mark": _optional(Mark),
    "measurement": _optional(_MEASUREMENT),
    "work": _optional(_WORK),
    "scope_classes": _optional(_TEXTS),
    "saved_bytes": _optional(_INT),
    "is_backward": _optional(_FLAG),
}
VALUE_FIELDS: Mapping[str, Decoder] = {
    "dtype": _OPTIONAL_TEXT,
    "shape": shape_from_json,
    "layout": _OPTIONAL_TEXT,
    "name": _OPTIONAL_TEXT,
    "port_name": _OPTIONAL_TEXT,
    "statistics": _optional(_STATISTICS),
    "gradient": _optional(_STATISTICS),
    "shares": _optional(_INT),
}
"""The fields that are plain data, each with what checks its JSON and makes the field from it."""

_as_dict = lru_cache(maxsize=4096)(asdict)  # Many nodes have the same work.
_encode = json.JSONEncoder(separators=(",", ":"), default=_as_dict, check_circular=False).encode


def serialize(graph: Graph) -> bytes:
    """Return a graph with its bodies. Nothing is lost but the ends of very long attributes."""
    packer = zlib.compressobj(level=1)
    # The lowest version that holds the graph, so that earlier releases can open it.
    version = 1 if _MARKS_OF_VERSION_2.isdisjoint(_column(graph.walk(), "mark")) else 2
    packed = [packer.compress(f'{{"version":{version}'.encode())]
    packed += (packer.compress(f',"{key}":{text}'.encode()) for key, text in _members(graph))
    return b"".join([*packed, packer.compress(b"}"), packer.flush()])


def _members(graph: Graph) -> Iterator[tuple[str, str]]:
    graphs = _numbered(graph.graphs())
    nodes = list(chain.from_iterable(each.nodes for each in graphs))
    values = list(chain.from_iterable(_column(nodes, "outputs")))
    scopes = _numbered(dict.fromkeys(_column(nodes, "scope")))
    controlled = {index: node for index, node in enumerate(nodes) if node.control_inputs}
    numbers = _numbered(nodes) if controlled else {}
    structure = {
        "graphs": [
            {"name": each.name, "format": each.format, "native": each.native, "nodes": size}
            | ({"dims": each.dims} if each.dims else {})
            | ({"is_redacted": True} if each.is_redacted else {})
            | ({"profile": each.profile} if each.profile else {})
            for each, size in zip(graphs, map(len, _column(graphs, "nodes")), strict=True)
        ],
        "scopes": list(scopes),
        "node.scope": list(map(scopes.get, _column(nodes, "scope"))),
        "node.outputs": list(map(len, _column(nodes, "outputs"))),
        "node.inputs": list(map(len, _column(nodes, "inputs"))),
        "operands": list(map(_numbered(values).get, chain.from_iterable(_column(nodes, "inputs")))),
        "controls": [
            (index, [numbers[producer] for producer in node.control_inputs])
            for index, node in controlled.items()
        ],
        "bodies": [
            (index, body.kind, graphs[body.graph], body.bindings, body.label)
            for index, node in enumerate(nodes)
            for body in node.bodies
        ],
    }
    yield from zip(structure, map(_encode, structure.values()), strict=True)
    yield "node.attrs", f"[{','.join(map(attrs_json, _column(nodes, 'attrs')))}]"
    yield from _plain_columns("node", nodes, NODE_FIELDS)
    yield from _plain_columns("value", values, VALUE_FIELDS)


def _plain_columns(
    prefix: str, items: Sequence[object], names: Iterable[str]
) -> Iterator[tuple[str, str]]:
    for field in names:
        column = _column(items, field)
        if field == "shape" or column.count(None) < len(column):  # The shapes count the values.
            yield f"{prefix}.{field}", _encode(column)


def _column(items: Iterable[object], field: str) -> list[Any]:
    return list(map(attrgetter(field), items))


def _numbered(items: Iterable[T]) -> dict[T, int]:
    return dict(zip(items, count()))


def deserialize(data: bytes) -> Graph:
    """Return the graph that `serialize` wrote. Damage raises `ValueError` or `ExportError`."""
    try:
        document = _OBJECT(json.loads(_unpack(data)))
        if _INT(document["version"]) > VERSION:
            raise UnsupportedModelError(
                f"The graph is stored in version {document['version']} of our format, and this "
                f"release reads up to version {VERSION}. Upgrade tbexport."
            )
        graph = _graph(document)
        validate(graph)
    except (zlib.error, LookupError, OverflowError, RecursionError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from error
    return graph


def _unpack(data: bytes) -> bytes:
    unpacker = zlib.decompressobj()
    text = unpacker.decompress(data, limits.TEXT_BYTES.most + 1)
    limits.TEXT_BYTES.check(len(text), "The stored graph")
    if not unpacker.eof:
        raise ValueError("the compressed graph is cut short")
    return text


def _graph(document: dict[str, Any]) -> Graph:
    limits.NODES.check(len(_LIST(document["node.scope"])))
    scopes = _tuple_of(_TEXTS)(document["scopes"])
    limits.NESTING.check(max(map(len, scopes), default=0))
    nodes = [Node("", "", _at(scopes, index)) for index in document["node.scope"]]
    for node, attrs in zip(nodes, _LIST(document["node.attrs"]), strict=True):
        node.attrs = {key: attr_from_json(attr) for key, attr in _OBJECT(attrs).items()}
    _fill("node", nodes, NODE_FIELDS, document)
    _connect(nodes, document)
    graphs: list[Graph] = list(map(_GRAPH, _LIST(document["graphs"])))
    sizes = (_INT(each["nodes"]) for each in document["graphs"])
    for graph, members in zip(graphs, _split(nodes, sizes), strict=True):
        graph.nodes = members
    for caller, kind, index, bindings, label in _LISTS(document["bodies"]):
        details = _tuple_of(_BINDING)(bindings), _OPTIONAL_TEXT(label)
        _at(nodes, caller).bodies += (Body(BodyKind(kind), _at(graphs, index), *details),)
    return _at(graphs, 0)


def _connect(nodes: list[Node], document: dict[str, Any]) -> None:
    if sum(map(abs, _INTS(document["node.outputs"]))) != len(_LIST(document["value.shape"])):
        raise ValueError("the values are not as many as the nodes say")
    for node, outputs in zip(nodes, document["node.outputs"], strict=True):
        node.outputs = [Value(node, port) for port in range(outputs)]
    values = list(chain.from_iterable(_column(nodes, "outputs")))
    _fill("value", values, VALUE_FIELDS, document)
    operands = [None if at is None else _at(values, at) for at in _LIST(document["operands"])]
    for node, inputs in zip(nodes, _split(operands, _INTS(document["node.inputs"])), strict=True):
        node.inputs = inputs
    for index, producers in _LISTS(document["controls"]):
        _at(nodes, index).control_inputs = tuple(_at(nodes, each) for each in _LIST(producers))


def _fill(
    prefix: str, items: Sequence[object], decoders: Mapping[str, Decoder], document: dict[str, Any]
) -> None:
    for field, decode in decoders.items():
        if (column := document.get(f"{prefix}.{field}")) is not None:
            for item, data in zip(items, _LIST(column), strict=True):
                setattr(item, field, decode(data))


def _split(items: list[T], sizes: Iterable[int]) -> list[list[T]]:
    counts, remaining = list(sizes), iter(items)
    if sum(counts) != len(items):
        raise ValueError("a list is not as long as its counts say")
    return [list(islice(remaining, size)) for size in counts]


def _at(items: Sequence[T], index: object) -> T:
    if type(index) is not int or index < 0:
        raise ValueError("an index is not a whole number from 0")
    return items[index]
