import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hybrid_jax.tasks.batching import Sizes, pack


@given(st.lists(st.integers(0, 30) | st.integers(0, 700)), st.integers(1, 500), st.integers(1, 4))
def test_every_item_is_packed_once_and_in_order(lengths, items, parts):
    first, seen = np.cumsum([0, *lengths]), []
    for batch in pack(lengths, items, parts, Sizes()):
        assert (batch.items >= 0).sum() == batch.lengths.sum() > 0
        for place in zip(*np.nonzero(batch.lengths), strict=True):
            sequence, part, slot = batch.sequences[place], *place
            expected = list(range(first[sequence], first[sequence + 1]))
            assert batch.items[part][batch.segments[part] == slot + 1].tolist() == expected
            assert [i for i in batch.items_by_sequence()[place] if i >= 0] == expected
            seen.append(sequence)
    assert sorted(seen) == np.flatnonzero(lengths).tolist()


def test_sentences_of_ordinary_lengths_fill_one_shape():
    lengths = np.random.default_rng(0).integers(1, 60, 5000).tolist()
    packs = pack(lengths, 1024, 2, Sizes())
    assert len({(p.items.shape, p.lengths.shape) for p in packs}) == 1
    assert np.mean([p.items >= 0 for p in packs]) > 0.95
