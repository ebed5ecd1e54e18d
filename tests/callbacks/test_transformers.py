import math

import pytest

import exporter
from exporter import ExportError, ExportWarning
from tests.support.contract import logged
from tests.support.graphs import ancestors, at, with_op
from tests.support.needs import require
from tests.support.runs import curve, graph_in, weights_in
from tests.support.training import seed, state_after, torch

transformers = require("transformers")
GraphCallback = require("exporter.callbacks.transformers").GraphCallback
EVALUATE_FIRST = (
    {"eval_on_start": True} if hasattr(transformers.TrainingArguments, "eval_on_start") else {}
)


def language_model():
    sizes = {"hidden_size": 8, "intermediate_size": 12, "vocab_size": 20, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(num_attention_heads=2, attention_dropout=0.1, **sizes)
    return transformers.LlamaForCausalLM(config)


def train(output, callbacks, resume=None, **options):
    seed()
    torch.compiler.reset()
    require("accelerate.state").AcceleratorState._reset_state(reset_partial_state=True)
    options = {"save_strategy": "no", "report_to": "none"} | options
    arguments = transformers.TrainingArguments(
        output,
        use_cpu=True,
        max_steps=3,
        logging_steps=1,
        per_device_train_batch_size=2,
        disable_tqdm=True,
        **options,
    )
    data = [{"input_ids": each, "labels": each} for each in torch.randint(20, (12, 5))]
    trainer = transformers.Trainer(
        language_model(), arguments, train_dataset=data, eval_dataset=data[:3], callbacks=callbacks
    )
    trainer.train(resume)
    return state_after(trainer.model, [each.get("loss") for each in trainer.state.log_history])


def checkpointing(reentrant):
    options = {"use_reentrant": reentrant}
    return {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": options}


@pytest.mark.parametrize(
    "options",
    [
        {"gradient_accumulation_steps": 2, **EVALUATE_FIRST},
        {"bf16": True, **checkpointing(reentrant=True)},
        {"bf16": True, **checkpointing(reentrant=False)},
        {"bf16": True, "torch_compile_backend": "eager"},
    ],
)
def test_training_is_the_same_and_the_graph_is_whole(tmp_path, options):
    assert train(tmp_path, [GraphCallback(strict=True)], **options) == train(
        tmp_path, [], **options
    )
    graph = graph_in(tmp_path / "runs")
    weights = {
        name.replace(".", "/"): tuple(x.shape) for name, x in language_model().named_parameters()
    }
    assert weights_in(graph) == weights
    assert {"input_ids", "labels", *weights} <= {each.path for each in ancestors(at(graph, "loss"))}
    assert at(graph, "input_ids").outputs[0].shape == (2, 5)
    dtype = "bfloat16" if options.get("bf16") else "float32"
    assert {node.outputs[0].dtype for node in with_op(graph, "linear")} == {dtype}


def test_the_graph_goes_beside_the_scalars(tmp_path):
    train(tmp_path, [GraphCallback()], report_to="tensorboard")
    (run,) = (tmp_path / "runs").iterdir()
    graph_in(run)
    assert [each.step for each in logged(run).Scalars("train/loss")] == [1, 2, 3]


def test_a_resumed_training_is_the_same_and_logs_its_graph(tmp_path):
    train(tmp_path, [GraphCallback(tmp_path / "first")], save_strategy="steps", save_steps=1)
    saved = str(tmp_path / "checkpoint-1")
    assert train(tmp_path, [GraphCallback()], saved) == train(tmp_path, [], saved)
    graph_in(tmp_path / "runs")


def test_a_failure_warns_once_or_if_strict_stops_the_training(tmp_path):
    (blocked := tmp_path / "file").touch()
    with pytest.warns(ExportWarning, match="training goes on") as caught:
        assert train(tmp_path, [GraphCallback(blocked)]) == train(tmp_path, [])
    assert sum(issubclass(each.category, ExportWarning) for each in caught) == 1
    with pytest.raises(ExportError, match="file"):
        train(tmp_path, [GraphCallback(blocked, strict=True)])


@pytest.mark.parametrize("options", [{}, {"bf16": True, **checkpointing(reentrant=True)}])
def test_layers_are_sampled_at_the_trainers_steps(tmp_path, options):
    options = options | {"report_to": "tensorboard", "max_grad_norm": 1e9}
    callback = GraphCallback(every=3, gradients=True, strict=True)
    assert train(tmp_path, [callback], **options) == train(tmp_path / "plain", [], **options)
    (run,) = (tmp_path / "runs").iterdir()
    theirs = {each.step: each.value for each in logged(run).Scalars("train/loss")}
    assert curve(run, "loss/mean") == pytest.approx({1: theirs[1], 3: theirs[3]}, abs=1e-4)
    paths = weights_in(exporter.read(run / "graph"))
    norms = [curve(run, f"{path}/gradient/norm")[3] for path in paths]
    whole = logged(run).Scalars("train/grad_norm")[-1].value
    assert math.hypot(*norms) == pytest.approx(whole, rel=1e-4)
