"""Parses MLIR text, in its generic form and in the short ones that dialects give their ops.

A short form has no grammar in common, but it has landmarks: values start with `%`, settings are
`key = value`, and types follow the last colon. So ops of dialects that we do not know are read too.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import accumulate, pairwise

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir import FunctionAttr, Tensor
from exporter.readers.hlo import syntax
from exporter.readers.hlo.mlir_attributes import Aliases, Location, is_splat, text_of
from exporter.readers.hlo.program import UNKNOWN, Block, Instruction, Module, Region, Type, Variable
from exporter.readers.hlo.short_forms import short_settings
from exporter.readers.hlo.syntax import Group, Item, Items, at, group, split, word
from exporter.readers.toolkit.files import ModelFile

_TOKEN = re.compile(
    r"//[^\r\n]*|\{-#.*?(?:#-\}|\Z)|"
    rf"(@?{syntax.STRING}|(?:tensor|dense)<[^<>]*+>|->|>=|%[\w$.-]+(?:[:#]\d+)?"
    r"|[-+]?\d[\w.]*+(?:(?<=[eE])[-+]\d+)?|[\^@#!]?[\w$.]+|\S)",
    re.DOTALL,
)
_OP_NAME = re.compile(r"[A-Za-z_][\w$]*+\.[\w$.]+|return|call|module")
_CONTINUING = ("=", ",", ":", "->", "applies")
"""What follows one of these belongs to the same op."""
_RETURNS = ("return", "yield")
_STATING_RESULTS = ("stablehlo", "mhlo", "chlo", "sdy", "arith", "math", "util", "ml_program")
"""The dialects in whose short forms the last type is that of the result."""


def parse_mlir(file: ModelFile) -> Module:
    """Return a module. Its entry is `main`, or else the first public function."""
    return _Parser(syntax.parse_brackets(file, _TOKEN, "([{<")).module


def _starts_op(items: Items, index: int) -> bool:
    name = word(items, index)
    if name.startswith('"'):
        return group(items, index + 1, "(") is not None
    return bool(_OP_NAME.fullmatch(name)) and at(items, index + 1) not in ("=", ",")


def _starts_statement(items: Items, index: int) -> bool:
    """Tell the first token of an op, of a block's label, or of an alias's definition."""
    token = word(items, index)
    if not token or at(items, index - 1) in _CONTINUING:
        return False
    if token[0] == "%":
        while at(items, index + 1) == ",":
            index += 2
        return at(items, index + 1) == "=" and _starts_op(items, index + 2)
    if token[0] == "^":
        return at(items, index + 1 + (group(items, index + 1, "(") is not None)) == ":"
    return at(items, index + 1) == "=" if token[0] in "#!" else _starts_op(items, index)


def _statements(items: Items) -> Iterator[Items]:
    starts: list[int] = []
    for index in range(len(items)):
        is_after_label = at(items, index - 1) == ":" and starts and _is_label(items, starts[-1])
        if is_after_label or _starts_statement(items, index):
            starts.append(index)
    if items and starts[:1] != [0]:
        raise MalformedError(f"{syntax.spelled(items[:6])[:80]!r} is not an operation")
    return (items[start:end] for start, end in pairwise([*starts, len(items)]))


def _is_label(items: Items, index: int) -> bool:
    return word(items, index).startswith("^")


def _is_region(item: Item) -> bool:
    if not isinstance(item, Group) or item.bracket != "{":
        return False
    return _starts_statement(item, 0) and (len(item) > 1 or word(item, 0).endswith(_RETURNS))


def _values(items: Items) -> list[str]:
    return [each.removesuffix("#0") for each in syntax.tokens(items) if each.startswith("%")]


class _Parser:
    def __init__(self, items: Items) -> None:
        self.module = Module()
        self._aliases = Aliases()
        self._public: list[str] = []
        statements = list(_statements(items))
        for statement in statements:
            if word(statement, 0)[0] in "#!":
                self._aliases.definitions[word(statement, 0)] = statement[2:]
        for statement in statements:
            self._declaration(statement)
        functions = self.module.functions
        self.module.entry = "main" if "main" in functions else [*self._public, *functions, ""][0]

    def _declaration(self, items: Items) -> None:
        """Note a function, or all those in a module."""
        kind = text_of(word(items, 0)).rpartition(".")[2]
        if kind not in ("module", "func"):
            return
        is_generic = word(items, 0).startswith('"')
        fields = {word(each, 0): each[2:] for each in _dictionary_entries(items)}
        symbol = next((each for each in items if isinstance(each, str) and each[0] == "@"), "")
        name = text_of(symbol or word(fields.get("sym_name", ()), 0))
        bodies = _generic_regions(items) if is_generic else filter(_is_region, items)
        if not isinstance(body := next(iter(bodies), None), Group) or not body:
            return
        if kind == "module":
            self.module.name = self.module.name or name
            for statement in _statements(body):
                self._declaration(statement)
            return
        arguments, results = [], split(group(fields.get("res_attrs", ()), 0, "[") or ())
        if not is_generic:
            place = items.index(symbol) if symbol else 0
            arguments = self._arguments(group(items, place + 1, "(") or ())
            results = split(group(items, place + 3, "(") or ())
        function = self._region(body, arguments)
        function.result_labels = [self._result_label(each) for each in results]
        self.module.functions.setdefault(name, function)
        if "private" not in items and fields.get("sym_visibility") != ['"private"']:
            self._public.append(name)

    def _result_label(self, items: Items) -> str:
        return str(self._aliases.dictionary(_attributes(items)).get("jax.result_info", ""))

    def _arguments(self, items: Items) -> list[Variable]:
        """Read `%name: type {attributes} loc(...), ...`."""
        found = []
        for entry in split(items):
            attrs, type = (
                self._aliases.dictionary(_attributes(entry)),
                self._aliases.type(entry[2:]),
            )
            label = str(attrs.get("jax.arg_info") or self._location(entry).path)
            found.append(Variable(word(entry, 0), type, label, "jax.const" in attrs))
        return found

    def _location(self, items: Items) -> Location:
        inside = group(items, len(items) - 1, "(") if at(items, len(items) - 2) == "loc" else None
        return self._aliases.location(inside or ())

    def _region(self, items: Items, arguments: list[Variable]) -> Region:
        blocks = [] if _is_label(items, 0) else [Block(arguments=arguments)]
        for statement in _statements(items):
            if _is_label(statement, 0):
                formals = self._arguments(group(statement, 1, "(") or ())
                blocks.append(Block(word(statement, 0), formals))
                continue
            instruction = self._instruction(statement)
            if instruction.op.rpartition(".")[2] in _RETURNS:
                blocks[-1].results = instruction.operands
            else:
                blocks[-1].instructions.append(instruction)
        return Region(blocks)

    def _instruction(self, items: Items) -> Instruction:
        start = items.index("=") + 1 if word(items, 0).startswith("%") and "=" in items else 0
        names = [name for each in _values(items[:start]) for name in _result_names(each)]
        op, location = word(items, start), self._location(items)
        rest = items[start + 1 : -2 if at(items, len(items) - 2) == "loc" else None]
        if not text_of(op):
            raise MalformedError("an operation has no name")
        instruction = Instruction("func.call" if op == "call" else text_of(op))
        instruction.path, instruction.source = location
        types = (self._generic if op.startswith('"') else self._short)(
            instruction, rest, len(names)
        )
        types = types if len(types) == len(names) else [UNKNOWN] * len(names)
        instruction.results = list(map(Variable, names, types))
        for key in ("callee", "decomposition", "called_computation"):
            if isinstance(callee := instruction.attrs.get(key), FunctionAttr):
                instruction.regions.append(callee.name)
        return instruction

    def _generic(self, instruction: Instruction, items: Items, _: int) -> list[Type]:
        """Read `(operands) [successors] <{properties}> (regions) {attributes} : type`."""
        instruction.operands = _values(items[:1])
        for entry in _dictionary_entries(items):
            instruction.attrs |= self._aliases.dictionary(entry)
            instruction.is_splat |= word(entry, 0) == "value" and is_splat(entry[2:])
        instruction.regions = [self._region(each, []) for each in _generic_regions(items)]
        labels = [each for each in group(items, 1, "[") or () if each != ","]
        sizes = instruction.attrs.get("operandSegmentSizes")
        lengths = sizes if isinstance(sizes, tuple) else (0, len(instruction.operands))
        ends = accumulate(each for each in lengths if isinstance(each, int))
        passed = (instruction.operands[start:end] for start, end in pairwise(ends))
        instruction.successors = list(zip(map(str, labels), passed, strict=False))
        return self._result_types(items)

    def _result_types(self, items: Items) -> list[Type]:
        arrows = [index for index, each in enumerate(items) if each in ("->", "to")]
        return self._aliases.types(items[arrows[-1] + 1 :]) if arrows else []

    def _short(self, instruction: Instruction, items: Items, count: int) -> list[Type]:
        items = self._take_regions(instruction, items)
        colon = max((at for at, each in enumerate(items) if each == ":"), default=len(items))
        head, types = items[:colon], items[colon + 1 :]
        instruction.operands += _values(head)
        instruction.attrs = short_settings(instruction.op, head, self._aliases)
        instruction.attrs |= self._aliases.dictionary(_attributes(items))
        literals = (at for at in range(colon) if word(head, at).startswith("dense"))
        if instruction.op.endswith("constant") and head:
            literal = items[next(literals, colon - 1) :]
            instruction.attrs = {"value": self._aliases.value(literal)}
            instruction.is_splat = is_splat(literal)
        if "init" in syntax.tokens(head):  # A reduction pairs each operand with its initial value.
            instruction.operands = instruction.operands[::2] + instruction.operands[1::2]
        for index, item in enumerate(head):
            if _is_label(head, index):
                passed = _values(group(head, index + 1, "(") or ())
                instruction.successors.append((str(item), passed))
        results = self._result_types(types if types else head)
        if not results and instruction.op.partition(".")[0] in _STATING_RESULTS:
            results = self._aliases.types(types)
            results = results if len(results) == count else results[-1:] * count
        if instruction.op in ("tensor.extract", "arith.cmpi", "arith.cmpf"):
            results = [_element_or_test(instruction.op, self._aliases.type(types))]
        if "applies" in head and results:
            applied = word(head, head.index("applies") + 1)
            instruction.regions.append(_applying(applied, results[0]))
        return results

    def _take_regions(self, instruction: Instruction, items: Items) -> list[Item]:
        """Read a short form's regions, and return the other items."""
        rest: list[Item] = []
        carried: list[str] = []
        for item in items:
            if isinstance(item, Group) and _is_region(item):
                declared: list[Variable] = []
                while not _is_label(item, 0) and _declares_arguments(at(rest, len(rest) - 1)):
                    declared[:0] = self._arguments(rest.pop())
                if at(rest, len(rest) - 1) in ("cond", "do", "reducer", "else"):
                    rest.pop()
                stated = self._aliases.types(rest[rest.index(":") + 1 :]) if ":" in rest else []
                declared += map(Variable, carried, [*stated, *[UNKNOWN] * len(carried)])
                instruction.regions.append(self._region(item, declared))
            elif isinstance(item, Group) and _values(item[:1]) and at(item, 1) == "=":
                carried += _values(item)[::2]
                instruction.operands += _values(item)[1::2]
            elif item == "=" and _values(rest[-1:]):  # A counter, as in `scf.for %i = %start`.
                carried.append(str(rest.pop()))
            else:
                rest.append(item)
        return rest


def _result_names(token: str) -> list[str]:
    """Name each result of `%0:3`. The first is `%0` alone, as it may be written."""
    name, _, count = token.partition(":")
    number = syntax.size(count or "1") or 0
    limits.NODES.check(number)
    return [f"{name}#{index}" if index else name for index in range(number)]


def _declares_arguments(item: Item) -> bool:
    return isinstance(item, Group) and bool(_values(item[:1])) and at(item, 1) == ":"


def _attributes(items: Items) -> list[Item]:
    """Return the entries of the dictionaries in braces that are no attribute's value."""
    found: list[Item] = []
    for index in range(len(items)):
        if (entries := group(items, index, "{")) and not _is_region(entries):
            found += [*entries, ","] if at(items, index - 1) != "=" else []
    return found


def _dictionary_entries(items: Items) -> list[list[Item]]:
    """Return a generic op's properties and attributes."""
    properties = (each for each in items if isinstance(each, Group) and each.bracket == "<")
    return split([*_attributes(next(properties, [])), *_attributes(items)])


def _generic_regions(items: Items) -> list[Group]:
    lists = (each for each in items if isinstance(each, Group) and group(each, 0, "{") is not None)
    found = next((each for each in lists if each.bracket == "("), Group(""))
    return [each for each in found if isinstance(each, Group)]


def _element_or_test(op: str, operand: Type) -> Type:
    if not isinstance(operand, Tensor):
        return UNKNOWN
    return Tensor(operand.dtype, ()) if op == "tensor.extract" else Tensor("bool", operand.shape)


def _applying(op: str, result: Type) -> Region:
    """Return the region that `applies stablehlo.add` is short for."""
    element = Tensor(result.dtype, ()) if isinstance(result, Tensor) else UNKNOWN
    arguments = [Variable("%lhs", element), Variable("%rhs", element)]
    applied = Instruction(op or "applies", ["%lhs", "%rhs"], [Variable("%result", element)])
    return Region([Block("", arguments, [applied], ["%result"])])
