"""A picture of a distribution over one sentence's dependency trees."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path
from numpy.typing import ArrayLike, NDArray

from hybrid_jax.plots.figure import Figure

_INCHES_PER_CHARACTER = 0.09
_SPACE = 3  # characters between two words
_WIDEST = 60  # inches; the words of a longer sentence are set smaller
_FONT_SIZE = 10
_LEGEND = 1.0  # inches, for the colour bar and its labels
_RISE = 0.5  # an arc's height over the square root of its width, both in inches


def arcs(
    probabilities: ArrayLike,
    words: Sequence[str],
    heads: ArrayLike | None = None,
    *,
    threshold: float = 0.02,
) -> Figure:
    """Arrows from heads to their dependents, darker and thicker the more probable they are.

    Args:
        probabilities: [T, T + 1], one sentence's `marginals` under a `DependencyTree`. Padding
            after the words is left out.
        words: the sentence.
        heads: a decoded or true tree, to draw below the words.
        threshold: less probable arcs are not drawn.

    Returns:
        The figure.

    >>> p = hj.DependencyTree(jnp.zeros((2, 3)))
    >>> figure = arcs(hj.marginals(p), ["Dogs", "bark"], hj.argmax(p))
    """
    table, count = np.asarray(probabilities, float), len(words)
    fits = table.ndim == 2 and len(table) >= count and table.shape[1] == len(table) + 1
    if not fits or table[count:].any():
        raise ValueError(
            f"probabilities has shape {table.shape}, which does not fit {(count, count + 1)}."
        )
    names = ["ROOT", *words]
    widths = np.array([len(name) + _SPACE for name in names]) * _INCHES_PER_CHARACTER
    scale = min(_WIDEST / widths.sum(), 1)
    centres = (widths.cumsum() - widths / 2) * scale

    figure = Figure()
    axes, colours = figure.subplots(), ListedColormap(colormaps["Blues"](np.linspace(0.2, 1)))
    for centre, name in zip(centres, names, strict=True):
        axes.text(
            centre, 0, name, ha="center", va="center", size=_FONT_SIZE * scale, parse_math=False
        )
    likely = sorted(np.argwhere(table >= threshold).tolist(), key=lambda arc: table[*arc])
    for word, head in likely:
        chance = table[word, head]
        _arrow(axes, centres[[head, word + 1]], 1, colours(chance), 0.7 + 1.6 * chance)
    for word, head in enumerate(_tree(heads, count)):
        _arrow(axes, centres[[head, word + 1]], -1, "C1", 1.2)

    axes.update_datalim([(0, -0.2), (widths.sum() * scale, 0.2)])
    axes.margins(0, 0.03)
    axes.set_axis_off()
    # Laid out by hand, so that a unit of the axes is an inch and the words have the room they need.
    width, height = axes.dataLim.width + _LEGEND, max(axes.dataLim.height + 0.2, 1.6)
    figure.set_size_inches(width, height)
    axes.set_position((0, 0, 1 - _LEGEND / width, 1))
    bar = figure.add_axes((1 - 0.85 * _LEGEND / width, 0.1, 0.1 * _LEGEND / width, 0.8))
    figure.colorbar(ScalarMappable(Normalize(0, 1), colours), bar, label="probability")
    return figure


def _tree(heads: ArrayLike | None, count: int) -> list[int]:
    if heads is None:
        return []
    given = np.asarray(heads)
    if given.ndim != 1 or len(given) < count or not np.isin(given[:count], range(count + 1)).all():
        raise ValueError(f"heads should give each of the {count} words a head in 0..{count}.")
    return given[:count].tolist()


def _arrow(axes: Axes, ends: NDArray, side: int, colour: object, thickness: float) -> None:
    """An arch above or below the words. It leaves beside the head's centre, where arrows arrive."""
    head, dependent = ends
    head += 0.07 * np.sign(dependent - head)
    foot = 0.12 * side
    top = foot + side * _RISE * np.sqrt(abs(dependent - head))
    corners = [(head, foot), (head, top), (dependent, top), (dependent, foot)]
    path = Path(corners, [Path.MOVETO, *[Path.CURVE4] * 3])
    style = {"arrowstyle": "-|>", "mutation_scale": 9, "color": colour, "linewidth": thickness}
    axes.add_patch(FancyArrowPatch(path=path, **style))  # type: ignore[arg-type]
