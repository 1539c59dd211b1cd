"""Distributions over trees: of dependencies between words, and of labelled spans."""

from hybrid_jax.structures.trees.dependency import DependencyTree
from hybrid_jax.structures.trees.labelled import LabelledTree
from hybrid_jax.structures.trees.spans import SpanTree

__all__ = ["DependencyTree", "LabelledTree", "SpanTree"]
