"""Audio files, and the features that speech models read."""

import contextlib
import hashlib
import io
import itertools
import logging
import math
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.data.files import unreadable, write_cache
from hybrid_jax.data.registry import cache_folder
from hybrid_jax.errors import UserError

if TYPE_CHECKING:
    import soundfile

logger = logging.getLogger(__name__)

Source = bytes | Path  # an audio file's content, or where it lies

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
MAX_HOURS = 4
CEPSTRA = 13
_BLOCK_SECONDS = 60  # of a long recording that are worked on at once
_OVERRUN = 0.5  # seconds by which an excerpt may end after its file, as Kaldi allows
_CANCELLED = 0.01  # of the channels' power; an average with less has lost the speech


class Sound(NamedTuple):
    """Mono samples, and the duration of the file that they were resampled from."""

    samples: NDArray[np.float32]
    seconds: float


class Spectrogram(NamedTuple):
    """Log-mel energies [frames, bands], and the duration of the audio that they describe."""

    energies: NDArray[np.float32]
    seconds: float


def decode(content: Source, name: str, rate: int) -> NDArray[np.float32]:
    """An audio file as mono samples at `rate`. Its content tells the format, not its name."""
    return read(content, name, rate).samples


def read(source: Source, name: str, rate: int) -> Sound:
    """As `decode`, with the file's duration. Only a minute is held at the file's own rate."""
    import soundfile  # loads a C library

    try:
        with _opened(source, name) as stream, soundfile.SoundFile(stream) as file:
            _check_length(file.frames / (own := file.samplerate), name)
            blocks = list(_resampled(_mono_blocks(file, name), own, rate))
            if re.search(r"^data *: \d+ \(should be", file.extra_info, re.MULTILINE):
                logger.warning("%s is shorter than its header says; it may be cut off.", name)
    except soundfile.LibsndfileError as error:
        raise UserError(f"Cannot read {name} as audio: {error.error_string}") from None
    seconds = sum(block.seconds for block in blocks)
    if seconds < WINDOW or not all(np.isfinite(block.samples).all() for block in blocks):
        raise UserError(f"{name} is empty, shorter than {WINDOW} seconds, or not finite.")
    return Sound(np.concatenate([block.samples for block in blocks]), seconds)


def digest(source: Source, name: str) -> str:
    """A hash of an audio file's content, under which caches keep what is computed from it."""
    with _opened(source, name) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextlib.contextmanager
def _opened(source: Source, name: str) -> Iterator[io.BufferedIOBase]:
    if isinstance(source, bytes):
        yield io.BytesIO(source)
        return
    try:
        with source.open("rb") as stream:
            yield stream
    except OSError as error:
        raise UserError(f"{name}: {unreadable(source, error)}") from None


def _check_length(seconds: float, name: str) -> None:
    if seconds > MAX_HOURS * 3600:
        raise UserError(f"{name} lasts over {MAX_HOURS} hours. Cut it into parts.")


def _mono_blocks(file: "soundfile.SoundFile", name: str) -> Iterator[NDArray[np.float32]]:
    mixed = apart = 0.0
    size = _BLOCK_SECONDS * file.samplerate
    while len(channels := file.read(size, dtype="float32", always_2d=True)):
        yield (samples := channels.mean(1))
        if file.channels > 1:
            mixed += len(samples) * samples.var()
            apart += len(samples) * channels.var(0).mean()
    if mixed < _CANCELLED * apart:
        raise UserError(f"{name} has channels that cancel when averaged. Keep only one.")


def _resampled(blocks: Iterable[NDArray[np.float32]], own: int, rate: int) -> Iterator[Sound]:
    """Each block is filtered with a second of its neighbours, so the seams leave no trace."""
    before = nothing = np.zeros(0, np.float32)
    for block, after in itertools.pairwise(itertools.chain(blocks, [nothing])):
        samples = block
        if own != rate:
            from scipy.signal import resample_poly  # slow to import

            whole = resample_poly(np.concatenate([before, block, after[:own]]), rate, own)
            samples = whole[len(before) // own * rate :][: _BLOCK_SECONDS * rate]
        yield Sound(samples, len(block) / own)
        before = block[-own:]


def excerpt(path: Path, name: str, start: float, end: float | None) -> bytes:
    """The part of a file of any length between two times in seconds, as an audio file itself."""
    import soundfile  # loads a C library

    try:
        with _opened(path, name) as stream, soundfile.SoundFile(stream) as file:
            rate, seconds = file.samplerate, file.frames / file.samplerate
            end = seconds if end is None else end
            if start >= seconds or end > seconds + _OVERRUN:
                raise UserError(
                    f"{name} runs from {start:g} to {end:g} s, but the file ends at {seconds:g} s."
                )
            _check_length(end - start, name)
            first = file.seek(round(start * rate))
            samples = file.read(round(end * rate) - first, dtype="float32")
    except soundfile.LibsndfileError as error:
        raise UserError(f"Cannot read {name} as audio: {error.error_string}") from None
    # A WAV of floats holds the time of writing, which would change the hash that the cache uses.
    soundfile.write(buffer := io.BytesIO(), samples, rate, "FLOAT", format="AU")
    return buffer.getvalue()


def log_mel(samples: NDArray[np.float32], rate: int, bands: int = 40) -> NDArray[np.float32]:
    """[frames, bands]: log energies under triangular mel filters, for 25 ms every 10 ms.

    Frame t is centred on the middle of the t-th 10 ms.
    """
    size, count = round(WINDOW * rate), max(round(len(samples) / (HOP * rate)), 1)
    points, mean, last = 1 << (size - 1).bit_length(), samples.mean(), len(samples) - 1
    mels = np.log1p(np.fft.rfftfreq(points, 1 / rate) / 700)
    centres, spacing = np.linspace(math.log1p(20 / 700), mels[-1], bands + 2, retstep=True)
    filters = np.maximum(1 - abs(mels[:, None] - centres[1:-1]) / spacing, 0).astype(np.float32)

    def of_block(starts: NDArray[np.intp]) -> NDArray[np.float32]:
        index = last - abs(last - abs(np.arange(starts[0], starts[-1] + size)))  # ends are mirrors
        emphasised = (samples[index] - mean) - 0.97 * (samples[np.maximum(index - 1, 0)] - mean)
        frames = np.lib.stride_tricks.sliding_window_view(emphasised, size)[starts - starts[0]]
        power = abs(np.fft.rfft(frames * np.hamming(size).astype(np.float32), points)) ** 2
        return np.log(power @ filters + 1e-8, dtype=np.float32)

    starts = np.round((np.arange(count) + 0.5) * HOP * rate).astype(int) - size // 2
    blocks = np.array_split(starts, math.ceil(count * HOP / _BLOCK_SECONDS))
    return np.concatenate(list(map(of_block, blocks)))


def mfcc(energies: NDArray[np.float32], count: int = CEPSTRA) -> NDArray[np.float32]:
    """The first coefficients of the orthonormal cosine transform of log-mel energies."""
    from scipy.fft import dct  # slow to import

    return dct(energies, norm="ortho")[:, :count]


def deltas(x: NDArray[np.float32]) -> NDArray[np.float32]:
    """The slope of a line through the five frames around each."""
    padded = np.pad(x, ((2, 2), (0, 0)), "edge")
    return (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10


def spectrogram(
    content: Source, name: str, rate: int, bands: int, *, cached: bool = False
) -> Spectrogram:
    """An audio file's log-mel energies, at the sample rate `rate`.

    With `cached`, they are kept in the user's cache under a hash of the content. An entry is a
    zip archive, whose checksums tell when it is damaged and must be made again.
    """
    if cached:
        path = cache_folder() / "log-mel-2" / f"{digest(content, name)}-{rate}-{bands}.npz"
        # A damaged archive raises nearly anything. Reading a member whole checks its checksum.
        with contextlib.suppress(Exception), zipfile.ZipFile(path) as entry:
            energies, seconds = (
                np.load(io.BytesIO(entry.read(f"{field}.npy"))) for field in Spectrogram._fields
            )
            return Spectrogram(energies, float(seconds))
    samples, seconds = read(content, name, rate)
    made = Spectrogram(log_mel(samples, rate, bands), seconds)
    if cached:
        np.savez(buffer := io.BytesIO(), **made._asdict())
        write_cache(path, buffer.getvalue())
    return made
