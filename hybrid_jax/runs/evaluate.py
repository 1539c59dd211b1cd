"""Scoring several runs on several files, with paired intervals between the runs."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hybrid_jax.errors import UserError
from hybrid_jax.runs.folder import RunFolder
from hybrid_jax.runs.load import load
from hybrid_jax.tasks.evaluation import Evaluation, Report

logger = logging.getLogger(__name__)


def runs_and_files(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The first path is a run, and so is any other that has a run's manifest."""
    runs = [path for i, path in enumerate(paths) if not i or RunFolder(path).started]
    files = [path for path in paths if path not in runs]
    for file in files:
        if not (file.exists() or file == Path("-")):
            raise UserError(f"Cannot read {file}: No such file or directory.")
    return runs, files


def evaluate(
    runs: Sequence[Path],
    files: Sequence[Path],
    *,
    split: str | None = None,
    ensemble: bool = False,
    errors: bool = False,
    trust_code: bool = False,
) -> list[Report]:
    """A report for each run on each file, which also compares it with each run before it."""
    if split and files:
        raise UserError("--split chooses among a run's own data, so give it no file.")
    if ensemble and len(runs) < 2:
        raise UserError("--ensemble needs at least two runs.")
    joined = [load(runs, trust_code=trust_code)] if ensemble else []
    # Runs are opened one at a time. Those of an ensemble are open already, and compile once.
    models = (
        [*joined[0].members(), *joined]
        if joined
        else (load(x, trust_code=trust_code) for x in runs)
    )
    scored: dict[Path | None, list[Evaluation]] = {file: [] for file in files} or {None: []}
    reports = []
    for model in models:
        for file, earlier in scored.items():
            this = model.evaluation(file, split=split, errors=errors)
            this.report["run"] = " + ".join(map(str, model.runs))
            against = [gain for other in earlier if (gain := _against(this, other))]
            reports.append(
                {"run": this.report["run"], **this.report}
                | ({"against": against} if against else {})
            )
            earlier.append(this)
    return reports


def _against(this: Evaluation, other: Evaluation) -> dict[str, Any] | None:
    """The gain over another run, if the two were scored alike on the same examples."""
    metric, name = this.report["metric"], other.report["run"]
    if metric != other.report["metric"] or not this.same_examples(other):
        message = "%s is not compared with %s, which was scored on other examples or labels."
        logger.warning(message, this.report["run"], name)
        return None
    return {"run": name, **this.scores.gain(other.scores, metric)}
