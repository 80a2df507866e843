"""The manual and the notebooks run as they are written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import jaxsid

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
SECONDS = 600


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def named(path):
    return path.name


@pytest.fixture
def scratch(tmp_path, tmp_path_factory, monkeypatch):
    """A folder with the sample files. Every worker shares one cache of compiled code."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(base / "compiled"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES", "-1")
    return tmp_path


@pytest.mark.docs
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=named)
def test_the_examples_of_a_page_run(page, scratch, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    (scratch / "page.py").write_text("\n".join(examples(page)), "utf-8")
    command = [sys.executable, "page.py"]
    result = subprocess.run(command, cwd=scratch, capture_output=True, text=True, timeout=SECONDS)
    assert result.returncode == 0, result.stderr


@pytest.mark.docs
@pytest.mark.parametrize("path", NOTEBOOKS, ids=named)
def test_a_notebook_runs(path, scratch, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    folder = scratch / "notebooks"
    folder.mkdir()
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=SECONDS, kernel_name="python3").execute(cwd=str(folder))
    assert any(cell.get("outputs") for cell in notebook.cells)


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name():
    listed = set(
        re.findall(r"`(?:report\.)?(\w+)", (ROOT / "docs/reference.md").read_text("utf-8"))
    )
    members = {name for name in dir(jaxsid.Report) if not name.startswith("_")}
    assert sorted({*jaxsid.__all__, *members} - listed) == []
