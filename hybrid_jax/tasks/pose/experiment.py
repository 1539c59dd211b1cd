"""Training the pose network: the task as the loop sees it."""

import hashlib
import logging
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from hybrid_jax import nn, pretrained
from hybrid_jax.errors import UserError
from hybrid_jax.nn.images import STRIDE
from hybrid_jax.nn.layers import row_keys
from hybrid_jax.structures.logspace import softmax
from hybrid_jax.tasks.pose import crops
from hybrid_jax.tasks.pose.engine import Engine, cells
from hybrid_jax.tasks.pose.evaluation import Gold
from hybrid_jax.tasks.pose.settings import Settings
from hybrid_jax.tasks.protocol import Vocabularies
from hybrid_jax.tasks.splits import Splits
from hybrid_jax.training import devices, hosts
from hybrid_jax.training.learner import Learner, first_part, gradient_descent
from hybrid_jax.training.task import Params, Selection

logger = logging.getLogger(__name__)

_COUNTED = 20_000  # augmented skeletons, from which the displacement potentials start
_TRUST = 0.5  # in those counts: a detector has already seen much of what they say


class PoseExperiment:
    """Implements `Experiment`. Every mistake in the config or the data is found on construction."""

    selection = Selection("pck")

    def __init__(self, settings: Settings, splits: Splits) -> None:
        self.settings, self.splits, self.engine = settings, splits, Engine(settings)
        self.engine.decoder()
        name = settings.detector.pretrained
        self._backbone = {"pretrained": pretrained.load_resnet(name).params} if name else {}
        if settings.detector.frozen and not (name or settings.train.init_from):
            raise UserError("detector.frozen: set it to 0 for a detector that starts from scratch.")
        if settings.detector.frozen == 5 and not (settings.mrf and settings.train.init_from):
            raise UserError(
                "detector.frozen: 5 is for adding an MRF to the run in train.init_from."
            )

        # The batches are the same however many devices share them; -1 fills each part up.
        order, parts = np.random.default_rng(0).permutation(len(splits.train)), devices.count()
        self.num_batches = -(-len(order) // settings.train.batch_size)
        slots = -(-min(settings.train.batch_size, len(order)) // parts) * parts
        filled = np.pad(order, (0, slots * self.num_batches - len(order)), constant_values=-1)
        self._batches = filled.reshape(-1, parts, self.num_batches).T

        part_of = order.argsort() // self.num_batches % parts
        self._crops = crops.crop(splits.train, settings.detector.size, part_of)
        joints = np.array([person.joints for person in splits.train]) - self._crops.corners
        self._joints = (joints / self._crops.scales / settings.detector.size).astype(np.float32)
        self.batch_weight = max((~np.isnan(joints[..., 0])).sum(), 1) / self.num_batches
        try:
            jax.eval_shape(self.init, jax.random.key(0), first_part(self))
        except ValueError as error:
            raise UserError(f"skeleton.limbs: {error} For that, set mrf.iterations.") from None

        self.dev = Gold(self.engine, splits.dev, "dev")
        self.test = Gold(self.engine, splits.test, "test") if splits.test else None
        logger.info(
            "%d people for training, %d for development, %d for testing.", *map(len, splits)
        )

    def init(self, key: PRNGKeyArray, part: tuple[Array, ...]) -> Params:
        return self.engine.network.init(key, part[0] / 255, train=True)["params"]

    def _counted(self) -> Params:
        """Each limb's table as the log of a smoothed histogram of its displacements."""
        from scipy.ndimage import gaussian_filter  # slow to import

        settings, skeleton = self.settings, self.settings.skeleton
        assert settings.mrf is not None
        side = settings.detector.size // STRIDE // settings.mrf.block
        move = jax.jit(jax.vmap(partial(crops.move, settings.augment, skeleton.mirror)))
        repeated = np.resize(self._joints, (_COUNTED, *self._joints.shape[1:]))
        joints = np.asarray(move(jax.random.split(jax.random.key(0), _COUNTED), repeated)[0])
        states, edges = np.floor(joints[..., ::-1] * side), np.arange(-side, side) + 0.5
        tables = np.zeros((len(skeleton.limbs), 2 * side - 1, 2 * side - 1), np.float32)
        for table, (a, b) in zip(tables, skeleton.numbers(skeleton.limbs), strict=True):
            counts = np.histogramdd(states[:, b] - states[:, a], [edges, edges])[0]
            smooth = gaussian_filter(counts, side / 32, mode="constant")
            table[:] = _TRUST * np.log(smooth / max(smooth.max(), 1) + 1e-4) / nn.SpatialMRF.gain
        return {"mrf": {"displacements": tables}}

    def learner(self, params: Params) -> Learner:
        settings, frozen = self.settings, self.settings.detector.frozen

        def held(path: tuple[str, ...]) -> bool:
            if path[1].startswith("stage"):  # the stem, stage 0, goes with the first
                return frozen >= max(int(path[1][len("stage")]), 1)
            return path[0] == "head" and frozen == 5

        first = self._backbone | (self._counted() if settings.mrf else {}) | (params or {})
        return gradient_descent(self, settings.train, settings.seed, first, held)

    def batch(self, index: int) -> tuple[Any, Any]:
        people = self._batches[index, hosts.feeds()]
        joints = np.where(people[..., None, None] >= 0, self._joints[people], np.float32("nan"))
        return self._crops.pixels[people], joints

    def describe(self, index: int) -> str:
        return "; ".join(self.splits.train[i].image for i in self._batches[index].flat if i >= 0)

    def loss(
        self, params: Params, part: tuple[Array, ...], key: PRNGKeyArray, progress: Array
    ) -> Array:
        """The cross-entropy from a blurred point to the heat map, before and after the MRF."""
        settings, (pixels, joints) = self.settings, part
        augment = jax.vmap(partial(crops.augment, settings.augment, settings.skeleton.mirror))
        images, joints = augment(row_keys(key, len(pixels)), pixels / 255, joints)
        maps: Any = self.engine.network.apply({"params": params}, images, train=True)
        size = maps[0].shape[-1]
        seen = (abs(joints - 0.5) <= 0.5).all(-1, keepdims=True)  # not if it is NaN
        offsets = cells(size)[None, None] - jnp.where(seen, joints, 0)[:, :, None, None]
        targets = softmax(-((offsets * size / settings.train.blur) ** 2).sum(-1) / 2, (2, 3))
        logs = sum(jnp.log(x + 1e-12) for x in maps) / 2
        return -(seen[..., None] * targets * logs).sum()

    def validate(self, params: Params) -> dict[str, float]:
        self.engine.params = params
        return self.dev.summary()

    def watch(self, history: list[dict[str, Any]]) -> None:
        """Nothing here can collapse."""

    def frozen(self) -> Params:
        return {}

    def fingerprint(self) -> dict[str, str]:
        digests = {}
        for name, people in self.splits._asdict().items():
            state = hashlib.sha256()
            for person in people:
                state.update(person.content() + person.joints.tobytes() + repr(person.box).encode())
            digests[name] = state.hexdigest()
        return digests

    def finish(self, params: Params) -> tuple[Vocabularies, dict[str, Any]]:
        self.engine.params = devices.replicate(params)
        results: dict[str, Any] = {"decoder": self.engine.decoder()}
        if self.test:
            report = self.test.report()
            results |= {
                "test": report["decoders"][report["decoder"]],
                "test_types": report["types"],
            }
        return {}, results
