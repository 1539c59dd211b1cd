"""Scores of predictions. Each example gives counts, and every metric is a function of their sums.

Spans are counted as conlleval counts them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hybrid_jax.schemes import Span, spans_of

# A count is kept under its name or, for one type of span or joint, under (name, type).
Counts = dict[Any, Any]
Metric = Callable[[Counts], Any]  # from the summed counts; None where the metric does not apply

_RESAMPLES = 1000
_CALIBRATION_BINS = 15


class Mistake(NamedTuple):
    """One thing that a prediction got wrong. `text` says where in the example."""

    kind: str
    true: str
    predicted: str
    text: str


class Verdict(NamedTuple):
    """How one prediction compares with the truth."""

    counts: Counts
    mistakes: Sequence[Mistake] = ()
    parts: Sequence[Counts] = ()  # of a long example's stretches, which intervals resample instead


def ratio(above: str, below: str, scale: float = 100) -> Metric:
    """The metric that divides one sum by another. Each is the names of its counts, with spaces."""

    def metric(totals: Counts) -> Any:
        if below.split()[0] not in totals:
            return None
        sums = [sum(totals.get(name, 0) for name in names.split()) for names in (above, below)]
        return scale * sums[0] / np.maximum(sums[1], 1)

    return metric


LABEL_METRICS = {
    "accuracy": ratio("right_tokens", "tokens"),
    "exact_match": ratio("right_sentences", "sentences"),
}
SPAN_METRICS = {
    "precision": ratio("right_spans", "found"),
    "recall": ratio("right_spans", "gold"),
    "f1": ratio("right_spans right_spans", "gold found"),
}


@dataclass(frozen=True)
class Scores:
    """The verdict on each example, and the metrics that follow from them."""

    verdicts: Sequence[Verdict]
    metrics: Mapping[str, Metric]
    type_metrics: Mapping[str, Metric] = field(default_factory=dict)

    @cached_property
    def totals(self) -> Counts:
        """The counts, summed over the examples."""
        totals: Counts = defaultdict(int)
        for verdict in self.verdicts:
            for key, count in verdict.counts.items():
                totals[key] += count
        return dict(totals)

    def summary(self) -> dict[str, float]:
        """Each metric that applies, by name."""
        return _applied(self.metrics, self.totals)

    def type_totals(self) -> dict[str, Counts]:
        """The summed counts of each type, in order of appearance."""
        types: defaultdict[str, Counts] = defaultdict(dict)
        for key, count in self.totals.items():
            if isinstance(key, tuple):
                types[key[1]][key[0]] = count
        return types

    def by_type(self) -> dict[str, dict[str, float]]:
        """The `type_metrics` of each type. Types of span are in alphabetical order."""
        types = self.type_totals()
        order = sorted(types) if "f1" in self.type_metrics else types
        return {kind: _applied(self.type_metrics, types[kind]) for kind in order}

    def gain(self, baseline: "Scores", metric: str) -> dict[str, float]:
        """The metric less the baseline's, with a 95% interval from resampling the examples."""
        units = [[x for v in s.verdicts for x in v.parts or [v.counts]] for s in (self, baseline)]
        by_type = any(verdict.parts for verdict in self.verdicts)  # as a macro average needs
        names = [key for key in self.totals | baseline.totals if by_type or isinstance(key, str)]
        tables = np.array([[[x.get(name, 0) for name in names] for x in s] for s in units], float)

        def difference(weights: Any) -> Any:
            ours, theirs = (dict(zip(names, sums, strict=True)) for sums in weights @ tables)
            return self.metrics[metric](ours) - self.metrics[metric](theirs)

        rng, size = np.random.default_rng(0), len(units[0])
        draws = (np.bincount(rng.integers(size, size=size), None, size) for _ in range(_RESAMPLES))
        low, high = np.percentile(list(map(difference, draws)), [2.5, 97.5])
        return {"gain": float(difference(np.ones(size))), "low": float(low), "high": float(high)}


def _applied(metrics: Mapping[str, Metric], totals: Counts) -> dict[str, float]:
    values = {name: metric(totals) for name, metric in metrics.items()}
    return {name: float(value) for name, value in values.items() if value is not None}


def compare(
    truth: Sequence[Any],
    guess: Sequence[Any],
    words: Sequence[str] | None = None,
    *,
    spans: bool = False,
    unscored: Sequence[str] = (),
) -> Verdict:
    """Compare one sequence of labels with the true ones. `words` name the places of mistakes.

    A true label of None is unknown: it does not count, nor does any span on it or next to it.
    Nor do spans whose type is `unscored`.

    >>> compare(["B-X", "I-X"], ["B-X", "O"], ["New", "York"], spans=True).mistakes
    [Mistake(kind='boundary', true='X', predicted='X', text='New York')]
    """
    pairs = enumerate(zip(truth, guess, strict=True))
    wrong = [i for i, (true, predicted) in pairs if true != predicted and true is not None]
    known = len(truth) - truth.count(None)
    counts: Counts = {"tokens": known, "right_tokens": known - len(wrong)}
    counts |= {"sentences": known > 0, "right_sentences": known > 0 and not wrong}

    def text(start: int, end: int) -> str:
        return " ".join(words[start:end]) if words else f"item {start}"

    if not spans:
        return Verdict(
            counts, [Mistake("label", truth[i], guess[i], text(i, i + 1)) for i in wrong]
        )
    gold = _scored_spans(truth, truth, unscored)
    found = _scored_spans(guess, truth, unscored) if wrong or known < len(truth) else gold
    groups = {"gold": gold, "found": found, "right_spans": gold & found}
    counts |= {name: len(group) for name, group in groups.items()}
    counts |= {(name, span.type): 0 for span in gold | found for name in groups}
    for name, group in groups.items():
        for span in group:
            counts[name, span.type] += 1
    return Verdict(counts, _span_mistakes(sorted(gold - found), sorted(found - gold), text))


def _scored_spans(tags: Sequence[Any], truth: Sequence[Any], unscored: Sequence[str]) -> set[Span]:
    spans = {span for span in spans_of(tags) if span.type not in unscored}
    if None in truth:
        return {span for span in spans if None not in truth[max(span.start - 1, 0) : span.end + 1]}
    return spans


def _span_mistakes(
    missed: list[Span], false: list[Span], text: Callable[[int, int], str]
) -> list[Mistake]:
    """A missed span is one mistake with the false one that overlaps it most, if any does."""
    owners = {position: span for span in false for position in range(span.start, span.end)}
    mistakes, blamed = [], set()
    for start, end, kind in missed:
        overlapping = [owners[position] for position in range(start, end) if position in owners]
        blamed.update(overlapping)
        if not overlapping:
            mistakes.append(Mistake("missed", kind, "", text(start, end)))
            continue
        rival = max(dict.fromkeys(overlapping), key=lambda x: min(x.end, end) - max(x.start, start))
        faults = {"boundary": rival[:2] != (start, end), "type": rival.type != kind}
        name = " and ".join(fault for fault, found in faults.items() if found)
        mistakes.append(Mistake(name, kind, rival.type, text(start, end)))
    return mistakes + [
        Mistake("spurious", "", x.type, text(*x[:2])) for x in false if x not in blamed
    ]


def score(
    gold: Iterable[Sequence[str | None]], predicted: Iterable[Sequence[str]], *, spans: bool
) -> Scores:
    """Compare sentences of labels.

    >>> score([["B-X", "I-X", "O"]], [["B-X", "I-X", "B-Y"]], spans=True).summary()["precision"]
    50.0
    """
    verdicts = [compare(*pair, spans=spans) for pair in zip(gold, predicted, strict=True)]
    return Scores(verdicts, LABEL_METRICS | SPAN_METRICS, SPAN_METRICS)


def conlleval_report(scores: Scores) -> str:
    """The scores in conlleval's layout."""

    def rates(totals: Counts) -> str:
        precision, recall, f1 = (metric(totals) or 0 for metric in SPAN_METRICS.values())
        return f"precision: {precision:6.2f}%; recall: {recall:6.2f}%; FB1: {f1:6.2f}"

    totals = {"gold": 0, "found": 0, "right_spans": 0} | scores.totals
    lines = [
        "processed {tokens} tokens with {gold} phrases; found: {found} phrases; "
        "correct: {right_spans}.".format_map(totals),
        f"accuracy: {scores.summary()['accuracy']:6.2f}%; {rates(totals)}",
    ]
    types = sorted(scores.type_totals().items())
    return "\n".join(lines + [f"{kind:>17}: {rates(x)}  {x['found']}" for kind, x in types])


def edits(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Mistake]:
    """A shortest way from a reference to a hypothesis; of those, one with the fewest substitutions.

    >>> [(x.kind, x.true, x.predicted) for x in edits("abcde", "xbdef")]
    [('substitution', 'a', 'x'), ('deletion', 'c', ''), ('insertion', '', 'f')]
    """
    # An edit costs so much that the further 1 of a substitution can only break a tie.
    cost = len(reference) + 1
    guesses, steps = np.array(list(hypothesis), object), cost * np.arange(len(hypothesis) + 1)
    costs = np.empty((len(reference) + 1, len(steps)), np.min_scalar_type(steps[-1] + cost * cost))
    row = costs[0] = steps
    for i, truth in enumerate(reference, 1):
        diagonal, row = row[:-1] + (cost + 1) * (guesses != truth), row + cost
        row[1:] = np.minimum(row[1:], diagonal)
        row = costs[i] = np.minimum.accumulate(row - steps) + steps
    mistakes, i, j = [], len(reference), len(hypothesis)
    while i or j:
        here, context = int(costs[i, j]), " ".join(reference[max(i - 2, 0) : i + 1])
        if i and here == int(costs[i - 1, j]) + cost:
            i -= 1
            mistakes.append(Mistake("deletion", reference[i], "", context))
        elif j and here == int(costs[i, j - 1]) + cost:
            j -= 1
            mistakes.append(Mistake("insertion", "", hypothesis[j], context))
        else:
            i, j = i - 1, j - 1
            if reference[i] != hypothesis[j]:
                mistakes.append(Mistake("substitution", reference[i], hypothesis[j], context))
    return mistakes[::-1]


def calibration_counts(confidence: Sequence[float], right: Sequence[bool]) -> Counts:
    """The counts from which `calibration_error` follows, for some labels' probabilities."""
    counts: Counts = defaultdict(float, judged=len(right))
    for probability, correct in zip(confidence, right, strict=True):
        counts[min(int(probability * _CALIBRATION_BINS), _CALIBRATION_BINS - 1)] += (
            correct - probability
        )
    return counts


def calibration_error(totals: Counts) -> float | None:
    """The mean gap in percent between confidence and accuracy, over 15 bins (Guo et al. 2017)."""
    if "judged" not in totals:
        return None
    gaps = (abs(totals.get(number, 0)) for number in range(_CALIBRATION_BINS))
    return 100 * sum(gaps) / max(totals["judged"], 1)
