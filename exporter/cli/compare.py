"""`tbexport compare`."""

from __future__ import annotations

import re
import zipfile
import zlib
from typing import Any

import click

import exporter
from exporter.cli import models
from exporter.cli.flags import Command
from exporter.cli.results import check_picture, say_report, write_graph
from exporter.cli.terminal import working
from exporter.errors import UsageError
from exporter.files import protect
from exporter.readers.toolkit.files import ModelFile


@click.command(
    cls=Command,
    short_help="Run two models, and find where their values part.",
    epilog="Each of A and B is an ONNX or TFLite file, or Python code as package.module:callable.",
)
@click.argument("a")
@click.argument("b")
@click.option(
    "--inputs", "arrays_file", metavar="FILE.npz", help="Real inputs, as numpy.savez writes them."
)
@click.option(
    "--rtol", type=float, help="The relative tolerance. By default it follows the dtypes."
)
@click.option("--atol", type=float, help="The absolute tolerance.")
@click.option("--signature", help="The signature to run, of a TFLite model.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--logdir", help="Export A with the result. Colour it by XLA cluster.")
@click.option("--output", "-o", metavar="FILE", help="Draw A with the result.")
@models.read_flags()
def compare(
    a: str,
    b: str,
    arrays_file: str | None,
    rtol: float | None,
    atol: float | None,
    signature: str | None,
    as_json: bool,
    logdir: str | None,
    output: str | None,
    flags: models.ReadFlags,
) -> None:
    """Run two models, and find where their values part.

    Exit with 0 if they are close, 1 if they are not, 2 on an error.
    """
    if flags.inputs and arrays_file:
        raise UsageError("Give either --input or --inputs, not both.")
    check_picture(output)
    stored = _stored_inputs(arrays_file) if arrays_file else None
    options = flags.parsed_options()
    signature = options.pop("signature", signature)
    for name in options:
        raise UsageError(f"The option {name!r} does not apply to compare. Leave it out.")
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
            dims=flags.dims,
            format=flags.format,
            strict=flags.strict,
        )
    write_graph(result, output, logdir, flags.strict)
    say_report(result, as_json)
    click.get_current_context().exit(0 if result.close else 1)


def _stored_inputs(path: str) -> tuple[tuple[Any, ...] | None, dict[str, Any]]:
    """Return the arrays of an `.npz` file by position and by name, or the one of an `.npy` file."""
    import numpy as np

    try:
        with ModelFile(path) as file:
            protect(path)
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
