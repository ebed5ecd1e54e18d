"""`tbexport memory`."""

from __future__ import annotations

from typing import Any

import click

import exporter
from exporter.cli import models
from exporter.cli.flags import Command, under
from exporter.cli.results import say_report
from exporter.cli.terminal import working
from exporter.errors import UsageError
from exporter.files import file_type

_training = under("Training a PyTorch model")


@click.command(cls=Command, epilog=models.MODEL_HELP)
@click.argument("model")
@click.option(
    "--fits",
    metavar="SIZE",
    help="A limit, such as 24GB or 80GiB. Exit with 1 if the peak is over it.",
)
@click.option("--output", "-o", metavar="FILE", help="Plot the step in an .svg or .png.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@_training("--training", is_flag=True, help="Measure a training step, not inference.")
@_training(
    "--optimizer", metavar="NAME", help="sgd, momentum, adam, adamw or another of PyTorch's."
)
@_training("--autocast", metavar="DTYPE", help="Run the model under autocast: bfloat16 or float16.")
@_training("--checkpointing", is_flag=True, help="Turn on a Hugging Face model's checkpointing.")
@_training("--ranks", type=click.IntRange(min=1), default=1, help="Estimate one of so many ranks.")
@_training("--sharding", metavar="NAME", help="fsdp (the default), zero1, zero2 or zero3.")
@models.read_flags()
def memory(
    model: str,
    output: str | None,
    as_json: bool,
    flags: models.ReadFlags,
    **settings: Any,
) -> None:
    """Find the peak memory of inference or training, and what fills it."""
    from exporter.reports.memory.result import PLOTS

    if output is not None:
        file_type(output, PLOTS)  # Reading can be slow, so refuse a wrong extension first.
    settings |= {"dims": flags.dims, "format": flags.format, "strict": flags.strict}
    options = flags.parsed_options()
    with working(f"Measuring {model}"), models.loaded_argument(model, flags) as call:
        result = exporter.memory(call.model, call.inputs, kwargs=call.kwargs, **settings, **options)
    if output is not None:
        result.save(output)
    say_report(result, as_json)
    if settings["fits"] is not None and result.fits is None:
        raise UsageError("Some sizes are unknown, so it may or may not fit. Give them with --dim.")
    click.get_current_context().exit(1 if result.fits is False else 0)
