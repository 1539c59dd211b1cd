"""From a config to a finished run folder."""

import contextlib
import logging
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from flax.traverse_util import flatten_dict

from hybrid_jax.data.files import write_atomically
from hybrid_jax.errors import UserError, extra
from hybrid_jax.runs.folder import CONFIG, CURVE, METRICS, VOCABULARIES, RunFolder
from hybrid_jax.tasks.protocol import Experiment, TaskConfig
from hybrid_jax.training import hosts
from hybrid_jax.training.learner import first_part
from hybrid_jax.training.loop import CHECKPOINTS, fit
from hybrid_jax.training.task import FROZEN, Params

logger = logging.getLogger(__name__)

# Keys that change what a stored vocabulary or table means, though not its shape.
_NUMBERING = (
    *(f"embedding.{key}" for key in ("kind", "templates", "all_pairs", "lowercase")),
    *(f"embedding.pretrained.{key}" for key in ("name", "layers", "averaged")),
    *(f"skeleton.{key}" for key in ("joints", "limbs")),
)


def train(config: TaskConfig, out: Path, *, resume: bool = False) -> dict[str, Any]:
    """Train into a folder and return its metrics. Nothing is written until the data is checked."""
    began, folder = time.perf_counter(), RunFolder(out)
    _check_folder(folder, config, resume)
    if folder.finished:
        _check_data(folder, config.prepare(folder.read_json(VOCABULARIES)))
        logger.info("%s has already finished.", out)
        return folder.read_json(METRICS)
    if config.train.tensorboard:
        extra("tensorboardX", "tensorboard")
    experiment, params = _prepare(config)
    learner = experiment.learner(params)
    hosts.wait_for_all("checked")  # or another host might find this run in its way

    with folder.writing() if hosts.leads() else contextlib.nullcontext():
        if hosts.leads():
            _check_folder(folder, config, resume)  # another process may have begun meanwhile
            if folder.started:
                _check_data(folder, experiment)
            folder.begin(config, experiment.fingerprint())
        try:
            fitted = fit(experiment, learner, config.train, config.seed, out)
            vocabularies, results = experiment.finish(fitted.params)
        except KeyboardInterrupt:
            logger.warning("Stopped. To go on, give the same command with --resume.")
            raise
        metrics = {"best_epoch": fitted.best["epoch"], "dev": fitted.best["dev"], **results}
        if hosts.leads():
            folder.write_weights(fitted.params | {FROZEN: experiment.frozen()})
            folder.write_json(VOCABULARIES, vocabularies)
            _draw_curve(out / CURVE, fitted.history, experiment.selection.metric)
            folder.write_json(METRICS, metrics)
            shutil.rmtree(out / CHECKPOINTS)
    hosts.wait_for_all("written")
    logger.info("Wrote %s in %.0f s.", out, time.perf_counter() - began)
    return metrics


def _prepare(config: TaskConfig) -> tuple[Experiment, Params]:
    """The experiment, and the weights to start from if the config names another run."""
    if config.train.init_from is None:
        return config.prepare(), None
    source = RunFolder(config.train.init_from)
    vocabularies, params = source.trained()
    params.pop(FROZEN, None)
    earlier = source.config()
    if earlier.task != config.task:
        raise UserError(f"train.init_from: {source.path} is a run of the task {earlier.task!r}.")
    for key, theirs, ours in _differences(earlier.model_dump(), config.model_dump()):
        if key.startswith(_NUMBERING):
            raise UserError(
                f"train.init_from: {key} is {theirs} in {source.path} and {ours} here, but that "
                "run's vocabularies and weights depend on it."
            )
    experiment = config.prepare(vocabularies)
    wanted = jax.eval_shape(experiment.init, jax.random.key(0), first_part(experiment))
    shapes = (jax.tree.map(lambda x: str(x.shape), tree) for tree in (params, wanted))
    for name, theirs, ours in _differences(*shapes):
        if theirs:
            raise UserError(
                f"train.init_from: the networks differ. {name} is {theirs} in "
                f"{source.path} and {ours or 'absent'} here."
            )
        logger.info("%s has no %s, which starts afresh.", source.path, name)
    return experiment, params


def _differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    before, after = flatten_dict(old, sep="."), flatten_dict(new, sep=".")
    return (
        (k, before.get(k), after.get(k)) for k in before | after if before.get(k) != after.get(k)
    )


def _check_folder(folder: RunFolder, config: TaskConfig, resume: bool) -> None:
    if not (resume and folder.started):
        folder.check_free()
    elif (folder.path / CONFIG).exists():
        changes = [
            f"{key} was {old} and is now {new}"
            for key, old, new in _differences(folder.config().model_dump(), config.model_dump())
            if not _moved(key, old, new)
        ]
        if changes:
            raise UserError(
                f"Cannot resume {folder.path} with a changed config: {'; '.join(changes)}."
            )


def _moved(key: str, old: Any, new: Any) -> bool:
    """Data is compared by its content instead, and another run has moved if it is gone."""
    paths = isinstance(old, Path) and isinstance(new, Path)
    return paths and (key.startswith("data.") or not old.exists())


def _check_data(folder: RunFolder, experiment: Experiment) -> None:
    changes = _differences(folder.manifest()["data"], experiment.fingerprint())
    if changed := [name if name == "embedding" else f"data.{name}" for name, _, _ in changes]:
        raise UserError(f"Cannot resume {folder.path}: {', '.join(changed)} has changed.")


def _draw_curve(path: Path, history: list[dict[str, Any]], metric: str) -> None:
    from hybrid_jax import plots  # Matplotlib is slow to import

    write_atomically(path, plots.png(plots.learning_curve(history, metric)))
