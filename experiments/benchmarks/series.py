"""The peak memory and the time of `predict` on one recording of ten million rows.

    python experiments/benchmarks/series.py [ROWS]

The table has a time stamp, five readings with some gaps, and one of eight labels.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from hybrid_jax.runs.tables import markdown

ROWS, DISTINCT_ROWS, STATES, FEATURES = 10_000_000, 10_000, 8, 5
RUNS = {
    "CRF": ["data.label_column=state", "train.epochs=3"],
    "HMM": ["data.ignore_columns=[state]", f"hmm.states={STATES}"],
}
PREDICTIONS = [("CRF", ["--probabilities"]), ("HMM", [])]


def write_table(path: Path, rows: int) -> None:
    """The same stretch of readings, again and again."""
    rng = np.random.default_rng(0)
    states = rng.integers(STATES, size=DISTINCT_ROWS // 50).repeat(50)
    values = rng.normal(size=(STATES, FEATURES))[states] + rng.normal(size=(len(states), FEATURES))
    cells = np.where(rng.random(values.shape) < 0.01, "", values.round(3).astype(str))
    lines = (
        f"2020-01-01 00:00:00,{','.join(x)},s{y}\n" for x, y in zip(cells, states, strict=True)
    )
    stretch = "".join(lines)
    with path.open("w") as file:
        file.write("time,a,b,c,d,e,state\n")
        file.writelines([stretch] * (rows // DISTINCT_ROWS))


def command(*arguments: object) -> tuple[int, float, float]:
    """The lines that a command prints, its peak memory in GB, and its CPU seconds."""
    words = [sys.executable, "-m", "hybrid_jax", *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        lines = sum(x.count(b"\n") for x in iter(lambda: process.stdout.read(2**20), b""))
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(words)} failed.")
    return lines, usage.ru_maxrss * 1024 / 1e9, usage.ru_utime + usage.ru_stime


def table(rows: int = ROWS) -> str:
    """A row for each way to predict."""
    results = []
    with tempfile.TemporaryDirectory() as folder:
        short, long = Path(folder, "short.csv"), Path(folder, "long.csv")
        write_table(short, DISTINCT_ROWS)
        write_table(long, rows)
        for name, options in PREDICTIONS:
            run = Path(folder, name)
            command("train", "series", f"data.train={short}", *RUNS[name], "--out", run)
            lines, memory, seconds = command("predict", run, long, *options)
            results.append([" ".join([name, *options]), f"{lines - 1:,}", memory, round(seconds)])
            print(*results[-1], file=sys.stderr)
    return markdown(["model", "rows written", "peak GB", "CPU s"], results)


if __name__ == "__main__":
    print(table(*map(int, sys.argv[1:])))
