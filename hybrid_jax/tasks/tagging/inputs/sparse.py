"""Sparse features of a window of words, for log-linear CRFs and HMMs."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import flax.linen as linen
import jax
import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, PositiveInt

from hybrid_jax import nn
from hybrid_jax.errors import UserError
from hybrid_jax.structures.logspace import log
from hybrid_jax.tasks.batching import Pack, Sizes
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.columns import Columns, by_column
from hybrid_jax.tasks.tagging.inputs.tokens import (
    COMPOSED,
    TextInputs,
    Token,
    numbered,
    with_composed_text,
)
from hybrid_jax.training.problem import Params
from hybrid_jax.training.sections import Section

Values = list[tuple[list[str], NDArray[np.intp]]]  # see `values`
Codes = NDArray[np.int64]  # of pairs of a feature and a label

MAX_PAIRS = 50_000_000  # with the optimiser's state, about 2 GB
_PART = re.compile(r"(word|lower|shape|(?:prefix|suffix|feature)\d+)\[([-+]?\d+)\]")

TEMPLATES = (
    "",
    *(f"lower[{offset}]" for offset in range(-2, 3)),
    "lower[-1] lower[0]",
    "lower[0] lower[1]",
    *(f"shape[{offset}]" for offset in range(-1, 2)),
    *(f"{end}{length}[0]" for end in ("prefix", "suffix") for length in (1, 2, 3)),
    "suffix2[-1]",
    "suffix2[1]",
)


def _checked(template: str) -> str:
    for part in template.split():
        if not _PART.fullmatch(part):
            raise ValueError(f"{part!r} is not like word[0], lower[-1], shape[1] or suffix3[0]")
    return template


Template = Annotated[str, AfterValidator(_checked)]


class Sparse(Section):
    """One weight for each pair of a feature and a label, with no network: a log-linear model."""

    kind: Literal["sparse"] = "sparse"
    templates: tuple[Template, ...] = Field(
        TEMPLATES,
        min_length=1,
        description="The templates that make each word's features. A template joins, with spaces, "
        "any of word, lower, shape, prefixN, suffixN and featureN (from 0), each at an [offset] "
        "from the word. The empty template is a bias.",
    )
    min_count: PositiveInt = Field(
        1,
        description="A template's values that occur fewer times than this in training are merged "
        "into one.",
    )
    all_pairs: bool = Field(
        False,
        description="Give a weight to every pair of a feature and a label, even one that the "
        "training data never shows.",
    )


def _shape(word: str) -> str:
    """Xx for Oslo and 9.9 for 3.14, in any script."""
    kinds = "".join(
        "X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else c for c in word
    )
    return re.sub(r"(.)\1+", r"\1", kinds)


def reader(name: str) -> Callable[[Token], str]:
    """The function that gives a token's value for a part of a template, such as suffix3."""
    kind = name.rstrip("0123456789")
    number = int(name.removeprefix(kind) or 0)
    return {
        "word": lambda token: token[0],
        "lower": lambda token: token[0].lower(),
        "shape": lambda token: _shape(token[0]),
        "prefix": lambda token: token[0].lower()[:number],
        "suffix": lambda token: token[0].lower()[max(len(token[0].lower()) - number, 0) :],
        "feature": lambda token: token[1 + number],
    }[kind]


def values(templates: Sequence[str], examples: Sequence[Example]) -> Values:
    """For each template its distinct values, and which one each token has."""
    tokens, kinds = numbered(token for example in examples for token in example.inputs)
    lengths = [len(example.inputs) for example in examples]
    owners, item = np.repeat(np.arange(len(lengths)), lengths), np.arange(len(kinds))
    read = functools.cache(lambda name: numbered(map(reader(name), tokens)))
    result = []
    for template in templates:
        joint, columns = np.zeros(len(kinds), np.intp), []
        first = item[:1]
        for name, offset in _PART.findall(template):
            texts, codes = read(name)
            there = np.clip(item + int(offset), 0, len(item) - 1)
            inside = (there == item + int(offset)) & (owners[there] == owners)
            column = np.where(inside, codes[kinds[there]], len(texts))
            columns.append((np.array([*texts, ""], object), column))  # "" is past either end
            _, first, joint = np.unique(joint * (len(texts) + 1) + column, True, True)
        parts = zip(*(texts[column[first]] for texts, column in columns), strict=True)
        result.append((list(map("\t".join, parts)) if columns else [""], joint))
    return result


def _frequent(found: Values, least: int) -> list[list[str]]:
    return [
        [x for x, count in zip(texts, np.bincount(which), strict=True) if count >= least]
        for texts, which in found
    ]


class SparseInputs(TextInputs):
    """Features are numbered template by template, each beginning with its unknown value."""

    scores_labels = True

    def __init__(self, config: Sparse, stored: dict[str, Any]) -> None:
        self.config, self.stored, self.columns = config, stored, stored["columns"]
        self._bounds = np.cumsum([0, *(1 + len(known) for known in stored["values"])])
        self._numbers = [
            {value: number for number, value in enumerate(known, first + 1)}
            for first, known in zip(self._bounds.tolist(), stored["values"], strict=False)
        ]
        self._labels = stored["labels"]
        # A weight's pair is coded as feature * labels + label, and the codes are sorted.
        if stored["pairs"] is None:
            self._pairs = np.arange(self._bounds[-1] * self._labels, dtype=np.int64)
        else:
            self._pairs = np.array(stored["pairs"], np.int64)
        self._firsts = np.searchsorted(self._pairs, np.arange(self._bounds[-1] + 1) * self._labels)

    @classmethod
    def fit(
        cls, config: Sparse, examples: Sequence[Example], labels: Columns, key: str = "embedding"
    ) -> "SparseInputs":
        """Number the features of training data. `key` names the config's section in messages."""
        columns = len(examples[0].inputs[0]) - 1
        for number in re.findall(r"feature(\d+)", " ".join(config.templates)):
            if int(number) >= columns:
                raise UserError(
                    f"{key}.templates: feature{number}, but data.feature_columns has {columns}."
                )
        found = values(config.templates, with_composed_text(examples))
        known, count = _frequent(found, config.min_count), len(labels.names)
        stored = {"columns": columns, "labels": count, "values": known, **COMPOSED}
        if config.all_pairs:
            if (size := sum(map(len, known)) * count) > MAX_PAIRS:
                raise UserError(
                    f"embedding.all_pairs: that is {size:,} weights, and the limit is "
                    f"{MAX_PAIRS:,}. Turn it off, or raise embedding.min_count."
                )
            return cls(config, stored | {"pairs": None})
        pairs = cls(config, stored | {"pairs": []})._pairs_in(found, examples, labels)
        return cls(config, stored | {"pairs": pairs.tolist()})

    def _pairs_in(self, found: Values, examples: Sequence[Example], labels: Columns) -> Codes:
        """The pairs of a feature and a label that occur in some examples."""
        features, count, pairs = self._numbered(found), np.int64(len(labels.names)), []
        for column, own, first in zip(
            labels, by_column(examples, len(labels)), labels.firsts, strict=True
        ):
            gold = np.concatenate(list(map(column.certain, own)))
            pairs.append(features[gold >= 0] * count + first + gold[gold >= 0, None])
        return np.unique(np.concatenate(pairs))

    def _recoded(self, earlier: "SparseInputs", old: Columns, new: Columns) -> Codes:
        """The code here of each weight of an earlier model, or -1 if its label is gone."""
        was, now = ([(c, tag) for c, x in enumerate(y.tags) for tag in x] for y in (old, new))
        places = {label: place for place, label in enumerate(now)}
        features, labels = np.divmod(earlier._pairs, earlier._labels)
        labels = np.array([places.get(label, -1) for label in was])[labels]
        templates = earlier._bounds.searchsorted(features, "right") - 1
        features += (self._bounds - earlier._bounds)[templates]
        return np.where(labels < 0, -1, features * len(now) + labels)

    def continued(self, old: Columns, new: Columns, examples: Sequence[Example]) -> "SparseInputs":
        """These features and pairs for further training, and after them those of its examples."""
        found = values(self.config.templates, self.as_seen(examples))
        both = zip(self.stored["values"], _frequent(found, self.config.min_count), strict=True)
        known = [list(dict.fromkeys(ours + theirs)) for ours, theirs in both]
        stored = self.stored | {"labels": len(new.names), "values": known}
        grown = SparseInputs(self.config, stored | {"pairs": []})
        kept = grown._recoded(self, old, new)
        pairs = np.union1d(kept[kept >= 0], grown._pairs_in(found, examples, new))
        return SparseInputs(self.config, stored | {"pairs": pairs.tolist()})

    def inherited(
        self, earlier: "SparseInputs", old: Columns, new: Columns, params: Params
    ) -> Params:
        """The parameters of the features that these have `continued`. New pairs start from 0."""
        codes, weights = self._recoded(earlier, old, new), np.zeros(len(self._pairs), np.float32)
        weights[self._pairs.searchsorted(codes[codes >= 0])] = params["weights"][codes >= 0]
        return {"weights": weights}

    def _numbered(self, found: Values) -> NDArray[np.int32]:
        columns = [
            np.array([numbers.get(text, unknown) for text in texts], np.int32)[which]
            for numbers, unknown, (texts, which) in zip(
                self._numbers, self._bounds.tolist(), found, strict=False
            )
        ]
        return np.stack(columns, 1)

    def module(self, dropout: float = 0.0) -> linen.Module:
        return nn.SparseScores(len(self._pairs), self._labels, dropout)

    def encode(
        self, examples: Sequence[Example], packs: list[Pack], sizes: Sizes
    ) -> Callable[[Pack], nn.SparseFeatures]:
        features = self._numbered(values(self.config.templates, self.as_seen(examples)))
        counts = np.diff(self._firsts)
        room = {}
        for pack in packs:
            listed = [np.unique(part) for part in features[pack.items]]
            needed = max(map(len, listed)), max(counts[x].sum() for x in listed)
            room[pack.shape] = [
                sizes.fit((name, pack.shape), max(size, 1), 64)
                for name, size in zip(("features", "pairs"), needed, strict=True)
            ]

        def of(pack: Pack) -> nn.SparseFeatures:
            here, (rows, pairs) = features[pack.items], room[pack.shape]
            # A cell that no weight fills lies past the table, and is dropped.
            weights = np.zeros((len(here), pairs), np.int32)
            cells = weights + rows * self._labels + np.arange(pairs, dtype=np.int32)
            for part, numbers in enumerate(here):
                listed, here[part] = np.unique(numbers, return_inverse=True)
                row = np.repeat(np.arange(len(listed)), counts[listed])
                offsets = self._firsts[listed] - (np.cumsum(counts[listed]) - counts[listed])
                weights[part, : len(row)] = chosen = np.arange(len(row)) + offsets[row]
                cells[part, : len(row)] = row * self._labels + self._pairs[chosen] % self._labels
            return nn.SparseFeatures(here, weights, cells, np.zeros((len(here), rows, 0), bool))

        return of

    def emissions(self, counts: Params, smoothing: float) -> Params:
        """log p(a template's value | label), from the count of every pair."""
        table = counts["weights"].reshape(-1, self._labels) + smoothing
        template = np.repeat(np.arange(len(self._numbers)), np.diff(self._bounds))
        totals = jax.ops.segment_sum(table, template, len(self._numbers))
        return {"weights": log(table / totals[template]).reshape(-1)}
