"""The beam search for words under a language model, which serves CTC and HMMs alike.

It passes tokens through the lexicon's tree, frame by frame (Ney and Ortmanns 1999). Two tokens in
one state of the tree and with one history have the same future, so only the better goes on. Every
word that ends leaves a link in a lattice, which keeps the alternatives. A history is a state of the
language model together with the last word, without which two words that end at different times
could meet in the pause after them, and one be lost to the lattice.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from operator import itemgetter

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hybrid_jax.data.spelling import composed
from hybrid_jax.errors import UserError
from hybrid_jax.language.lattice import Lattice, Link, Weights
from hybrid_jax.language.lexicons import NATS, Lexicon, Pronounced, Spelled, State
from hybrid_jax.language.ngrams import END, NGramModel
from hybrid_jax.structures.state_graph.speech import Pronunciations, Topology

# A token is a plain tuple, for speed: its score, with its state's outlook; that state; its history;
# the lattice's node after its last word; and its word's first frame, its end and, if the language
# model lacks it, its letters.
_Token = tuple[float, State, int, int, int, int, str]
_Heard = dict[int, float]  # outputs with their scores, best first
_SCORE, _NEVER = itemgetter(0), -math.inf
_BLOCK = 1024  # frames whose outputs are listed at once
_IMPOSSIBLE = -99 * NATS  # what ARPA files write for log 0; a recording has to end somewhere


class WordSearch:
    """A search for the best sentences. `hj.ctc_search` and `hj.lexicon_search` make one.

    A sentence's score is that of its best alignment, plus `weight` times its log-probability under
    the language model in nats, minus `word_penalty` for each word. The attributes can be changed.

    Attributes:
        lexicon: How words are made of the network's outputs, with their language model.
        weights: The `weight` and the `word_penalty`.
        beam: How far a path may fall behind the best, in nats. A weight above 1 multiplies it.
        width: The most paths that are kept at each frame.
        output_beam: How far an output may be behind its frame's best and still be tried, likewise.

    >>> search = ctc_search(["", " ", "a", "b"])
    >>> search.width = 4
    >>> search.decode(9.0 * np.eye(4)[[2, 1, 3]])
    'a b'
    """

    def __init__(
        self, lexicon: Lexicon, weights: Weights, beam: float, width: int, output_beam: float
    ) -> None:
        if not (0 < weights.weight < math.inf and math.isfinite(weights.word_penalty)):
            raise UserError(f"The weight must be positive and the penalty finite, not {weights}.")
        if not (beam > 0 and output_beam > 0 and width >= 1):
            raise UserError("The beams and the width must be positive.")
        self.lexicon, self.weights = lexicon, weights
        self.beam, self.width, self.output_beam = beam, width, output_beam

    def __call__(self, scores: ArrayLike) -> Lattice:
        """Search one recording.

        Args:
            scores: [frames, outputs], the log-probability or the logit of each output.

        Returns:
            The sentences that survived, from which to take the best, the k best or MBR's choice.
        """
        return _Pass(self).over(self._checked(scores))

    def decode(self, scores: ArrayLike) -> str:
        """The best sentence for one recording's scores [frames, outputs], as text."""
        return " ".join(link.text for link in self(scores).path())

    def _checked(self, given: ArrayLike) -> NDArray[np.float64]:
        scores, outputs = np.asarray(given, np.float64), self.lexicon.outputs
        if scores.shape[1:] != (outputs,):
            raise UserError(f"scores has shape {scores.shape}, not (frames, {outputs}).")
        if (wrong := ~np.isfinite(scores.max(1))).any():
            raise UserError(f"scores has NaN, +inf or only -inf in frame {wrong.argmax()}.")
        if scores.size and scores.min() >= 0 and np.allclose(scores.sum(1), 1, atol=1e-3):
            raise UserError("These scores are probabilities. Give their logarithms.")
        return scores


def _steps(
    scores: NDArray[np.float64], reach: float, *, merge: bool
) -> list[tuple[int, int, _Heard]]:
    """Each frame's start, its end, and the outputs that are within `reach` of its best.

    With `merge`, a run of frames that have only one output, the same, is one step. That suits CTC,
    where no path can do anything in such a run but stay.
    """
    best = scores.max(1)
    near = scores > best[:, None] - reach
    only = np.where(near.sum(1) == 1, scores.argmax(1), -1)
    repeats = merge & (only >= 0) & (np.diff(only, prepend=-1) == 0)
    starts = np.flatnonzero(~repeats)
    steps, outputs = near[starts].nonzero()
    repeated = np.bincount(np.cumsum(~repeats) - 1, np.where(repeats, best, 0))
    heard = scores[starts[steps], outputs] + repeated[steps]
    order = np.lexsort([-heard, steps])
    edges, frames = [0, *np.bincount(steps).cumsum().tolist()], [*starts.tolist(), len(scores)]
    pairs = list(zip(outputs[order].tolist(), heard[order].tolist(), strict=True))
    each = [dict(pairs[first:last]) for first, last in itertools.pairwise(edges)]
    return list(zip(frames, frames[1:], each, strict=False))


class _Pass:
    """The search of one recording."""

    def __init__(self, search: WordSearch) -> None:
        self.search, self.weights, self.model = search, search.weights, search.lexicon.model
        self.beam = search.beam * search.weights.temperature
        self.tokens: list[_Token] = [(0.0, search.lexicon.start(), 0, 0, 0, 0, "")]  # best first
        self.links: list[Link] = []
        self.arrivals = [0.0]  # the best score at each node
        self._model_states = [self.model.start if self.model else 0]  # of each history
        self._histories: dict[tuple[int, str], int] = {}
        self._predictions: dict[tuple[int, int, str], tuple[float, int]] = {}

    def over(self, scores: NDArray[np.float64]) -> Lattice:
        spaces, reach = (
            self.search.lexicon.spaces,
            self.search.output_beam * self.weights.temperature,
        )
        for block in range(0, len(scores), _BLOCK):
            these = scores[block : block + _BLOCK]
            for start, end, heard in _steps(these, reach, merge=spaces is not None):
                if spaces is None:
                    self._end_words(self.tokens[0][0] - self.beam)
                elif not spaces.isdisjoint(heard):
                    self._end_words(-math.inf)  # only a word that has ended can take the space
                tokens = self._hear(block + start, block + end, heard)
                if not tokens:  # none of the likely outputs can come next
                    ((_, _, heard),) = _steps(these[start, None], math.inf, merge=False)
                    tokens = self._hear(block + start, block + end, heard)
                if not tokens:
                    raise UserError(f"The scores forbid every sentence, by frame {block + start}.")
                self.tokens = tokens
        self._end_words(-math.inf)
        return self._finish(len(scores))

    def _hear(self, first: int, last: int, outputs: _Heard) -> list[_Token]:
        """The tokens that are within the beam after the frames from `first` up to `last`."""
        weight, beam, floor = self.weights.weight, self.beam, -math.inf
        moved: dict[tuple[int, int, str], _Token] = {}
        for score, state, history, node, start, end, letters in self.tokens:
            for output in state.only or outputs:
                if (so_far := score + outputs.get(output, _NEVER)) <= floor:
                    if state.only:
                        continue
                    break  # the outputs that follow are worse
                for following, arc, gain, added in state[output]:
                    if (new := so_far + arc + weight * gain) > floor:
                        key = history, following.serial, letters + added
                        if key not in moved or new > moved[key][0]:
                            began = start if state.inside else first
                            until = last if following.sounded else end
                            moved[key] = new, following, history, node, began, until, key[2]
                            if new - beam > floor:
                                floor = new - beam
        if len(moved) < 2:
            return [*moved.values()]
        tokens = sorted(moved.values(), key=_SCORE, reverse=True)[: self.search.width]
        while tokens[-1][0] < floor:
            tokens.pop()
        return tokens

    def _predict(self, history: int, word: int, text: str) -> tuple[float, int]:
        """A word's log-probability in nats, and the history that it makes."""
        if (key := (history, word, text)) not in self._predictions:
            state = self._model_states[history]
            score, state = self.model.advance(state, word) if self.model else (0.0, 0)
            following = self._histories.setdefault((state, text), len(self._model_states))
            if following == len(self._model_states):
                self._model_states.append(state)
            self._predictions[key] = NATS * score, following
        return self._predictions[key]

    def _end_words(self, floor: float) -> None:
        """Add tokens between words, and their nodes, for the words that end here above `floor`."""
        (weight, penalty), arrivals = self.weights, self.arrivals
        letter_penalty = self.search.lexicon.letter_penalty
        ended: dict[tuple[int, int], _Token] = {}
        for score, state, history, source, start, end, letters in self.tokens:
            for _, text, number, share, pronounced in state.ends:
                text, spelled = text or composed(letters), -letter_penalty * len(letters)
                language, following = self._predict(history, number, text)
                language += share + spelled
                plain = score - weight * (state.outlook + spelled) + state.leaving + pronounced
                if (new := plain + weight * language - penalty) > floor:
                    key = following, state.after.serial
                    node = ended[key][3] if key in ended else len(arrivals)
                    if key not in ended:
                        arrivals.append(-math.inf)
                    if new > arrivals[node]:
                        arrivals[node] = new
                        ended[key] = new, state.after, following, node, end, end, ""
                    acoustic = plain - arrivals[source]
                    self.links.append(Link(source, node, text, start, end, acoustic, language))
        if ended:
            self.tokens += ended.values()
            self.tokens.sort(key=_SCORE, reverse=True)

    def _finish(self, end: int) -> Lattice:
        """End the sentences. If all that are left stop inside a word, that word is dropped."""
        whole = [x for x in self.tokens if not x[1].inside and x[1].leaving > -math.inf]
        marker, last = self.model.number(END) if self.model else 0, len(self.arrivals)
        for score, state, history, node, *_ in whole or self.tokens:
            acoustic = score - self.arrivals[node] + (state.leaving if whole else 0.0)
            language = max(self._predict(history, marker, "")[0], _IMPOSSIBLE)
            self.links.append(Link(node, last, "", end, end, acoustic, language))
        return Lattice(self.links, self.weights)


def ctc_search(
    labels: Sequence[str] | Mapping[str, int],
    model: NGramModel | None = None,
    *,
    weight: float = 0.5,
    word_penalty: float = -1.5,
    letter_penalty: float = 1.5,
    beam: float = 8.0,
    width: int = 32,
    output_beam: float = 5.0,
    blank: int | None = None,
) -> WordSearch:
    """A beam search for a CTC model whose outputs are letters or pieces of words.

    Words that the language model lacks can be recognised too. If the labels are all in one case,
    the model's words are put in that case.

    Args:
        labels: The text of each output, or a tokenizer's vocabulary, which numbers them. Words are
            parted by " ", "|" or "<space>", or pieces are marked as by SentencePiece or WordPiece.
            Other labels in brackets, such as "<unk>", are not written.
        model: The language model, if any.
        weight: How much the language model counts; pyctcdecode's `alpha`.
        word_penalty: What each word costs, in nats; minus pyctcdecode's `beta`. It is not charged
            without a language model, whose preference for few words it is there to offset.
        letter_penalty: An unknown word has the log-probability of <unk>, less this for each letter.
        beam: How far a path may fall behind the best, in nats.
        width: The most paths that are kept at each frame.
        output_beam: How far an output may be behind its frame's best and still be tried, in nats.
        blank: The number of the blank. By default it is the label "", "<pad>", "[PAD]", "<blank>",
            "<blk>" or "_". Where there is none of those, it is one more output after the labels.

    Returns:
        The search, to call on each recording's logits or log-probabilities [frames, labels].

    >>> search = ctc_search(["", " ", "a", "c", "t", "u"], hj.kneser_ney(["a cat", "cat"]))
    >>> logits = 5.0 * np.eye(6)[[2, 1, 3, 5, 0, 4]]
    >>> logits[3, 2] = 4.0  # "cut" sounds a little more likely than "cat"
    >>> search.decode(logits)
    'a cat'
    """
    if isinstance(labels, Mapping):
        if sorted(labels.values()) != list(range(len(labels))):
            raise UserError(f"The labels must be numbered from 0 to {len(labels) - 1}.")
        labels = sorted(labels, key=labels.__getitem__)
    weights = Weights(weight, word_penalty) if model else Weights(1.0, 0.0)
    lexicon = Spelled(model, list(labels), blank, letter_penalty)
    return WordSearch(lexicon, weights, beam, width, output_beam)


def lexicon_search(
    topology: Topology,
    words: Mapping[str, Pronunciations],
    model: NGramModel | None = None,
    *,
    silence: int | None = None,
    weight: float = 1.0,
    word_penalty: float = 0.0,
    beam: float = 20.0,
    width: int = 64,
) -> WordSearch:
    """A beam search for an HMM, or for a CTC model, whose outputs are the states of phones.

    Args:
        topology: The states of each phone, as for `hj.speech_graphs.word_loop`.
        words: The words that can be recognised, each with its pronunciations as lists of phones.
            They match the model's in any case. Those that it lacks share the probability of <unk>.
        model: The language model, if any.
        silence: The phone that may come before, between and after words. CTC has its blank instead.
        weight: How much the language model counts.
        word_penalty: What each word costs, in nats.
        beam: How far a path may fall behind the best, in nats. A weight above 1 multiplies it.
        width: The most paths that are kept at each frame.

    Returns:
        The search, to call on each recording's scores [frames, outputs].

    >>> words = {"to": [[0, 1]], "two": [[0, 1]], "go": [[2]]}
    >>> model = hj.kneser_ney(["to go", "go two"])
    >>> search = lexicon_search(hj.speech_graphs.Topology(3, "ctc"), words, model)
    >>> search.decode(9.0 * np.eye(4)[[3, 0, 1, 2]])
    'go two'
    """
    lexicon = Pronounced(model, topology, words, silence)
    return WordSearch(lexicon, Weights(weight, word_penalty), beam, width, output_beam=math.inf)
