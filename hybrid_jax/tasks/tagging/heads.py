"""The `head` section of a config."""

from collections.abc import Sequence
from typing import Literal

import flax.linen as linen
from pydantic import Field, PositiveInt

from hybrid_jax import nn
from hybrid_jax.errors import UserError
from hybrid_jax.schemes import Scheme, TagSet, spans_of
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.labels import Labels
from hybrid_jax.training.sections import Section


class _Head(Section):
    def _span_tags(self, types: list[str]) -> TagSet:
        raise NotImplementedError

    def labels(self, examples: Sequence[Example], scheme: Scheme | None) -> Labels:
        """The labels that this head predicts for some training data."""
        return Labels.of(examples, scheme, self._span_tags)

    def check(self, examples: Sequence[Example], labels: Labels) -> None:
        """Refuse training data that the head could not produce."""


class _ChainHead(_Head):
    scheme: Literal["bioes", "iob2"] = Field(
        "bioes", description="How the model itself spells spans, whatever the files use."
    )

    def _span_tags(self, types: list[str]) -> TagSet:
        return TagSet.for_spans(types, self.scheme)


class SoftmaxHead(_ChainHead):
    """A softmax at each position. It keeps the scheme's constraints in decoding only."""

    kind: Literal["softmax"] = "softmax"

    def build(self, labels: Labels, linear: bool) -> linen.Module:
        return nn.SoftmaxHead(labels.tags, linear)


class CRFHead(_ChainHead):
    """A linear-chain CRF. It keeps the scheme's constraints in training and in decoding."""

    kind: Literal["crf"] = "crf"
    transitions: Literal["table", "network"] = Field(
        "table", description="One table, or one computed at each position."
    )
    hidden: PositiveInt = Field(32, description="Units in the network that computes transitions.")

    def build(self, labels: Labels, linear: bool) -> linen.Module:
        return nn.CRFHead(labels.tags, self.transitions, self.hidden, linear)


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
        for example in examples:
            for start, end, _ in spans_of(example.labels):
                if end - start > (limit := self.max_length or labels.longest_span):
                    raise UserError(
                        f"{example.place(start)}: a span of {end - start} tokens, "
                        f"but head.max_length is {limit}."
                    )

    def build(self, labels: Labels, linear: bool) -> linen.Module:
        longest = self.max_length or labels.longest_span
        return nn.SegmentHead(len(labels.tags.span_types), longest, labels.tags.outside)
