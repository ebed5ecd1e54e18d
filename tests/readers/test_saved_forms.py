"""Every format, as people really name it, save it and half download it."""

import io
import json
import zipfile

import pytest

import exporter
from exporter.readers import FileReader, ModelFile
from exporter.readers.registry import _built_in
from tests.support.graphs import read
from tests.support.seeds import SEEDS, as_zip
from tests.support.stored import spelled

TEXT_SEEDS = [name for name, seed in SEEDS.items() if seed.is_text]
JSON_SEEDS = [name for name in SEEDS if name.endswith(("json", ".pt2", ".keras"))]
ORDERS = {"sorted": sorted, "reversed": reversed}
SAVINGS = {
    "windows": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-8 mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: f"\ufeff{text}".replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16 big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "blank lines": lambda text: f"\n \n{text}\n\n \t\n".encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}


@pytest.fixture
def graph_of(tmp_path):
    def graph_of(data, name):
        (tmp_path / name).write_bytes(data)
        graph = read(tmp_path / name)
        graph.name = ""  # Where a format stores none, it is the file's.
        for node in graph.walk():
            node.attrs = dict(sorted(node.attrs.items()))
        return spelled(graph)

    return graph_of


@pytest.mark.parametrize("name", SEEDS)
def test_a_seed_is_claimed_by_its_own_format_alone(tmp_path, name):
    with ModelFile(SEEDS[name].save(tmp_path / "model")) as file:
        claims = [x for x in _built_in() if isinstance(x, FileReader) and x.recognises(file)]
    highest = max(each.priority for each in claims)
    assert {each.format for each in claims if each.priority == highest} == {SEEDS[name].format}


def test_every_format_of_file_has_a_seed():
    formats = {each.format for each in _built_in() if isinstance(each, FileReader)}
    formats.remove("huggingface")  # It needs transformers, so its own tests damage its config.
    assert formats == {seed.format for seed in SEEDS.values()}


@pytest.mark.parametrize("name", SEEDS)
def test_the_name_does_not_matter(graph_of, name):
    data = SEEDS[name].data
    expected = graph_of(data, name)
    wrong = [] if SEEDS[name].is_slow else ["a.onnx", "a.pbtxt", "a.json", "a.txt", "a.pb"]
    for other in [name.upper(), "modèle 模型", *wrong]:
        assert graph_of(data, other) == expected, other


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", TEXT_SEEDS)
def test_text_reads_the_same_however_it_was_saved(graph_of, name, saving):
    seed = SEEDS[name]
    text, expected = seed.data.decode(), graph_of(seed.data, name)
    comments = f'{seed.comment} Zoë\'s "model" {{ (\n\n  {seed.comment}\n' if seed.comment else ""
    for variant in {text, comments + text}:
        assert graph_of(SAVINGS[saving](variant), "model") == expected


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("name", JSON_SEEDS)
def test_the_order_of_json_keys_does_not_matter(graph_of, name, order):
    def reordered(data, **first):
        parsed = json.loads(data, object_pairs_hook=lambda pairs: dict(ORDERS[order](pairs)))
        return json.dumps(first | parsed).encode()

    data = SEEDS[name].data
    if SEEDS[name].is_text:
        changed = reordered(data, note="Longer than any look at the start of a file. " * 2000)
    else:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {each: archive.read(each) for each in archive.namelist()}
        texts = {key: reordered(each) for key, each in members.items() if key.endswith(".json")}
        changed = as_zip(members | texts)
    assert graph_of(changed, "model") == graph_of(data, "model")


@pytest.mark.parametrize("name", SEEDS)
def test_a_file_cut_short_is_named(graph_of, name):
    data = SEEDS[name].data
    with pytest.raises(exporter.ExportError, match=rf"{name} .*truncated or damaged.* again"):
        graph_of(data[: len(data) * 3 // 5], name)
