"""The user's own module and loss, named in a config."""

import json
import sys

import pytest

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from tests.corpora import command

CODE = """
import flax.linen as nn
import hybrid_jax as hj

class Gated(nn.Module):
    hidden: int

    @nn.compact
    def __call__(self, x, segments, *, train=False):
        return nn.glu(nn.Dense(2 * self.hidden)(x))

def scaled(structure, labels, by):
    return by * hj.losses.nll(structure, labels)
"""


@pytest.mark.slow
def test_own_code_trains_and_loads_only_when_trusted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_parts.py").write_text(CODE)
    arguments = (
        *("train", "quickstart", "data.sentences=600", "train={epochs: 2, tensorboard: true}"),
        "objective={kind: custom, path: 'my_parts:scaled', options: {by: 1e2}}",
        "encoder={kind: custom, path: 'my_parts:Gated', options: {hidden: 8}}",
    )
    with pytest.raises(UserError, match=r"encoder\.path: cannot import my_parts:Gate"):
        command(*arguments, "encoder.path=my_parts:Gate")
    with pytest.raises(UserError, match=r"encoder\.options: .*'depth'"):
        command(*arguments, "encoder.options.depth=1")
    command(*arguments, "--out", "run")
    last = json.loads((tmp_path / "run/log.jsonl").read_text().splitlines()[-1])
    assert last["loss"] > 30 and last["dev"]["accuracy"] > 70
    assert any(b"dev/accuracy" in x.read_bytes() for x in (tmp_path / "run/tensorboard").iterdir())

    del sys.modules["my_parts"]
    with pytest.raises(UserError, match=r"would import and run my_parts:Gated.*--trust-code"):
        hj.load("run")
    assert "my_parts" not in sys.modules
    assert hj.load("run", trust_code=True).predict([["the", "arrow"]]) == [["DET", "NOUN"]]
