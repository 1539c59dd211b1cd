"""How near a forced alignment's boundaries are to those that were marked by hand."""

import string
from collections.abc import Mapping, Sequence

import numpy as np

from hybrid_jax.data import metrics as scoring
from hybrid_jax.data.spelling import folded, spoken_words
from hybrid_jax.data.timed import Timed
from hybrid_jax.tasks.speech.decoders import Tiers

_TOLERANCES = (10, 25, 50)  # milliseconds
_PAUSES = {"", "sil", "sp", "<sil>", "<eps>"}  # labels that some people give to gaps


def _metrics() -> dict[str, scoring.Metric]:
    metrics = {}
    for unit in "words", "phones":
        for name in (f"{unit}_{limit}ms" for limit in _TOLERANCES):
            metrics[name] = scoring.ratio(name, f"{unit}_boundaries")
        metrics[f"{unit}_matched"] = scoring.ratio(f"{unit}_boundaries", f"{unit}_marked")
    return metrics


METRICS = _metrics()


def counts(found: Tiers, marked: Mapping[str, Sequence[Timed]]) -> scoring.Counts:
    """The starts and ends within each tolerance, among the labels that both tiers have in turn."""
    from rapidfuzz.distance import Levenshtein

    result: scoring.Counts = {}
    for unit in (unit for unit in found if unit in marked):
        (ours, our_names), (theirs, names) = (_spoken(x[unit], unit) for x in (found, marked))
        blocks = Levenshtein.opcodes(our_names, names).as_matching_blocks()
        errors = np.array(
            [abs(ours[x.a + i] - theirs[x.b + i]) for x in blocks for i in range(x.size)]
        )
        result |= {f"{unit}_marked": theirs.size, f"{unit}_boundaries": errors.size}
        for limit in _TOLERANCES:
            result[f"{unit}_{limit}ms"] = int((np.round(1000 * errors, 6) <= limit).sum())
    return result


def _spoken(tier: Sequence[Timed], unit: str) -> tuple[np.ndarray, list[str]]:
    """The times [labels, 2] and the names of all but pauses, without punctuation or stress."""
    plain = (
        " ".join(spoken_words(x.label))
        if unit == "words"
        else x.label.rstrip(string.digits) or x.label
        for x in tier
    )
    kept = [
        (x, name) for x, name in zip(tier, map(folded, plain), strict=True) if name not in _PAUSES
    ]
    return np.array([x[:2] for x, _ in kept]), [name for _, name in kept]
