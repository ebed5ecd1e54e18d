"""What one run of a whole model costs, through its calls, loops and branches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from exporter.analysis.costs.figures import MEASURES, Cost, total
from exporter.analysis.costs.nodes import NOTHING, NodeCounter, lacking, stored_kind
from exporter.analysis.costs.sizes import Sizes, check_names
from exporter.ir import Body, BodyKind, Graph, Node, NodeKind
from exporter.ir.dims import LARGEST
from exporter.ir.work import COSTLIEST_BRANCH
from exporter.passes.inline import inline

_BRANCHES = (BodyKind.TRUE, BodyKind.FALSE, BodyKind.CASE)


@dataclass(slots=True, eq=False)
class Costs:
    """What a model costs, node by node."""

    flat: Graph
    """The model with its bodies opened, whose nodes these are."""
    sizes: Sizes
    of: dict[Node, Cost]
    per_run: dict[Node, Cost]
    """What one run of each node costs, whereas `of` counts all the trips of a loop."""
    left_out: defaultdict[tuple[str, str], list[Node]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """For a measure and a reason, the nodes that the total lacks."""
    has_branches: bool = False
    """Whether the multiply-accumulates are those of the costliest branch of some choice."""

    def notes(self) -> list[str]:
        """Return what the readers say of how their nodes are counted."""
        counted = (node for node, cost in self.of.items() if cost.parameters or node.inputs)
        found = (node.work.note for node in counted if node.work and node.work.note)
        return list(dict.fromkeys([*found, COSTLIEST_BRANCH] if self.has_branches else found))

    def backward(self) -> Cost | None:
        """Return the cost of the backward pass, if the graph has one."""
        found = [cost for node, cost in self.of.items() if node.is_backward]
        return total(found) if found else None


def count_costs(graph: Graph, dims: Mapping[str, int], flat: Graph | None = None) -> Costs:
    """Count a model with these sizes for its symbols. `flat` is `inline(graph)`, if at hand."""
    flat, sizes = flat or inline(graph), Sizes({**graph.dims, **dims})
    sizes.visit_all(flat)
    if dims:
        check_names(flat, dims, sizes.names_batch)
    counter = NodeCounter(sizes)
    per_run = dict(zip(flat.nodes, map(counter.cost, flat.nodes), strict=True))
    costs = Costs(flat, sizes, per_run if flat is graph else per_run.copy(), per_run)
    unknown = {
        cost: measures
        for cost in set(costs.of.values())
        if (measures := [each for each in MEASURES if not cost.figure(each)[1]])
    }
    if unknown:
        for node, cost in costs.of.items():
            for measure in unknown.get(cost, ()):
                costs.left_out[measure, counter.why_unknown(node, measure)].append(node)
    if flat is not graph:
        _Runs(costs).count(graph, frozenset())
    return costs


def _depends_on_runs(node: Node) -> bool:
    kind = stored_kind(node)
    return kind.is_weight or bool(kind is NodeKind.OP and node.work and node.work.macs)


class _Runs:
    """Walks the bodies in the order in which `inline` opens them, meeting each node's copy."""

    def __init__(self, costs: Costs) -> None:
        self._costs = costs
        self._copies = filter(_depends_on_runs, costs.flat.nodes)
        self._weights: set[Node] = set()

    def count(self, graph: Graph, running: frozenset[Graph]) -> list[Node]:
        """Count one run of a graph, and return the copies that have multiply-accumulates."""
        running |= {graph}
        multiplying: list[Node] = []
        for node in graph.nodes:
            if node.bodies:
                bodies = [body for body in node.bodies if body.graph not in running]
                multiplying += self._count_bodies(node, bodies, running)
                if bodies and bodies[0].kind is BodyKind.CALL:
                    continue
                if len(bodies) < len(node.bodies):
                    self._leave_out(node, "the depth of a recursion is unknown")
            if _depends_on_runs(node):
                copy = next(self._copies)
                if node in self._weights:
                    self._costs.of[copy] = NOTHING
                elif stored_kind(node).is_weight:
                    self._weights.add(node)
                elif self._costs.of[copy].macs:
                    multiplying.append(copy)
        return multiplying

    def _count_bodies(
        self, holder: Node, bodies: list[Body], running: frozenset[Graph]
    ) -> list[Node]:
        multiplying: list[Node] = []
        branches: list[list[Node]] = []
        for body in bodies:
            inside = self.count(body.graph, running)
            if body.kind in _BRANCHES:
                branches.append(inside)
            elif body.kind is BodyKind.CALL:
                multiplying += inside
            elif inside:
                multiplying += self._repeat(inside, holder, body)
        branches.sort(key=self._macs, reverse=True)
        for cheaper in branches[1:]:
            self._multiply(cheaper, 0)
        self._costs.has_branches |= any(branches)
        return multiplying + (branches[0] if branches else [])

    def _repeat(self, nodes: list[Node], holder: Node, body: Body) -> list[Node]:
        formula = holder.work and holder.work.trips
        trips = self._costs.sizes.count(formula, holder) if formula else frozenset[str]()
        once = self._macs(nodes)
        if isinstance(trips, int) and trips * once <= LARGEST:
            self._multiply(nodes, trips + (body.kind is BodyKind.CONDITION))
            return nodes
        reason = f"a loop's trip count is unknown (each trip has {once:,})"
        if isinstance(trips, frozenset) and trips:
            reason = lacking(trips)
        for node in nodes:
            self._leave_out(node, reason)
        return []

    def _macs(self, nodes: list[Node]) -> int:
        return sum(self._costs.of[node].macs for node in nodes)

    def _multiply(self, nodes: list[Node], runs: int) -> None:
        for node in nodes:
            cost = self._costs.of[node]
            self._costs.of[node] = cost._replace(macs=cost.macs * runs)

    def _leave_out(self, node: Node, reason: str) -> None:
        self._costs.left_out["macs", reason].append(node)
        self._costs.of[node] = self._costs.of.get(node, NOTHING)._replace(macs=0, unknown_macs=1)
