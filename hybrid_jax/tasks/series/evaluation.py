"""Scores of a sequence's labels: for its rows, and for its runs of one label."""

import logging
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.data import metrics as scoring
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.protocol import Answer
from hybrid_jax.tasks.series.heads import run_bounds

logger = logging.getLogger(__name__)

_OVERLAP = 0.5  # the intersection over union from which two runs match (Lea et al. 2017)
_STRETCHES = 20  # into which long sequences are cut, in all, to resample them for an interval
_SHORTEST_STRETCH = 100


def macro_f1(totals: scoring.Counts) -> Any:
    """The mean F1 of the labels that are true or predicted for some row."""
    labels = [key[1] for key in totals if isinstance(key, tuple) and key[0] == "true"]
    sizes = {x: totals["true", x] + totals["predicted", x] for x in labels}
    each = [2 * totals["right", x] / size for x, size in sizes.items() if size]
    return 100 * sum(each) / max(len(each), 1)


SEGMENT_F1 = scoring.ratio("right_runs right_runs", "true_runs predicted_runs")
METRICS = {"accuracy": scoring.ratio("right", "true"), "macro_f1": macro_f1}
METRICS["segment_f1"] = SEGMENT_F1
LABEL_METRICS = {
    "precision": scoring.ratio("right", "predicted"),
    "recall": scoring.ratio("right", "true"),
    "f1": scoring.ratio("right right", "true predicted"),
    "segment_f1": SEGMENT_F1,
}


class Judge:
    """Scores the `rows` of answers, which index `names`. Rows with no label are left out."""

    def __init__(self, names: Sequence[str], examples: Sequence[Example]) -> None:
        found = {label for example in examples for label in example.labels if label is not None}
        if not found.intersection(names):
            raise UserError(
                f"{examples[0].source} has none of the model's labels ({', '.join(names[:8])}) to "
                "score against. Check data.label_column."
            )
        if new := sorted(found.difference(names)):
            message = "%s has labels that the model lacks, so their rows count as wrong: %s."
            source = next(x.source for x in examples if new[0] in x.labels)
            logger.warning(message, source, ", ".join(map(repr, new[:8])))
        self._names = [*names, *new]
        self._truths = {id(x): numbered(x.labels, self._names) for x in examples}
        rows = sum(len(x.inputs) for x in examples)
        self._stretch = max(rows // _STRETCHES, _SHORTEST_STRETCH)

    def __call__(self, example: Example, answer: Answer) -> scoring.Verdict:
        known = np.flatnonzero(self._truths[id(example)] >= 0)
        true, predicted = self._truths[id(example)][known], answer["rows"][known]
        if not len(known):
            return scoring.Verdict({})
        counts = self._by_label(_of_rows(true, predicted) | _of_runs(true, predicted))
        if "marginals" in answer:
            confidence = answer["marginals"][known, predicted].tolist()
            counts |= scoring.calibration_counts(confidence, (true == predicted).tolist())
        bounds = np.linspace(0, len(true), max(len(true) // self._stretch, 1) + 1).astype(int)
        parts = [self._by_label(_of_rows(true[a:b], predicted[a:b])) for a, b in pairwise(bounds)]
        return scoring.Verdict(counts, self._mistakes(example, known, true, predicted), parts)

    def _by_label(self, groups: dict[str, NDArray[Any]]) -> scoring.Counts:
        counts: scoring.Counts = {name: len(labels) for name, labels in groups.items()}
        for name, labels in groups.items():
            each = np.bincount(labels, minlength=len(self._names)).tolist()
            counts |= {(name, x): n for x, n in zip(self._names, each, strict=True)}
        return counts

    def _mistakes(
        self, example: Example, rows: NDArray[Any], true: NDArray[Any], predicted: NDArray[Any]
    ) -> list[scoring.Mistake]:
        """One for each stretch of rows that have the same wrong label."""
        bounds, names, lines = _shared_bounds(true, predicted), self._names, example.lines
        wrong = np.flatnonzero(true[bounds[:-1]] != predicted[bounds[:-1]])
        return [
            scoring.Mistake(
                "label",
                names[true[first]],
                names[predicted[first]],
                f"{example.inputs.unit}s {lines[rows[first]]} to {lines[rows[last - 1]]}",
            )
            for first, last in zip(bounds[wrong], bounds[wrong + 1], strict=True)
        ]


def numbered(labels: Sequence[str | None], names: Sequence[str]) -> NDArray[np.int32]:
    """Each label's index among the names, or -1 if it is unknown."""
    index: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    return np.fromiter(map((index | {None: -1}).__getitem__, labels), np.int32, len(labels))


def _of_rows(true: NDArray[Any], predicted: NDArray[Any]) -> dict[str, NDArray[Any]]:
    return {"true": true, "predicted": predicted, "right": true[true == predicted]}


def _shared_bounds(true: NDArray[Any], predicted: NDArray[Any]) -> NDArray[np.intp]:
    """Between two of these lies the intersection of one true run and one predicted run."""
    return np.union1d(run_bounds(true), run_bounds(predicted))


def _of_runs(true: NDArray[Any], predicted: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """The label of each true, each predicted and each matched run. None can match two others."""
    shared, each = _shared_bounds(true, predicted), (run_bounds(true), run_bounds(predicted))
    firsts, intersection = shared[:-1], np.diff(shared)
    sizes = sum(np.diff(x)[np.searchsorted(x, firsts, "right") - 1] for x in each)
    matched = (true[firsts] == predicted[firsts]) & (
        intersection >= _OVERLAP * (sizes - intersection)
    )
    return {
        "true_runs": true[each[0][:-1]],
        "predicted_runs": predicted[each[1][:-1]],
        "right_runs": true[firsts[matched]],
    }
