"""From a TorchScript file to the graph of one of its methods."""

from __future__ import annotations

import ast
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

from exporter.errors import MalformedError, UsageError
from exporter.ir import Graph, NodeKind, Scope, Value, validate
from exporter.ir.text import name_some
from exporter.readers.aten.boundary import add_outputs
from exporter.readers.aten.ops.table import TABLE
from exporter.readers.toolkit.archives import BROKEN_ZIP
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.shapes import described, given_examples, warn_of_gaps
from exporter.readers.torchscript import tidying
from exporter.readers.torchscript.archive import Archive
from exporter.readers.torchscript.emitter import Emitter
from exporter.readers.torchscript.interpreter import Interpreter
from exporter.readers.torchscript.pickles import StoredTensor
from exporter.readers.torchscript.state import UNSET, Item, Module, RaisesError
from exporter.readers.torchscript.types import SCALARS, Type, declared, named


def read(file: ModelFile, request: Request) -> Graph:
    """Return the graph of `forward`, or of the method that the user names."""
    try:
        members = zipfile.ZipFile(file.stream)
    except BROKEN_ZIP as error:
        raise MalformedError(f"it cannot be unpacked: {error}") from error
    with members:
        archive = Archive(file, members)
        emitter = Emitter(archive)
        _run(archive, emitter, _method(archive, file, request), request)
        emitter.weights.parameters()
    graph = emitter.builder.graph
    graph.name = archive.class_of(archive.root).name
    tidying.drop_unread(graph, emitter.incidental)
    tidying.mark_weights(graph, is_frozen="training" not in archive.root.fields)
    tidying.nest_in_bodies(graph)
    validate(graph)
    warn_of_gaps(graph, TABLE, request, has_shapes=emitter.dead_ends.__contains__)
    return graph


def _method(archive: Archive, file: ModelFile, request: Request) -> ast.FunctionDef:
    methods = archive.class_of(archive.root).methods
    public = [name for name in methods if not name.startswith("__")]
    if not public:
        raise MalformedError("its module has no methods")
    only = public[0] if len(public) == 1 else "forward"
    if (name := str(request.options.get("method", only))) not in public:
        raise UsageError(
            f"{file} has no method {name!r}. Name one with method= or --option method=NAME: "
            f"{', '.join(map(repr, public))}."
        )
    return methods[name]


def _run(archive: Archive, emitter: Emitter, method: ast.FunctionDef, request: Request) -> None:
    interpreter = Interpreter(archive, emitter)
    _restore_objects(archive, emitter, interpreter)
    emitter.weights.find()
    formals = {each.arg: each.annotation for each in method.args.args[1:]}
    optional = list(formals)[len(formals) - len(method.args.defaults) :]
    examples = given_examples(request, list(formals))
    emitter.is_sized, emitter.module = bool(examples), archive.class_of(archive.root).name
    if not examples:
        _forget_running_state(emitter)
    arguments = {
        name: _argument(emitter, (name,), annotation, examples.get(name, UNSET))
        for name, annotation in formals.items()
        if name in examples or not (examples and name in optional)
    }
    try:
        result = interpreter.call(method, [Module(archive.root, ())], arguments)
    except RaisesError as error:
        if examples:
            raise UsageError(
                f"The model refuses these inputs: {str(error)[:300] or 'it raises'}. "
                f"Check the sizes of {name_some(list(formals))}."
            ) from error
        result = None
    add_outputs(emitter.builder, list(_results(emitter, (), result)))


def _restore_objects(archive: Archive, emitter: Emitter, interpreter: Interpreter) -> None:
    """Let each object that has a `__setstate__`, as quantised modules do, fill in its fields."""
    for instance in archive.objects:
        if restore := archive.class_of(instance).methods.get("__setstate__"):
            state, changes = instance.state, dict[Any, Item]()
            instance.fields = {}
            try:
                with emitter.state.trial(changes):
                    interpreter.call(restore, [instance, state])
            except RaisesError as error:
                raise MalformedError(f"a module refuses its own state: {error}") from error
            emitter.state.adopt({slot: x for slot, x in changes.items() if slot[0] != id(instance)})
            instance.fields = {slot[1]: x for slot, x in changes.items() if slot[0] == id(instance)}


def _forget_running_state(emitter: Emitter) -> None:
    """Show what any call may do, and not only the first after the model was saved."""
    for scope, module, name in list(emitter.weights.assigned_attributes()):
        item = module.fields[name]
        if isinstance(item, int | float | StoredTensor):
            value = emitter.builder.buffer(name, None, None, scope)
            value.producer.kind, value.producer.op = NodeKind.CONSTANT, "GetAttr"
            module.fields[name] = emitter.typed(value, named(emitter.type_of(item).name))


def _argument(emitter: Emitter, path: Scope, annotation: ast.expr | None, example: Any) -> Item:
    """Add the inputs for one argument, or return the number that the user gives for it."""
    known, label = declared(annotation), ".".join(path)
    match annotation:
        case ast.Subscript(ast.Name("Optional"), inner) if example is not UNSET:
            return None if example is None else _argument(emitter, path, inner, example)
        case ast.Subscript(ast.Name("Tuple"), ast.Tuple(parts)):
            given = [UNSET] * len(parts) if example is UNSET else example
            if not isinstance(given, tuple | list) or len(given) != len(parts):
                raise UsageError(f"The input {label!r} must be a tuple of {len(parts)} items.")
            pairs = enumerate(zip(parts, given, strict=True))
            return tuple(_argument(emitter, (*path, str(at)), *each) for at, each in pairs)
        case ast.Subscript(ast.Name("List"), inner) if isinstance(example, tuple | list):
            return [_argument(emitter, (*path, str(at)), inner, x) for at, x in enumerate(example)]
        case ast.Subscript(ast.Name("Dict"), ast.Tuple([_, inner])) if isinstance(example, Mapping):
            return {k: _argument(emitter, (*path, str(k)), inner, x) for k, x in example.items()}
    if known.name in (*SCALARS, "number"):
        if isinstance(example, int | float | str):
            return example
        if len(shape := list(getattr(example, "shape", ()))) == 1:  # As in `--input rate=16000`.
            return {"float": float, "bool": bool}.get(known.name, int)(shape[0])
    elif example is not UNSET:
        known = Type("Tensor", described(label, example))
    return emitter.typed(emitter.builder.input(path[-1], scope=path[:-1]), known)


def _results(emitter: Emitter, path: Scope, item: Item) -> Iterator[tuple[Scope, Value]]:
    emitter.step()
    match item := emitter.state.current(item):
        case tuple() | list() | dict():
            for key, part in item.items() if isinstance(item, dict) else enumerate(item):
                yield from _results(emitter, (*path, str(key)), part)
        case Value() | StoredTensor() | int() | float():
            yield path, emitter.value_of(item)
