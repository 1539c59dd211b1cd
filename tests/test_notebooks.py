import importlib.util
from pathlib import Path

import nbclient
import nbformat
import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from hybrid_jax.data import registry
from hybrid_jax.data.hub import ModelFiles
from hybrid_jax.errors import UserError

NOTEBOOKS = sorted((Path(__file__).parents[1] / "experiments/notebooks").glob("*.ipynb"))


def skip_without(needs, request, monkeypatch):
    """Skips a notebook whose metadata names a dataset, libraries or a model that cannot be had."""
    monkeypatch.setenv("HYBRID_JAX_DATA", str(request.getfixturevalue("real_data")))
    if not registry.find(*needs["dataset"]):
        pytest.skip(f"needs the dataset {needs['dataset'][0]} in HYBRID_JAX_DATA")
    for module in needs["modules"]:
        if not importlib.util.find_spec(module):
            pytest.skip(f"needs {module}, from the extra `benchmarks`")
    monkeypatch.setenv("HF_HUB_CACHE", HF_HUB_CACHE)  # the kernel finds what is fetched here
    try:
        ModelFiles.fetch(needs["model"])
    except UserError as error:
        pytest.skip(str(error))


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, request, monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    notebook = nbformat.read(path, 4)
    if "needs" in notebook.metadata:
        skip_without(notebook.metadata.needs, request, monkeypatch)
    notebook = nbclient.execute(notebook, timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
