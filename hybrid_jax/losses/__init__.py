"""Training objectives for any structure. Each is per example, and lower is better.

Labels that the structure forbids have loss +inf and gradient 0; a label out of range gives NaN.
"""

from hybrid_jax.losses.alignment import ctc, ctc_graph, joint_transducer, transducer
from hybrid_jax.losses.cost_aware import hinge, risk, soft_mbr, softmax_margin
from hybrid_jax.losses.likelihood import marginal_nll, nll, partial_nll
from hybrid_jax.losses.sampled import k_best_risk, sampled_risk

__all__ = [
    "ctc",
    "ctc_graph",
    "hinge",
    "joint_transducer",
    "k_best_risk",
    "marginal_nll",
    "nll",
    "partial_nll",
    "risk",
    "sampled_risk",
    "soft_mbr",
    "softmax_margin",
    "transducer",
]
