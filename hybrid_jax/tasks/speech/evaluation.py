"""Phone and word error rates, and the watch that is kept on a criterion that can collapse."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid_jax.data import metrics as scoring
from hybrid_jax.data.spelling import folded
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.protocol import Answer, Judge
from hybrid_jax.tasks.speech.decoders import Search, Unit

RATES: dict[Unit, str] = {"phones": "per", "words": "wer"}
_EDITS = {"sub": "substitution", "del": "deletion", "ins": "insertion"}
_COLLAPSED_VARIANCE = 0.1  # as a share of the highest so far
_COLLAPSED_ERROR = 30  # points of phone error above the lowest so far


def _variance(totals: scoring.Counts) -> Any:
    if "frames" not in totals:
        return None
    return np.mean(totals["squares"] / totals["frames"] - (totals["sums"] / totals["frames"]) ** 2)


def _metrics() -> dict[str, scoring.Metric]:
    metrics = {}
    for unit, rate in RATES.items():
        metrics[rate] = scoring.ratio(" ".join(f"{unit}_{x}" for x in _EDITS.values()), unit)
        metrics |= {f"{rate}_{k}": scoring.ratio(f"{unit}_{x}", unit) for k, x in _EDITS.items()}
    return metrics | {"variance": _variance}


METRICS = _metrics()


def judge(search: Search, examples: Sequence[Example]) -> Judge:
    """Counts the edits in each tier that an answer has. Those in the last are its mistakes."""
    phones = {id(x): search.inventory.reference(x.inputs.utterance) for x in examples}

    def verdict(example: Example, answer: Answer) -> scoring.Verdict:
        counts: scoring.Counts = {}
        for unit, intervals in search.tiers(answer, example.inputs).items():
            found = [interval.label for interval in intervals]
            if unit == "phones":
                true, found = phones[id(example)], search.inventory.scored(found)
            else:
                spoken = example.inputs.utterance.words or ()
                true, found = (list(map(folded, words)) for words in (spoken, found))
            mistakes = scoring.edits(true, found)
            counts |= {unit: len(true)} | Counter(f"{unit}_{x.kind}" for x in mistakes)
        if "observed" in answer:
            x = answer["observed"][: example.inputs.frames].astype(float)
            counts |= {"frames": len(x), "sums": x.sum(0), "squares": (x**2).sum(0)}
        return scoring.Verdict(counts, mistakes)

    return verdict


def watch_for_collapse(scores: list[dict[str, float]]) -> None:
    """The plain likelihood rises as the outputs, or their Gaussians, lose all spread."""
    variances, errors = [x["variance"] for x in scores], [x["per"] for x in scores[1:]]
    flat = variances[-1] < max(variances) * _COLLAPSED_VARIANCE
    if flat or errors[-1] > min(errors) + _COLLAPSED_ERROR:
        raise UserError(
            f"The features have collapsed: their variance is {variances[-1]:.3g} (it was "
            f"{max(variances):.3g}) and the held-out phone error {errors[-1]:.1f}% (it was "
            f"{min(errors):.1f}%). Use system.criterion=conditional."
        )
