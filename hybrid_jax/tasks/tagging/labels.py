"""Between the labels in users' files and the numbers that a model predicts."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hybrid_jax import schemes
from hybrid_jax.data.metrics import marks_spans
from hybrid_jax.errors import UserError, choices
from hybrid_jax.schemes import OUTSIDE, Scheme, TagSet
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.splits import Sources

logger = logging.getLogger(__name__)

MAX_LABELS = 4096
Costs = Mapping[str, Mapping[str, float]]


class LabelledData(Sources):
    """Where the data is, and how to read its labels."""

    scheme: Literal["auto", "none", Scheme] = Field(
        "auto", description="The files' tag scheme; none is for labels that do not mark spans."
    )
    unknown_label: str | None = Field(None, description="A label that stands for any label.")


def _complete(examples: Sequence[Example]) -> list[list[str]]:
    """The sentences with no unknown label; if there are none, all, with O for the unknown."""
    known = [example for example in examples if None not in example.labels] or examples
    return [[label or OUTSIDE for label in example.labels] for example in known]


def find_scheme(
    examples: Sequence[Example], wanted: Scheme | Literal["auto", "none"]
) -> Scheme | None:
    """The scheme of some training data, or None if its labels do not mark spans."""
    labels = {label for example in examples for label in example.labels if label is not None}
    if not labels:
        raise UserError(f"{examples[0].source} has no known label.")
    if len(labels) > MAX_LABELS:
        raise UserError(
            f"{examples[0].source} has {len(labels):,} distinct labels, and the limit is "
            f"{MAX_LABELS:,}. Check which column holds the label."
        )
    if wanted == "none" or (wanted == "auto" and not marks_spans(labels)):
        return None
    if strangers := {label for label in labels - {OUTSIDE} if not schemes.split_tag(label)}:
        example = next(example for example in examples if strangers.intersection(example.labels))
        item = next(i for i, label in enumerate(example.labels) if label in strangers)
        raise UserError(
            f"{example.place(item)}: {example.labels[item]!r} is not a span tag like O or B-X. "
            "Mend it, name it in data.unknown_label, or set data.scheme=none for plain labels."
        )
    if labels == {OUTSIDE}:
        return None
    return schemes.recognise(_complete(examples)) if wanted == "auto" else wanted


@dataclass(frozen=True)
class Labels:
    """A model's tags, the scheme of the user's files, and the longest span seen in training."""

    tags: TagSet
    scheme: Scheme | None
    longest_span: int

    @classmethod
    def of(
        cls,
        examples: Sequence[Example],
        scheme: Scheme | None,
        span_tags: Callable[[list[str]], TagSet],
    ) -> "Labels":
        """The labels of training data. `span_tags` gives a head's tags for the types of span."""
        if scheme is None:
            names = {label for example in examples for label in example.labels if label is not None}
            return cls(TagSet(tuple(sorted(names))), None, 0)
        kinds = {
            (span.type, span.end - span.start)
            for example in examples
            for span in schemes.spans_of(example.labels)
        }
        tags = span_tags(sorted({kind for kind, _ in kinds}))
        return cls(tags, scheme, max(length for _, length in kinds))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Labels":
        tags = TagSet(tuple(stored["tags"]), stored["model_scheme"])
        return cls(tags, stored["file_scheme"], stored["longest_span"])

    def to_json(self) -> dict[str, Any]:
        return {
            "tags": self.tags.labels,
            "model_scheme": self.tags.scheme,
            "file_scheme": self.scheme,
            "longest_span": self.longest_span,
        }

    def span_limit(self, positions: int) -> int:
        """The longest span that the span decoders consider, in sequences of this length."""
        return min(max(2 * self.longest_span, 16), positions)

    @cached_property
    def names(self) -> list[str]:
        """Each of the model's labels as the user writes it. Several may share a name."""
        return self.tags.spelled_in(self.scheme)

    @cached_property
    def same_name(self) -> NDArray[np.float32]:
        """[labels, labels]: 1 where the user's files do not tell two labels apart."""
        names = np.array(self.names)
        return (names[:, None] == names).astype(np.float32)

    def scheme_of(self, examples: Sequence[Example], name: str) -> Scheme | None:
        """The scheme of some gold data. Tags that break it are counted in the log."""
        if self.scheme is None:
            return None
        sentences = _complete(examples)
        if not any(x == OUTSIDE or schemes.split_tag(x) for labels in sentences for x in labels):
            raise UserError(
                f"{examples[0].place()}: no label here is a span tag, as the model's are. "
                "Check which column holds the label."
            )
        scheme = schemes.recognise(sentences, prefer=self.scheme)
        if broken := schemes.count_violations(sentences, scheme):
            message = "%s: %d gold tags break %s; they are read as conlleval reads them."
            logger.warning(message, name, broken, scheme.upper())
        return scheme

    def allowed(self, example: Example) -> NDArray[np.bool_]:
        """[items, labels]: what the example's known labels leave open."""
        try:
            return self.tags.compatible(example.labels, self.scheme)
        except KeyError as error:
            (label,) = error.args
            raise UserError(
                f"{example.place(list(example.labels).index(label))}: the model has no label "
                f"{label!r}. {choices(label, dict.fromkeys(self.names))}"
            ) from None

    def allowed_table(self, examples: Sequence[Example]) -> Callable[[Any], NDArray[np.bool_]]:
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
        labels: Any = example.labels
        if self.tags.scheme and all(
            label == OUTSIDE or schemes.split_tag(label) for label in set(labels)
        ):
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
        return schemes.convert([self.tags.labels[number] for number in numbers], scheme or "iob2")

    def by_name(self, values: Mapping[str, float], key: str, default: Any) -> NDArray[np.float32]:
        """A value for each label, from the user's values for some of the names."""
        for name in values:
            self._check(name, key)
        defaults = np.broadcast_to(default, len(self.names))
        return np.array(
            [values.get(*pair) for pair in zip(self.names, defaults, strict=True)], np.float32
        )

    def cost_matrix(self, costs: Costs, key: str) -> NDArray[np.float32]:
        """[predicted, true]: 0 for the right name and 1 for a wrong one, except as `costs` says."""
        for name in costs:
            self._check(name, key)
        rows = zip(self.names, 1 - self.same_name, strict=True)
        return np.stack(
            [self.by_name(costs.get(name, {}), f"{key}.{name}", row) for name, row in rows]
        )

    def _check(self, name: str, key: str) -> None:
        if name not in self.names:
            raise UserError(
                f"{key}: unknown label {name!r}. {choices(name, dict.fromkeys(self.names))}"
            )
