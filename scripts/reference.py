"""Write the two references from the docstrings and the command: `python -m scripts.reference`.

Definitions are read as source, so that no trainer has to be imported for its callback.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

import click

import exporter
from exporter import callbacks, errors, ir, ops
from exporter.api.options import FormatOptions, ReadOptions
from exporter.cli import _tbexport
from exporter.readers import toolkit

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
EXTENDING_PAGE = PAGE.parent / "internals" / "reference.md"

_INTRODUCTION = """\
# Reference

Every public function and command, with its arguments. For examples, see
[getting started](guides/getting-started.md). `python -m scripts.reference` writes this page from
the code.

[Functions](#functions) · [Options of reading](#options-of-reading) · [Results](#results) ·
[Callbacks](#callbacks) · [Errors and warnings](#errors-and-warnings) · [The command](#the-command)\
"""
_EXTENDING = """\
# Reference for extending

The public names with which you walk a graph, [add an op](adding-an-op.md) or
[add a format](adding-a-reader.md). `python -m scripts.reference` writes this page from the code.

[The graph](#the-graph) · [Kinds of op](#kinds-of-op) · [Settings](#settings) ·
[The toolkit](#the-toolkit)\
"""
_FOR_RULES = "Window Op attr operand shape_like dtype_like choice"
_HEADINGS = {"Args": "Argument", "Attributes": "Attribute", "Options": "Option"}
_SECTION = re.compile(r"^(\w+):\n((?:    .*\n?)+)", re.M)
_ENTRY = re.compile(r"^    (\S+): (.*(?:\n {8}.*)*)", re.M)
_OPTIONS_ROW = "The [options of reading](#options-of-reading)"
_WIDTH = 96


def reference() -> str:
    """Return the text of the page."""
    public = [getattr(exporter, name) for name in exporter.__all__]
    results = [x for x in public if inspect.isclass(x) and not issubclass(x, Exception)]
    parts = [_INTRODUCTION, "## Functions", "Import them from `exporter`."]
    for function in filter(inspect.isfunction, public):
        parts += _function(function.__name__, _definition(function))
    options = map(_described, map(_definition, (FormatOptions, ReadOptions)))
    parts += ["## Options of reading", *options, "## Results"]
    for result in results:
        parts += _result(_definition(result))
    parts += ["## Callbacks", *_callbacks(), "## Errors and warnings", *_errors()]
    return "\n\n".join([*parts, "## The command", *_commands()]) + "\n"


def extending() -> str:
    """Return the text of the page for those who extend the package."""

    def public(package: ModuleType) -> list[Any]:
        found = (getattr(package, name) for name in package.__all__)
        defined = (x for x in found if inspect.isclass(x) or inspect.isfunction(x))
        return [x for x in defined if x.__module__.startswith(package.__name__)]

    kinds = [x for x in public(ops) if inspect.isclass(x) and issubclass(x, ops.OpKind)]
    sections = {
        ("The graph", ir): public(ir),
        ("Kinds of op", ops): sorted(kinds, key=lambda kind: kind is not ops.OpKind),
        ("Settings", ops): [getattr(ops, name) for name in _FOR_RULES.split()],
        ("The toolkit", toolkit): public(toolkit),
    }
    parts = [_EXTENDING]
    for (title, package), things in sections.items():
        parts += [f"## {title}", f"Import them from `{package.__name__}`."]
        for each in things:
            if inspect.isclass(each):  # A kind's methods are those of `OpKind`.
                parts += _class(each, with_methods=each is ops.OpKind or each not in kinds)
        functions = map(_definition, filter(inspect.isfunction, things))
        if rows := [(f"`{_signature(x.name, x)}`", _summary(x)) for x in functions]:
            parts += ["### Functions", _table("Function", rows)]
    return "\n\n".join(parts) + "\n"


def _class(thing: type, with_methods: bool) -> list[str]:
    """Describe a class, with the fields that it adds to those of its base."""
    definition, rows = _definition(thing), []
    for statement, following in pairwise([*definition.body, None]):
        if isinstance(statement, ast.AnnAssign | ast.Assign):
            field = re.sub(r": [^=]*?( = |$)", r"\1", ast.unparse(statement), count=1)
            if not field.startswith("_"):
                text = following.value.value if isinstance(following, ast.Expr) else ""
                rows.append((f"`{field.partition(' = field(')[0]}`", text))
    if with_methods:
        rows += _members(definition)
    base = thing.__base__.__name__
    parts = [f"### `{thing.__name__}`", _described(definition)]
    if base in ops.__all__ and base != "OpKind":
        parts.append(f"It also has the settings of `{base}`.")
    return [*parts, _table("Member", rows)] if rows else parts


def _definition(thing: object) -> ast.FunctionDef | ast.ClassDef:
    return ast.parse(inspect.getsource(thing)).body[0]


def _table(heading: str, rows: Iterable[tuple[str, str]]) -> str:
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
    lines = (f"| {name} | {text} |" for name, text in cells)
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *lines])


def _described(definition: ast.FunctionDef | ast.ClassDef) -> str:
    """Return a docstring as Markdown, in which each list of arguments is a table."""

    def section(match: re.Match[str]) -> str:
        if match[1] not in _HEADINGS:
            return f"{match[1]}: {textwrap.dedent(match[2])}"
        entries = _ENTRY.findall(match[2])
        rows = ((f"`{name}`", _OPTIONS_ROW if "**" in name else text) for name, text in entries)
        return _table(_HEADINGS[match[1]], rows) + "\n"

    text = _SECTION.sub(section, ast.get_docstring(definition) or "").strip()
    return text.replace("`read`", "[`read`](#read)")


def _signature(name: str, function: ast.FunctionDef) -> str:
    """Return how a function is called, with its defaults but without types."""
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return f"{name}({re.sub(r'^self(, )?', '', ast.unparse(function.args))})"


def _function(name: str, function: ast.FunctionDef) -> list[str]:
    call = _signature(name, function)
    if function.returns and function.name != "__init__":
        call += f" -> {ast.unparse(function.returns)}"
    call = textwrap.fill(call, _WIDTH, subsequent_indent="    ")
    return [f"### `{name}`", f"```py\n{call}\n```", *filter(None, [_described(function)])]


def _methods(definition: ast.ClassDef) -> dict[str, ast.FunctionDef]:
    return {each.name: each for each in definition.body if isinstance(each, ast.FunctionDef)}


def _summary(function: ast.FunctionDef) -> str:
    first = (ast.get_docstring(function) or "").partition("\n\n")[0]
    text = re.sub(r"^(Return|Tell|Yield) ", "", first)
    return text[:1].upper() + text[1:]


def _members(definition: ast.ClassDef) -> Iterator[tuple[str, str]]:
    for name, method in _methods(definition).items():
        if not name.startswith("_"):
            is_property = any("property" in ast.unparse(each) for each in method.decorator_list)
            yield f"`{name if is_property else _signature(name, method)}`", _summary(method)


def _result(definition: ast.ClassDef) -> list[str]:
    members = _table("Member", _members(definition))
    return [f"### `{definition.name}`", _described(definition), members]


def _callbacks() -> Iterator[str]:
    for name in callbacks.__all__:
        yield from _function(f"{callbacks.__name__}.{name}", _definition(getattr(callbacks, name)))
    for path in sorted(Path(callbacks.__file__).parent.glob("*.py")):
        for each in ast.parse(path.read_text()).body:
            if isinstance(each, ast.ClassDef) and each.name == "GraphCallback":
                name = f"{callbacks.__name__}.{path.stem}.{each.name}"
                heading, call, *arguments = _function(name, _methods(each)["__init__"])
                yield from [heading, call, _described(each), *arguments]


def _errors() -> list[str]:
    classes = (each for each in vars(errors).values() if inspect.isclass(each))
    own = (each for each in classes if each.__module__ == errors.__name__)
    rows = ((f"`{each.__name__}`", inspect.getdoc(each) or "") for each in own)
    return [f"These are in `{errors.__name__}`.", _table("Class", rows)]


def _commands() -> Iterator[str]:
    """Describe each command, and then once each group of flags that several of them take."""
    groups: dict[str, dict[tuple[str, str], None]] = {}
    for name, command in _tbexport.commands.items():
        context = click.Context(command)
        flags: dict[str, list[tuple[str, str]]] = {"": []}
        for flag in command.params:
            if isinstance(flag, click.Option) and (row := flag.get_help_record(context)):
                flags.setdefault(getattr(flag, "heading", ""), []).append((f"`{row[0]}`", row[1]))
        yield f"### `tbexport {name}`"
        yield f"```\ntbexport {name} {' '.join(command.collect_usage_pieces(context))}\n```"
        yield f"{inspect.cleandoc(command.help or '')} {command.epilog or ''}".strip()
        yield _table("Flag", flags.pop(""))
        links = (f"[{each.lower()}](#{each.lower().replace(' ', '-')})" for each in flags)
        if flags:
            yield f"It also takes the flags for: {', '.join(links)}."
        for heading, rows in flags.items():
            groups.setdefault(heading, {}).update(dict.fromkeys(rows))
    for heading, shared in groups.items():
        yield from [f"### {heading}", _table("Flag", shared)]


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
    EXTENDING_PAGE.write_text(extending(), encoding="utf-8")
