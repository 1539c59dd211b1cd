"""A picture of hidden states over the signal that they explain."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.patches import Patch
from numpy.typing import ArrayLike, NDArray

from hybrid_jax.errors import UserError
from hybrid_jax.plots.figure import Figure
from hybrid_jax.structures.hmm.columns import as_table
from hybrid_jax.structures.hmm.sequences import Observations

_MOST_COLUMNS = 24
_MOST_BANDS = 4000  # several for each pixel; a longer path is drawn from evenly spaced frames
_FEW_FRAMES = 200  # up to here each value is marked, so that one between two gaps can be seen
_TINT = 0.35


def states(
    observations: Observations, path: ArrayLike, labels: Sequence[str] | None = None
) -> Figure:
    """One sequence, with a panel for each column, on a background coloured by each frame's state.

    Args:
        observations: an array [T] or [T, D], or a DataFrame, whose index gives the horizontal axis
            if it is rising numbers or times.
        path: the state at each frame, such as `hmm.predict(observations)`. -1 is left blank. A
            column of words will do too, and its gaps are left blank.
        labels: a name for each state that `path` gives as a number.

    Returns:
        A Matplotlib figure.

    >>> len(states(np.zeros((4, 2)), [0, 0, 1, 1], labels=["empty", "occupied"]).axes)
    2
    """
    import pandas

    table, path = as_table(observations), np.asarray(path)
    if path.ndim == 1 and path.dtype.kind in "OUT" and labels is None:
        numbers, words = pandas.factorize(path, sort=True)
        path, labels = np.asarray(numbers), list(map(str, words))
    if table is None and np.ndim(observations) in (1, 2):  # type: ignore[arg-type]
        table = pandas.DataFrame(np.asarray(observations))
    if (
        table is None
        or path.shape != (len(table),)
        or path.dtype.kind not in "iub"
        or not path.size
    ):
        raise UserError("Give one sequence, and a path with a state for each of its frames.")
    if table.shape[1] > _MOST_COLUMNS:
        raise UserError(f"Choose at most {_MOST_COLUMNS} of the {table.shape[1]} columns to plot.")
    path = path.astype(int)
    names = [f"state {k}" for k in range(path.max() + 1)] if labels is None else list(labels)
    if path.max() >= len(names):
        raise UserError(f"path has state {path.max()}, but there are {len(names)} labels.")

    index = table.index
    ordered = index.dtype.kind in "iufM" and index.is_monotonic_increasing and index.is_unique
    times = (index.tz_localize(None) if getattr(index, "tz", None) else index).to_numpy()
    times = times if ordered else np.arange(len(table))
    colours = _colours(len(names))
    figure = Figure(figsize=(10, 1 + 1.3 * table.shape[1]), layout="constrained")
    panels = figure.subplots(table.shape[1], sharex=True, squeeze=False)[:, 0]
    for axes, (name, column) in zip(panels, table.items(), strict=True):
        _draw_signal(axes, times, column)
        _shade(axes, times, path, colours)
        axes.set_ylabel("" if name is None else str(name), parse_math=False)
    panels[-1].set_xlabel(str(index.name or "") if ordered else "frame", parse_math=False)
    if times.dtype.kind == "M":
        axis = panels[-1].xaxis
        axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator()))
    patches = [Patch(facecolor=colour) for colour in colours[:-1]]
    legend = figure.legend(patches, names, loc="outside upper center", ncols=8, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _colours(count: int) -> NDArray[np.float64]:
    """A pale colour for each state, and a last, clear one for -1."""
    few = colormaps["tab10"]
    colours = (
        few(np.arange(count)) if count <= few.N else colormaps["turbo"](np.linspace(0, 1, count))
    )
    return np.vstack([colours * [1, 1, 1, _TINT], np.zeros(4)])


def _draw_signal(axes: Axes, times: NDArray[Any], column: Any) -> None:
    marker = "." if len(column) <= _FEW_FRAMES else ""
    if column.dtype.kind in "iuf":
        axes.plot(times, column.to_numpy(float, na_value=np.nan), "k-", lw=0.8, marker=marker)
        return
    categories = column.astype("category").cat
    axes.plot(times, categories.codes.where(categories.codes >= 0), "k.", markersize=3)
    names = list(map(str, categories.categories))
    if len(names) <= _MOST_COLUMNS:
        axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.margins(y=0.2)


def _shade(axes: Axes, times: NDArray[Any], path: NDArray[Any], colours: NDArray[Any]) -> None:
    """Each frame's band reaches halfway to its neighbours."""
    step = len(path) // _MOST_BANDS + 1
    places = np.asarray(axes.convert_xunits(times), float)
    centres, margin = places[::step], np.ptp(places) / max(len(places) - 1, 1) / 2 or 0.5
    edges = np.r_[places[0] - margin, (centres[1:] + centres[:-1]) / 2, places[-1] + margin]
    limits = axes.get_ylim()
    axes.pcolorfast(edges, limits, colours[np.maximum(path[::step], -1)][None], zorder=0)
    axes.set(xlim=edges[[0, -1]], ylim=limits)
