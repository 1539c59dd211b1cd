"""Phone and word error rates, and the tuning of the acoustic scale."""

from collections.abc import Sequence

from hybrid_jax.data.metrics import error_rates
from hybrid_jax.data.speech import Utterance
from hybrid_jax.data.spelling import folded
from hybrid_jax.tasks.protocol import Report
from hybrid_jax.tasks.speech.decoders import Decoding, Unit
from hybrid_jax.tasks.speech.engine import Engine, load

METRICS: dict[Unit, str] = {"phones": "per", "words": "wer"}
# The same for every system, or an untuned one would lose for that reason alone.
_SCALES = (0.01, 0.02, 0.035, 0.06, 0.1, 0.17, 0.3, 0.5, 0.7, 1.0, 1.5, 2.5)


def checked_dev(engine: Engine, utterances: list[Utterance]) -> list[Utterance]:
    """Development data that was split from the training data is held to the same standard."""
    if engine.settings.data.dev:
        return utterances
    return [x.utterance for x in load(engine.settings, engine.inventory, utterances)]


class Gold:
    """Transcribed recordings, ready to be recognised and scored any number of times."""

    def __init__(self, decoding: Decoding, utterances: Sequence[Utterance], name: str) -> None:
        self.decoding, self.name, engine = decoding, name, decoding.engine
        self.references = {
            "phones": [engine.inventory.reference(x) for x in utterances],
            "words": [[folded(word) for word in x.words or ()] for x in utterances],
        }
        recordings = engine.settings.features.recordings(
            utterances, cached=True, even_pauses=engine.inventory.even_pauses
        )
        self.corpus = engine.corpus([get() for get in recordings])

    def errors(self, decoder: str, unit: Unit, scale: float | None = None) -> dict[str, float]:
        """One error rate, with its substitutions, deletions and insertions."""
        found = (
            [x.label for x in timed]
            for timed in self.decoding.recognise(self.corpus, decoder, unit, scale)
        )
        scored = (
            self.decoding.inventory.scored if unit == "phones" else lambda x: [folded(w) for w in x]
        )
        return error_rates(METRICS[unit], self.references[unit], list(map(scored, found)))

    def summary(self, decoder: str) -> dict[str, float]:
        """A decoder's error rates on all that the model recognises."""
        return {k: x for unit in self.decoding.units for k, x in self.errors(decoder, unit).items()}

    def report(self) -> Report:
        """All decoders side by side."""
        decoders = {name: self.summary(name) for name in self.decoding.system.decoders}
        return {
            "data": self.name,
            "decoder": self.decoding.engine.decoder(),
            "metric": "per",
            "decoders": decoders,
        }

    def best_scales(self) -> dict[str, float]:
        """The acoustic scale with the fewest errors, for each graph; of equals, the middle."""
        scales: dict[str, float] = {}
        if "viterbi" in self.decoding.system.decoders:
            for unit in self.decoding.units:
                rates = [round(self.errors("viterbi", unit, x)[METRICS[unit]], 6) for x in _SCALES]
                best = [x for x, rate in zip(_SCALES, rates, strict=True) if rate == min(rates)]
                scales[unit] = best[len(best) // 2]
        return scales
