import os
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def test_there_are_notebooks_and_they_are_stored_without_outputs():
    assert len(NOTEBOOKS) >= 3
    for path in NOTEBOOKS:
        for cell in nbformat.read(path, 4).cells:
            assert not cell.get("outputs") and cell.get("execution_count") is None, path.name


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_without_a_gpu(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in ("TMPDIR", "IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        if cell.source.startswith("!"):  # a command that fails raises nothing by itself
            cell.source += "\nassert _exit_code == 0"
    NotebookClient(notebook, timeout=300).execute()

    shown = [each.get("data", {}) for cell in notebook.cells for each in cell.get("outputs", [])]
    plots = [data[kind] for data in shown if (kind := "application/vnd.plotly.v1+json") in data]
    assert plots
    assert all("SIMULATED" in plot["layout"]["title"]["subtitle"]["text"] for plot in plots)
