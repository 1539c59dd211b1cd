"""Running a network over packed examples, to train it or to query the structures that it makes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as linen
from jaxtyping import Array

from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.batching import Pack, Packed, Sizes, collect, pack
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.inputs.protocol import Inputs
from hybrid_jax.training import devices
from hybrid_jax.training.task import FROZEN, Params

_BATCH_ITEMS = 1024  # on each device, in prediction


class Network(linen.Module):
    """Embed, encode, and make a structure with one batch entry for each sequence."""

    embedding: linen.Module
    encoder: linen.Module
    head: linen.Module

    def __call__(self, packed: Packed, *, train: bool = False) -> Structure:
        noisy = train and self.has_rng("dropout")
        x: Array = self.embedding(packed.inputs, train=noisy)
        x = self.encoder(x, packed.segments, train=noisy)
        return self.head(x, packed.lengths, packed.starts, train=train)


class Corpus(NamedTuple):
    """Examples, packed and numbered."""

    examples: Sequence[Example]
    packs: list[Pack]
    inputs: Callable[[Pack], Any]

    def packed(self, pack: Pack) -> Packed:
        return Packed(self.inputs(pack), pack.segments, pack.starts, pack.lengths)


class Runner:
    """A network with its inputs' vocabularies and weights, and all that is compiled for it."""

    short = 128  # sequences of up to this length share a shape

    def __init__(self, inputs: Inputs, encoder: linen.Module, head: linen.Module) -> None:
        self.inputs, self.network = inputs, Network(inputs.module(), encoder, head)
        self.params: Params = None
        self.apply = devices.Compiled()
        self._sizes = Sizes(slack=1.1, coarseness=8)

    def use(self, params: Params) -> None:
        """Take a run's weights."""
        self.params = devices.replicate({name: x for name, x in params.items() if name != FROZEN})

    def corpus(
        self,
        examples: Sequence[Example],
        items: int | None = None,
        sizes: Sizes | None = None,
        short: int | None = None,
    ) -> Corpus:
        """Examples made ready for the network."""
        sizes, lengths = sizes or self._sizes, [len(x.inputs) for x in examples]
        items = _BATCH_ITEMS * max(devices.count(), 2) if items is None else items
        packs = pack(lengths, items, devices.count(), sizes, short or self.short)
        return Corpus(examples, packs, self.inputs.encode(examples, packs, sizes))

    def run(self, corpus: Corpus, query: Callable[[Any, Pack], Any]) -> list[Any]:
        """Answer `query` about each pack's structure, and `collect` the answers by example."""

        def network(params: Params, packed: Packed) -> Any:
            return self.network.apply({"params": params}, packed)

        def compute(pack: Pack) -> Any:
            packed = corpus.packed(pack.own())
            return query(self.apply("network", network, packed, shared=self.params), pack)

        return collect(corpus.packs, len(corpus.examples), compute)
