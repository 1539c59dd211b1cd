"""Cutting sentences of words into the windows of subwords that a pretrained encoder reads."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.errors import UserError, extra


class Windows(NamedTuple):
    """Windows of subwords, end to end, each between the encoder's two markers."""

    subwords: NDArray[np.int32]
    lengths: list[int]
    sentences: list[int]  # which each window is from
    firsts: NDArray[np.int64]  # for each word, where in `subwords` its vector is read


class Splitter:
    """A tokenizer, and the most subwords that its encoder takes."""

    def __init__(self, tokenizer: str, max_length: int) -> None:
        self._tokenizer: Any = extra("tokenizers").Tokenizer.from_str(tokenizer)
        self._markers = self._tokenizer.encode([], is_pretokenized=True).ids
        if len(self._markers) != 2:
            raise UserError(
                "The tokenizer does not mark a sentence's start and end as BERT's does."
            )
        named = getattr(self._tokenizer.model, "unk_token", None)
        known = map(self._tokenizer.token_to_id, filter(None, (named, "[UNK]", "<unk>")))
        self._unknown = next((number for number in known if number is not None), self._markers[1])
        self._tokenizer.encode_special_tokens = True  # a user's "[SEP]" is text
        self._room = max_length - 2

    def __call__(self, sentences: Sequence[Sequence[str]]) -> Windows:
        """Windows overlap by half, and a word is read in the one where it is most central."""
        words = list(dict.fromkeys(itertools.chain.from_iterable(sentences)))
        encoded = self._tokenizer.encode_batch_fast(
            [[word] for word in words], is_pretokenized=True, add_special_tokens=False
        )
        # A word that normalising erases, such as a zero-width space, still needs a vector.
        pieces = {word: x.ids or [self._unknown] for word, x in zip(words, encoded, strict=True)}
        subwords: list[int] = []
        lengths, owners, firsts = [], [], [np.zeros(0, np.int64)]
        for number, sentence in enumerate(sentences):
            if not sentence:
                continue
            whole = [piece for word in sentence for piece in pieces[word]]
            size = min(len(whole), self._room)
            starts = np.array([*range(0, len(whole) - size, (size + 1) // 2), len(whole) - size])
            first = np.cumsum([0, *(len(pieces[word]) for word in sentence[:-1])])
            window = np.searchsorted((starts[:-1] + starts[1:] + size - 1) / 2, first)
            firsts.append(len(subwords) + window * (size + 2) + 1 + first - starts[window])
            for start in starts:
                subwords += self._markers[0], *whole[start : start + size], self._markers[1]
            lengths += [size + 2] * len(starts)
            owners += [number] * len(starts)
        return Windows(np.array(subwords, np.int32), lengths, owners, np.concatenate(firsts))
