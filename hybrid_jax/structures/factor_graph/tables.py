"""The form in which both kinds of inference take a graph's potentials."""

from collections import defaultdict
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from hybrid_jax.structures.factor_graph.factors import Factors, Topology
from hybrid_jax.structures.logspace import common_offset, count, freeze_forbidden, is_invalid, valid


class Tables(NamedTuple):
    """Potentials with one batch axis and no common offsets. An invalid example holds zeros."""

    topology: Topology
    unary: Float[Array, "batch variables labels"]
    groups: list[Float[Array, "#batch #factors ..."]]
    offset: Float[Array, " batch"]  # what the common offsets added to every score
    invalid: Bool[Array, " batch"]
    places: list[tuple[int, slice]]  # where each of the caller's groups now is


def prepare(topology: Topology, unary: Array, groups: list[Array]) -> Tables:
    """Groups of one shape are joined, so a thousand single factors compile like one group.

    A table that several factors share stays a group of its own, and is never copied for each.
    """
    alike = defaultdict(list)
    for number, (scopes, table) in enumerate(zip(topology.scopes, groups, strict=True)):
        shared = table.shape[1] != len(scopes)
        alike[number if shared else (len(table), table.shape[2:])].append(number)
    joined, places = [], {}
    for group, members in enumerate(alike.values()):
        scopes = np.concatenate([topology.scopes[i] for i in members])
        joined.append(Factors(scopes, jnp.concatenate([groups[i] for i in members], 1)))
        first = 0
        for member in members:
            last = first + len(topology.scopes[member])
            places[member], first = (group, slice(first, last)), last

    arrays = [jnp.where(topology.padding[None], -jnp.inf, unary)]
    arrays += [jnp.asarray(group.log_potentials) for group in joined]
    counts = [len(topology.num_states), *(len(group.scopes) for group in joined)]
    offset, invalid = jnp.zeros(len(unary), unary.dtype), jnp.zeros(len(unary), bool)
    for number, (table, size) in enumerate(zip(arrays, counts, strict=True)):
        states = tuple(range(2, table.ndim))
        table = freeze_forbidden(table if size else table[:, :0])
        invalid |= count(is_invalid(table), (1, *states)) > 0
        shift = common_offset(valid(table), states)
        arrays[number] = valid(table) - shift
        offset += shift.sum((1, *states)) * (size // max(table.shape[1], 1))
    return Tables(
        Topology(topology.num_states, joined),
        arrays[0],
        arrays[1:],
        offset,
        invalid,
        [places[number] for number in range(len(groups))],
    )
