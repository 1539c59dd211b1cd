"""Phone and word error rates, and the watch that is kept on a criterion that can collapse."""

import itertools
import logging
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from hybrid_jax.data import metrics as scoring
from hybrid_jax.data.spelling import folded
from hybrid_jax.data.timed import ctm_name
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.protocol import Answer, Judge
from hybrid_jax.tasks.speech import boundaries
from hybrid_jax.tasks.speech.decoders import Unit
from hybrid_jax.tasks.speech.recordings import Recording, frames_of

if TYPE_CHECKING:
    from hybrid_jax.tasks.speech.task import Recogniser

logger = logging.getLogger(__name__)

RATES: dict[Unit, str] = {"phones": "per", "words": "wer"}
_EDITS = {"sub": "substitution", "del": "deletion", "ins": "insertion"}
_EDITED_AT_ONCE = 2000  # labels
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
    return metrics | {"variance": _variance} | boundaries.METRICS


METRICS = _metrics()


def judge(task: "Recogniser", examples: Sequence[Example], name: str) -> Judge:
    """Counts the edits in each tier that an answer has. Those in the last are its mistakes.

    An answer with scores `to_align` is also judged on its boundaries, if any were marked by hand.
    """
    inventory = task.inventory
    phones = {id(x): inventory.reference(x.inputs.utterance) for x in examples}
    listed = cache(task.config.data.marked_phones if name in ("dev", "test") else dict)

    def boundary_counts(recording: Recording, scores: Any) -> scoring.Counts:
        utterance = recording.utterance
        marked: dict[str, Any] = utterance.marked() if utterance.marked else {}
        if timed := utterance.phones or listed().get(ctm_name(utterance.name)):
            marked["phones"] = timed
        if not marked.keys() & set(task.units):
            return {}
        try:
            found = task.aligner(frames_of(scores, recording), recording)
        except UserError as error:
            logger.warning("No boundary is matched: %s", error)
            found = {unit: [] for unit in task.units}
        return boundaries.counts(found, marked)

    def verdict(example: Example, answer: Answer) -> scoring.Verdict:
        counts: scoring.Counts = {}
        for unit, intervals in task.judged(example, answer).items():
            found = [interval.label for interval in intervals]
            if unit == "phones":
                true, found = phones[id(example)], inventory.scored(found)
            else:
                spoken = example.inputs.utterance.words or ()
                true, found = (list(map(folded, words)) for words in (spoken, found))
            mistakes = _edits(true, found)
            counts |= {unit: len(true)} | Counter(f"{unit}_{x.kind}" for x in mistakes)
        if "observed" in answer:
            x = frames_of(answer["observed"], example.inputs).astype(float)
            counts |= {"frames": len(x), "sums": x.sum(0), "squares": (x**2).sum(0)}
        if "to_align" in answer:
            counts |= boundary_counts(example.inputs, answer["to_align"])
        return scoring.Verdict(counts, mistakes)

    return verdict


def _edits(true: list[str], found: list[str]) -> list[scoring.Mistake]:
    """Long sequences are cut at labels that some shortest way matches, so no table is large."""
    if len(true) <= _EDITED_AT_ONCE:
        return scoring.edits(true, found)
    from rapidfuzz.distance import Levenshtein

    cuts = [(0, 0)]
    for block in Levenshtein.opcodes(true, found).as_matching_blocks():
        if block.a - cuts[-1][0] >= _EDITED_AT_ONCE or block.size >= _EDITED_AT_ONCE:
            cuts += [(block.a + i, block.b + i) for i in range(0, block.size, _EDITED_AT_ONCE)]
    pairs = itertools.pairwise([*cuts, (len(true), len(found))])
    return [x for (a, b), (c, d) in pairs for x in scoring.edits(true[a:c], found[b:d])]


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
