import nbformat
import pytest
from nbclient import NotebookClient
from support.projects import ROOT


@pytest.mark.parametrize("name", ["from_numpy_to_a_custom_kernel", "reading_a_profile"])
def test_a_notebook_runs_from_the_recordings(name):
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "stored outputs would go stale"
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": ROOT / "notebooks"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 3
    printed = "".join(output.get("text", "") for output in outputs)
    assert "NVIDIA" in printed
    assert "nan" not in printed.split()
