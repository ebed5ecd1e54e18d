"""The manual and the examples are true of the code."""

import re
import runpy
from inspect import isclass

import pytest

from exporter import ops
from exporter.readers import toolkit
from exporter.readers.registry import available_readers
from scripts import reference
from tests.support.manual import PAGES, has_examples, with_real_output
from tests.support.needs import ROOT, program, require

DOCS = ROOT / "docs"


def name(page):
    return str(page.relative_to(ROOT))


def text(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"^```.*?^```", "", text(page), flags=re.M | re.S)


def links(page):
    """Return the file and the anchor of each link within the project."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`.*?`", "", prose(page)))
    return [((page.parent / (file or page.name)).resolve(), anchor) for file, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=name)
def test_the_examples_print_what_the_page_shows(page, tmp_path):
    program("dot")
    assert with_real_output(page, tmp_path) == text(page), "Run python -m scripts.manual"


def test_wrong_output_on_a_page_is_noticed(tmp_path):
    page = "```python\nprint(1 + 1)\n```\n\n```text\n{}\n```\n"
    page += "```console\n$ tbexport draw model.onnx -o a.dot\nDrew ... in {}\n```\n"
    (tmp_path / "page.md").write_text(page.format(3, "b.dot"))
    expected = page.format(2, "a.dot").replace("...", "model.onnx")
    assert with_real_output(tmp_path / "page.md", tmp_path) == expected


@pytest.mark.filterwarnings("ignore::exporter.ExportWarning")
@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=name)
def test_each_example_runs_as_it_is(script, tmp_path, monkeypatch, capsys):
    for module in re.findall(r"^(?:import|from) (\w+)", text(script), re.M):
        require(module)
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out
    assert f"({name(script)})" in text(ROOT / "README.md")


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    assert [file for file, _ in links(page) if not file.exists()] == []
    assert [(file, at) for file, at in links(page) if at and at not in anchors(file)] == []


def test_each_page_is_at_most_two_links_from_the_readme():
    listed = {file for file, _ in links(PAGES[0])}
    further = {file for page in listed.intersection(PAGES) for file, _ in links(page)}
    assert set(PAGES[1:]) - listed - further == set()


def test_the_reference_is_up_to_date():
    assert text(reference.PAGE) == reference.reference(), "Run python -m scripts.reference"
    assert text(reference.EXTENDING_PAGE) == reference.extending()


def test_the_table_of_formats_has_each_format_with_its_options():
    listed, real = {}, {}
    for row in re.findall(r"^\| \[.*", text(DOCS / "formats/README.md"), re.M):
        formats, options = (re.findall(r"`(\w+)`", cell) for cell in row.split("|")[-3:-1])
        listed |= {each: set(options) for each in formats}
    for reader in available_readers():
        real.setdefault(reader.format, set()).update(reader.options)
    assert listed == real


def test_the_pages_on_extending_name_each_kind_of_op_and_each_tool():
    kinds = [x for x in ops.__all__ if isclass(getattr(ops, x))]
    for page, names in [("adding-an-op.md", kinds), ("adding-a-reader.md", toolkit.__all__)]:
        assert set(names) - set(re.findall(r"\w+", text(DOCS / "internals" / page))) == set()
