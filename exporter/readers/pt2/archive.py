"""`.pt2` files. Only the JSON in them is read: no weights, and no pickles."""

from __future__ import annotations

import json
import posixpath
import re
import zipfile
from typing import TYPE_CHECKING, Any

from exporter.errors import IncompleteGraphWarning, MalformedError, UnsupportedModelError
from exporter.readers.pt2.checks import PROGRAM, WEIGHTS, checked
from exporter.readers.toolkit.archives import BROKEN_ZIP, is_zip, member_names, read_member
from exporter.readers.toolkit.nesting import limited_nesting
from exporter.readers.toolkit.reader import lazy

if TYPE_CHECKING:
    from exporter.ir import Graph
    from exporter.readers.toolkit.files import ModelFile
    from exporter.readers.toolkit.reader import Request

_PROGRAM = re.compile(r"([^/]+/)?(models/[^/]+|serialized_exported_program)\.json")
_MARKER = re.compile(r"([^/]+/)?(archive_format|serialized_exported_program\.json)")
_BROKEN_PROGRAM = (LookupError, SyntaxError, ArithmeticError)

_convert = lazy("exporter.readers.pt2.program:convert")


def recognises(file: ModelFile) -> bool:
    """Tell an archive of `torch.export.save` from other zip files, by its members' names."""
    return is_zip(file) and any(map(_MARKER.fullmatch, member_names(file)))


def read(file: ModelFile, request: Request) -> Graph:
    """Return the graph of the archive's program."""
    try:
        with limited_nesting(), zipfile.ZipFile(file.stream) as archive:
            member, program = program_in(archive, file, request)
            weights = re.sub(r"models/(.*)\.json$", r"data/weights/\1_weights_config.json", member)
            has_config = weights != member and weights in archive.namelist()
            stored = json_in(archive, weights, file) if has_config else {"config": {}}
            config = checked(stored, WEIGHTS, weights)["config"]
            places = {name: json.dumps(entry, sort_keys=True) for name, entry in config.items()}
            graph: Graph = _convert(program["graph_module"], places, {})
    except (*BROKEN_ZIP, *_BROKEN_PROGRAM) as error:
        raise file.damaged("a program of torch.export", repr(error)) from error
    graph.name = graph.name or posixpath.splitext(file.name)[0]
    return graph


def program_in(archive: zipfile.ZipFile, file: ModelFile, request: Request) -> tuple[str, Any]:
    """Return the name of the member that holds the program, and its content."""
    member = _program_member(archive, file, request)
    return member, _checked_program(json_in(archive, member, file), member, file)


def _program_member(archive: zipfile.ZipFile, file: ModelFile, request: Request) -> str:
    members = [name for name in archive.namelist() if _PROGRAM.fullmatch(name)]
    if not members:
        raise UnsupportedModelError(
            f"{file} holds no exported program, perhaps only compiled code. "
            "Save the program with torch.export.save."
        )
    first = min(members, key=lambda name: not name.endswith("/model.json"))
    if len(members) > 1:
        request.warn(
            IncompleteGraphWarning(
                f"{file} holds {len(members)} programs, and only {first!r} is shown. "
                "Save each of the others with torch.export.save to see it."
            )
        )
    return first


def _checked_program(program: Any, member: str, file: ModelFile) -> Any:
    try:
        return checked(program, PROGRAM, member)
    except MalformedError as error:
        # Later releases write their version in two parts.
        if isinstance(program, dict) and isinstance(program.get("schema_version"), int):
            raise UnsupportedModelError(
                f"{file} was saved by a torch before 2.4, whose format was still changing. "
                "Export the model again with torch 2.4 or later."
            ) from error
        raise


def json_in(archive: zipfile.ZipFile, member: str, file: ModelFile) -> Any:
    """Return the content of one member."""
    return json.loads(read_member(file, archive, archive.getinfo(member)))
