"""Hybrids of neural networks and graphical models, on JAX.

Names load on first use, so importing the package costs nothing and touches no device.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hybrid_jax import estimators, losses, mbr, nn, plots, pretrained, tasks
    from hybrid_jax.data.networks import read_network, write_network
    from hybrid_jax.data.uai import read_uai, write_uai
    from hybrid_jax.language.arpa import read_arpa, write_arpa
    from hybrid_jax.language.estimation import kneser_ney
    from hybrid_jax.language.lattice import Lattice
    from hybrid_jax.language.ngrams import NGramModel
    from hybrid_jax.language.search import WordSearch, ctc_search, lexicon_search
    from hybrid_jax.runs.load import load
    from hybrid_jax.runs.train import train
    from hybrid_jax.schemes import TagSet
    from hybrid_jax.structures import backends, emissions
    from hybrid_jax.structures.chain import Chain, filtered, forward_backward
    from hybrid_jax.structures.combination import combine
    from hybrid_jax.structures.coupled import CoupledChains
    from hybrid_jax.structures.factor_graph import FactorGraph, Factors, Loopy, convergence, grid
    from hybrid_jax.structures.hmm import HMM
    from hybrid_jax.structures.hsmm import HSMM
    from hybrid_jax.structures.networks import Network
    from hybrid_jax.structures.protocol import Structure
    from hybrid_jax.structures.queries import (
        argmax,
        edge_marginals,
        entropy,
        factor_marginals,
        kl_divergence,
        log_partition,
        log_prob,
        marginals,
        restrict,
        sample,
        score,
        span_marginals,
        top_k,
    )
    from hybrid_jax.structures.semi_markov import SemiMarkov
    from hybrid_jax.structures.state_graph import Graph, GraphBuilder, StateGraph
    from hybrid_jax.structures.state_graph import speech as speech_graphs
    from hybrid_jax.structures.trees import DependencyTree, LabelledTree, SpanTree
    from hybrid_jax.tasks.model import Model

__version__ = "0.4.0"

_MODULES = {
    name: name for name in ("estimators", "losses", "mbr", "nn", "plots", "pretrained", "tasks")
} | {
    "backends": "structures.backends",
    "emissions": "structures.emissions",
    "speech_graphs": "structures.state_graph.speech",
}
_NAMES = {
    "runs.load": "load",
    "runs.train": "train",
    "tasks.model": "Model",
    "structures.chain": "Chain filtered forward_backward",
    "structures.factor_graph": "FactorGraph Factors Loopy convergence grid",
    "structures.networks": "Network",
    "data.uai": "read_uai write_uai",
    "data.networks": "read_network write_network",
    "language.arpa": "read_arpa write_arpa",
    "language.estimation": "kneser_ney",
    "language.lattice": "Lattice",
    "language.ngrams": "NGramModel",
    "language.search": "WordSearch ctc_search lexicon_search",
    "structures.coupled": "CoupledChains",
    "structures.hmm": "HMM",
    "structures.hsmm": "HSMM",
    "structures.trees": "DependencyTree LabelledTree SpanTree",
    "structures.combination": "combine",
    "structures.state_graph": "Graph GraphBuilder StateGraph",
    "schemes": "TagSet",
    "structures.semi_markov": "SemiMarkov",
    "structures.protocol": "Structure",
    "structures.queries": "argmax edge_marginals entropy factor_marginals kl_divergence "
    "log_partition log_prob marginals restrict sample score span_marginals top_k",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = [*_MODULES, *_HOMES]


# The names above are imported at their first use, which may be inside a `jit`. Importing this
# module there would make JAX 0.12 trace and compile that function a second time.
if "jax" in sys.modules:
    importlib.import_module("jax.extend")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{_MODULES[name]}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
