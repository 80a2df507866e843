"""The manual and the notebooks run as they are written."""

import os
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell, new_notebook

import jaxsid

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
# These train or sample, which takes from 15 s to a minute.
SLOW = {"encoder", "input_design", "many_records", "missing_term", "posterior"}
SECONDS = 600


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def named(path):
    return path.name


@pytest.fixture(scope="module")
def kernel():
    """One for all the documents, since importing and compiling is most of what they cost."""
    manager = KernelManager(client_class="jupyter_client.asynchronous.AsyncKernelClient")
    manager.start_kernel(env={key: os.environ[key] for key in os.environ if key != "MPLBACKEND"})
    yield manager
    manager.shutdown_kernel()


@pytest.fixture
def execute(kernel, tmp_path):
    """Run cells with no names defined and JAX's default precision, beside the sample files."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")

    def run(cells, folder):
        (tmp_path / folder).mkdir(exist_ok=True)
        fresh = f"""import os, jax
os.chdir({str(tmp_path / folder)!r})
jax.config.update("jax_enable_x64", False)
%reset -f"""
        notebook = new_notebook(cells=[new_code_cell(fresh), *cells])
        client = NotebookClient(notebook, km=kernel, timeout=SECONDS)
        try:
            return client.execute().cells[1:]
        finally:
            client.kc.stop_channels()

    return run


@pytest.mark.docs
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=named)
def test_the_examples_of_a_page_run(page, execute):
    cells = execute([*map(new_code_cell, examples(page))], ".")
    assert all(cell.execution_count for cell in cells)


@pytest.mark.docs
@pytest.mark.parametrize(
    "path",
    [pytest.param(path, marks=[pytest.mark.slow] * (path.stem in SLOW)) for path in NOTEBOOKS],
    ids=named,
)
def test_a_notebook_runs(path, execute):
    cells = execute(nbformat.read(path, as_version=4).cells, "notebooks")
    assert any(cell.get("outputs") for cell in cells)


@pytest.mark.docs
def test_a_document_cannot_use_the_names_of_another(execute):
    execute([new_code_cell("report = 1")], ".")
    with pytest.raises(CellExecutionError, match="NameError"):
        execute([new_code_cell("report")], ".")


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)]*)\)", prose):
        target = page.parent / (name or page.name)
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_reference_has_every_public_name():
    listed = set(
        re.findall(r"`(?:report\.)?(\w+)", (ROOT / "docs/reference.md").read_text("utf-8"))
    )
    members = {name for name in dir(jaxsid.Report) if not name.startswith("_")}
    assert sorted({*jaxsid.__all__, *members} - listed) == []
