"""Comparing a tagger's answers with the true labels."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hybrid_jax.data import metrics as scoring
from hybrid_jax.data.blocks import NOT_GIVEN
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.protocol import Answer
from hybrid_jax.tasks.tagging.columns import by_column

if TYPE_CHECKING:
    from hybrid_jax.tasks.tagging.task import Tagger

_COLUMNS = ("first", "second")
_FEATURES = re.compile(r"[^=|]+=[^=|]+(\|[^=|]+=[^=|]+)*")  # as in CoNLL-U's FEATS
_FEATURE_METRICS = {
    "feature_precision": scoring.ratio("right_features", "found_features"),
    "feature_recall": scoring.ratio("right_features", "gold_features"),
    "feature_f1": scoring.ratio("right_features " * 2, "gold_features found_features"),
}


def metrics(columns: int) -> dict[str, scoring.Metric]:
    """With two columns, `accuracy` counts the items whose labels are both right."""
    if columns == 1:
        return scoring.LABEL_METRICS | scoring.SPAN_METRICS | _FEATURE_METRICS
    result = dict(scoring.LABEL_METRICS)
    for c in _COLUMNS:
        result[f"{c}_accuracy"] = scoring.ratio(f"{c}_right_tokens", f"{c}_tokens")
        result[f"{c}_f1"] = scoring.ratio(f"{c}_right_spans " * 2, f"{c}_gold {c}_found")
        result[f"{c}_feature_f1"] = scoring.ratio(
            f"{c}_right_features " * 2, f"{c}_gold_features {c}_found_features"
        )
    return result | {"converged": scoring.ratio("converged", "by_loopy")}


class Judge:
    """Scores answers in the scheme of the gold labels, which may not be that of training."""

    def __init__(self, tagger: "Tagger", examples: Sequence[Example], name: str) -> None:
        pairs = zip(tagger.columns, by_column(examples, len(tagger.columns)), strict=True)
        columns = [(labels, labels.as_trained(own)) for labels, own in pairs]
        self._tagger, self._schemes = tagger, [x.scheme_of(own, name) for x, own in columns]
        truths = zip(*([x.labels for x in own] for _, own in columns), strict=True)
        self._truths = dict(zip(map(id, examples), truths, strict=True))
        self._by_feature = [c for c, x in enumerate(tagger.columns) if _are_features(x.names)]

    def __call__(self, example: Example, answer: Answer) -> scoring.Verdict:
        config, truths = self._tagger.config, self._truths[id(example)]
        guesses = self._tagger.spelled(answer["labels"], example, self._schemes)
        words = config.words(example)
        verdicts = [
            scoring.compare(truth, guess, words, spans=bool(scheme), unscored=config.unscored)
            for truth, guess, scheme in zip(truths, guesses, self._schemes, strict=True)
        ]
        for c in self._by_feature:
            verdicts[c].counts.update(_feature_counts(truths[c], guesses[c]))
        verdict = _both(truths, guesses, verdicts) if verdicts[1:] else verdicts[0]
        if "converged" in answer:
            verdict.counts.update(converged=bool(answer["converged"]), by_loopy=1)
        if "probabilities" in answer:
            true, found = (_interleaved(columns) for columns in (truths, guesses))
            known = [i for i, label in enumerate(true) if label is not None]
            confidence = answer["probabilities"][known].tolist()
            right = [true[i] == found[i] for i in known]
            verdict.counts.update(scoring.calibration_counts(confidence, right))
        return verdict


def _are_features(labels: Sequence[str]) -> bool:
    """Whether labels are sets of features, such as Case=Nom|Number=Sing."""
    given = set(labels) - {NOT_GIVEN}
    return bool(given) and all(map(_FEATURES.fullmatch, given))


def _feature_counts(truth: Sequence[str | None], guess: Sequence[str]) -> scoring.Counts:
    """Each Key=Value of each word counts as a span does, and its key as the span's type."""
    known = [(true, found) for true, found in zip(truth, guess, strict=True) if true is not None]
    gold, found = (
        {(i, x) for i, pair in enumerate(known) for x in pair[side].split("|") if x != NOT_GIVEN}
        for side in (0, 1)
    )
    keys, counts = {x.partition("=")[0] for _, x in gold | found}, scoring.Counts()
    for name, of_type, group in (
        ("gold_features", "gold", gold),
        ("found_features", "found", found),
        ("right_features", "right_spans", gold & found),
    ):
        by_key = Counter(x.partition("=")[0] for _, x in group)
        counts |= {name: len(group)} | {(of_type, key): by_key[key] for key in keys}
    return counts


def _interleaved(columns: Sequence[Sequence[str | None]]) -> list[str | None]:
    return [label for labels in zip(*columns, strict=True) for label in labels]


def _both(
    truths: Sequence[Sequence[str | None]],
    guesses: Sequence[Sequence[str]],
    verdicts: list[scoring.Verdict],
) -> scoring.Verdict:
    """The counts for pairs of labels, with each column's own under its name."""
    pairs = [None if None in pair else pair for pair in zip(*truths, strict=True)]
    counts = scoring.compare(pairs, list(zip(*guesses, strict=True))).counts
    for name, verdict in zip(_COLUMNS, verdicts, strict=True):
        for key, count in verdict.counts.items():
            key = f"{name}_{key}" if isinstance(key, str) else key
            counts[key] = counts.get(key, 0) + count
    return scoring.Verdict(counts, [x for verdict in verdicts for x in verdict.mistakes])
