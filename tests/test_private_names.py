"""A framework's private names are declared in a `compat.py`, and looked up only when needed."""

import ast
import re
import subprocess
import sys
from functools import cache

import pytest

from tests.support.needs import ROOT

SOURCES = sorted((ROOT / "exporter").rglob("*.py"))

DOCUMENTED = {
    *("_asdict", "_field_defaults", "_fields", "_make", "_replace"),  # Of a named tuple.
    *("_current_frames", "_getframe"),  # Of `sys`.
    "_repr_html_",  # Of IPython.
    "_strip_protocol",  # Of fsspec's file systems.
}
PRIVATE_NAME = re.compile(r"_(?!\w*__$)_?[A-Za-z]\w*|__(internal|original_wrapped)__")
INTERNAL_PACKAGE = re.compile(
    r"((tf_)?keras\.src|(tf|tensorflow)\.(lite\.)?python|jax\.experimental"
    r"|paddle\.(base|jit\.dy2static|utils\.inplace_utils))\b"
)
"""Packages that have no underscore, and still promise nothing."""
LOOK_UPS = {
    *("getattr", "hasattr", "setattr", "delattr", "getattr_static", "attrgetter", "methodcaller"),
    *("import_module", "__import__", "find_spec", "resolve_name", "lazy", "intercept"),
}
DECLARATIONS = {"Private", "PrivateMember"}


def is_private(path):
    if path.startswith("exporter.") or not re.fullmatch(r"[\w.:]+", path):
        return False
    parts = set(re.split(r"[.:]", path)) - DOCUMENTED
    return bool(INTERNAL_PACKAGE.match(path)) or any(map(PRIVATE_NAME.fullmatch, parts))


def is_self(node):
    return getattr(node, "id", None) in ("self", "cls") or called(node) == "super"


def defined_in(tree):
    """Return the names of the members that a module's classes define."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            for each in node.body:
                targets = getattr(each, "targets", [getattr(each, "target", each)])
                names.update(getattr(x, "id", getattr(x, "name", "")) for x in targets)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            names.update([node.attr] if is_self(node.value) else [])
    return names


@cache
def defined_by_us():
    return set().union(*(defined_in(ast.parse(path.read_bytes())) for path in SOURCES))


def called(node):
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "attr", getattr(function, "id", None))


def keys_of(node):
    """Return the expressions by which a node looks up a module or an attribute."""
    if called(node) in LOOK_UPS:
        return node.args[1:2] if called(node).endswith(("attr", "static")) else node.args[:1]
    owner, keys = None, []
    if isinstance(node, ast.Subscript):
        owner, keys = node.value, [node.slice]
    elif isinstance(node, ast.Compare):
        owner, keys = node.comparators[0], [node.left]
    elif called(node) in ("get", "pop", "setdefault") and isinstance(node.func, ast.Attribute):
        owner, keys = node.func.value, node.args[:1]
    is_namespace = owner and re.search(r"^vars\(|\.__dict__$|^sys\.modules$", ast.unparse(owner))
    return keys if is_namespace else []


def bindings_of(tree):
    """Return the expressions that each variable is given, by assignment or by a loop."""
    found = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.For | ast.comprehension):
            value = getattr(node, "value", getattr(node, "iter", None))
            for target in getattr(node, "targets", None) or [node.target]:
                if value and isinstance(target, ast.Name) and called(value) not in DECLARATIONS:
                    found.setdefault(target.id, []).append(value)
    return found


def texts_in(expression, bindings):
    """Yield the strings in an expression, and in those that its variables stand for."""
    pending, seen = [expression], set()
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.Name) and node.id not in seen:
            seen.add(node.id)
            pending += bindings.get(node.id, [])
        elif isinstance(node, ast.JoinedStr):  # What follows a field is only the end of a name.
            pending += node.values[:1]
        elif not isinstance(node, ast.Attribute | ast.Call):
            pending += ast.iter_child_nodes(node)


def private_names(source, is_compat=False):
    """Return each private name of another package that a module uses without declaring it."""
    tree = ast.parse(source)
    own, bindings, found = defined_in(tree), bindings_of(tree), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = [node.module] if getattr(node, "module", None) else []
            found += [".".join([*module, each.name]) for each in node.names]
        elif isinstance(node, ast.Attribute):
            if node.attr not in (defined_by_us() | own if is_self(node.value) else own):
                found.append(node.attr)
            if INTERNAL_PACKAGE.fullmatch(path := ast.unparse(node)):
                found.append(path)
        elif isinstance(node, ast.MatchClass):
            found += node.kwd_attrs
        elif called(node) in ("is_instance", *DECLARATIONS) and not is_compat:
            found += [text for each in node.args[1:] for text in texts_in(each, bindings)]
        for key in keys_of(node):
            found += [text for text in texts_in(key, bindings) if text not in own]
    return sorted(set(filter(is_private, found)))


def test_private_names_are_used_only_through_a_declaration_in_compat():
    found = {
        str(path.relative_to(ROOT)): names
        for path in SOURCES
        if "readers/pytorch/" not in path.as_posix()  # NOT YET CHECKED: live PyTorch.
        if (names := private_names(path.read_bytes(), path.name == "compat.py"))
    }
    assert found == {}


@pytest.mark.parametrize(
    "source",
    [
        "tensor._version",
        "torch._C.DisableTorchFunction()",
        "layer._built = True",
        "class Mode(Base):\n def f(self): return self._pushed_by_the_base",
        "tf.__internal__.FuncGraph",
        "paddle.base.dygraph.guard()",
        "import jax._src.core",
        "from torch.utils import _pytree",
        "from keras.src import backend",
        "from tensorflow import python",
        "getattr(layer, '_layers', None)",
        "name = '_layers'\nhasattr(layer, name)",
        "NAMES = ('_a', 'b')\n[getattr(layer, name) for name in NAMES]",
        "attrgetter('inner._layers')",
        "vars(layer)['_layers']",
        "layer.__dict__.get('_layers')",
        "'_layers' in vars(layer)",
        "sys.modules.get('torch._dynamo')",
        "import_module('tensorflow.python.ops.cond')",
        "resolve_name('torch:_C')",
        "intercept([(Layer, '_set_mask')], hook)",
        "is_instance(model, 'equinox', '_JitWrapper')",
        "match layer:\n case Layer(_built=True): pass",
        "Private('trace', 'torch._C')",
    ],
)
def test_each_way_to_reach_a_private_name_is_noticed(source):
    assert private_names(source)


def test_our_own_names_and_the_text_of_model_files_are_left_alone():
    source = """
class Frame(NamedTuple):
    def _inner(self, other):
        return other._inner, other._replace(), other.__name__, other.attrs["_output_shapes"]
VERSION = PrivateMember("trace", "torch.Tensor._version")
setattr(tensor, VERSION.name, 1)
"""
    assert private_names(source, is_compat=True) == []


IMPORT_EVERYTHING = """
import importlib, sys
from exporter.readers.toolkit.private import Private, PrivateMember

def refuse(name, *_):
    sys.exit(f"{vars(name)} is looked up at import")

Private.__bool__ = PrivateMember.of = refuse
for module in sys.argv[1:]:
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:  # A framework that is not installed.
        assert "." not in error.name, error
"""


def test_no_private_name_is_looked_up_at_import():
    paths = [x.relative_to(ROOT).with_suffix("") for x in SOURCES if x.stem != "__main__"]
    modules = [".".join(path.parts).removesuffix(".__init__") for path in paths]
    command = [sys.executable, "-c", IMPORT_EVERYTHING, *modules]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr[-2000:]
