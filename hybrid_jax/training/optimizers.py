"""The `train.optimizer` section: optimisers that step on each batch, or on all the data at once."""

from typing import Annotated, ClassVar, Literal

import optax
from jaxtyping import Array
from pydantic import Field, NonNegativeFloat, PositiveInt

from hybrid_jax.estimators import optimizers
from hybrid_jax.training.sections import Fraction, Section


class Adam(Section):
    """Adam, with decoupled weight decay."""

    kind: Literal["adam"] = "adam"
    b1: Fraction = Field(
        0.9, description="The share of the gradient's running mean that Adam keeps at each step."
    )
    b2: Fraction = Field(
        0.98,
        description="The share of the gradient's running mean square that Adam keeps at each step.",
    )
    weight_decay: float = Field(
        0.06, ge=0, description="Each step shrinks the weights by this times the learning rate."
    )

    penalty: ClassVar[str] = "weight_decay"  # the key that says how much large weights cost

    def build(self, rate: optax.Schedule, penalty: Array) -> optax.GradientTransformation:
        return optax.adamw(rate, self.b1, self.b2, weight_decay=penalty)


class SGD(Section):
    """Stochastic gradient descent."""

    kind: Literal["sgd"] = "sgd"
    momentum: Fraction = Field(
        0.0,
        description="The share of the velocity that is kept from one step to the next; 0 is plain "
        "descent.",
    )
    weight_decay: float = Field(
        0.0, ge=0, description="This times the weights is added to their gradient."
    )

    penalty: ClassVar[str] = "weight_decay"

    def build(self, rate: optax.Schedule, penalty: Array) -> optax.GradientTransformation:
        decay = optax.add_decayed_weights(penalty)
        return optax.chain(decay, optax.sgd(rate, self.momentum or None))


class Momentum(SGD):
    """Stochastic gradient descent, with momentum by default."""

    kind: Literal["momentum"] = "momentum"  # type: ignore[assignment]
    momentum: Fraction = Field(
        0.9, description="The share of the velocity that is kept from one step to the next."
    )


class WholeBatch(Section):
    """A line search takes the place of the learning rate and clipping, and there is no dropout."""

    l2: NonNegativeFloat = Field(
        1.0,
        description="This times the weights' squared norm is added to the loss of all the data.",
    )
    steps: PositiveInt = Field(
        1,
        description="The number of the optimiser's steps in an epoch. Each step sees all the "
        "training data.",
    )

    penalty: ClassVar[str] = "l2"

    def build(self) -> optax.GradientTransformation:
        raise NotImplementedError


class LBFGS(WholeBatch):
    """L-BFGS on the summed loss, with a line search and no dropout."""

    kind: Literal["lbfgs"] = "lbfgs"
    memory: PositiveInt = Field(
        10, description="The number of past steps from which the curvature is estimated."
    )

    def build(self) -> optax.GradientTransformation:
        return optimizers.lbfgs(self.memory)


class Newton(WholeBatch):
    """Newton's method on the summed loss, with a line search, for up to 5,000 parameters."""

    kind: Literal["newton"] = "newton"

    def build(self) -> optax.GradientTransformation:
        return optimizers.newton()


class ConjugateGradient(WholeBatch):
    """Hessian-free Newton steps on the summed loss, with a line search."""

    kind: Literal["conjugate_gradient"] = "conjugate_gradient"
    products: PositiveInt = Field(30, description="The most products with the Hessian in one step.")

    def build(self) -> optax.GradientTransformation:
        return optimizers.conjugate_gradient(self.products)


Stochastic = Annotated[Adam | SGD | Momentum, Field(discriminator="kind")]
Optimizer = Annotated[
    Adam | SGD | Momentum | LBFGS | Newton | ConjugateGradient, Field(discriminator="kind")
]
