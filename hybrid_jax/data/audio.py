"""Audio files, and the features that speech models read."""

import contextlib
import hashlib
import io
import logging
import math
import re
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.data.files import unreadable, write_cache
from hybrid_jax.data.registry import cache_folder
from hybrid_jax.errors import UserError

logger = logging.getLogger(__name__)

SUFFIXES = (
    ".wav",
    ".flac",
    ".sph",
    ".mp3",
    ".ogg",
    ".oga",
    ".opus",
    ".aiff",
    ".aif",
    ".au",
    ".caf",
)
UNREADABLE = (".m4a", ".aac", ".wma", ".amr", ".webm", ".mp4")  # libsndfile has no decoder for them
WINDOW, HOP = 0.025, 0.010  # seconds
MAX_SECONDS = 600
CEPSTRA = 13
_OVERRUN = 0.5  # seconds by which an excerpt may end after its file, as Kaldi allows
_CANCELLED = 0.01  # of the channels' power; an average with less has lost the speech


class Spectrogram(NamedTuple):
    """Log-mel energies [frames, bands], and the duration of the audio that they describe."""

    energies: NDArray[np.float32]
    seconds: float


def decode(content: bytes, name: str, rate: int) -> NDArray[np.float32]:
    """An audio file as mono samples at `rate`. Its content tells the format, not its name."""
    return _resampled(*_read(content, name), rate)


def _read(content: bytes, name: str) -> tuple[NDArray[np.float32], int]:
    import soundfile  # loads a C library

    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            if file.frames > MAX_SECONDS * file.samplerate:
                raise UserError(f"{name} lasts over {MAX_SECONDS} seconds. Cut it into utterances.")
            channels, own = file.read(dtype="float32", always_2d=True), file.samplerate
            if re.search(r"^data *: \d+ \(should be", file.extra_info, re.MULTILINE):
                logger.warning("%s is shorter than its header says; it may be cut off.", name)
    except soundfile.LibsndfileError as error:
        raise UserError(f"Cannot read {name} as audio: {error.error_string}") from None
    samples = channels.mean(1)
    if len(samples) < WINDOW * own or not np.isfinite(samples).all():
        raise UserError(f"{name} is empty, shorter than {WINDOW} seconds, or not finite.")
    if channels.shape[1] > 1 and samples.var() < _CANCELLED * channels.var(0).mean():
        raise UserError(f"{name} has channels that cancel when averaged. Keep only one.")
    return samples, own


def excerpt(path: Path, name: str, start: float, end: float | None) -> bytes:
    """The part of a file of any length between two times in seconds, as an audio file itself."""
    import soundfile  # loads a C library

    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            rate, seconds = file.samplerate, file.frames / file.samplerate
            end = seconds if end is None else end
            if start >= seconds or end > seconds + _OVERRUN:
                raise UserError(
                    f"{name} runs from {start:g} to {end:g} s, but the file ends at {seconds:g} s."
                )
            if end - start > MAX_SECONDS:
                raise UserError(f"{name} lasts over {MAX_SECONDS} seconds. Cut it into utterances.")
            first = file.seek(round(start * rate))
            samples = file.read(round(end * rate) - first, dtype="float32")
    except soundfile.LibsndfileError as error:
        raise UserError(f"Cannot read {name} as audio: {error.error_string}") from None
    except OSError as error:
        raise UserError(f"{name}: {unreadable(path, error)}") from None
    # A WAV of floats holds the time of writing, which would change the hash that the cache uses.
    soundfile.write(buffer := io.BytesIO(), samples, rate, "FLOAT", format="AU")
    return buffer.getvalue()


def _resampled(samples: NDArray[np.float32], own: int, rate: int) -> NDArray[np.float32]:
    if own == rate:
        return samples
    from scipy.signal import resample_poly  # slow to import

    common = math.gcd(own, rate)
    return resample_poly(samples, rate // common, own // common)


def log_mel(samples: NDArray[np.float32], rate: int, bands: int = 40) -> NDArray[np.float32]:
    """[frames, bands]: log energies under triangular mel filters, for 25 ms every 10 ms.

    Frame t is centred on the middle of the t-th 10 ms.
    """
    size, count = round(WINDOW * rate), max(round(len(samples) / (HOP * rate)), 1)
    samples = samples - samples.mean()
    emphasised = samples - 0.97 * np.concatenate([samples[:1], samples[:-1]])
    starts = np.round((np.arange(count) + 0.5) * HOP * rate).astype(int)
    padded = np.pad(emphasised, (size // 2, size), "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, size)[starts]
    points = 1 << (size - 1).bit_length()
    power = abs(np.fft.rfft(frames * np.hamming(size).astype(np.float32), points)) ** 2

    mels = np.log1p(np.fft.rfftfreq(points, 1 / rate) / 700)
    centres, spacing = np.linspace(math.log1p(20 / 700), mels[-1], bands + 2, retstep=True)
    filters = np.maximum(1 - abs(mels[:, None] - centres[1:-1]) / spacing, 0).astype(np.float32)
    return np.log(power @ filters + 1e-8, dtype=np.float32)


def mfcc(energies: NDArray[np.float32], count: int = CEPSTRA) -> NDArray[np.float32]:
    """The first coefficients of the orthonormal cosine transform of log-mel energies."""
    from scipy.fft import dct  # slow to import

    return dct(energies, norm="ortho")[:, :count]


def deltas(x: NDArray[np.float32]) -> NDArray[np.float32]:
    """The slope of a line through the five frames around each."""
    padded = np.pad(x, ((2, 2), (0, 0)), "edge")
    return (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10


def spectrogram(
    content: bytes, name: str, rate: int, bands: int, *, cached: bool = False
) -> Spectrogram:
    """An audio file's log-mel energies, at the sample rate `rate`.

    With `cached`, they are kept in the user's cache under a hash of the content. An entry is a
    zip archive, whose checksums tell when it is damaged and must be made again.
    """
    digest = hashlib.sha256(content).hexdigest()
    path = cache_folder() / "log-mel-2" / f"{digest}-{rate}-{bands}.npz"
    if cached:
        # A damaged archive raises nearly anything. Reading a member whole checks its checksum.
        with contextlib.suppress(Exception), zipfile.ZipFile(path) as entry:
            energies, seconds = (
                np.load(io.BytesIO(entry.read(f"{field}.npy"))) for field in Spectrogram._fields
            )
            return Spectrogram(energies, float(seconds))
    samples, own_rate = _read(content, name)
    energies = log_mel(_resampled(samples, own_rate, rate), rate, bands)
    made = Spectrogram(energies, len(samples) / own_rate)
    if cached:
        np.savez(buffer := io.BytesIO(), **made._asdict())
        write_cache(path, buffer.getvalue())
    return made
