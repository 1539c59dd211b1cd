"""Checkpoints: one safetensors file for each of the last two epochs, written atomically."""

import json
import logging
from pathlib import Path
from typing import Any

import jax
from jaxtyping import PyTree

from hybrid_jax.data.tensors import read_tensors, write_tensors
from hybrid_jax.errors import UserError
from hybrid_jax.training.restoring import check_tree

logger = logging.getLogger(__name__)


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("epoch-*.safetensors"), reverse=True)


def _named(tree: PyTree) -> dict[str, PyTree]:
    return {jax.tree_util.keystr(path): x for path, x in jax.tree.leaves_with_path(tree)}


def save(folder: Path, epoch: int, tree: PyTree, notes: object) -> None:
    """Store a tree of arrays and some JSON. The epoch before is kept in case this is damaged."""
    folder.mkdir(exist_ok=True)
    newest = folder / f"epoch-{epoch:06}.safetensors"
    write_tensors(newest, _named(tree), json.dumps(notes))
    for old in [path for path in _files(folder) if path < newest][1:]:
        old.unlink()


def restore(folder: Path, template: PyTree) -> tuple[PyTree, Any] | None:
    """The tree and the notes of the newest checkpoint that is whole, if there is one.

    A whole checkpoint that does not fit the template is an error, since to start again would
    overwrite it.
    """
    for path in _files(folder):
        try:
            arrays, notes = read_tensors(path)
        except UserError:
            logger.warning("%s is damaged; going back to before it.", path)
            continue
        expected = _named(template)
        check_tree(arrays, expected, f"Cannot resume from {path}, which is of another model.")
        leaves = [arrays[name] for name in expected]
        return jax.tree.unflatten(jax.tree.structure(template), leaves), json.loads(notes)
    return None
