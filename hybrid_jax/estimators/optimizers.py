"""Minimising a function of a tree of arrays. Every optimiser is an Optax transformation.

Those with a line search are given the objective itself, as `value_fn`, by `descend` and
`search_steps`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree
from numpy.typing import NDArray

from hybrid_jax.estimators.line_search import Objective, wolfe_search

MAX_NEWTON_PARAMETERS = 5000
_HESSIAN_ROWS = 16  # that are computed at once
_EIGENVALUE_ROUNDINGS = 100  # an eigenvalue's error, in roundings of the largest
_SOLVER_TOLERANCE = 0.01  # conjugate gradients stop at a residual of this share of the gradient


class Minimum(NamedTuple):
    """What `minimize` returns.

    Attributes:
        params: The last parameters.
        values: The objective at the start and after each step.
    """

    params: PyTree
    values: NDArray[np.float64]


class Descent(NamedTuple):
    """The parameters and state after a step, and the value and the gradient's norm before it."""

    params: PyTree
    state: optax.OptState
    value: Array
    norm: Array


def _second_order(
    solve: Callable[[Callable[[Array], Array], Array], Array],
) -> optax.GradientTransformation:
    """Steps along -solve(product with the Hessian, gradient), as far as a line search says."""

    def update(
        gradient: PyTree, state: optax.OptState, params: PyTree, *, value_fn: Objective, **_: object
    ) -> tuple[PyTree, optax.OptState]:
        point, restore = ravel_pytree(params)
        slope = ravel_pytree(gradient)[0]
        slope_at = jax.grad(lambda x: value_fn(restore(x)))
        step = solve(lambda v: jax.jvp(slope_at, (point,), (v,))[1], slope)
        # Where the curvature is negative the step may lead uphill, which the gradient never does.
        return restore(-jnp.where(jnp.vdot(step, slope) > 0, step, slope)), state

    direction = optax.GradientTransformationExtraArgs(lambda _: optax.EmptyState(), update)
    return optax.chain(direction, wolfe_search())


def _divided(slope: Float[Array, " n"], hessian: Float[Array, "n n"]) -> Float[Array, " n"]:
    """The slope times the Hessian's inverse, with each eigenvalue taken as positive.

    The parameters are first scaled to one curvature. Otherwise a steep one would hide the others'
    eigenvalues in its rounding.
    """
    eps = jnp.finfo(slope.dtype).eps
    units = jnp.sqrt(abs(hessian.diagonal()) + eps * abs(hessian).max(1))
    units = jnp.where(units > 0, units, 1)
    curvatures, axes = jnp.linalg.eigh(hessian / jnp.outer(units, units))
    along = jnp.matmul(slope / units, axes, precision="highest")
    along /= abs(curvatures) + _EIGENVALUE_ROUNDINGS * eps * abs(curvatures).max()
    return jnp.matmul(axes, along, precision="highest") / units


def newton(damping: float = 0.01) -> optax.GradientTransformation:
    """Newton's method with the whole Hessian, for up to 5,000 parameters.

    Args:
        damping: This times the gradient's norm is added to the Hessian's diagonal. A singular
            Hessian, such as that of free tables, then does no harm, and near the minimum the
            steps are still Newton's.

    Returns:
        An optimiser with a line search, for `minimize` or `fit_loglinear`.

    >>> round(float(minimize(lambda x: (x - 3) ** 2, 0.0, newton()).params), 3)
    3.0
    """

    def solve(product: Callable[[Array], Array], slope: Array) -> Array:
        if len(slope) > MAX_NEWTON_PARAMETERS:
            raise ValueError(
                f"Newton's method takes up to {MAX_NEWTON_PARAMETERS:,} parameters, not "
                f"{len(slope):,}. Use conjugate_gradient or lbfgs."
            )
        identity = jnp.eye(len(slope), dtype=slope.dtype)
        hessian = jax.lax.map(product, identity, batch_size=_HESSIAN_ROWS)
        return _divided(slope, hessian + damping * jnp.linalg.norm(slope) * identity)

    return _second_order(solve)


def conjugate_gradient(products: int = 30, damping: float = 0.01) -> optax.GradientTransformation:
    """Hessian-free Newton, in which conjugate gradients find each step.

    Args:
        products: The most products with the Hessian to take for one step.
        damping: This times the gradient's norm is added to the Hessian's diagonal.

    Returns:
        An optimiser with a line search, for `minimize` or `fit_loglinear`.

    >>> round(float(minimize(lambda x: (x - 3) ** 2, 0.0, conjugate_gradient()).params), 3)
    3.0
    """

    def solve(product: Callable[[Array], Array], slope: Array) -> Array:
        ridge = damping * jnp.linalg.norm(slope)
        return jax.scipy.sparse.linalg.cg(
            lambda v: product(v) + ridge * v, slope, tol=_SOLVER_TOLERANCE, maxiter=products
        )[0]

    return _second_order(solve)


def lbfgs(memory: int = 10) -> optax.GradientTransformation:
    """Limited-memory BFGS.

    Args:
        memory: The number of past steps from which the Hessian is estimated.

    Returns:
        An optimiser with a line search, for `minimize` or `fit_loglinear`.

    >>> round(float(minimize(lambda x: (x - 3) ** 2, 0.0, lbfgs(5)).params), 3)
    3.0
    """
    return optax.lbfgs(memory_size=memory, linesearch=wolfe_search())


def momentum(learning_rate: float, decay: float = 0.9) -> optax.GradientTransformation:
    """Gradient descent with momentum.

    Args:
        learning_rate: The size of a step.
        decay: The share of the velocity that is kept from one step to the next.

    Returns:
        An optimiser for `minimize` or `fit_loglinear`.

    >>> round(float(minimize(lambda x: (x - 3) ** 2, 0.0, momentum(0.2, 0.3)).params), 3)
    3.0
    """
    return optax.sgd(learning_rate, decay)


sgd, adam = optax.sgd, optax.adam


def _step(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    params: PyTree,
    state: optax.OptState,
    value: Array,
    gradient: PyTree,
) -> Descent:
    changes, state = optax.with_extra_args_support(optimizer).update(
        gradient, state, params, value=value, grad=gradient, value_fn=objective
    )
    return Descent(optax.apply_updates(params, changes), state, value, optax.tree.norm(gradient))


def descend(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    params: PyTree,
    state: optax.OptState,
) -> Descent:
    """One step of any optimiser."""
    if optax.tree.get(state, "grad") is not None:  # a line search ended here, and kept both
        value, gradient = optax.value_and_grad_from_state(objective)(params, state=state)
    else:
        value, gradient = jax.value_and_grad(objective)(params)
    return _step(objective, optimizer, params, state, value, gradient)


def search_steps(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    params: PyTree,
    state: optax.OptState,
    steps: int,
) -> Descent:
    """Several steps of an optimiser with a line search, which alone calls the objective.

    A new state has an infinite value and a gradient of 0. So one more step comes first, which goes
    nowhere, and leaves in the state the value and the gradient at the start.
    """

    def step(number: Array, last: Descent) -> Descent:
        known = (optax.tree.get(last.state, name) for name in ("value", "grad"))
        following = _step(objective, optimizer, last.params, last.state, *known)
        if (count := optax.tree.get(following.state, "count")) is None:
            return following
        # L-BFGS must not count that step, or it would estimate the curvature from it.
        count = jnp.where(number < 0, 0, count)
        return following._replace(state=optax.tree.set(following.state, count=count))

    value = optax.tree.get(state, "value")
    first = jnp.where(value == jnp.inf, -1, 0)
    return jax.lax.fori_loop(first, steps, step, Descent(params, state, value, value))


def start(optimizer: optax.GradientTransformation, params: PyTree) -> optax.OptState:
    """The optimiser's first state, with the types of every later one so that it compiles once."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), optimizer.init(params))


def minimize(
    objective: Callable[..., Float[Array, ""]],
    params: PyTree,
    optimizer: optax.GradientTransformation | None = None,
    *,
    args: tuple[PyTree, ...] = (),
    iterations: int = 200,
    tolerance: float = 1e-4,
) -> Minimum:
    """Minimise a function of a tree of arrays.

    Args:
        objective: A scalar function, which is called as `objective(params, *args)`.
        params: Where to start.
        optimizer: Any Optax optimiser; by default L-BFGS.
        args: Further arguments. Large arrays compile faster here than in a closure.
        iterations: The most steps to take.
        tolerance: Stop once the gradient's norm is below this.

    Returns:
        The last parameters, and the objective at each step.

    >>> found = minimize(lambda x: ((x - 3) ** 2).sum(), jnp.zeros(2), momentum(0.2, 0.3))
    >>> round(float(found.params[0]), 3)
    3.0
    """
    optimizer = optimizer or lbfgs()
    if not hasattr(optimizer, "update"):
        raise TypeError(f"optimizer is {optimizer!r}. Give one that is built, such as newton().")

    @jax.jit
    def step(params: PyTree, state: optax.OptState, args: tuple[PyTree, ...]) -> Descent:
        return descend(lambda x: objective(x, *args), optimizer, params, state)

    params = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x, float)), params)
    state, values = start(optimizer, params), []
    for iteration in range(iterations + 1):
        following, state, value, norm = step(params, state, args)
        values.append(float(value))
        if not np.isfinite([values[-1], float(norm)]).all():
            raise ValueError(
                f"The objective or its gradient is not finite after {iteration} steps."
            )
        if norm <= tolerance or iteration == iterations:
            break
        params = following
    return Minimum(params, np.array(values))
