import numpy as np
import pytest

from hybrid_jax.data.npz import read_npz
from hybrid_jax.errors import UserError

FLAT = {
    "x": np.arange(12).reshape(3, 2, 2),
    "n": np.array([1, 2], np.uint8),
    "y": np.array([7, 8, 9]),
}


def read(tmp_path, **arrays):
    np.savez(tmp_path / "d.npz", **arrays)
    return read_npz(tmp_path / "d.npz", "x", "n", "y")


def test_padded_and_end_to_end_arrays_read_alike(tmp_path):
    padded = np.full((2, 3, 4), np.nan)
    padded[0, 0], padded[1, :2] = range(4), np.arange(4, 12).reshape(2, 4)
    for arrays in FLAT, {**FLAT, "x": padded, "y": np.array([[7, -1, -1], [8, 9, -1.0]])}:
        found = read(tmp_path, **arrays)
        assert [x.tolist() for x in found.features] == [
            [[0, 1, 2, 3]],
            [[4, 5, 6, 7], [8, 9, 10, 11]],
        ]
        assert found.labels == [["7"], ["8", "9"]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n": np.array([2, 3])}, "'x' .* does not fit 2 sequences of 5 items"),
        ({"n": np.array([3, 0])}, "'n' .* must lie in 1"),
        ({"y": np.array([1, 2])}, r"'y' .* must have shape \(3,\)"),
        ({"x": np.array([[0], [0], [np.inf]])}, "not finite in sequence 1"),
        ({"y": np.array([1, np.inf, 2])}, "'y' .* has inf in sequence 1"),
        ({"y": np.array([np.nan, 1, 2])}, "'y' .* has nan in sequence 0"),
        ({"x": np.array([[0], [0], [1e300]])}, "not finite in sequence 1"),
        ({"y": np.array([{}, {}, {}])}, "plain arrays"),
    ],
)
def test_bad_archives_are_named(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, **FLAT | changes)


def test_minus_100_is_no_label_and_timestamps_keep_their_digits(tmp_path):
    found = read(tmp_path, **FLAT | {"x": 1.7e9 + np.arange(3), "y": np.array([-1, -100, 0])})
    assert found.labels == [["-1"], [None, "0"]]
    assert found.features[1].tolist() == [[1_700_000_001], [1_700_000_002]]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damage_to_any_byte_is_refused_or_harmless(tmp_path, save):
    save(path := tmp_path / "d.npz", **FLAT)
    content, refused = path.read_bytes(), 0
    for place in range(0, len(content), 3):
        path.write_bytes(content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :])
        try:
            found = read_npz(path, "x", "n", "y")
        except UserError:
            refused += 1
        else:
            assert found.labels == [["7"], ["8", "9"]]
            assert np.concatenate(found.features).ravel().tolist() == list(range(12))
    assert refused > 50
