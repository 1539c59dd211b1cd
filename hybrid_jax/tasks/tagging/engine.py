"""A labeller: its network, its labels and its decoders."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from hybrid_jax.errors import UserError, known_decoder
from hybrid_jax.schemes import Scheme
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.decoders import Decoder, Viterbi, built_in
from hybrid_jax.tasks.tagging.inputs.protocol import Inputs
from hybrid_jax.tasks.tagging.labels import Labels
from hybrid_jax.tasks.tagging.runner import Runner
from hybrid_jax.tasks.tagging.settings import Settings


class Engine(Runner):
    """A runner whose structures are over one set of labels, with the decoders for them."""

    def __init__(self, settings: Settings, inputs: Inputs, labels: Labels) -> None:
        head = settings.head.build(labels, linear=not inputs.scores_labels)
        super().__init__(inputs, settings.encoder.build(), head)
        self.settings, self.labels = settings, labels
        self.threshold = 0.5  # of the span decoder that is tuned for F1

    def vocabularies(self) -> dict[str, Any]:
        """What to store beside the weights."""
        labels, inputs = self.labels.to_json(), self.inputs.stored
        return {"labels": labels, "span_threshold": self.threshold, "inputs": inputs}

    @property
    def decoders(self) -> dict[str, Decoder]:
        """The decoders that apply, by name."""
        return built_in(self.labels, self.threshold) | self.settings.decoders

    def decoder(self, name: str | None = None) -> Decoder:
        """A decoder by name; by default the config's."""
        name = name or self.settings.decoder
        if name == "zero_one":  # as the function is called
            return Viterbi()
        return self.decoders[known_decoder(name, self.decoders)]

    def decode(self, structure: Structure, decoder: Decoder) -> Array:
        """A decoder's labels."""
        return self.apply(
            repr(decoder), lambda _, p: decoder.build(self.labels, "decoder")(p), structure
        )

    def confidence(self, structure: Structure, predicted: Array) -> Array:
        """The probability of each predicted label, as the user's files spell it."""

        def probability(_: None, structure: Structure, predicted: Array) -> Array:
            return (structure.marginals() * jnp.asarray(self.labels.same_name)[predicted]).sum(-1)

        return self.apply("confidence", probability, structure, predicted)

    def spell(
        self, example: Example, numbers: NDArray[np.int32], scheme: Scheme | None = None
    ) -> list[str]:
        """A row of decoded labels as text."""
        if numbers[0] < 0:
            raise UserError(f"{example.place()}: the model allows no labelling of this sequence.")
        return self.labels.decode(numbers[: len(example.inputs)].tolist(), scheme)
