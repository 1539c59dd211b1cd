"""Pictures. Each function returns a Matplotlib figure, and none touches pyplot's global state."""

from hybrid_jax.plots.arcs import arcs
from hybrid_jax.plots.figure import png
from hybrid_jax.plots.inference import alignment, marginals, poses, reliability, transitions
from hybrid_jax.plots.results import comparison, convergence, learning_curve
from hybrid_jax.plots.series import states

__all__ = [
    "alignment",
    "arcs",
    "comparison",
    "convergence",
    "learning_curve",
    "marginals",
    "png",
    "poses",
    "reliability",
    "states",
    "transitions",
]
