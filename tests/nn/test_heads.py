"""The heads under a mask."""

import jax
import numpy as np
import pytest

import hybrid_jax as hj
from tests.enumeration import close, normal


@pytest.mark.parametrize(
    ("head", "mask"),
    [
        (hj.nn.SoftmaxHead(3), [False, True, False, True, True]),
        (hj.nn.CRFHead(3, "network"), [False, True, False, True, True]),
        (hj.nn.SegmentHead(1, 2), [True, True, True, False, False]),
    ],
)
def test_a_mask_gives_the_sequence_without_its_masked_positions(head, mask):
    (features,), mask = normal(0, (5, 4)), np.array(mask)
    shapes = jax.eval_shape(head.init, jax.random.key(0), features)
    params = jax.tree.map(lambda x: normal(1, x.shape)[0], shapes)
    features[~mask] = np.nan

    @jax.jit
    def total(features, mask):
        return hj.log_partition(head.apply(params, features, mask=mask))

    close(total(features, mask), total(features[mask], None))


def test_segments_refuse_a_mask_with_a_hole():
    with pytest.raises(ValueError, match="hole"):
        hj.nn.SegmentHead(1, 2).init(jax.random.key(0), np.ones((2, 4)), mask=[False, True])
