"""A figure that needs no pyplot to be saved, or to be shown in a notebook."""

import io

import matplotlib.figure


def png(figure: matplotlib.figure.Figure) -> bytes:
    """Render a figure.

    Args:
        figure: Any Matplotlib figure.

    Returns:
        The content of a PNG file.

    >>> png(Figure())[1:4]
    b'PNG'
    """
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


class Figure(matplotlib.figure.Figure):
    """Jupyter draws a plain figure only once pyplot has been imported."""

    _repr_png_ = png
