"""Keeping digital silence and long pauses from changing how the rest of a recording sounds.

A recording's features are measured against its own mean. Zeros have a log-energy far below that
of any sound, so half a second of them would move that mean, and with it every word. A long pause
does the same more slowly. Both are found here, to be left out of all averages, and their frames
are given the energies of the quietest sound in the recording, which a model has met in training.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hybrid_jax.data.audio import HOP, WINDOW

_DECIBEL = math.log(10) / 10  # in the units of log-mel energies
_LONG = round(0.45 / HOP)  # frames; the pauses around an ordinary utterance are shorter
_STEADY = 5 * _DECIBEL  # the most that the level of background noise varies
_QUIET = 10 * _DECIBEL  # below the loudest frame; a held vowel is steady, but not quiet
_MARGIN = round(0.05 / HOP)  # frames of a long pause that stay, as a word may end faintly
_SAME = 1e-3  # rounding, between the energies of two frames of equal samples
_OVERLAP = math.floor(WINDOW / HOP)  # frames on each side that share samples with a frame


def evened(energies: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Log-mel energies with every blank stretch at one level, and which frames are not blank."""
    silent = _digital_silence(energies)
    if silent.all():  # there is no sound to take a level from
        return energies, np.ones_like(silent)
    paused = silent.copy()
    paused[~silent] = _long_pauses(energies[~silent])
    heard = _widened(~paused, _MARGIN, _MARGIN) & ~silent
    # A frame that overlaps a pause is partly as faint as the pause, so it sets no level.
    apart = ~silent & ~_widened(paused & ~silent, _OVERLAP + 1, _OVERLAP + 1)
    quietest = energies[apart if apart.any() else ~paused].min(0)
    return np.where(heard[:, None], np.maximum(energies, quietest), quietest), heard


def _widened(mask: NDArray[np.bool_], before: int, after: int) -> NDArray[np.bool_]:
    """True from `before` frames ahead of each true one until `after` frames behind it."""
    windows = sliding_window_view(np.pad(mask, (after, before)), before + after + 1)
    return np.asarray(windows.any(1))


def _quiet(energies: NDArray[np.float32]) -> NDArray[np.bool_]:
    loudest_band = energies.max(1)
    return np.asarray(loudest_band < loudest_band.max() - _QUIET)


def _digital_silence(energies: NDArray[np.float32]) -> NDArray[np.bool_]:
    """The frames that take in a run of equal samples, such as an editor's zeros."""
    repeats = np.append(False, (abs(np.diff(energies, axis=0)) < _SAME).all(1))
    return _widened(repeats & _quiet(energies), 1 + _OVERLAP, _OVERLAP)


def _long_pauses(energies: NDArray[np.float32]) -> NDArray[np.bool_]:
    """The frames in a long stretch of quiet and steady noise."""
    # NaN rules out every stretch that has a loud frame or reaches past the end.
    level = np.where(_quiet(energies), energies.mean(1), np.nan)
    stretches = sliding_window_view(np.pad(level, (0, _LONG - 1), constant_values=np.nan), _LONG)
    return _widened(np.ptp(stretches, axis=1) < _STEADY, 0, _LONG - 1)
