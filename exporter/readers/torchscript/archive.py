"""The members of a TorchScript archive: its classes, its functions, its modules and its tensors."""

from __future__ import annotations

import ast
import math
import struct
import warnings
import zipfile
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir import Tensor
from exporter.ir.tensors import is_small
from exporter.readers.toolkit.archives import BROKEN_ZIP, read_member
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.torchscript import CONSTANTS, pickles
from exporter.readers.torchscript.pickles import Instance, StoredTensor

_STRUCT_CODES = {
    "bool": "?",
    "uint8": "B",
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "float16": "e",
    "float32": "f",
    "float64": "d",
}
_LARGEST_PREVIEWED_STORAGE = 1 << 16


@dataclass(slots=True)
class Class:
    """A class of the file's code."""

    name: str
    is_module: bool = False
    methods: dict[str, ast.FunctionDef] = field(default_factory=dict)
    constants: dict[str, ast.expr] = field(default_factory=dict)

    def listed(self, name: str) -> set[object]:
        """Return the names in a list such as `__parameters__`."""
        names = self.constants.get(name)
        entries = names.elts if isinstance(names, ast.List) else ()
        return {each.value for each in entries if isinstance(each, ast.Constant)}


class Archive:
    """An open file. Code is parsed when it is first needed, and large tensors are never read."""

    def __init__(self, file: ModelFile, members: zipfile.ZipFile) -> None:
        self._file, self._members = file, members
        found = filter(None, map(CONSTANTS.fullmatch, members.namelist()))
        self._top = next((each[1] for each in found), "")
        self._sources: dict[str, dict[str, Class | ast.FunctionDef]] = {}
        self._unpacked = 0
        constants, _ = pickles.load(self._read("constants.pkl"), "constants")
        root, self.objects = pickles.load(self._read("data.pkl"), "data")
        if not isinstance(constants, tuple) or not isinstance(root, Instance):
            raise MalformedError("its pickles hold no module")
        self.constants: dict[str, Any] = {f"c{at}": each for at, each in enumerate(constants)}
        self.root = root

    def definition(self, path: str) -> Class | ast.FunctionDef | None:
        """Return what a qualified name stands for, if the file's code defines it."""
        module, _, name = path.rpartition(".")
        if module not in self._sources:
            member = f"code/{module.replace('.', '/')}.py"
            self._sources[module] = self._parse(member) if self._info(member) else {}
        return self._sources[module].get(name)

    def class_of(self, instance: Instance) -> Class:
        """Return an object's class. One that PyTorch defines in C++ has no code."""
        found = self.definition(instance.class_name)
        return found if isinstance(found, Class) else Class(instance.class_name.rpartition(".")[2])

    def literal(self, tensor: StoredTensor) -> Tensor:
        """Return a tensor's type, with its elements if they are few."""
        code, info = _STRUCT_CODES.get(tensor.dtype or ""), self._info(tensor.member)
        is_near = info and info.file_size <= _LARGEST_PREVIEWED_STORAGE
        if not (code and is_near and is_small(tensor.shape) and 0 not in tensor.shape):
            return Tensor(tensor.dtype, tensor.shape)
        order = ">" if self._info("byteorder") and self._read("byteorder") == b"big" else "<"
        data, element = self._read(tensor.member), struct.Struct(order + code)
        offsets = (
            tensor.offset + sum(map(math.prod, zip(index, tensor.strides, strict=False)))
            for index in product(*map(range, tensor.shape))
        )
        try:
            values = tuple(element.unpack_from(data, at * element.size)[0] for at in offsets)
        except (struct.error, OverflowError) as error:
            raise MalformedError(f"{tensor.member} is too short") from error
        return Tensor(tensor.dtype, tensor.shape, values)

    def _info(self, member: str) -> zipfile.ZipInfo | None:
        return self._members.NameToInfo.get(self._top + member)

    def _read(self, member: str) -> bytes:
        if not (info := self._info(member)):
            raise MalformedError(f"{member} is missing")
        self._unpacked += info.file_size
        limits.UNPACKED_BYTES.check(self._unpacked, str(self._file))
        try:
            return read_member(self._file, self._members, info)
        except BROKEN_ZIP as error:
            raise MalformedError(f"{member} cannot be unpacked: {error}") from error

    def _parse(self, member: str) -> dict[str, Class | ast.FunctionDef]:
        try:
            with warnings.catch_warnings(action="ignore"):
                statements = ast.parse(self._read(member), member).body
        except (SyntaxError, ValueError, MemoryError) as error:
            raise MalformedError(f"{member} cannot be parsed: {error}") from error
        return {
            each.name: _class(each) if isinstance(each, ast.ClassDef) else each
            for each in statements
            if isinstance(each, ast.ClassDef | ast.FunctionDef)
        }


def _class(definition: ast.ClassDef) -> Class:
    found = Class(definition.name, "Module" in map(ast.unparse, definition.bases))
    for statement in definition.body:
        match statement:
            case ast.FunctionDef(name):
                found.methods[name] = statement
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ):
                found.constants[name] = value
    return found
