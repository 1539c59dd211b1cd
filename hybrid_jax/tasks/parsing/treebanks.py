"""Reading and checking trees. A word's label is its head and relation; None is an unknown one."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple, Self

from hybrid_jax.data.blocks import NOT_GIVEN, Block
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example

Arc = tuple[int | None, str | None]

MAX_WORDS = 1000  # in a sentence, each pair of whose words has a score for every relation
MAX_RELATIONS = 512
_ROOT, _UNSPECIFIED = "root", "dep"  # Universal Dependencies' names, for data that gives none


def check_numbers(block: Block) -> None:
    """Refuse a sentence of CoNLL-U whose words are not numbered as its heads assume."""
    for word, number in enumerate(block.column("id")):
        if number.lstrip("0") != str(word + 1):
            raise UserError(
                f"{block.place(word)}: this is word {word + 1} of its sentence, but its ID is "
                f"{number[:20]}. Words count from 1, and a blank line ends each sentence."
            )


def arcs_in(block: Block) -> list[Arc]:
    """The HEAD and DEPREL of each word."""
    arcs: list[Arc] = []
    for word, cells in enumerate(zip(block.column("head"), block.column("deprel"), strict=True)):
        head, relation = (None if x.strip() in (NOT_GIVEN, "") else x.strip() for x in cells)
        digits = (head or "0").removeprefix("-")
        if not (digits.isdecimal() and len(digits) < 10):
            raise UserError(f"{block.place(word)}: HEAD is {cells[0][:20]!r}, not a word's number.")
        arcs.append((None if head is None else int(head), relation))
    return arcs


def given_arcs(labels: Any, example: Example) -> list[Arc]:
    """Arcs from Python: for each word a pair of a head and a relation, a head alone, or None."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        labels = []
    arcs: list[Arc] = []
    for label in labels:
        pair = label if isinstance(label, tuple | list) and len(label) == 2 else (label, None)
        head, relation = pair
        named = isinstance(relation, str) and relation.split() == [relation]
        if not (isinstance(head, Integral | None) and (relation is None or named)):
            raise UserError(
                f"{example.place()}: {label!r} is not a pair of a head's number and a relation's "
                "name, such as (2, 'nsubj')."
            )
        arcs.append((None if head is None else int(head), None if relation == "_" else relation))
    if len(arcs) != len(example.inputs):
        raise UserError(f"{example.place()}: give a (head, relation) pair for each of its words.")
    return arcs


def checked(example: Example, *, single_root: bool) -> Example:
    """The example, if it is within the limit and the heads that it gives are part of a tree."""
    heads, length = [head for head, _ in example.labels], len(example.inputs)
    if length > MAX_WORDS:
        raise UserError(
            f"{example.place()}: a sentence of {length:,} words, and the parser takes up to "
            f"{MAX_WORDS:,}. Check that the text is split into sentences."
        )
    for word, head in enumerate(heads):
        if head is not None and not 0 <= head <= length:
            raise UserError(
                f"{example.place(word)}: the head of word {word + 1} is {head}, which is out of "
                f"range in a sentence of {length} words."
            )
    if words := cycle(heads):
        path = " -> ".join(map(str, [*words, words[0]]))
        raise UserError(f"{example.place(words[0] - 1)}: the heads form a cycle, {path}.")
    roots = [word for word, head in enumerate(heads) if head == 0]
    if single_root and roots[1:]:
        raise UserError(
            f"{example.place(roots[1])}: words {roots[0] + 1} and {roots[1] + 1} both have head 0. "
            "If a sentence may have several roots, train with head.single_root=false."
        )
    return example


def cycle(heads: Sequence[int | None]) -> list[int]:
    """The numbers of some words that each have the next as their head, if there are any such."""
    reached_from = [0] * (len(heads) + 1)
    for first in range(1, len(heads) + 1):
        path: list[int] = []
        word: int | None = first
        while word and not reached_from[word]:
            reached_from[word] = first
            path.append(word)
            word = heads[word - 1]
        if word and reached_from[word] == first:
            return path[path.index(word) :]
    return []


class Relations(NamedTuple):
    """The relations that an arc from the root may have, and those that any other arc may."""

    of_root: list[str]
    of_words: list[str]

    @classmethod
    def seen_in(cls, examples: Sequence[Example]) -> Self:
        """As the training data uses them."""
        arcs = {arc for example in examples for arc in example.labels}
        if all(head is None for head, _ in arcs):
            raise UserError(f"{examples[0].source} gives no word's head, so there are no trees.")
        of_root = {name for head, name in arcs if head == 0 or (head is None and name == _ROOT)}
        of_words = {name for head, name in arcs if head or (head is None and name not in of_root)}
        self = cls(sorted(of_root - {None}) or [_ROOT], sorted(of_words - {None}) or [_UNSPECIFIED])
        if len(self.names) > MAX_RELATIONS:
            raise UserError(
                f"{examples[0].source} has {len(self.names):,} distinct relations, and the limit "
                f"is {MAX_RELATIONS}. Check that the eighth column is DEPREL."
            )
        return self

    @property
    def names(self) -> list[str]:
        """All of them, in the order in which they are numbered."""
        return sorted({*self.of_root, *self.of_words})

    def joined(self, other: "Relations") -> "Relations":
        """What either allows."""
        return Relations(*(sorted({*x, *y}) for x, y in zip(self, other, strict=True)))
