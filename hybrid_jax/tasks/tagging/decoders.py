"""The `decoders` section of a config, and the decoders that every tagger has."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import jax
import numpy as np
from jaxtyping import Array
from pydantic import Field, PositiveFloat, PositiveInt

from hybrid_jax import mbr
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.protocol import Answer
from hybrid_jax.tasks.tagging.columns import Columns
from hybrid_jax.tasks.tagging.objectives import CostTable, SequenceLoss
from hybrid_jax.training.devices import Compiled
from hybrid_jax.training.sections import Section

_SETTLED = 1e-3  # Loopy has converged once its messages change by less than this


class _Decoder(Section):
    def build(self, columns: Columns, key: str) -> Callable[[Structure], Array]:
        """The function of a structure. `key` names this section in messages."""
        raise NotImplementedError

    def decode(self, apply: Compiled, columns: Columns, structure: Structure) -> Answer:
        """The answer for a batch on the devices."""
        return {"labels": apply(repr(self), lambda p: self.build(columns, "decoder")(p), structure)}


class Viterbi(_Decoder):
    """The most probable labelling."""

    kind: Literal["viterbi"] = "viterbi"

    def build(self, columns: Columns, key: str) -> Callable[[Structure], Array]:
        return mbr.zero_one


class Additive(_Decoder):
    """The least expected cost, summed over the positions."""

    kind: Literal["additive"] = "additive"
    costs: CostTable = {}  # noqa: RUF012

    def build(self, columns: Columns, key: str) -> Callable[[Structure], Array]:
        cost = columns.cost_matrix(self.costs, f"{key}.costs")
        return lambda structure: mbr.additive(structure, cost)


class Spans(_Decoder):
    """The least expected cost in false and missed spans."""

    kind: Literal["spans"] = "spans"
    false_cost: PositiveFloat = Field(
        1.0, description="The cost of predicting a span that is not there. Raise it for precision."
    )
    miss_cost: PositiveFloat = Field(
        1.0, description="The cost of missing a span. Raise it for recall."
    )

    def build(self, columns: Columns, key: str) -> Any:
        columns.need_spans(key)

    def decode(self, apply: Compiled, columns: Columns, structure: Structure) -> Answer:
        threshold = self.false_cost / (self.false_cost + self.miss_cost)
        return at_thresholds(apply, columns, structure, [threshold])[threshold]


def at_thresholds(
    apply: Compiled, columns: Columns, structure: Structure, thresholds: Sequence[float]
) -> dict[float, Answer]:
    """The best spans among those more probable than each threshold, with one compilation for all.

    A column that marks no spans gets its most probable labels.
    """

    def marginals(p: Structure) -> dict[int, Array]:
        return {c: columns.span_marginals(p, c) for c in columns.with_spans}

    def best(threshold: Array, p: Any, spans: dict[int, Array]) -> Array:
        def column(c: int) -> Array:
            if c not in spans:
                return columns.own(mbr.hamming(p), c)
            return mbr.best_spans(
                p.chain(c) if columns[1:] else p, columns[c].tags, spans[c], threshold
            )

        return columns.joined(list(map(column, range(len(columns)))))

    spans = apply.once("span marginals", marginals, structure)
    return {
        x: {"labels": apply("best spans", best, structure, spans, shared=np.float32(x))}
        for x in thresholds
    }


class Candidates(_Decoder):
    """The least expected loss on the whole sequence, among samples or among the best labellings."""

    kind: Literal["sampled", "reranked"] = "sampled"
    loss: SequenceLoss = "f1"
    candidates: PositiveInt = Field(
        32, description="The number of samples, or of best labellings, to take for each sequence."
    )

    def build(self, columns: Columns, key: str) -> Callable[[Structure], Array]:
        loss = columns.sequence_loss(self.loss, key)
        if self.kind == "reranked":
            return lambda structure: mbr.reranked(structure, loss, self.candidates)
        return lambda structure: mbr.sampled(jax.random.key(0), structure, loss, self.candidates)


class ByLoopy(_Decoder):
    """Viterbi or Hamming decoding of coupled chains, by `Loopy` in place of exact inference."""

    max_product: bool
    iterations: int
    damping: float

    def decode(self, apply: Compiled, columns: Columns, structure: Structure) -> Answer:
        def answer(p: Any) -> Answer:
            p = p.loopy(self.iterations, self.damping)
            labels = mbr.zero_one(p) if self.max_product else mbr.hamming(p)
            return {"labels": labels, "converged": p.converged(_SETTLED, self.max_product)}

        return apply(repr(self), answer, structure)


Decoder = Annotated[Viterbi | Additive | Spans | Candidates, Field(discriminator="kind")]


def built_in(columns: Columns, threshold: float) -> dict[str, Any]:
    """The decoders that apply to these labels. `threshold` is the one tuned for F1."""
    decoders: dict[str, Decoder] = {"viterbi": Viterbi(), "hamming": Additive()}
    if columns.with_spans:
        decoders["spans"] = Spans()
        decoders["spans_f1"] = Spans(false_cost=threshold, miss_cost=1 - threshold)
        decoders["sampled_f1"] = Candidates()
    return decoders
