"""Sweeps: variants of a config, each trained with several seeds, summed up in a table."""

import itertools
import logging
import statistics
from pathlib import Path
from typing import Annotated, Any

import jax
from pydantic import AfterValidator, Field

from hybrid_jax import plots
from hybrid_jax.data.files import write_atomically
from hybrid_jax.errors import UserError, choices
from hybrid_jax.runs import documents, schema, tables
from hybrid_jax.runs.folder import RunFolder
from hybrid_jax.runs.load import load
from hybrid_jax.runs.train import train
from hybrid_jax.tasks.protocol import TaskConfig
from hybrid_jax.training import hosts
from hybrid_jax.training.sections import Section

logger = logging.getLogger(__name__)

_REPORT = "evaluation.json"
Results = dict[str, dict[str, list[float]]]  # row -> metric -> one value for each seed


def _distinct(seeds: tuple[int, ...]) -> tuple[int, ...]:
    if len(set(seeds)) < len(seeds):
        raise ValueError("a seed is given twice")
    return seeds


class Sweep(Section):
    """A sweep file. Changes are keys of the base config, dotted or nested."""

    base: str = Field(description="A config's path, or a shipped name.")
    seeds: Annotated[tuple[int, ...], AfterValidator(_distinct)] = Field(
        (0, 1, 2), min_length=1, description="Each variant is trained once with each."
    )
    repeat: dict[str, tuple[str, ...]] = Field(
        {}, description="{key: values} to average over as well as the seeds, such as data.fold."
    )
    common: dict[str, Any] = Field({}, description="Changes for every variant.")
    variants: dict[str, dict[str, Any] | None] = Field(
        {"base": {}},
        min_length=1,
        description="{name: changes}. train.init_from may name an earlier variant.",
    )
    metrics: tuple[str, ...] = Field((), description="The table's columns. By default, all.")
    all_decoders: bool = Field(
        False, description="Give a row to each decoder, not only the config's."
    )

    def repeats(self) -> dict[str, documents.Document]:
        """The changes that tell one variant's runs apart, by the name of each run's folder."""
        axes = {"seed": self.seeds, **self.repeat}
        pairs = (
            list(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())
        )
        return {_safe("-".join(f"{k}-{v}" for k, v in x)): documents.nest(x) for x in pairs}


def _safe(name: str) -> str:
    return "".join(c if c.isalnum() or c in "-_+=" else "_" for c in name)


def sweep(path: Path, changes: documents.Document, out: Path) -> str:
    """Train whatever has not finished, write results.md, .csv and .png, and return the table."""
    if not hosts.alone():
        raise UserError("A sweep runs on one host. Unset HYBRID_JAX_HOSTS.")
    plan = schema.validate(Sweep, documents.merge(documents.read(path), changes))
    runs = _configs(plan, documents.read(documents.locate(plan.base, path.parent)), out)
    unfinished = {name: config for name, folder, config in runs if not RunFolder(folder).finished}
    for variant, config in unfinished.items():
        _check(variant, config)
    results: Results = {}
    for number, (variant, folder, config) in enumerate(runs, 1):
        logger.info("Run %d of %d: %s, %s", number, len(runs), variant, folder.name)
        metrics = train(config, folder, resume=True)
        rows = {variant: metrics.get("test", metrics["dev"])}
        if plan.all_decoders:
            prefix = f"{variant}, " if len(plan.variants) > 1 else ""
            rows = {prefix + name: scores for name, scores in _report(folder)["decoders"].items()}
        for row, scores in rows.items():
            for metric, value in scores.items():
                results.setdefault(row, {}).setdefault(metric, []).append(value)
        _metrics(results, plan)  # a wrong name stops the sweep after its first run, not its last
        jax.clear_caches()  # or a long sweep keeps every run's compiled code
    return _write(results, plan, out)


def _configs(
    plan: Sweep, base: documents.Document, out: Path
) -> list[tuple[str, Path, TaskConfig]]:
    """Every run, with its variant and its folder."""
    base = documents.merge(base, documents.nest(plan.common.items()))
    runs = []
    folders: dict[str, Path] = {}
    for variant, changes in plan.variants.items():
        folder = out / _safe(variant)
        if str(folder).lower() in (str(other).lower() for other in folders.values()):
            raise UserError(
                f"variants.{variant}: another variant has the folder {folder}. Rename one."
            )
        document = documents.merge(base, documents.nest((changes or {}).items()))
        for name, repeat in plan.repeats().items():
            if (source := (document.get("train") or {}).get("init_from")) in folders:
                repeat["train"] = {**repeat.get("train", {}), "init_from": folders[source] / name}
            try:
                runs.append(
                    (variant, folder / name, schema.parse(documents.merge(document, repeat)))
                )
            except UserError as error:
                raise UserError(f"variants.{variant}: {error}") from None
        folders[variant] = folder
    return runs


def _check(variant: str, config: TaskConfig) -> None:
    """Read a variant's data, so that its mistakes are found before anything is trained."""
    try:
        config.prepare()
    except UserError as error:
        raise UserError(f"variants.{variant}: {error}") from None


def _report(path: Path) -> dict[str, Any]:
    folder = RunFolder(path)
    if not (path / _REPORT).exists():
        folder.write_json(_REPORT, load(path, trust_code=True).evaluate())
    return folder.read_json(_REPORT)


def _metrics(results: Results, plan: Sweep) -> list[str]:
    known = tables.columns_of(results)
    for metric in plan.metrics:
        if metric not in known:
            raise UserError(f"metrics: the first run has no {metric!r}. {choices(metric, known)}")
    return list(plan.metrics) or known


def _write(results: Results, plan: Sweep, out: Path) -> str:
    metrics = _metrics(results, plan)

    def moments(values: list[float]) -> tuple[Any, Any]:
        mean = round(statistics.mean(values), 4) if values else ""
        return mean, round(statistics.stdev(values), 4) if values[1:] else ""

    def shown(pair: tuple[Any, Any]) -> str:
        return " ± ".join(f"{x:.2f}" for x in pair if x != "")

    summary = {name: [moments(row.get(m, [])) for m in metrics] for name, row in results.items()}
    first = "decoder" if plan.all_decoders and len(plan.variants) == 1 else "variant"
    cells = [[name, *map(shown, row)] for name, row in summary.items()]
    table = tables.markdown([first, *metrics], cells)
    header = [first, "runs", *(f"{m}_{moment}" for m in metrics for moment in ("mean", "std"))]
    runs = len(plan.repeats())
    rows = [[name, runs, *itertools.chain(*row)] for name, row in summary.items()]
    write_atomically(out / "results.md", table)
    write_atomically(out / "results.csv", tables.comma_separated(header, rows))
    write_atomically(out / "results.png", plots.png(plots.comparison(results, metrics)))
    return table
