"""Scoring decoders against gold labels, and tuning the span decoder for F1."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from hybrid_jax import mbr
from hybrid_jax.data import metrics
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.structures.queries import span_marginals
from hybrid_jax.tasks.batching import Pack
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.protocol import Report
from hybrid_jax.tasks.tagging.engine import Engine

# Nearest to 1/2 first, so that ties go to the untuned decoder.
_THRESHOLDS = (0.5, 0.45, 0.55, 0.4, 0.6, 0.35, 0.3, 0.2, 0.1)
_ENOUGH = 20_000  # items, to tune the threshold on


class Gold:
    """Labelled examples, ready to be predicted and scored any number of times."""

    def __init__(self, engine: Engine, examples: Sequence[Example], name: str) -> None:
        self.engine, self.examples, self.name = engine, engine.labels.as_trained(examples), name
        self.scheme = engine.labels.scheme_of(examples, name)
        self.corpus = engine.corpus(examples)
        self.metric = "f1" if self.scheme else "accuracy"

    def spell(self, rows: Iterable[Any]) -> list[list[str]]:
        """Decoded rows in the scheme of the gold labels."""
        return [
            self.engine.spell(x, row, self.scheme)
            for x, row in zip(self.examples, rows, strict=True)
        ]

    def score(self, rows: Iterable[Any]) -> metrics.Scores:
        """The scores of one decoded row for each example."""
        gold, unscored = (x.labels for x in self.examples), self.engine.settings.unscored
        return metrics.score(gold, self.spell(rows), spans=bool(self.scheme), unscored=unscored)

    def decode(self, name: str | None = None) -> metrics.Scores:
        """One decoder's scores; by default the config's."""
        decoder = self.engine.decoder(name)
        return self.score(self.engine.run(self.corpus, lambda p, _: self.engine.decode(p, decoder)))

    def report(self) -> Report:
        """All decoders side by side, each with its gain over the config's, and the calibration."""
        engine, chosen = self.engine, self.engine.settings.decoder
        decoders = {chosen: engine.decoder()} | engine.decoders

        def query(structure: Structure, _: Pack) -> tuple[dict[str, Array], Array]:
            decoded = {
                name: engine.decode(structure, decoder) for name, decoder in decoders.items()
            }
            return decoded, engine.confidence(structure, decoded[chosen])

        decoded, confidence = zip(*engine.run(self.corpus, query), strict=True)
        scores = {name: self.score(row[name] for row in decoded) for name in decoders}
        predicted = self.spell(row[chosen] for row in decoded)
        known = [
            (probability, guess == truth)
            for example, guesses, row in zip(self.examples, predicted, confidence, strict=True)
            for truth, guess, probability in zip(
                example.labels, guesses, row.tolist(), strict=False
            )
            if truth is not None
        ]
        return {
            "data": self.name,
            "decoder": chosen,
            "metric": self.metric,
            "decoders": {name: score.summary() for name, score in scores.items()},
            "gains": {
                name: metrics.paired_bootstrap(score, scores[chosen], self.metric)
                for name, score in scores.items()
                if name != chosen
            },
            "types": scores[chosen].by_type(),
            "calibration_error": metrics.calibration_error(*np.array(known).reshape(-1, 2).T),
        }

    def best_threshold(self) -> float:
        """The probability above which predicting a span gives the best F1 on these examples."""
        if (step := sum(len(x.inputs) for x in self.examples) // _ENOUGH) > 1 and self.examples[1:]:
            return Gold(self.engine, self.examples[::step], self.name).best_threshold()
        labels = self.engine.labels

        def at_each(thresholds: Array, p: Structure) -> Array:
            marginals = span_marginals(p, labels.tags, labels.span_limit(p.shape[-2]))
            decoded = jax.vmap(lambda t: mbr.best_spans(p, labels.tags, marginals, t))(thresholds)
            return decoded.swapaxes(0, 1)

        grid = np.array(_THRESHOLDS, np.float32)
        rows = self.engine.run(
            self.corpus, lambda p, _: self.engine.apply("tuning", at_each, p, shared=grid)
        )
        f1 = [self.score(row[i] for row in rows).summary()["f1"] for i in range(len(grid))]
        return _THRESHOLDS[int(np.argmax(f1))]
