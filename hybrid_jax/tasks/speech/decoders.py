"""From a network's outputs to timed phones and words."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from hybrid_jax import mbr
from hybrid_jax.data.timed import Timed
from hybrid_jax.errors import UserError
from hybrid_jax.language.lattice import Lattice
from hybrid_jax.language.ngrams import NGramModel
from hybrid_jax.structures.state_graph import StateGraph
from hybrid_jax.structures.state_graph import speech as graphs
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.protocol import Answer, Record, rounded
from hybrid_jax.tasks.runner import Runner
from hybrid_jax.tasks.speech import language, systems
from hybrid_jax.tasks.speech.inventory import Inventory
from hybrid_jax.tasks.speech.network import Acoustics
from hybrid_jax.tasks.speech.recordings import Recording, frames_of
from hybrid_jax.training.devices import Compiled

Unit = Literal["phones", "words"]
Tiers = dict[Unit, list[Timed]]
_SAMPLES = 16


def _starts(graph: graphs.SpeechGraph, unit: Unit, path: Any) -> Any:
    """Where a path begins a phone or a word; for NumPy arrays or JAX's."""
    xp = jnp if isinstance(path, jax.Array) else np
    previous = xp.concatenate([xp.array([-1]), path[:-1]])
    stays = xp.asarray(graph.loops)[path] & (path == previous)
    opens = xp.asarray(graph.opens)[path] >= (2 if unit == "words" else 1)
    return opens & ~stays & (path >= 0)


class Search:
    """The decoders of one model.

    `step` is the seconds from one frame to the next, and `tuned` gives the run's tuned scales.
    The graphs are searched on the devices. The pruned search for words runs on the host, so for
    that an answer carries the scores themselves.
    """

    def __init__(
        self,
        system: systems.System,
        inventory: Inventory,
        step: float,
        apply: Compiled,
        tuned: Callable[[], dict[str, float]],
    ) -> None:
        self._tuned = tuned
        self._language: language.LanguageModel | None = None
        self.language_model: NGramModel | None = None
        self.system, self.inventory, self._step, self._apply = system, inventory, step, apply
        words = inventory.words and not isinstance(system, systems.Transducer)
        self.units: tuple[Unit, ...] = ("phones", "words") if words else ("phones",)
        self._graphs: dict[Unit, graphs.SpeechGraph] = {}

    def use(self, config: language.LanguageModel | None, model: NGramModel) -> None:
        """Take a language model, before any search for words."""
        if "words" not in self.units:
            raise UserError("language_model: this run recognises only phones. Set it to null.")
        self._language, self.language_model = config, model

    @cached_property
    def words(self) -> language.Words:
        """The pruned search for words."""
        scale = getattr(self.system, "acoustic_scale", 1.0)
        return language.Words(
            self._language, self.language_model, self.inventory, self.topology(), scale
        )

    def graph(self, unit: Unit | None = None) -> graphs.SpeechGraph:
        """The phone bigram or the loop of words; by default that of the largest unit."""
        unit, inventory = unit or self.units[-1], self.inventory
        if unit not in self._graphs:
            topology = self.topology()
            if unit == "phones":
                self._graphs[unit] = graphs.phone_bigram(topology, inventory.bigram_table)
            else:
                lexicon = [inventory.pronunciations(word, word) for word in inventory.words]
                counts = inventory.word_counts
                self._graphs[unit] = graphs.word_loop(topology, lexicon, inventory.silence, counts)
        return self._graphs[unit]

    def topology(self) -> graphs.Topology:
        """The states of each phone, if the system has any."""
        if isinstance(self.system, systems.Transducer):
            raise UserError(
                "A transducer has no states for its frames, so it gives no alignment, posterior or "
                "entropy. Every other system.kind does."
            )
        return self.system.topology(self.inventory)

    def decode(self, acoustics: Acoustics, decoder: str, scales: Mapping[Unit, float]) -> Answer:
        """A batch's phones, words or both, each at its scale.

        Words come from the word loop, unless the decoder is one of the language model's. Then the
        phones are those of the system's first decoder.
        """
        if decoder in language.DECODERS:
            phones = self.decode(acoustics, self.system.decoders[0], {"phones": scales["phones"]})
            # An answer holds only arrays, so one of them is named for the decoder.
            return phones | {decoder: acoustics.lengths, "scores": acoustics.scores}

        def transcript(x: Acoustics) -> mbr.Transcript:
            return self.system.search(decoder, x.head, x.outputs, x.lengths, self.inventory)

        answer: Answer = {}
        for unit, scale in scales.items():
            if unit == "phones" and decoder not in systems.GRAPH_DECODERS:
                answer[unit] = self._apply(decoder, transcript, acoustics)
            else:
                name = unit, decoder == "sampled_edit"
                best = partial(self._best_path, *name)
                answer[unit] = self._apply(name, best, acoustics, shared=np.float32(scale))
        return answer

    def _best_path(self, unit: Unit, sampled: bool, scale: Array, acoustics: Acoustics) -> Array:
        graph = self.graph(unit)

        def spoken(path: Array) -> Array:
            """The label at each start of a unit that is scored, and -1 elsewhere."""
            labels, scored = jnp.asarray(getattr(graph, unit))[path], _starts(graph, unit, path)
            if unit == "phones" and self.inventory.silence is not None:
                scored &= labels != self.inventory.silence
            return jnp.where(scored, labels, -1)

        def errors(predicted: Array, true: Array) -> Array:
            return jnp.asarray(mbr.edit_distance(spoken(predicted), spoken(true)))

        paths = StateGraph(scale * acoustics.scores, graph.graph, acoustics.lengths)
        return (
            mbr.sampled(jax.random.key(0), paths, errors, _SAMPLES) if sampled else paths.argmax()
        )

    def tiers(self, answer: Answer, recording: Recording) -> Tiers:
        """One recording's share of what `decode` found, with its times."""
        tiers = {
            unit: self._transcribed(answer[unit], recording)
            if isinstance(answer[unit], mbr.Transcript)
            else self.along(self.graph(unit), unit, answer[unit], recording)
            for unit in self.units
            if unit in answer
        }
        if "ngram" in answer:
            words = [(x.start, x.end, x.text) for x in self._lattice(answer, recording).path()]
        elif "ngram_mbr" in answer:
            words = [(x.start, x.end, x.text) for x in self._lattice(answer, recording).mbr().words]
        else:
            return tiers
        return tiers | {"words": [self._timed(*word, recording) for word in words]}

    def _lattice(self, answer: Answer, recording: Recording) -> Lattice:
        """A recording's lattice, which its answer keeps for the next to ask."""
        if "lattice" not in answer:
            scores, weights = (
                answer["scores"][: recording.frames],
                self.words.weights(self._tuned()),
            )
            answer["lattice"] = self.words.lattice(scores, weights)
        return answer["lattice"]

    def for_lattices(self, acoustics: Acoustics, options: PredictOptions) -> Answer:
        """What a batch's answer must have to be `annotated`."""
        if options.top_k and "words" not in self.units:
            raise UserError("--top-k lists sentences, and this run recognises only phones.")
        wanted = (options.top_k or options.probabilities) and "words" in self.units
        return {"scores": acoustics.scores} if wanted else {}

    def annotated(
        self, record: Record, answer: Answer, recording: Recording, options: PredictOptions
    ) -> Record:
        """A recording's record, with its words' confidences and its best sentences if asked for."""
        for word in record.get("words", ()) if options.probabilities else ():
            frames = round(word["start"] / self._step), round(word["end"] / self._step)
            confidence = self._lattice(answer, recording).confidence(word["label"], *frames)
            word["probability"] = rounded(confidence)
        if options.top_k:
            record["top_k"] = [
                {"labels": [word.text for word in x.words], "probability": rounded(x.probability)}
                for x in self._lattice(answer, recording).top_k(options.top_k)
            ]
        return record

    def tune_words(self, runner: Runner, dev: Sequence[Example]) -> dict[str, float]:
        """The weight and the word penalty of any language model, chosen on some recordings."""
        if not self.language_model:
            return {}
        rows = runner.run(runner.batches(dev, "score"), lambda acoustics, _: acoustics.scores)
        return self.words.tune(
            [(frames_of(scores, x.inputs), x.inputs.utterance.words or ()) for x, scores in rows]
        )

    def along(
        self,
        graph: graphs.SpeechGraph,
        unit: Unit,
        path: NDArray[np.int32],
        recording: Recording | None,
    ) -> list[Timed]:
        """The phones or words on a path."""
        names = self.inventory.phones if unit == "phones" else self.inventory.words
        path = path[path >= 0]
        labels = np.where(graph.phones[path] >= 0, getattr(graph, unit)[path], -1)  # no blanks
        timed, starts = [], np.flatnonzero(_starts(graph, unit, path)).tolist()
        for start, following in itertools.pairwise([*starts, len(path)]):
            end = start + np.flatnonzero(labels[start:following] >= 0)[-1].item() + 1
            timed.append(self._timed(start, end, names[labels[start]], recording))
        return timed

    def _transcribed(self, transcript: mbr.Transcript, recording: Recording) -> list[Timed]:
        """These decoders say only where a phone begins, so it is taken to last until the next."""
        labels, frames = (x[transcript[0] >= 0].tolist() for x in transcript)
        return [
            self._timed(start, end, self.inventory.phones[label - 1], recording)
            for label, start, end in zip(
                labels, frames, [*frames[1:], recording.frames], strict=False
            )
        ]

    def _timed(self, start: int, end: int, label: str, recording: Recording | None) -> Timed:
        """The last frame ends with the audio, which it may overrun or fall just short of."""
        last = recording is not None and end >= recording.frames
        return Timed(
            start * self._step, recording.seconds if recording and last else end * self._step, label
        )
