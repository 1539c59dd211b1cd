"""The `train` section of every config."""

import math
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Self

import jax
import numpy as np
import optax
from jaxtyping import ArrayLike, PyTree
from pydantic import Field, PositiveFloat, PositiveInt

from hybrid_jax.training.optimizers import Adam, Optimizer, Stochastic, WholeBatch
from hybrid_jax.training.sections import Fraction, Location, Section

_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 60  # of a run whose config gives no epochs
_WHOLE_BATCH_STEPS = 100
_PRECISIONS = {"float32": "float32", "tensorfloat32": "tensorfloat32", "bfloat16": "BF16_BF16_F32"}
_SCHEDULES = {
    "constant": lambda rate, steps: optax.constant_schedule(rate),
    "linear": lambda rate, steps: optax.linear_schedule(rate, 0.0, steps),
    "cosine": optax.cosine_decay_schedule,
}


class Rates(NamedTuple):
    """The values that a training step takes as arguments, so that runs which differ only in them
    share one compilation.
    """

    learning_rate: ArrayLike
    pretrained_rate: ArrayLike
    penalty: ArrayLike  # the optimiser's weight decay or l2


class TrainConfig(Section):
    """How to optimise."""

    epochs: PositiveInt | None = Field(
        None,
        description="The number of passes over the training data. By default there are as many as "
        "make about train.steps steps, from 3 to 60. An optimiser that sees all the data at once "
        "takes 100 steps.",
    )
    steps: PositiveInt = Field(
        1600, description="About how many batches to train on, if train.epochs is not given."
    )
    optimizer: Stochastic = Adam()
    learning_rate: PositiveFloat = Field(
        0.012, description="The highest learning rate, reached at the end of the warm-up."
    )
    pretrained_rate: PositiveFloat = Field(
        5e-5, description="The highest learning rate of a pretrained network that is fine-tuned."
    )
    schedule: Literal["constant", "linear", "cosine"] = Field(
        "linear", description="How the learning rate falls to 0 after the warm-up, if it does."
    )
    warmup: Fraction = Field(
        0.03,
        description="The share of the steps, at the start of training, in which the learning rate "
        "rises.",
    )
    clip: PositiveFloat | None = Field(
        1.0, description="A step's gradient is scaled down to this norm if it is larger."
    )
    precision: Literal["float32", "tensorfloat32", "bfloat16"] = Field(
        "float32",
        description="The precision of the network's matrix products and convolutions in training. "
        "Inference and prediction are always in float32.",
    )
    deterministic: bool = Field(
        True,
        description="On a GPU, use only operations whose result is the same at every run. "
        "If false, steps may be faster, and a resumed run ends with slightly other weights.",
    )
    average: Fraction = Field(
        0.0,
        description="Score and keep a running average of the weights, which reaches back over "
        "about this share of the steps so far. With 0 the latest weights are used, as they "
        "always are by counting and by the optimisers that see all the data at once.",
    )
    keep: Literal["best", "last"] = Field(
        "best", description="Keep the epoch with the best development score, or the last."
    )
    tensorboard: bool = Field(False, description="Also log to RUN/tensorboard; needs tensorboardX.")
    init_from: Location | None = Field(
        None, description="A finished run whose weights and vocabularies to start from."
    )

    def epochs_for(self, batches: int) -> int:
        """The number of epochs, for a task with this many batches in each."""
        if isinstance(self.optimizer, WholeBatch):
            return self.epochs or math.ceil(_WHOLE_BATCH_STEPS / self.optimizer.steps)
        epochs = math.ceil(self.steps / batches)
        return self.epochs or min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS)

    def most_parts(self) -> int:
        """Into how many parts a batch can be cut and still give a CPU core enough to do."""
        raise NotImplementedError

    def products(self) -> AbstractContextManager[None]:
        """A context for the network. Inference asks for its own precision, and so is unmoved."""
        return jax.default_matmul_precision(_PRECISIONS[self.precision])

    def rates(self) -> Rates:
        """The values that are not compiled into the step."""
        penalty = getattr(self.optimizer, self.optimizer.penalty)
        return Rates(*np.array([self.learning_rate, self.pretrained_rate, penalty], np.float32))

    def without_rates(self) -> Self:
        """A copy that equals that of any config which differs only in its `rates`."""
        optimizer = self.optimizer.model_copy(update={self.optimizer.penalty: 0.0})
        return self.model_copy(
            update={"learning_rate": 1.0, "pretrained_rate": 1.0, "optimizer": optimizer}
        )

    def build(self, steps: int, rates: Any) -> optax.GradientTransformation:
        """Clipping, then the optimiser on its schedule. The `Rates` may be traced."""
        rise, peak = int(self.warmup * steps), rates.learning_rate
        warm_up = optax.linear_schedule(peak / (rise + 1), peak, max(rise, 1))
        phases = [warm_up, _SCHEDULES[self.schedule](peak, steps - rise)]
        optimizer = self.optimizer.build(optax.join_schedules(phases, [rise]), rates.penalty)
        clip = optax.clip_by_global_norm(self.clip) if self.clip else optax.identity()
        slower = optax.masked(optax.scale(rates.pretrained_rate / peak), _pretrained)
        return optax.chain(clip, optimizer, slower)


class ExampleTraining(TrainConfig):
    """How to optimise."""

    batch_size: PositiveInt = Field(16, description="The number of examples in a training step.")

    def most_parts(self) -> int:
        return self.batch_size // 4


class SequenceTraining(TrainConfig):
    """How to optimise."""

    optimizer: Optimizer = Adam()  # type: ignore[assignment]
    batch_tokens: PositiveInt = Field(
        2048,
        description="The number of words, or other items, in a training step. It is lowered where "
        "an epoch would have under 32 steps.",
    )

    def most_parts(self) -> int:
        return self.batch_tokens // 256


def _pretrained(params: PyTree) -> PyTree:
    """Marks the parameters of an embedding's or a detector's module that is named `pretrained`."""
    name, own = jax.tree_util.DictKey("pretrained"), jax.tree_util.DictKey("encoder")
    return jax.tree.map_with_path(lambda path, _: name in path[:2] and own not in path, params)
