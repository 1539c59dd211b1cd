"""Training a labeller: the task as the loop sees it."""

import logging
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from hybrid_jax import losses
from hybrid_jax.errors import UserError
from hybrid_jax.structures.logspace import log, zero_forbidden
from hybrid_jax.tasks.batching import Packed
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.protocol import Vocabularies
from hybrid_jax.tasks.splits import Splits
from hybrid_jax.tasks.tagging.engine import Engine
from hybrid_jax.tasks.tagging.evaluation import Gold
from hybrid_jax.tasks.tagging.objectives import Generative, Likelihood, Loss
from hybrid_jax.tasks.tagging.training import PackedTraining
from hybrid_jax.training.learner import Learner, expectation_maximisation
from hybrid_jax.training.task import Params, Selection

logger = logging.getLogger(__name__)


class LabellingExperiment(PackedTraining):
    """Implements `Experiment`. Every mistake in the config or the data is found on construction."""

    def __init__(self, engine: Engine, splits: Splits) -> None:
        self.engine = engine
        settings, labels = engine.settings, engine.labels
        settings.head.check(splits.train, labels)
        for name, decoder in settings.decoders.items():
            decoder.build(labels, f"decoders.{name}")
        engine.decoder()
        targets = self._targets(splits.train)
        super().__init__(engine, splits, settings.train, settings.seed, *targets)

        labels.scheme_of(splits.train, "train")
        # The test data comes first, so that the two share their shapes and one compilation.
        self.test = Gold(engine, splits.test, "test") if splits.test else None
        self.dev = Gold(engine, splits.dev, "dev")
        self.selection = Selection(self.dev.metric)
        scheme = f" in {labels.scheme.upper()}" if labels.scheme else ""
        logger.info("%d labels%s.", len(set(labels.names)), scheme)

    def _targets(self, train: list[Example]) -> tuple[Callable[[Any], Any], Loss]:
        """A function from item numbers to what the loss compares with, and that loss."""
        labels, objective = self.engine.labels, self.engine.settings.objective
        partial = next((example for example in train if None in example.labels), None)
        if partial is None:
            numbers = np.concatenate([labels.encode(example) for example in train], dtype=np.int32)
            return numbers.__getitem__, objective.build(labels)
        if not isinstance(objective, Likelihood):
            raise UserError(
                f"{partial.place(list(partial.labels).index(None))}: an unknown label, which "
                f"objective.kind={objective.kind} cannot train on. Only likelihood can."
            )
        return labels.allowed_table(train), lambda p, allowed, _: losses.partial_nll(p, allowed)

    def validate(self, params: Params) -> dict[str, float]:
        self.engine.params = params
        return self.dev.decode().summary()

    def learner(self, params: Params) -> Learner:
        if isinstance(self.engine.settings.objective, Generative):
            return expectation_maximisation(self, self.engine.settings.seed, params)
        return super().learner(params)

    def expect(self, params: Params, part: tuple[Packed, Array]) -> tuple[Array, Params]:
        """How often the labels select each parameter: the gradient of their score."""
        loss, gradient = jax.value_and_grad(self.loss)(params, part, None, jnp.ones(()))
        return loss, jax.tree.map(jnp.negative, gradient)

    def maximise(self, params: Params, counts: Params) -> Params:
        """Counts as an HMM's log-probabilities. After each label comes another, or the end."""
        objective, tags = self.engine.settings.objective, self.engine.labels.tags
        assert isinstance(objective, Generative)

        def normalised(counts: Array, allowed: Any) -> Array:
            counts = jnp.where(allowed, counts + objective.smoothing, 0)
            return zero_forbidden(log(counts / counts.sum(-1, keepdims=True)))  # the head forbids

        onward = normalised(
            jnp.column_stack([counts["head"]["pairwise"], counts["head"]["end"]]),
            np.column_stack([tags.allowed_pairs, tags.allowed_end]),
        )
        start = normalised(counts["head"]["start"], tags.allowed_start)
        return {
            "embedding": self.engine.inputs.emissions(counts["embedding"], objective.smoothing),
            "head": {"start": start, "pairwise": onward[:, :-1], "end": onward[:, -1]},
        }

    def finish(self, params: Params) -> tuple[Vocabularies, dict[str, Any]]:
        self.engine.use(params)
        if self.dev.scheme:
            self.engine.threshold = self.dev.best_threshold()
        results: dict[str, Any] = {"decoder": self.engine.settings.decoder}
        if self.test:
            scores = self.test.decode()
            results |= {"test": scores.summary(), "test_types": scores.by_type()}
        return self.engine.vocabularies(), results
