"""CTC beside optax and PyTorch, and Baum-Welch beside hmmlearn and dynamax."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from dynamax.hidden_markov_model import DiagonalGaussianHMM, GaussianHMM
from hmmlearn import hmm as hmmlearn
from timing import Contest, against_peers, drawn, race

import hybrid_jax as hj

CTC_SHAPES = [
    (batch, frames, frames // frames_per_label, symbols)
    for batch, frames, frames_per_label, symbols in drawn(10, (1, 50, 3, 20), (64, 1500, 12, 1000))
]
HMM_SHAPES = [
    (1, 10_000, 4, 2, "diag"),
    (100, 100, 8, 13, "diag"),
    (20, 500, 32, 39, "diag"),
    (50, 200, 5, 3, "full"),
    (20, 300, 12, 13, "full"),
]
ITERATIONS = 10


def ctc(shape: tuple[int, ...]) -> Contest:
    """The value and gradient from unnormalised logits, checked against PyTorch in float64."""
    (batch, frames, size, symbols), rng = shape, np.random.default_rng(0)
    logits, labels = (
        rng.normal(size=(batch, frames, symbols)),
        rng.integers(1, symbols, (batch, size)),
    )
    lengths, sizes = (rng.integers(3 * n // 4, n + 1, batch) for n in (frames, size))
    arrays = jax.device_put((logits, lengths, labels, sizes))

    def with_optax(logits: Any, lengths: Any, labels: Any, sizes: Any) -> Any:
        padding = (
            1.0 * (jnp.arange(n) >= kept[:, None]) for n, kept in ((frames, lengths), (size, sizes))
        )
        return optax.ctc_loss(logits, next(padding), labels, next(padding))

    def with_torch(x: torch.Tensor, *rest: torch.Tensor) -> Any:
        loss = torch.nn.functional.ctc_loss(x.log_softmax(-1), *rest, reduction="sum")
        return loss.item(), torch.autograd.grad(loss, x)[0].cpu().numpy().swapaxes(0, 1)

    def torch_call(dtype: torch.dtype) -> Any:
        x = torch.tensor(logits.swapaxes(0, 1).copy(), dtype=dtype, requires_grad=True)
        return partial(with_torch, x, *map(torch.tensor, (labels, lengths, sizes)))

    def of(loss: Any) -> Any:
        return partial(jax.jit(jax.value_and_grad(lambda *x: loss(*x).sum())), *arrays)

    timings = race(
        {"ours": of(hj.losses.ctc), "optax": of(with_optax), "PyTorch": torch_call(torch.float32)}
    )
    truth, near = torch_call(torch.float64)(), partial(np.allclose, rtol=1e-3, atol=1e-3)
    return timings, {name: all(map(near, t.answer, truth)) for name, t in timings.items()}


def baum_welch(shape: tuple[Any, ...]) -> Contest:
    """Ten steps from one start, checked by the last log-likelihood against hmmlearn's."""
    (batch, frames, states, size, kind), rng = shape, np.random.default_rng(0)
    start, transitions = np.full(states, 1 / states), 0.8 * np.eye(states) + 0.2 / states
    unit = np.ones((states, size)) if kind == "diag" else np.tile(np.eye(size), (states, 1, 1))
    true = hj.HMM(start, transitions, hj.emissions.Gaussian(rng.normal(size=(states, size)), unit))
    x = np.asarray(true.generate(jax.random.key(0), batch, frames)[1])
    means = true.emissions.means + 0.5 * rng.normal(size=(states, size))
    first = true._replace(emissions=hj.emissions.Gaussian(means, unit))

    def with_hmmlearn(implementation: str) -> float:
        options = {"n_iter": ITERATIONS, "tol": -np.inf, "init_params": "", "covars_prior": 0}
        model = hmmlearn.GaussianHMM(states, kind, implementation=implementation, **options)
        model.startprob_, model.transmat_, model.means_, model.covars_ = (
            start,
            transitions,
            means,
            unit,
        )
        return model.fit(x.reshape(-1, size), [frames] * batch).monitor_.history[-1]

    model = (DiagonalGaussianHMM if kind == "diag" else GaussianHMM)(states, size)
    spread = {
        "emission_scale_diags" if kind == "diag" else "emission_covariances": jnp.asarray(unit)
    }
    given = dict(
        zip(
            ("initial_probs", "transition_matrix", "emission_means"),
            map(jnp.asarray, (start, transitions, means)),
            strict=True,
        )
    )
    params, properties = model.initialize(**given, **spread)

    @jax.jit  # its own fit_em compiles again at every call
    def dynamax_step(params: Any, x: Any) -> Any:
        statistics, each = jax.vmap(partial(model.e_step, params))(x, None)
        return model.m_step(
            params, properties, statistics, model.initialize_m_step_state(params, properties)
        )[0], each.sum()

    def with_dynamax() -> Any:
        state, data = params, jnp.asarray(x)
        for _ in range(ITERATIONS):
            state, total = dynamax_step(state, data)
        return total

    timings = race(
        {
            "ours": lambda: hj.estimators.baum_welch(
                first, x, iterations=ITERATIONS, tolerance=None
            ).log_likelihoods[-1],
            "dynamax": with_dynamax,
            "hmmlearn": partial(with_hmmlearn, "scaling"),
        }
    )
    truth = with_hmmlearn("log")
    return timings, {name: np.isclose(t.answer, truth, rtol=1e-3) for name, t in timings.items()}


TABLES = {
    "ctc": partial(against_peers, ctc, CTC_SHAPES, "B, T, U, V"),
    "baum-welch": partial(against_peers, baum_welch, HMM_SHAPES, "B, T, K, D"),
}
