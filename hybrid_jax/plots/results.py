"""Pictures of training runs and of sweeps."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from hybrid_jax.plots.figure import Figure


def learning_curve(history: Sequence[Mapping[str, Any]], metric: str) -> Figure:
    """Draw the training loss and a development score against the epoch.

    Args:
        history: The lines of a run's `log.jsonl`, parsed.
        metric: The name of the development score.

    Returns:
        The figure.

    >>> figure = learning_curve([{"epoch": 1, "loss": 0.5, "dev": {"f1": 80.0}}], "f1")
    """
    figure = Figure(figsize=(8, 3))
    figure.subplots_adjust(left=0.09, right=0.98, bottom=0.17, top=0.95, wspace=0.28)
    curves = {
        "training loss": [line["loss"] for line in history],
        f"development {metric} (%)": [line["dev"][metric] for line in history],
    }
    for axes, (name, values) in zip(figure.subplots(1, 2), curves.items(), strict=True):
        axes.plot([line["epoch"] for line in history], values, marker=".")
        axes.set(xlabel="epoch", ylabel=name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
    return figure


def convergence(log_likelihoods: Mapping[str, ArrayLike], best: float) -> Figure:
    """Draw how far each method of fitting is from the best fit, at each of its steps.

    Args:
        log_likelihoods: The mean log-likelihood at each step, by the method's name.
        best: The greatest mean log-likelihood that can be reached.

    Returns:
        The figure.

    >>> figure = convergence({"ipf": [-2.0, -1.1, -1.01]}, best=-1.0)
    """
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for values in log_likelihoods.values():
        gaps = np.maximum(best - np.asarray(values, float), 1e-7)
        axes.loglog(np.arange(1, len(gaps) + 1), gaps, marker="." if len(gaps) < 30 else None)
    legend = axes.legend(axes.lines, log_likelihoods, loc="center left", bbox_to_anchor=(1, 0.5))
    for text in legend.get_texts():
        text.set_parse_math(False)
    axes.set(xlabel="steps + 1", ylabel="gap in log-likelihood, nats")
    axes.grid(alpha=0.3)
    return figure


def comparison(rows: Mapping[str, Mapping[str, Sequence[float]]], metrics: Sequence[str]) -> Figure:
    """Draw a panel for each metric, with each row's runs, mean and standard deviation.

    Args:
        rows: For each row's name, and each metric, the score of every run.
        metrics: The metrics to show.

    Returns:
        The figure.

    >>> figure = comparison({"crf": {"f1": [93.6, 93.8]}, "softmax": {"f1": [92.9, 93.1]}}, ["f1"])
    """
    figure = Figure(figsize=(2 + 2.6 * len(metrics), 1 + 0.4 * len(rows)), layout="constrained")
    panels = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for axes, metric in zip(panels, metrics, strict=True):
        for place, row in enumerate(rows.values()):
            if values := row.get(metric):
                spread = np.std(values, ddof=1) if len(values) > 1 else 0
                axes.errorbar(np.mean(values), place, xerr=spread, fmt="o", color="C0", capsize=3)
                axes.plot(values, [place] * len(values), "|", color="black", alpha=0.5)
        axes.set_xlabel(metric, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.grid(axis="x", alpha=0.3)
    panels[0].set_yticks(range(len(rows)), list(rows), parse_math=False)
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    return figure
