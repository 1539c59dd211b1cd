import jax
import jax.numpy as jnp
import numpy as np

from hybrid_jax.nn.layers import sum_of_rows


def test_its_own_derivative_is_that_of_a_plain_look_up_to_the_second_order():
    rng = np.random.default_rng(0)
    table, direction = jnp.asarray(rng.normal(size=(2, 6, 3)), jnp.float32)
    chosen = rng.integers(6, size=(2, 4, 5))

    def derivatives(rows):
        both = jax.value_and_grad(lambda x: jnp.sin(rows(x)).sum())
        return jax.tree.leaves(jax.jit(lambda x: jax.jvp(both, (x,), (direction,)))(table))

    found = derivatives(lambda x: sum_of_rows(None, x, chosen))
    for ours, plain in zip(found, derivatives(lambda x: x[chosen].sum(2)), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-4)
