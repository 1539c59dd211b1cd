"""The manual's examples run, and its generated page is current."""

import re
import runpy
import sys
import types
from pathlib import Path

import pytest

from hybrid_jax.runs import documents, schema
from hybrid_jax.runs.sweep import Sweep

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    found = {
        p.name: re.findall(rf"```{language}\n(.*?)```", p.read_text("utf-8"), re.S) for p in PAGES
    }
    return [pytest.param(blocks, id=name) for name, blocks in found.items() if blocks]


@pytest.mark.parametrize("blocks", examples("python"))
def test_python_examples_run(blocks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", page := types.ModuleType("page"))
    exec("\n".join(blocks), vars(page))


@pytest.mark.parametrize("blocks", examples("yaml"))
def test_yaml_examples_are_valid(blocks, tmp_path):
    for block in blocks:
        (tmp_path / "example.yaml").write_text(block)
        document = documents.read(tmp_path / "example.yaml")
        assert schema.validate(Sweep, document) if "base" in document else schema.parse(document)


def test_the_config_reference_is_current():
    script = runpy.run_path(str(ROOT / "experiments/config_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"]()
