"""Parses HLO text, as XLA prints it before and after compiling."""

from __future__ import annotations

import re
from itertools import pairwise

from exporter.errors import MalformedError
from exporter.ir import Attr, Tensor
from exporter.readers.hlo import syntax
from exporter.readers.hlo.literals import constant, dtype_named
from exporter.readers.hlo.program import UNKNOWN, Block, Instruction, Module, Region, Type, Variable
from exporter.readers.hlo.syntax import Group, Item, Items, at, group, spelled, split, word
from exporter.readers.toolkit.files import ModelFile

_TOKEN = re.compile(
    rf"//[^\r\n]*|/\*.*?(?:\*/|\Z)|({syntax.STRING}|<=|->|%?(?:[\w.+?]|-(?!>))++|\S)", re.DOTALL
)
_CALLEES = (
    *("condition", "body", "true_computation", "false_computation", "branch_computations"),
    *("to_apply", "calls", "select", "scatter", "called_computations"),
)
"""The attributes that name computations, in the order of an instruction's regions."""
_WINDOW = {
    "size": "window_dimensions",
    "stride": "window_strides",
    "pad": "padding",
    "lhs_dilate": "lhs_dilation",
    "rhs_dilate": "rhs_dilation",
    "rhs_reversal": "window_reversal",
}
_TRIP_COUNT = re.compile(r'"known_trip_count":\s*\{\s*(?:"n":\s*"?(\d{1,18}))?')
_CONTRACTED = re.compile(r'"(lhs_contracting_dimensions)":\s*\[([^\[\]]*)\]')
_TABLES = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")


def parse_hlo(file: ModelFile) -> Module:
    """Return a module. If no computation is marked as the entry, the last one is."""
    items = syntax.parse_brackets(file, _TOKEN, "([{")
    module = Module(word(items, 1) if word(items, 0) == "HloModule" else "")
    frames = _frame_sources(items)
    name, is_entry, last = "", False, ""
    for index, item in enumerate(items):
        if item == "ENTRY":
            is_entry = True
        elif item == "->" and group(items, index - 1, "(") is not None:
            name = word(items, index - 2)
        elif isinstance(item, Group) and _is_computation(item) and at(items, index - 1) != "=":
            last = _name(name or word(items, index - 1))
            module.functions[last] = _computation(item, frames)
            module.entry = last if is_entry else module.entry
            name, is_entry = "", False
    # XLA prints the entry last, and marks it. So a dump without one was cut short.
    lacks_entry = not module.entry and "entry_computation_layout" in items
    if is_entry or lacks_entry or (word(items, 0) == "HloModule" and not last):
        raise MalformedError("it has no ENTRY computation")
    for region in module.functions.values():
        for callee in (each for line in region.blocks[0].instructions for each in line.regions):
            if isinstance(callee, str) and callee not in module.functions:
                raise MalformedError(f"nothing defines {callee!r}")
    module.entry = module.entry or last
    return module


def _name(token: str) -> str:
    return token.removeprefix("%")


def _is_computation(items: Group) -> bool:
    has_call = any(isinstance(each, Group) and each.bracket == "(" for each in items)
    return items.bracket == "{" and has_call and at(items, 1 + (at(items, 0) == "ROOT")) == "="


def _frame_sources(items: Items) -> dict[str, str]:
    """Return the file and line of each stack frame, from the tables before the computations."""
    tables: dict[str, dict[str, Item]] = {name: {} for name in _TABLES}
    table: dict[str, Item] = {}
    for key, entry in pairwise(items):
        if isinstance(key, str) and key.isdigit():
            table.setdefault(key, entry)
        elif isinstance(key, str):
            table = tables.get(key, table)
    sources = {}
    for key, frame in tables["StackFrames"].items():
        place = _fields(tables["FileLocations"].get(_fields(frame).get("file_location_id", ""), ""))
        filename = tables["FileNames"].get(place.get("file_name_id", ""))
        if isinstance(filename, str):
            sources[key] = f"{syntax.unquoted(filename)}:{place.get('line', 0)}"
    return sources


def _fields(item: Item) -> dict[str, str]:
    """Return the pairs in `{size=3x3 stride=2x2}`."""
    items = item if isinstance(item, Group) else []
    signs = (index for index, each in enumerate(items) if each == "=")
    return {word(items, index - 1): syntax.unquoted(word(items, index + 1)) for index in signs}


def _computation(items: Items, frames: dict[str, str]) -> Region:
    starts = [
        index - 1 - (at(items, index - 2) == "ROOT")
        for index, item in enumerate(items)
        if item == "=" and at(items, index - 2) != ","
    ]
    block, parameters = Block(), {}
    for start, end in pairwise([*starts, len(items)]):
        is_root = items[start] == "ROOT"
        instruction = _instruction(items[start + is_root : end], frames)
        (result,) = instruction.results
        if instruction.op == "parameter":
            result.label = instruction.path
            parameters[instruction.attrs["number"]] = result
        else:
            block.instructions.append(instruction)
        if is_root or (end == len(items) and block.results is None):
            block.results = [result.name]
    if parameters.keys() != set(range(len(parameters))):
        raise MalformedError("the parameters of a computation are not numbered from 0")
    block.arguments = [parameters[number] for number in range(len(parameters))]
    return Region([block])


def _instruction(items: Items, frames: dict[str, str]) -> Instruction:
    """Parse `name = shape opcode(operands), key=value, ...`."""
    head, *settings = split(items) or [[]]
    name, op, arguments = _name(word(head, 0)), word(head, len(head) - 2), head[-1:]
    operands = group(arguments, 0, "(")
    if not name or not op[:1].isalpha() or operands is None or len(head) < 4:
        raise MalformedError(f"{spelled(head)[:80]!r} is not an instruction")
    type = _type(head[2:-2])
    instruction = Instruction(op, results=[Variable(name, type)], name=name)
    if op == "parameter":
        instruction.attrs["number"] = _value(operands)
    elif op == "constant":
        if isinstance(type, Tensor):
            words = [each for each in syntax.tokens(operands) if each != ","]
            instruction.attrs["value"] = constant(type, words)
            instruction.is_splat = len(set(words)) == 1 and words[0] != syntax.ELIDED
    else:  # An operand's shape may stand before its name.
        instruction.operands = [_name(word(each, len(each) - 1)) for each in split(operands)]
    given = {word(entry, 0): entry[2:] for entry in settings if entry[2:]}
    for key in _CALLEES:
        instruction.regions += _callees(given.pop(key, []), frames)
    for key, value in given.items():
        _add_setting(instruction, key, value, frames)
    return instruction


def _callees(items: Items, frames: dict[str, str]) -> list[Region | str]:
    if (inline := group(items, 0, "{")) and _is_computation(inline):
        return [_computation(inline, frames)]
    return [_name(each) for each in syntax.tokens(items) if each != ","]


def _add_setting(instruction: Instruction, key: str, value: Items, frames: dict[str, str]) -> None:
    attrs = instruction.attrs
    if key == "metadata":
        fields = _fields(value[0])
        instruction.path = fields.get("op_name", "")
        instruction.source = frames.get(fields.get("stack_frame_id", ""))
        if fields.get("source_file"):
            instruction.source = f"{fields['source_file']}:{fields.get('source_line', 0)}"
    elif key == "control-predecessors":
        instruction.after = [_name(each) for each in syntax.tokens(value) if each != ","]
    elif key == "window":
        attrs |= {_WINDOW.get(k, k): _per_axis(v) for k, v in _fields(value[0]).items()}
    elif key == "padding":
        attrs[key] = _per_axis(spelled(value))
    elif key == "backend_config":
        text = syntax.unquoted(spelled(value))
        attrs[key] = syntax.shortened(text)
        if trips := _TRIP_COUNT.search(text):
            attrs["trip_count"] = int(trips[1] or 0)
        if axes := _CONTRACTED.search(text):
            attrs[axes[1]] = tuple(map(syntax.scalar, re.findall(r"\d+", axes[2])))
    else:
        attrs[key] = _value(value)


def _per_axis(text: str) -> Attr:
    """Read `3x3`, or `0_1x0_1` for several numbers on each axis."""
    axes = (tuple(map(syntax.scalar, each.split("_"))) for each in text.split("x"))
    return tuple(each if each[1:] else each[0] for each in axes)


def _value(items: Items) -> Attr:
    match items:
        case [str(text)] if text.startswith('"'):
            return syntax.shortened(syntax.unquoted(text))
        case [Group() as listed] if "=" not in listed:
            return tuple(map(_value, split(listed)))
    return syntax.scalar(spelled(items))


def _type(items: Items) -> Type:
    """Read `f32[2,<=3]{1,0}` or a tuple of such. A size with only a bound is unknown."""
    if (members := group(items, 0, "(")) is not None:
        return tuple(map(_type, split(members)))
    if (sizes := group(items, 1, "[")) is None:
        return UNKNOWN
    shape = tuple(syntax.size(spelled(each)) for each in split(sizes))
    return Tensor(dtype_named(word(items, 0)), shape)
