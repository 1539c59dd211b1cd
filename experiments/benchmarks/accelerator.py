"""Measure this machine's accelerator: `python experiments/benchmarks/accelerator.py`.

It prints where the chain's associative scans beat its sequential loop, in the form that
`hybrid_jax/structures/chain/parallel.py` keeps, and then the tables beside the peers, which run on
the same device. With the argument `scans` it stops after the first part.
"""

import itertools
import os
import sys
from functools import partial
from typing import Any

import jax
import numpy as np
from timing import milliseconds, race

import hybrid_jax as hj
from hybrid_jax.runs.tables import markdown

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peers need memory too
CPU = jax.default_backend() == "cpu"
BATCHES, LENGTHS, LABELS = ((1,), (20_000,), (2, 8)) if CPU else ((1, 32), (64, 4096), (4, 16, 48))


def both(p: hj.Chain) -> Any:
    """What the choice of algorithm affects."""
    return p.marginals(), p.argmax()


def scans() -> None:
    """Time both algorithms on every shape."""
    rows, wins, compiled = [], [], jax.jit(both)
    for shape in itertools.product(BATCHES, LENGTHS, LABELS):
        rng = np.random.default_rng(0)
        arrays = rng.normal(size=shape), rng.normal(size=shape[-1:] * 2)
        chains = {name: hj.Chain(*arrays, algorithm=name) for name in ("sequential", "parallel")}
        loop, scan = race({name: partial(compiled, p) for name, p in chains.items()}).values()
        np.testing.assert_allclose(loop.answer[0], scan.answer[0], atol=1e-4)
        rows.append([shape, *(milliseconds(x.steady) for x in (loop, scan))])
        wins += [shape] * (scan.steady < 0.8 * loop.steady)
    print(markdown(["B, T, K", "sequential", "parallel"], rows))
    print(f"FASTER[{jax.default_backend()!r}] = {wins}\n", flush=True)


def peers() -> None:
    """The chain, CTC, the encoders, the speech and pose steps, and the whole tagger."""
    import chain
    import commands
    import networks
    import speech
    import torch
    import whole_run

    torch.set_default_device(networks.DEVICE)
    tables = chain.TABLES | speech.TABLES | networks.TABLES
    tables |= {"steps": commands.steps, "whole-run": whole_run.table}
    for name in "gradient", "viterbi", "ctc", "networks", "steps", "whole-run":
        print(name, tables[name](), sep="\n", flush=True)


if __name__ == "__main__":
    print(jax.devices(), end="\n\n")
    scans()
    if sys.argv[1:] != ["scans"]:
        peers()
