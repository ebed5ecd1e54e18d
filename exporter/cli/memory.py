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

_COUNT = click.IntRange(min=1)
_pytorch = under("For a PyTorch model or a folder")


@click.command(cls=Command, epilog=models.MODEL_HELP)
@click.argument("model")
@click.option(
    "--device",
    metavar="NAME",
    help="cpu, cuda, or a GPU such as h100 or rtx4090, whose capacity is then the limit.",
)
@click.option(
    "--fits",
    metavar="SIZE",
    help="A limit, such as 24GB or 80GiB. Exit with 1 if the peak is over it.",
)
@click.option("--output", "-o", metavar="FILE", help="Plot the step in an .svg, .png or .html.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@_pytorch("--training", is_flag=True, help="Measure a training step, not inference.")
@_pytorch("--optimizer", metavar="NAME", help="adamw (the default), adamw8bit, sgd, none and more.")
@_pytorch("--autocast", metavar="DTYPE", help="Run the model under autocast: bfloat16 or float16.")
@_pytorch("--checkpointing", is_flag=True, help="Turn on the model's own checkpointing.")
@_pytorch("--gradient-accumulation", type=_COUNT, default=1, help="Batches for each step.")
@_pytorch("--dtype", metavar="DTYPE", help="Cast the weights, such as to bfloat16.")
@_pytorch("--lora", type=_COUNT, metavar="RANK", help="Train adapters on the linear layers.")
@_pytorch("--quantization", metavar="NAME", help="int8, nf4, awq, gptq, fp8, mxfp4 or none.")
@_pytorch("--generate", type=_COUNT, metavar="N", help="Write so many tokens after the prompt.")
@_pytorch("--run", is_flag=True, help="Really run a step that depends on the values of tensors.")
@_pytorch("--ranks", type=_COUNT, default=1, help="Estimate one of so many ranks.")
@_pytorch("--sharding", metavar="NAME", help="fsdp (the default), zero1, zero2, zero3 or tp.")
@models.read_flags()
def memory(
    model: str,
    output: str | None,
    as_json: bool,
    flags: models.ReadFlags,
    **settings: Any,
) -> None:
    """Find the peak memory of inference or training, and what fills it."""
    from exporter.reports.memory.result import TYPES

    if output is not None:
        file_type(output, TYPES)  # Reading can be slow, so refuse a wrong extension first.
    settings |= {"dims": flags.dims, "format": flags.format, "strict": flags.strict}
    options = flags.parsed_options()
    with working(f"Measuring {model}"), models.loaded_argument(model, flags) as call:
        result = exporter.memory(call.model, call.inputs, kwargs=call.kwargs, **settings, **options)
        if output is not None:
            result.save(output)
    say_report(result, as_json)
    if result.fits is None and result.to_dict()["limit_bytes"]:
        raise UsageError(
            "It may or may not fit. The report says what is unknown, and what to give."
        )
    click.get_current_context().exit(1 if result.fits is False else 0)
