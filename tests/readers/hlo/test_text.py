import re
import tracemalloc
from collections import Counter

import pytest

import exporter
from exporter.errors import DamagedModelError, UnsupportedModelError, UsageError
from exporter.ir import BodyKind, Category, NodeKind
from exporter.passes.inline import inline
from exporter.readers.hlo.scopes import path_of
from tests.support import hlo_models as models
from tests.support.costs import figures, macs, reasons
from tests.support.graphs import only, read
from tests.support.needs import manifest, shared


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (tmp_path / "module").write_text(text, encoding="utf-8")
        return tmp_path / "module"

    return saved


def node(graph, op):
    return only(each for each in graph.walk() if each.op == op)


def test_locations_give_scopes_weights_and_lines(saved):
    graph = read(saved(models.STABLEHLO_NETWORK))
    weights = {each.path for each in graph.nodes if each.kind is NodeKind.PARAMETER}
    assert weights == {"conv/bias", "conv/kernel", "dense/bias", "dense/kernel"}
    assert [each.name for each in (*graph.inputs, *graph.outputs)] == ["x", "logits"]
    convolution = node(graph, "stablehlo.convolution")
    assert (convolution.path, convolution.source) == ("conv/conv_general_dilated", "größe.py:12")
    assert convolution.attrs["padding"] == ((0, 0), (0, 0))
    assert node(graph, "stablehlo.broadcast_in_dim").scope == ("conv",)


def test_metadata_gives_scopes_and_a_fusion_opens(saved):
    flat = inline(read(saved(models.HLO_NETWORK)))
    convolution, total = node(flat, "convolution"), only(n for n in flat.nodes if n.name == "sum")
    assert (convolution.path, convolution.source) == ("conv/conv", "net.py:7")
    assert (total.scope, total.inputs[0].producer) == (("conv", "act"), convolution)
    assert node(flat, "reduce-window").category is Category.POOLING
    assert only(n for n in flat.nodes if n.name == "logits").control_inputs == (convolution,)
    bias = only(n for n in flat.nodes if n.name == "bias")
    assert bias.attrs["value"].values == (0.5, -1, 2e-3, float("inf"))


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("jit(f)/jit(main)/Dense_0/dot_general[a=(1,) b=x/y]", ("Dense_0", "dot_general")),
        ("jit(f)/transpose(jvp(Net))/a/add", ("gradients", "Net", "a", "add")),
        ("jit(f)/vmap(a/b)/ij,jk->ik/mul;jit(f)/c/add", ("a", "b", "mul")),
        ("model/dense/MatMul", ("model", "dense", "MatMul")),
    ],
)
def test_transforms_and_equations_are_no_scopes(name, path):
    assert path_of(name) == path


def test_nested_tuples_lead_through_a_loop_and_a_branch(saved):
    graph = read(saved(models.HLO_FLOW))
    assert macs(graph) == 3 * 2 * 4 * 4
    assert [body.kind for body in node(graph, "conditional").bodies] == [
        BodyKind.TRUE,
        BodyKind.FALSE,
    ]
    assert node(inline(graph), "negate").inputs[0].producer.name == "x"


def test_inputs_settle_open_sizes(saved):
    graph = read(saved(models.STABLEHLO_FLOW), (7, 4))
    assert (graph.outputs[0].inputs[0].shape, macs(graph)) == ((7,), 3 * 7 * 4 * 4)


def test_blocks_that_jump_may_run_any_number_of_times(saved):
    path = saved(models.STABLEHLO_FLOW)
    graph = read(path, method="jumps")
    assert [each.producer.op for each in node(graph, "BlockArgument").inputs] == [
        "Placeholder",
        "stablehlo.dot",
    ]
    assert reasons(figures(graph)) == ["a loop's trip count is unknown (each trip has 8)"]
    with pytest.raises(UsageError, match="It has 'run', 'jumps'"):
        read(path, method="main")


@pytest.mark.parametrize("text", [models.STABLEHLO_NETWORK, models.STABLEHLO_FLOW, models.HLO_FLOW])
def test_spacing_does_not_matter(saved, text):
    expected = str(read(saved(text)))
    old_mac = f"// A comment\n{text}".replace("\n", "\r")
    for spaced in (" ".join(text.split()), text.replace(", ", " ,\n\t"), old_mac):
        assert str(read(saved(spaced))) == expected


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (
            '(f32[2,5], s8[9]) custom-call(a, b), custom_call_target="__cublas$gemm", '
            'backend_config={"gemm_backend_config":{"lhs_contracting_dimensions":["1"]}}',
            2 * 4 * 5,
        ),
        ('f32[2,4] custom-call(a), custom_call_target="Sharding"', 0),
        ('f32[2,5] custom-call(a, b), custom_call_target="own_kernel"', None),
        ("f32[2,5] new-op(a, b)", None),
    ],
)
def test_only_a_call_that_we_know_is_counted(saved, call, expected):
    text = f"ENTRY e {{ a = f32[2,4] parameter(0) b = f32[4,5] parameter(1) c = {call} }}"
    found = figures(saved(text))
    assert (found["macs"], bool(reasons(found))) == (expected or 0, expected is None)


@pytest.mark.parametrize(
    ("written", "dtype", "shape"),
    [
        ("tensor<2x?xbf16, #stablehlo.bounds<?, 4>>", "bfloat16", (2, None)),
        ("tensor<3xcomplex<f32>>", "complex64", (3,)),
        ("tensor<3x!quant.uniform<i8:f32, 0.5:-1>>", "int8", (3,)),
        ("tensor<0xf8E4M3FN>", "float8_e4m3fn", (0,)),
        ("!alias", "uint4", ()),
    ],
)
def test_types(saved, written, dtype, shape):
    text = (
        f"!alias = tensor<ui4> func.func @f(%a: {written}) {{ %0 = stablehlo.abs %a : {written} }}"
    )
    (value,) = node(read(saved(text)), "stablehlo.abs").outputs
    assert (value.dtype, value.shape) == (dtype, shape)


@pytest.mark.parametrize(
    "text",
    [
        'func.func @f() {{ %0 = stablehlo.constant dense<"0x{}"> : tensor<{}xf32> }}',
        "HloModule m ENTRY e {{ c = f32[{1}] constant({{{0}}}) }}",
    ],
)
def test_large_literals_are_not_held_in_memory(saved, text):
    count = 4_000_000
    path = saved(text.format("1000000," * count, count))
    tracemalloc.start()
    try:
        assert exporter.summary(path).parameters == count
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (models.STABLEHLO_NETWORK[:1500], "never closed"),
        (models.STABLEHLO_FLOW.replace("%0#1", "%9"), "nothing defines '%9'"),
        (models.HLO_FLOW.replace("index=1", "index=5"), "no member 5"),
        (models.HLO_FLOW.replace("body=step", "body=gone"), "nothing defines 'gone'"),
        (models.HLO_FLOW.partition("ENTRY main {")[0] + "ENTRY main", "no ENTRY"),
    ],
)
def test_damage_is_named(saved, text, message):
    with pytest.raises(DamagedModelError, match=message):
        read(saved(text))


def test_mlir_of_other_dialects_is_refused(saved):
    with pytest.raises(UnsupportedModelError):
        read(saved("module attributes {mhlo.num_replicas = 1} { func.func @f() { %0 = tosa.a } }"))


@pytest.mark.parametrize("entry", manifest("hlo"))
def test_the_corpus_agrees_with_its_manifest(entry):
    graph = read(shared(f"corpus/hlo/{entry['file']}"))
    uncounted = ("Placeholder", "Output", "BlockArgument", "constant", "stablehlo.constant")
    found = Counter(each.op for each in graph.walk() if each.op not in uncounted)
    assert (graph.format, found) == (entry["kind"], entry["ops"]["by_type"])
    ends = [n.outputs[0] for n in graph.inputs], [n.inputs[0] for n in graph.outputs]
    for values, stated in zip(ends, (entry["input_shapes"], entry["output_shapes"]), strict=True):
        lists = re.findall(r"(?:\[|tensor<)([\d,x]*)", " ".join(stated))
        shapes = [tuple(map(int, re.findall(r"\d+", each))) for each in lists]
        assert [each.shape for each in values] == shapes


@pytest.mark.parametrize(("names", "is_known"), [(("Arg_0.1", "Arg_1.2"), False), ("qk", True)])
def test_nameless_arguments_may_be_weights(saved, names, is_known):
    text = """ENTRY e {{ {0} = f32[2,4] parameter(0) {1} = f32[4,5] parameter(1)
    c = f32[2,5] dot({0}, {1}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}} }}"""
    found = figures(saved(text.format(*names)))
    assert (found["macs"], not reasons(found, "parameters")) == (2 * 4 * 5, is_known)


@pytest.mark.parametrize("header", ["", "HloModule flow\n"])
def test_without_an_entry_the_last_computation_is_the_model(saved, header):
    unmarked = header + models.HLO_FLOW.partition("\n")[2].replace("ENTRY ", "")
    assert macs(saved(unmarked)) == 3 * 2 * 4 * 4


def test_a_dump_that_ends_before_its_entry_is_damaged(saved):
    with pytest.raises(DamagedModelError, match="no ENTRY"):
        read(saved(models.HLO_FLOW.partition("ENTRY")[0]))
