import pytest

import exporter
from tests.support.coreml_models import Model, ends, network, program


@pytest.fixture
def saved(tmp_path):
    def saved(model):
        (tmp_path / "m").write_bytes(model.SerializeToString())
        return tmp_path / "m"

    return saved


@pytest.mark.parametrize("is_stage", [False, True])
def test_a_network_counts_packed_weights_by_their_elements(saved, is_stage):
    model = Model(**ends([2, 8, 8]), pipeline={"stages": [network()]}) if is_stage else network()
    summary = exporter.summary(saved(model), strict=True)
    assert (summary.parameters, summary.macs) == (72 + 144 * 30, 72 * 36 + 144 * 30)


def test_a_palette_is_no_parameter_and_open_sizes_can_be_given(saved):
    summary = exporter.summary(saved(program()), {"x": (3, 4)}, strict=True)
    assert (summary.parameters, summary.macs) == (24, 3 * 24)


@pytest.mark.parametrize(("name", "scope"), [("fc_weight", ("fc",)), ("bn_2_weight_0", ())])
def test_only_a_weight_that_the_author_named_gives_a_scope(saved, name, scope):
    assert exporter.read(saved(program(name))).outputs[0].inputs[0].producer.scope == scope


def test_a_loop_writes_a_blob_again_in_each_trip(saved):
    dense = {"inputChannels": 4, "outputChannels": 4, "weights": {"single": [0] * 16}}
    body = {"layers": [{"inputs": ["y"], "outputs": ["y"], "innerProduct": dense}]}
    layers = [
        {"inputs": ["x"], "outputs": ["y"], "copy": {}},
        {"loop": {"maxLoopIterations": 3, "body": body}},
    ]
    path = saved(Model(**ends([2, 4]), neuralNetwork={"layers": layers, "keeps_array_ranks": True}))
    assert exporter.read(path).outputs[0].inputs[0].producer.op == "loop"
    assert exporter.summary(path, strict=True).macs == 3 * 2 * 16


def test_a_zero_in_a_reshapes_target_copies_the_size(saved):
    target = [0, -1, 2]
    reshape = {"rankPreservingReshape": {"targetShape": target}}
    layers = [  # The layer declares its target as its shape, as coremltools writes it.
        {"inputs": ["x"], "outputs": ["r"], "output_types": [{"shape": target}], **reshape},
        {"inputs": ["r", "r"], "outputs": ["y"], "batchedMatmul": {"transposeA": True}},
    ]
    network = {"layers": layers, "keeps_array_ranks": True}
    path = saved(Model(**ends([3, 4, 5]), neuralNetwork=network))
    assert exporter.read(path).outputs[0].inputs[0].shape == (3, 2, 2)
    assert exporter.summary(path, strict=True).macs == 3 * 2 * 2 * 10
