"""Factor graphs beside pyAgrum and beside plain message passing, with every answer checked."""

import gzip
import importlib.util
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pyagrum
from timing import Contest, against_peers, milliseconds, race

import hybrid_jax as hj
from hybrid_jax.runs.tables import markdown


def grid(side: int) -> Any:
    """The scopes of a square grid's edges."""
    return hj.grid(side, side)


def tree(size: int) -> Any:
    """The scopes of a random tree's edges."""
    rng = np.random.default_rng(0)
    return np.array([[rng.integers(child), child] for child in range(1, size)])


def random_graph(edges: Any, states: int, *, shared: bool = False) -> hj.FactorGraph:
    """Normal unary scores, and weaker pairwise ones."""
    rng, size = np.random.default_rng(0), edges.max() + 1
    tables = 0.5 * rng.normal(size=(1 if shared else len(edges), states, states))
    factors = [hj.Factors(edges, tables)]
    return hj.FactorGraph([states] * size, factors, unary=rng.normal(size=(size, states)))


def plain_beliefs(edges: Any, unary: jax.Array, tables: jax.Array) -> jax.Array:
    """The same 30 damped iterations, with a log-sum-exp over every table."""

    def beliefs(messages: Any) -> jax.Array:
        return unary.at[edges[:, 0]].add(messages[0]).at[edges[:, 1]].add(messages[1])

    def step(_: Any, messages: Any) -> Any:
        first, second = (beliefs(messages)[edges[:, i]] - messages[i] for i in range(2))
        new = (
            jax.nn.logsumexp(tables + second[:, None], 2),
            jax.nn.logsumexp(tables + first[..., None], 1),
        )
        return jax.tree.map(lambda a, b: (a + b - b.max(1, keepdims=True)) / 2, messages, new)

    zeros = jnp.zeros((len(edges), unary.shape[1]))
    return jax.nn.softmax(beliefs(jax.lax.fori_loop(0, 30, step, (zeros, zeros))))


def loopy(shape: tuple[int, int, str]) -> Contest:
    """Beliefs on a grid."""
    side, states, tables = shape
    graph = random_graph(grid(side), states, shared=tables == "shared")
    plain = partial(jax.jit(partial(plain_beliefs, grid(side))), graph.unary, *graph.tables)
    timings = race({"ours": partial(hj.marginals, hj.Loopy(graph)), "log space": plain})
    return timings, dict.fromkeys(
        timings, np.allclose(*(t.answer for t in timings.values()), 0, 1e-4)
    )


def exact(shape: tuple[int, int]) -> Contest:
    """All marginals of a tree. pyAgrum keeps its junction tree, and is given new evidence."""
    size, states = shape
    rng, edges, network = np.random.default_rng(0), tree(size), pyagrum.BayesNet()
    tables, prior = rng.dirichlet([1] * states, (size - 1, states)), rng.dirichlet([1] * states)
    for variable in range(size):
        network.add(pyagrum.RangeVariable(f"v{variable}", "", 0, states - 1))
    network.cpt(0).fillWith(prior.tolist())
    for (parent, child), table in zip(edges.tolist(), tables, strict=True):
        network.addArc(parent, child)
        network.cpt(child).fillWith(table.ravel().tolist())
    engines = [pyagrum.LazyPropagation(network), pyagrum.ShaferShenoyInference(network)]

    def theirs(engine: Any) -> Any:
        engine.setEvidence({size - 1: 0})
        engine.makeInference()
        return [engine.posterior(variable) for variable in range(size)]

    factors = [hj.Factors(edges, np.log(tables)), hj.Factors([[0]], np.log(prior))]
    graph = hj.FactorGraph([states] * size, factors, evidence=[-1] * (size - 1) + [0])
    rivals = {"ours": partial(hj.marginals, graph)}
    rivals |= {
        f"pyAgrum, {x}": partial(theirs, e)
        for x, e in zip(("lazy", "Shafer-Shenoy"), engines, strict=True)
    }
    timings = race(rivals)
    truth = [table.toarray() for table in theirs(engines[0])]
    return timings, dict.fromkeys(timings, np.allclose(timings["ours"].answer, truth, 0, 1e-4))


def large() -> str:
    """The first call of `marginals`, with planning and compiling, and a later one."""
    graphs = {
        "tree of 1,000, 10 states": random_graph(tree(1000), 10),
        "path of 1,000, 10 states": random_graph(np.arange(999)[:, None] + [0, 1], 10),
        "12 x 12 grid, 2 states": random_graph(grid(12), 2),
        "100 x 100 grid, 2 states, Loopy": hj.Loopy(random_graph(grid(100), 2)),
        "100 x 100 grid, 16 states, Loopy": hj.Loopy(random_graph(grid(100), 16, shared=True)),
    }
    rows: list[list[Any]] = []
    for name, graph in graphs.items():
        timing = race({name: partial(hj.marginals, graph)}, 2)[name]
        rows.append([name, timing.first, milliseconds(timing.steady)])
    began = time.perf_counter()
    try:
        hj.marginals(random_graph(grid(100), 2))
    except ValueError:
        rows.append(["100 x 100 grid, exact: refused", time.perf_counter() - began, ""])
    return markdown(["graph", "first call, s", "later"], rows)


def example(name: str) -> Path:
    """One of the networks that pgmpy 1.1.2 ships."""
    pgmpy: Any = importlib.util.find_spec("pgmpy")
    return Path(pgmpy.origin).parent / f"utils/example_models/{name}.bif.gz"


def by_name(shape: tuple[str, int, str]) -> Contest:
    """Marginals for many rows of evidence on ten variables, with a fifth of the cells missing.

    pyAgrum keeps its engine, is told its targets, and takes each row as a ready dict.
    """
    name, count, asked = shape
    network, rng = hj.read_network(example(name)), np.random.default_rng(0)
    target, *others = rng.permutation(network.variables).tolist()
    targets = [target] if asked == "one" else [target, *others[10:]]
    table = network.sample(0, count)[others[:10]].astype(str).mask(rng.random((count, 10)) < 0.2)
    rows = [row.dropna().to_dict() for _, row in table.iterrows()]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "n.bif").write_bytes(gzip.decompress(example(name).read_bytes()))
        theirs = pyagrum.loadBN(f"{folder}/n.bif")

    def answers(engine: Any) -> Any:
        result = []
        for row in rows:
            engine.setEvidence(row)
            engine.makeInference()
            result.append([x for v in targets for x in engine.posterior(v).tolist()])
        return result

    rivals = {"ours": partial(network.query, targets, table)}
    kinds = {"lazy": pyagrum.LazyPropagation, "Shafer-Shenoy": pyagrum.ShaferShenoyInference}
    for label, kind in kinds.items():
        engine = kind(theirs)
        engine.setNumberOfThreads(1)  # its threads only slow it on tables this small
        engine.setTargets(set(targets))
        rivals[f"pyAgrum, {label}"] = partial(answers, engine)
    timings = race(rivals, patience=0.5)
    truth = timings["pyAgrum, lazy"].answer
    return timings, {x: np.allclose(t.answer, truth, 0, 1e-5) for x, t in timings.items()}


FIRST_ANSWERS = {
    "ours": "import hybrid_jax as hj; hj.read_network(path).query(['BP'], {'CVP': 'LOW'})",
    "pyAgrum": "import pyagrum as gum; "
    "gum.getPosterior(gum.loadBN(path), target='BP', evs={'CVP': 'LOW'})",
    "pgmpy": "from pgmpy.readwrite import BIFReader; "
    "from pgmpy.inference import VariableElimination; "
    "VariableElimination(BIFReader(path).get_model()).query(['BP'], {'CVP': 'LOW'})",
}


def first_answer() -> str:
    """A new process that imports its library, reads ALARM and answers one query; the best of 2."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "alarm.bif")
        path.write_bytes(gzip.decompress(example("alarm").read_bytes()))

        def seconds(code: str) -> float:
            command = [sys.executable, "-c", f"path = {str(path)!r}; {code}"]
            began = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            return time.perf_counter() - began

        rows = [[name, min(seconds(code), seconds(code))] for name, code in FIRST_ANSWERS.items()]
    return markdown(["library", "whole process, s"], rows)


TABLES = {
    "loopy": partial(
        against_peers,
        loopy,
        [(32, 16, "shared"), (32, 16, "own"), (32, 2, "own"), (16, 64, "shared")],
        "side, K, tables",
    ),
    "tree": partial(against_peers, exact, [(200, 10), (1000, 3), (50, 100)], "variables, K"),
    "large-graphs": large,
    "first-answer": first_answer,
    "by-name": partial(
        against_peers,
        by_name,
        [
            ("alarm", 1000, "one"),
            ("alarm", 1000, "all"),
            ("insurance", 1000, "all"),
        ],
        "network, rows, variables asked",
    ),
}

if __name__ == "__main__":
    for wanted in sys.argv[1:] or TABLES:
        print(wanted, TABLES[wanted](), sep="\n", flush=True)
