"""The `sparse` section: a log-linear model beside the network, whose potentials are pooled.

The two learn from the same batches, but each by a loss of its own, and they meet only in
prediction. This is a logarithmic opinion pool (Smith, Cohn and Osborne 2005). If their sum is
trained instead, the one that fits the data first leaves the other little to learn from.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree
from pydantic import Field, PositiveInt

from hybrid_jax.nn.heads import unpack
from hybrid_jax.structures.combination import combine
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.batching import Pack, Packed, Sizes
from hybrid_jax.tasks.config import Trained, Vocabularies
from hybrid_jax.tasks.evaluation import Gold
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.runner import Runner
from hybrid_jax.tasks.sequences import Network
from hybrid_jax.tasks.tagging.columns import Columns
from hybrid_jax.tasks.tagging.inputs.protocol import Inputs
from hybrid_jax.tasks.tagging.inputs.sparse import TEMPLATES, Sparse, SparseInputs, Template
from hybrid_jax.tasks.tagging.objectives import Step
from hybrid_jax.tasks.tagging.task import Tagger
from hybrid_jax.training.problem import Params
from hybrid_jax.training.sections import Fraction, Section

if TYPE_CHECKING:
    from hybrid_jax.tasks.tagging.config import TaggingConfig

_SHARES = 0.5, 0.35, 0.65, 0.2, 0.0  # the first is used until one is chosen
# Few development sentences favour some share by chance. So to move from an even pool to the
# network alone, the score must rise by 1.4 points on 30 sentences, or by 0.24 on 1,000.
_DOUBT = 15.0
_LONGER_AFFIXES = "prefix4[0]", "suffix4[0]", "suffix5[0]"
_WINDOWS = (-2,), (-1,), (0,), (1,), (2,), (-1, 0), (0, 1), (-2, -1), (1, 2), (-1, 0, 1)


class Pool(Section):
    """A log-linear model of sparse features, whose potentials are pooled with the network's."""

    share: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The log-linear model's weight in the mean of the two models' potentials. "
        "By default it is chosen on the development data after training.",
    )
    templates: tuple[Template, ...] | None = Field(
        None,
        min_length=1,
        description="The features, written as in embedding.templates. By default they are the "
        "words, affixes and shapes in a window, and any of data.feature_columns.",
    )
    min_count: PositiveInt = Field(
        1,
        description="A template's values that occur fewer times than this in training are merged "
        "into one.",
    )
    dropout: Fraction = Field(0.3, description="The share of the features that training hides.")

    def features(self, columns: int) -> Sparse:
        """The features for words that have so many feature columns."""
        windows = (
            " ".join(f"feature{column}[{offset}]" for offset in window)
            for column in range(columns)
            for window in _WINDOWS
        )
        templates = self.templates or (*TEMPLATES, *_LONGER_AFFIXES, *windows)
        return Sparse(templates=templates, min_count=self.min_count)

    def restored(self, stored: dict[str, Any]) -> SparseInputs:
        """The features that a run has stored."""
        return SparseInputs(self.features(stored["columns"]), stored)

    def earlier(self, source: Trained | None) -> SparseInputs | None:
        """The features of the run that training starts from, if they are of the same kinds."""
        theirs = getattr(source.config, "pool", None) if source else None
        if source is None or theirs is None or theirs.features(0) != self.features(0):
            return None
        return self.restored(source.vocabularies["sparse"])

    def fit(
        self, examples: Sequence[Example], columns: Columns, source: Trained | None
    ) -> SparseInputs:
        """The features of the training examples, or those of the run that training starts from."""
        if source and (earlier := self.earlier(source)):
            old = Columns.from_json(source.vocabularies["labels"])
            return earlier.continued(old, columns, examples)
        features = self.features(len(examples[0].inputs[0]) - 1)
        return SparseInputs.fit(features, examples, columns, "sparse")


class PooledNetwork(Network):
    """A network and a log-linear model, each with a head of the same kind.

    The inputs are the network's, the sparse features, and the log-linear model's share. That is an
    input so that shares can be tried without compiling again.
    """

    sparse: linen.Module
    sparse_head: linen.Module
    labels: int  # of all the columns together
    columns: int

    def features(self, packed: Packed, *, train: bool = False) -> Array:
        """The encoder's output, followed by the log-linear model's score of each label."""
        tokens, sparse, _ = packed.inputs
        encoded = super().features(packed._replace(inputs=tokens), train=train)
        scores = self.sparse(sparse, train=train and self.has_rng("dropout"))
        return jnp.concatenate([encoded, scores], -1)

    def members(
        self, features: Array, lengths: Array, starts: Array | None = None, *, train: bool = False
    ) -> list[Structure]:
        """The network's structure and the log-linear model's."""
        encoded, scores = jnp.split(features, [features.shape[-1] - self.labels], -1)
        # Given nothing to read, a head of any kind still has its transitions and its constraints.
        blank = self.sparse_head(jnp.zeros_like(scores[..., :1]), lengths, starts, train=train)
        unary = unpack(scores, starts).repeat(self.columns, -2)
        return [self.head(encoded, lengths, starts, train=train), blank.add_unary(unary)]

    def __call__(self, packed: Packed, *, train: bool = False) -> Any:
        """The pooled structure or, in training, the two that are pooled."""
        features, share = self.features(packed, train=train), packed.inputs[-1]
        members = self.members(features, packed.lengths, packed.starts, train=train)
        return members if train else combine(members, [1 - share, share])


class PooledTagger(Tagger):
    """A tagger with a log-linear model beside its network."""

    def __init__(
        self, config: "TaggingConfig", inputs: Inputs, columns: Columns, sparse: SparseInputs
    ) -> None:
        super().__init__(config, inputs, columns)
        assert config.pool is not None
        self._pool, self._sparse = config.pool, sparse
        share = _SHARES[0] if self._pool.share is None else self._pool.share
        self.vocabularies |= {"sparse": sparse.stored, "sparse_share": share}
        self.network = PooledNetwork(
            *(self.network.embedding, self.network.encoder, self.network.head),
            sparse=sparse.module(self._pool.dropout),
            sparse_head=config.head.plain().build(columns, linear=True),
            labels=len(self.labels),
            columns=len(columns),
        )
        self._members = jax.jit(functools.partial(self.network.apply, method="members"))

    @property
    def share(self) -> float:
        """The log-linear model's weight in the pool."""
        return self.vocabularies["sparse_share"]

    def encode_packs(
        self, examples: Sequence[Example], packs: list[Pack], sizes: Sizes
    ) -> Callable[[Pack], PyTree]:
        tokens, features = (x.encode(examples, packs, sizes) for x in (self.inputs, self._sparse))
        return lambda x: (tokens(x), features(x), np.full(len(x.items), self.share, np.float32))

    def apply_head(self, params: Params, features: ArrayLike, lengths: ArrayLike) -> Structure:
        heads = {name: jax.device_get(params[name]) for name in ("head", "sparse_head")}
        members: Any = self._members({"params": heads}, features, lengths)
        return combine(members, [1 - self.share, self.share])

    def loss(
        self,
        params: Params,
        inputs: Packed,
        targets: Array,
        key: PRNGKeyArray | None,
        progress: Array,
    ) -> Array:
        """The mean of the two models' losses."""
        members, step = self.in_training(params, inputs, key), Step(progress, key)
        first, second = (self._objective(member, targets, step) for member in members)
        return (first + second) / 2

    def inherit(self, source: Trained) -> Params:
        params, earlier = super().inherit(source), self._pool.earlier(source)
        if earlier is None:
            return params
        old, new = Columns.from_json(source.vocabularies["labels"]), self.columns
        head = source.params["sparse_head"]
        if old.tags != new.tags:
            head = self.config.head.relabelled(head, old.tags, new.tags)
        sparse = self._sparse.inherited(earlier, old, new, source.params["sparse"])
        return params | {"sparse": sparse, "sparse_head": head}

    def tune(self, runner: Runner, dev: Gold) -> Vocabularies:
        """The share, unless the config gives it, and then the threshold for spans."""
        if self._pool.share is None:
            sample = self.for_tuning(runner, dev)
            doubt = _DOUBT / math.sqrt(len(dev.examples))

            def merit(share: float) -> float:
                self.vocabularies = self.vocabularies | {"sparse_share": share}
                score = sample.scores(runner).summary()[self.selection.metric]
                return score - doubt * abs(share - _SHARES[0])

            best = max(_SHARES, key=merit)
            self.vocabularies = self.vocabularies | {"sparse_share": best}
        return super().tune(runner, dev) | {"sparse_share": self.share}
