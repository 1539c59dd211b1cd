"""Predictions, with whatever the user asks for beside the labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Array

from hybrid_jax.schemes import spans_of
from hybrid_jax.structures import queries
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.batching import Pack
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.protocol import PredictOptions
from hybrid_jax.tasks.tagging.engine import Engine
from hybrid_jax.training import devices

Record = dict[str, Any]  # see "predict" in docs/commands.md


def annotate(engine: Engine, examples: Sequence[Example], options: PredictOptions) -> list[Record]:
    """A record for each example. With `fixed`, everything is conditioned on the known labels."""
    decoder = engine.decoder(options.decoder)
    allowed = engine.labels.allowed_table(examples) if options.fixed and examples else None

    def query(structure: Structure, pack: Pack) -> dict[str, Any]:
        if allowed is not None:
            given = allowed(pack.items_by_sequence())
            structure = engine.apply("fix", lambda _, *x: queries.restrict(*x), structure, given)
        answer: dict[str, Any] = {"labels": engine.decode(structure, decoder)}
        if options.probabilities:
            answer["tokens"] = engine.confidence(structure, answer["labels"])
            if engine.labels.scheme:
                answer["spans"] = _span_probabilities(
                    engine, structure, devices.fetch(answer["labels"])
                )
        if k := options.top_k:
            answer["best"] = engine.apply(("best", k), lambda _, p: _k_best(p, k), structure)
        return answer

    answers = engine.run(engine.corpus(examples), query)
    return [
        _record(engine, x, answer, options) for x, answer in zip(examples, answers, strict=True)
    ]


def _k_best(structure: Structure, k: int) -> tuple[Array, Array]:
    labels, scores = queries.top_k(structure, k)
    return labels.swapaxes(0, 1), scores.T - structure.log_partition()[:, None]


def _span_probabilities(engine: Engine, structure: Structure, predicted: Any) -> Any:
    """At each position, the probability of the predicted span that would start there."""
    tags, position = engine.labels.tags, np.arange(predicted.shape[-1])
    ends = np.ones(predicted.shape, bool)
    ends[..., :-1] = tags.allowed_start[predicted[..., 1:]] | (predicted[..., 1:] < 0)
    last = np.minimum.accumulate(np.where(ends, position, position[-1])[..., ::-1], -1)[..., ::-1]
    extra = (last - position).astype(np.int32)
    longest = max(1 << int(extra.max()).bit_length(), 16)  # few sizes, so few compilations

    def look_up(_: None, p: Structure, extra: Array, kind: Array) -> Array:
        marginals = queries.span_marginals(p, tags, longest)
        return marginals[np.arange(len(extra))[:, None], position[None, : p.shape[-2]], extra, kind]

    return engine.apply(
        ("spans", longest, len(position)), look_up, structure, extra, tags.types[predicted]
    )


def _record(engine: Engine, example: Example, answer: Any, options: PredictOptions) -> Record:
    labels = engine.spell(example, answer["labels"]) if answer else []
    if options.fixed:  # to the letter, even where they break their scheme
        labels = [given or label for given, label in zip(example.labels, labels, strict=True)]
    record: Record = {"labels": labels}
    if options.probabilities:
        record["probabilities"] = (
            [_rounded(p) for p in answer["tokens"][: len(labels)]] if answer else []
        )
    if options.probabilities and engine.labels.scheme:
        record["spans"] = [
            {**span._asdict(), "probability": _rounded(answer["spans"][span.start])}
            for span in spans_of(labels)
        ]
    if options.top_k:
        record["top_k"] = [
            {"labels": engine.spell(example, row), "probability": _rounded(np.exp(log_prob))}
            for row, log_prob in (zip(*answer["best"], strict=True) if answer else ())
            if row[0] >= 0
        ]
    return record


def _rounded(probability: Any) -> float:
    return min(float(f"{probability:.5g}"), 1.0)
