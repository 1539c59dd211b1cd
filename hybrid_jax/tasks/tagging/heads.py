"""The `head` section of a config."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import flax.linen as linen
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from hybrid_jax import nn
from hybrid_jax.errors import UserError
from hybrid_jax.schemes import Scheme, TagSet, spans_of
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.columns import Columns
from hybrid_jax.tasks.tagging.decoders import ByLoopy
from hybrid_jax.tasks.tagging.labels import Labels
from hybrid_jax.training.problem import Params
from hybrid_jax.training.sections import Fraction, Section

_MOST_COUPLED_LABELS = 255  # a step of exact inference costs the cube of the larger set
_MOST_SEGMENT_SCORES = 2**26  # of one sequence; training holds about ten arrays of this size
Tags = list[tuple[str, ...]]  # the model's own labels in each column


class _Head(Section):
    columns: ClassVar[int] = 1  # of labels that it predicts
    short: ClassVar[int] = 128  # sequences of up to this length share a shape

    def _span_tags(self, types: list[str]) -> TagSet:
        raise NotImplementedError

    def labels(self, examples: Sequence[Example], scheme: Scheme | None) -> Labels:
        """The labels that this head predicts for some training data."""
        return Labels.of(examples, scheme, self._span_tags)

    def check(self, examples: Sequence[Example], labels: Labels) -> None:
        """Refuse training data that the head could not produce."""

    def structure(self, columns: Columns) -> object:
        """What is the same for any two heads whose structures can be combined."""
        return "chain"

    def plain(self) -> Self:
        """The like of this head for features that are only the labels' scores."""
        return self

    def decoders(self) -> dict[str, Any]:
        """Those that only this head has, by name."""
        return {}

    def relabelled(self, params: Params, old: Tags, new: Tags) -> Params:
        """What can be kept of such a head's parameters, when the labels change."""
        return {}


class _ChainHead(_Head):
    scheme: Literal["bioes", "iob2"] = Field(
        "bioes", description="How the model itself spells spans, whatever the files use."
    )

    def _span_tags(self, types: list[str]) -> TagSet:
        return TagSet.for_spans(types, self.scheme)

    def relabelled(self, params: Params, old: Tags, new: Tags) -> Params:
        """A label that stays keeps its scores, and a new one starts from 0."""
        if "unary" not in params or params["unary"]["bias"].shape != (len(old[0]),):
            return {}
        places = [old[0].index(label) if label in old[0] else -1 for label in new[0]]

        def moved(x: NDArray[np.float32], axis: int = -1) -> Params:
            with_zeros = np.concatenate([x, np.zeros_like(x.take([0], axis))], axis)
            return with_zeros.take(places, axis)

        kept = {name: moved(params[name]) for name in ("start", "end") if name in params}
        kept["unary"] = {name: moved(x) for name, x in params["unary"].items()}
        if "pairwise" in params:
            kept["pairwise"] = moved(moved(params["pairwise"]), 0)
        return kept


class SoftmaxHead(_ChainHead):
    """A softmax at each position. It keeps the scheme's constraints in decoding only."""

    kind: Literal["softmax"] = "softmax"

    def build(self, columns: Columns, linear: bool) -> linen.Module:
        return nn.SoftmaxHead(columns[0].tags, linear)


class CRFHead(_ChainHead):
    """A linear-chain CRF. It keeps the scheme's constraints in training and in decoding."""

    kind: Literal["crf"] = "crf"
    transitions: Literal["table", "network"] = Field(
        "table",
        description="Whether the transitions are one learned table, or are computed by a network "
        "at each position.",
    )
    hidden: PositiveInt = Field(
        32,
        description="The units in the network that computes the transitions, if head.transitions "
        "is network.",
    )

    def build(self, columns: Columns, linear: bool) -> linen.Module:
        return nn.CRFHead(columns[0].tags, self.transitions, self.hidden, linear)

    def plain(self) -> Self:
        return self.model_copy(update={"transitions": "table"})


class SegmentHead(_Head):
    """A semi-Markov CRF, for labels that mark spans."""

    kind: Literal["segment"] = "segment"
    max_length: PositiveInt | None = Field(
        None, description="The longest span. By default, the longest in the training data."
    )

    def _span_tags(self, types: list[str]) -> TagSet:
        return TagSet.for_segments(types)

    def check(self, examples: Sequence[Example], labels: Labels) -> None:
        if labels.scheme is None:
            raise UserError("head.kind: a segment head needs labels that mark spans, like B-X.")
        limit, types = self.max_length or labels.longest_span, len(labels.tags.span_types)
        for example in examples:
            if len(example.inputs) * limit * (types + 1) > _MOST_SEGMENT_SCORES:
                raise UserError(
                    f"{example.place()}: {len(example.inputs):,} items are too many for a segment "
                    f"head with {types} types of span of up to {limit:,} items. Split the "
                    "sequence, or give head.kind=crf."
                )
            for start, end, _ in spans_of(example.labels):
                if end - start > limit:
                    raise UserError(
                        f"{example.place(start)}: a span of {end - start} tokens, "
                        f"but head.max_length is {limit}."
                    )

    def build(self, columns: Columns, linear: bool) -> linen.Module:
        tags, longest = columns[0].tags, self.max_length or columns[0].longest_span
        return nn.SegmentHead(len(tags.span_types), longest, tags.outside)

    def structure(self, columns: Columns) -> object:
        return "segments", self.max_length or columns[0].longest_span


class CoupledHead(_Head):
    """Two CRFs, one for each of data.label_columns, with a factor between them at each word."""

    kind: Literal["coupled"] = "coupled"
    coupled: bool = Field(
        True,
        description="Whether a factor joins the two labels of each word. If false, the two chains "
        "are independent.",
    )
    iterations: PositiveInt = Field(
        30, description="The rounds of messages that the loopy decoders pass."
    )
    damping: Fraction = Field(
        0.5, description="The share of each old message that the loopy decoders keep."
    )

    columns: ClassVar[int] = 2
    short: ClassVar[int] = 32  # padding costs this head as much as a word does

    def _span_tags(self, types: list[str]) -> TagSet:
        return TagSet.for_spans(types, "bioes")

    def build(self, columns: Columns, linear: bool) -> linen.Module:
        if (most := max(len(labels.tags) for labels in columns)) > _MOST_COUPLED_LABELS:
            raise UserError(
                f"data.label_columns: one has {most} labels; the limit is {_MOST_COUPLED_LABELS}."
            )
        return nn.CoupledChainsHead(tuple(labels.tags for labels in columns), self.coupled)

    def structure(self, columns: Columns) -> object:
        return "coupled", self.coupled

    def decoders(self) -> dict[str, Any]:
        options: Any = {"iterations": self.iterations, "damping": self.damping}
        return {
            "loopy_viterbi": ByLoopy(max_product=True, **options),
            "loopy_hamming": ByLoopy(max_product=False, **options),
        }


Head = Annotated[CRFHead | SoftmaxHead | SegmentHead | CoupledHead, Field(discriminator="kind")]
