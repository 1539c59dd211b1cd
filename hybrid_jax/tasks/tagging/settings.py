"""The config keys that the text and array tasks share."""

from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from hybrid_jax.tasks.encoders import Encoder, RecurrentEncoder
from hybrid_jax.tasks.protocol import TaskConfig
from hybrid_jax.tasks.tagging import heads
from hybrid_jax.tasks.tagging.decoders import Decoder
from hybrid_jax.tasks.tagging.objectives import Likelihood, Objective
from hybrid_jax.training.config import TrainConfig
from hybrid_jax.training.optimizers import Adam, Optimizer


class BatchedTrainConfig(TrainConfig):
    """How to optimise."""

    optimizer: Optimizer = Adam()  # type: ignore[assignment]
    batch_tokens: PositiveInt = Field(
        2048, description="Items in a step; fewer where an epoch would have under 32 steps."
    )


class Settings(TaskConfig):
    """The model, its objective and its decoders."""

    train: BatchedTrainConfig = BatchedTrainConfig()
    encoder: Encoder = RecurrentEncoder()
    head: Annotated[
        heads.CRFHead | heads.SoftmaxHead | heads.SegmentHead, Field(discriminator="kind")
    ] = heads.CRFHead()
    objective: Objective = Likelihood()
    decoder: str = Field("viterbi", description="For selection, metrics.json and `predict`.")
    decoders: dict[str, Decoder] = Field({}, description="Further decoders, by name.")

    unscored: ClassVar[tuple[str, ...]] = ()  # types of span that the metrics leave out
