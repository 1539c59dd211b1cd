"""A task's way of turning sequences into arrays, and those into vectors."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as linen
from jaxtyping import PyTree

from hybrid_jax.tasks.batching import Pack, Sizes
from hybrid_jax.tasks.examples import Example
from hybrid_jax.training.problem import Params


class Inputs(abc.ABC):
    """`stored` is all that must be kept of it beside weights, as JSON."""

    stored: dict[str, Any]
    scores_labels = False  # the embedding gives each label's score, and needs no further layer

    @abc.abstractmethod
    def module(self) -> linen.Module:
        """The embedding."""

    @abc.abstractmethod
    def kind(self) -> object:
        """What is the same for any two models that can read the same examples."""

    @abc.abstractmethod
    def encode(
        self, examples: Sequence[Example], packs: list[Pack], sizes: Sizes
    ) -> Callable[[Pack], PyTree]:
        """A function that gives the embedding's input for any of the packs."""

    def initial(self) -> Params:
        """Those of the embedding's parameters that start from pretrained values."""
        return {}

    def frozen(self) -> Params:
        """Weights that `encode` needs and training leaves alone."""
        return {}

    def emissions(self, counts: Params, smoothing: float) -> Params:
        """The embedding's parameters as an HMM's log-probabilities, given the count of each."""
        raise NotImplementedError
