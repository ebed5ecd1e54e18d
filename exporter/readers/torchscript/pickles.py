"""Turns TorchScript's pickles into plain records. A name in one is never imported or called."""

from __future__ import annotations

import pickletools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from exporter.errors import MalformedError

DTYPES = {
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
    "ComplexHalf": "complex32",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "Bool": "bool",
    "QInt8": "qint8",
    "QUInt8": "quint8",
    "QInt32": "qint32",
    "BFloat16": "bfloat16",
    "QUInt4x2": "quint4x2",
    "QUInt2x4": "quint2x4",
}
"""By the names of their storages, and in the order of the numbers that code has for them."""

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = ("BININT", "LONG", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE")
_WRAPPERS = ("torch.jit._pickle.", "torch.device")
"""These only give a type to their first argument."""


@dataclass(frozen=True, slots=True)
class Name:
    """A class or a function, which is never looked up outside the file."""

    path: str


@dataclass(frozen=True, slots=True)
class StoredTensor:
    """A tensor whose elements are in a member of the archive. Equal ones are tied."""

    member: str
    dtype: str | None
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool


@dataclass(slots=True, eq=False)
class Instance:
    """An object, such as a module."""

    class_name: str
    fields: dict[Any, Any] = field(default_factory=dict)
    state: Any = None
    """What was pickled, which its class may have to turn into fields."""


class _Storage(NamedTuple):
    member: str
    dtype: str | None


def load(data: bytes, folder: str) -> tuple[Any, list[Instance]]:
    """Return a pickle's value, and its objects from the innermost. Its tensors are in `folder`."""
    machine = _Machine(folder)
    try:
        for opcode, argument, _ in pickletools.genops(data):
            machine.step(opcode.name, argument)
        (value,) = machine.stack
    except (ValueError, LookupError) as error:
        raise MalformedError(f"a pickle is broken: {error}") from error
    return value, machine.built


class _Machine:
    """Follows the few opcodes that TorchScript writes."""

    def __init__(self, folder: str) -> None:
        self.stack: list[Any] = []
        self.built: list[Instance] = []
        self._folder = folder
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def step(self, opcode: str, argument: Any) -> None:  # noqa: C901 (one case for each opcode)
        stack = self.stack
        match opcode:
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                self._marks.append(len(stack))
            case "TUPLE":
                stack.append(tuple(self._take(self._marks.pop())))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._take(len(stack) - int(opcode[-1]))))
            case "EMPTY_LIST" | "EMPTY_DICT":
                stack.append([] if opcode == "EMPTY_LIST" else {})
            case "APPENDS" | "SETITEMS":
                self._fill(self._take(self._marks.pop()))
            case "APPEND" | "SETITEM":
                self._fill(self._take(len(stack) - 1 - (opcode == "SETITEM")))
            case "GLOBAL":
                stack.append(Name(argument.replace(" ", ".")))
            case "BINPERSID" | "NEWOBJ" | "REDUCE" | "BUILD":
                operands = self._take(len(stack) - 1 - (opcode != "BINPERSID"))
                stack.append(self._made(opcode, operands))
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case _ if opcode.startswith(_LITERALS):
                stack.append(argument)
            case _ if opcode not in ("PROTO", "STOP"):
                raise ValueError(f"TorchScript never writes {opcode}")

    def _take(self, start: int) -> list[Any]:
        taken = self.stack[start:]
        del self.stack[start:]
        return taken

    def _fill(self, items: list[Any]) -> None:
        target, keys = self.stack[-1], items[::2]
        if isinstance(target, list):
            target.extend(items)
        elif isinstance(target, dict) and all(map(is_key, keys)):
            target.update(zip(keys, items[1::2], strict=True))
        else:
            raise ValueError("items do not fit their container")

    def _made(self, opcode: str, operands: list[Any]) -> Any:
        match opcode, operands:
            case "BINPERSID", [("storage", Name(kind), str(key), *_)]:
                dtype = DTYPES.get(kind.removeprefix("torch.").removesuffix("Storage"))
                return _Storage(f"{self._folder}/{key}", dtype)
            case "NEWOBJ", [Name(path), ()] if path.startswith("__torch__."):
                return Instance(path)
            case "BUILD", [Instance() as instance, state]:
                instance.state, instance.fields = state, state if isinstance(state, dict) else {}
                self.built.append(instance)
                return instance
            case "REDUCE", [Name(path), arguments]:
                return _reduced(path, arguments)
        raise ValueError(f"the operands of {opcode} do not fit it")


def is_key(item: object) -> bool:
    """Tell what a dictionary of TorchScript can have as a key."""
    return isinstance(item, str | int | float | complex | StoredTensor)


def _reduced(path: str, arguments: Any) -> Any:
    """Return what a call would give."""
    is_tensor = path.startswith(("torch._utils._rebuild_", "torch._tensor._rebuild_"))
    match arguments:
        case (_Storage(member, dtype), int(offset), tuple(shape), tuple(strides), *rest) if (
            is_tensor and all(type(size) is int and 0 <= size < 1 << 63 for size in shape + strides)
        ):
            match rest:
                case [_, _, Name(stated), *_]:
                    dtype = stated.removeprefix("torch.")
            requires_grad = any(each is True for each in rest)
            return StoredTensor(member, dtype, offset, shape, strides, requires_grad)
        case (Name(inner), _, tuple(own), _) if is_tensor:
            return _reduced(inner, own)
        case (first, *_) if path.startswith(_WRAPPERS):
            return first
        case (float(real), float(imaginary)) if path == "builtins.complex":
            return complex(real, imaginary)
        case () if path == "collections.OrderedDict":
            return {}
    if path == "torch._utils._rebuild_sparse_tensor":
        return Instance(path)
    if path.startswith("__torch__."):  # A member of an enum stands for its value.
        return arguments
    raise ValueError(f"TorchScript never calls {path} so")
