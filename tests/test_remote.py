"""Models and logs on a real S3 server, started on localhost."""

import json
import socket
import subprocess
from contextlib import ExitStack, suppress

import fsspec
import pytest

import exporter
from examples.resnet import resnet
from tests.support.contract import logged
from tests.support.dashboard import eventually
from tests.support.needs import ROOT, program, require
from tests.support.samples import chain

s3fs = require("s3fs")

RIGHTS = {"owner": ["Admin"], "writer": ["Read", "List", "Write"], "reader": ["Read", "List"]}


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def settings(endpoint, user):
    retries = {"retries": {"total_max_attempts": 1}}
    return {"endpoint_url": endpoint, "key": user, "secret": user, "config_kwargs": retries}


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    identities = [
        {"name": user, "credentials": [{"accessKey": user, "secretKey": user}], "actions": actions}
        for user, actions in RIGHTS.items()
    ]
    (folder / "users.json").write_text(json.dumps({"identities": identities}))
    flags = [
        f"-{s}.port{kind}" for s in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
    ]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    command = [program("weed", str(ROOT / ".venv/seaweedfs/bin/weed")), "server", "-dir=.", "-s3"]
    command += [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3.config=users.json",
        "-s3.port.iceberg=0",
    ]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=16", "-volume.max=32"]
    command += [f"{flag}={port}" for flag, port in ports.items()]
    address = f"http://127.0.0.1:{ports['-s3.port']}"
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):

        def takes_a_file():
            assert server.poll() is None, (folder / "log").read_text()
            with suppress(Exception):
                socket.create_connection(("127.0.0.1", ports["-s3.port"])).close()
                store = s3fs.S3FileSystem(**settings(address, "owner"))
                store.makedirs("logs", exist_ok=True)
                store.pipe_file("logs/model.onnx", resnet().SerializeToString())
                return True
            return False

        try:
            eventually(takes_a_file)
            yield address
        finally:
            server.kill()


@pytest.fixture
def store(endpoint, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", settings(endpoint, "writer"))
    return fsspec.filesystem("s3", use_listings_cache=False)


def test_a_remote_model_goes_to_a_remote_log_and_reads_back(store, tmp_path):
    exporter.export_to_tensorboard(chain(1), "s3://logs/run")
    exporter.export_to_tensorboard("s3://logs/model.onnx", "s3://logs/run")
    assert len(store.ls("logs/run")) == 2
    store.get("logs/run/*", f"{tmp_path}/")
    expected = exporter.to_graph_def(resnet())
    assert logged(tmp_path).Graph() == expected
    assert exporter.to_graph_def("s3://logs/run") == expected


def test_a_missing_model_or_bucket_is_named_and_no_bucket_is_made(store):
    with pytest.raises(exporter.ExportError, match="does not exist"):
        exporter.read("s3://logs/absent.onnx")
    with pytest.raises(exporter.ExportError, match="Cannot write to s3://lgos/run"):
        exporter.export_to_tensorboard(chain(1), "s3://lgos/run")
    assert not store.exists("lgos")


def test_a_refused_upload_is_one_error_and_leaves_nothing(store, endpoint, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", settings(endpoint, "reader"))
    with pytest.raises(exporter.ExportError, match=r"Cannot write to s3://logs/refused.*Denied"):
        exporter.export_to_tensorboard(chain(1), "s3://logs/refused")
    assert store.find("logs/refused") == []


def test_a_file_system_that_fails_half_way_keeps_no_partial_file(monkeypatch):
    memory = fsspec.filesystem("memory")
    write = type(memory).pipe_file

    def half(self, path, data):
        write(self, path, data[: len(data) // 2])
        raise ConnectionResetError("connection lost")

    monkeypatch.setattr(type(memory), "pipe_file", half)
    with pytest.raises(exporter.ExportError, match="connection lost"):
        exporter.export_to_tensorboard(chain(1), "memory://half/run")
    assert memory.find("half") == []
