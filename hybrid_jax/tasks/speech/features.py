"""The `features` and `augment` sections of a config: from audio to the encoder's input."""

from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveInt

from hybrid_jax.data import audio, pauses
from hybrid_jax.data.speech import Utterance
from hybrid_jax.nn.layers import uniform
from hybrid_jax.structures.arrays import shifted
from hybrid_jax.tasks.batching import Packed
from hybrid_jax.tasks.speech.pretrained import Pretrained
from hybrid_jax.tasks.speech.recordings import Analyser, Analysis
from hybrid_jax.training.problem import Params
from hybrid_jax.training.sections import Fraction, Section

_DRAWS = 9  # random numbers for each frame, which `Augment.features` names


class Features(Section):
    """What is computed from the audio, for 25 ms every 10 ms."""

    coefficients: Literal["log_mel", "mfcc"] = Field(
        "log_mel",
        description="Whether a frame is the log of each mel band's energy, or the first 13 "
        "cepstral coefficients of those.",
    )
    sample_rate: int = Field(
        16000,
        ge=4000,
        description="The samples in a second. Audio at another rate is resampled to this one.",
    )
    bands: PositiveInt = Field(
        40, description="The number of mel filters that the spectrum is reduced to."
    )
    deltas: int = Field(
        0,
        ge=0,
        le=2,
        description="Add the features' rates of change up to this order: 1 for deltas, and 2 for "
        "delta-deltas too.",
    )
    stack: PositiveInt = Field(
        3, description="The number of 10 ms frames that are joined into one step of the model."
    )
    subtract_mean: bool = Field(
        True,
        description="Subtract each recording's mean spectrum from its frames. If false, only its "
        "overall level is subtracted.",
    )
    pretrained: Pretrained | None = Field(
        None,
        description="A pretrained encoder whose vectors are the features. With one, the other "
        "keys under features do not apply.",
    )

    @property
    def fine_tuned(self) -> bool:
        """Whether the features are samples, for a pretrained encoder inside the network."""
        return self.pretrained is not None and self.pretrained.fine_tune

    @property
    def step(self) -> float:
        """Seconds from one of the model's frames to the next, if they are spectra."""
        return audio.HOP * self.stack

    @property
    def shape(self) -> tuple[int, int]:
        """(orders, size) of a 10 ms frame."""
        size = min(self.bands, audio.CEPSTRA) if self.coefficients == "mfcc" else self.bands
        return self.deltas + 1, size

    def analyser(
        self, utterances: Sequence[Utterance], *, cached: bool, even_pauses: bool
    ) -> Analyser:
        """From spectra. `even_pauses` is that of the model's `Inventory`."""

        def analysed(i: int) -> tuple[Analysis, float]:
            utterance = utterances[i]
            energies, seconds = audio.spectrogram(
                utterance.source(), utterance.place, self.sample_rate, self.bands, cached=cached
            )
            heard = np.ones(len(energies), bool)
            if even_pauses:
                energies, heard = pauses.evened(energies)
            features, loudness = self._centred(energies, heard), energies.max(1)
            features, heard, loudness = map(self._stacked, (features, heard, loudness))
            return Analysis(features, heard, loudness.mean(1)), seconds

        return analysed

    def _centred(
        self, energies: NDArray[np.float32], heard: NDArray[np.bool_]
    ) -> NDArray[np.float32]:
        """[frames, orders, size] from log-mel energies, less the mean of the frames `heard`."""
        layers = [audio.mfcc(energies) if self.coefficients == "mfcc" else energies]
        for _ in range(self.deltas):
            layers.append(audio.deltas(layers[-1]))
        x = np.stack(layers, 1)
        if self.subtract_mean:
            x[:, 0] -= x[heard, 0].mean(0)
        else:  # the level is every band's mean, or the first cepstral coefficient
            level = x[:, 0, :1] if self.coefficients == "mfcc" else x[:, 0]
            level -= level[heard].mean()
        return x

    def _stacked(self, x: NDArray[Any]) -> NDArray[Any]:
        """[frames, stack, ...] from 10 ms frames. Copies of the last one fill up the end."""
        filled = np.concatenate([x, x[-1:].repeat(-len(x) % self.stack, 0)])
        return filled.reshape(-1, self.stack, *x.shape[1:])


def _interpolate(x: Array, place: Array, axis: int) -> Array:
    below, above = (
        jnp.take_along_axis(x, f(place).astype(int), axis, mode="clip")
        for f in (jnp.floor, jnp.ceil)
    )
    return below + (above - below) * (place % 1)


def _sway(x: Array, packed: Packed, amounts: Array, draws: Array) -> Array:
    """Each recording faster in some places and slower in others, and as long as before."""
    stack = x.shape[2]
    slot = jnp.repeat(jnp.maximum(packed.segments - 1, 0).reshape(-1), stack)
    lengths, frame = jnp.maximum(stack * packed.lengths - 1, 1), jnp.arange(len(slot))
    half_cycles = jnp.ceil(lengths / (30 + 70 * draws))  # each of 0.3 to 1 second
    rate = (jnp.pi * half_cycles / lengths)[slot]
    place = frame + amounts[slot] * jnp.sin(rate * (frame - stack * packed.starts[slot])) / rate
    return _interpolate(x.reshape(len(slot), -1), place[:, None], 0).reshape(x.shape)


def _signed(share: Array) -> Array:
    """From 0..1 to -1..1."""
    return 2 * share - 1


class Augment(Section):
    """Noise for training. The masks are SpecAugment's (Park et al. 2019)."""

    warp: Fraction = Field(
        0.08,
        description="Stretch or squeeze each training recording's frequencies by up to this share.",
    )
    tempo: Fraction = Field(
        0.15, description="Let each training recording's speed vary by up to this share."
    )
    contrast: Fraction = Field(
        0.2, description="Scale each training recording's features up or down by up to this share."
    )
    band_mask: Fraction = Field(
        0.2,
        description="Hide two runs of mel bands in each training recording, each of up to this "
        "share of the bands.",
    )
    time_mask: Fraction = Field(
        0.14, description="Hide about this share of the frames in training, in runs of two."
    )
    weight_noise: NonNegativeFloat = Field(
        0.0,
        description="The standard deviation of the Gaussian noise that each training step adds to "
        "the weights.",
    )

    def features(self, key: PRNGKeyArray, packed: Packed, *, timed: bool) -> Array:
        """Features with different noise for each recording. `timed` targets keep their tempo."""
        x, segments = packed.inputs, packed.segments
        size, slot = x.shape[-1], jnp.maximum(segments - 1, 0)
        noise = uniform(key, (*segments.shape, _DRAWS))
        # The last draw is each frame's own. For the others, a recording takes its first frame's.
        times, draws = noise[..., -1], noise.reshape(-1, _DRAWS)[packed.starts].T
        tempo, phase, warp, *masks, contrast, _ = draws
        centres, widths = jnp.split(jnp.stack(masks)[..., None], 2)
        band = jnp.arange(size, dtype=x.dtype)[None]
        if self.tempo and not timed:
            x = _sway(x, packed, self.tempo * _signed(tempo), phase)
        if self.warp:
            place = jnp.minimum(band * (1 + self.warp * _signed(warp)[:, None]), size - 1)
            x = _interpolate(x, place[slot][:, :, None, None], -1)
        centres, widths = size * centres, self.band_mask * size * widths
        silent = times < self.time_mask / 2
        masked = (2 * abs(band[None] - centres) < widths).any(0)[slot]
        masked |= (silent | shifted(silent, -1, 1))[..., None]
        scale = jnp.where(masked, 0, 1 + self.contrast * _signed(contrast)[slot][..., None])
        return x * scale[:, :, None, None]

    def weights(self, key: PRNGKeyArray, params: Params) -> Params:
        """The weights with fresh noise (Graves et al. 2013 add 0.075)."""
        if not self.weight_noise:
            return params
        flat, unravel = ravel_pytree(params)
        return unravel(flat + self.weight_noise * jax.random.normal(key, flat.shape))
