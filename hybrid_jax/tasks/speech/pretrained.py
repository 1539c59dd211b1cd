"""The `features.pretrained` section, and recordings as a pretrained encoder hears them."""

import contextlib
import dataclasses
import hashlib
import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from hybrid_jax.data import audio
from hybrid_jax.data.files import make_folder
from hybrid_jax.data.hub import ModelFiles
from hybrid_jax.data.registry import cache_folder
from hybrid_jax.data.speech import Utterance
from hybrid_jax.data.tensors import read_tensors, write_tensors
from hybrid_jax.errors import UserError
from hybrid_jax.pretrained.speech import SpeechEncoder, read_speech_encoder
from hybrid_jax.tasks.batching import fill_rows
from hybrid_jax.tasks.speech.recordings import Analyser, Analysis, cut
from hybrid_jax.training.problem import Params
from hybrid_jax.training.sections import Section

logger = logging.getLogger(__name__)

_GROUP_FRAMES = 2**14  # of recordings that are read, and then encoded, together
_ROW_FRAMES = 512  # that short recordings share
_ROW_STEP = 256  # the widths of rows are multiples of this, so that few shapes are compiled


class Pretrained(Section):
    """A wav2vec 2.0 or HuBERT encoder, whose vectors are the features."""

    name: str = Field(description="The encoder's name on the Hugging Face Hub, or its folder.")
    revision: str | None = Field(
        None, description="The branch, tag or commit on the hub. By default, the main branch."
    )
    fine_tune: bool = Field(
        False,
        description="Train the encoder too, except for its convolutions, at train.pretrained_rate.",
    )
    layers: PositiveInt | None = Field(
        None,
        description="Keep only the first so many of the encoder's layers. By default all are kept.",
    )
    averaged: PositiveInt = Field(
        4,
        description="Each vector is the mean of the outputs of the encoder's last so many layers.",
    )

    def load(self, commit: str | None = None) -> SpeechEncoder:
        """The encoder, at the commit that a run began with if that is given."""
        files = ModelFiles.fetch(self.name, commit or self.revision)
        encoder = read_speech_encoder(files, self.layers)
        return dataclasses.replace(encoder, module=encoder.module.clone(averaged=self.averaged))


def step_of(encoder: SpeechEncoder) -> float:
    """The seconds from one of an encoder's frames to the next."""
    return encoder.module.hop / encoder.sample_rate


def _samples(encoder: SpeechEncoder, utterance: Utterance) -> tuple[Analysis, float]:
    """A recording's samples as features, a hop in each frame and NaN past the end.

    Each piece of a long recording is prepared as if it were an utterance.
    """
    samples, seconds = audio.read(utterance.source(), utterance.place, encoder.sample_rate)
    hop, size = encoder.module.hop, len(samples)
    if size < encoder.module.field:
        raise UserError(f"{utterance.place} is shorter than one of the encoder's frames.")
    samples = np.pad(samples, (0, -size % hop))
    framed = samples.reshape(-1, hop)
    loudness = np.sqrt(np.einsum("fs,fs->f", framed, framed))
    for first, end in cut(loudness, step_of(encoder)):
        piece = samples[first * hop : min(end * hop, size)]
        piece[:] = encoder.prepare(piece)
    samples[size:] = np.nan
    return Analysis(framed[:, None, None], np.ones((len(framed), 1), bool), loudness), seconds


def waveforms(encoder: SpeechEncoder, utterances: Sequence[Utterance]) -> Analyser:
    """For an encoder that is fine-tuned, and so is part of the network."""
    return lambda number: _samples(encoder, utterances[number])


def encoded(
    module: Callable[..., Array],
    samples: Float[Array, "rows frames hop"],
    segments: Array,
    field: int,
) -> Float[Array, "rows frames size"]:
    """A vector for each frame of packed rows of samples, of which NaN marks those past an end.

    A recording's last frame or two have too few samples, and repeat the vector before.
    """
    rows, frames, hop = samples.shape
    owners = jnp.where(jnp.isnan(samples), 0, segments[..., None])
    flat = (jnp.pad(x.reshape(rows, -1), ((0, 0), (0, field - 1))) for x in (samples, owners))
    samples, owners = flat
    whole = (owners[:, field - 1 :: hop] == segments) | (segments == 0)
    source = jax.lax.cummax(jnp.where(whole, jnp.arange(frames)[None], 0), 1)
    return jnp.take_along_axis(module(samples, owners), source[..., None], 1)


class Frozen:
    """Encodes recordings once, and keeps the vectors of training data in the user's cache."""

    def __init__(self, encoder: SpeechEncoder) -> None:
        module = encoder.module
        self.encoder = dataclasses.replace(encoder, params=jax.device_put(encoder.params))
        self._dtype = np.float32 if module.symbols else np.float16

        def encode(params: Params, samples: Array, segments: Array) -> Array:
            with jax.default_matmul_precision("float32"):
                return encoded(module.bind({"params": params}), samples, segments, module.field)

        self._encode = jax.jit(encode)

    def analyser(self, utterances: Sequence[Utterance], *, cached: bool) -> Analyser:
        """Asking for one recording encodes the next few too, since they share rows."""
        found: dict[int, tuple[Analysis, float] | UserError] = {}

        def prepare(first: int) -> None:
            group: dict[int, tuple[Analysis, float]] = {}
            paths: dict[int, Path] = {}
            for i in (i for i in range(first, len(utterances)) if i not in found):
                try:
                    if cached:
                        paths[i] = self._cache_path(utterances[i])
                    if entry := cached and _recalled(paths[i]):
                        found[i] = entry
                    else:
                        group[i] = _samples(self.encoder, utterances[i])
                except UserError as error:
                    found[i] = error
                if not group or sum(len(x.loudness) for x, _ in group.values()) > _GROUP_FRAMES:
                    break
            if cached and group:
                logger.info("Encoding recording %d of %d.", first + 1, len(utterances))
            vectors = self._vectors([analysis for analysis, _ in group.values()])
            for (i, (analysis, seconds)), x in zip(group.items(), vectors, strict=True):
                found[i] = entry = analysis._replace(features=x[:, None, None]), seconds
                if cached:
                    _remember(paths[i], *entry)

        def analysed(number: int) -> tuple[Analysis, float]:
            if number not in found:
                prepare(number)
            if isinstance(outcome := found[number], UserError):
                raise outcome
            return outcome

        return analysed

    def _vectors(self, recordings: list[Analysis]) -> list[NDArray[np.floating]]:
        """Each recording's [frames, size], from rows that hold as many pieces as fit."""
        module, step = self.encoder.module, step_of(self.encoder)
        size = module.symbols or module.size
        results = [np.empty((len(x.loudness), size), self._dtype) for x in recordings]
        pieces = [
            (x.features[first:end, 0, 0], result[first:end])
            for x, result in zip(recordings, results, strict=True)
            for first, end in cut(x.loudness, step)
        ]
        lengths = [len(samples) for samples, _ in pieces]
        order = sorted(range(len(pieces)), key=lambda i: -lengths[i])
        alone = [[i] for i in order if lengths[i] > _ROW_FRAMES]
        for row in alone + fill_rows(order[len(alone) :], lengths, _ROW_FRAMES):
            sizes = [lengths[i] for i in row]
            spare = -sum(sizes) % _ROW_STEP
            samples = np.pad(np.concatenate([pieces[i][0] for i in row]), ((0, spare), (0, 0)))
            segments = np.repeat(np.array([*range(1, len(row) + 1), 0], np.int32), [*sizes, spare])
            vectors = np.asarray(self._encode(self.encoder.params, samples[None], segments[None]))
            for i, part in zip(row, np.split(vectors[0], np.cumsum(sizes)), strict=False):
                pieces[i][1][:] = part
        return results

    def _cache_path(self, utterance: Utterance) -> Path:
        name = audio.digest(utterance.source(), utterance.place)
        return cache_folder() / "encoded-speech-1" / self._identity / f"{name}.safetensors"

    @cached_property
    def _identity(self) -> str:
        state = hashlib.sha256(repr(self.encoder.record() | {"commit": None}).encode())
        for array in jax.tree.leaves(self.encoder.params):
            state.update(np.ascontiguousarray(array).data)
        return state.hexdigest()


def _recalled(path: Path) -> tuple[Analysis, float] | None:
    with contextlib.suppress(UserError, TypeError, ValueError):  # it is missing or damaged
        arrays, seconds = read_tensors(path)
        return Analysis(**arrays), float(seconds)
    return None


def _remember(path: Path, analysis: Analysis, seconds: float) -> None:
    with contextlib.suppress(UserError):  # a cache that is full or read-only only costs time
        make_folder(path.parent)
        write_tensors(path, analysis._asdict(), repr(seconds))
