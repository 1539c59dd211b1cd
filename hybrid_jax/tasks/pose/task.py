"""The task of finding a person's joints."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree
from numpy.typing import NDArray

from hybrid_jax import nn, pretrained
from hybrid_jax.data.keypoints import Person
from hybrid_jax.errors import UserError
from hybrid_jax.nn.images import STRIDE
from hybrid_jax.nn.layers import row_keys
from hybrid_jax.structures import queries
from hybrid_jax.structures.factor_graph import FactorGraph
from hybrid_jax.structures.logspace import softmax
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.batching import Batches, Pack, Purpose, by_slot
from hybrid_jax.tasks.config import Trained, Vocabularies
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.pose import crops, evaluation
from hybrid_jax.tasks.pose.decoders import DECODERS, cells, in_image, locate
from hybrid_jax.tasks.pose.drawing import draw
from hybrid_jax.tasks.pose.network import HeatMaps, Network, Potentials, spatial_mrf
from hybrid_jax.tasks.protocol import Answer, Judge, Record, Task, json_line
from hybrid_jax.tasks.runner import Runner
from hybrid_jax.training import devices, hosts
from hybrid_jax.training.problem import Params, Selection

if TYPE_CHECKING:
    from hybrid_jax.tasks.pose.config import PoseConfig

_COUNTED = 20_000  # augmented skeletons, from which the displacement potentials start
_TRUST = 0.5  # in those counts: a detector has already seen much of what they say


class PoseTask(Task):
    """A detector and an MRF. An example's input is a `Person` or its `Crop`."""

    config: "PoseConfig"
    metrics, type_metrics = evaluation.METRICS, evaluation.JOINT_METRICS
    selection = Selection("pck")
    options = ("probabilities", "draw")
    chunk = 256

    def __init__(self, config: "PoseConfig", vocabularies: Vocabularies) -> None:
        super().__init__(config, vocabularies)
        flips = vocabularies.get("flips", True)  # a run of format 1 was trained with flips
        self._augment = config.augment.model_copy(
            update={"mirror": config.augment.mirror and flips}
        )
        self.network = Network(config, config.detector.mirror and flips)
        self._mrf = spatial_mrf(config, parent=None)
        self._side = config.detector.size // STRIDE // self._mrf.block  # in states of the MRF
        self.labels = [
            f"{row},{column}" for row in range(self._side) for column in range(self._side)
        ]
        self.decoders = {k: x for k, x in DECODERS.items() if config.mrf or x.after_mrf}

    def batches(self, examples: Sequence[Example], purpose: Purpose) -> Batches:
        packs = self.deal(len(examples), purpose)
        if isinstance(examples[0].inputs, Person):
            parts = np.zeros(len(examples) + 1, int)  # an empty slot, numbered -1, is the last
            for pack in packs:
                parts[pack.sequences] = np.arange(devices.count())[:, None]
            cut = crops.crop([x.inputs for x in examples], self.config.detector.size, parts[:-1])
            examples = [x._replace(inputs=y) for x, y in zip(examples, cut, strict=True)]
        squares = [example.inputs for example in examples]
        bounds = np.stack([x.on_square(np.stack([0 * x.extent, x.extent])) for x in squares])
        labelled = sum(
            (~np.isnan(x.person.joints[:, 0])).sum() for x in squares if purpose == "train"
        )

        def inputs(pack: Pack) -> PyTree:
            pixels = np.array([[squares[i].pixels for i in part] for part in pack.sequences])
            return pixels, bounds[pack.sequences]

        return Batches(examples, packs, inputs, max(labelled, 1))

    def init(self, key: PRNGKeyArray, inputs: PyTree) -> Params:
        return self.network.init(key, inputs[0] / 255, train=True)["params"]

    def potentials(self, params: Params, inputs: PyTree) -> Potentials:
        return super().potentials(params, inputs[0] / 255)._replace(bounds=inputs[1])

    def _maps(self, potentials: Potentials) -> tuple[HeatMaps, HeatMaps]:
        """The probabilities before and after the MRF."""
        alone = softmax(potentials.detector, (2, 3))
        return alone, self._mrf.marginals(*potentials.mrf) if potentials.mrf else alone

    def structure(self, potentials: Potentials) -> Structure:
        """Over the block of the square in which each joint lies, within the image."""
        if potentials.mrf:
            graph = self._mrf.graph(*potentials.mrf)
        else:
            scores = jax.lax.collapse(potentials.detector, 2)
            graph = FactorGraph([scores.shape[2]] * scores.shape[1], [], unary=scores)
        inside = in_image(potentials.bounds, self._side)[:, None]
        return queries.restrict(graph, jnp.broadcast_to(inside, graph.shape))

    def posterior(self, runner: Runner, examples: Sequence[Example]) -> Structure:
        tables = []

        def by_person(potentials: Potentials, _: Pack) -> Potentials:
            """Without the MRF's tables, which all the people share."""
            if potentials.mrf is None:
                return potentials
            tables.append(devices.fetch(potentials.mrf[1])[0])
            return potentials._replace(detector=potentials.mrf[0], mrf=None)

        rows = [row for _, row in runner.run(runner.batches(examples), by_person)]
        whole = jax.tree.map(lambda *leaves: np.stack(leaves), *rows)
        return self.structure(whole._replace(mrf=(whole.detector, tables[0]) if tables else None))

    def agreement(self) -> dict[str, object]:
        config = self.config
        return {
            "skeleton": config.skeleton,
            "detector.size": config.detector.size,
            "mrf": config.mrf,
        }

    # Training

    def _joints(self, examples: Sequence[Example]) -> list[NDArray[np.float32]]:
        return [x.inputs.on_square(x.inputs.person.joints) for x in examples]

    def targets(self, examples: Sequence[Example], packs: list[Pack]) -> Callable[[Pack], PyTree]:
        if self.config.mrf:
            count, side = len(self.config.skeleton.joints), self.config.detector.size // STRIDE
            scores = jax.ShapeDtypeStruct((1, count, side, side), np.float32)
            try:
                jax.eval_shape(self._mrf.init, jax.random.key(0), scores)
            except ValueError as error:
                raise UserError(f"skeleton.limbs: {error} For that, set mrf.iterations.") from None
        return by_slot(packs, self._joints(examples), np.stack)

    def loss(
        self,
        params: Params,
        inputs: PyTree,
        targets: PyTree,
        key: Any,
        progress: Array,
    ) -> Array:
        """The cross-entropy from a blurred point to the heat map, before and after the MRF."""
        augment = jax.vmap(partial(crops.augment, self._augment, self.config.skeleton.mirror))
        images, joints = augment(row_keys(key, len(targets)), inputs[0] / 255, targets)
        potentials: Any = self.network.apply({"params": params}, images, train=True)
        size = potentials.detector.shape[-1]
        seen = (abs(joints - 0.5) <= 0.5).all(-1, keepdims=True)  # not if it is NaN
        offsets = cells(size)[None, None] - jnp.where(seen, joints, 0)[:, :, None, None]
        blurred = softmax(-((offsets * size / self.config.train.blur) ** 2).sum(-1) / 2, (2, 3))
        logs = sum(jnp.log(x + 1e-12) for x in self._maps(potentials)) / 2
        return -(seen[..., None] * blurred * logs).sum((1, 2, 3))

    def initial(self, examples: Sequence[Example]) -> Params:
        name = self.config.detector.pretrained
        params = {"pretrained": pretrained.load_resnet(name).params} if name else {}
        if self.config.mrf:
            params["mrf"] = {"displacements": self._counted(np.stack(self._joints(examples)))}
        return params

    def _counted(self, joints: NDArray[np.float32]) -> NDArray[np.float32]:
        """Each limb's table as the log of a smoothed histogram of its displacements."""
        from scipy.ndimage import gaussian_filter  # slow to import

        skeleton, side = self.config.skeleton, self._side
        move = jax.jit(jax.vmap(partial(crops.move, self._augment, skeleton.mirror)))
        repeated = np.resize(joints, (_COUNTED, *joints.shape[1:]))
        joints = np.asarray(move(jax.random.split(jax.random.key(0), _COUNTED), repeated)[0])
        states, edges = np.floor(joints[..., ::-1] * side), np.arange(-side, side) + 0.5
        tables = np.zeros((len(skeleton.limbs), 2 * side - 1, 2 * side - 1), np.float32)
        for table, (a, b) in zip(tables, skeleton.numbers(skeleton.limbs), strict=True):
            counts = np.histogramdd(states[:, b] - states[:, a], [edges, edges])[0]
            smooth = gaussian_filter(counts, side / 32, mode="constant")
            table[:] = _TRUST * np.log(smooth / max(smooth.max(), 1) + 1e-4) / nn.SpatialMRF.gain
        return tables

    def inherit(self, source: Trained) -> Params:
        """Other joints need a new last layer, and other joints or limbs a new MRF."""
        earlier: Any = source.config
        params, old, new = dict(source.params), earlier.skeleton, self.config.skeleton
        if (old.joints, old.limbs) != (new.joints, new.limbs):
            params.pop("mrf", None)
        if old.joints != new.joints:  # in a linear head, every layer is by joint
            layers = params["head"].items() if self.config.detector.hidden else ()
            params["head"] = {name: x for name, x in layers if name != "scores"}
        return params

    def held(self, path: tuple[str, ...]) -> bool:
        frozen = self.config.detector.frozen
        if path[1].startswith("stage"):  # the stem, stage 0, goes with the first
            return frozen >= max(int(path[1][len("stage")]), 1)
        return path[0] == "head" and frozen == 5

    def describe(self, example: Example) -> str:
        box = example.inputs.person.box
        return f"the box {list(box)}" if box else "the whole image"

    def summary(self, examples: Sequence[Example]) -> list[str]:
        names, first = self.config.skeleton.joints, examples[0].inputs
        flipped = "are" if self._augment.mirror else "are not"
        joints = [f"{k} ({x:.0f}, {y:.0f})" for k, (x, y) in zip(names, first.joints, strict=True)]
        return [
            f"{len(names)} joints. Training images {flipped} flipped.",
            f"The first example: {first.image}, with {', '.join(joints)}",
        ]

    # Decoding and output

    def decode(self, potentials: Potentials, decoder: str) -> Answer:
        def every(potentials: Potentials) -> dict[str, Array]:
            maps = self._maps(potentials)
            return {
                name: locate(maps[x.after_mrf], potentials.bounds, x.radius)
                for name, x in self.decoders.items()
            }

        return {"joints": self.apply("joints", every, potentials)[decoder]}

    def spell(self, labels: NDArray[np.int32], example: Example | None = None) -> NDArray[Any]:
        """[joints, 2]: the middle of each one's block, in the image or else from 0 to 1."""
        points = (np.stack([labels % self._side, labels // self._side], -1) + 0.5) / self._side
        return example.inputs.in_image(points) if example else points

    def prediction(self, example: Example, answer: Answer) -> NDArray[Any]:
        found = answer["joints"]
        return np.column_stack([example.inputs.in_image(found[:, :2]), found[:, 2]])

    def gathered(self, predictions: list[Any]) -> NDArray[Any]:
        return (
            np.stack(predictions)
            if predictions
            else np.zeros((0, len(self.config.skeleton.joints), 3))
        )

    def judge(self, examples: Sequence[Example], name: str) -> Judge:
        evaluation.check(self.config, [x.inputs.person.joints for x in examples], name)
        return lambda x, answer: evaluation.compare(
            self.config, x.inputs.person.joints, self.prediction(x, answer)[:, :2]
        )

    def heat_maps(self, runner: Runner, examples: Sequence[Example]) -> Any:
        """The detector's and the final probabilities, [people, joints, rows, columns]."""
        rows = runner.run(runner.batches(examples), lambda p, _: self.apply("maps", self._maps, p))
        return tuple(np.array([maps[i] for _, maps in rows]) for i in range(2))

    def probabilities(self, potentials: Potentials, answer: Answer) -> Answer:
        return {}  # each joint has its own in any case

    def fields(self, example: Example, answer: Answer, options: PredictOptions) -> Record:
        person, skeleton = example.inputs.person, self.config.skeleton
        joints = self.prediction(example, answer)
        record = {"image": person.image} | ({"box": person.box} if person.box else {})
        record["keypoints"] = {
            name: {"x": round(x, 2), "y": round(y, 2), "probability": round(p, 4)}
            for name, (x, y, p) in zip(skeleton.joints, joints.tolist(), strict=True)
        }
        if options.draw:
            record["drawing"] = hosts.on_leader(
                partial(draw, person, joints[:, :2], skeleton, options.draw)
            )
        return record

    def write(
        self, runner: Runner, paths: Sequence[Path], options: PredictOptions
    ) -> Iterator[str]:
        """A line of JSON for each person."""
        examples = [Example(x, source=x.image) for path in paths for x in self.config.people(path)]
        for example, answer in self.answers(runner, examples, options.as_json):
            yield json_line(self.record(example, answer, options))
