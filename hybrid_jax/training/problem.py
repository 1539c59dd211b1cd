"""What the training loop needs to know about a model and its data."""

from typing import Any, NamedTuple, Protocol, TypeAlias

from jaxtyping import Array, Float, PRNGKeyArray, PyTree

Params: TypeAlias = PyTree  # a tree of arrays, as Flax's `init` returns
Batch: TypeAlias = PyTree  # NumPy arrays, with a part for each of this host's devices on axis 0
Epoch = dict[str, Any]  # a line of the log: "epoch", "seconds", "loss" and the "dev" metrics

FROZEN = "frozen"  # the key, among a run's weights, of those that training left alone


class Selection(NamedTuple):
    """The development metric by which the best epoch is kept."""

    metric: str
    higher_is_better: bool = True


class Problem(Protocol):
    """A model and its data."""

    selection: Selection
    num_batches: int
    batch_weight: float  # the items (tokens, frames) in an average batch; losses are per item

    def init(self, key: PRNGKeyArray, part: Batch) -> Params:
        """Fresh parameters, given one device's part of a batch."""

    def batch(self, index: int) -> Batch:
        """One training batch. The loop chooses the order."""

    def describe(self, index: int) -> str:
        """Where a batch's examples come from, for messages."""

    def loss(
        self, params: Params, part: Batch, key: PRNGKeyArray | None, progress: Array
    ) -> Float[Array, ""]:
        """The summed loss of one device's part of a batch. `progress` runs from 0 to 1.

        An optimiser that sees all the data at once gives None for the random key.
        """

    def validate(self, params: Params) -> dict[str, float]:
        """The metrics on the development data."""

    def watch(self, history: list[Epoch]) -> None:
        """Raise if the log so far shows that training has gone wrong."""


class EM(Protocol):
    """The two steps of expectation-maximisation."""

    def expect(
        self, params: Params, inputs: PyTree, targets: PyTree
    ) -> tuple[Float[Array, ""], PyTree]:
        """The summed loss of a part, and its expected statistics, which add up over parts."""

    def maximise(self, params: Params, statistics: PyTree) -> Params:
        """The best parameters for the statistics of all the data."""
