import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.graphs import ancestors, at, only, with_op
from tests.support.needs import ROOT, require
from tests.support.runs import curve, graph_in, weights_in
from tests.support.training import NET_WEIGHTS, Net, assert_figures, outline, plain_outline, seed

require("lightning")
require("transformers")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Run every case in one job of two processes, each with a folder of its own."""
    root = tmp_path_factory.mktemp("job")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    command += [Path(__file__).with_name("job.py"), root]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, cwd=root, env=environment, stderr=subprocess.PIPE) as launcher:
        try:
            _, errors = launcher.communicate(timeout=500)
        finally:
            launcher.terminate()  # Unlike a kill, this lets it stop its ranks.
    assert launcher.returncode == 0, errors.decode()
    return root


def graph_of(job, case):
    if "fsdp2" in case and not hasattr(require("torch.distributed.fsdp"), "fully_shard"):
        pytest.skip("fully_shard runs on a CPU from torch 2.6 on")
    return graph_in(job / "0" / case)


def reports(job, rank):
    return json.loads((job / f"{rank}/reports.json").read_text())


@pytest.mark.parametrize("rank", [0, 1])
def test_every_rank_trains_as_without_logging(job, rank):
    assert [name for name, report in reports(job, rank).items() if not report["is_same"]] == []


def test_rank_0_alone_writes_and_warns(job):
    assert list((job / "1").rglob("*tfevents*")) == []
    assert not any(report["warnings"] for report in reports(job, 1).values())
    warned = {name: each["warnings"] for name, each in reports(job, 0).items() if each["warnings"]}
    assert set(warned) == {"unwritable", "talking_compiled"}
    assert "unwritable" in only(warned["unwritable"])
    assert "wait for the other processes" in only(warned["talking_compiled"])


@pytest.mark.parametrize(
    "case",
    [
        "ddp",
        "ddp_compiled",
        "fsdp1",
        "fsdp1_original_weights",
        "fsdp1_compiled",
        "fsdp2",
        "fsdp2_checkpointed",
        "fsdp2_compiled",
    ],
)
def test_the_graph_is_that_of_the_plain_model(job, case):
    graph = graph_of(job, case)
    assert graph.name == "Net"
    assert weights_in(graph) == NET_WEIGHTS
    assert outline(graph) == plain_outline()


@pytest.mark.parametrize("case", ["fsdp2_bfloat16", "fsdp2_bfloat16_compiled"])
def test_edges_go_through_the_casts_of_mixed_precision(job, case):
    graph = graph_of(job, case)
    assert {"x", *NET_WEIGHTS} <= {node.path for node in ancestors(at(graph, "output"))}
    assert only(with_op(graph, "to")).outputs[0].dtype == "bfloat16"
    assert {node.outputs[0].dtype for node in with_op(graph, "linear")} == {"bfloat16"}


def test_lightning_finds_its_logdir_without_the_other_ranks(job):
    graph = graph_in(job / "0/lightning")
    assert outline(graph, ("net",)) == plain_outline()
    assert len(outline(graph)) == len(plain_outline()) + 1


@pytest.mark.parametrize("case", ["ddp_sampled", "fsdp1_sampled", "fsdp2_sampled"])
def test_statistics_are_those_of_the_whole_weights(job, case):
    graph = graph_of(job, case)
    seed()
    weight = at(graph, "blocks/1/up/weight").outputs[0]
    assert_figures(weight.statistics, Net().blocks[1].up.weight)
    expected = at(graph_of(job, "ddp_sampled"), "blocks/1/up/weight").outputs[0].gradient
    assert weight.gradient.norm == pytest.approx(expected.norm)
    assert list(curve(job / "0" / case, "head/output/gradient/norm")) == [0, 2]


def test_the_trainer_of_transformers_logs_the_plain_model_from_rank_0(job):
    run = job / "0/transformers/runs"
    graph = graph_in(run)
    assert {"input_ids", "lm_head/weight"} <= {node.path for node in ancestors(at(graph, "loss"))}
    assert list(curve(run, "lm_head/weight/gradient/norm")) == [1, 2]
