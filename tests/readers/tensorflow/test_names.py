"""Inputs, variables and tables are called what the user's code calls them."""

import pytest

from exporter.ir import NodeKind
from exporter.passes.inline import inline
from tests.support.graphs import only, read, with_op
from tests.support.needs import require

tf = require("tensorflow")


class Linear(tf.Module):
    def __init__(self, shape, name):
        self.w = tf.Variable(tf.ones(shape), name=name)

    def __call__(self, x):
        return x @ self.w


class Coder(tf.Module):
    def __init__(self, name):
        self.encoder, self.heads = Linear([4, 3], name), [Linear([3, 2], name)]

    @tf.function
    def __call__(self, batch):
        return self.heads[0](self.encoder(batch["image"]) * batch["mask"])


class Lookup(tf.Module):
    def __init__(self):
        self.words = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def __call__(self, text):
        return -self.words.lookup(text)


def shapes(graph, kind):
    return {node.path: node.outputs[0].shape for node in graph.nodes if node.kind is kind}


@pytest.mark.parametrize("name", [None, "w"], ids=["unnamed", "namesakes"])
def test_keys_name_inputs_and_attributes_name_variables(tmp_path, name):
    model, batch = Coder(name), {"mask": tf.ones([1, 3]), "image": tf.ones([1, 4])}
    graphs = [read(model, (batch,))]
    model(batch)
    tf.saved_model.save(model, str(tmp_path))
    graphs += map(read, (model.__call__, tmp_path, tf.saved_model.load(str(tmp_path))))
    for graph in graphs:
        assert shapes(graph, NodeKind.INPUT) == {f"batch_{k}": v.shape for k, v in batch.items()}
        assert shapes(graph, NodeKind.PARAMETER) == {
            "encoder/w": model.encoder.w.shape,
            "heads.0/w": model.heads[0].w.shape,
        }


def test_keyword_arguments_keep_their_own_keys():
    def model(rate, z, *, b, a):
        return z["v"] * rate, b["k"], a["j"]

    kwargs = {"b": {"k": tf.ones(2)}, "a": {"j": tf.ones(3)}}
    graph = read(model, (0.5, {"v": tf.ones(1)}), kwargs=kwargs)
    assert shapes(graph, NodeKind.INPUT) == {"z_v": (1,), "b_k": (2,), "a_j": (3,)}


@pytest.mark.parametrize("signatures", [None, {}], ids=["signature", "function"])
def test_a_table_is_no_input_and_wraps_nothing(tmp_path, signatures):
    model = Lookup()
    tf.saved_model.save(model, str(tmp_path), signatures)
    for source in (model, tmp_path, tf.saved_model.load(str(tmp_path))):
        flat = inline(read(source))
        table = only(with_op(flat, "LookupTableFindV2")).inputs[0].producer
        assert (table.name, only(flat.inputs).path) == ("words", "text")
        assert "Placeholder" not in table.op
        assert only(with_op(flat, "Neg")).scope == ()
