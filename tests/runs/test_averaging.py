"""`train.average`: the running average of the weights."""

import itertools
import signal

import chex
import numpy as np
import pytest
import safetensors.numpy

from hybrid_jax.runs import documents, schema
from hybrid_jax.runs.train import Trainer
from hybrid_jax.tasks.experiment import Experiment

SHARE = 0.25
CHANGES = {"data.sentences": 64, "train.epochs": 2, "train.keep": "last", "train.average": SHARE}


def weights(run):
    return safetensors.numpy.load_file(run / "weights.safetensors")


@pytest.mark.slow
def test_a_run_keeps_the_average_even_if_it_is_interrupted(tmp_path, monkeypatch):
    config = schema.parse(documents.assemble("quickstart", documents.nest(CHANGES.items()))[0])
    trainer = Trainer()
    experiment = trainer.experiment(config, None)
    seen = []
    update = experiment.learner.update

    def recorded(*arguments):
        state, loss = update(*arguments)
        seen.append(np.array(state.params["head"]["pairwise"]))
        return state, loss

    experiment.learner = experiment.learner._replace(update=recorded)
    trainer.train(config, tmp_path / "whole")
    kept = weights(tmp_path / "whole")["head/pairwise"]
    # With a share of 1/4, step t weighs (t + 1)(t + 2)(t + 3).
    steps = np.arange(len(seen))
    expected = np.average(seen, 0, (steps + 1) * (steps + 2) * (steps + 3))
    np.testing.assert_allclose(kept, expected, atol=1e-5)
    assert abs(kept - seen[-1]).max() > 1e-3

    batch, calls = Experiment.batch, itertools.count()

    def interrupted(self, index):
        if next(calls) == experiment.num_batches + 3:
            signal.raise_signal(signal.SIGTERM)
        return batch(self, index)

    monkeypatch.setattr(Experiment, "batch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        trainer.train(config, tmp_path / "broken")
    trainer.train(config, tmp_path / "broken", resume=True)
    chex.assert_trees_all_equal(weights(tmp_path / "whole"), weights(tmp_path / "broken"))
