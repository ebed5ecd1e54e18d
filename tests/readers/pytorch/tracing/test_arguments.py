"""Arguments and results of less usual kinds."""

from collections import OrderedDict, UserDict
from dataclasses import dataclass

import numpy as np
import pytest

from exporter.errors import IncompleteGraphWarning, UsageError
from exporter.readers.toolkit.calls import InputSpec
from tests.readers.pytorch.models import torch
from tests.support.graphs import only, read, with_op


@dataclass(frozen=True)
class Batch:
    ids: object
    labels: object

    def __getitem__(self, key):
        return getattr(self, key)


@pytest.mark.parametrize("kind", [OrderedDict, UserDict, Batch])
def test_one_tensor_in_two_fields_is_two_inputs(kind):
    x = torch.ones(2)
    batch = kind(ids=x, labels=x)
    graph = read(lambda batch: batch["labels"] - batch["ids"], batch)
    assert [node.name for node in only(with_op(graph, "sub")).producers()] == ["labels", "ids"]
    assert batch["ids"] is batch["labels"] is x


@pytest.mark.parametrize("gather", [iter, set], ids=["generator", "set"])
def test_results_in_a_generator_or_a_set_are_outputs(gather):
    graph = read(
        lambda x: gather(function(x) for function in (torch.sin, torch.cos)), torch.ones(2)
    )
    assert {node.inputs[0].producer.op for node in graph.outputs} == {"sin", "cos"}


def test_a_large_array_that_the_model_overwrites_stays_as_it_was():
    def double(x, array):
        array *= 2
        return x + torch.from_numpy(array)

    array = np.ones(10_000)
    read(double, (torch.ones(1), array))
    assert (array == 1).all()


def test_leaving_through_dlpack_warns():
    with pytest.warns(IncompleteGraphWarning, match="leaves PyTorch"):
        read(lambda x: torch.from_dlpack(x * 2) + 1, torch.ones(2))


def test_a_padded_batch_goes_through_a_meta_transformer():
    with torch.device("meta"):
        layer = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        model = torch.nn.TransformerEncoder(layer, 1).eval()
    mask = torch.zeros(2, 3, dtype=torch.bool)
    graph = read(model, torch.ones(2, 3, 4), kwargs={"src_key_padding_mask": mask})
    assert only(graph.outputs).inputs[0].shape == (2, 3, 4)
    assert torch.backends.mha.get_fastpath_enabled()


def test_an_input_that_cannot_be_made_is_named():
    with pytest.raises(UsageError, match="Check --input"):
        read(torch.nn.ReLU(), InputSpec((10**11, 10**11)))
