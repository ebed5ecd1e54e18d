"""Follows the statements and expressions of TorchScript's code."""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from exporter.errors import MalformedError
from exporter.ir import Value
from exporter.readers.aten.vocabulary import repeated
from exporter.readers.torchscript import builtins, control
from exporter.readers.torchscript.archive import Archive, Class
from exporter.readers.torchscript.emitter import Emitter
from exporter.readers.torchscript.pickles import Instance, Name, is_key
from exporter.readers.torchscript.state import UNSET, Item, Module, RaisesError
from exporter.readers.torchscript.types import declared, named

_GLOBALS: dict[str, Item] = {
    **{name: Name(name) for name in ("torch", "ops", "__torch__", "CONSTANTS")},
    "inf": math.inf,
    "nan": math.nan,
}
_CONVERSIONS = {"int": "Int", "float": "Float", "bool": "Bool", "number": "ScalarImplicit"}
_FUNCTIONS = {**_CONVERSIONS, "str": "str", "complex": "Complex", "print": "Print"}


@dataclass(frozen=True, slots=True)
class _Method:
    owner: Module | Instance
    definition: ast.FunctionDef


class Interpreter:
    """Runs functions on what is known of their arguments."""

    def __init__(self, archive: Archive, emitter: Emitter) -> None:
        self._archive, self._emitter, self._state = archive, emitter, emitter.state
        self._variables = Instance("variables")

    def call(
        self, function: ast.FunctionDef, args: Sequence[Item], kwargs: Mapping[str, Item] = {}
    ) -> Item:
        """Return what a function gives."""
        names = [each.arg for each in function.args.args]
        defaults = dict(zip(names[::-1], function.args.defaults[::-1], strict=False))
        given = dict(zip(names, args, strict=False)) | dict(kwargs)
        given |= {name: self.evaluate(defaults[name]) for name in defaults.keys() - given.keys()}
        outer, self._variables = self._variables, self._state.new(Instance("variables", given))
        try:
            return self._block(function.body)
        finally:
            self._variables = outer

    def _call_method(
        self, method: _Method, args: Sequence[Item], kwargs: Mapping[str, Item]
    ) -> Item:
        """Run a method, in the scope of this call of its module."""
        emitter, owner = self._emitter, method.owner
        if not isinstance(owner, Module) or owner.scope == emitter.scope or not owner.scope:
            return self.call(method.definition, [owner, *args], kwargs)
        slot = self._state.slot(self._state.calls, owner.scope)
        number = 1 if (earlier := self._state.get(slot)) is UNSET else earlier + 1
        outer, before = (emitter.scope, emitter.module), emitter.working_nodes
        emitter.scope = repeated(owner.scope, number)
        emitter.module = self._archive.class_of(owner.instance).name
        try:
            return self.call(
                method.definition, [Module(owner.instance, emitter.scope), *args], kwargs
            )
        finally:
            emitter.scope, emitter.module = outer
            if emitter.working_nodes > before:
                self._state.set(slot, number)

    def _block(self, statements: Sequence[ast.stmt]) -> Item:
        """Run statements. Saved code returns only at the end of a function."""
        for statement in statements:
            self._emitter.step()
            match statement:
                case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    count = len(target.elts) if isinstance(target, ast.Tuple) else None
                    self._assign(target, self.evaluate(value, count))
                case ast.Expr(value):
                    self.evaluate(value)
                case ast.Return(ast.expr() as value):
                    return self.evaluate(value)
                case ast.If(test, body, otherwise):
                    self._branch(self.evaluate(test), body, otherwise)
                case ast.For(target, ast.Call(ast.Name("range"), [stop]), body):
                    trip = partial(self._trip, statement, target)
                    control.Loop(self._emitter, trip, self.evaluate(stop)).add()
                case ast.While(test, body):
                    trip = partial(self._trip, statement, None)
                    control.Loop(self._emitter, trip, test=partial(self.evaluate, test)).add()
                case ast.With(_, body):
                    self._block(body)
                case ast.FunctionDef(name):
                    self._state.set(self._state.slot(self._variables, name), statement)
                case ast.Pass():
                    pass
                case _:
                    raise _unknown(statement)
        return None

    def _branch(self, test: Item, body: list[ast.stmt], otherwise: list[ast.stmt]) -> None:
        if isinstance(test, Value):
            blocks = partial(self._block, body), partial(self._block, otherwise)
            control.branch(self._emitter, test, *blocks)
        else:
            self._block(body if test else otherwise)

    def _trip(self, loop: ast.For | ast.While, counter: ast.expr | None, number: Item) -> None:
        """Run a loop's body once. Its own variables do not outlive that."""
        if not hasattr(loop, "assigned"):
            names = (each for each in ast.walk(loop) if isinstance(each, ast.Name))
            vars(loop)["assigned"] = {each.id for each in names if isinstance(each.ctx, ast.Store)}
        slots = [self._state.slot(self._variables, name) for name in vars(loop)["assigned"]]
        own = [slot for slot in slots if self._state.get(slot) is UNSET]
        if counter:
            self._assign(counter, number)
        self._block(loop.body)
        self._state.adopt(dict.fromkeys(own, UNSET))

    def _assign(self, target: ast.expr, item: Item) -> None:
        match target:
            case ast.Name(name):
                self._state.set(self._state.slot(self._variables, name), item)
            case ast.Attribute(owner, name):
                self._set_attribute(self.evaluate(owner), name, item)
            case ast.Tuple(targets):
                for each, part in zip(targets, self._unpacked(item, len(targets)), strict=True):
                    self._assign(each, part)
            case _:
                raise _unknown(target)

    def _unpacked(self, item: Item, count: int) -> Sequence[Item]:
        emitter, item = self._emitter, self._state.current(item)
        if item is UNSET:
            return [UNSET] * count
        if isinstance(item, tuple | list):
            if len(item) != count:
                raise RaisesError(f"{len(item)} values cannot be unpacked as {count}")
            return item
        whole = emitter.type_of(item)
        node = emitter.node("ListUnpack" if whole.is_list else "TupleUnpack", {"input": item})
        emitter.incidental.add(node)
        return [emitter.output(node, builtins.element_of(whole)) for _ in range(count)]

    def _set_attribute(self, owner: Item, name: str, item: Item) -> None:
        instance = owner.instance if isinstance(owner, Module) else owner
        if isinstance(item, Value) and owner is not instance:
            self._emitter.node("SetAttr", {"value": item}, {"name": name})
        if isinstance(instance, Instance):
            self._state.set(self._state.slot(instance, name), item)

    def evaluate(self, expression: ast.expr, count: int | None = None) -> Item:
        """Return an expression's item. `count` is into how many the code unpacks it."""
        match expression:
            case ast.Name(name):
                item = self._state.get(self._state.slot(self._variables, name))
                return _GLOBALS.get(name, UNSET) if item is UNSET else item
            case ast.Constant(None | int() | float() | complex() | str() as literal):
                return literal
            case ast.Attribute(owner, name):
                return self._attribute(self.evaluate(owner), name)
            case ast.Call():
                return self._evaluate_call(expression, count)
            case ast.Tuple(parts):
                return tuple(map(self.evaluate, parts))
            case ast.List(parts):
                return self._state.new(list(map(self.evaluate, parts)))
            case ast.Dict(keys, parts):
                return self._dictionary([self.evaluate(each) for each in keys if each], parts)
            case ast.Subscript(whole, index):
                return self._apply("__getitem__", self.evaluate(whole), self.evaluate(index))
            case ast.UnaryOp(ast.USub(), operand):
                return self._apply("neg", self.evaluate(operand))
            case ast.BinOp(
                left, ast.Add() | ast.Sub() as sign, ast.Constant(complex() as imaginary)
            ):
                if isinstance(real := self.evaluate(left), float):
                    return real + imaginary if isinstance(sign, ast.Add) else real - imaginary
        raise _unknown(expression)

    def _apply(self, op: str, *args: Item) -> Item:
        return builtins.apply(self._emitter, op, args, {}, None)

    def _dictionary(self, keys: list[Item], parts: Sequence[ast.expr]) -> Item:
        items = list(map(self.evaluate, parts))
        if all(map(is_key, keys)):
            return self._state.new(dict(zip(keys, items, strict=False)))
        operands = {f"items_{at}": each for at, each in enumerate(keys + items)}
        return self._emitter.simple("DictConstruct", operands, named("any"))

    def _attribute(self, owner: Item, name: str) -> Item:
        match owner:
            case Name("CONSTANTS") if name in self._archive.constants:
                return self._archive.constants[name]
            case Name(path) if path != "CONSTANTS":
                found = self._archive.definition(path) if path.startswith("__torch__.") else None
                if isinstance(found, Class) and (name in found.methods or name in found.constants):
                    return found.methods.get(name) or self.evaluate(found.constants[name])
                return Name(f"{path}.{name}")
            case Module(instance, _) | (Instance() as instance):
                item = self._state.get(self._state.slot(instance, name))
                defined = self._archive.class_of(instance)
                if isinstance(item, Instance) and self._archive.class_of(item).is_module:
                    scope = owner.scope if isinstance(owner, Module) else self._emitter.scope
                    return Module(item, (*scope, name))
                if item is UNSET and name in defined.methods:
                    return _Method(owner, defined.methods[name])
                if item is UNSET and name in defined.constants:
                    return self.evaluate(defined.constants[name])
                return item
            case Value():
                node = self._emitter.node("GetAttr", {"input": owner}, {"name": name})
                return self._emitter.output(node, named("any"))
        raise MalformedError(f"the code reads {name!r} of what has no such attribute")

    def _evaluate_call(self, call: ast.Call, count: int | None) -> Item:
        match call.func, call.args:
            case ast.Name("annotate" | "unchecked_cast"), [annotation, inner]:
                return self._annotated(annotation, inner)
            case ast.Name("uninitialized"), _:
                return UNSET
            case ast.Name("isinstance"), [inner, annotation]:
                return self._is_instance(self.evaluate(inner), annotation)
            case ast.Name("getattr"), [owner, ast.Constant(str(name))]:
                return self._attribute(self.evaluate(owner), name)
            case ast.Name("setattr"), [owner, ast.Constant(str(name)), inner]:
                self._set_attribute(self.evaluate(owner), name, self.evaluate(inner))
                return None
            case ast.Name("fork" | "awaitable"), [inner]:
                if isinstance(forked := self.evaluate(inner), ast.FunctionDef):
                    return self._block(forked.body)
        return self._call_function(call, count)

    def _call_function(self, call: ast.Call, count: int | None) -> Item:
        args = [self.evaluate(each) for each in call.args]
        kwargs = {each.arg: self.evaluate(each.value) for each in call.keywords if each.arg}
        match call.func:
            case ast.Name(name) if name in _FUNCTIONS:
                return builtins.apply(self._emitter, _FUNCTIONS[name], args, kwargs, count)
            case ast.Attribute(inner, name):
                owner = self.evaluate(inner)
                function = UNSET if isinstance(owner, Value) else self._attribute(owner, name)
                if function is UNSET:  # A method of a C++ class, or of an object that a run picks.
                    op = "tolist" if name == "tolist" else f"method::{name}"
                    return self._emitter.call(op, [owner, *args], kwargs, count)
            case _:
                function = self.evaluate(call.func)
        match function:
            case _Method():
                return self._call_method(function, args, kwargs)
            case ast.FunctionDef():
                return self.call(function, args, kwargs)
            case Name(path):
                return self._call_name(path, args, kwargs, count)
        raise _unknown(call)

    def _call_name(
        self, path: str, args: list[Item], kwargs: dict[str, Item], count: int | None
    ) -> Item:
        match path.split("."):
            case ["torch", op] | ["ops", "aten" | "prim", op]:
                return builtins.apply(self._emitter, op, args, kwargs, count)
            case ["ops", library, op]:
                return builtins.apply(self._emitter, f"{library}::{op}", args, kwargs, count)
            case [*parts, "__new__"]:
                return self._state.new(Instance(".".join(parts)))
        match self._archive.definition(path):
            case ast.FunctionDef() as function:
                return self.call(function, args, kwargs)
            case Class():  # A named tuple.
                return (*args, *kwargs.values())
        raise MalformedError(f"the code calls {path}, which it does not define")

    def _annotated(self, annotation: ast.expr, inner: ast.expr) -> Item:
        item, wanted = self.evaluate(inner), declared(annotation)
        known = self._emitter.type_of(item) if isinstance(item, Value) else wanted
        is_listed = isinstance(item, Value) and item.producer.op == "tolist"
        if known.name != wanted.name and (known.name == "any" or is_listed):
            return self._emitter.typed(item, wanted)
        if known.name == "Tensor" and wanted.name in _CONVERSIONS:
            return self._apply(_CONVERSIONS[wanted.name], item)
        return item

    def _is_instance(self, item: Item, annotation: ast.expr) -> Item:
        known = self._emitter.type_of(item)
        options = annotation.elts if isinstance(annotation, ast.Tuple) else [annotation]
        if isinstance(item, Value) and (known.is_optional or known.name == "any"):
            return self._emitter.simple("isinstance", {"input": item}, named("bool"))
        content = self._state.current(item)
        if isinstance(content, list | tuple | dict):
            spelled = [ast.unparse(each).lower() for each in options]
            return any(
                text.startswith(type(content).__name__)
                and (text == "list" or not content or declared(each).name in ("any", known.name))
                for text, each in zip(spelled, options, strict=True)
            )
        if isinstance(item, Instance):
            return item.class_name in map(ast.unparse, options)
        return any(
            declared(each).name == known.name or (item is None and declared(each).is_optional)
            for each in options
        )


def _unknown(code: ast.stmt | ast.expr) -> MalformedError:
    return MalformedError(f"TorchScript does not write {ast.unparse(code)[:80]!r}")
