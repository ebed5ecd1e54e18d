"""Finds blocks: paths that part and meet again, and rows of layers that come again and again."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from exporter.ir import Category, Node
from exporter.ir.tensors import element_count
from exporter.ir.work import MULTIPLYING
from exporter.passes.structure.formulas import NORMS
from exporter.passes.structure.groups import Group, gather
from exporter.passes.structure.repeats import find_runs
from exporter.passes.structure.verbs import verb

ATTENTION, MLP, TRANSFORMER = "attention", "MLP", "transformer"

_REACH = (1 << 1024) - 1
"""A path may part from another and meet it again within this many layers, one for each bit."""
_EXCITATION, _BRANCHES, _PATHS = "squeeze and excitation", "branches", "parallel paths"
_NAMES = {ATTENTION: "attention", MLP: "mlp", _EXCITATION: "squeeze_excite"}
_PLAIN = ("separable", "inverted bottleneck", "layers")
"""The blocks without a skip connection, with which a stage begins."""
_DEEPEST = 4
_FEW = 8
_CONV, _POINTWISE = Category.CONVOLUTION, "pointwise"


def find_blocks(layers: list[Group]) -> list[Group]:
    """Return the blocks among a scope's layers, and the layers that are in none."""
    joins = _Joins(layers)
    return _pair(_repeated(_like_blocks(joins.row, joins.closed)))


class _Joins:
    """Makes a block at each layer where paths meet, from just after the layer where they parted."""

    def __init__(self, layers: list[Group]) -> None:
        self.row: list[Group] = []
        self.closed: set[Group] = set()
        """The blocks that have a skip connection."""
        self._layers = layers
        self._last_read = {read: layer.first for layer in layers for read in layer.reads}
        self._ancestors = [1]
        """Bit `n` of a layer's number is set if it depends on the layer `n` places earlier."""
        self._forks: dict[Group, int] = {}
        self._long_skip = 0
        """Where the last connection across stages ends, as in a U-Net or a pyramid of features."""
        for layer in layers[1:]:
            at = layer.first
            masks = [self._ancestors[n] << at - n for n in layer.reads if at - n < 1024] or [0]
            common = union = masks[-1]
            for mask in masks[:-1]:
                common, union = common & mask or common, union | mask
            self._ancestors.append(union & _REACH | 1)
            if not self._takes_norm(layer):
                self.row.append(layer)
            if sum(bool(common & mask) for mask in masks) > 1:
                self._join(at - (common & -common).bit_length() + 1, layer)

    def _follows(self, fork: int, at: int) -> bool:
        return bool(self._ancestors[at] >> at - fork & 1)

    def _takes_norm(self, layer: Group) -> bool:
        """Add a normalisation to the block whose result it is, unless that has one in front."""
        block = self.row[-1] if self.row else None
        if block not in self.closed or layer.name not in NORMS or layer.reads != [block.last]:
            return False
        has_norm = any(each.name in NORMS for each in block.members)
        if has_norm or self._last_read[block.last] != layer.first:
            return False
        block.members.append(layer)
        block.ops += layer.ops
        block.last = layer.last
        return True

    def _join(self, fork: int, join: Group) -> None:
        if fork < self._long_skip:
            return
        start, is_tight = len(self.row) - 1, True
        while start and self.row[start - 1].last > fork:
            start -= 1
            each = self.row[start]
            if each.first <= fork:
                return
            if self._last_read.get(each.last, 0) > join.first and self._follows(fork, each.last):
                is_tight = False  # Something inside is read later, as a cache is.
            if not is_tight and (fork not in join.reads or each in self.closed):
                return
        # What only happens to be computed here, for this block and for others, stays outside.
        for at, each in enumerate(self.row[start:], start):
            if self._follows(fork, each.last):
                break
            if self._last_read.get(each.last, 0) > join.first:
                start = at + 1
        members = self.row[start:]
        is_nest = any(each in self.closed and self._forks[each] != fork for each in members)
        has_skip = self._has_skip(fork, members)
        if not any(each.products for each in members[:-1]) or (is_nest and not is_tight):
            return
        follows_block = is_nest and start and self.row[start - 1] in self.closed and not has_skip
        is_deep = any(each.depth >= _DEEPEST for each in members)
        if follows_block or is_deep or self._changes_size(fork, members):
            self._long_skip = join.first
            return
        if self._is_preactivation(start - 1, join) if has_skip else self._is_part(fork, start):
            start -= 1
        self.row[start:] = [self._block(self.row[start:], fork, has_skip)]

    def _is_preactivation(self, at: int, join: Group) -> bool:
        """Tell a normalisation between two blocks that only the second's branches read."""
        if at < 1 or self.row[at - 1] not in self.closed or self.row[at].name not in NORMS:
            return False
        return self.row[at].last not in join.reads

    def _is_part(self, fork: int, start: int) -> bool:
        """Tell a layer that only this block reads, and whose result is a part of the block's."""
        layer, join = self._layers[fork], self.row[-1]
        if not start or self.row[start - 1] is not layer or self._last_read[fork] != join.first:
            return False
        is_concat = join.lead is not None and join.lead.category is Category.MOVEMENT
        kinds = {node.category for each in self.row[start - 1 :] for node in each.products}
        return is_concat and fork in join.reads and len(layer.products) == 1 and kinds == {_CONV}

    def _block(self, members: list[Group], fork: int, has_skip: bool) -> Group:
        block = gather("", "", members)
        block.role = self._role(fork, block, has_skip)
        block.name = _NAMES.get(block.role, "block")
        block.members = _repeated([x for each in members for x in self._parts(each, block, fork)])
        if block.role == _BRANCHES:
            block.members = _branches(block.members, fork)
        self._forks[block] = fork
        if has_skip and block.role != _EXCITATION:
            self.closed.add(block)
        return block

    def _parts(self, inner: Group, block: Group, fork: int) -> list[Group]:
        """Open a block that turns out to be only the beginning, or the core, of a larger one."""
        if inner not in self._forks or inner.role == _EXCITATION:
            return [inner]
        is_core = inner not in self.closed and inner.role in (block.role, _PATHS)
        is_beginning = self._forks[inner] == fork and inner not in self.closed
        return inner.members if is_core or is_beginning else [inner]

    def _has_skip(self, fork: int, members: list[Group]) -> bool:
        """Tell a sum of which one term is the block's input, or a mere projection of it."""
        join = members[-1]
        lead, most = join.lead, int(sum(len(each.products) for each in members) > 2)
        if not lead or lead.category is Category.MOVEMENT or verb(lead.op) == "multiply":
            return False
        if join.products and not join.has(_CONV):  # A compiler fuses the sum into a convolution.
            return False
        for at in join.reads:
            products = 0
            for _ in range(3):
                layer = self._layers[at]
                if at > fork and len(layer.reads) == 1:
                    products, at = products + len(layer.products), layer.reads[0]
            if at == fork and products <= most:
                return True
        return False

    def _changes_size(self, fork: int, members: list[Group]) -> bool:
        """Tell a way through other resolutions. Attention may take its keys at a lower one."""
        if self.closed.isdisjoint(members) and any(map(_attends, members)):
            return False
        ends = (self._layers[fork].resolution, members[-1].resolution)
        inner = [each for each in members if each.resolution not in ends]
        is_known = not any(isinstance(each, tuple) for each in ends)
        return any(each in self.closed or (is_known and each.has(_CONV)) for each in inner)

    def _role(self, fork: int, block: Group, has_skip: bool) -> str:
        *inner, join = block.members
        own = [n for each in block.members if self._follows(fork, each.last) for n in each.ops]
        products = [node for node in own if node.category in MULTIPLYING]
        is_nest = not self.closed.isdisjoint(inner)
        is_active = any(map(_activates, own))
        if not is_nest and _attends(block):
            is_parallel = is_active and not block.has(_CONV) and len(products) > 4
            return TRANSFORMER if is_parallel else ATTENTION
        if has_skip:
            is_dense = not block.has(_CONV) or list(map(_kernel, products)) == [_POINTWISE] * 2
            if is_dense and len(products) in (2, 3) and is_active and not is_nest:
                return MLP
            return "inverted residual" if _is_inverted(block.products) else "residual"
        if join.lead and join.lead.category is Category.MOVEMENT:
            return _BRANCHES
        first = inner[0].lead or (inner[0].ops[0] if inner[0].ops else None)
        is_pooled = first and first.category in (Category.POOLING, Category.REDUCTION)
        if is_pooled and fork in join.reads and len(block.products) == 2:
            return _EXCITATION
        return _PATHS


def _branches(members: list[Group], fork: int) -> list[Group]:
    """Gather each chain of layers that leaves the fork, if several do."""
    chains: list[list[Group]] = []
    for each in members[:-1]:
        if chains and chains[-1][0].reads == [fork] and each.reads == [chains[-1][-1].last]:
            chains[-1].append(each)
        else:
            chains.append([each])
    if sum(chain[0].reads == [fork] for chain in chains) < 2:
        return members
    return [*(gather("branch", "branch", x) if x[1:] else x[0] for x in chains), members[-1]]


def _activates(node: Node) -> bool:
    word = verb(node.op)
    return word in ("erf", "tanh") or (node.category is Category.ACTIVATION and word != "softmax")


def _attends(group: Group) -> bool:
    """Tell fused attention, or a softmax between two products that each take two activations."""
    if group.has(Category.ATTENTION):
        return True
    if not any(verb(node.op) == "softmax" for node in group.ops):
        return False
    if not group.members:
        return len(group.products) > 3 and group.name == "matmul"
    return sum(x.name == "matmul" for x in group.members) > 1 or any(
        each.role == ATTENTION for each in group.members
    )


def _kernel(node: Node) -> str:
    """Tell convolutions apart as far as a kernel's shape does, whatever the order of its axes."""
    shape = node.inputs[1].shape if node.inputs[1:] and node.inputs[1] else None
    if node.category is not _CONV:
        return node.category
    ones = (shape or ()).count(1)
    if ones == 1 or "depthwise" in node.op.lower():
        return "depthwise"
    return _POINTWISE if ones else "spatial"


def _is_inverted(products: Sequence[Node]) -> bool:
    if len(products) < 3 or _kernel(products[1]) != "depthwise":
        return False
    shapes = [
        (node.outputs and node.outputs[0].shape) or () for node in (products[1], products[-1])
    ]
    wide, narrow = (element_count(shape[1:]) or 0 for shape in shapes)
    return wide > narrow


def _design(group: Group) -> Hashable:
    """Return what alike groups share, whatever their widths."""
    if not group.members and not group.is_block:
        return tuple(map(_kernel, group.products)) or group.name
    if group.role == _EXCITATION:
        return group.role
    if group.role == MLP:  # One that mixes tokens is not one that mixes channels.
        return MLP, *(value.shape for value in group.products[-1].outputs)
    if group.role.endswith("residual") and group.has(_CONV):  # With or without a projection.
        return group.resolution, frozenset(map(_kernel, group.products)), len(group.products) > 2
    convolutions = sum(node.category is _CONV for node in group.products)
    return group.role, group.resolution, convolutions if group.members else len(group.products)


def _like_blocks(row: list[Group], closed: set[Group]) -> list[Group]:
    """Make a block of layers that are those of a residual block, without its skip connection."""
    designs: dict[tuple[Hashable, ...], str] = {}
    for block in row:
        layers = [each for each in block.members if each.products]
        if block in closed and block.has(_CONV) and 1 < len(layers) <= _FEW:
            design = tuple(map(_design, layers))
            if ("depthwise",) in design[1:-1]:  # The first such block of a net may not expand.
                designs[design[design.index(("depthwise",)) :]] = "separable"
            designs[design] = "inverted bottleneck" if _is_inverted(block.products) else "layers"
    if not designs:
        return row
    own, found, at = list(map(_design, row)), list[Group](), 0
    while at < len(row):
        size = next((n for n in range(_FEW, 1, -1) if _is_one_of(own, at, n, designs)), 1)
        members = row[at : at + size]
        if size > 1 and _is_chain(members):
            found.append(gather("block", designs[tuple(own[at : at + size])], members))
            at += size
        else:
            found.append(row[at])
            at += 1
    return found


def _is_one_of(
    own: list[Hashable], at: int, size: int, designs: dict[tuple[Hashable, ...], str]
) -> bool:
    return at + size <= len(own) and tuple(own[at : at + size]) in designs


def _is_chain(members: list[Group]) -> bool:
    return all(each.members or each.first - 1 in each.reads for each in members[1:])


def _repeated(row: list[Group]) -> list[Group]:
    """Make a block of each period of a row that repeats."""
    if len(row) < 4:
        return row

    designs = list(map(_design, row))

    def is_block(start: int, period: int) -> bool:
        members, own = row[start : start + period], designs[start : start + period]
        roles = [each.role for each in members]
        if own[-1] == ("depthwise",):  # A separable convolution ends with its pointwise half.
            return False
        if period == 1:
            return True
        if any(own == own[:size] * (period // size) for size in range(1, period // 2 + 1)):
            return False
        if roles[-1] in (ATTENTION, "residual") and MLP in roles:  # A block ends with its MLP.
            return False
        inner = [x for x in members if x.is_block and x.has(_CONV) and x.role != _EXCITATION]
        is_stage = len(set(map(_design, inner))) < len(inner) or any(
            x.role in _PLAIN for x in inner
        )
        if inner[1:] and is_stage:
            return False
        after = row[start + period : start + 2 * period]
        is_fed = any(each.members or members[-1].last in each.reads for each in after)
        return is_fed and sum(len(each.products) for each in members) > 1

    found, done = list[Group](), 0
    for start, period, count in find_runs(designs, is_block):
        if period > 1:
            found += row[done:start]
            done = start + period * count
            found += (_block(row[at : at + period]) for at in range(start, done, period))
    return found + row[done:]


def _block(members: list[Group]) -> Group:
    roles = [each.role for each in members]
    if roles.count(ATTENTION) > 2:
        return gather("block", "blocks", _pair(members))
    after = members[roles.index(ATTENTION) :] if ATTENTION in roles else []
    is_transformer = any(map(_feeds_forward, after))
    return gather("block", TRANSFORMER if is_transformer else "layers", members)


def _feeds_forward(group: Group) -> bool:
    """Tell an MLP, or what stands in for one: experts, or an MLP around a convolution."""
    role = group.role
    return role == MLP or (role == "residual" and group.products[0].category is not _CONV)


def _pair(row: list[Group]) -> list[Group]:
    """Make a block of attention and the MLP after it, even if there is only one such."""
    found: list[Group] = []
    for group in row:
        start = len(found)
        if _feeds_forward(group):
            while start and found[start - 1].role == ATTENTION:
                start -= 1
        role = TRANSFORMER
        if group.role == MLP and group.has(_CONV) and start == len(found) > 1:
            at = start - 1 - (found[-1].role == _EXCITATION)
            if found[at].role == "residual":  # Convolutions mix the tokens.
                start, role = at, "layers"
        members = [*found[start:], group]
        found[start:] = [gather("block", role, members) if members[1:] else group]
    return found
