"""The `decoders` section of a config, and the decoders that every run has."""

from collections.abc import Callable
from typing import Annotated, Literal

import jax
from jaxtyping import Array
from pydantic import Field, PositiveFloat, PositiveInt

from hybrid_jax import mbr
from hybrid_jax.errors import UserError
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.tagging.labels import Labels
from hybrid_jax.tasks.tagging.objectives import CostTable
from hybrid_jax.training.sections import Section

Decode = Callable[[Structure], Array]


def _need_spans(labels: Labels, key: str) -> None:
    if labels.scheme is None:
        raise UserError(f"{key}: this decoder needs labels that mark spans, like B-X.")


class Viterbi(Section):
    """The most probable labelling."""

    kind: Literal["viterbi"] = "viterbi"

    def build(self, labels: Labels, key: str) -> Decode:
        return mbr.zero_one


class Additive(Section):
    """The least expected cost, summed over the positions."""

    kind: Literal["additive"] = "additive"
    costs: CostTable = {}  # noqa: RUF012

    def build(self, labels: Labels, key: str) -> Decode:
        cost = labels.cost_matrix(self.costs, f"{key}.costs")
        return lambda structure: mbr.additive(structure, cost)


class Spans(Section):
    """The least expected cost in false and missed spans."""

    kind: Literal["spans"] = "spans"
    false_cost: PositiveFloat = Field(1.0, description="Raise it for precision.")
    miss_cost: PositiveFloat = Field(1.0, description="Raise it for recall.")

    def build(self, labels: Labels, key: str) -> Decode:
        _need_spans(labels, key)
        costs = {"false_cost": self.false_cost, "miss_cost": self.miss_cost}
        return lambda structure: mbr.spans(
            structure, labels.tags, max_length=labels.span_limit(structure.shape[-2]), **costs
        )


class Candidates(Section):
    """The least expected loss on the whole sequence, among samples or among the best labellings."""

    kind: Literal["sampled", "reranked"] = "sampled"
    loss: Literal["f1", "edit_distance"] = Field("f1", description="f1 is by sentence, over spans.")
    candidates: PositiveInt = Field(32, description="How many samples or best labellings.")

    def build(self, labels: Labels, key: str) -> Decode:
        if self.loss == "f1":
            _need_spans(labels, key)
        loss = mbr.sentence_f1(labels.tags) if self.loss == "f1" else mbr.edit_distance
        if self.kind == "reranked":
            return lambda structure: mbr.reranked(structure, loss, self.candidates)
        return lambda structure: mbr.sampled(jax.random.key(0), structure, loss, self.candidates)


Decoder = Annotated[Viterbi | Additive | Spans | Candidates, Field(discriminator="kind")]


def built_in(labels: Labels, threshold: float) -> dict[str, Decoder]:
    """The decoders that apply to these labels. `threshold` is the one tuned for F1."""
    decoders: dict[str, Decoder] = {"viterbi": Viterbi(), "hamming": Additive()}
    if labels.scheme:
        decoders["spans"] = Spans()
        decoders["spans_f1"] = Spans(false_cost=threshold, miss_cost=1 - threshold)
        decoders["sampled_f1"] = Candidates()
    return decoders
