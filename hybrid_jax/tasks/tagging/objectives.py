"""The `objective` section of a config."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from pydantic import Field, NonNegativeFloat, PositiveFloat

from hybrid_jax import losses
from hybrid_jax.errors import UserError
from hybrid_jax.nn.layers import AXIS
from hybrid_jax.schemes import TagSet
from hybrid_jax.structures.logspace import log, zero_forbidden
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.batching import Packed
from hybrid_jax.tasks.extensions import Custom, resolve
from hybrid_jax.tasks.sequences import SequenceTask
from hybrid_jax.tasks.tagging.columns import Columns
from hybrid_jax.training.problem import Params
from hybrid_jax.training.sections import Section


class Step(NamedTuple):
    """What a loss may know of the training step."""

    progress: Array  # the share of training that is done
    key: PRNGKeyArray | None


Loss = Callable[[Structure, Array, Step], Array]  # each sequence's, given the true labels
CostTable = Annotated[
    dict[str, dict[str, NonNegativeFloat]],
    Field(
        description="The cost of each mistake, as {predicted: {true: cost}}. Other pairs cost 1 "
        "if wrong and 0 if right."
    ),
]
SequenceLoss = Annotated[
    Literal["f1", "edit_distance"],
    Field(description="The loss between two labellings: 1 - F1 of their spans, or their distance."),
]


class Likelihood(Section):
    """The likelihood of the whole labelling, summed over any labels that are unknown."""

    kind: Literal["likelihood"] = "likelihood"

    def build(self, columns: Columns) -> Loss:
        # Where some labels are unknown, the targets say which labels are allowed.
        return lambda p, gold, _: (losses.partial_nll if gold.dtype == bool else losses.nll)(
            p, gold
        )


class Marginal(Section):
    """The likelihood of each label by itself."""

    kind: Literal["marginal"] = "marginal"
    weights: dict[str, NonNegativeFloat] = Field(
        {},
        description="The weight of each true label in the loss, as {label: weight}. Other labels "
        "weigh 1.",
    )

    def build(self, columns: Columns) -> Loss:
        weights = columns.by_name(self.weights, "objective.weights", 1.0)
        return lambda structure, gold, _: losses.marginal_nll(structure, gold, weights=weights)


class CostAware(Section):
    """The structured hinge, softmax-margin, or the expected cost."""

    kind: Literal["hinge", "softmax_margin", "risk"] = "risk"
    costs: CostTable = {}  # noqa: RUF012
    scale: PositiveFloat = Field(1.0, description="A factor by which every cost is multiplied.")

    def build(self, columns: Columns) -> Loss:
        cost = self.scale * columns.cost_matrix(self.costs, "objective.costs")
        return lambda structure, gold, _: getattr(losses, self.kind)(structure, gold, cost)


class SequenceRisk(Section):
    """The expected loss of the whole labelling, over samples or over the best labellings."""

    kind: Literal["sampled_risk", "k_best_risk"] = "sampled_risk"
    loss: str = Field(
        "f1",
        pattern=r"^(f1|edit_distance|.+:.+)$",
        description="The loss whose expectation training lowers: f1 (1 - F1 of a sentence's "
        "spans), edit_distance, or module:name of your own traceable loss(predicted, true) "
        "between two arrays of label numbers.",
    )
    candidates: int = Field(
        16,
        ge=2,
        description="The number of samples, or of best labellings, to take for each sequence.",
    )

    def build(self, columns: Columns) -> Loss:
        find: Any = resolve if ":" in self.loss else columns.sequence_loss
        loss = find(self.loss, "objective.loss")

        def risk(structure: Structure, gold: Array, step: Step) -> Array:
            if self.kind == "k_best_risk":
                return losses.k_best_risk(structure, gold, loss, self.candidates)
            if step.key is None:
                raise UserError("objective.kind: sampled_risk needs adam, sgd or momentum.")
            key = jax.random.fold_in(step.key, jax.lax.axis_index(AXIS))
            return losses.sampled_risk(key, structure, gold, loss, self.candidates)

        return risk


class SoftMBR(Section):
    """The cost of a softened MBR decoder, whose temperature falls geometrically in training."""

    kind: Literal["soft_mbr"] = "soft_mbr"
    costs: CostTable = {}  # noqa: RUF012
    temperature: PositiveFloat = Field(
        0.5,
        description="How soft the decoder's choice is at the first step of training. Lower is "
        "harder.",
    )
    final_temperature: PositiveFloat = Field(
        0.1,
        description="How soft the decoder's choice is at the last step of training. Lower is "
        "harder.",
    )

    def build(self, columns: Columns) -> Loss:
        cost = columns.cost_matrix(self.costs, "objective.costs")

        def loss(structure: Structure, gold: Array, step: Step) -> Array:
            fall = (self.final_temperature / self.temperature) ** step.progress
            return losses.soft_mbr(structure, gold, cost, temperature=self.temperature * fall)

        return loss


class Generative(Section):
    """The joint likelihood of words and labels, maximised by counting: an HMM."""

    kind: Literal["generative"] = "generative"
    smoothing: PositiveFloat = Field(
        0.001, description="A number that is added to every count, so that nothing is impossible."
    )

    def build(self, columns: Columns) -> Loss:
        return lambda structure, gold, _: -structure.score(gold)


class Counting(NamedTuple):
    """The generative objective as one round of expectation-maximisation."""

    task: SequenceTask
    tags: TagSet
    smoothing: float

    def expect(self, params: Params, inputs: Packed, targets: Array) -> tuple[Array, Params]:
        """How often the labels select each parameter: the gradient of their score."""

        def score(params: Params) -> Array:
            return self.task.in_training(params, inputs, None).score(targets).sum()

        total, counts = jax.value_and_grad(score)(params)
        return -total, counts

    def maximise(self, params: Params, statistics: Params) -> Params:
        """Counts as an HMM's log-probabilities. After each label comes another, or the end."""

        def normalised(counts: Array, allowed: ArrayLike) -> Array:
            counts = jnp.where(allowed, counts + self.smoothing, 0)
            return zero_forbidden(log(counts / counts.sum(-1, keepdims=True)))  # the head forbids

        head = statistics["head"]
        onward = normalised(
            jnp.column_stack([head["pairwise"], head["end"]]),
            np.column_stack([self.tags.allowed_pairs, self.tags.allowed_end]),
        )
        start = normalised(head["start"], self.tags.allowed_start)
        return {
            "embedding": self.task.inputs.emissions(statistics["embedding"], self.smoothing),
            "head": {"start": start, "pairwise": onward[:, :-1], "end": onward[:, -1]},
        }


class CustomLoss(Custom):
    """Your own `loss(structure, labels, **options)`, which gives each sequence's loss."""

    def build(self, columns: Columns) -> Loss:
        loss = self.find("objective")
        try:
            inspect.signature(loss).bind(None, None, **self.options)
        except TypeError as error:
            raise UserError(f"objective.options: {error}.") from None
        return lambda structure, gold, _: loss(structure, gold, **self.options)


Objective = Annotated[
    Likelihood | Marginal | CostAware | SequenceRisk | SoftMBR | Generative | CustomLoss,
    Field(discriminator="kind"),
]
