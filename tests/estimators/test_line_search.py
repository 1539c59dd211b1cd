import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from hybrid_jax.estimators import optimizers
from hybrid_jax.estimators.line_search import wolfe_search


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def searched(function, x, direction):
    search = wolfe_search()
    value, gradient = jax.value_and_grad(function)(x)
    state = optimizers.start(search, x)
    return search.update(direction, state, x, value=value, grad=gradient, value_fn=function)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
@pytest.mark.parametrize(
    "function",
    [rosenbrock, lambda x: (x - jnp.log(3 - x) + jnp.exp(-4 * x)).sum()],
    ids=["a curved valley", "NaN beyond a wall"],
)
def test_the_step_meets_the_strong_wolfe_conditions(function, scale):
    x = jnp.array([-0.5, 0.2])
    value, gradient = jax.value_and_grad(function)(x)
    change, state = searched(function, x, -scale * gradient)
    after, last_gradient = jax.value_and_grad(function)(x + change)
    assert after <= value + 1e-4 * gradient @ change < value
    assert abs(last_gradient @ change) <= 0.9 * abs(gradient @ change)
    np.testing.assert_allclose([state.value, *state.grad], [after, *last_gradient], 1e-4, 1e-4)


def test_no_step_is_taken_where_every_one_is_nan():
    x = jnp.zeros(1)
    change, state = searched(lambda x: jnp.where(x > 0, jnp.nan, -x).sum(), x, jnp.ones(1))
    assert change == 0 and state.value == 0 and state.grad == -1


@pytest.mark.parametrize("build", [optimizers.lbfgs, optimizers.conjugate_gradient])
def test_searching_several_steps_at_once_follows_single_steps(build):
    optimizer, x = build(), jnp.array([-1.2, 1.0, 0.5])
    single = several = optimizers.Descent(x, optimizers.start(optimizer, x), None, None)
    one = jax.jit(lambda *x: optimizers.descend(rosenbrock, optimizer, *x))
    three = jax.jit(lambda *x: optimizers.search_steps(rosenbrock, optimizer, *x, 3))
    for _ in range(2):
        for _ in range(3):
            single = one(*single[:2])
        several = three(*several[:2])
        np.testing.assert_allclose(several.params, single.params, atol=1e-3)
        np.testing.assert_allclose(several[2:], single[2:], 1e-2)


def test_the_objective_is_compiled_once_and_the_state_is_that_of_optax():
    optimizer, x = optimizers.lbfgs(), jnp.ones(3)
    state = optimizers.start(optimizer, x)
    steps = jax.jit(
        lambda *x: optimizers.search_steps(lambda x: jnp.tan(x).sum(), optimizer, *x, 5)
    )
    assert steps.lower(x, state).as_text().count(".tan ") == 1
    assert jax.tree.structure(state) == jax.tree.structure(optax.lbfgs().init(x))


def test_newton_is_not_slowed_by_a_steep_parameter():
    weights, best = jnp.array([1e-2, 1, 1e3, 1e6, 0]), jnp.array([5, -2, 0.3, 1e-2, 0])
    quadratic, newton = lambda x: weights @ (x - best) ** 2, optimizers.newton()
    found = optimizers.minimize(quadratic, jnp.zeros(5), newton, iterations=10)
    np.testing.assert_allclose(found.params, best, atol=1e-2)
    with pytest.raises(TypeError, match=r"such as newton\(\)"):
        optimizers.minimize(quadratic, jnp.zeros(5), optimizers.newton)
