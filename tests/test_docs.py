"""The manual's examples run, and its generated page is current."""

import inspect
import re
import runpy
import sys
import types
from pathlib import Path

import pytest

import hybrid_jax as hj
from hybrid_jax.runs import documents, schema
from hybrid_jax.runs.sweep import Sweep

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    found = {
        p.name: re.findall(rf"```{language}\n(.*?)```", p.read_text("utf-8"), re.S) for p in PAGES
    }
    return [pytest.param(blocks, id=name) for name, blocks in found.items() if blocks]


@pytest.mark.slow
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


REFERENCE = runpy.run_path(str(ROOT / "experiments/function_reference.py"))
# The example of `hj.train` shows these too. One each would train a model of its own.
SHOWN_BY_TRAIN = {hj.load, hj.Model}
BASES = {hj.nn.TextEncoder, hj.tasks.Task}  # their subclasses and the manual have the examples


def lacks(thing):
    """What a public function or class leaves out of its docstring."""
    own, is_class = inspect.getdoc(thing) or "", isinstance(thing, type)
    if inspect.isabstract(thing) or thing in BASES:
        return [] if own else ["a docstring"]
    text = "\n".join(inspect.getdoc(x) or "" for x in thing.__mro__) if is_class else own
    explained = re.findall(r"\w+", " ".join(re.findall(r"^ +([\w, *]+):", text, re.M)))
    unexplained = {"parent", "name", "args", "kwargs"} if is_class else set()  # Flax's, protocols'
    missing = set(inspect.signature(thing).parameters) - set(explained) - unexplained
    is_record = is_class and (issubclass(thing, tuple) or hasattr(thing, "__iter__"))
    if ">>>" not in own and not is_record and not getattr(thing, "_is_protocol", False):
        missing.add("an example")
    return sorted(missing)


def test_every_public_name_explains_its_arguments_and_has_an_example():
    things = [x for module in REFERENCE["public"]().values() for x in module.values()]
    assert len(things) > 100
    assert not {x.__name__: lacks(x) for x in things if x not in SHOWN_BY_TRAIN and lacks(x)}


def test_the_function_reference_is_current():
    assert REFERENCE["PAGE"].read_text("utf-8") == REFERENCE["page"]()
