"""The `embedding.vectors` section, and looking words up in a table of pretrained vectors."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from hybrid_jax.data.vectors import read_vectors
from hybrid_jax.errors import UserError
from hybrid_jax.spellings import composed
from hybrid_jax.training.sections import Encoding, Location, Section

logger = logging.getLogger(__name__)


class Vectors(Section):
    """Word vectors. Frozen ones stand beside the learned embedding, and the run keeps them all."""

    path: Location = Field(
        description="The file of word vectors, in GloVe's format or in word2vec's text or binary "
        "format."
    )
    fine_tune: bool = Field(
        False,
        description="Start the learned embedding from the vectors and train it, instead of "
        "keeping them frozen. embedding.size must equal their length.",
    )
    max_words: PositiveInt | None = Field(
        None,
        description="Read only the first so many words of the vectors' file. By default all are "
        "read.",
    )
    encoding: Encoding = Field(
        "utf-8", description="The text encoding of the words in the vectors' file."
    )


class WordVectors:
    """A word is looked up as it is written, and then whatever its case."""

    def __init__(self, words: list[str], table: NDArray[np.float32]) -> None:
        self.words, self.table = words, table
        numbered = list(enumerate(words))
        self._rows = {word.lower(): row for row, word in reversed(numbered)}
        self._rows |= {word: row for row, word in numbered}
        # Files differ tenfold in scale, which would otherwise change the best learning rate.
        self._scale = np.float32(0.5 / (table[:10_000].std() or 1))

    @classmethod
    def read(cls, config: Vectors, size: int, *, compose: bool) -> "WordVectors":
        words, table = read_vectors(config.path, config.max_words, config.encoding)
        if config.fine_tune and table.shape[1] != size:
            raise UserError(
                f"{config.path} holds vectors of {table.shape[1]} numbers, "
                f"but embedding.size is {size}."
            )
        return cls(list(map(composed, words)) if compose else words, table)

    def rows(self, words: Sequence[str]) -> NDArray[np.int32]:
        """Each word's row; -1 if it has none."""
        find = self._rows.get
        return np.array([find(word, find(word.lower(), -1)) for word in words], np.int32)

    def scaled(self, rows: NDArray[np.int32]) -> NDArray[np.float32]:
        """The vectors in those rows; zeros for -1."""
        return self.table[rows] * (self._scale * (rows >= 0))[..., None]

    def embedding(self, words: Sequence[str]) -> NDArray[np.float32]:
        """A first embedding for the unknown word and then these."""
        return self.scaled(np.array([-1, *self.rows(words)]))

    def report(self, words: Sequence[str]) -> None:
        """Log how much of the training text has a vector."""
        logger.info("The vectors cover %.1f%% of the words.", 100 * (self.rows(words) >= 0).mean())
