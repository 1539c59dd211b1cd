"""The training loop, for every task."""

import itertools
import json
import logging
import math
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PyTree

from hybrid_jax.data.files import write_atomically
from hybrid_jax.errors import UserError, extra
from hybrid_jax.training import checkpoints, devices, hosts, interrupts
from hybrid_jax.training.config import Rates, TrainConfig
from hybrid_jax.training.learner import Learner, State
from hybrid_jax.training.overlap import one_late
from hybrid_jax.training.problem import Epoch, Params, Problem
from hybrid_jax.training.progress import with_bar

logger = logging.getLogger(__name__)

CHECKPOINTS, LOG = "checkpoints", "log.jsonl"


class Fitted(NamedTuple):
    """The parameters of the best epoch, that epoch's line of the log, and the whole log."""

    params: Params
    best: Epoch
    history: list[Epoch]


def fit(
    problem: Problem,
    learner: Learner,
    state: State,
    config: TrainConfig,
    seed: int,
    folder: Path,
) -> Fitted:
    """Train from a first state, or from the folder's last checkpoint if it has one.

    All randomness follows from the seed and the step, so a resumed run ends as an unbroken one.
    """
    epochs = config.epochs_for(problem.num_batches)
    best, rates = state.params, devices.replicate(config.rates())
    history: list[Epoch] = []
    losses: list[float] = []  # of the steps that the epoch under way has taken
    if restored := checkpoints.restore(folder / CHECKPOINTS, (state, best)):
        (state, best), history = restored
        losses = history.pop()["losses"] if "losses" in history[-1] else []
        state = devices.replicate(state)
        logger.info("Resuming at step %d of epoch %d.", len(losses) + 1, len(history) + 1)
        _write_logs(folder, config, history)
        if history:
            problem.watch(history)

    with interrupts.deferred() as stop:
        for epoch in range(len(history) + 1, epochs + 1):
            began = time.perf_counter()
            order: list[int | None] = [None]
            if learner.whole is None:
                order = (
                    np.random.default_rng([seed, epoch]).permutation(problem.num_batches).tolist()
                )
            left: Iterable[int | None] = order[len(losses) :]
            if logger.isEnabledFor(logging.INFO):
                left = with_bar(order[len(losses) :], f"epoch {epoch}/{epochs}")
            left = itertools.takewhile(lambda _: not stop.is_set(), left)
            state = _steps(problem, learner, state, rates, left, epoch, losses)
            if len(losses) < len(order):
                best = best if history else state.params
                _save(folder, epoch, (state, best), [*history, {"losses": losses}])
                raise KeyboardInterrupt

            metrics = problem.validate(state.result)
            loss, losses, seconds = sum(losses) / len(losses), [], time.perf_counter() - began
            history.append(
                {"epoch": epoch, "seconds": round(seconds, 3), "loss": loss, "dev": metrics}
            )
            if _kept(problem, config, history) is history[-1]:
                best = jax.tree.map(np.array, state.result)
            _save(folder, epoch, (state, best), history)
            _write_logs(folder, config, history)
            name = problem.selection.metric
            message = "epoch %d/%d  loss %.4f  dev %s %.2f  %.1f s"
            logger.info(message, epoch, epochs, loss, name, metrics[name], seconds)
            problem.watch(history)
    if stop.is_set():
        raise KeyboardInterrupt
    return Fitted(best, _kept(problem, config, history), history)


def _steps(
    problem: Problem,
    learner: Learner,
    state: State,
    rates: Rates,
    order: Iterable[int | None],
    epoch: int,
    losses: list[float],
) -> State:
    """Update on each batch, or for None on all the data, and add the losses to the list."""

    def launch(index: int | None) -> tuple[int | None, Array]:
        nonlocal state
        batch = learner.whole if index is None else problem.batch(index)
        state, loss = learner.update(state, batch, rates)
        return index, loss

    for index, loss in one_late(map(launch, order)):
        losses.append(float(loss))
        if not math.isfinite(losses[-1]):
            examples = "all the data" if index is None else problem.describe(index)
            remedy = "higher train.optimizer.l2" if index is None else "lower train.learning_rate"
            raise UserError(
                f"The loss or its gradient is not finite at step {len(losses)} of epoch {epoch}, "
                f"on {examples}. A {remedy} may help."
            )
    return state


def _save(folder: Path, epoch: int, arrays: PyTree, notes: object) -> None:
    if hosts.leads():
        checkpoints.save(folder / CHECKPOINTS, epoch, arrays, notes)


def _kept(problem: Problem, config: TrainConfig, history: list[Epoch]) -> Epoch:
    """Among equals the latest, which has trained longest."""
    if config.keep == "last":
        return history[-1]
    choose = max if problem.selection.higher_is_better else min
    return choose(reversed(history), key=lambda line: line["dev"][problem.selection.metric])


def _write_logs(folder: Path, config: TrainConfig, history: list[Epoch]) -> None:
    if not hosts.leads():
        return
    write_atomically(folder / LOG, "".join(json.dumps(line) + "\n" for line in history))
    if config.tensorboard and history:
        line = history[-1]
        scalars = {"loss": line["loss"]} | {f"dev/{k}": x for k, x in line["dev"].items()}
        with extra("tensorboardX", "tensorboard").SummaryWriter(
            str(folder / "tensorboard")
        ) as writer:
            for name, value in scalars.items():
                writer.add_scalar(name, value, line["epoch"])
