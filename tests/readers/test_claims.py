"""No real model is taken for a file of another format."""

import json

import pytest

from exporter.readers import FileReader, ModelFile
from exporter.readers.registry import available_readers
from tests.support.needs import SHARED, shared

CORPUS = SHARED / "corpus"
FILES = [
    f"{manifest.parent.name}/{entry['file']}"
    for manifest in sorted(CORPUS.glob("*/manifest.json"))
    for entry in json.loads(manifest.read_text())
]
FORMATS = {"hlo": {"hlo", "stablehlo"}}
"""For each folder that is not named after its one format."""


@pytest.mark.parametrize("name", FILES or ["absent"])
def test_a_corpus_file_is_claimed_by_its_own_format_alone(name):
    readers = [each for each in available_readers() if isinstance(each, FileReader)]
    with ModelFile(shared(f"corpus/{name}")) as file:
        claims = [each for each in readers if each.recognises(file)]
    highest = max((each.priority for each in claims), default=0)
    claimed = {each.format for each in claims if each.priority == highest}
    folder = name.partition("/")[0]
    own = FORMATS.get(folder, {folder})
    assert claimed <= own
    if own & {each.format for each in readers} and not name.endswith(".tar.gz"):
        assert len(claimed) == 1
