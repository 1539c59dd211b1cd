"""From a network's outputs to timed phones and words: recognition and forced alignment."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from hybrid_jax import mbr
from hybrid_jax.data.timed import Timed
from hybrid_jax.errors import UserError
from hybrid_jax.structures.state_graph import Graph, StateGraph
from hybrid_jax.structures.state_graph import speech as graphs
from hybrid_jax.tasks.batching import Pack, by_slot
from hybrid_jax.tasks.speech import systems
from hybrid_jax.tasks.speech.engine import Corpus, Engine

Unit = Literal["phones", "words"]
_SAMPLES = 16


def _starts(graph: graphs.SpeechGraph, unit: Unit, path: Any) -> Any:
    """Where a path begins a phone or a word; for NumPy arrays or JAX's."""
    xp = jnp if isinstance(path, jax.Array) else np
    previous = xp.concatenate([xp.array([-1]), path[:-1]])
    stays = xp.asarray(graph.loops)[path] & (path == previous)
    opens = xp.asarray(graph.opens)[path] >= (2 if unit == "words" else 1)
    return opens & ~stays & (path >= 0)


class Decoding:
    """The decoders of one model."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.system, self.inventory = engine, engine.system, engine.inventory
        self._step = engine.settings.features.step

    @property
    def units(self) -> tuple[Unit, ...]:
        """What the model can recognise."""
        words = self.inventory.words and not isinstance(self.system, systems.Transducer)
        return ("phones", "words") if words else ("phones",)

    @cached_property
    def _bigram(self) -> graphs.SpeechGraph:
        topology = self.system.topology(self.inventory)
        return graphs.phone_bigram(topology, self.inventory.bigram_table)

    @cached_property
    def _word_loop(self) -> graphs.SpeechGraph:
        inventory = self.inventory
        lexicon = [inventory.pronunciations(word, word) for word in inventory.words]
        topology = self.system.topology(inventory)
        return graphs.word_loop(topology, lexicon, inventory.silence, inventory.word_counts)

    def recognise(
        self, corpus: Corpus, decoder: str, unit: Unit, scale: float | None = None
    ) -> list[list[Timed]]:
        """Each recording's phones or words. Words always come from the word loop."""
        if unit == "phones" and decoder not in systems.GRAPH_DECODERS:
            return self._without_graph(corpus, decoder)
        graph = self._word_loop if unit == "words" else self._bigram
        names = self.inventory.words if unit == "words" else self.inventory.phones
        sampled = decoder == "sampled_edit"

        def spoken(path: Array) -> Array:
            """The label at each start of a unit that is scored, and -1 elsewhere."""
            labels, scored = jnp.asarray(getattr(graph, unit))[path], _starts(graph, unit, path)
            if unit == "phones" and self.inventory.silence is not None:
                scored &= labels != self.inventory.silence
            return jnp.where(scored, labels, -1)

        def errors(predicted: Array, true: Array) -> Array:
            return mbr.edit_distance(spoken(predicted), spoken(true))

        def search(shared: Any, outputs: Array, lengths: Array) -> Array:
            paths = StateGraph(self._scores(shared, outputs), graph.graph, lengths)
            if sampled:
                return mbr.sampled(jax.random.key(0), paths, errors, _SAMPLES)
            return paths.argmax()

        paths = self.engine.ask(corpus, (unit, sampled), search, self._shared(unit, scale))
        return [self._timed(graph, unit, path, names) for path in paths]

    def align(self, corpus: Corpus) -> list[dict[Unit, list[Timed]]]:
        """The times of the phones and words of each recording's own transcript."""
        if isinstance(self.system, systems.Transducer):
            raise UserError("--align needs a system with states, which a transducer is not.")
        inventory, topology = self.inventory, self.system.topology(self.inventory)
        utterances = [recording.utterance for recording in corpus.recordings]
        transcripts = [
            graphs.transcript(topology, inventory.transcript(utterance), inventory.silence)
            for utterance in utterances
        ]
        graphs_of = by_slot(corpus.packs, [x.graph for x in transcripts], Graph.stack)

        def search(shared: Any, outputs: Array, lengths: Array, graph: Graph) -> Array:
            return StateGraph(self._scores(shared, outputs), graph, lengths).argmax()

        def query(outputs: Array, pack: Pack) -> Array:
            parts = outputs, pack.lengths, graphs_of(pack)
            return self.engine.apply("align", search, *parts, shared=self._shared("phones"))

        results, paths = [], self.engine.run(corpus, query)
        for utterance, graph, path in zip(utterances, transcripts, paths, strict=True):
            if path[0] < 0:
                raise UserError(f"{utterance.place}: the transcript is too long for its audio.")
            names = {"phones": inventory.phones, "words": utterance.words or ()}
            results.append({u: self._timed(graph, u, path, names[u]) for u in self.units})
        return results

    def _shared(self, unit: Unit, scale: float | None = None) -> Any:
        """What `_scores` takes: the system's weights, and the given or else the tuned scale."""
        untuned = getattr(self.system, "acoustic_scale", 1.0)
        scale = scale or self.inventory.scales.get(unit, untuned)
        return self.engine.params.get("head", {}), np.float32(scale)

    def _scores(self, shared: Any, outputs: Array) -> Array:
        head, scale = shared
        return scale * self.system.scores(head, outputs, self.inventory)

    def _timed(
        self, graph: graphs.SpeechGraph, unit: Unit, path: NDArray[np.int32], names: Sequence[str]
    ) -> list[Timed]:
        path = path[path >= 0]
        labels = np.where(graph.phones[path] >= 0, getattr(graph, unit)[path], -1)  # no blanks
        timed, starts = [], np.flatnonzero(_starts(graph, unit, path)).tolist()
        for start, following in itertools.pairwise([*starts, len(path)]):
            end = start + np.flatnonzero(labels[start:following] >= 0)[-1].item() + 1
            timed.append(Timed(start * self._step, end * self._step, names[labels[start]]))
        return timed

    def _without_graph(self, corpus: Corpus, decoder: str) -> list[list[Timed]]:
        """These decoders say only where a phone begins, so it is taken to last until the next."""

        def search(head: Any, outputs: Array, lengths: Array) -> mbr.Transcript:
            return self.system.search(decoder, head, outputs, lengths, self.inventory)

        found = self.engine.ask(corpus, decoder, search, self.engine.params.get("head", {}))
        results = []
        for recording, (labels, frames) in zip(corpus.recordings, found, strict=True):
            edges = [*frames[labels >= 0].tolist(), recording.frames]
            times = [self._step * frame for frame in edges]
            phones = [self.inventory.phones[label - 1] for label in labels[labels >= 0]]
            results.append(list(map(Timed, times, times[1:], phones)))
        return results
