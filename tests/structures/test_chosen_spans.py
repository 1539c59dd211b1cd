"""The probabilities of a labelling's own spans, in memory that follows its length."""

import jax
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.schemes import spans_of
from hybrid_jax.structures.chosen_spans import chosen_span_probabilities
from tests.enumeration import close, normal


@pytest.mark.parametrize("scheme", ["bioes", "iob2"])
def test_they_equal_the_span_marginals(scheme):
    tags = hj.TagSet.for_spans(["A", "B"], scheme)
    (logits,) = normal(0, (3, 9, len(tags)))
    p = tags.chain(logits, mask=np.arange(9) < np.array([[9], [4], [7]]))
    best = hj.argmax(p)
    found = np.asarray(jax.jit(lambda p, y: chosen_span_probabilities(p, tags, y))(p, best))
    table = np.asarray(hj.span_marginals(p, tags, 9))
    for i, row in enumerate(np.asarray(best)):
        for start, end, kind in spans_of([tags.labels[k] for k in row[row >= 0]]):
            close(found[i, end - 1], table[i, start, end - start - 1, "AB".index(kind)], 1e-4)


def test_one_span_of_20000_tokens_takes_little_memory():
    tags = hj.TagSet.for_spans(["A"], "bioes")
    p = tags.chain(np.zeros((1, 20_000, len(tags)), np.float32))
    function = jax.jit(lambda p, y: chosen_span_probabilities(p, tags, y))
    compiled = function.lower(p, np.zeros((1, 20_000), np.int32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2**25
