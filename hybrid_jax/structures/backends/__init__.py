"""The seam between a recursion and the back end that runs it.

A structure checks its input, flattens it into a *problem* with one batch axis, and asks `run` for
a *task* by name. A back end is a module of this package, listed in `choice.NAMES`, with a function
for each task that it can do. Where it has no such function, or the function returns None for a
problem that it does not take, the task falls to `reference`, which does them all.

| task | takes | returns, with the batch first |
| --- | --- | --- |
| `chain_log_partition` | `chain.trellis.Trellis` | log Z |
| `chain_posterior` | the same | `chain.scaled.Posterior` |
| `chain_argmax` | the same | labels [batch, positions] |
| `chain_top_k` | the same, and `k=` | labels [batch, k, positions] |
| `chain_sample` | the same, and uniforms [batch, n, positions] | labels [batch, n, positions] |
| `chain_filtered` | the same | normalised alpha [batch, positions, labels] |
| `chain_counts` | `chain.edges.Edges` | expected counts [batch, 1, labels, labels] |
| `graph_log_partition` | `state_graph.recursion.Paths` | log Z |
| `graph_gradient` | the same | log Z, and {"scores": its gradient} |
| `graph_argmax` | the same | states [batch, frames] |
| `lattice_log_partition` | `lattice.Lattice` | log Z |
| `lattice_gradient` | the same | log Z, and {"blanks": ..., "emissions": ...} |
| `segments_log_partition` | `segments.Segments` | log Z |
| `segments_gradient` | the same | log Z, and {"segments", "pairwise", "start", "end"} |
| `segments_argmax` | the same | labels [batch, positions] |

Each problem's class says what its arrays hold. Results have the reference's shapes and types, and
its values to rounding. In particular an example with no path has log Z -inf, gradient 0 and labels
-1, an empty one has log Z 0, and whatever is forbidden has a gradient of exactly 0.

Only a `Trellis` may hold NaN or +inf. A back end that computes the chain's log messages hands them
to `chain.exact.log_partition` and `chain.exact.posterior`, which deal with those, with the masks
and with the edges' marginals. `parallel` is the shortest example.

A back end is never differentiated. The first derivative is built from the `_posterior` and
`_gradient` tasks, and all others come from the reference (see `derivatives`). Nor is it mapped:
`vmap`'s axis joins the batch, or else the reference runs, unless the module sets `MAPPABLE = True`.

A back end may also have its own version of three functions that are not tasks, which their callers
get from `dispatch.own_or`: `edge_expectation` (see `chain.exact`), which is differentiated, and
`lstm_forward` and `lstm_backward` (see `nn.recurrent`).

`use(name)` chooses a back end for a block of code, and the environment variable
HYBRID_JAX_BACKEND for a process. The default, "auto", takes the one that `choice.AUTOMATIC` gives
for the platform, which is decided when the program is lowered.
"""

from hybrid_jax.structures.backends.choice import AUTOMATIC, NAMES, chosen, use
from hybrid_jax.structures.backends.dispatch import run

__all__ = ["AUTOMATIC", "NAMES", "chosen", "run", "use"]
