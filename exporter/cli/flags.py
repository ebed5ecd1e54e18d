"""Sets of flags that sub-commands share, each under its own heading in the help."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

BARE = "true"
"""The value of a `--profile` without a trace."""
_TRACES = (".json", ".gz")


class Flag(click.Option):
    """An option that the help lists under a heading."""

    def __init__(self, *args: Any, heading: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.heading = heading


class Command(click.Command):
    """A sub-command whose help has those headings."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Let `--profile` take the next word only if that can be a trace, and not a model."""
        for at, word in enumerate(args):
            if word == "--profile" and not "".join(args[at + 1 : at + 2]).lower().endswith(_TRACES):
                args[at] = f"{word}={BARE}"
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the command's own options, then each heading's."""
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "heading", "Options"), []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def under(heading: str) -> Callable[..., Decorator]:
    """Return a `click.option` for the flags under one heading."""
    return functools.partial(click.option, cls=Flag, heading=heading)


def gathered(argument: str, record: type, *flags: Decorator) -> Decorator:
    """Return a decorator that adds flags to a command, and passes them as one dataclass."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**values: Any) -> None:
            names = values.keys() & {field.name for field in dataclasses.fields(record)}
            fields = {name: values.pop(name) for name in names}
            command(**values, **{argument: record(**fields)})

        decorated: Callable[..., None] = run
        for flag in reversed(flags):
            decorated = flag(decorated)
        return decorated

    return decorate
