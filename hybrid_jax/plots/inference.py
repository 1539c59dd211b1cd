"""Pictures of what a model believes: marginals, transitions, alignments and heat maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from hybrid_jax.plots.figure import Figure


def _matrix(name: str, values: ArrayLike, rows: int, columns: int) -> NDArray[np.float64]:
    if (array := np.asarray(values, float)).shape != (rows, columns):
        raise ValueError(f"{name} has shape {array.shape}, which does not fit {(rows, columns)}.")
    return array


def _grid(columns: Sequence[str], rows: Sequence[str]) -> tuple[Figure, Axes]:
    size = min(2.2 + 0.5 * len(columns), 24), min(1.4 + 0.32 * len(rows), 24)
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    slant: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(columns)), columns, parse_math=False, **slant)
    axes.set_yticks(range(len(rows)), rows, parse_math=False)
    return figure, axes


def marginals(
    probabilities: ArrayLike,
    words: Sequence[str],
    labels: Sequence[str],
    path: ArrayLike | None = None,
) -> Figure:
    """Draw one sentence's marginals.

    Args:
        probabilities: The marginals, [words, labels].
        words: The text under each column.
        labels: The name of each row.
        path: A labelling [words] to draw through the marginals.

    Returns:
        The figure.

    >>> figure = marginals([[0.9, 0.1], [0.3, 0.7]], ["time", "flies"], ["NOUN", "VERB"], [0, 1])
    """
    table = _matrix("probabilities", probabilities, len(words), len(labels))
    figure, axes = _grid(words, labels)
    image = axes.imshow(table.T, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    figure.colorbar(image, label="probability")
    if path is not None:
        axes.plot(np.where(np.less(path, 0), np.nan, path), "o-", color="C1")
    return figure


def transitions(pairwise: ArrayLike, labels: Sequence[str]) -> Figure:
    """Draw a table of log-potentials, with what is forbidden in grey.

    Args:
        pairwise: The table, [from, to].
        labels: The name of each label.

    Returns:
        The figure.

    >>> figure = transitions([[0.5, -np.inf], [0.0, 1.0]], ["O", "I-X"])
    """
    table = np.ma.masked_invalid(_matrix("pairwise", pairwise, len(labels), len(labels)))
    figure, axes = _grid(labels, labels)
    colours = colormaps["viridis"].with_extremes(bad="0.85")
    figure.colorbar(axes.imshow(table, cmap=colours, aspect="auto"), label="log-potential")
    axes.set(xlabel="to", ylabel="from")
    return figure


def alignment(
    spectrogram: ArrayLike, intervals: Sequence[tuple[float, float, str]], step: float = 0.01
) -> Figure:
    """Draw timed words or phones over a spectrogram.

    Args:
        spectrogram: Features, [frames, bands].
        intervals: Each is (start, end, label) in seconds, as a speech model's `predict` gives it.
        step: The seconds from one frame to the next.

    Returns:
        The figure.

    >>> figure = alignment(np.ones((50, 40)), [(0.0, 0.2, "no"), (0.2, 0.5, "yes")])
    """
    features = np.asarray(spectrogram, float)
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    axes = figure.subplots()
    extent = 0, len(features) * step, 0, features.shape[1]
    axes.imshow(features.T, origin="lower", aspect="auto", cmap="magma", extent=extent)
    axes.vlines([time for *times, _ in intervals for time in times], *extent[2:], "white", lw=0.8)
    middles, names = [(start + end) / 2 for start, end, _ in intervals], [x[2] for x in intervals]
    axes.secondary_xaxis("top").set_xticks(middles, names, parse_math=False)
    axes.set(xlabel="seconds", ylabel="band", xlim=extent[:2])
    return figure


def reliability(confidence: ArrayLike, right: ArrayLike, bins: int = 15) -> Figure:
    """Draw how often predictions are right against their confidence, above a histogram of that.

    Args:
        confidence: The probability that the model gave each prediction, in any shape.
        right: Whether each prediction was right, in the same shape.
        bins: The number of equal ranges of confidence.

    Returns:
        The figure.

    >>> figure = reliability([0.9, 0.8, 0.6], [True, True, False])
    """
    confidence, right = np.ravel(confidence), np.ravel(right).astype(float)
    edges = np.linspace(0, 1, bins + 1)
    counts, stated, found = (
        np.histogram(confidence.clip(0, 1), edges, weights=x)[0] for x in (None, confidence, right)
    )
    figure = Figure(figsize=(4, 4.6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    top.plot([0, 1], [0, 1], "--", color="0.6")
    top.plot(*(x[counts > 0] / counts[counts > 0] for x in (stated, found)), "o-")
    top.set(ylabel="share that is right")
    bottom.stairs(counts, edges, fill=True)
    bottom.set(xlabel="confidence", ylabel="predictions")
    return figure


def poses(stages: dict[str, ArrayLike], limbs: Sequence[tuple[int, int]]) -> Figure:
    """Draw heat maps with their skeletons, in a row for each stage and a column for each person.

    Args:
        stages: Heat maps [people, joints, rows, columns], by the title of their row.
        limbs: The pairs of joints to join with a line.

    Returns:
        The figure.

    >>> figure = poses({"detector": np.ones((1, 2, 8, 8))}, [(0, 1)])
    """
    arrays = {name: np.asarray(maps, float) for name, maps in stages.items()}
    people, joints, _, width = next(iter(arrays.values())).shape
    figure = Figure(figsize=(0.4 + 1.8 * people, 1.8 * len(arrays)), layout="constrained")
    colours = colormaps["hsv"](np.arange(joints) / joints)[:, :3]
    panels = figure.subplots(len(arrays), people, squeeze=False)
    for row, (name, array) in zip(panels, arrays.items(), strict=True):
        row[0].set_ylabel(name, parse_math=False)
        for axes, maps in zip(row, array, strict=True):
            strength = maps / maps.max((1, 2), keepdims=True)
            axes.imshow(np.einsum("jyx,jc->yxc", strength, colours).clip(0, 1))
            y, x = np.divmod(maps.reshape(joints, -1).argmax(1), width)
            axes.plot(x[np.transpose(limbs)], y[np.transpose(limbs)], color="white", lw=1)
            axes.set(xticks=[], yticks=[])
    return figure
