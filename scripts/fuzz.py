"""Read damaged copies of our own test models, and report any that give a fault.

A copy must give an `ExportError`, or a valid graph that every writer takes. Any other exception
is a fault, as is an `InternalError`, a crash, a control character in a message, or passing a cap on
time or memory.

    python -m scripts.fuzz                                 # Every seed.
    python -m scripts.fuzz graph.pb --first 81 --cases 1   # One fault again.
"""

import argparse
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, MutableSequence
from contextlib import suppress
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each thread reserves memory.

import exporter
from exporter.errors import InternalError, LimitError
from exporter.ir import validate
from exporter.ir.serialization import deserialize, serialize
from exporter.passes.inline import inline
from tests.support.contract import assert_drawable
from tests.support.mutations import mutant
from tests.support.seeds import SEEDS

MEMORY_CAP, SECONDS_CAP = 1 << 30, 5
_SLOW_SEEDS_SHARE = 20
_STYLES = ("compact", "ports", "variables")
"""The interactive style shows the GraphDef, which is checked anyway, and is slow to pack."""
_OUTCOMES = ("read", "refused", "faults")
_READ, _REFUSED, _FAULT = range(3)


def check(path: Path, number: int = 0, format: str | None = None) -> bool:
    """Tell whether a file gives a graph. Raises at a fault."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", DeprecationWarning)  # As Python does for its users.
        warnings.filterwarnings("ignore", "Bool value .* enum", FutureWarning)  # Protobuf's own.
        try:
            graph = exporter.read(path, format=format)
        except InternalError:
            raise
        except exporter.ExportError as error:
            graph, texts = None, [error]
        else:
            texts = _write(graph, _STYLES[number % len(_STYLES)])
    for text in map(str, [*texts, *(each.message for each in caught)]):
        assert text.replace("\n", "").isprintable(), f"a control character is in {text[:300]!r}"
    for each in caught:
        assert issubclass(each.category, exporter.ExportWarning), str(each)
    return graph is not None


def _write(graph: exporter.Graph, style: str) -> list[object]:
    """Give a graph to every writer, and return what they would print."""
    validate(graph)
    with suppress(LimitError):  # Bodies are counted as they are opened.
        validate(flat := inline(graph))
        if not flat.nodes:
            return []
        assert_drawable(exporter.to_graph_def(graph))
        stored = deserialize(serialize(graph))
        exporter.draw(graph, style=style).render("dot")
        return [exporter.summary(graph), exporter.diff(graph, stored)]
    return []


def fuzz(name: str, numbers: range, case: Callable[[int], bool]) -> dict[str, int]:
    """Run cases in a capped process, which is replaced if it dies, and count their outcomes."""
    context = multiprocessing.get_context("fork")
    counts = context.RawArray("q", len(_OUTCOMES))
    while remaining := numbers[sum(counts) :]:
        worker = context.Process(target=_work, args=(name, remaining, case, counts))
        worker.start()
        worker.join()
        if worker.exitcode:
            cause = signal.strsignal(-worker.exitcode) if worker.exitcode < 0 else "an exit"
            print(f"FAULT {name} {numbers[sum(counts)]}: ended by {cause}", flush=True)
            counts[_FAULT] += 1
    return dict(zip(_OUTCOMES, counts, strict=True))


def _work(
    name: str, numbers: range, case: Callable[[int], bool], counts: MutableSequence[int]
) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    places = set()
    for number in numbers:
        signal.setitimer(signal.ITIMER_PROF, SECONDS_CAP)  # Of CPU time. It ends the process.
        try:
            outcome = _READ if case(number) else _REFUSED
        except Exception as error:
            fault = error.__cause__ if isinstance(error, InternalError) else error
            outcome, frames = _FAULT, traceback.extract_tb(fault.__traceback__)[-3:]
            if (place := "".join(traceback.format_list(frames))) not in places:
                places.add(place)
                print(f"FAULT {name} {number}: {repr(fault)[:400]}\n{place}", flush=True)
        counts[outcome] += 1
    signal.setitimer(signal.ITIMER_PROF, 0)


def _fuzz_seed(name: str, first: int, cases: int, path: Path) -> dict[str, int]:
    seed = SEEDS[name]
    assert check(seed.save(path))  # It also imports the reader, before any clock starts.

    def case(number: int) -> bool:
        path.write_bytes(mutant(name, number))
        return check(path, number, seed.format if number % 5 else None)

    count = -(-cases // _SLOW_SEEDS_SHARE) if seed.is_slow else cases
    return fuzz(name, range(first, first + count), case)


def main() -> int:
    """Fuzz the seeds that the command line names, and return 1 if there was any fault."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("seeds", nargs="*", help=f"any of: {', '.join(SEEDS)}")
    parser.add_argument("--cases", type=int, default=5000, help="how many copies of each seed")
    parser.add_argument("--first", type=int, default=0, help="the number of the first copy")
    arguments, faults = parser.parse_args(), 0
    if unknown := set(arguments.seeds) - set(SEEDS):
        parser.error(f"there is no seed {min(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.seeds or SEEDS:
            counts = _fuzz_seed(name, arguments.first, arguments.cases, Path(folder, name))
            print(f"{name}:", ", ".join(f"{n} {key}" for key, n in counts.items()), flush=True)
            faults += counts["faults"]
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
