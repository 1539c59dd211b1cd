"""The checker behind `pytest --check-shapes` refuses an array that belies its annotation."""

import jax.numpy as jnp
import pytest
from jaxtyping import Array, Float, jaxtyped

import hybrid_jax as hj
from tests.shapes import checked


@jaxtyped(typechecker=checked)
def transposed(x: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    return x.T


def test_a_wrong_annotation_is_caught():
    assert transposed(jnp.ones((2, 2))).shape == (2, 2)
    for wrong in jnp.ones((2, 3)), jnp.ones((2, 2), int), jnp.ones(2):
        with pytest.raises(TypeError, match="transposed"):
            transposed(wrong)


def test_the_option_reaches_the_package(request):
    if not request.config.getoption("--check-shapes"):
        pytest.skip("needs --check-shapes")
    with pytest.raises(TypeError, match="ctc_graph"):
        hj.losses.ctc_graph(jnp.ones((2, 3), int), jnp.ones(1, int))
