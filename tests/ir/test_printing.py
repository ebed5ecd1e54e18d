from exporter.ir import Binding, Body, BodyKind, GraphBuilder, Mark


def test_a_graph_prints_one_node_to_a_line_and_each_body_once():
    main, step = GraphBuilder("net"), GraphBuilder("step")
    x = main.input("x", "float32", ("batch", None))
    weight = main.parameter("weight", "float32", (), ("fc",))
    split = main.node("split", "", (), [x, None], attrs={"sizes": (1, 2)})
    split.add_output("float32", (1,))
    again = main.node("split", "", (), [split.add_output()])
    again.control_inputs, again.mark = (split,), Mark.ADDED
    loop = main.node("While", "a\nb", (), [again.add_output("bool", (2,))])
    recursion = step.node("call", "", (), [step.input("i"), weight])
    loop.bodies = recursion.bodies = (Body(BodyKind.BODY, step.graph, (Binding(0),)),)
    main.output("y", loop.add_output("bool", (2,)))
    assert str(main.graph).splitlines() == [
        "graph @net:",
        "  %x: float32[batch, ?] = input()",
        "  %fc/weight: float32[] = parameter()",
        "  %split:0: float32[1], %split:1: ?[...] = split(%x, None, sizes=[1, 2])",
        "  %split#2: bool[2] = split(%split:1) after %split  # added",
        r"  %a\nb: bool[2] = While(%split#2, body=@step)",
        r"  %y = output(%a\nb)",
        "",
        "graph @step:",
        "  %i: ?[...] = input()",
        "  %call = call(%i, %fc/weight, body=@step)",
    ]
    assert "call(%i, %fc/weight" in str(step.graph)
