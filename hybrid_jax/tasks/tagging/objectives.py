"""The `objective` section of a config."""

import inspect
from collections.abc import Callable
from typing import Annotated, Literal

from jaxtyping import Array
from pydantic import Field, NonNegativeFloat, PositiveFloat

from hybrid_jax import losses
from hybrid_jax.errors import UserError
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.extensions import Custom
from hybrid_jax.tasks.tagging.labels import Labels
from hybrid_jax.training.sections import Section

# (structure, gold labels, the share of training that is done) -> each sequence's loss
Loss = Callable[[Structure, Array, Array], Array]
CostTable = Annotated[
    dict[str, dict[str, NonNegativeFloat]],
    Field(description="{predicted: {true: cost}}. Others cost 1 if wrong and 0 if right."),
]


class Likelihood(Section):
    """The likelihood of the whole labelling, summed over any labels that are unknown."""

    kind: Literal["likelihood"] = "likelihood"

    def build(self, labels: Labels) -> Loss:
        return lambda structure, gold, _: losses.nll(structure, gold)


class Marginal(Section):
    """The likelihood of each label by itself."""

    kind: Literal["marginal"] = "marginal"
    weights: dict[str, NonNegativeFloat] = Field({}, description="{label: weight}. Others weigh 1.")

    def build(self, labels: Labels) -> Loss:
        weights = labels.by_name(self.weights, "objective.weights", 1.0)
        return lambda structure, gold, _: losses.marginal_nll(structure, gold, weights=weights)


class CostAware(Section):
    """The structured hinge, softmax-margin, or the expected cost."""

    kind: Literal["hinge", "softmax_margin", "risk"] = "risk"
    costs: CostTable = {}  # noqa: RUF012
    scale: PositiveFloat = Field(1.0, description="Multiplies every cost.")

    def build(self, labels: Labels) -> Loss:
        cost = self.scale * labels.cost_matrix(self.costs, "objective.costs")
        return lambda structure, gold, _: getattr(losses, self.kind)(structure, gold, cost)


class SoftMBR(Section):
    """The cost of a softened MBR decoder, whose temperature falls geometrically in training."""

    kind: Literal["soft_mbr"] = "soft_mbr"
    costs: CostTable = {}  # noqa: RUF012
    temperature: PositiveFloat = Field(0.5, description="At the first step.")
    final_temperature: PositiveFloat = Field(0.1, description="At the last step.")

    def build(self, labels: Labels) -> Loss:
        cost = labels.cost_matrix(self.costs, "objective.costs")

        def loss(structure: Structure, gold: Array, progress: Array) -> Array:
            temperature = self.temperature * (self.final_temperature / self.temperature) ** progress
            return losses.soft_mbr(structure, gold, cost, temperature=temperature)

        return loss


class Generative(Section):
    """The joint likelihood of words and labels, maximised by counting: an HMM."""

    kind: Literal["generative"] = "generative"
    smoothing: PositiveFloat = Field(0.001, description="Added to every count.")

    def build(self, labels: Labels) -> Loss:
        return lambda structure, gold, _: -structure.score(gold)


class CustomLoss(Custom):
    """Your own `loss(structure, labels, **options)`, which gives each sequence's loss."""

    def build(self, labels: Labels) -> Loss:
        loss = self.find("objective")
        try:
            inspect.signature(loss).bind(None, None, **self.options)
        except TypeError as error:
            raise UserError(f"objective.options: {error}.") from None
        return lambda structure, gold, _: loss(structure, gold, **self.options)


Objective = Annotated[
    Likelihood | Marginal | CostAware | SoftMBR | Generative | CustomLoss,
    Field(discriminator="kind"),
]
