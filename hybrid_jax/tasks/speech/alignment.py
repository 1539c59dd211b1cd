"""Forced alignment: the times of the words and phones of a recording's own transcript."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from hybrid_jax.data.timed import Timed
from hybrid_jax.errors import UserError
from hybrid_jax.structures.state_graph import Graph, StateGraph, banded
from hybrid_jax.structures.state_graph import speech as graphs
from hybrid_jax.tasks.speech import systems
from hybrid_jax.tasks.speech.decoders import Tiers, Unit
from hybrid_jax.tasks.speech.inventory import Inventory
from hybrid_jax.tasks.speech.recordings import Recording

_SPIKE_MARGIN = 0.06  # seconds; a CTC model spells a word about so far inside its true extent
_STRETCH = 800  # frames, about, whose boundaries are averaged together


class Aligner(NamedTuple):
    """Aligns one recording at a time. `step` is the seconds from one frame to the next.

    The best path chooses the pronunciations and the pauses. With `averaged`, each boundary is then
    its mean over all the alignments of those, which has the least expected squared error and may
    fall between two frames.
    """

    inventory: Inventory
    topology: graphs.Topology
    step: float
    scale: float
    averaged: bool = False

    def __call__(self, scores: NDArray[np.float32], recording: Recording) -> Tiers:
        """The tiers of a recording whose frames have these scores, [frames, outputs]."""
        inventory, utterance = self.inventory, recording.utterance
        words = inventory.transcript(utterance)
        if systems.fewest_frames(words, self.topology) > recording.frames:
            raise UserError(f"{utterance.place}: the transcript is too long for its audio.")
        scores = scores.copy()
        if inventory.unknown(utterance):
            for block in np.split(scores, range(_STRETCH, len(scores), _STRETCH)):
                block[:] = systems.with_filler(block, inventory, self.topology)
        scores *= np.float32(self.scale)
        graph = graphs.transcript(self.topology, words, inventory.silence)
        path = banded.best_path(scores, graph.graph)
        if path[0] < 0:
            raise UserError(f"{utterance.place}: the transcript is too long for its audio.")

        # No state of a transcript's graph is entered twice, so a path is states with their edges.
        states, firsts = np.unique(path, return_index=True)
        edges = np.append(firsts, len(path))
        starts = edges[:-1] * self.step
        if self.averaged:
            means = _mean_edges(scores, graph.graph.outputs[states], edges, graph.opens[states])
            starts = np.round(means[:-1] * self.step, 3)
        times = [*starts.tolist(), recording.seconds]
        units: tuple[Unit, ...] = ("phones", "words") if inventory.words else ("phones",)
        return {unit: self._tier(graph, unit, states, times, recording) for unit in units}

    def _tier(
        self,
        graph: graphs.SpeechGraph,
        unit: Unit,
        states: NDArray[np.int32],
        times: list[float],
        recording: Recording,
    ) -> list[Timed]:
        """A phone or a word ends with its last state that is not a blank, nor a delimiter."""
        names = self.inventory.phones if unit == "phones" else recording.utterance.words or ()
        first_phone = int(unit == "words" and self.inventory.delimited)  # the delimiter is phone 0
        labels = np.where(graph.phones[states] >= first_phone, getattr(graph, unit)[states], -1)
        starts = np.flatnonzero(graph.opens[states] >= (2 if unit == "words" else 1)).tolist()
        tier = []
        for start, following in itertools.pairwise([*starts, len(states)]):
            end = start + np.flatnonzero(labels[start:following] >= 0)[-1].item() + 1
            tier.append(Timed(times[start], times[end], names[labels[start]]))
        return _widened(tier, recording.seconds) if first_phone else tier


def _widened(words: list[Timed], seconds: float) -> list[Timed]:
    """Words that reach a little into the gaps around them, though never past their middles."""
    limits = [0.0, *((a.end + b.start) / 2 for a, b in itertools.pairwise(words)), seconds]
    return [
        Timed(max(start - _SPIKE_MARGIN, low), min(end + _SPIKE_MARGIN, high), label)
        for (start, end, label), low, high in zip(words, limits, limits[1:], strict=False)
    ]


def _mean_edges(
    scores: NDArray[np.float32],
    outputs: NDArray[np.int32],
    edges: NDArray[np.intp],
    opens: NDArray[np.int32],
) -> NDArray[np.float64]:
    """The mean frame at which each of a row of states begins, given the best such `edges`.

    A long recording is taken in stretches. They meet inside phones, where an edge is not reported.
    """
    inside = np.flatnonzero(opens == 0)
    wanted = np.arange(_STRETCH, edges[-1] - _STRETCH // 4, _STRETCH)
    seams = np.append(inside, len(outputs))[np.searchsorted(edges[inside], wanted)]
    means = edges.astype(float)
    for first, end in itertools.pairwise(np.unique([0, *seams, len(outputs)]).tolist()):
        own, count = scores[edges[first] : edges[end]], end - first
        padded = np.pad(own, ((0, banded.padded_size(len(own)) - len(own)), (0, 0)))
        columns = np.pad(outputs[first:end], (0, banded.padded_size(count) - count))
        durations = np.asarray(_mean_durations(padded, columns, len(own), count), float)[:count]
        means[first + 1 : end] = edges[first] + (durations.cumsum() / durations.sum())[:-1] * len(
            own
        )
    return means


@jax.jit
def _mean_durations(
    scores: Float[Array, "frames outputs"], outputs: Array, length: Array, count: Array
) -> Float[Array, " states"]:
    """The expected frames in each of the first `count` states, which loop and follow in turn."""
    state = jnp.arange(len(outputs))
    start, end = (jnp.where(state == x, 0.0, -jnp.inf) for x in (0, count - 1))
    graph = Graph(outputs, start, end, jnp.zeros((2, len(outputs))))
    return StateGraph(scores, graph, length).marginals().sum(0)
