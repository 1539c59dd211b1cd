"""Tag schemes: how spans are spelled as one tag per token, and which tags may follow which."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hybrid_jax.spellings import OUTSIDE, STANDARD, is_outside, is_tag, marks_spans, split_tag

if TYPE_CHECKING:
    from hybrid_jax.structures.chain import Chain

Scheme = Literal["iob1", "iob2", "ioe2", "bioes", "bilou", "bmes"]
LabelList = Iterable[str] | Mapping[int, str] | Mapping[str, str] | Mapping[str, int]

# The prefix of a span's only token, and of the first, middle and last tokens of a longer one.
# IOB1 also writes B at the start of a span that touches an earlier one of its type.
_PREFIXES: dict[Scheme, str] = {
    "iob2": "BBII",
    "iob1": "IIII",
    "bioes": "SBIE",
    "bilou": "UBIL",
    "bmes": "SBME",
    "ioe2": "EIIE",
}
_OPENING, _CLOSING = "BSU", "ELSU"
_GOING_ON, _CONTINUING = "BIM", "IMEL"
# The share of tags that may break a scheme before it is in doubt. Bare letters such as B and E are
# common as plain labels, so they get little benefit of that doubt.
_TOLERATED_WITH_TYPES, _TOLERATED_BARE = 0.25, 0.01


class Span(NamedTuple):
    """Tokens start..end - 1."""

    start: int
    end: int
    type: str


def spans_of(tags: Sequence[str | None]) -> list[Span]:
    """The spans in tags of any scheme and spelling, as conlleval reads them.

    A stray I- tag opens a span. An unknown tag (None) is outside every span.

    >>> spans_of(["I-NP", "I-NP", "O", "B-VP"])
    [Span(start=0, end=2, type='NP'), Span(start=3, end=4, type='VP')]
    """
    spans, start, kind, closed = [], 0, None, True
    for position, parts in enumerate(map(split_tag, [*tags, None])):
        if closed or parts is None or parts[0] in _OPENING or parts[1] != kind:
            if kind is not None:
                spans.append(Span(start, position, kind))
            start, kind = position, parts[1] if parts else None
        closed = parts is None or parts[0] in _CLOSING
    return spans


def spell(spans: Iterable[Span], length: int, scheme: Scheme) -> list[str]:
    """Ordered spans as tags.

    >>> spell([Span(0, 2, "NP"), Span(3, 4, "VP")], 4, "bioes")
    ['B-NP', 'E-NP', 'O', 'S-VP']
    """
    tags, previous = [OUTSIDE] * length, None
    for start, end, kind in spans:
        only, first, middle, last = _spellings(scheme, kind)
        tags[start:end] = (
            [only] if end - start == 1 else [first, *[middle] * (end - start - 2), last]
        )
        if scheme == "iob1" and previous == (start, kind):
            tags[start] = STANDARD.tag("B", kind)
        previous = end, kind
    return tags


@lru_cache(maxsize=8192)
def _spellings(scheme: Scheme, kind: str) -> tuple[str, ...]:
    return tuple(STANDARD.tag(prefix, kind) for prefix in _PREFIXES[scheme])


def convert(tags: Sequence[str], scheme: Scheme) -> list[str]:
    """The same spans in another scheme."""
    return spell(spans_of(tags), len(tags), scheme)


def count_violations(sentences: Iterable[Sequence[str]], scheme: Scheme) -> int:
    """How many tags differ from the scheme's spelling of the spans that they mark."""
    return sum(
        a != b and STANDARD.write(a) != b
        for tags in sentences
        for a, b in zip(tags, convert(tags, scheme), strict=True)
    )


def too_broken(sentences: Sequence[Sequence[str]], scheme: Scheme) -> bool:
    """Whether so many labels break a scheme that they may only look like its tags."""
    inside = [parts for tags in sentences for parts in map(split_tag, tags) if parts]
    tolerated = _TOLERATED_WITH_TYPES if any(kind for _, kind in inside) else _TOLERATED_BARE
    return count_violations(sentences, scheme) > tolerated * len(inside)


def recognise(sentences: Sequence[Sequence[str]], prefer: Scheme | None = None) -> Scheme:
    """The scheme that the tags break least; among equals, `prefer` or else the commonest."""
    # Counting each distinct span spelling once keeps this to one pass over a large corpus.
    spelled: Counter[tuple[tuple[str, ...], bool]] = Counter()
    for tags in sentences:
        previous = None
        for start, end, kind in spans_of(tags):
            spelled[tuple(tags[start:end]), previous == (start, kind)] += 1
            previous = end, kind

    def violations(scheme: Scheme) -> int:
        return sum(
            count * count_violations([tags], "iob2" if scheme == "iob1" and touches else scheme)
            for (tags, touches), count in spelled.items()
        )

    return min(_PREFIXES, key=lambda scheme: (violations(scheme), scheme != prefer))


def _in_order(labels: LabelList) -> tuple[str, ...]:
    """Labels from a list, or from a dict between the labels and their numbers."""
    if not isinstance(labels, Mapping):
        return tuple(labels)
    by_label = all(isinstance(value, int | np.integer) for value in labels.values())
    pairs = zip(labels.values(), labels, strict=True) if by_label else labels.items()
    named = {str(number): str(label) for number, label in pairs}
    numbers = list(map(str, range(len(labels))))
    if named.keys() != set(numbers):
        raise ValueError(f"labels must be numbered from 0 to {len(labels) - 1}, each number once.")
    return tuple(named[number] for number in numbers)


def _scheme_of_labels(labels: Sequence[str]) -> Scheme:
    """The scheme with the fewest letters that has all those of the labels."""
    for label in labels:
        if not is_tag(label):
            raise ValueError(
                f"{label!r} is not a span tag, as other labels are. Name the scheme, and it "
                "counts as outside every span; or give scheme=None for plain labels."
            )
    parts = {parts for parts in map(split_tag, labels) if parts}
    letters = {letter for letter, _ in parts}
    if letters <= {"B", "I"}:
        return "iob2" if all(("B", kind) in parts for _, kind in parts) else "iob1"
    for scheme in sorted(_PREFIXES, key=lambda scheme: len(set(_PREFIXES[scheme]))):
        if letters <= set(_PREFIXES[scheme]):
            return scheme
    raise ValueError(f"No scheme has the letters {''.join(sorted(letters))}: name the scheme.")


@dataclass(frozen=True, init=False)
class TagSet:
    """A model's labels, and the tables that follow from their scheme.

    Args:
        labels: in the model's order, or a dict such as `id2label`. Tags may have any spelling.
        scheme: without one the labels are unrelated, and any may follow any.
        outside: whether a token may lie outside every span. It cannot if no label is for that.

    >>> TagSet.for_spans(["NP"], "iob2").allowed_pairs.astype(int)
    array([[1, 1, 0],
           [1, 1, 1],
           [1, 1, 1]])
    """

    labels: tuple[str, ...]  # a tuple is hashable, so `jit` takes the whole as a static argument
    scheme: Scheme | None
    outside: bool

    def __init__(
        self, labels: LabelList, scheme: Scheme | None = None, outside: bool = True
    ) -> None:
        if scheme is not None and scheme not in _PREFIXES:
            raise ValueError(f"scheme must be one of {list(_PREFIXES)} or None, not {scheme!r}.")
        object.__setattr__(self, "labels", _in_order(labels))
        object.__setattr__(self, "scheme", scheme)
        object.__setattr__(self, "outside", outside and None in self._parts)

    @classmethod
    def from_labels(
        cls, labels: LabelList, scheme: Scheme | Literal["auto"] | None = "auto"
    ) -> "TagSet":
        """The labels of any model, in its own order, with the scheme that their letters show.

        Args:
            labels: a list, or a dict such as a Hugging Face model's `id2label`.
            scheme: overrides the letters. A model that was trained on IOB1 needs "iob1" here if
                it has a B tag of every type, because IOB2 has the same labels.

        Returns:
            The tag set, which has no scheme if the labels do not mark spans.

        >>> TagSet.from_labels({1: "U_PER", 0: "O", 2: "B_PER", 3: "L_PER", 4: "I_PER"}).scheme
        'bilou'
        """
        labels = _in_order(labels)
        if scheme == "auto":
            return cls(labels, _scheme_of_labels(labels) if marks_spans(labels) else None)
        return cls(labels, scheme)

    @classmethod
    def for_spans(cls, types: Iterable[str], scheme: Scheme) -> "TagSet":
        """O, then every tag of each type."""
        spelled: Scheme = "iob2" if scheme == "iob1" else scheme
        tags = dict.fromkeys(tag for kind in types for tag in _spellings(spelled, kind))
        return cls((OUTSIDE, *tags), scheme)

    @classmethod
    def for_segments(cls, types: Iterable[str]) -> "TagSet":
        """IOB2 in a `SemiMarkov`'s order. Label 1, the inside of an O segment, is never used."""
        return cls((OUTSIDE, *cls.for_spans(types, "iob2").labels), "iob2")

    def without_outside(self) -> "TagSet":
        """The same tags for sequences that spans cover from end to end, as in word segmentation."""
        if self.labels[:2] == (OUTSIDE, OUTSIDE):  # a `SemiMarkov` has these two in any case
            return replace(self, outside=False)
        return TagSet((label for label in self.labels if not is_outside(label)), self.scheme)

    def chain(self, logits: ArrayLike, *, mask: ArrayLike | None = None) -> "Chain":
        """A token classifier's output as a chain that allows only what the scheme does.

        Args:
            logits: [..., positions, labels].
            mask: [..., positions], true or 1 at the positions to label, such as the first subword
                of each word. The scheme's constraints reach across the others.

        Returns:
            A chain on which every query and decoder works.

        >>> tags = TagSet.from_labels(["O", "B-X", "I-X"])
        >>> hj.argmax(tags.chain(jnp.array([[0.0, 1.0, 2.0], [0.0, 0.0, 1.0]])))
        Array([1, 2], dtype=int32)
        """
        # Imported here, because the structures import this module and `score` runs without JAX.
        import jax.numpy as jnp

        from hybrid_jax.structures.chain import Chain

        unary = jnp.asarray(logits)
        if unary.shape[-1:] != (len(self),):
            raise ValueError(f"logits has shape {unary.shape}, but there are {len(self)} labels.")
        dtype = unary.dtype if jnp.issubdtype(unary.dtype, jnp.floating) else float
        pairwise, start, end = (
            jnp.asarray(np.where(allowed, 0, -np.inf), dtype)
            for allowed in (self.allowed_pairs, self.allowed_start, self.allowed_end)
        )
        return Chain(unary, pairwise, start, end, None if mask is None else jnp.asarray(mask, bool))

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def index(self) -> dict[str, int]:
        """Each label's number."""
        return {label: number for number, label in reversed(list(enumerate(self.labels)))}

    @cached_property
    def _parts(self) -> list[tuple[str, str] | None]:
        return [split_tag(label) if self.scheme else None for label in self.labels]

    @cached_property
    def span_types(self) -> tuple[str, ...]:
        """The types of span, in order of appearance."""
        return tuple(dict.fromkeys(parts[1] for parts in self._parts if parts))

    @cached_property
    def types(self) -> NDArray[np.int32]:
        """Each label's place in `span_types`; -1 outside spans."""
        return np.array([self.span_types.index(p[1]) if p else -1 for p in self._parts], np.int32)

    def _has_prefix(self, prefixes: str) -> NDArray[np.bool_]:
        return np.array([parts is not None and parts[0] in prefixes for parts in self._parts])

    @cached_property
    def allowed_start(self) -> NDArray[np.bool_]:
        """The labels that need no particular label before them."""
        return ~self._has_prefix({"iob1": "B", "ioe2": ""}.get(str(self.scheme), _CONTINUING))

    @cached_property
    def allowed_end(self) -> NDArray[np.bool_]:
        """The labels that need no continuation."""
        return ~self._has_prefix("" if self.scheme in ("iob1", "iob2") else _GOING_ON)

    @cached_property
    def joins(self) -> NDArray[np.bool_]:
        """[from, to]: both tokens are in one span."""
        same = self.types[:, None] == self.types
        return same & self._has_prefix(_GOING_ON)[:, None] & self._has_prefix(_CONTINUING)

    @cached_property
    def allowed_pairs(self) -> NDArray[np.bool_]:
        """[from, to]: the scheme lets `to` follow `from`."""
        within = self.types[:, None] == self.types if self.scheme == "iob1" else self.joins
        return within | (self.allowed_end[:, None] & self.allowed_start)

    @cached_property
    def by_role(self) -> NDArray[np.int32]:
        """[1 + types, 2, 2, 2]: the number of a token's label, or -1 if there is none for it.

        The axes are the token's type (0 outside spans), whether the previous token has that type
        too, whether the token begins its span, and whether it ends it.
        """
        numbers = {parts: number for number, parts in reversed(list(enumerate(self._parts)))}
        table = np.full((1 + len(self.span_types), 2, 2, 2), numbers.get(None, -1), np.int32)
        for row, kind in zip(table[1:], self.span_types, strict=True):
            letters = _PREFIXES[self.scheme or "iob2"]
            only, first, middle, last = (numbers.get((letter, kind), -1) for letter in letters)
            row[:] = [middle, last], [first, only]
            if self.scheme == "iob1":
                row[1, 1] = numbers.get(("B", kind), first)
        return table

    def spelled_in(self, scheme: Scheme | None) -> list[str]:
        """Each label as a coarser scheme writes it. Where that needs context, the label itself."""
        if self.scheme != "bioes" or scheme is None:
            return list(self.labels)
        prefixes = dict(zip("SBIE", _PREFIXES["iob2" if scheme == "iob1" else scheme], strict=True))
        return [STANDARD.tag(prefixes[p[0]], p[1]) if p else OUTSIDE for p in self._parts]

    def compatible(self, tags: Sequence[str | None], scheme: Scheme | None) -> NDArray[np.bool_]:
        """[tokens, labels]: the labels that tags in `scheme` leave open. None is an unknown tag.

        Both are in the standard spelling. Raises KeyError for a tag that no label matches.
        """
        allowed = np.zeros((len(tags), len(self)), bool)
        known = [tag or OUTSIDE for tag in tags]
        for position, tag in enumerate(tags):
            if tag is None:
                allowed[position] = True
            elif self.scheme is None or not split_tag(tag):
                allowed[position, self.index[tag]] = True
        if self.scheme is None or scheme is None:
            return allowed
        for start, end, kind in spans_of(known):
            for position in range(start, end):
                # Next to an unknown tag, only the prefix says whether the span goes on.
                open_before = position > 0 and tags[position - 1] is None
                open_after = position + 1 < len(tags) and tags[position + 1] is None
                roles = [
                    role
                    for role, (first, last) in enumerate([(1, 1), (1, 0), (0, 0), (0, 1)])
                    if (open_before or first == (position == start))
                    and (open_after or last == (position == end - 1))
                ]
                prefixes = _PREFIXES[
                    "iob2" if (scheme, known[position][0]) == ("iob1", "B") else scheme
                ]
                for role in [r for r in roles if prefixes[r] == known[position][0]] or roles:
                    label = _spellings(self.scheme, kind)[role]
                    if label not in self.index:
                        raise KeyError(known[position])
                    allowed[position, self.index[label]] = True
            if scheme == "iob1" and start and tags[start - 1] is None and known[start][0] == "B":
                allowed[start - 1] = self.types == self.span_types.index(kind)  # why it is a B
        return allowed
