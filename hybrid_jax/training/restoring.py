"""Checking arrays that were read from a file against those that the program expects."""

import chex
import jax
from jaxtyping import PyTree

from hybrid_jax.errors import UserError


def check_tree(found: PyTree, expected: PyTree, opening: str, *, whole: bool = True) -> None:
    """Refuse a tree whose names, shapes or types are not those expected.

    The message begins with `opening`. Unless the tree must be `whole`, it may lack some arrays.
    """
    stored, wanted = _by_name(found), _by_name(expected)
    for name in stored | wanted if whole else stored:
        try:
            chex.assert_trees_all_equal_shapes_and_dtypes(stored[name], wanted[name])
        except (KeyError, AssertionError):
            theirs, ours = (_described(arrays.get(name)) for arrays in (stored, wanted))
            raise UserError(
                f"{opening} {name} is {theirs} in the file, and {ours} in this model."
            ) from None


def _by_name(tree: PyTree) -> dict[str, jax.ShapeDtypeStruct]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}


def _described(array: jax.ShapeDtypeStruct | None) -> str:
    return "absent" if array is None else f"{array.dtype}{list(array.shape)}"
