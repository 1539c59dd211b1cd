"""Running one network, or an ensemble of them, over batches on all the devices."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from hybrid_jax.structures.combination import combine
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.batching import Batches, Pack, Purpose, collect
from hybrid_jax.tasks.examples import Example
from hybrid_jax.training.overlap import in_background
from hybrid_jax.training.problem import Params

if TYPE_CHECKING:
    from hybrid_jax.tasks.protocol import Task


class Runner(NamedTuple):
    """Tasks with their parameters. The first task decodes the mean of all their potentials."""

    tasks: Sequence["Task"]
    params: Sequence[Params]

    def batches(self, examples: Sequence[Example], purpose: Purpose = "predict") -> list[Batches]:
        """The examples as each member takes them, ready to `run` any number of times."""
        if not examples:
            return []
        first = self.tasks[0].batches(examples, purpose)
        return [first, *(task.batches(first.examples, purpose) for task in self.tasks[1:])]

    def in_chunks(self, examples: Sequence[Example], size: int) -> Iterator[list[Batches]]:
        """Batches for so many examples at a time. The next are loaded while these are used."""
        chunks = (examples[first : first + size] for first in range(0, len(examples), size))
        return in_background(self.batches, chunks)

    def run(
        self,
        batches: list[Batches],
        query: Callable[[PyTree, Pack], PyTree],
        network: str = "potentials",
    ) -> list[tuple[Example, PyTree]]:
        """Each example, with its share of what `query` answers about its pack's potentials.

        An empty sequence is in no pack, and gets an empty answer. `network` names the method of
        the tasks that makes the potentials.
        """
        if not batches:
            return []

        def compute(pack: Pack) -> PyTree:
            each = [
                task.run(network, params, own.inputs(pack.own()))
                for task, params, own in zip(*self, batches, strict=True)
            ]
            return query(self.tasks[0].mean(each) if each[1:] else each[0], pack)

        examples, packs, *_ = batches[0]
        answers = batches[0].join(collect(packs, map(compute, packs)))
        return [(example, answers.get(number, {})) for number, example in enumerate(examples)]

    def mean(self, potentials: Callable[["Task", Params], PyTree]) -> PyTree:
        """The mean of the potentials that a function gives for each member."""
        each = list(map(potentials, *self))
        return mean_of(each) if each[1:] else each[0]


def mean_of(trees: list[PyTree]) -> PyTree:
    """The mean of several members' potentials."""

    def mean(*leaves: PyTree) -> PyTree:
        if isinstance(leaves[0], Structure):
            return combine(leaves)
        return (
            sum(leaves) / len(leaves)
            if jnp.issubdtype(leaves[0].dtype, jnp.floating)
            else leaves[0]
        )

    return jax.tree.map(mean, *trees, is_leaf=lambda x: isinstance(x, Structure))
