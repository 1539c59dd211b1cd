"""The shapes, prefixes and suffixes of words, numbered for an embedding."""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.tasks.tagging.inputs.sparse import reader

_LEAST_COUNT = 2  # what training has only once teaches the unknown entry


class Affixes:
    """`known` has the values of each kind, such as suffix3. Each kind also has an unknown entry."""

    def __init__(self, known: dict[str, list[str]]) -> None:
        self.known, self.size, self._kinds = known, 0, []
        for kind, values in known.items():
            numbers = dict(zip(values, itertools.count(self.size + 1)))
            self._kinds.append((reader(kind), numbers, self.size))
            self.size += 1 + len(values)

    @classmethod
    def fit(cls, words: Sequence[str], longest: int) -> "Affixes":
        """Those of some running text, of up to `longest` characters."""
        ends = (f"{end}{n + 1}" for end in ("prefix", "suffix") for n in range(longest))
        known, counts = {}, Counter(words)
        for kind in ("shape", *ends):
            read, values = reader(kind), Counter[str]()
            for word, count in counts.items():
                values[read((word,))] += count
            known[kind] = sorted(x for x, count in values.items() if count >= _LEAST_COUNT)
        return cls(known)

    def __call__(self, words: Sequence[str]) -> NDArray[np.int32]:
        """[words, kinds]: each word's entries."""
        columns = [
            [numbers.get(read((word,)), unknown) for word in words]
            for read, numbers, unknown in self._kinds
        ]
        return np.array(columns, np.int32).T
