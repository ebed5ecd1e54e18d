"""`tbexport compare`."""

from __future__ import annotations

import re
from typing import Any

import click

import exporter
from exporter.cli import models
from exporter.cli.flags import Command
from exporter.cli.results import check_picture, say_report, write_graph
from exporter.cli.terminal import working
from exporter.errors import UsageError


@click.command(
    cls=Command,
    short_help="Run two models, and find where their values part.",
    epilog="Each of A and B is an ONNX, TFLite, OpenVINO or .pt2 file, an .npz file of dumped "
    "tensors, or Python code as package.module:callable.",
)
@click.argument("a")
@click.argument("b")
@click.option(
    "--inputs",
    "--batches",
    "arrays_files",
    metavar="FILE.npz",
    multiple=True,
    help="Real inputs, as numpy.savez writes them. Repeat it for several batches.",
)
@click.option(
    "--rtol", type=float, help="The relative tolerance. By default it follows the dtypes."
)
@click.option("--atol", type=float, help="The absolute tolerance.")
@click.option(
    "--runtime-a", metavar="NAME", help="Run A unoptimised, or on this provider or device."
)
@click.option("--runtime-b", metavar="NAME", help="Likewise for B.")
@click.option("--signature", help="The signature to run, of a TFLite model.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--logdir", help="Export A with the result. Colour it by XLA cluster.")
@click.option("--output", "-o", metavar="FILE", help="Draw A with the result.")
@models.read_flags()
def compare(
    a: str,
    b: str,
    arrays_files: tuple[str, ...],
    rtol: float | None,
    atol: float | None,
    runtime_a: str | None,
    runtime_b: str | None,
    signature: str | None,
    as_json: bool,
    logdir: str | None,
    output: str | None,
    flags: models.ReadFlags,
) -> None:
    """Run two models, and find where their values part.

    Exit with 0 if they are close, 1 if they are not, 2 on an error.
    """
    if flags.inputs and arrays_files:
        raise UsageError("Give either --input or --inputs, not both.")
    check_picture(output)
    stored = list(map(_stored_inputs, arrays_files))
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
        result = exporter.compare(
            first.model,
            second.model,
            None if stored else given.inputs,
            kwargs=None if stored else given.kwargs,
            batches=stored or None,
            runtime_a=runtime_a,
            runtime_b=runtime_b,
            rtol=rtol,
            atol=atol,
            signature=signature,
            dims=flags.dims,
            format=flags.format,
            strict=flags.strict,
        )
    write_graph(result, (a, b), output, logdir, flags.strict)
    say_report(result, as_json)
    click.get_current_context().exit(0 if result.close else 1)


def _stored_inputs(path: str) -> Any:
    """Return the arrays of a file by position and by name."""
    from exporter.running.arguments import Arguments
    from exporter.running.array_files import load_arrays

    arrays = load_arrays(path)
    places = sorted((x for x in arrays if re.fullmatch(r"arr_\d+", x)), key=lambda x: int(x[4:]))
    return Arguments(tuple(map(arrays.pop, places)) or None, arrays)
