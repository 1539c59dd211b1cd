"""The `embedding` section of a config, and the numbering of words, characters and features."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, Literal

import flax.linen as linen
import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from hybrid_jax import nn
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.batching import Pack, Sizes
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.inputs.affixes import Affixes
from hybrid_jax.tasks.tagging.inputs.pretrained import Contextual, Pretrained
from hybrid_jax.tasks.tagging.inputs.tokens import (
    COMPOSED,
    TextInputs,
    numbered,
    with_composed_text,
)
from hybrid_jax.tasks.tagging.inputs.vectors import Vectors, WordVectors
from hybrid_jax.training.problem import Params
from hybrid_jax.training.sections import ADJUSTABLE, Dropout, Section

_UNKNOWN, _BEGIN, _END, _FIRST_CHARACTER = 1, 2, 3, 4  # character 0 is padding


class Characters(Section):
    """The CNN over each word's characters."""

    size: PositiveInt = Field(32, description="The length of each character's embedding.")
    filters: PositiveInt = Field(
        64, description="The number of filters in the convolution over a word's characters."
    )
    width: PositiveInt = Field(3, description="The number of characters that each filter covers.")
    max_length: int = Field(
        12,
        ge=2,
        description="The most characters that are read of a word. A longer word loses its middle.",
    )


class Embedding(Section):
    """From tokens to vectors."""

    kind: Literal["dense"] = "dense"
    size: int = Field(
        64,
        ge=0,
        description="The length of each word's learned embedding. With 0, words have none.",
    )
    lowercase: bool = Field(
        True,
        description="Put each word in lower case before its embedding is looked up. The network "
        "over its characters still sees the case.",
    )
    min_count: PositiveInt = Field(
        2,
        description="Words that occur fewer times than this in training share the unknown word's "
        "embedding.",
    )
    affixes: Annotated[int, ADJUSTABLE] = Field(
        0,
        ge=0,
        le=16,
        description="Add to a word's embedding those of its shape, and of its prefixes and "
        "suffixes of up to so many characters. A run that starts from another keeps that run's.",
    )
    characters: Characters | None = Field(
        Characters(), description="The CNN over each word's characters. With null, there is none."
    )
    vectors: Vectors | None = Field(
        None,
        description="Pretrained word vectors to use, such as GloVe's. By default there are none.",
    )
    pretrained: Pretrained | None = Field(
        None,
        description="A pretrained text encoder to use, such as BERT. By default there is none.",
    )
    feature_size: PositiveInt = Field(
        24,
        description="The length of the embedding of each of a word's features. With "
        "data.feature_columns, the default is 48.",
    )
    word_dropout: Dropout = Field(
        0.05,
        description="The share of words that training replaces by the unknown word. With "
        "data.feature_columns, the default is 0.25.",
    )
    dropout: Dropout = Field(
        0.45,
        description="The share of the numbers in each token's vector that are dropped in training.",
    )


def _frequent(items: Iterable[str], least: int) -> list[str]:
    return sorted(item for item, count in Counter(items).items() if count >= least)


def _sentences(examples: Sequence[Example]) -> list[list[str]]:
    return [[token[0] for token in example.inputs] for example in examples]


class Vocabulary(TextInputs):
    """Text as `nn.Tokens`. `frozen` holds a finished run's weights, and is None in training."""

    def __init__(self, config: Embedding, stored: dict[str, Any], frozen: Params = None) -> None:
        self.config, self.stored, self.columns = config, stored, len(stored["features"])
        self._words = {word: i for i, word in enumerate(stored["words"], 1)}
        self._characters = {c: i for i, c in enumerate(stored["characters"], _FIRST_CHARACTER)}
        self._features = [{value: i for i, value in enumerate(x, 1)} for x in stored["features"]]
        if not (config.size or config.characters or config.vectors or config.pretrained):
            raise UserError("embedding.size: with 0, nothing is left to embed a word.")
        self._affixes = Affixes(stored["affixes"]) if "affixes" in stored else None
        self._vectors = self._contextual = None
        if config.vectors and frozen is None:
            self._vectors = WordVectors.read(config.vectors, config.size, compose=self.composes)
            stored["vectors"] = None if config.vectors.fine_tune else self._vectors.words
        elif config.vectors and not config.vectors.fine_tune:
            self._vectors = WordVectors(stored["vectors"], frozen["vectors"])
        if config.pretrained and "pretrained" in stored:
            weights = None if frozen is None else frozen.get("pretrained", {})
            self._contextual = Contextual(config.pretrained, stored["pretrained"], weights)

    @classmethod
    def fit(cls, config: Embedding, examples: Sequence[Example]) -> "Vocabulary":
        """Number what the training data has. What it has only once teaches the unknown entries."""
        examples = with_composed_text(examples)
        words, *features = zip(*(token for x in examples for token in x.inputs), strict=True)
        stored: dict[str, Any] = {
            "words": _frequent(
                map(str.lower, words) if config.lowercase else words, config.min_count
            ),
            "characters": _frequent("".join(words), 2),
            "features": [_frequent(column, 2) for column in features],
        }
        if config.affixes and config.size:
            stored["affixes"] = Affixes.fit(words, config.affixes).known
        self = cls(config, stored | COMPOSED)
        if self._vectors:
            self._vectors.report(words)
        if config.pretrained:
            self._contextual = Contextual.fit(config.pretrained, _sentences(examples))
            self.stored["pretrained"] = self._contextual.stored
        return self

    def _parts(self, *, fine_tuned: bool) -> tuple[WordVectors | None, Contextual | None]:
        """The pretrained parts that are fine-tuned, or those that are frozen."""
        vectors, encoder = self.config.vectors, self.config.pretrained
        return (
            self._vectors if vectors and vectors.fine_tune == fine_tuned else None,
            self._contextual if encoder and encoder.fine_tune == fine_tuned else None,
        )

    def initial(self) -> Params:
        vectors, encoder = self._parts(fine_tuned=True)
        params = {"pretrained": encoder.weights} if encoder else {}
        if vectors:
            params["words"] = {"embedding": vectors.embedding(self.stored["words"])}
        return params

    def frozen(self) -> Params:
        vectors, encoder = self._parts(fine_tuned=False)
        params = {"pretrained": encoder.weights} if encoder else {}
        return params | ({"vectors": vectors.table} if vectors else {})

    def module(self) -> linen.Module:
        config, characters = self.config, None
        if spelling := config.characters:
            alphabet = _FIRST_CHARACTER + len(self._characters)
            characters = nn.CharacterCNN(alphabet, spelling.size, spelling.filters, spelling.width)
        encoder = self._parts(fine_tuned=True)[1]
        return nn.TokenEmbedding(
            len(self._words) + 1,
            config.size,
            characters,
            tuple(len(values) + 1 for values in self._features),
            config.feature_size,
            config.word_dropout,
            config.dropout,
            encoder.module if encoder else None,
            self._affixes.size if self._affixes else 0,
            encoder.standard if encoder else None,
        )

    def encode(
        self, examples: Sequence[Example], packs: list[Pack], sizes: Sizes
    ) -> Callable[[Pack], nn.Tokens]:
        examples = self.as_seen(examples)
        # Each distinct word is looked up once; an item is then an index into these tables.
        distinct, kinds = numbered(token[0] for x in examples for token in x.inputs)
        fold = str.lower if self.config.lowercase else str
        words = np.array([self._words.get(fold(word), 0) for word in distinct], np.int32)
        features = np.zeros((len(kinds), self.columns), np.int32)
        for column, known in enumerate(self._features):
            features[:, column] = [known.get(t[1 + column], 0) for x in examples for t in x.inputs]
        affixes = self._affixes(distinct) if self._affixes else None
        spellings = self._spellings(distinct, kinds, packs, sizes)

        vectors, encoder = self._parts(fine_tuned=False)
        frozen = [encoder.frozen(_sentences(examples))] if encoder else []
        if vectors:
            rows = vectors.rows(distinct)[kinds]
            frozen.append(lambda pack: vectors.scaled(rows[pack.items]))
        encoder = self._parts(fine_tuned=True)[1]
        subwords = encoder.subwords(_sentences(examples), packs, sizes) if encoder else None

        return lambda pack: nn.Tokens(
            words[kinds[pack.items]],
            features[pack.items],
            *spellings(pack),
            np.concatenate([part(pack) for part in frozen], -1) if frozen else None,
            subwords(pack) if subwords else None,
            None if affixes is None else affixes[kinds[pack.items]],
        )

    def _spellings(
        self, words: list[str], kinds: NDArray[np.int32], packs: list[Pack], sizes: Sizes
    ) -> Callable[[Pack], tuple[PyTree, PyTree]]:
        """A function that gives a pack's distinct spellings, after the pointers into them."""
        if self.config.characters is None:
            return lambda _: (None, None)
        spelled = self._spell(words, self.config.characters.max_length)
        rows = {}
        for pack in packs:
            needed = max(len(np.unique(part)) for part in kinds[pack.items])
            rows[pack.shape] = sizes.fit(("spellings", pack.shape), needed, 16)

        def of(pack: Pack) -> tuple[PyTree, PyTree]:
            here = kinds[pack.items]
            listed = np.zeros((len(here), rows[pack.shape]), np.int32)
            for part, numbers in enumerate(here):
                unique, here[part] = np.unique(numbers, return_inverse=True)
                listed[part, : len(unique)] = unique
            return here, spelled[listed]

        return of

    def _spell(self, words: list[str], longest: int) -> NDArray[np.int32]:
        spelled = np.zeros((len(words), longest + 2), np.int32)
        for row, word in zip(spelled, words, strict=True):
            if len(word) > longest:
                word = word[: longest // 2] + word[longest // 2 - longest :]
            row[: len(word) + 2] = _BEGIN, *(self._characters.get(c, _UNKNOWN) for c in word), _END
        return spelled
