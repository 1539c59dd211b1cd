"""The base of every task that embeds a sequence's items, encodes them, and puts a head on top."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as linen
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from hybrid_jax.errors import UserError
from hybrid_jax.nn.heads import unpack
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.batching import Batches, Pack, Packed, Purpose, Sizes, pack, packed, padded
from hybrid_jax.tasks.config import TaskConfig, Vocabularies
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.protocol import Task
from hybrid_jax.tasks.runner import Runner
from hybrid_jax.tasks.tagging.inputs.protocol import Inputs
from hybrid_jax.training import devices
from hybrid_jax.training.config import SequenceTraining
from hybrid_jax.training.optimizers import WholeBatch
from hybrid_jax.training.problem import Params

_PREDICTED_ITEMS = 1024  # on each device at once
_FEWEST_STEPS = 32  # in an epoch; a small corpus gets smaller batches
_SHORT_IF_WHOLE = 32  # where a step sees all the data, padding costs more than a second shape


class Network(linen.Module):
    """Embed, encode, and make a structure with one batch entry for each sequence."""

    embedding: linen.Module
    encoder: linen.Module
    head: linen.Module

    def features(self, packed: Packed, *, train: bool = False) -> Array:
        """What the head reads: [rows, width, size]."""
        noisy = train and self.has_rng("dropout")
        return self.encoder(
            self.embedding(packed.inputs, train=noisy), packed.segments, train=noisy
        )

    def __call__(self, packed: Packed, *, train: bool = False) -> Structure:
        features = self.features(packed, train=train)
        return self.head(features, packed.lengths, packed.starts, train=train)


class SequenceTask(Task):
    """Several sequences are packed into each row. The config's `train` is a `SequenceTraining`."""

    network: Network
    short = 128  # sequences of up to this length share a shape

    def __init__(
        self,
        config: TaskConfig,
        vocabularies: Vocabularies,
        inputs: Inputs,
        encoder: linen.Module,
        head: linen.Module,
    ) -> None:
        super().__init__(config, vocabularies)
        self.inputs, self.network = inputs, Network(inputs.module(), encoder, head)
        self._sizes = Sizes(slack=1.1, coarseness=8)
        self._head = jax.jit(head.apply)

    def batches(self, examples: Sequence[Example], purpose: Purpose) -> Batches:
        lengths, train = [len(x.inputs) for x in examples], self.config.train
        items, sizes, short = _PREDICTED_ITEMS * max(devices.count(), 2), self._sizes, self.short
        if purpose == "train":
            assert isinstance(train, SequenceTraining)
            whole = isinstance(train.optimizer, WholeBatch)
            items = min(train.batch_tokens, sum(lengths) // (1 if whole else _FEWEST_STEPS))
            sizes, short = Sizes(), _SHORT_IF_WHOLE if whole else short
        packs = pack(lengths, items, devices.count(), sizes, short)
        return packed(examples, packs, self.encode_packs(examples, packs, sizes))

    def encode_packs(
        self, examples: Sequence[Example], packs: list[Pack], sizes: Sizes
    ) -> Callable[[Pack], PyTree]:
        """A function that gives the network's input for any of the packs."""
        return self.inputs.encode(examples, packs, sizes)

    def whole_batches(self, examples: Sequence[Example]) -> Batches:
        """Batches for `posterior`, in which every sequence is held whole."""
        return self.batches(examples, "predict")

    def in_training(self, params: Params, inputs: Packed, key: PRNGKeyArray | None) -> Any:
        """The structure that a loss reads, with dropout if there is a key."""
        rngs = {} if key is None else {"dropout": key}
        return self.network.apply({"params": params}, inputs, train=True, rngs=rngs)

    def posterior(self, runner: Runner, examples: Sequence[Example]) -> Structure:
        """The encoder runs on packed rows, and then the head on one row for each example."""
        lengths = [len(x.inputs) for x in examples]
        if not any(lengths):
            raise UserError("A posterior needs at least one sequence that is not empty.")

        def structure(task: Any, params: Params) -> Any:
            alone = Runner([task], [params])
            rows = alone.run([task.whole_batches(examples)], lambda x, _: x, network="features")
            features = padded([row for _, row in rows], lengths)
            return task.apply_head(params, features, np.array(lengths, np.int32))

        return runner.mean(structure)

    def apply_head(self, params: Params, features: ArrayLike, lengths: ArrayLike) -> Structure:
        """The structure for features that have one row for each sequence."""
        return self._head({"params": jax.device_get(params.get("head", {}))}, features, lengths)

    def features(self, params: Params, inputs: Packed) -> Array:
        """The encoder's output for each slot."""
        rows: Any = self.network.apply({"params": params}, inputs, method="features")
        return unpack(rows, inputs.starts)

    def initial(self, examples: Sequence[Example]) -> Params:
        return {"embedding": self.inputs.initial()}

    def frozen(self) -> Params:
        return self.inputs.frozen()

    def fingerprints(self) -> dict[str, str]:
        arrays = jax.tree.leaves([self.frozen(), self.inputs.initial()])
        return {"embedding": str(sum(zlib.crc32(x.tobytes()) for x in arrays))} if arrays else {}
