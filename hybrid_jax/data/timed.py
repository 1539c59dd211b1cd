"""Labels with times, and their file formats: CTM and Praat's TextGrid."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hybrid_jax.data.files import read_lines
from hybrid_jax.errors import UserError
from hybrid_jax.spellings import composed

_ROUNDING = 0.021  # seconds by which labels may overlap, where their times have two decimals


class Timed(NamedTuple):
    """A phone or a word, in seconds."""

    start: float
    end: float
    label: str


def ctm_name(name: str) -> str:
    """A recording's name as one field, which can also name a file."""
    return re.sub(r"[\s/\\:]", "_", name).lstrip(".") or "_"


def ctm_lines(name: str, labels: Iterable[Timed]) -> list[str]:
    """Name, channel, start, duration and label. Times have a third decimal only if they need it."""

    def written(seconds: float) -> str:
        return f"{seconds:.3f}".removesuffix("0")

    return [
        f"{ctm_name(name)} 1 {written(start)} {written(end - start)} {label}"
        for start, end, label in labels
    ]


def read_ctm(path: Path, encoding: str = "utf-8") -> dict[str, list[Timed]]:
    """Each recording's labels, in order of time. They must be one track, on one channel."""
    tracks: dict[str, list[tuple[Timed, int]]] = {}  # with the numbers of their lines
    channels: dict[str, str] = {}
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip() or line.lstrip().startswith(";;"):
            continue
        try:
            name, channel, start, duration, label, *_ = line.split()
            timed = Timed(float(start), float(start) + float(duration), composed(label))
            if not 0 <= timed.start <= timed.end < math.inf:
                raise ValueError
        except ValueError:
            raise UserError(
                f"{path}, line {number}: not name, channel, start, duration, label."
            ) from None
        if (first := channels.setdefault(name, channel)) != channel:
            raise UserError(
                f"{path}, line {number}: {name} has labels on the channels {first} and {channel}, "
                "but a recording's channels are averaged. Save each as a recording of its own, "
                "and use those names in data.alignments."
            )
        tracks.setdefault(name, []).append((timed, number))
    for track in tracks.values():
        track.sort()
        for (before, other), (after, number) in itertools.pairwise(track):
            if before.end - after.start > _ROUNDING:
                raise UserError(
                    f"{path}, line {number}: it overlaps line {other}. "
                    "data.alignments has one label at a time, with its start and its duration."
                )
    return {name: [timed for timed, _ in track] for name, track in tracks.items()}


def textgrid(tiers: Mapping[str, Sequence[Timed]], duration: float) -> str:
    """Praat's long text format. Gaps become empty intervals, as it requires."""

    def extent(start: float, end: float) -> list[str]:
        return [f"xmin = {start:.3f}", f"xmax = {end:.3f}"]

    def quoted(text: str) -> str:
        return '"' + text.replace('"', '""') + '"'

    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *extent(0, duration)]
    lines += ["tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, labels) in enumerate(tiers.items(), 1):
        intervals, now = [], 0.0
        for start, end, label in [*labels, Timed(duration, duration, "")]:
            intervals += [
                x
                for x in (Timed(now, start, ""), Timed(start, end, label))
                if x.end - x.start > 5e-4
            ]
            now = end
        tier = ['class = "IntervalTier"', f"name = {quoted(name)}", *extent(0, duration)]
        tier.append(f"intervals: size = {len(intervals)}")
        for index, (start, end, label) in enumerate(intervals, 1):
            tier += [
                f"intervals [{index}]:",
                *(f"    {x}" for x in (*extent(start, end), f"text = {quoted(label)}")),
            ]
        lines += [f"    item [{number}]:", *(f"        {x}" for x in tier)]
    return "\n".join(lines) + "\n"
