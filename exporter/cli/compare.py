"""`tbexport compare`."""

from __future__ import annotations

import json
import re
import zipfile
import zlib
from typing import Any

import click

import exporter
from exporter.api.draw import picture_type
from exporter.api.export import export_to_tensorboard
from exporter.cli import models
from exporter.cli.terminal import say, working
from exporter.errors import UsageError
from exporter.readers.toolkit.files import ModelFile


@click.command(
    short_help="Run two models, and find where their values part.",
    epilog="Each of A and B is an ONNX or TFLite file, or Python code as package.module:callable.",
)
@click.argument("a")
@click.argument("b")
@click.option(
    "--input",
    "specs",
    multiple=True,
    metavar="[NAME=]SHAPE[:DTYPE]",
    help="A seeded random input, such as 1x3x224x224:float32. Repeat for each.",
)
@click.option("--inputs", metavar="FILE.npz", help="Real inputs, as numpy.savez writes them.")
@click.option(
    "--rtol", type=float, help="The relative tolerance. By default it follows the dtypes."
)
@click.option("--atol", type=float, help="The absolute tolerance.")
@click.option("--signature", help="The signature to run, of a TFLite model.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--logdir", help="Export A with the result. Colour it by XLA cluster.")
@click.option("--output", "-o", metavar="FILE", help="Draw A with the result.")
@click.option("--strict", is_flag=True, help="Treat warnings as errors.")
def compare(
    a: str,
    b: str,
    specs: tuple[str, ...],
    inputs: str | None,
    rtol: float | None,
    atol: float | None,
    signature: str | None,
    as_json: bool,
    logdir: str | None,
    output: str | None,
    strict: bool,
) -> None:
    """Run two models, and find where their values part.

    Exit with 0 if they are close, 1 if they are not, 2 on an error.
    """
    if specs and inputs:
        raise UsageError("Give either --input or --inputs, not both.")
    if output is not None:
        picture_type(output)  # Running can be slow, so refuse a wrong extension first.
    stored = _stored_inputs(inputs) if inputs else None
    flags = models.ReadFlags(specs, format=None, options=(), values=False, strict=strict)
    with (
        working("Comparing"),
        models.loaded_argument(a, flags) as first,
        models.loaded_argument(b, flags) as second,
    ):
        given = first if first.inputs is not None or first.kwargs else second
        arrays, kwargs = stored or (given.inputs, given.kwargs)
        result = exporter.compare(
            first.model,
            second.model,
            arrays,
            kwargs=kwargs,
            rtol=rtol,
            atol=atol,
            signature=signature,
            strict=strict,
        )
    if output is not None:
        with working(f"Drawing {output}"):
            exporter.draw(result.graph, output)
    if logdir is not None:
        with working(f"Writing to {logdir}"):
            export_to_tensorboard(result.graph, logdir, strict=strict)
    say(json.dumps(result.to_dict(), indent=2) if as_json else str(result))
    click.get_current_context().exit(0 if result.close else 1)


def _stored_inputs(path: str) -> tuple[tuple[Any, ...] | None, dict[str, Any]]:
    """Return the arrays of an `.npz` file by position and by name, or the one of an `.npy` file."""
    import numpy as np

    try:
        with ModelFile(path) as file:
            loaded = np.load(file.stream, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        if not arrays or not all(isinstance(each, np.ndarray) for each in arrays.values()):
            raise ValueError("it holds something else")
    except (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(
            f"{path} does not hold plain arrays, and we load no pickle. Write it with "
            "numpy.savez(path, name=array), with arrays of numbers."
        ) from error
    places = sorted((x for x in arrays if re.fullmatch(r"arr_\d+", x)), key=lambda x: int(x[4:]))
    return tuple(map(arrays.pop, places)) or None, arrays
