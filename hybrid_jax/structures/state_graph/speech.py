"""Graphs for speech: phone models joined by a transcript, a bigram or a word loop."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.structures.state_graph.graph import Graph, GraphBuilder

__all__ = [
    "Pronunciation",
    "SpeechGraph",
    "Topology",
    "count_bigram",
    "phone_bigram",
    "transcript",
    "word_loop",
]

Pronunciations = Sequence[Sequence[int]]  # a word's alternatives, as numbers of phones

_LIKELIEST_EXIT = 0.9  # from a state, so that even the shortest phone can be drawn out


class Pronunciation(list[int]):
    """A list of phones, with the probability that its word is said so.

    Args:
        phones: The numbers of the phones.
        probability: Above 0. A plain list of phones has probability 1.

    >>> Pronunciation([4, 2], probability=0.25)
    [4, 2]
    """

    def __init__(self, phones: Iterable[int], probability: float = 1.0) -> None:
        super().__init__(phones)
        self.probability = probability


def distinct(pronunciations: Pronunciations) -> dict[tuple[int, ...], float]:
    """The log-probability of each. One that is listed twice has the higher of the two."""
    weights: dict[tuple[int, ...], float] = {}
    for phones in pronunciations:
        weight = math.log(phones.probability) if isinstance(phones, Pronunciation) else 0.0
        weights[tuple(phones)] = max(weight, weights.get(tuple(phones), -math.inf))
    return weights


@dataclass(frozen=True)
class Topology:
    """The states of each phone's model.

    Attributes:
        phones: The number of phones.
        states: A number of left-to-right states, each with a loop. Or "short": an entry state and
            an optional looping one, so that a phone can last one frame. Or "ctc": one looping state
            and an optional blank, which is output 0.
        durations: Each phone's mean length in frames. Without them, no arc in a phone has a weight.

    >>> Topology(phones=40, states=3).stretch(phone=1, frames=6).tolist()
    [3, 3, 4, 4, 5, 5]
    """

    phones: int
    states: int | Literal["short", "ctc"] = "short"
    durations: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.states, int) and self.states < 2:
            raise ValueError(
                "states must be at least 2, or a repeated phone looks like a long one."
            )

    @property
    def per_phone(self) -> int:
        """The outputs of one phone, which are numbered together."""
        return self.states if isinstance(self.states, int) else {"short": 2, "ctc": 1}[self.states]

    @property
    def shortest(self) -> int:
        """The fewest frames that a phone can last."""
        return self.states if isinstance(self.states, int) else 1

    def weights(self, phone: int) -> tuple[float, float]:
        """The weights of staying in one of a phone's states, and of leaving it."""
        if not self.durations:
            return 0.0, 0.0
        moving = min(self.shortest / self.durations[phone], _LIKELIEST_EXIT)
        return math.log1p(-moving), math.log(moving)

    def stretch(self, phone: int, frames: int) -> NDArray[np.intp]:
        """The outputs of a phone that lasts this long, shared evenly among its states."""
        frame = np.arange(frames)
        state = (
            np.minimum(frame, 1)
            if self.states == "short"
            else frame * self.per_phone // max(frames, 1)
        )
        return phone * self.per_phone + state


class SpeechGraph(NamedTuple):
    """A graph, and what each of its states stands for. The arrays are all [states].

    Attributes:
        graph: The graph, for `hj.StateGraph`.
        phones: Each state's phone; -1 for a CTC blank.
        words: Each state's word; -1 outside words.
        opens: 1 at a phone's first state, 2 if that is its word's first too, and otherwise 0.
        loops: Whether staying in the state continues the same phone.
    """

    graph: Graph
    phones: NDArray[np.int32]
    words: NDArray[np.int32]
    opens: NDArray[np.int32]
    loops: NDArray[np.bool_]


class _Unit(NamedTuple):
    """A phone's place in a graph: where to enter, and the (node, weight) pairs that leave."""

    phone: int
    entry: int
    exits: list[tuple[int, float]]


class _Builder(GraphBuilder):
    def __init__(self, topology: Topology, bigram: NDArray[np.floating] | None = None) -> None:
        super().__init__()
        self.topology, self.bigram = topology, bigram
        self.meanings: list[tuple[int, int, int, bool]] = []
        self.boundary = _Unit(-1, self.END, [(self.START, 0.0)])  # the bigram's last row and column

    def unit(self, phone: int, word: int = -1, first: bool = False) -> _Unit:
        kind, size = self.topology.states, self.topology.per_phone
        stay, leave = self.topology.weights(phone)
        outputs = [phone * size + i for i in range(size)] if kind != "ctc" else [phone + 1, 0]
        states = [self.state(output) for output in outputs]
        for i, state in enumerate(states):
            loops, blank = kind != "short" or i > 0, kind == "ctc" and i > 0
            self.meanings.append((-1 if blank else phone, word, (i == 0) * (1 + first), loops))
            if loops:
                self.arc(state, state, stay)
            if i:
                self.arc(state - 1, state, leave if isinstance(kind, int) else stay)
        exits = states[-1:] if isinstance(kind, int) else states
        return _Unit(phone, states[0], [(state, leave) for state in exits])

    def join(self, before: Iterable[_Unit], after: _Unit, weight: float = 0.0) -> None:
        for unit in before:
            total = weight + (0.0 if self.bigram is None else self.bigram[unit.phone, after.phone])
            # CTC tells a repeated phone from a long one only by the blank between.
            repeated = self.topology.states == "ctc" and unit.phone == after.phone >= 0
            for node, leave in unit.exits[repeated:]:
                self.arc(node, after.entry, leave + total)

    def word(
        self, before: list[_Unit], word: int, pronunciations: Pronunciations, weight: float = 0.0
    ) -> list[_Unit]:
        """Add a word after some units, and return the last unit of each pronunciation."""
        ends = []
        for phones, own_weight in distinct(pronunciations).items():
            units = [self.unit(phone, word, i == 0) for i, phone in enumerate(phones)]
            self.join(before, units[0], weight + own_weight)
            for previous, unit in itertools.pairwise(units):
                self.join([previous], unit)
            ends.append(units[-1])
        return ends

    def pause(self, before: list[_Unit], silence: int | None) -> list[_Unit]:
        """Add an optional silence, and return all that the next unit may follow."""
        if self.topology.states == "ctc":
            if before[0].phone >= 0:
                return before  # each phone has its own blank
            state = self.state(0)
            self.meanings.append((-1, -1, 0, True))
            self.arc(state, state)
            unit = _Unit(-1, state, [(state, 0.0)])
        elif silence is None:
            return before
        else:
            unit = self.unit(silence)
        self.join(before, unit)
        return [*before, unit]

    def hub(self) -> _Unit:
        junction = self.junction()
        return _Unit(-1, junction, [(junction, 0.0)])

    def finish(self, last: list[_Unit]) -> SpeechGraph:
        self.join(last, self.boundary)
        phones, words, opens, loops = np.array(self.meanings, np.int32).reshape(-1, 4).T
        return SpeechGraph(self.build(), phones, words, opens, loops.astype(bool))


def transcript(
    topology: Topology,
    words: Sequence[Pronunciations],
    silence: int | None = None,
    bigram: NDArray[np.floating] | None = None,
) -> SpeechGraph:
    """The graph of every way to say some words in order.

    Args:
        topology: The states of each phone.
        words: The pronunciations of each word, as lists of phones.
        silence: The phone that may come before, between and after the words, if any.
        bigram: That of the `phone_bigram` graph with which this one competes in training. If it is
            left out there, the loss can go negative.

    Returns:
        The graph, whose words are numbered by their place in the transcript.

    >>> transcript(Topology(3, states=2), [[[2, 0]], [[1]]]).phones.tolist()
    [2, 2, 0, 0, 1, 1]
    """
    builder = _Builder(topology, bigram)
    last = builder.pause([builder.boundary], silence)
    for place, pronunciations in enumerate(words):
        last = builder.pause(builder.word(last, place, pronunciations), silence)
    return builder.finish(last)


def phone_bigram(topology: Topology, bigram: NDArray[np.floating]) -> SpeechGraph:
    """The graph of any sequence of phones, weighted by a bigram.

    Args:
        topology: The states of each phone.
        bigram: log p[from, to], [phones + 1, phones + 1]. The last row is the start, and the last
            column is the end.

    Returns:
        The graph, which has each phone's model once.

    >>> phone_bigram(Topology(2), count_bigram({(0, 1): 1}, phones=2)).phones.tolist()
    [0, 0, 1, 1]
    """
    builder = _Builder(topology, bigram)
    units = [builder.unit(phone) for phone in range(topology.phones)]
    before = [*builder.pause([builder.boundary], None), *units]
    for unit in units:
        # A junction in front of each phone keeps the many arcs away from its other states.
        gate = builder.junction()
        builder.join(before, unit._replace(entry=gate))
        builder.arc(gate, unit.entry)
    return builder.finish(before)


def word_loop(
    topology: Topology,
    lexicon: Sequence[Pronunciations],
    silence: int | None = None,
    counts: Sequence[float] | None = None,
) -> SpeechGraph:
    """The graph of any sequence of words. Its number of arcs is linear in the lexicon.

    Args:
        topology: The states of each phone.
        lexicon: The pronunciations of each word, as lists of phones.
        silence: The phone that may come before, between and after the words, if any.
        counts: A positive number for each word, to which its probability is proportional. By
            default the words are equally likely.

    Returns:
        The graph, whose words are numbered by their place in the lexicon.

    >>> word_loop(Topology(3), [[[1]], [[2]]], silence=0).words.tolist()
    [-1, -1, 0, 0, 1, 1]
    """
    builder, counts = _Builder(topology), counts or [1] * len(lexicon)
    weights = np.log(np.divide(counts, sum(counts))).tolist()
    if topology.states == "ctc":
        # What may come before a word depends on its first phone, so each first phone has a hub.
        firsts = {phones[0] for pronunciations in lexicon for phones in pronunciations}
        hubs = {phone: builder.hub() for phone in firsts}
        last = builder.pause([builder.boundary], None)
        for word, pronunciations in enumerate(lexicon):
            for phones, weight in distinct(pronunciations).items():
                last += builder.word([hubs[phones[0]]], word, [phones], weights[word] + weight)
        for phone, hub in hubs.items():
            builder.join(last, hub._replace(phone=phone))
        return builder.finish(last)
    after_word, before_word = builder.hub(), builder.hub()
    builder.join([builder.boundary], after_word)
    builder.join(builder.pause([after_word], silence), before_word)
    for word, pronunciations in enumerate(lexicon):
        builder.join(builder.word([before_word], word, pronunciations, weights[word]), after_word)
    return builder.finish([before_word])


def count_bigram(
    sequences: Mapping[tuple[int, ...], float], phones: int, smoothing: float = 0.1
) -> NDArray[np.float32]:
    """Estimate the table that `phone_bigram` takes.

    Args:
        sequences: Sequences of phones, each with how often it was seen.
        phones: The number of phones.
        smoothing: Added to the count of every pair.

    Returns:
        log p[from, to], [phones + 1, phones + 1], with the start as the last row and the end as the
        last column.

    >>> round(float(np.exp(count_bigram({(0, 1): 3}, phones=2, smoothing=1.0)[0, 1])), 2)
    0.67
    """
    counts = np.full((phones + 1, phones + 1), smoothing)
    for sequence, count in sequences.items():
        np.add.at(counts, ([-1, *sequence], [*sequence, -1]), count)
    return np.log(counts / counts.sum(1, keepdims=True)).astype(np.float32)
