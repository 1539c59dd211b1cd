"""Sweeps: variants of a config, each trained with several seeds, and ranked on development data."""

import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax
from pydantic import AfterValidator, Field

from hybrid_jax.errors import UserError
from hybrid_jax.runs import documents, schema
from hybrid_jax.runs.folder import RunFolder
from hybrid_jax.runs.load import load
from hybrid_jax.runs.results import Results
from hybrid_jax.runs.train import Trainer
from hybrid_jax.tasks.config import TaskConfig
from hybrid_jax.training import hosts
from hybrid_jax.training.sections import Section

logger = logging.getLogger(__name__)


def _distinct(values: tuple[object, ...]) -> tuple[object, ...]:
    if len(set(map(str, values))) < len(values):
        raise ValueError("a value is given twice")
    return values


Values = Annotated[tuple[object, ...], AfterValidator(_distinct), Field(min_length=1)]


class Sweep(Section):
    """A sweep file. Changes are keys of the base config, dotted or nested."""

    base: str = Field(
        description="The config that every variant starts from: a path, or a name from "
        "`hybrid-jax list`."
    )
    seeds: Annotated[tuple[int, ...], AfterValidator(_distinct)] = Field(
        (0, 1, 2),
        min_length=1,
        description="The random seeds. Each variant is trained once with each of them.",
    )
    repeat: dict[str, Values] = Field(
        {},
        description="Further keys to average over as well as the seeds, as {key: values}, such as "
        "data.fold.",
    )
    common: dict[str, Any] = Field(
        {}, description="Changes to the base config that apply to every variant."
    )
    variants: dict[str, dict[str, Any] | None] = Field(
        {"base": {}},
        min_length=1,
        description="Each variant's changes to the base config, as {name: changes}. Its "
        "train.init_from may name an earlier variant.",
    )
    grid: dict[str, Values] = Field(
        {},
        description="The values to try for some keys, as {key: values}. Each variant is trained "
        "with every combination.",
    )
    metrics: tuple[str, ...] = Field(
        (), description="The metrics that the table shows. By default it shows them all."
    )
    all_decoders: bool = Field(
        False, description="Give a row to each decoder, not only the config's."
    )


class Run(NamedTuple):
    """One training of a sweep, and the row of the table that it counts towards."""

    variant: str
    row: str
    folder: Path
    config: TaskConfig


def _combinations(axes: dict[str, Any]) -> Iterator[list[tuple[str, Any]]]:
    for values in itertools.product(*axes.values()):
        yield list(zip(axes, values, strict=True))


def _safe(name: str) -> str:
    return "".join(c if c.isalnum() or c in "-_+=" else "_" for c in name)


def planned(path: Path, changes: documents.Document, out: Path) -> tuple[Sweep, list[Run]]:
    """A sweep file, and every run that it asks for."""
    document = documents.merge(documents.read(path), changes)
    for key in "grid", "repeat":  # their keys may come dotted, or nested from the command line
        if isinstance(document.get(key), dict):
            document[key] = documents.flatten(document[key])
    plan = schema.validate(Sweep, document)
    if twice := [key for key in plan.grid if key in {"seed", *plan.repeat}]:
        raise UserError(
            f"grid.{twice[0]}: the sweep averages over this key, so cannot also tune it."
        )
    base = documents.read(documents.locate(plan.base, path.parent))
    base = documents.merge(base, documents.nest(plan.common.items()))
    runs: list[Run] = []
    folders: dict[tuple[str, str], Path] = {}  # by variant and point of the grid
    for (variant, own), point in itertools.product(plan.variants.items(), _combinations(plan.grid)):
        where = ", ".join(f"{key}={value}" for key, value in point)
        row = ", ".join(filter(None, [variant * (len(plan.variants) > 1 or not where), where]))
        folder = out / _safe(row)
        if str(folder).lower() in (str(other).lower() for other in folders.values()):
            raise UserError(f"variants.{variant}: another has the folder {folder}. Rename one.")
        document = documents.merge(base, documents.nest([*(own or {}).items(), *point]))
        source = folders.get((str((document.get("train") or {}).get("init_from")), where))
        for repeat in _combinations({"seed": plan.seeds, **plan.repeat}):
            name = _safe("-".join(f"{key}-{value}" for key, value in repeat))
            repeat += [("train.init_from", source / name)] if source else []
            try:
                config = schema.parse(documents.merge(document, documents.nest(repeat)))
            except UserError as error:
                raise UserError(f"variants.{variant}: {error}") from None
            runs.append(Run(variant, row, folder / name, config))
        folders[variant, where] = folder
    return plan, runs


def sweep(plan: Sweep, runs: list[Run], out: Path) -> str:
    """Train whatever has not finished, write results.md, .csv and .png, and return the table."""
    if not hosts.alone():
        raise UserError("A sweep runs on one host. Unset HYBRID_JAX_HOSTS.")
    results = Results(out, plan.metrics, rows=[run.row for run in runs])
    results.check_free(continuing=any(RunFolder(run.folder).started for run in runs))
    groups, trainer = _sharing(runs), Trainer()
    # Each variant's data is read, so that its mistakes are found before anything is trained.
    unfinished = [run for run in runs if not RunFolder(run.folder).finished]
    for run in {group[0].row: group[0] for group in reversed(_sharing(unfinished))}.values():
        try:
            trainer.experiment(run.config, None)
        except UserError as error:
            raise UserError(f"variants.{run.variant}: {error}") from None
    results.claim()
    numbers = itertools.count(1)
    for group in groups:
        for run in group:
            logger.info("Run %d of %d: %s, %s", next(numbers), len(runs), run.row, run.folder.name)
            metrics = trainer.train(run.config, run.folder, resume=True)
            for split in filter(metrics.__contains__, ("dev", "test")):
                scores = (
                    _by_decoder(run.folder, split) if plan.all_decoders else {"": metrics[split]}
                )
                results.add(run.row, split, scores, trainer.selection)
            results.columns()  # a wrong name stops the sweep after its first run, not its last
        jax.clear_caches()  # or a long sweep keeps every run's compiled code
    return results.write()


def _sharing(runs: list[Run]) -> list[list[Run]]:
    """The runs in groups that share compiled code. Each still follows any that it starts from."""
    groups: list[list[Run]] = []
    for run in runs:
        same = (group for group in groups if group[0].config.shared() == run.config.shared())
        if group := next(same, None):
            group.append(run)
        else:
            groups.append([run])
    return groups


def _by_decoder(path: Path, split: Any) -> dict[str, dict[str, float]]:
    """Every decoder's scores on a split, which the run's folder keeps once they are known."""
    folder, name = RunFolder(path), f"evaluation-{split}.json"
    if not (path / name).exists():
        folder.write_json(name, load(path, trust_code=True).evaluate(split=split))
    return folder.read_json(name)["decoders"]
