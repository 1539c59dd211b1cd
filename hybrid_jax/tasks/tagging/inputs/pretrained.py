"""The `embedding.pretrained` section, and a pretrained encoder's vectors for words."""

import contextlib
import hashlib
import logging
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Annotated, Any

import jax
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from hybrid_jax import nn
from hybrid_jax.data.files import make_folder
from hybrid_jax.data.registry import cache_folder
from hybrid_jax.data.subwords import Splitter, Windows
from hybrid_jax.data.tensors import read_tensors, write_tensors
from hybrid_jax.errors import UserError
from hybrid_jax.pretrained.text import load_encoder, recorded_module
from hybrid_jax.tasks.batching import Pack, Sizes, fill_rows, pack
from hybrid_jax.training import devices, hosts
from hybrid_jax.training.problem import Params
from hybrid_jax.training.sections import ADJUSTABLE, Section

logger = logging.getLogger(__name__)

Sentences = Sequence[Sequence[str]]

_BATCH_SUBWORDS = 512  # on each device
_SAMPLE = 2000  # words, by whose mean and deviation frozen vectors are standardised


class Pretrained(Section):
    """A pretrained text encoder. A word's vector is that of its first subword."""

    name: str = Field(description="The encoder's name on the Hugging Face Hub, or its folder.")
    revision: str | None = Field(
        None, description="The branch, tag or commit on the hub. By default, the main branch."
    )
    fine_tune: Annotated[bool, ADJUSTABLE] = Field(
        False,
        description="Train the encoder too, at train.pretrained_rate. A run that starts from one "
        "with a frozen encoder may turn this on.",
    )
    layers: PositiveInt | None = Field(
        None,
        description="Keep only the first so many of the encoder's layers. By default all are kept.",
    )
    averaged: PositiveInt = Field(
        4,
        description="Each vector is the mean of the outputs of the encoder's last so many layers.",
    )


class Contextual:
    """An encoder with its tokenizer. Without `weights`, those of the config's model are read."""

    def __init__(self, config: Pretrained, stored: dict[str, Any], weights: Params = None) -> None:
        self.config, self.stored, self._weights = config, stored, weights
        self._training = weights is None
        if config.fine_tune:
            stored["fine_tuned"] = True
        self.module = recorded_module(stored, config.averaged)
        self._split = Splitter(stored["tokenizer"], self.module.max_length)
        self._apply, self._sizes = devices.Compiled(), Sizes(slack=1.1, coarseness=2)

    @classmethod
    def fit(cls, config: Pretrained, sentences: Sentences) -> "Contextual":
        encoder = load_encoder(config.name, config.layers, revision=config.revision)
        self = cls(config, encoder.record())
        self._weights = encoder.params
        if not config.fine_tune:
            step = max(sum(map(len, sentences)) // _SAMPLE, 1)
            sample = self._remembered(sentences[::step]).astype(np.float32)
            self.stored |= {
                "mean": sample.mean(0).tolist(),
                "scale": (sample.std(0) + 1e-3).tolist(),
            }
        return self

    @property
    def weights(self) -> Params:
        if self._weights is None:
            # The commit that the run began with, since a branch may have moved on.
            config, revision = self.config, self.stored.get("commit") or self.config.revision
            self._weights = load_encoder(config.name, config.layers, revision=revision).params
        return self._weights

    @property
    def standard(self) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
        """The mean and the scale that standardise the vectors, if they began as frozen ones."""
        stored = self.stored
        return (tuple(stored["mean"]), tuple(stored["scale"])) if "mean" in stored else None

    @cached_property
    def _on_devices(self) -> Params:
        return devices.replicate(self.weights)

    def frozen(self, sentences: Sentences) -> Callable[[Pack], NDArray[np.float32]]:
        """A function that gives a pack's vectors. All are computed once, at its first call."""
        if self.standard is None or self.stored.get("fine_tuned"):
            raise UserError(
                "embedding.pretrained.fine_tune: the stored run was fine-tuned, and its encoder "
                "cannot be frozen again."
            )
        table = cache(lambda: (self._remembered if self._training else self._compute)(sentences))
        mean, scale = np.array(self.standard, np.float32)
        return lambda pack: (table()[pack.items] - mean) / scale

    def _compute(self, sentences: Sentences) -> NDArray[np.float16]:
        windows = self._split(sentences)
        packs = pack(
            windows.lengths, _BATCH_SUBWORDS * devices.count(), devices.count(), self._sizes
        )
        words = np.full(len(windows.subwords) + 1, -1)
        words[windows.firsts] = range(len(windows.firsts))
        table = np.empty((len(windows.firsts), self.module.size), np.float16)

        def encode(weights: Params, *inputs: Array) -> PyTree:
            return self.module.apply({"params": weights}, *inputs)

        for batch in packs:
            inputs = windows.subwords[batch.items], batch.segments
            vectors = self._apply("encode", encode, *inputs, shared=self._on_devices, quickly=False)
            vectors = devices.fetch(vectors)
            word = words[batch.items]
            table[word[word >= 0]] = vectors[word >= 0]
        return table

    def _remembered(self, sentences: Sentences) -> NDArray[np.float16]:
        """Through the user's cache, so that other runs on the same text need not wait."""
        if not hosts.alone():  # a host that found them would leave the others waiting
            return self._compute(sentences)
        key = hashlib.sha256(repr((self._identity, [list(x) for x in sentences])).encode())
        path = cache_folder() / "encoded-2" / f"{key.hexdigest()}.safetensors"
        with contextlib.suppress(UserError, KeyError):  # it is missing or damaged
            return read_tensors(path)[0]["vectors"]
        logger.info("Encoding %d words with %s.", sum(map(len, sentences)), self.config.name)
        table = self._compute(sentences)
        with contextlib.suppress(UserError):  # a cache that is full or read-only only costs time
            make_folder(path.parent)
            write_tensors(path, {"vectors": table})
        return table

    @cached_property
    def _identity(self) -> str:
        described = self.module, self.stored["tokenizer"]
        state = hashlib.sha256(repr(described).encode())
        for array in jax.tree.leaves(self.weights):
            state.update(np.ascontiguousarray(array).data)
        return state.hexdigest()

    def subwords(
        self, sentences: Sentences, packs: list[Pack], sizes: Sizes
    ) -> Callable[[Pack], nn.Subwords]:
        """A function that gives a pack's windows, for an encoder that is part of the network."""
        windows = self._split(sentences)
        starts = np.cumsum([0, *windows.lengths])
        bounds = np.searchsorted(windows.sentences, range(len(sentences) + 1))

        def members(part: NDArray[np.int32]) -> list[int]:
            return [w for i in part[part >= 0] for w in range(bounds[i], bounds[i + 1])]

        def rows(batch: Pack) -> list[list[list[int]]]:
            width = widths[batch.shape]
            return [fill_rows(members(part), windows.lengths, width) for part in batch.sequences]

        widths, heights = {}, {}
        for batch in packs:
            longest = max(windows.lengths[w] for w in members(batch.sequences))
            width = sizes.fit(("subwords", batch.shape), longest, 8)
            widths[batch.shape] = min(width, self.module.max_length)
        for batch in packs:
            needed, shape = max(map(len, rows(batch))), batch.shape
            heights[shape] = sizes.fit(("windows", shape, widths[shape]), needed, 1)

        def of(batch: Pack) -> nn.Subwords:
            shape = len(batch.items), heights[batch.shape], widths[batch.shape]
            return _lay_out(windows, starts, rows(batch), shape, batch)

        return of


def _lay_out(
    windows: Windows,
    starts: NDArray[np.int64],
    rows: list[list[list[int]]],
    shape: tuple[int, int, int],
    batch: Pack,
) -> nn.Subwords:
    subwords, segments = np.zeros((2, *shape), np.int32)
    moved = np.zeros(len(starts), np.int64)  # from a window's place in the corpus to its part's
    for part, part_rows in enumerate(rows):
        for row, members in enumerate(part_rows):
            column = 0
            for window in members:
                place = part, row, slice(column, column + windows.lengths[window])
                subwords[place] = windows.subwords[starts[window] : starts[window + 1]]
                segments[place] = window + 1
                moved[window] = row * shape[2] + column - starts[window]
                column += windows.lengths[window]
    firsts = windows.firsts[batch.items]
    firsts = firsts + moved[np.searchsorted(starts, firsts, "right") - 1]
    return nn.Subwords(subwords, segments, np.where(batch.items >= 0, firsts, 0).astype(np.int32))
