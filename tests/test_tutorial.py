from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.ipynb"

AGREEMENT = """
first, second = (run.posterior["guess"].mean(("chain", "draw")) for run in (theirs, ours))
assert (abs(first - second) < 0.25 * ours.posterior["guess"].std(("chain", "draw"))).all()
"""


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def test_it_is_stored_without_outputs():
    notebook = nbformat.read(TUTORIAL, as_version=4)
    nbformat.validate(notebook)
    assert not outputs_of(notebook)


@pytest.mark.slow
def test_it_runs_and_shows_what_its_text_claims(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # the kernel's own backend shows figures
    notebook = nbformat.read(TUTORIAL, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(AGREEMENT))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = outputs_of(notebook)
    shown = [output.get("data", {}) for output in outputs]
    text = "".join(o.get("text", "") + o.get("data", {}).get("text/plain", "") for o in outputs)
    for claim in "Beta(alpha=4, beta=3)", "Dirichlet(a=[1, 2, 2])", "65.7", "13.95", "0.9507":
        assert claim in text
    assert sum("image/png" in data for data in shown) == 4
    assert (
        sum("image/svg+xml" in data or "<svg" in data.get("text/html", "") for data in shown) == 3
    )
