"""Modules for speech: a GMM over a network's outputs, and the transducer's two small networks."""

from collections.abc import Callable, Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from hybrid_jax import losses, mbr
from hybrid_jax.nn.layers import fan_in_uniform
from hybrid_jax.structures.emissions import GaussianMixture

_FIRST_MEANS = 0.3  # the means start at random up to this, so that the components differ


class GMMEmissions(nn.Module):
    """Each state's diagonal-GMM log-density of a network's outputs (Bengio et al. 1992).

    It maps vectors [*frames, size] to log-densities [*frames, states].

    Attributes:
        states: The number of states.
        components: The Gaussians in each state's mixture.

    >>> frames = np.ones((5, 2))
    >>> jax.eval_shape(GMMEmissions(3).init_with_output, jax.random.key(0), frames)[0].shape
    (5, 3)
    """

    states: int
    components: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "*frames size"]) -> Float[Array, "*frames states"]:
        shape, zeros = (self.states, self.components, x.shape[-1]), nn.initializers.zeros_init()
        params = {
            "log_weights": self.param("log_weights", zeros, shape[:2]),
            "means": self.param("means", nn.initializers.uniform(_FIRST_MEANS), shape),
            "log_variances": self.param("log_variances", zeros, shape),
        }
        return self.mixture(params).log_prob(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)

    @staticmethod
    def mixture(params: Mapping[str, Array]) -> GaussianMixture:
        """The parameters as emissions, for EM."""
        weights = jax.nn.softmax(params["log_weights"])
        return GaussianMixture(weights, params["means"], jnp.exp(params["log_variances"]))

    @staticmethod
    def parameters(mixture: GaussianMixture) -> dict[str, Array]:
        """The inverse of `mixture`."""
        weights, means, variances = mixture
        return {
            "log_weights": jnp.log(weights),
            "means": means,
            "log_variances": jnp.log(variances),
        }


class Transducer(nn.Module):
    """An LSTM over the labels so far, joined to each frame by a tanh layer (Graves et al. 2013).

    Calling it gives the loss of each transcript, and `search` finds the best ones.

    Attributes:
        symbols: The number of symbols. Symbol 0 is the blank, which also starts the LSTM.
        hidden: The units of the LSTM and of the joining layer. Frames must have as many features.

    >>> batch = np.ones((1, 5, 4)), np.array([5]), np.array([[1, 2]]), np.array([2])
    >>> jax.eval_shape(Transducer(3, 4).init_with_output, jax.random.key(0), *batch)[0].shape
    (1,)
    """

    symbols: int
    hidden: int = 64

    def setup(self) -> None:
        self.embed = nn.Embed(self.symbols, self.hidden, embedding_init=fan_in_uniform)
        self.cell = nn.OptimizedLSTMCell(
            self.hidden, kernel_init=fan_in_uniform, recurrent_kernel_init=fan_in_uniform
        )
        self.project = nn.Dense(self.hidden, kernel_init=fan_in_uniform)
        self.output = nn.Dense(self.symbols, kernel_init=fan_in_uniform)

    def _advance(self, state: PyTree, label: Array) -> tuple[PyTree, Array]:
        carry, output = self.cell(state[0], self.embed(label))
        return carry, self.project(output)

    def _joint(self, frame: Array, predicted: Array) -> Array:
        return self.output(jnp.tanh(frame + predicted))

    def _begin(self, batch: tuple[int, ...]) -> tuple[PyTree, Array]:
        zeros = jnp.zeros((*batch, self.hidden))
        state = self._advance(((zeros, zeros), zeros), jnp.zeros(batch, jnp.int32))
        self._joint(zeros, zeros)  # every parameter now exists, so loops may call these freely
        return state

    def _pure(self, method: str) -> Callable[..., PyTree]:
        module, variables = self.unbind()
        return lambda *inputs: module.apply(variables, *inputs, method=method)

    def __call__(
        self,
        encoded: Float[Array, "batch frames hidden"],
        lengths: Int[Array, " batch"],
        labels: Int[Array, "batch labels"],
        label_lengths: Int[Array, " batch"],
    ) -> Float[Array, " batch"]:
        """The loss of each transcript."""
        first = self._begin(labels.shape[:1])
        advance, joint = self._pure("_advance"), self._pure("_joint")

        def step(state: PyTree, label: Array) -> tuple[PyTree, Array]:
            state = advance(state, label)
            return state, state[1]

        later = jax.lax.scan(step, first, jnp.clip(labels.T, 0, self.symbols - 1))[1]
        predicted = jnp.concatenate([first[1][None], later]).swapaxes(0, 1)
        return losses.joint_transducer(
            lambda frame: joint(frame[:, None], predicted), encoded, lengths, labels, label_lengths
        )

    def search(
        self,
        encoded: Float[Array, "batch frames hidden"],
        lengths: Int[Array, " batch"],
        width: int,
    ) -> mbr.Transcript:
        """The best transcripts that a beam of this width finds."""
        first, advance, joint = self._begin(()), self._pure("_advance"), self._pure("_joint")

        def one(frames: Array, length: Array) -> mbr.Transcript:
            return mbr.transducer_beam(
                lambda x, state: joint(x, state[1]), advance, first, frames, length, width
            )

        return jax.vmap(one)(encoded, lengths)
