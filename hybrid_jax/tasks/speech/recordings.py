"""A recording as a model hears it, and how a long one is cut into pieces."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.data.speech import Utterance
from hybrid_jax.tasks.examples import Example
from hybrid_jax.training import hosts

PIECE_SECONDS = 20  # at most; a piece has at least half of this, unless it is the last
_PAUSE_SECONDS = 0.2  # a cut falls in the middle of the quietest stretch of this length


class Analysis(NamedTuple):
    """What is computed from one recording's audio."""

    features: NDArray[np.floating]  # [frames, stack, orders, size]
    heard: NDArray[np.bool_]  # [frames, stack]: those that count in averages
    loudness: NDArray[np.floating]  # [frames], on any scale


class Recording(NamedTuple):
    """An utterance with its features. A host that has not computed them does so when asked."""

    utterance: Utterance
    frames: int
    seconds: float  # the audio's true duration, which its last frame may overrun
    analysis: Callable[[], Analysis]
    start: float = 0.0  # of a piece, in seconds from the start of its recording

    def features(self) -> NDArray[np.floating]:
        """[frames, stack, orders, size]."""
        return self.analysis().features

    def heard(self) -> NDArray[np.bool_]:
        """[frames, stack]: the frames that count in averages."""
        return self.analysis().heard

    def pieces(self, step: float) -> list["Recording"]:
        """The recording, cut at pauses. `step` is the seconds from one frame to the next."""

        def piece(first: int, end: int) -> Recording:
            analysis = Analysis._make(x[first:end] for x in self.analysis())
            seconds = (self.seconds if end == self.frames else end * step) - first * step
            return Recording(self.utterance, end - first, seconds, lambda: analysis, first * step)

        return list(itertools.starmap(piece, cut(self.analysis().loudness, step)))


Analyser = Callable[[int], tuple[Analysis, float]]  # an utterance's, and its seconds, by its number


def recordings(
    utterances: Sequence[Utterance], analyser: Analyser
) -> list[Callable[[], Recording]]:
    """For each, a function that gives it or says what is wrong with its audio."""
    analysed = cache(analyser)

    def size(i: int) -> tuple[int, float]:
        return len(analysed(i)[0].features), analysed(i)[1]

    sizes = hosts.share_out(size, len(utterances))

    def recording(i: int) -> Recording:
        frames, seconds = sizes[i]()
        return Recording(utterances[i], frames, seconds, lambda: analysed(i)[0])

    return [partial(recording, i) for i in range(len(utterances))]


def utterance_of(example: Example) -> Utterance:
    """An example's utterance, whether or not its audio has been loaded."""
    return example.inputs.utterance if isinstance(example.inputs, Recording) else example.inputs


def cut(loudness: NDArray[np.floating], step: float) -> list[tuple[int, int]]:
    """The first frame and the end of each piece of a recording, given each frame's loudness."""
    longest, pause = round(PIECE_SECONDS / step), max(round(_PAUSE_SECONDS / step), 1)
    edges = [0]
    while len(loudness) - edges[-1] > longest:
        first = edges[-1] + longest // 2
        choices = loudness[first : min(edges[-1] + longest, len(loudness) - longest // 4)]
        quietest = np.convolve(choices, np.ones(pause), "valid").argmin()
        edges.append(first + int(quietest) + pause // 2)
    return list(itertools.pairwise([*edges, len(loudness)]))


class InPieces(Mapping[Any, Any]):
    """The answer for a long recording: an answer for each of its pieces.

    Where those are dictionaries, so is this, and each of its entries is again `InPieces`.
    """

    def __init__(self, pieces: Sequence[Recording], answers: Sequence[Any]) -> None:
        self.pieces, self.answers = pieces, answers

    def __getitem__(self, key: Any) -> "InPieces":
        return InPieces(self.pieces, [answer[key] for answer in self.answers])

    def __iter__(self) -> Iterator[Any]:
        return iter(self.answers[0])

    def __len__(self) -> int:
        return len(self.answers[0])


def joined(groups: Sequence[Sequence[Recording]], answers: dict[int, Any]) -> dict[int, Any]:
    """Each recording's answer by its number, from those of all their pieces by theirs."""
    numbers = itertools.count()
    each = ([answers[next(numbers)] for _ in group] for group in groups)
    return {
        number: InPieces(group, own) if own[1:] else own[0]
        for number, (group, own) in enumerate(zip(groups, each, strict=True))
    }


def by_piece(answer: Any, recording: Recording) -> list[tuple[Any, Recording]]:
    """The answer for each piece of a recording, with that piece. A short one is its only piece."""
    if isinstance(answer, InPieces):
        return list(zip(answer.answers, answer.pieces, strict=True))
    return [(answer, recording)]


def frames_of(answer: Any, recording: Recording) -> NDArray[Any]:
    """An answer that has a row for each frame, as one array without padding."""
    return np.concatenate([rows[: piece.frames] for rows, piece in by_piece(answer, recording)])
