"""What a search leaves: a graph of words, which gives k-best lists, confidences and MBR."""

import heapq
import math
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hybrid_jax.errors import UserError
from hybrid_jax.mbr.candidates import choose, word_error

_RIVALS = 64  # the best sentences, among which probability is shared and MBR chooses


class Word(NamedTuple):
    """A word, its frames from `start` up to `end`, and the probability that it is right."""

    text: str
    start: int
    end: int
    confidence: float


class Hypothesis(NamedTuple):
    """A sentence, the score of its best alignment, and its probability among the best sentences."""

    words: list[Word]
    score: float
    probability: float

    @property
    def text(self) -> str:
        """The words, with spaces between them."""
        return " ".join(word.text for word in self.words)


class Link(NamedTuple):
    """A word between two nodes of a lattice. The link that ends a sentence has no `text`."""

    source: int
    target: int
    text: str
    start: int
    end: int
    acoustic: float  # the score of its frames, and of any pause before them
    language: float  # its log-probability under the language model, in nats


class Weights(NamedTuple):
    """How much the language model counts, and what each word costs."""

    weight: float
    word_penalty: float

    @property
    def temperature(self) -> float:
        """A language model that counts more than once means that the acoustic scores are too sure
        of themselves. So scores are divided by this before they are taken as log-probabilities.
        """
        return max(self.weight, 1.0)

    def score(self, link: Link) -> float:
        """A link's part of a sentence's score."""
        return link.acoustic + self.weight * link.language - self.word_penalty * bool(link.text)


class Lattice:
    """The sentences that a `WordSearch` kept for one recording.

    They are the paths of `links` from node 0 to the last link's target. Links are in order of time.

    Args:
        links: The words that the search kept, each between two nodes.
        weights: The language model's weight and the word penalty, by which paths are scored.

    >>> search = hj.ctc_search(["", " ", "a", "b"])
    >>> lattice = search(np.log([[0.1, 0.1, 0.5, 0.3]]))
    >>> [(x.text, round(x.probability, 2)) for x in lattice.top_k(2)]
    [('a', 0.56), ('b', 0.33)]
    """

    def __init__(self, links: list[Link], weights: Weights) -> None:
        self.weights, self.links, useful = weights, list[Link](), {links[-1].target}
        for link in reversed(links):
            if link.target in useful:
                useful.add(link.source)
                self.links.append(link)
        self.links.reverse()

    def best(self) -> Hypothesis:
        """The sentence of the highest score."""
        return self._rivals[0]

    def top_k(self, k: int) -> list[Hypothesis]:
        """Up to `k` different sentences, best first. Probabilities sum to 1 over max(k, 64)."""
        if k < 1:
            raise UserError(f"k is {k}, and must be at least 1.")
        return self._rivals[:k] if k <= _RIVALS else self._hypotheses(k)

    def mbr(self) -> Hypothesis:
        """Of the 64 best sentences, the one with the fewest expected word errors."""
        sentences = [[word.text for word in x.words] for x in self._rivals]
        chances = [x.probability for x in self._rivals]
        return self._rivals[choose(sentences, word_error, chances).index]

    def confidence(self, word: str, start: int, end: int) -> float:
        """A word's highest probability at any of some frames (Wessel et al. 2001)."""
        chances = (self._chances.get((word, frame), 0.0) for frame in range(start, end))
        return min(max(chances, default=0.0), 1.0)

    def path(self, weights: Weights | None = None) -> list[Link]:
        """The links of the best sentence's words, under the search's weights or under others."""
        score, scores, last = (weights or self.weights).score, {0: 0.0}, {}
        for link in self.links:
            total = scores[link.source] + score(link)
            if link.target not in scores or total > scores[link.target]:
                scores[link.target], last[link.target] = total, link
        path = [last[self.links[-1].target]]
        while path[-1].source:
            path.append(last[path[-1].source])
        return path[:0:-1]

    @cached_property
    def _rivals(self) -> list[Hypothesis]:
        return self._hypotheses(_RIVALS)

    def _hypotheses(self, k: int) -> list[Hypothesis]:
        """Each node keeps the best path of each of its k best beginnings of a sentence."""
        numbers: dict[tuple[int, str], int] = {}  # of beginnings, by the shorter one and a word
        paths: defaultdict[int, dict[int, tuple]] = defaultdict(dict, {0: {-1: (0.0,)}})
        kept: dict[int, list[tuple[int, tuple]]] = {}

        def best_at(node: int) -> list[tuple[int, tuple]]:
            if node not in kept:
                kept[node] = heapq.nlargest(k, paths.pop(node).items(), lambda x: x[1][0])
            return kept[node]

        for link in self.links:
            score, known = self.weights.score(link), paths[link.target]
            for beginning, path in best_at(link.source):
                longer = numbers.setdefault((beginning, link.text), len(numbers))
                if longer not in known or path[0] + score > known[longer][0]:
                    known[longer] = path[0] + score, link, path
        found = [path for _, path in best_at(self.links[-1].target)]
        chances = np.exp((np.array([x[0] for x in found]) - found[0][0]) / self.weights.temperature)
        return [
            Hypothesis(self._words(path), path[0], chance)
            for path, chance in zip(found, (chances / chances.sum()).tolist(), strict=True)
        ]

    def _words(self, path: tuple) -> list[Word]:
        """A path is its score, its last link and the path before that, or a score alone."""
        words = []
        while path[1:]:
            _, link, path = path
            if link.text:
                timed = link.text, link.start, link.end
                words.append(Word(*timed, self.confidence(*timed)))
        return words[::-1]

    @cached_property
    def _chances(self) -> dict[tuple[str, int], float]:
        """The probability of each word at each frame, by forward-backward."""
        scores = [self.weights.score(link) / self.weights.temperature for link in self.links]
        last = self.links[-1].target
        before = defaultdict(lambda: -math.inf, {0: 0.0})
        after = defaultdict(lambda: -math.inf, {last: 0.0})
        for link, score in zip(self.links, scores, strict=True):
            before[link.target] = np.logaddexp(before[link.target], before[link.source] + score)
        chances: defaultdict[tuple[str, int], float] = defaultdict(float)
        for link, score in zip(self.links[::-1], scores[::-1], strict=True):
            onwards = score + after[link.target]
            after[link.source] = np.logaddexp(after[link.source], onwards)
            chance = math.exp(before[link.source] + onwards - before[last])
            for frame in range(link.start, link.end):
                chances[link.text, frame] += chance
        return chances
