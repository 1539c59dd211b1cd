"""What the loop drives: a state, and `update(state, batch)`."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, PyTree

from hybrid_jax.errors import UserError
from hybrid_jax.estimators.optimizers import MAX_NEWTON_PARAMETERS, search_steps, start
from hybrid_jax.training import devices
from hybrid_jax.training.config import Rates, TrainConfig
from hybrid_jax.training.optimizers import Newton
from hybrid_jax.training.problem import EM, Batch, Params, Problem


class State(NamedTuple):
    """Everything that an update changes."""

    params: Params
    memory: PyTree  # the optimiser's own
    step: Array
    average: Params = None  # of the parameters so far, if `train.average` asks for one

    @property
    def result(self) -> Params:
        """The parameters that are scored and kept."""
        return self.params if self.average is None else self.average


class Learner(NamedTuple):
    """A way to train, compiled once for any seed, first weights and rates.

    `start` takes the seed and any parameters that are given, and makes the first state. `update`
    returns the next state and the loss. With `whole`, that is the batch of every update, and an
    epoch is one update.
    """

    start: Callable[[int, Params], State]
    update: Callable[[State, Batch, Rates], tuple[State, Float[Array, ""]]]
    whole: Batch = None


def overlaid(params: Params, changes: Params) -> Params:
    """`params`, with the arrays that `changes` has taken from there."""
    return unflatten_dict(flatten_dict(params) | flatten_dict(changes or {}))


def first_part(problem: Problem) -> Batch:
    """What `problem.init` takes."""
    return jax.tree.map(lambda x: x[0], problem.batch(0))


def _learner(
    problem: Problem,
    config: TrainConfig,
    memory: Callable[[Params, Array, Batch], PyTree],
    update: Callable[[State, Batch, Rates], tuple[State, Array]],
    whole: Batch = None,
    *,
    averaged: bool = False,
) -> Learner:
    """`memory` makes the optimiser's first state, from the parameters, the seed and a part."""

    @jax.jit
    def begin(seed: Array, given: Params, part: Batch) -> State:
        params = overlaid(problem.init(jax.random.key(seed), part), given)
        step = jnp.zeros((), jnp.int32)
        return State(params, memory(params, seed, part), step, params if averaged else None)

    def first_state(seed: int, given: Params) -> State:
        return devices.replicate(begin(np.uint32(seed), given, first_part(problem)))

    # A whole batch is for models with little or no network, which take long to compile for the
    # little time that they run.
    quickly = whole is not None
    step = devices.spread_update(update, deterministic=config.deterministic, quickly=quickly)
    return Learner(first_state, step, whole)


def _averaged(state: State, params: Params, share: float) -> Params:
    """Polynomial-decay averaging (Shamir and Zhang 2013), which soon forgets the first weights."""
    weight = 1 / (1 + share * state.step.astype(jnp.float32))
    return jax.tree.map(lambda old, new: old + weight * (new - old), state.average, params)


def gradient_descent(
    problem: Problem, config: TrainConfig, held: Callable[[tuple[str, ...]], bool]
) -> Learner:
    """One optimiser step for each batch, on the parameters whose paths are not `held`."""

    def free(params: Params) -> Params:
        return unflatten_dict({k: x for k, x in flatten_dict(params).items() if not held(k)})

    steps = config.epochs_for(problem.num_batches) * problem.num_batches

    def update(state: State, part: Batch, rates: Rates) -> tuple[State, Array]:
        moments, seed = state.memory
        key = jax.random.fold_in(jax.random.key(seed), ~state.step)

        def mean_loss(params: Params) -> Array:
            params = overlaid(state.params, params)
            return problem.loss(params, part, key, state.step / steps) / problem.batch_weight

        params = free(state.params)
        with config.products():
            loss, gradient = jax.lax.psum(jax.value_and_grad(mean_loss)(params), devices.AXIS)
        changes, moments = config.build(steps, rates).update(gradient, moments, params)
        loss = jnp.where(jnp.isfinite(optax.tree.norm(gradient)), loss, jnp.nan)
        params = overlaid(state.params, optax.apply_updates(params, changes))
        average = _averaged(state, params, config.average) if config.average else None
        return State(params, (moments, seed), state.step + 1, average), loss

    def memory(params: Params, seed: Array, _: Batch) -> PyTree:
        return config.build(steps, config.rates()).init(free(params)), seed

    return _learner(problem, config, memory, update, averaged=config.average > 0)


def expectation_maximisation(problem: Problem, config: TrainConfig, em: EM) -> Learner:
    """Statistics are summed over an epoch's batches, and its last one maximises.

    A part of a batch begins with the inputs and the targets.
    """

    def nothing(params: Params, _: Array, part: Batch) -> PyTree:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(em.expect, params, *part[:2])[1])

    def update(state: State, part: Batch, _: Rates) -> tuple[State, Array]:
        with config.products():
            loss, statistics = jax.lax.psum(em.expect(state.params, *part[:2]), devices.AXIS)
        total, step = jax.tree.map(jnp.add, state.memory, statistics), state.step + 1
        params, total = jax.lax.cond(
            step % problem.num_batches == 0,
            lambda: (em.maximise(state.params, total), jax.tree.map(jnp.zeros_like, total)),
            lambda: (state.params, total),
        )
        return State(params, total, step), loss / problem.batch_weight

    return _learner(problem, config, nothing, update)


def whole_batch(problem: Problem, config: TrainConfig) -> Learner:
    """Steps with a line search, on the loss of all the data, which stays on the devices."""
    settings: Any = config.optimizer
    optimizer, items = settings.build(), problem.batch_weight * problem.num_batches
    by_shape = defaultdict(list)
    for batch in map(problem.batch, range(problem.num_batches)):
        by_shape[tuple(x.shape for x in jax.tree.leaves(batch))].append(batch)
    stacks = [jax.tree.map(lambda *x: np.stack(x, 1), *group) for group in by_shape.values()]

    def update(state: State, stacks: list[Batch], rates: Rates) -> tuple[State, Array]:
        def total(params: Params) -> tuple[Array, Params]:
            def add(sums: PyTree, part: Batch) -> tuple[PyTree, None]:
                loss = jax.value_and_grad(problem.loss)(params, part, None, jnp.ones(()))
                return jax.tree.map(jnp.add, sums, loss), None

            sums = jnp.zeros(()), jax.tree.map(jnp.zeros_like, params)
            for stack in stacks:
                sums = jax.lax.scan(add, sums, stack)[0]
            return jax.lax.psum(sums, devices.AXIS)

        # Each batch is differentiated by itself, so that memory does not grow with the data. Under
        # a custom_jvp, jax 0.10 would drop the chain's own rules from the scan, and a Hessian fail.
        data_loss = jax.custom_vjp(lambda params: total(params)[0])
        data_loss.defvjp(total, lambda gradient, weight: (optax.tree.scale(weight, gradient),))

        def objective(params: Params) -> Array:
            return (data_loss(params) + rates.penalty * optax.tree.vdot(params, params)) / items

        with config.products():
            end = search_steps(objective, optimizer, state.params, state.memory, settings.steps)
        loss = jnp.where(end.norm < jnp.inf, end.value, jnp.nan)
        return State(end.params, end.state, state.step + settings.steps), loss

    def memory(params: Params, *_: object) -> PyTree:
        size = sum(x.size for x in jax.tree.leaves(params))
        if isinstance(settings, Newton) and size > MAX_NEWTON_PARAMETERS:
            raise UserError(
                f"train.optimizer: newton takes up to {MAX_NEWTON_PARAMETERS:,} parameters, and "
                f"this model has {size:,}. Use conjugate_gradient or lbfgs."
            )
        return start(optimizer, params)

    return _learner(problem, config, memory, update, devices.split(stacks))
