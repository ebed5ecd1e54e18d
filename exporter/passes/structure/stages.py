"""Gathers blocks into stages, and sets apart the stem, the head and long runs of arithmetic."""

from __future__ import annotations

from itertools import groupby

from exporter.ir import Category
from exporter.passes.side_work import LAYERS
from exporter.passes.structure.groups import Group, gather

ARITHMETIC = "arithmetic"

_LONG_AT_AN_END, _LONG_BETWEEN = 6, 10
"""How many ops make a long run: at either end of a scope, and between its layers."""
_LARGEST_STEM, _LARGEST_HEAD = 10, 4
"""In products."""
_FEW = 14


def box_arithmetic(row: list[Group], is_whole_model: bool) -> list[Group]:
    """Gather each long run of ops that has neither a layer nor a module in it."""
    runs = [(is_minor, list(run)) for is_minor, run in groupby(row, _is_arithmetic)]
    found: list[Group] = []
    for at, (is_minor, run) in enumerate(runs):
        least = _LONG_BETWEEN if 0 < at < len(runs) - 1 else _LONG_AT_AN_END
        if is_minor and runs[1:] and len(run) >= least:
            name = "postprocess" if at == len(runs) - 1 else ARITHMETIC
            found.append(
                gather("preprocess" if is_whole_model and not at else name, ARITHMETIC, run)
            )
        else:
            found += run
    return found


def _is_arithmetic(group: Group) -> bool:
    if group.members or not group.lead or group.name.endswith(("norm", "embedding")):
        return False
    is_layer = group.lead.category in LAYERS or group.lead.category is Category.CONTROL
    return not is_layer and all(box.node for box in group.boxes)


def find_stages(row: list[Group]) -> list[Group]:
    """Return the stem, the stages and the head. A short row without blocks stays as it is."""
    blocks = [at for at, group in enumerate(row) if group.is_block]
    layers = [at for at, group in enumerate(row) if group.products]
    if not layers or (len(blocks) < 2 and len(row) <= _FEW):
        return row
    convolutions = [at for at in layers if row[at].has(Category.CONVOLUTION)]
    start, end = 0, (convolutions or layers)[-1] + 1
    if not blocks and end == layers[-1] + 1 and row[-1].role != ARITHMETIC:
        end = len(row)  # There is no head.
    if blocks:
        start = blocks[0] if layers.index(blocks[0]) <= _LARGEST_STEM else 0
        is_small = len(layers) - layers.index(blocks[-1]) - 1 <= _LARGEST_HEAD
        end = blocks[-1] + 1 if is_small else max(end, blocks[-1] + 1)
    stem, head = row[:start], row[end:]
    has_table = any(each.name == "embedding" for each in stem)
    is_text = has_table and not any(each.has(Category.CONVOLUTION) for each in stem)
    name = "stem" if any(each.products for each in stem) else "preprocess"
    return [
        *_end("embeddings" if is_text else name, stem),
        *_stages(row[start:end]),
        *(_end("head", head) if any(each.products for each in head) else head),
    ]


def _end(name: str, row: list[Group]) -> list[Group]:
    """Gather a stem or a head, without the arithmetic at the model's very ends."""
    inner = [at for at, each in enumerate(row) if not each.name.endswith("process")]
    if len(inner) < 2:
        return row
    start, end = inner[0], inner[-1] + 1
    return [*row[:start], gather(name, name, row[start:end]), *row[end:]]


def _stages(row: list[Group]) -> list[Group]:
    runs: list[list[Group]] = []
    resolution, has_products = None, False
    for group in row:
        is_new = group.products and group.resolution != resolution
        if not runs or (has_products and (is_new or group.name == "embedding")):
            ready = runs[-1][-1:] if runs and _changes_to(runs[-1][-1], group) else []
            if ready:
                runs[-1].pop()
            runs.append(ready)
            has_products = False
        runs[-1].append(group)
        if group.products:
            resolution, has_products = group.resolution, True
    if len(row) <= _FEW and sum(len(run) > 1 for run in runs) < 2:
        return row
    if len(runs) == 1:
        name = "blocks" if any(group.is_block for group in row) else "layers"
        return [gather(name, name, row)]
    return [gather("stage", "stage", run) if run[1:] else run[0] for run in runs]


def _changes_to(last: Group, following: Group) -> bool:
    """Tell the pooling or resizing that makes the resolution of the next stage."""
    return not last.products and last.resolution == following.resolution
