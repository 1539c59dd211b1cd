"""Scores of predicted labels, counted as conlleval counts them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.schemes import Span, spans_of

# Each metric is a ratio of sums of the counts that are kept per sentence.
_COUNTS = ("tokens", "right_tokens", "sentences", "right_sentences", "gold", "found", "right_spans")
_TOKEN_METRICS = {
    "accuracy": (["right_tokens"], ["tokens"]),
    "exact_match": (["right_sentences"], ["sentences"]),
}
_SPAN_METRICS = {
    "precision": (["right_spans"], ["found"]),
    "recall": (["right_spans"], ["gold"]),
    "f1": (["right_spans", "right_spans"], ["gold", "found"]),
}
_METRICS = _TOKEN_METRICS | _SPAN_METRICS


def _percent(metric: str, totals: NDArray[np.number]) -> NDArray[np.float64]:
    above, below = (
        totals[..., list(map(_COUNTS.index, part))].sum(-1) for part in _METRICS[metric]
    )
    return 100 * above / np.maximum(below, 1)


@dataclass(frozen=True)
class Scores:
    """The counts behind every metric: for each sentence, and summed for each type of span."""

    sentences: NDArray[np.int64]
    types: dict[str, NDArray[np.int64]]
    spans: bool

    def summary(self) -> dict[str, float]:
        """Percentages by name. Precision, recall and F1 are there only if the labels mark spans."""
        totals = self.sentences.sum(0)
        return {m: float(_percent(m, totals)) for m in (_METRICS if self.spans else _TOKEN_METRICS)}

    def by_type(self) -> dict[str, dict[str, float]]:
        """Precision, recall and F1 for each type of span."""
        return {
            kind: {metric: float(_percent(metric, totals)) for metric in _SPAN_METRICS}
            for kind, totals in self.types.items()
        }

    def report(self) -> str:
        """The report, in conlleval's layout."""

        def rates(totals: NDArray[np.int64]) -> str:
            precision, recall, f1 = (_percent(metric, totals) for metric in _SPAN_METRICS)
            return f"precision: {precision:6.2f}%; recall: {recall:6.2f}%; FB1: {f1:6.2f}"

        totals = self.sentences.sum(0)
        tokens, *_, gold, found, right = totals
        lines = [
            f"processed {tokens} tokens with {gold} phrases; "
            f"found: {found} phrases; correct: {right}.",
            f"accuracy: {_percent('accuracy', totals):6.2f}%; {rates(totals)}",
        ]
        lines += [
            f"{kind:>17}: {rates(counts)}  {counts[-2]}" for kind, counts in self.types.items()
        ]
        return "\n".join(lines)


def score(
    gold: Iterable[Sequence[str | None]],
    predicted: Iterable[Sequence[str]],
    *,
    spans: bool,
    unscored: Sequence[str] = (),
) -> Scores:
    """Compare sentences of labels.

    A gold label of None is unknown: it does not count, nor does any span on it or next to it.
    Nor do spans whose type is `unscored`.

    >>> score([["B-X", "I-X", "O"]], [["B-X", "I-X", "B-Y"]], spans=True).summary()["precision"]
    50.0
    """
    rows = []
    tallies: list[Counter[str]] = [Counter(), Counter(), Counter()]
    for truth, guess in zip(gold, predicted, strict=True):
        known = len(truth) - truth.count(None)
        right = sum(a == b for a, b in zip(truth, guess, strict=True))
        groups = _span_groups(truth, guess) if spans else [set(), set(), set()]
        if unscored:
            groups = [{span for span in group if span.type not in unscored} for group in groups]
        for tally, group in zip(tallies, groups, strict=True):
            tally.update(span.type for span in group)
        rows.append((known, right, known > 0, right == known > 0, *map(len, groups)))
    kinds = sorted(tallies[0] | tallies[1])
    types = {kind: np.array([0, 0, 0, 0, *(tally[kind] for tally in tallies)]) for kind in kinds}
    return Scores(np.array(rows, np.int64).reshape(-1, len(_COUNTS)), types, spans)


def _span_groups(truth: Sequence[str | None], guess: Sequence[str]) -> list[set[Span]]:
    gold, found = set(spans_of(truth)), set(spans_of(guess))
    if None in truth:
        gold, found = (
            {span for span in group if None not in truth[max(span.start - 1, 0) : span.end + 1]}
            for group in (gold, found)
        )
    return [gold, found, gold & found]


def bootstrap(
    rows: NDArray[Any], gain: Callable[[NDArray[np.float64]], Any], resamples: int = 1000
) -> dict[str, float]:
    """`gain` of the sum of the rows, with its 95% interval from resampling them."""
    rng, size, rows = np.random.default_rng(0), len(rows), rows.astype(np.float64)
    draws = (np.bincount(rng.integers(size, size=size), minlength=size) for _ in range(resamples))
    low, high = np.percentile([gain(weights @ rows) for weights in draws], [2.5, 97.5])
    return {"gain": float(gain(rows.sum(0))), "low": float(low), "high": float(high)}


def paired_bootstrap(scores: Scores, baseline: Scores, metric: str) -> dict[str, float]:
    """The gain in a metric over `baseline`, with its interval from resampling the sentences."""
    both = np.concatenate([scores.sentences, baseline.sentences], 1)
    return bootstrap(both, lambda totals: np.subtract(*_percent(metric, totals.reshape(2, -1))))


def edits(reference: Sequence[Any], hypothesis: Sequence[Any]) -> tuple[int, int, int]:
    """The substitutions, deletions and insertions of one shortest way from a reference.

    >>> edits("abcde", "xbdef")
    (1, 1, 1)
    """
    row = [(j, 0, 0, j) for j in range(len(hypothesis) + 1)]  # (all, and the three kinds)
    for i, truth in enumerate(reference, 1):
        above, row = row, [(i, 0, i, 0)]
        for (n, s, d, a), up, guess in zip(above, above[1:], hypothesis, strict=False):
            wrong, left = truth != guess, row[-1]
            deleted, inserted = (
                (up[0] + 1, up[1], up[2] + 1, up[3]),
                (left[0] + 1, *left[1:3], left[3] + 1),
            )
            row.append(min((n + wrong, s + wrong, d, a), deleted, inserted))
    return row[-1][1:]


def error_rates(
    name: str, references: Sequence[Sequence[Any]], hypotheses: Sequence[Sequence[Any]]
) -> dict[str, float]:
    """The error rate under `name`, and its three parts, in percent of the references' length."""
    counts = np.sum([edits(*pair) for pair in zip(references, hypotheses, strict=True)], 0)
    rates = (100 * counts / max(sum(map(len, references)), 1)).tolist()
    substituted, deleted, inserted = rates
    parts = {f"{name}_sub": substituted, f"{name}_del": deleted, f"{name}_ins": inserted}
    return {name: sum(rates), **parts}


def calibration_error(confidence: NDArray[np.floating], right: NDArray[np.floating]) -> float:
    """The mean gap in percent between confidence and accuracy, over 15 bins (Guo et al. 2017)."""
    bins = np.minimum((confidence * 15).astype(int), 14)
    return float(100 * np.abs(np.bincount(bins, right - confidence)).sum() / max(len(bins), 1))
