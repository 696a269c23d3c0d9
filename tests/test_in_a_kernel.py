"""What a notebook shows, each time in a fresh kernel where pyplot has not yet started."""

import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook


@pytest.fixture(autouse=True)
def _the_kernels_own_backend(monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)


def shown(*cells):
    """For each cell, its displays: each a mapping from media type to content."""
    notebook = new_notebook(cells=list(map(new_code_cell, cells)))
    NotebookClient(notebook, timeout=120).execute()
    return [[each.data for each in cell.outputs if "data" in each] for cell in notebook.cells]


def picture_count(displays):
    return sum("image/png" in each for each in displays)


@pytest.mark.parametrize("n", [1, 0], ids=["draws", "raises"])
def test_pyplot_still_shows_figures_after_explore(n):
    explore = f"""
import contextlib, bn_lab, matplotlib.pyplot as plt

def draw(n):
    figure, axes = plt.subplots()
    axes.plot([0, 1 / n])
    return figure

with contextlib.suppress(ZeroDivisionError):
    display(bn_lab.explore(draw, n=[{n}]).widget())
"""
    widget, later, size = shown(explore, "plt.plot([1, 2]);", "plt.rcParams['font.size']")
    assert picture_count(later) == 1
    assert size[0]["text/plain"] == "10.0"  # the book's style did not stay
    if n:
        assert picture_count(widget) == 0


def test_a_diagnosis_shows_its_severity_and_its_plot():
    diagnose = """
import bn_lab, torch
model = torch.nn.Sequential(torch.nn.BatchNorm1d(2))
model[0].running_var[0] = -1
(diagnosis := bn_lab.diagnose(model, [torch.randn(32, 2)]))
"""
    plot = "diagnosis.plot()"
    table, first, _, with_pyplot = shown(diagnose, plot, "%matplotlib inline", plot)
    assert ">Severity<" in table[0]["text/html"] and ">error<" in table[0]["text/html"]
    assert picture_count(first) == picture_count(with_pyplot) == 1
