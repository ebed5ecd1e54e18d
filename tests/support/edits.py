"""Random graphs, and known edits to them."""

from exporter.ir import Graph, GraphBuilder, Node, NodeKind
from exporter.ir.copying import copy_node


def random_graph(random, size, ops="ABC", tangled=False):
    """Few op types, so that much looks alike. `tangled` adds cycles, control edges, dead ends."""
    builder = GraphBuilder()
    values = [builder.input(f"x{n}", "float32", (2, 3)) for n in range(random.randint(1, 2))]
    nodes = []
    for _ in range(size):
        inputs = [values[-1] if random.random() < 0.7 else random.choice(values[-8:])]
        if random.random() < 0.3:
            inputs.append(random.choice(values[-8:]))
        if random.random() < 0.3:
            inputs.append(builder.parameter("", "float32", (3, 3)))
        node = builder.node(random.choice(ops), inputs=inputs, attrs={"axis": 0})
        values += (node.add_output("float32", (2, 3)) for _ in range(random.choice((1, 1, 1, 2))))
        nodes.append(node)
    if tangled:
        for node in random.sample(nodes, size // 4):
            node.inputs[0] = random.choice(values)
        for node in random.sample(nodes, size // 4):
            node.control_inputs = tuple(random.sample(nodes, 2))
    else:
        read = {producer for node in nodes for producer in node.producers()}
        for number, node in enumerate(node for node in nodes if node not in read):
            builder.output(f"y{number}", node.outputs[0])
    return numbered(builder.graph)


def numbered(graph, prefix="n"):
    """Generate names as exporters do, so that an edit shifts all later ones."""
    for number, node in enumerate(graph.nodes):
        if node.kind not in (NodeKind.INPUT, NodeKind.OUTPUT):
            node.name = f"{prefix}_{node.op}_{number}"
    return graph


def copied(graph):
    copies = {node: copy_node(node) for node in graph.nodes}
    for node, copy in copies.items():
        copy.inputs = [each and copies[each.producer].outputs[each.port] for each in node.inputs]
        copy.control_inputs = tuple(copies[each] for each in node.control_inputs)
    return Graph(graph.name, list(copies.values()), graph.format, graph.native)


def disguised(graph, random):
    """Rename and shuffle every node. Only the inputs and outputs keep their order."""
    graph = copied(graph)
    boundary = graph.inputs + graph.outputs
    inner = [node for node in graph.nodes if node.kind not in (NodeKind.INPUT, NodeKind.OUTPUT)]
    graph.nodes = random.sample(inner, len(inner)) + boundary
    for number, node in enumerate(graph.nodes):
        node.name, node.scope, node.original_name = f"other{number}", (f"s{number % 3}",), None
        node.control_inputs = node.control_inputs[::-1]
    return graph


def insert_after(graph, value, op, weight=False):
    """Put a new op between a value and all its readers."""
    node = Node(op, "inserted", inputs=[value], attrs={"axis": 0})
    output = node.add_output(value.dtype, value.shape)
    for reader in graph.nodes:
        reader.inputs = [output if each is value else each for each in reader.inputs]
    new = [node]
    if weight:
        new.insert(0, Node("Parameter", "weight", kind=NodeKind.PARAMETER))
        node.inputs.append(new[0].add_output("float32", (3, 3)))
    position = graph.nodes.index(value.producer) + 1
    graph.nodes[position:position] = new
    return node


def ops_of(graph):
    return [node for node in graph.nodes if node.kind is NodeKind.OP]


def counts(result):
    return len(result.added), len(result.removed), len(result.changed)
