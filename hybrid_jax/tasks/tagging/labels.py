"""Between the labels in users' files and the numbers that a model predicts."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hybrid_jax import schemes
from hybrid_jax.data.npz import UNLABELLED
from hybrid_jax.errors import UserError, choices
from hybrid_jax.schemes import Scheme, TagSet
from hybrid_jax.spellings import (
    OUTSIDE,
    STANDARD,
    Spelling,
    composed,
    is_outside,
    is_tag,
    marks_spans,
    spelling_of,
    split_tag,
)
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.splits import Sources

logger = logging.getLogger(__name__)

MAX_LABELS = 4096
Costs = Mapping[str, Mapping[str, float]]


class LabelledData(Sources):
    """Where the data is, and how to read its labels."""

    scheme: Literal["auto", "none", Scheme] = Field(
        "auto",
        description="How the files' labels mark spans. auto recognises it from the labels, and "
        "none is for labels that do not mark spans.",
    )
    unknown_label: str | None = Field(
        None,
        description="A label that marks a token as unlabelled. Training sums over all the labels "
        "that such a token could have.",
    )
    label_names: tuple[str, ...] | dict[int, str] = Field(
        (), description="The names of labels that are integers: a list from 0, or {number: name}."
    )

    def given(self, labels: Iterable[Any], place: Callable[[int], str]) -> list[str | None]:
        """Labels from an array or from Python, by name. None and -100 are unknown ones."""
        hidden = None, self.unknown_label, UNLABELLED
        texts = (label if label is None else str(label) for label in labels)
        return self.named([None if text in hidden else text for text in texts], place)

    def named(self, labels: Sequence[str | None], place: Callable[[int], str]) -> list[str | None]:
        """The labels, each number replaced by its name. `place` says where an item came from."""
        given = self.label_names
        if not given:
            return list(labels)
        pairs = dict(given if isinstance(given, dict) else enumerate(given))
        names = {name: name for name in pairs.values()} | {str(k): x for k, x in pairs.items()}
        for item, label in enumerate(labels):
            if label is not None and label not in names:
                raise UserError(f"{place(item)}: data.label_names has no name for {label!r}.")
        named = (None if label is None else names[label] for label in labels)
        return [None if name == self.unknown_label else name for name in named]


def _complete(examples: Sequence[Example]) -> list[list[str]]:
    """The sentences with no unknown label; if there are none, all, with O for the unknown."""
    known = [example for example in examples if None not in example.labels] or examples
    return [[label or OUTSIDE for label in example.labels] for example in known]


def _distinct(examples: Sequence[Example]) -> set[str]:
    return {label for example in examples for label in example.labels if label is not None}


def _first(examples: Sequence[Example], labels: set[str]) -> str:
    """The place and the text of the first of these labels, to begin a message with."""
    example = next(example for example in examples if labels.intersection(example.labels))
    item = next(i for i, label in enumerate(example.labels) if label in labels)
    return f"{example.place(item)}: {example.labels[item]!r}"


def _types(labels: Iterable[str]) -> set[str]:
    return {parts[1] for parts in map(split_tag, labels) if parts}


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + ", ..." * (len(names) > 12)


def _merged(names: Iterable[str]) -> list[str]:
    """The names in order, with one of any that differ only in how their accents are encoded."""
    return sorted({composed(name): name for name in sorted(names)}.values())


def find_scheme(
    examples: Sequence[Example], wanted: Scheme | Literal["auto", "none"]
) -> Scheme | None:
    """The scheme of some training data, or None if its labels do not mark spans."""
    labels = _distinct(examples)
    if not labels:
        raise UserError(f"{examples[0].source} has no known label.")
    if len(labels) > MAX_LABELS:
        raise UserError(
            f"{examples[0].source} has {len(labels):,} distinct labels, and the limit is "
            f"{MAX_LABELS:,}. Check which column holds the label."
        )
    if wanted == "none" or (wanted == "auto" and not marks_spans(labels)):
        return None
    spelling = spelling_of(labels)
    if strangers := {x for x in labels if not is_tag(x) or spelling.write(x) != x}:
        raise UserError(
            f"{_first(examples, strangers)} is not a span tag like {spelling.outside} or "
            f"{spelling.tag('B', 'X')}. Mend it, name it in data.unknown_label, or set "
            "data.scheme=none for plain labels."
        )
    if all(map(is_outside, labels)):
        return None
    if wanted != "auto":
        return wanted
    scheme = schemes.recognise(_complete(examples))
    whole = [example for example in examples if None not in example.labels]
    if schemes.too_broken(sentences := _complete(whole), scheme):
        first = next(i for i, x in enumerate(sentences) if schemes.count_violations([x], scheme))
        raise UserError(
            f"{whole[first].place()}: the labels look like span tags, but many break even the "
            f"nearest scheme, {scheme.upper()}. Set data.scheme=none if they are plain labels, or "
            f"data.scheme={scheme} if they are tags."
        )
    return scheme


@dataclass(frozen=True)
class Labels:
    """A model's tags, the scheme and spelling of the user's files, and the longest span in them.

    The model's own tags always have the standard spelling, as in B-PER.
    """

    tags: TagSet
    scheme: Scheme | None
    longest_span: int
    spelling: Spelling = STANDARD

    @classmethod
    def of(
        cls,
        examples: Sequence[Example],
        scheme: Scheme | None,
        span_tags: Callable[[list[str]], TagSet],
    ) -> "Labels":
        """The labels of training data. `span_tags` gives a head's tags for the types of span."""
        names = _distinct(examples)
        if scheme is None:
            return cls(TagSet(_merged(names)), None, 0)
        types = _merged(_types(names))
        tags = span_tags(types)
        if not any(map(is_outside, names)):
            tags = tags.without_outside()
        if len(tags) > MAX_LABELS:
            raise UserError(
                f"{examples[0].source} has {len(types):,} types of span, for which the model needs "
                f"{len(tags):,} labels, and the limit is {MAX_LABELS:,}. With head.scheme=iob2 a "
                "type needs two labels, and with data.scheme=none only those that the file has."
            )
        spans = (span for example in examples for span in schemes.spans_of(example.labels))
        return cls(tags, scheme, max(end - start for start, end, _ in spans), spelling_of(names))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Labels":
        tags = TagSet(stored["tags"], stored["model_scheme"], stored.get("outside", True))
        spelling = Spelling(**stored.get("spelling", {}))
        return cls(tags, stored["file_scheme"], stored["longest_span"], spelling)

    def to_json(self) -> dict[str, Any]:
        return {
            "tags": self.tags.labels,
            "model_scheme": self.tags.scheme,
            "outside": self.tags.outside,
            "file_scheme": self.scheme,
            "spelling": self.spelling._asdict(),
            "longest_span": self.longest_span,
        }

    def continuing(self, earlier: "Labels") -> "Labels":
        """These labels of new data, with an earlier model's tags if those cover them."""
        old, new = earlier.tags, self.tags
        # A segment head's tags have O twice, and a chain's have it once.
        same_kind = (old.scheme, old.labels.count(OUTSIDE) > 1) == (
            new.scheme,
            new.labels.count(OUTSIDE) > 1,
        )
        if not (same_kind and set(old.labels) >= set(new.labels) and old.outside >= new.outside):
            return self
        return replace(self, tags=old, longest_span=max(self.longest_span, earlier.longest_span))

    def summary(self) -> str:
        """A sentence about the labels, for the log."""
        if self.scheme is None:
            text = f"{len(self.tags)} plain labels, which mark no spans: {_some(self.names)}."
            if all(map(str.isdecimal, self.names)):
                return f"{text} If they stand for span tags, name them in data.label_names."
            return text
        types = self.tags.span_types
        return (
            f"The labels mark spans in {self.scheme.upper()}, of {len(types)} "
            f"type{'s' * (len(types) > 1)}: {_some(types)}. The model has {len(self.tags)} tags, "
            f"in {str(self.tags.scheme).upper()}."
        )

    def has(self, name: str) -> bool:
        """Whether a config's name for a label is one of these, whichever way it is spelled."""
        return self._written(self._read([name]))[0] in self.names

    def span_limit(self, positions: int) -> int:
        """The longest span that the span decoders consider, in sequences of this length."""
        return min(max(2 * self.longest_span, 16), positions)

    @cached_property
    def names(self) -> list[str]:
        """Each of the model's labels as the user writes it. Several may share a name."""
        return self._written(self.tags.spelled_in(self.scheme))

    @cached_property
    def same_name(self) -> NDArray[np.float32]:
        """[labels, labels]: 1 where the user's files do not tell two labels apart."""
        _, names = np.unique(self.names, return_inverse=True)
        return (names[:, None] == names).astype(np.float32)

    @cached_property
    def _kinds(self) -> dict[str, str]:
        """The types of span, or else the plain labels, under their own and their composed forms."""
        kinds = self.tags.span_types if self.scheme else self.tags.labels
        return {composed(kind): kind for kind in kinds} | {kind: kind for kind in kinds}

    def _kind(self, text: str) -> str:
        return self._kinds.get(text) or self._kinds.get(composed(text), text)

    def _standard(self, label: str) -> str:
        """A user's label in the standard spelling, with its accents encoded as in training."""
        if self.scheme is None:
            return self._kind(label)
        if parts := split_tag(label):
            return STANDARD.tag(parts[0], self._kind(parts[1]))
        return STANDARD.write(label)

    def _read(self, labels: Sequence[str | None]) -> list[Any]:
        standard = {label: label and self._standard(label) for label in set(labels)}
        return [standard[label] for label in labels]

    def _written(self, tags: list[str]) -> list[str]:
        return tags if self.spelling == STANDARD else list(map(self.spelling.write, tags))

    def as_trained(self, examples: Sequence[Example]) -> Sequence[Example]:
        """Gold examples with their labels written as the model writes them, to be compared."""
        names = list(_distinct(examples))
        written = self._written(self._read(names))
        if written == names:
            return examples
        table: dict[str | None, str] = dict(zip(names, written, strict=True))
        return [x._replace(labels=list(map(table.get, x.labels))) for x in examples]

    def scheme_of(self, examples: Sequence[Example], name: str) -> Scheme | None:
        """The scheme of some gold data. Tags that break it are counted in the log.

        Data whose labels have nothing in common with the model's is refused.
        """
        labels = _distinct(examples)
        if not labels:
            raise UserError(f"{examples[0].source} has no known label to score against.")
        if self.scheme and not any(map(is_tag, labels)):
            raise UserError(
                f"{examples[0].place()}: no label here is a span tag, as the model's are. "
                "Check which column holds the label (data.label_column)."
            )
        kinds = _types(labels) if self.scheme else labels
        if kinds and not any(self._kind(kind) in self._kinds for kind in kinds):
            known = ", ".join(list(dict.fromkeys(self.names))[:8])
            raise UserError(
                f"{_first(examples, {x for x in labels if not is_outside(x)} or labels)} is not "
                f"one of the model's labels ({known}, ...), and the {name} data shares no "
                f"{'type of span' if self.scheme else 'label'} with the training data. Rename its "
                "labels, or check which column holds them (data.label_column)."
            )
        if self.scheme is None:
            return None
        sentences = _complete(examples)
        scheme = schemes.recognise(sentences, prefer=self.scheme)
        whole = any(None not in example.labels for example in examples)
        if whole and (broken := schemes.count_violations(sentences, scheme)):
            message = "%s: %d gold tags break %s; they are read as conlleval reads them."
            logger.warning(message, name, broken, scheme.upper())
        return scheme

    def allowed(self, example: Example) -> NDArray[np.bool_]:
        """[items, labels]: what the example's known labels leave open."""
        labels = self._read(example.labels)
        try:
            return self.tags.compatible(labels, self.scheme)
        except KeyError as error:
            item = labels.index(error.args[0])
            label = str(example.labels[item])
            raise UserError(
                f"{example.place(item)}: the model has no label {label!r}. "
                f"{choices(label, dict.fromkeys(self.names))}"
            ) from None

    def allowed_table(
        self, examples: Sequence[Example]
    ) -> Callable[[NDArray[np.int32]], NDArray[np.bool_]]:
        """A function from item numbers, counted through the examples, to their allowed labels."""
        bits = np.concatenate([np.packbits(self.allowed(example), 1) for example in examples])
        return lambda items: np.unpackbits(bits[items], -1, len(self.tags)).view(bool)

    def certain(self, example: Example) -> NDArray[np.intp]:
        """Each item's label, or -1 where more than one is left open."""
        if None not in example.labels:
            return np.array(self.encode(example), np.intp)
        allowed = self.allowed(example)
        return np.where(allowed.sum(1) == 1, allowed.argmax(1), -1)

    def encode(self, example: Example) -> list[int]:
        """The numbers of labels that are all known."""
        labels = self._read(example.labels)
        if self.tags.scheme and all(map(is_tag, set(labels))):
            labels = schemes.convert(labels, self.tags.scheme)
        if not self.tags.index.keys() >= set(labels):
            self.allowed(example)  # raises, naming the label and its line
        return [self.tags.index[label] for label in labels]

    def decode(self, numbers: Sequence[int], scheme: Scheme | None = None) -> list[str]:
        """Predicted labels in the scheme of the training files, or in another."""
        scheme = scheme or self.scheme
        needs_context = scheme == "iob1" or self.tags.scheme not in ("bioes", scheme)
        if self.scheme is None or (scheme == self.scheme and not needs_context):
            return [self.names[number] for number in numbers]
        tags = [self.tags.labels[number] for number in numbers]
        return self._written(schemes.convert(tags, scheme or "iob2"))

    def by_name(self, values: Mapping[str, float], key: str, default: Any) -> NDArray[np.float32]:
        """A value for each label, from the user's values for some of the names."""
        values = {self._name(name, key): value for name, value in values.items()}
        defaults = np.broadcast_to(default, len(self.names))
        return np.array(
            [values.get(*pair) for pair in zip(self.names, defaults, strict=True)], np.float32
        )

    def cost_matrix(self, costs: Costs, key: str) -> NDArray[np.float32]:
        """[predicted, true]: 0 for the right name and 1 for a wrong one, except as `costs` says."""
        costs = {self._name(name, key): row for name, row in costs.items()}
        rows = zip(self.names, 1 - self.same_name, strict=True)
        return np.stack(
            [self.by_name(costs.get(name, {}), f"{key}.{name}", row) for name, row in rows]
        )

    def _name(self, name: str, key: str) -> str:
        """The one of `names` that a config means, whichever way it spells that."""
        (found,) = self._written(self._read([name]))
        if found not in self.names:
            raise UserError(
                f"{key}: unknown label {name!r}. {choices(name, dict.fromkeys(self.names))}"
            )
        return found
