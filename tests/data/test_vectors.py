import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybrid_jax.data.vectors import read_vectors
from hybrid_jax.errors import UserError

CLEAN = "the 1 2\n# 3 -4e0\n1984 5 6\n. . . 7 8\na\u00a0b 9 0\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff5 2\r\n" + CLEAN.replace("\n", " \r\n"),
        CLEAN.replace(" ", "\t").replace("\n#", "\n \n#").rstrip(),
        CLEAN + "the 0 0\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "v").write_bytes(text.encode())
    words, table = read_vectors(tmp_path / "v")
    assert words == ["the", "#", "1984", ". . .", "a\u00a0b"]
    np.testing.assert_array_equal(table.ravel(), [1, 2, 3, -4, 5, 6, 7, 8, 9, 0])
    assert read_vectors(tmp_path / "v", 2).words == words[:2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 1 2\nb 1\n", "line 2: 1 numbers where line 1 has 2"),
        ("a 1 2\nb 1 2 3\n", "line 2: 3 numbers where line 1 has 2"),
        ("1 3\na 1 2\n", "line 2: 2 numbers where the header says 3"),
        ("3 2\na 1 2\n", "holds 1 vectors where its header says 3"),
        ("a 1 nan\n", "line 1: a number is not finite"),
        ("a 0,5 0,1\n", "line 1: 0 numbers"),
        ("\n", "holds no vectors"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "v").write_text(text)
    with pytest.raises(UserError, match=message):
        read_vectors(tmp_path / "v")


_NUMBERS = st.floats(width=32, allow_nan=False, allow_infinity=False)


@given(
    st.dictionaries(st.text("a1.#é\u00a0", min_size=1), st.tuples(_NUMBERS, _NUMBERS), min_size=1)
)
def test_any_vectors_are_read_back(tmp_path_factory, vectors):
    path = tmp_path_factory.getbasetemp() / "any.vec"
    path.write_text("".join(f"{w} {x} {y}\n" for w, (x, y) in vectors.items()), encoding="utf-8")
    words, table = read_vectors(path)
    assert dict(zip(words, map(tuple, table.tolist()), strict=True)) == vectors


@pytest.mark.parametrize(("name", "end"), [("v.bin", b"\n"), ("v", b""), ("v.bin.gz", b"")])
def test_binary_word2vec(tmp_path, name, end):
    words, table = ["the", "café"], np.array([[1, -2, 0.5], [3, 4, 1e-3]], "<f4")
    entries = (f"{w} ".encode() + row.tobytes() + end for w, row in zip(words, table, strict=True))
    content, pack = b"2 3\n" + b"".join(entries), gzip.compress if "gz" in name else bytes
    (path := tmp_path / name).write_bytes(pack(content))
    found = read_vectors(path)
    assert (found.words, found.table.tolist()) == (words, table.tolist())
    path.write_bytes(pack(content[:-5]))
    assert read_vectors(path, 1).words == ["the"]
    with pytest.raises(UserError, match="binary word2vec that is cut or damaged at word 2"):
        read_vectors(path)
