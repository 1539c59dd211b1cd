"""How words are made of a network's outputs: by pronunciations, or by the letters of a CTC model.

Both are trees in which words share their beginnings. A state is made when a search first reaches
it, so a large vocabulary costs little more than listing its beginnings.
"""

import abc
import math
import unicodedata
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybrid_jax.data.spelling import composed, folded
from hybrid_jax.errors import UserError
from hybrid_jax.language.ngrams import UNKNOWN, NGramModel, is_marker
from hybrid_jax.structures.state_graph.speech import Pronunciations, Topology, distinct

NATS = math.log(10)  # in a logarithm to base 10

_MOST_STATES = 200_000  # that are remembered from one recording to the next; about 100 MB
_BLANKS = ("", "<pad>", "[PAD]", "<blank>", "<blk>", "_")
_WORD_MARK = "\u2581"  # with which SentencePiece begins a word


class Entry(NamedTuple):
    """A way to say or spell a word."""

    spelling: Any  # a string, or a tuple of phones
    text: str
    number: int  # in the language model
    share: float = 0.0  # for a word that the model lacks, the log of its part of <unk>
    weight: float = 0.0  # the log-probability of this pronunciation


# The next state; the weight of going there; by how much that changes the word's expected
# log-probability; and the letters that it adds to a word that the language model lacks.
Arc = tuple["State", float, float, str]
Move = tuple[Hashable, float, str]  # the next state's name, and an arc's weight and letters


class State(dict[int, list[Arc]]):
    """Where a search may be after a frame. It maps an output to the arcs that it allows.

    Attributes:
        outlook: The best unigram log-probability of the words that it can lead to, if it is inside
            a word. Pruning uses this until the word is known.
        inside: Whether a word has begun and not yet ended.
        sounded: Whether its frames are part of that word's time, and not blanks.
        only: If it is known that only a few outputs can follow, those.
        ends: The words that can end here.
        after: The state that they lead to, with no further frame.
        leaving: The weight of leaving this state, by the end of a word or of the recording.
    """

    __slots__ = "after ends inside leaving lexicon name only outlook serial sounded".split()

    def __init__(self, lexicon: "Lexicon", name: Any, serial: int) -> None:
        self.lexicon, self.name, self.serial = lexicon, name, serial
        self.inside, self.sounded, self.outlook, self.leaving = False, False, 0.0, 0.0
        self.ends: Sequence[Entry] = ()
        self.only: Sequence[int] = ()
        self.after = self

    def __missing__(self, output: int) -> list[Arc]:
        lexicon, arcs = self.lexicon, []
        for name, weight, letters in lexicon.moves(self.name, output):
            state = lexicon.state(name)
            gain = state.outlook - self.outlook - lexicon.letter_penalty * len(letters)
            arcs.append((state, weight, gain, letters))
        self[output] = arcs
        return arcs


class Lexicon(abc.ABC):
    """The states of a search. A subclass names them, and says how one follows another."""

    first: Hashable  # the name of the state before the first frame
    spaces: frozenset[int] | None = None  # if given, a word ends only before one of these outputs
    letter_penalty = 0.0

    def __init__(self, model: NGramModel | None, entries: list[Entry], outputs: int) -> None:
        self.model, self.outputs = model, outputs
        chances = NATS * model.unigrams.astype(float) if model else np.zeros(1)
        outlooks = [entry.share + float(chances[entry.number]) for entry in entries]
        self._words: dict[Any, list[Entry]] = {}  # by their spelling
        self._outlooks: dict[Any, float] = {}  # of each beginning of a spelling
        for outlook, entry in sorted(zip(outlooks, entries, strict=True), reverse=True):
            self._words.setdefault(prefix := entry.spelling, []).append(entry)
            while prefix and prefix not in self._outlooks:
                self._outlooks[prefix], prefix = outlook, prefix[:-1]
        self._states: dict[Hashable, State] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_states": {}}  # they are nested too deeply to pickle

    @abc.abstractmethod
    def moves(self, name: Any, output: int) -> Iterator[Move]:
        """Where a frame of some output can lead from a state."""

    @abc.abstractmethod
    def describe(self, state: State) -> None:
        """Fill in the attributes of a new state."""

    def start(self) -> State:
        """The state in which each recording begins."""
        if len(self._states) > _MOST_STATES:
            self._states = {}
        return self.state(self.first)

    def state(self, name: Hashable) -> State:
        if (state := self._states.get(name)) is None:
            state = self._states[name] = State(self, name, len(self._states))
            self.describe(state)
        return state


class Pronounced(Lexicon):
    """A closed vocabulary of pronunciations, for an HMM or for CTC over phones.

    It has the paths and weights of `speech_graphs.word_loop`. A state is named by the phones of the
    word so far, the last phone heard, and which of that phone's states it is in. Between words, the
    phones are empty and the state is None, except in a silence.
    """

    first = (), None, None

    def __init__(
        self,
        model: NGramModel | None,
        topology: Topology,
        words: Mapping[str, Pronunciations],
        silence: int | None,
    ) -> None:
        self._topology, self._ctc = topology, topology.states == "ctc"
        self._silence = None if self._ctc else silence
        numbers = _matched(model, list(words))
        unknown = model.number(UNKNOWN) if model else None
        shares = {unknown: -math.log(max(numbers.count(unknown or 0), 1))}
        entries = [
            Entry(phones, word, number, shares.get(number, 0.0), weight)
            for (word, pronunciations), number in zip(words.items(), numbers, strict=True)
            for phones, weight in distinct(pronunciations).items()
        ]
        for entry in entries:
            if not entry.spelling or not all(0 <= x < topology.phones for x in entry.spelling):
                raise UserError(
                    f"The word {entry.text!r} needs phones from 0 to {topology.phones - 1}."
                )
        super().__init__(model, entries, topology.phones * topology.per_phone + self._ctc)
        self._branches: dict[tuple[int, ...], list[int]] = {}  # the phones that can come next
        for prefix in self._outlooks:
            self._branches.setdefault(prefix[:-1], []).append(prefix[-1])

    def _leaving(self, phone: int | None, place: int | None) -> float:
        """The weight of leaving a phone from one of its states; -inf if it cannot be left yet."""
        if phone is None or place is None:
            return 0.0
        done = place + 1 >= self._topology.shortest
        return self._topology.weights(phone)[1] if done else -math.inf

    def moves(self, name: Any, output: int) -> Iterator[Move]:
        prefix, last, place = name
        if self._ctc:  # a blank is state 1 of the phone before it
            phone, new_place = output - 1, 0
            if output == 0:
                yield (prefix, last, 1) if prefix else self.first, 0.0, ""
            elif phone == last and place == 0:
                yield name, 0.0, ""
            if output == 0 or (phone == last and place != 1):
                return
        else:
            phone, new_place = divmod(output, self._topology.per_phone)
            stay, leave = self._topology.weights(phone)
            short = self._topology.states == "short"
            if phone == last and new_place == place and (place or not short):
                yield name, stay, ""
            elif phone == last and new_place - 1 == place:
                yield (prefix, last, new_place), stay if short else leave, ""
        if new_place == 0 and (weight := self._leaving(last, place)) > -math.inf:
            if (*prefix, phone) in self._outlooks:
                yield ((*prefix, phone), phone, 0), weight, ""
            if phone == self._silence and name == self.first:
                yield ((), phone, 0), 0.0, ""

    def describe(self, state: State) -> None:
        prefix, last, place = state.name
        state.inside, state.leaving = bool(prefix), self._leaving(last, place)
        if prefix:
            state.outlook, state.sounded = self._outlooks[prefix], not (self._ctc and place)
            size, ctc = self._topology.per_phone, int(self._ctc)  # CTC's blank is output 0
            onwards = [phone * size + ctc for phone in self._branches.get(prefix, ())]
            own = [last * size + ctc + i for i in range(size)]
            state.only = sorted({*range(ctc), *own, *onwards})
            if (words := self._words.get(prefix)) and state.sounded and state.leaving > -math.inf:
                state.ends = words
                state.after = self.state(((), last, None) if self._ctc else self.first)


def _matched(model: NGramModel | None, words: list[str]) -> list[int]:
    """Each word's number in the model: as it is written or else, the likeliest, in any case."""
    if not model:
        return [0] * len(words)
    order = np.argsort(model.unigrams).tolist()
    any_case = {folded(model.words[number]): model.words[number] for number in order}
    return [model.number(x if x in model else any_case.get(folded(x), x)) for x in words]


class Spelled(Lexicon):
    """An open vocabulary, spelled by the letters or the pieces of a CTC model.

    A state is named by the letters of the word so far, the last output, and whether a word has
    just ended, so that a space must come next. Once the letters begin no word of the model they are
    None, and the search's tokens carry them. Letters are decomposed, so an accent may be a label.
    """

    def __init__(
        self, model: NGramModel | None, labels: Sequence[str], blank: int | None, penalty: float
    ) -> None:
        if blank is None and not any(name in labels for name in _BLANKS):
            labels = [*labels, ""]
        self._blank, self.letter_penalty = _blank_of(labels, blank), penalty if model else 0.0
        self._pieces = _pieces(labels, self._blank)
        self.first = "", self._blank, False
        self.spaces = frozenset(n for n, (begins, _) in enumerate(self._pieces) if begins)
        letters = "".join(text for _, text in self._pieces)
        case = str.upper if letters.isupper() else str.lower if letters.islower() else str
        entries = [
            Entry(_decomposed(case(word)), composed(case(word)), number)
            for number, word in enumerate(model.words if model else ())
            if not is_marker(word)
        ]
        super().__init__(model, entries, len(labels))
        self._unknown = model.number(UNKNOWN) if model else 0
        self._unknown_outlook = NATS * float(model.unigrams[self._unknown]) if model else 0.0

    def moves(self, name: Any, output: int) -> Iterator[Move]:
        prefix, last, ended = name
        begins, text = self._pieces[output]
        if output == last:
            if not ended:
                yield name, 0.0, ""
        elif begins if ended else prefix == "" or not begins:
            last = output if begins or text else self._blank
            if prefix is None:
                yield (None, last, False), 0.0, text
            elif (longer := prefix + text) in self._outlooks or not longer:
                yield (longer, last, False), 0.0, ""
            else:
                yield (None, last, False), 0.0, longer

    def describe(self, state: State) -> None:
        prefix, last, _ = state.name
        if prefix != "":
            state.inside, state.sounded = True, last != self._blank
            state.after, letters = self.state(("", last, True)), prefix or ""
            share = -self.letter_penalty * len(letters)
            known = self._outlooks.get(prefix, -math.inf)
            state.outlook = max(known, self._unknown_outlook + share)
            state.ends = self._words.get(prefix) or [
                Entry(letters, composed(letters), self._unknown, share)
            ]


def _decomposed(text: str) -> str:
    return unicodedata.normalize("NFD", text)


def _blank_of(labels: Sequence[str], blank: int | None) -> int:
    if blank is None:
        return next(labels.index(name) for name in _BLANKS if name in labels)
    if not -len(labels) <= blank < len(labels):
        raise UserError(f"blank is {blank}, and there are {len(labels)} labels.")
    return blank % len(labels)


def _pieces(labels: Sequence[str], blank: int) -> list[tuple[bool, str]]:
    """For each label, whether it comes after a space, and the letters that it adds."""
    continued = any(label.startswith("##") and label[2:] for label in labels)  # WordPiece
    spaced = any(label[:1] in (" ", _WORD_MARK) for label in labels)
    marks = (" ", _WORD_MARK) if spaced else ("|",)

    def piece(label: str) -> tuple[bool, str]:
        if label == "<space>":
            return True, ""
        if label[2:] and label[0] + label[-1] in ("<>", "[]"):  # such as <unk>, which is not said
            return False, ""
        if continued:
            return not label.startswith("##"), label.removeprefix("##")
        return (True, label[1:]) if label.startswith(marks) else (False, label)

    return [
        (False, "") if n == blank else piece(_decomposed(label)) for n, label in enumerate(labels)
    ]
