"""Whole processes: start-up, growth with the input, and the log-linear CRF beside CRFsuite."""

import contextlib
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from whole_run import OURS, Process, execute

from hybrid_jax.data import registry
from hybrid_jax.data.columns import read_blocks
from hybrid_jax.runs.tables import markdown

_SWEEP = "{base: quickstart, seeds: [0, 1], variants: {plain: {}}}"
_LONG_CHAIN = """
import sys, time, numpy as np, hybrid_jax as hj
unary = np.random.default_rng(0).standard_normal((int(sys.argv[1]), 16), np.float32)
p = hj.Chain(unary, unary[:16].copy())
del unary
for _ in range(2):
    began = time.perf_counter()
    hj.marginals(p).block_until_ready(), hj.argmax(p).block_until_ready()
print(time.perf_counter() - began)
"""


def table() -> str:
    """Each command is run with an empty compilation cache, and then again with what that left."""
    train, test = (_text(registry.fetch("conll2000", split)) for split in ("train", "test"))
    files = {"one": test[: test.index("\n\n")], "train": train, "train10": train * 10}
    files |= {str(copies): test * copies for copies in (1, 2, 20)}
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        for file, text in files.items():
            Path(file).write_text(text)
        Path("sweep.yaml").write_text(_SWEEP)
        execute(*OURS, "train", "chunking", "train.epochs=1", "--out", "run")
        Path("tagged").write_text(execute(*OURS, "predict", "run", "1").output)
        epoch = "train tagger train.epochs=1 --out out data.train="
        commands = {
            "--help": "--help",
            "list": "list",
            "score, 47,000 tokens": "score tagged",
            "predict, one sentence": "predict run one",
            "predict, 95,000 tokens": "predict run 2",
            "predict, 950,000 tokens": "predict run 20",
            "evaluate, 47,000 tokens, 5 decoders": "evaluate run 1",
            "train quickstart": "train quickstart --out out",
            "sweep, 2 seeds of quickstart": "sweep sweep.yaml --out out",
            "train, an epoch of 212,000 tokens": f"{epoch}train",
            "train, an epoch of 2,120,000 tokens": f"{epoch}train10",
        }
        rows = [[title, *_repeated(command.split())] for title, command in commands.items()]
    for length in 100_000, 1_000_000:
        process = execute(sys.executable, "-c", _LONG_CHAIN, length)
        title = f"marginals and argmax, T = {length:,}, K = 16"
        rows.append([title, process.seconds, float(process.output), "", process.gigabytes])
    return markdown(["job", "first, s", "again, s", "range", "peak GB"], rows)


def _text(path: Path) -> str:
    return "".join(f"{line}\n" for block in read_blocks(path) for line in block.lines)


def _repeated(arguments: list[str]) -> list[Any]:
    """A quick command is repeated three times, and a slow one once."""
    runs: list[Process] = []
    with tempfile.TemporaryDirectory() as cache:
        while len(runs) < (2 if runs[1:] and runs[1].seconds > 8 else 4):
            shutil.rmtree("out", ignore_errors=True)
            runs.append(execute(*OURS, *arguments, cache=cache))
    first, *again = (run.seconds for run in runs)
    spread = f"{min(again):.2f} to {max(again):.2f}" if again[1:] else ""
    return [first, statistics.median(again), spread, runs[-1].gigabytes]


def steps() -> str:
    """The speech and pose models' training steps."""
    return execute(sys.executable, Path(__file__).with_name("steps.py")).output


def crfsuite() -> str:
    """100 steps of L-BFGS on the same sentences and features, from the files to the test score."""
    peer = execute(sys.executable, Path(__file__).with_name("crfsuite_tagger.py"))
    their_f1, their_training, their_seconds = json.loads(peer.output)
    with tempfile.TemporaryDirectory() as run:
        ours = execute(*OURS, "train", "chunking-loglinear", "--out", run)
        our_f1 = json.loads(Path(run, "metrics.json").read_text())["test"]["f1"]
        log = Path(run, "log.jsonl").read_text().splitlines()
    our_training = sum(json.loads(line)["seconds"] for line in log)
    return markdown(
        ["system", "test F1", "training, s", "whole run, s", "peak GB", "speed-up"],
        [
            ["CRFsuite", their_f1, their_training, their_seconds, peer.gigabytes, ""],
            [
                "chunking-loglinear",
                our_f1,
                our_training,
                ours.seconds,
                ours.gigabytes,
                their_seconds / ours.seconds,
            ],
        ],
    )
