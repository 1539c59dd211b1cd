"""`hybrid-jax train chunking` beside the PyTorch tagger, each as a whole process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from hybrid_jax.data import registry
from hybrid_jax.data.columns import read_blocks
from hybrid_jax.runs.tables import markdown

OURS = (sys.executable, "-m", "hybrid_jax")
# The PyTorch tagger's sizes and epochs, to tell a faster implementation from a smaller model.
SAME_NETWORK = (
    "embedding.size=100",
    "embedding.characters.max_length=20",
    "encoder={hidden: 200, layers: 1}",
    "head.scheme=iob2",
    "train={epochs: 15, batch_tokens: 750}",
)


class Process(NamedTuple):
    """A finished process."""

    seconds: float
    gigabytes: float
    output: str


def execute(*command: Any, cache: str | None = None) -> Process:
    """Run a command, by default with an empty compilation cache as on a first run."""
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile("w+") as output:
        cache = cache or empty
        began, environment = time.perf_counter(), os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        child = subprocess.Popen(list(map(str, command)), stdout=output, env=environment)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            raise RuntimeError(f"{command} failed.")
        output.seek(0)
        return Process(
            seconds, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6), output.read()
        )


def table() -> str:
    """Train both, and score both with `hybrid-jax score`."""
    train, test = registry.fetch("conll2000", "train"), registry.fetch("conll2000", "test")
    training_tokens = sum(len(block.rows) for block in read_blocks(train))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def f1(predictions: str) -> float:
            (folder / "scored").write_text(predictions, encoding="utf-8")
            return json.loads(execute(*OURS, "score", folder / "scored", "--json").output)["f1"]

        def training_rate(run: Path) -> str:
            last = json.loads((run / "log.jsonl").read_text().splitlines()[-1])
            return f"{0.95 * training_tokens / last['seconds']:,.0f}"  # 5% is development data

        peer = execute(
            sys.executable,
            Path(__file__).with_name("torch_tagger.py"),
            train,
            test,
            folder / "peer",
        )
        rates = [f"{rate:,.0f}" for rate in json.loads(peer.output).values()]
        rows = [
            [
                "PyTorch with pytorch-crf",
                f1((folder / "peer").read_text()),
                round(peer.seconds),
                peer.gigabytes,
                *rates,
                "",
            ]
        ]
        blocks = list(read_blocks(test))
        tokens = sum(len(block.rows) for block in blocks)
        copies = 10**6 // tokens + 1
        text = "".join(f"{line}\n" for block in blocks for line in block.lines)
        (folder / "million").write_text(text * copies, encoding="utf-8")
        systems = {"ours, the same network and epochs": SAME_NETWORK, "chunking as shipped": ()}
        for system, changes in systems.items():
            run = folder / str(len(rows))
            ours = execute(*OURS, "train", "chunking", *changes, "--out", run)
            scored = f1(execute(*OURS, "predict", run, test).output)
            if abs(scored - json.loads((run / "metrics.json").read_text())["test"]["f1"]) > 0.02:
                raise AssertionError("predict and score disagree with metrics.json.")
            tagging = copies * tokens / execute(*OURS, "predict", run, folder / "million").seconds
            rates = [training_rate(run), f"{tagging:,.0f}"]
            speedup = peer.seconds / ours.seconds
            rows.append([system, scored, round(ours.seconds), ours.gigabytes, *rates, speedup])
    header = ["system", "test F1", "whole run, s", "peak GB"]
    return markdown([*header, "training tokens/s", "tagging tokens/s", "speed-up"], rows)
