"""Small graphs that need no framework."""

from exporter.ir import Binding, Body, BodyKind, Category, GraphBuilder


def op(builder, type, *inputs, name="", scope=(), shape=(2, 3), **fields):
    """Add an op with one output, and return that."""
    return builder.node(type, name, scope, inputs, **fields).add_output("float32", shape)


def chain(length, type="Relu"):
    builder = GraphBuilder()
    value = builder.input("x", "float32", (2, 3))
    for _ in range(length):
        value = op(builder, type, value)
    builder.output("y", value)
    return builder.graph


def fan(width):
    builder = GraphBuilder()
    value = builder.input("x", "float32", (2, 3))
    builder.output("y", op(builder, "Sum", *(op(builder, "Relu", value) for _ in range(width))))
    return builder.graph


def dense(length, reach):
    """Each op reads the `reach` values before it."""
    builder = GraphBuilder()
    values = [builder.input("x", "float32", (2, 3))]
    for _ in range(length):
        values.append(op(builder, "Sum", *values[-reach:]))
    builder.output("y", values[-1])
    return builder.graph


def flat_convnet(blocks):
    """Numbered layers with their weights, and no scopes."""
    builder = GraphBuilder()
    value = builder.input("x", "float32", (2, 3))
    for index in range(blocks):
        kernel = builder.parameter(f"kernel_{index}", "float32", (3, 3))
        value = op(
            builder, "Conv", value, kernel, name=f"conv_{index}", category=Category.CONVOLUTION
        )
        value = op(builder, "Relu", value, name=f"relu_{index}")
    builder.output("y", value)
    return builder.graph


def while_loop():
    """`while Less(i, limit): i = Add(i, step)`, where `limit` is a loop variable too."""
    main, condition, body = GraphBuilder(), GraphBuilder(), GraphBuilder()
    start, limit, step = (main.input(name, "int32", ()) for name in ("start", "limit", "step"))
    condition.output("go", op(condition, "Less", condition.input("i"), condition.input("n")))
    i, n = body.input("i"), body.input("n")
    body.output("i", op(body, "Add", i, step))
    body.output("n", n)
    bindings = (Binding(0, feedback=0), Binding(1, feedback=1))
    result = op(main, "While", start, limit, name="loop")
    result.producer.bodies = (
        Body(BodyKind.CONDITION, condition.graph, bindings),
        Body(BodyKind.BODY, body.graph, bindings),
    )
    main.output("y", result)
    return main.graph
