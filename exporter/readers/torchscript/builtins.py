"""TorchScript's ops on numbers, lists and shapes, which need no node where enough is known."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from exporter.ir import Tensor, Value, dims
from exporter.ops import UNKNOWN, replaced
from exporter.readers.aten.ops.signatures import signatures_of
from exporter.readers.aten.packed import Packed
from exporter.readers.aten.vocabulary import words
from exporter.readers.torchscript.emitter import DTYPE_CODES, Emitter
from exporter.readers.torchscript.pickles import Instance, StoredTensor, is_key
from exporter.readers.torchscript.state import Item, RaisesError
from exporter.readers.torchscript.types import Type, merged, named

_UNARY: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(math, name) for name in words("floor ceil sqrt log exp")},
    "neg": operator.neg,
    "abs": abs,
    "__not__": operator.not_,
    "round": lambda x: float(round(x)),
    "Int": int,
    "Float": float,
    "Bool": bool,
}
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, name) for name in words("add sub mul lt le gt ge floordiv")},
    "div": operator.truediv,
    "remainder": operator.mod,
    "pow": math.pow,
    "min": min,
    "max": max,
    "__and__": lambda a, b: type(a)(int(a) & int(b)),
    "__or__": lambda a, b: type(a)(int(a) | int(b)),
    "__round_to_zero_floordiv": lambda a, b: int(a / b),
}
_REDUCTIONS: dict[str, Callable[[Any], Any]] = {f.__name__: f for f in (any, all, sum, min, max)}
_ASSUMED: dict[str, Item] = {
    **dict.fromkeys(words("is_cuda is_nested is_sparse is_mkldnn is_meta requires_grad"), False),
    **dict.fromkeys(words("is_autocast_enabled is_autocast_cpu_enabled is_grad_enabled"), False),
    **dict.fromkeys(words("has_torch_function _get_tracing_state"), False),
    "is_scripting": True,
    "is_cpu": True,
    "device": "cpu",
    "layout": 0,
    **dict.fromkeys(words("warn set_grad_enabled"), None),
}
"""We show inference on the CPU."""
_PASS_ON = words("wait awaitable_wait unchecked_unwrap_optional _unwrap_optional EnumValue type")
_LITERALS = (int, float, complex, str, type(None))
_UNDECIDED: Item = object()


def apply(
    emitter: Emitter, name: str, args: Sequence[Item], kwargs: Mapping[str, Item], count: int | None
) -> Item:
    """Return the result of an op: worked out here if that is possible, or else from a node."""
    if name in _ASSUMED:
        return _ASSUMED[name]
    if name in _PASS_ON and args:
        return args[0]
    items = [emitter.state.current(each) for each in args]
    if name == "RaiseException":
        message = items[0] if items and isinstance(items[0], str) else ""
        operands = {"message": args[0]} if items and isinstance(items[0], Value) else {}
        emitter.node(name, operands, {"message": message} if message else {})
        raise RaisesError(message)
    if name == "Print":
        emitter.node(name, {f"items_{at}": each for at, each in enumerate(args)})
        return None
    for rule in _RULES:
        try:
            result = rule(emitter, name, items, args) if items else _UNDECIDED
        except (ArithmeticError, LookupError, ValueError) as error:  # As the model's run would.
            raise RaisesError(f"{name} fails: {error}") from error
        if result is not _UNDECIDED:
            return result
    if name in ("min", "max") and len(args) == 2 and _are_numbers(emitter, args):
        return emitter.simple(
            f"{name}imum", dict(zip("ab", args, strict=True)), _either(emitter, args)
        )
    if name == "NumToTensor" and args:
        number = emitter.type_of(args[0]).tensor or UNKNOWN
        return emitter.simple(name, {"input": args[0]}, Type("Tensor", number))
    if name in ("tensor", "as_tensor") and args:
        return _literal(emitter, name, args, kwargs)
    return emitter.call(name, args, kwargs, count)


def _are_numbers(emitter: Emitter, items: Sequence[Item]) -> bool:
    return all(emitter.type_of(each).name in ("int", "float") for each in items)


def _either(emitter: Emitter, items: Sequence[Item]) -> Type:
    return merged(*map(emitter.type_of, items))


def _on_numbers(emitter: Emitter, name: str, items: list[Item], _: Sequence[Item]) -> Item:
    result = _UNDECIDED
    match name, items:
        case _, [int() | float() as only] if name in _UNARY:
            result = _UNARY[name](only)
        case _, [int() | float() as first, int() | float() as second] if name in _BINARY:
            result = _BINARY[name](first, second)
        case "__range_length", [int(start), int(stop), int(step)]:
            result = len(range(start, stop, step))
        case "__derive_index", [int(index), int(start), int(step)]:
            result = start + index * step
        case "eq" | "ne", [first, second]:
            is_equal = _is_equal(emitter, first, second)
            result = _UNDECIDED if is_equal is None else is_equal == (name == "eq")
        case "__is__" | "__isnot__", [other, None] | [None, other]:
            if not (isinstance(other, Value) and emitter.type_of(other).is_optional):
                result = (other is None) == (name == "__is__")
        case "__is__" | "__isnot__", [Value() as first, Value() as second]:
            if first is second or not (first.producer.bodies or second.producer.bodies):
                result = (first is second) == (name == "__is__")
        case "format", [str(text), *fields] if not any(isinstance(x, Value) for x in fields):
            pieces = text.split("{}")
            spelled = [str(each) if isinstance(each, _LITERALS) else "?" for each in fields]
            emitter.step(len(text) + sum(map(len, spelled)) >> 8)
            result = "".join(map(operator.add, pieces, [*spelled, *[""] * len(pieces)]))
    if type(result) is int and abs(result) > 1 << 63:
        raise OverflowError("a number is too large")
    return result


def _is_equal(emitter: Emitter, first: Item, second: Item) -> bool | None:
    emitter.step()
    first, second = emitter.state.current(first), emitter.state.current(second)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        pairs = [_is_equal(emitter, a, b) for a, b in zip(first, second, strict=False)]
        if len(first) != len(second) or False in pairs:
            return False
        return None if None in pairs else True
    if isinstance(first, _LITERALS) and isinstance(second, _LITERALS):
        return first == second
    return None


def _read_container(emitter: Emitter, name: str, items: list[Item], args: Sequence[Item]) -> Item:
    """Read a list or a dictionary whose keys are known, if not all of its items."""
    new = emitter.state.new
    match name, items:
        case "len", [list() | tuple() | dict() | str() as whole]:
            return len(whole)
        case "__getitem__", [list() | tuple() | dict() | str() as whole, key] if _has_key(
            whole, key
        ):
            return whole[key]
        case "get", [dict(whole), key, *default] if is_key(key):
            return whole.get(key, default[0] if default else None)
        case "keys" | "values" | "items", [dict(whole)]:
            return new(list(getattr(whole, name)()))
        case "__contains__", [str(whole), str(part)]:
            return part in whole
        case "__contains__", [list() | dict() as whole, wanted]:
            found = [_is_equal(emitter, each, wanted) for each in whole]
            return True if True in found else _UNDECIDED if None in found else False
        case "slice", [list() | str() as whole, *bounds] if len(bounds) < 4 and all(
            isinstance(each, int | None) for each in bounds
        ):
            return new(whole[slice(*(*bounds, None, None)[: max(len(bounds), 2)])])
        case "list" | "copy" | "dict", [list() | dict() as whole] if name != "dict" or not whole:
            return new({} if name == "dict" else whole.copy())
    return _UNDECIDED


def _combine_lists(emitter: Emitter, name: str, items: list[Item], _: Sequence[Item]) -> Item:
    new = emitter.state.new
    match name, items:
        case "add", [first, second] if {type(first), type(second)} in ({list}, {str}):
            emitter.step(len(first) + len(second))
            return new(first + second)
        case ("mul", [list(whole), int(times)]) | ("mul", [int(times), list(whole)]):
            emitter.step(len(whole) * max(times, 0))
            return new(whole * times)
        case _, [list(whole)] if name in _REDUCTIONS and all(
            isinstance(each, int | float) for each in whole
        ):
            return _REDUCTIONS[name](whole)
    return _UNDECIDED


def _change_container(emitter: Emitter, name: str, items: list[Item], args: Sequence[Item]) -> Item:
    """Change such a container in place."""
    result: Item = None
    content: Item
    match name, items:
        case "append", [list(whole), _]:
            content, result = [*whole, args[1]], args[0]
        case "extend" | "add_", [list(whole), list(more)]:
            content, result = whole + more, args[0]
        case "insert", [list(whole), int(index), _]:
            content = [*whole[:index], args[2], *whole[index:]]
        case "reverse", [list(whole)]:
            content = whole[::-1]
        case "clear", [list() | dict() as whole]:
            content = type(whole)()
        case "update", [dict(whole), dict(more)]:
            content = whole | more
        case "_set_item", [list() | dict() as whole, key, _] if _has_key(whole, key):
            content = whole.copy()
            content[key] = args[2]
        case "pop", [list(whole)]:
            *content, result = whole
        case "pop" | "Delete", [list() | dict() as whole, key] if _has_key(whole, key):
            content = whole.copy()
            result = content.pop(key)
        case _:
            return _UNDECIDED
    emitter.step(len(content) >> 4)
    emitter.state.set(emitter.state.slot(args[0]), content)
    return result


def _has_key(whole: object, key: object) -> bool:
    return is_key(key) if isinstance(whole, dict) else isinstance(key, int)


def _on_tensors(emitter: Emitter, name: str, items: list[Item], args: Sequence[Item]) -> Item:
    """Answer a question about a tensor's type, or pack stored weights."""
    if "prepack" in name and isinstance(items[0], StoredTensor):
        signatures = [each for each in signatures_of(name) if len(each.arguments) >= len(items)]
        names = [each.name for each in signatures[0].arguments[2:]] if signatures else []
        weights = zip(("weight", "bias"), items, strict=False)
        stored = {role: each for role, each in weights if isinstance(each, StoredTensor)}
        return Instance(name, state=Packed(stored, dict(zip(names, items[2:], strict=False))))
    if len(items) > 1 or not isinstance(items[0], Value | StoredTensor):
        return _UNDECIDED
    known = emitter.type_of(args[0])
    tensor = known.tensor if known.name == "Tensor" and known.tensor else UNKNOWN
    match name, tensor:
        case "dim", Tensor(_, tuple(shape)):
            return len(shape)
        case "len", Tensor(_, (int(length), *_)):
            return length
        case "size", Tensor(_, tuple(shape)):
            sizes = [
                size if isinstance(size, int) else emitter.call("size", (args[0], axis), {})
                for axis, size in enumerate(shape)
            ]
            return emitter.state.new(sizes)
        case "dtype", Tensor(dtype) if dtype in DTYPE_CODES:
            return DTYPE_CODES.index(dtype)
        case "is_floating_point" | "is_complex" | "is_quantized", Tensor(str(dtype)):
            starts = {"is_floating_point": ("float", "bfloat"), "is_complex": "complex"}
            return dtype.startswith(starts.get(name, "q"))  # type: ignore[arg-type]
        case "item" | "ScalarImplicit", Tensor(_, _, (int() | float() as number,)):
            return number
        case "item" | "ScalarImplicit", Tensor(dtype, _, values):
            scalar = Type("number", Tensor(dtype, (), values and values[:1]))
            return emitter.simple(name, {"input": args[0]}, scalar)
        case "dtype", _:
            return emitter.simple(name, {"input": args[0]}, named("int"))
    return _UNDECIDED


def _on_unknown_list(emitter: Emitter, name: str, items: list[Item], args: Sequence[Item]) -> Item:
    """Follow the length and the elements' type of a list that a loop or a branch has made."""
    whole = emitter.type_of(args[0]) if isinstance(items[0], list | Value) else named("any")
    if not whole.is_list:
        return _UNDECIDED
    operands = dict(zip(("input", "other", "value"), items, strict=False))
    match name, items[1:]:
        case "len", []:
            length = Type(
                "int", Tensor("int64", (), None if whole.length is None else (whole.length,))
            )
            is_known = isinstance(whole.length, int)
            return whole.length if is_known else emitter.simple(name, operands, length)
        case "__getitem__", [_]:
            return emitter.simple("getitem", operands, element_of(whole))
        case "stack" | "cat", [] | [int()] if isinstance(items[0], Value):
            return _joined(emitter, name, items, whole)
        case "append" | "_set_item", [*_, item]:
            more = emitter.type_of([item])._replace(length=int(name == "append"))
        case "add" | "add_" | "extend", [other]:
            more = emitter.type_of(other)
        case "pop" | "insert" | "reverse" | "clear" | "Delete" | "remove" | "sort", _:
            more = emitter.type_of(items[2:])._replace(length=None)
        case _:
            return _UNDECIDED
    known = merged(whole, more)._replace(length=dims.add(whole.length, more.length))
    longer = emitter.simple(name, operands, known)
    if name == "add":
        return longer
    emitter.state.set(emitter.state.slot(args[0]), longer)
    return emitter.output(longer.producer, element_of(whole)) if name == "pop" else args[0]


def element_of(whole: Type) -> Type:
    """Return the type of a list's items."""
    name = whole.name.removesuffix("[]") if whole.is_list else ""
    return Type(name, whole.tensor or UNKNOWN) if name not in ("", "any") else named("any")


def _joined(emitter: Emitter, name: str, items: list[Item], whole: Type) -> Value:
    value: Value = emitter.call(name, items, {})
    each = whole.tensor or UNKNOWN
    shape = each.shape
    if shape is not None:
        axis = range(len(shape) + (name == "stack"))[items[1] if items[1:] else 0]
        if name == "stack":
            shape = (*shape[:axis], whole.length, *shape[axis:])
        else:
            shape = replaced(shape, axis, dims.multiply(shape[axis], whole.length))
        emitter.dead_ends.discard(value.producer)
    return emitter.typed(value, Type("Tensor", Tensor(each.dtype, shape)))


def _literal(emitter: Emitter, name: str, args: Sequence[Item], kwargs: Mapping[str, Item]) -> Item:
    """Add a tensor that is made of numbers, or of lists of them."""
    value: Value = emitter.call(name, args, kwargs)
    data, sizes = emitter.state.current(args[0]), []
    while isinstance(data, list) and data:
        emitter.step()
        sizes.append(len(data))
        data = emitter.state.current(data[0])
    dtypes = {"int": "int64", "float": "float32", "bool": "bool"}
    if not (dtype := dtypes.get(emitter.type_of(data).name)):
        return value
    code = kwargs.get("dtype")
    if code is not None:
        dtype = dict(enumerate(DTYPE_CODES)).get(code) if isinstance(code, int) else None
    emitter.dead_ends.discard(value.producer)
    return emitter.typed(value, Type("Tensor", Tensor(dtype, tuple(sizes))))


_RULES = (
    *(_on_numbers, _read_container, _combine_lists, _change_container),
    *(_on_tensors, _on_unknown_list),
)
"""Each takes the op, what its arguments hold now, and the arguments themselves."""
