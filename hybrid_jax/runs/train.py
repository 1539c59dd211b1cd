"""From a config to a finished run folder."""

import contextlib
import itertools
import logging
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hybrid_jax.data.files import write_atomically
from hybrid_jax.errors import UserError, extra
from hybrid_jax.runs import documents, logs, schema
from hybrid_jax.runs.folder import CONFIG, CURVE, METRICS, RunFolder
from hybrid_jax.runs.load import model_of
from hybrid_jax.tasks.config import TaskConfig, Trained
from hybrid_jax.tasks.experiment import Experiment
from hybrid_jax.tasks.model import Model
from hybrid_jax.training import hosts
from hybrid_jax.training.checkpoints import restore
from hybrid_jax.training.loop import CHECKPOINTS, fit
from hybrid_jax.training.problem import FROZEN, Epoch, Selection

logger = logging.getLogger(__name__)

_SPLITS = ("data.train", "data.dev", "data.test")


def train(
    config: str | os.PathLike[str] | Mapping[str, Any],
    changes: Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool = True,
) -> Model:
    """Train a model, as `hybrid-jax train` does, but leaving the process's settings alone.

    Args:
        config: A name from `hybrid-jax list`, the path of a YAML file, or a config's keys.
        changes: Values for some keys, dotted or nested. `data.train`, `data.dev` and `data.test`
            each take a path, a list of paths, or a list of (input, labels) pairs.
        out: The run folder to write. By default it is the first of runs/NAME, runs/NAME-2 and so
            on that does not exist.
        resume: Go on from the last checkpoint in `out`, or just open the run if it has finished.
        progress: Show what was read, a progress bar, and each epoch's scores.

    Returns:
        The trained model, whose `metrics` has its scores.

    >>> changes = {"data.sentences": 500, "train.epochs": 2}
    >>> model = train("quickstart", changes, out="runs/first", progress=False)
    >>> hj.load("runs/first").predict([["the", "arrow"]])
    [['DET', 'NOUN']]
    """
    document, name = documents.assemble(config, documents.nest((changes or {}).items()))
    parsed = schema.parse(document)
    if out is None:
        paths = (Path("runs", name + f"-{n}" * (n > 1)) for n in itertools.count(1))
        out = next(path for path in paths if resume or not path.exists())
    with logs.shown() if progress else contextlib.nullcontext():
        Trainer().train(parsed, Path(out), resume=resume)
    return model_of([Path(out)], trust_code=True, config=parsed)


class Trainer:
    """Trains one run after another. Those that differ only in their seed or their rates share their
    data and their compiled code, as long as no other run comes between them.
    """

    def __init__(self) -> None:
        self._last: tuple[Any, Experiment] | None = None

    def experiment(self, config: TaskConfig, source: Path | None) -> Experiment:
        """The config's data, read and checked, for a run that starts from any in `source`."""
        if self._last is None or self._last[0] != (config.shared(), source):
            self._last = None  # so that two are never in memory at once
            trained = _source(RunFolder(source), config) if source else None
            self._last = (config.shared(), source), Experiment(config.model_copy(), trained)
        return self._last[1]

    @property
    def selection(self) -> Selection:
        """The metric by which the last run kept its best epoch."""
        assert self._last is not None
        return self._last[1].selection

    def train(self, config: TaskConfig, out: Path, *, resume: bool = False) -> dict[str, Any]:
        """Train into a folder and return its metrics. Nothing is written until all is checked."""
        began, folder, source = time.perf_counter(), RunFolder(out), config.train.init_from
        _check_folder(folder, config, resume)
        if folder.finished:  # it has the vocabularies of any run that it started from
            _check_data(folder, self.experiment(config, source and out))
            logger.info("%s has already finished.", out)
            return folder.read_json(METRICS)
        if config.train.tensorboard:
            extra("tensorboardX", "tensorboard")
        experiment = self.experiment(config, source)
        logger.info("%s", "\n".join(experiment.summary()))
        fingerprint = experiment.fingerprint() if hosts.leads() else {}
        state = experiment.start(config.seed)
        hosts.wait_for_all("checked")  # or another host might find this run in its way

        with folder.writing() if hosts.leads() else contextlib.nullcontext():
            if hosts.leads():
                _check_folder(folder, config, resume)  # another process may have begun meanwhile
                if folder.started:
                    _check_data(folder, experiment)
                    restore(out / CHECKPOINTS, (state, state.params))  # refused before any writing
                folder.begin(config, fingerprint)
            try:
                fitted = fit(experiment, experiment.learner, state, config.train, config.seed, out)
                vocabularies, results = experiment.finish(fitted.params)
            except KeyboardInterrupt:
                logger.warning("Stopped. To go on, give the same command with --resume.")
                raise
            metrics = {"best_epoch": fitted.best["epoch"], **results}
            if hosts.leads():
                folder.write_model(vocabularies, fitted.params | {FROZEN: experiment.task.frozen()})
                _draw_curve(out / CURVE, fitted.history, experiment.selection.metric)
                folder.write_json(METRICS, metrics)
                shutil.rmtree(out / CHECKPOINTS)
        hosts.wait_for_all("written")
        logger.info("Wrote %s in %.0f s.", out, time.perf_counter() - began)
        return metrics


def _source(folder: RunFolder, config: TaskConfig) -> Trained:
    """The run to start from. Its weights expect their inputs to mean what they did."""
    try:
        source, _ = folder.trained(config.task, trust_code=True)
    except UserError as error:
        raise UserError(f"train.init_from: {error}") from None
    source.params.pop(FROZEN, None)
    if name := config.inputs_section:
        old, new = ({name: getattr(x, name).binding()} for x in (source.config, config))
        for key, theirs, ours in _differences(old, new):
            raise UserError(
                f"train.init_from: {key} is {theirs} in {folder.path} and {ours} here, but that "
                "run's vocabularies and weights depend on it."
            )
    return source


def _differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[tuple[str, object, object]]:
    """Each key whose value has changed. A path has only moved if the old one is gone."""
    before, after = documents.flatten(old), documents.flatten(new)
    for key in before | after:
        was, now = before.get(key), after.get(key)
        if was != now and not (
            isinstance(was, Path) and isinstance(now, Path) and not was.exists()
        ):
            yield key, was, now


def _check_folder(folder: RunFolder, config: TaskConfig, resume: bool) -> None:
    if not (resume and folder.started):
        folder.check_free()
    elif (folder.path / CONFIG).exists():
        earlier = folder.config(config.task, trust_code=True)
        changes = [
            f"{key} was {old} and is now {new}"
            for key, old, new in _differences(earlier.model_dump(), config.model_dump())
            if not _is_data(key, old, new)
        ]
        if changes:
            raise UserError(
                f"Cannot resume {folder.path} with a changed config: {'; '.join(changes)}."
            )


def _is_data(key: str, old: Any, new: Any) -> bool:
    """Data is compared by its content, and not by where it is."""
    paths = isinstance(old, Path) and isinstance(new, Path)
    return key.startswith("data.") and (paths or ".".join(key.split(".")[:2]) in _SPLITS)


def _check_data(folder: RunFolder, experiment: Experiment) -> None:
    changes = _differences(folder.manifest()["data"], experiment.fingerprint())
    if changed := [name if name == "embedding" else f"data.{name}" for name, _, _ in changes]:
        raise UserError(f"Cannot resume {folder.path}: {', '.join(changed)} has changed.")


def _draw_curve(path: Path, history: list[Epoch], metric: str) -> None:
    from hybrid_jax import plots  # Matplotlib is slow to import

    write_atomically(path, plots.png(plots.learning_curve(history, metric)))
