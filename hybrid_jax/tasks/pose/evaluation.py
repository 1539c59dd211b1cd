"""The percentage of correct keypoints (PCK), person-centric."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.data import metrics
from hybrid_jax.data.keypoints import Person
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.pose.engine import Engine
from hybrid_jax.tasks.protocol import Report

logger = logging.getLogger(__name__)


class Gold:
    """Labelled people, ready to be scored any number of times."""

    def __init__(self, engine: Engine, people: Sequence[Person], name: str) -> None:
        self.engine, self.name, settings = engine, name, engine.settings
        self.crops = engine.crop(people)
        self.joints = np.array([person.joints for person in people])
        ((a, b),) = settings.skeleton.numbers((settings.skeleton.torso,))
        torso = np.linalg.norm(self.joints[:, a] - self.joints[:, b], axis=1, keepdims=True)
        self._limit = settings.threshold * torso
        self._counted = ~np.isnan(self.joints[..., 0] + torso)
        if not self._counted.any():
            raise UserError(f"{name}: nobody has both joints of skeleton.torso labelled.")
        if unscored := np.isnan(torso).sum():
            logger.warning(
                "%s: %d people lack a joint of the torso, so have no PCK.", name, unscored
            )

    def _right(self) -> dict[str, NDArray[np.bool_]]:
        return {
            name: np.linalg.norm(found[..., :2] - self.joints, axis=2) <= self._limit
            for name, found in self.engine.decode(self.crops).items()
        }

    def _summary(self, right: NDArray[np.bool_]) -> dict[str, float]:
        """PCK, and its standard error with people as the sample."""
        hits, counts = right.sum(1), self._counted.sum(1)
        share = hits.sum() / counts.sum()
        error = np.linalg.norm(hits - share * counts) / counts.sum()
        return {"pck": float(100 * share), "pck_error": float(100 * error)}

    def summary(self) -> dict[str, float]:
        """The scores of the config's decoder."""
        return self._summary(self._right()[self.engine.decoder()])

    def report(self) -> Report:
        """Every decoder's scores, and the config's for each joint."""
        right, chosen = self._right(), self.engine.decoder()
        names, counts = self.engine.settings.skeleton.joints, self._counted.sum(0)

        def gain(name: str) -> dict[str, float]:
            rows = np.stack([right[name].sum(1) - right[chosen].sum(1), self._counted.sum(1)], 1)
            return metrics.bootstrap(rows, lambda totals: 100 * totals[0] / max(totals[1], 1))

        return {
            "data": self.name,
            "decoder": chosen,
            "metric": "pck",
            "decoders": {name: self._summary(x) for name, x in right.items()},
            "gains": {name: gain(name) for name in right if name != chosen},
            "types": {
                name: {"pck": float(100 * hits / count)}
                for name, hits, count in zip(names, right[chosen].sum(0), counts, strict=True)
                if count
            },
        }
