"""A back-off n-gram model, held as an automaton in a few flat arrays.

Every n-gram has a number. Number 0 is the empty one, and the words follow in order. The others
are sorted by length and then by their key, which is the number of the n-gram without its last word
times the size of the vocabulary, plus that word. So one binary search extends an n-gram by a word.
A state is the number of the longest n-gram that ends the words so far and can still matter.
"""

import bisect
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.errors import UserError

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
Sentence = str | Sequence[str]

# As in KenLM, only ASCII white space parts words. A no-break space belongs to its word.
_WORD = re.compile(r"\S+", re.ASCII)


def words_of(sentence: Sentence) -> list[str]:
    """The words of a string, or of a list of words."""
    return _WORD.findall(sentence) if isinstance(sentence, str) else list(sentence)


def is_marker(word: str) -> bool:
    """Whether this is <s>, </s> or <unk>, which nobody says."""
    return word.lower() in (START, END, UNKNOWN)


class Table(NamedTuple):
    """The n-grams of one length. Logarithms are to base 10."""

    grams: NDArray[np.integer]  # [count, n]: the numbers of their words
    log_probs: NDArray[np.floating]  # NaN asks for the value that backing off gives
    backoffs: NDArray[np.floating]


class NGramModel:
    """An n-gram language model with back-off. `hj.read_arpa` and `hj.kneser_ney` make one.

    Scores are logarithms to base 10, as in ARPA files and in KenLM. A word that the model does not
    know is scored as <unk>.

    Args:
        words: The vocabulary, with <s>, </s> and <unk>.
        arrays: The n-grams in their packed form, which `from_tables` builds.

    Attributes:
        words: The vocabulary.
        order: The length of the longest n-grams.

    >>> model = hj.kneser_ney(["the cat sat", "the cat ran", "a dog ran"], order=2)
    >>> model.score("the cat ran") > model.score("ran cat the"), "dog" in model
    (True, True)
    """

    def __init__(self, words: Sequence[str], arrays: Mapping[str, NDArray[Any]]) -> None:
        self.words, self._arrays = list(words), dict(arrays)
        self.order = len(arrays["ends"]) - 1
        self._numbers = {word: number for number, word in enumerate(self.words)}
        self._unknown = self._numbers.get(UNKNOWN, self._numbers.get(UNKNOWN.upper(), -1))
        # Single entries come from a memoryview several times as fast as from an array.
        self._keys, self._log_probs, self._backoffs, self._shorter, self._states = (
            arrays[name].data for name in ("keys", "log_probs", "backoffs", "shorter", "states")
        )

    @classmethod
    def from_tables(cls, words: Sequence[str], tables: Sequence[Table]) -> "NGramModel":
        """The model with these distinct n-grams. The first table has each word, in order."""
        builder, tables = _Builder(len(words)), list(tables)
        while len(builder.ends) <= len(tables):
            table = tables[len(builder.ends) - 1]
            parents = builder.numbers(table.grams[:, :-1])
            if (parents < 0).any():  # pruning can remove an n-gram that a longer one begins with
                length = table.grams.shape[1] - 1
                missing = np.unique(table.grams[parents < 0, :-1], axis=0)
                added = missing, np.full(len(missing), np.nan), np.zeros(len(missing))
                joined = map(np.concatenate, zip(tables[length - 1], added, strict=True))
                builder, tables[length - 1] = _Builder(len(words)), Table(*joined)
            else:
                builder.add(parents, table)
        return cls(words, builder.finish())

    def __repr__(self) -> str:
        return f"NGramModel(order={self.order}, counts={self.counts})"

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.words, self._arrays)

    def __contains__(self, word: str) -> bool:
        return word in self._numbers

    @property
    def counts(self) -> list[int]:
        """How many n-grams there are of each length, from 1."""
        return np.diff(self._arrays["ends"]).tolist()

    def word_scores(self, sentence: Sentence, bos: bool = True, eos: bool = True) -> list[float]:
        """log10 p(word given those before it), for each word of a sentence.

        Args:
            sentence: A string, or a list of words.
            bos: Whether the sentence begins here, so that its first word follows <s>.
            eos: Whether it ends here, so that </s> is scored too.

        Returns:
            A score for each word, and with `eos` one more.

        >>> len(hj.kneser_ney(["yes", "no"]).word_scores("yes no"))
        3
        """
        state, scores = self.start if bos else 0, []
        for word in words_of(sentence) + [END] * eos:
            score, state = self.advance(state, self.number(word))
            scores.append(score)
        return scores

    def score(self, sentence: Sentence, bos: bool = True, eos: bool = True) -> float:
        """log10 p(sentence), which is the sum of its `word_scores`."""
        return math.fsum(self.word_scores(sentence, bos, eos))

    def perplexity(self, sentences: Iterable[Sentence]) -> float:
        """The perplexity of a list of sentences, or of one string. Each </s> counts as a word."""
        each = [sentences] if isinstance(sentences, str) else sentences
        if not (scores := [x for sentence in each for x in self.word_scores(sentence)]):
            raise UserError("A perplexity needs at least one sentence.")
        return 10 ** (-math.fsum(scores) / len(scores))

    # The automaton, which searches walk

    def number(self, word: str) -> int:
        """A word's place in `words`, or that of <unk>."""
        return self._numbers.get(word, self._unknown)

    @property
    def start(self) -> int:
        """The state at the start of a sentence. The state that knows no earlier word is 0."""
        return self._states[1 + self.number(START)]

    def advance(self, state: int, word: int) -> tuple[float, int]:
        """The log10-probability of a word, given by its `number`, and the state after it."""
        keys, size, backoff = self._keys, len(self.words), 0.0
        while state:
            key = state * size + word
            found = bisect.bisect_left(keys, key, size, len(keys) - 1)
            if keys[found] == key:
                break
            backoff += self._backoffs[state]
            state = self._shorter[state]
        else:
            found = 1 + word
        return backoff + self._log_probs[found], self._states[found]

    @cached_property
    def unigrams(self) -> NDArray[np.float32]:
        """The log10-probability of each of `words`, after no other."""
        return self._arrays["log_probs"][1 : 1 + len(self.words)]

    # Storage

    def tables(self) -> Iterator[Table]:
        """The n-grams of each length, as `from_tables` takes them."""
        arrays, ends = self._arrays, self._arrays["ends"].tolist()
        grams = np.zeros((1, 0), np.int32)
        for first, last in itertools.pairwise(ends):
            parents, words = np.divmod(arrays["keys"][first:last], len(self.words))
            grams = np.column_stack([grams[parents - (first - len(grams))], words.astype(np.int32)])
            yield Table(grams, arrays["log_probs"][first:last], arrays["backoffs"][first:last])

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """The whole model as named arrays, which `from_arrays` takes."""
        return self._arrays | {"words": np.frombuffer("\n".join(self.words).encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "NGramModel":
        """The inverse of `to_arrays`."""
        others = {name: x for name, x in arrays.items() if name != "words"}
        return cls(arrays["words"].tobytes().decode().split("\n"), others)


class _Builder:
    """Numbers the n-grams, one length after another."""

    def __init__(self, size: int) -> None:
        self.size, self.ends = size, [1]
        self.keys, self.shorter = np.array([-1], np.int64), np.zeros(1, np.int32)
        self.log_probs, self.backoffs = np.zeros((2, 1), np.float32)

    def _extended(self, grams: NDArray[Any], words: NDArray[Any]) -> NDArray[np.int64]:
        """The number of each n-gram with a word added, or -1."""
        keys = grams.astype(np.int64) * self.size + words
        found = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where((self.keys[found] == keys) & (grams >= 0), found, -1)

    def numbers(self, grams: NDArray[Any]) -> NDArray[np.int64]:
        """The number of each row of words, or -1."""
        found = np.zeros(len(grams), np.int64)
        for words in grams.T:
            found = self._extended(found, words)
        return found

    def add(self, parents: NDArray[np.int64], table: Table) -> None:
        """Add the next length. `parents` are the numbers of its n-grams without their last word."""
        keys = parents * self.size + table.grams[:, -1]
        order = np.argsort(keys)
        states, words = parents[order], table.grams[order, -1]
        shorter, backed_off = np.zeros(len(keys), np.int32), np.zeros(len(keys))
        while (left := np.flatnonzero((shorter == 0) & (states > 0))).size:
            backed_off[left] += self.backoffs[states[left]]
            states[left] = self.shorter[states[left]]
            shorter[left] = np.maximum(self._extended(states[left], words[left]), 0)
        given = table.log_probs[order]
        log_probs = np.where(np.isnan(given), backed_off + self.log_probs[shorter], given)
        self.keys, self.shorter = (
            np.append(self.keys, keys[order]),
            np.append(self.shorter, shorter),
        )
        self.log_probs = np.append(self.log_probs, log_probs.astype(np.float32))
        self.backoffs = np.append(self.backoffs, table.backoffs[order].astype(np.float32))
        self.ends.append(len(self.keys))

    def finish(self) -> dict[str, NDArray[Any]]:
        """The arrays of an `NGramModel`."""
        # An n-gram that nothing extends, and whose back-off is free, predicts as its suffix does.
        matters = self.backoffs != 0
        matters[self.keys[1:] // self.size] = True
        states = np.arange(len(self.keys), dtype=np.int32)
        for these in map(slice, self.ends, self.ends[1:]):
            states[these] = np.where(matters[these], states[these], states[self.shorter[these]])
        arrays = {
            name: getattr(self, name) for name in ("keys", "log_probs", "backoffs", "shorter")
        }
        return arrays | {"states": states, "ends": np.array(self.ends, np.int64)}
