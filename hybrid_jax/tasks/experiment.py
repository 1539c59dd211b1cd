"""A task with its data, as the training loop sees it."""

import logging
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from hybrid_jax.tasks.config import TaskConfig, Trained, Vocabularies
from hybrid_jax.tasks.evaluation import Gold
from hybrid_jax.tasks.runner import Runner
from hybrid_jax.training import devices, learner
from hybrid_jax.training.learner import State
from hybrid_jax.training.optimizers import WholeBatch
from hybrid_jax.training.problem import Batch, Epoch, Params
from hybrid_jax.training.restoring import check_tree

logger = logging.getLogger(__name__)


class Experiment:
    """Implements `Problem`. Every mistake in the config or the data is found on construction.

    One experiment can train any number of runs whose configs are the same once `shared`.
    """

    def __init__(self, config: TaskConfig, source: Trained | None = None) -> None:
        task, splits = config.prepare(config.splits(), source)
        self.task, self.splits = task, splits._replace(dev=task.development(splits.dev))
        self.selection, self._untuned = task.selection, task.vocabularies
        task.decoder()
        self._batches = task.batches(splits.train, "train")
        self._targets = task.targets(self._batches.examples, self._batches.packs)
        self.num_batches = len(self._batches.packs)
        self.batch_weight = self._batches.items / self.num_batches
        # The test data comes first, so that the two share their shapes and one compilation.
        self._test = Gold(self._runner(None), splits.test, "test") if splits.test else None
        self._dev = Gold(self._runner(None), self.splits.dev, "dev")
        self._source, self._first_scores = source, dict[str, float]()

    def _runner(self, params: Params) -> Runner:
        return Runner([self.task], [params])

    def summary(self) -> list[str]:
        """What was read, in a few lines."""
        train, dev, test = map(len, self.splits)
        counts = f"{train:,} examples for training, {dev:,} for development, {test:,} for testing."
        data = self.task.config.data
        if data.fold is None and data.folds != type(data).model_fields["folds"].default:
            counts += " data.folds has no effect without data.fold, which says the part to test on."
        if origin := self.task.config.train.init_from:
            counts += f" Training starts from the weights and vocabularies of {origin}."
        return [counts, *self.task.summary(self.splits.train)]

    def fingerprint(self) -> dict[str, str]:
        """A digest of each split, so that resuming on changed data can be refused."""
        splits = self.splits._asdict().items()
        digests = {name: self.task.config.fingerprint(examples) for name, examples in splits}
        return digests | self.task.fingerprints()

    @cached_property
    def given(self) -> Params:
        """The parameters that do not start at random: pretrained ones, and another run's."""
        initial = self.task.initial(self._batches.examples)
        if self._source is None:
            return initial
        inherited = self.task.inherit(self._source)
        expected = jax.eval_shape(self.init, jax.random.key(0), learner.first_part(self))
        problem = (
            "train.init_from: give the sizes that are in the other run's config.yaml, such as "
            "encoder.hidden, for the networks differ."
        )
        check_tree(inherited, expected, problem, whole=False)
        return learner.overlaid(initial, inherited)

    @cached_property
    def learner(self) -> learner.Learner:
        """How to train."""
        config = self.task.config.train
        if self.task.em:
            return learner.expectation_maximisation(self, config, self.task.em)
        if isinstance(config.optimizer, WholeBatch):
            return learner.whole_batch(self, config)
        return learner.gradient_descent(self, config, self.task.held)

    def start(self, seed: int) -> State:
        """The first state of a run."""
        self.task.vocabularies = self._untuned
        state = self.learner.start(seed, self.given)
        if self.task.watch:  # most of a collapse can happen in the first epoch
            self._first_scores = self.validate(state.params)
        return state

    def init(self, key: PRNGKeyArray, part: Batch) -> Params:
        return self.task.init(key, part[0])

    def batch(self, index: int) -> Batch:
        pack = self._batches.packs[index].own()
        return self._batches.inputs(pack), self._targets(pack), pack.lengths > 0

    def describe(self, index: int) -> str:
        return "; ".join(self.splits.train[i].place() for i in self._batches.packs[index].members())

    def loss(self, params: Params, part: Batch, key: PRNGKeyArray | None, progress: Array) -> Array:
        inputs, targets, present = part
        return jnp.where(present, self.task.loss(params, inputs, targets, key, progress), 0).sum()

    def validate(self, params: Params) -> dict[str, float]:
        decode = self.task.decode_in_training
        return self._dev.scores_of(self._runner(params), lambda p: {0: decode(p)})[0].summary()

    def watch(self, history: list[Epoch]) -> None:
        if self.task.watch:
            self.task.watch([self._first_scores, *(line["dev"] for line in history)])

    def finish(self, params: Params) -> tuple[Vocabularies, dict[str, Any]]:
        """Tune what is left to tune. Returns what to store, and the entries of metrics.json."""
        task, runner = self.task, self._runner(devices.replicate(params))
        task.vocabularies = task.vocabularies | task.tune(runner, self._dev)
        results = {"dev": self._dev.scores(runner).summary(), "decoder": task.decoder()}
        if self._test:
            scores = self._test.scores(runner)
            results |= {"test": scores.summary(), "test_types": scores.by_type()}
            results |= task.comparisons(runner, self._test, results)
        return task.vocabularies, results
