"""The task of labelling each item of a sequence."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree
from numpy.typing import NDArray

from hybrid_jax.data import metrics as scoring
from hybrid_jax.errors import UserError
from hybrid_jax.schemes import Scheme
from hybrid_jax.structures import queries
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.batching import Pack, Packed
from hybrid_jax.tasks.config import Trained, Vocabularies
from hybrid_jax.tasks.evaluation import Gold
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.protocol import Answer, Judge, Record, rounded
from hybrid_jax.tasks.runner import Runner
from hybrid_jax.tasks.sequences import SequenceTask
from hybrid_jax.tasks.tagging import decoders, evaluation, spans
from hybrid_jax.tasks.tagging.columns import Columns, by_column
from hybrid_jax.tasks.tagging.inputs.protocol import Inputs
from hybrid_jax.tasks.tagging.objectives import Counting, Generative, Likelihood, Loss, Step
from hybrid_jax.training.problem import Params, Selection

if TYPE_CHECKING:
    from hybrid_jax.tasks.tagging.config import TaggingConfig

# Nearest to 1/2 first, so that ties go to the untuned decoder.
_THRESHOLDS = (0.5, 0.45, 0.55, 0.4, 0.6, 0.35, 0.3, 0.2, 0.1)
_TUNING_ITEMS = 20_000  # are enough to choose among those
_NETWORK = "embedding", "encoder", "head"
_SHOWN_ITEMS = 20  # of an example, in the log and in a report of errors


class Tagger(SequenceTask):
    """A network over one column of labels, or over two as coupled chains."""

    config: "TaggingConfig"
    options = ("format", "probabilities", "top_k", "fixed")
    type_metrics = scoring.SPAN_METRICS

    def __init__(self, config: "TaggingConfig", inputs: Inputs, columns: Columns) -> None:
        stored = {"labels": columns.to_json(), "span_threshold": 0.5, "inputs": inputs.stored}
        head = config.head.build(columns, linear=not inputs.scores_labels)
        super().__init__(config, stored, inputs, config.encoder.build(), head)
        self.columns, self.short = columns, config.head.short
        self.labels = [tag for labels in columns for tag in labels.tags.labels]
        self.metrics = evaluation.metrics(len(columns))
        self.selection = Selection("f1" if columns[0].scheme and not columns[1:] else "accuracy")
        if isinstance(config.objective, Generative):
            self.em = Counting(self, columns[0].tags, config.objective.smoothing)
        for name, decoder in config.decoders.items():
            decoder.build(columns, f"decoders.{name}")

    def agreement(self) -> dict[str, object]:
        return {
            "labels": [(labels.tags, labels.names) for labels in self.columns],
            "kind of head": self.config.head.structure(self.columns),
            "kind of input": self.inputs.kind(),
        }

    # Training

    def targets(self, examples: Sequence[Example], packs: list[Pack]) -> Callable[[Pack], PyTree]:
        partial = False
        for labels, own in zip(self.columns, by_column(examples, len(self.columns)), strict=True):
            self.config.head.check(own, labels)
            labels.scheme_of(own, "train")
            unknown = next((example for example in own if None in example.labels), None)
            if unknown and not isinstance(self.config.objective, Likelihood):
                raise UserError(
                    f"{unknown.place(list(unknown.labels).index(None))}: an unknown label, which "
                    f"objective.kind={self.config.objective.kind} cannot train on. "
                    "Only likelihood can."
                )
            partial |= unknown is not None
        self._objective  # noqa: B018  (its mistakes are found before training)
        table = self.columns.allowed(examples) if partial else self.columns.targets(examples)
        return lambda pack: table(pack.items_by_sequence())

    @cached_property
    def _objective(self) -> Loss:
        return self.config.objective.build(self.columns)

    def loss(
        self,
        params: Params,
        inputs: Packed,
        targets: Array,
        key: PRNGKeyArray | None,
        progress: Array,
    ) -> Array:
        return self._objective(self.in_training(params, inputs, key), targets, Step(progress, key))

    def inherit(self, source: Trained) -> Params:
        old, new = Columns.from_json(source.vocabularies["labels"]).tags, self.columns.tags
        params = {name: x for name, x in source.params.items() if name in _NETWORK}
        if old == new:
            return params
        if self.inputs.scores_labels:
            raise UserError(
                "train.init_from: every weight of a sparse model belongs to a label, so it cannot "
                "move to other labels or another head.scheme."
            )
        return params | {"head": self.config.head.relabelled(params["head"], old, new)}

    def describe(self, example: Example) -> str:
        words = self.config.words(example) or range(len(example.inputs))
        shown = zip(words[:_SHOWN_ITEMS], example.labels, strict=False)
        items = [
            "/".join(str(x or "?") for x in (str(word), *np.atleast_1d(y))) for word, y in shown
        ]
        return " ".join(items) + " ..." * (len(words) > _SHOWN_ITEMS)

    def summary(self, examples: Sequence[Example]) -> list[str]:
        lines, first, own = self.config.reading(examples[0]), examples[0], []
        for labels, (example,) in zip(
            self.columns, by_column([first], len(self.columns)), strict=True
        ):
            lines.append(labels.summary())
            own.append([labels.tags.labels[k] if k >= 0 else None for k in labels.certain(example)])
        seen = first._replace(labels=list(zip(*own, strict=True)))
        return [*lines, f"The first example, as the model sees it: {self.describe(seen)}"]

    def for_tuning(self, runner: Runner, dev: Gold) -> Gold:
        """As much of the development data as it takes to choose one number."""
        step = sum(len(x.inputs) for x in dev.examples) // _TUNING_ITEMS
        return dev.every(step, runner) if step > 1 else dev

    def tune(self, runner: Runner, dev: Gold) -> Vocabularies:
        """The probability above which predicting a span gives the best F1."""
        if not self.columns.with_spans:
            return {}
        scores = self.for_tuning(runner, dev).scores_of(
            runner, lambda p: decoders.at_thresholds(self.apply, self.columns, p, _THRESHOLDS)
        )

        def f1(threshold: float) -> float:
            return sum(x for name, x in scores[threshold].summary().items() if name.endswith("f1"))

        return {"span_threshold": max(_THRESHOLDS, key=f1)}

    # Decoding and scoring

    @property
    def decoders(self) -> dict[str, Any]:  # type: ignore[override]
        built_in = decoders.built_in(self.columns, self.vocabularies["span_threshold"])
        return built_in | self.config.head.decoders() | self.config.decoders

    def decode(self, potentials: Structure, decoder: str) -> Answer:
        return self.decoders[decoder].decode(self.apply, self.columns, potentials)

    def decode_for_report(self, potentials: Structure, decoder: str) -> Answer:
        answer = self.decode(potentials, decoder)
        return answer | (self._confidence(potentials, answer) if decoder == self.decoder() else {})

    def spelled(
        self,
        labels: NDArray[np.int32],
        example: Example | None,
        schemes: Sequence[Scheme | None] = (),
    ) -> list[list[str]]:
        """Each column of a labelling, in the given schemes or else those of the training files."""
        kept = labels[labels >= 0]
        if example and len(kept) != len(example.inputs) * len(self.columns):
            raise UserError(f"{example.place()}: no labelling of this sequence is allowed.")
        return [
            own.decode(self.columns.own(kept, c).tolist(), schemes[c] if schemes else None)
            for c, own in enumerate(self.columns)
        ]

    def spell(self, labels: NDArray[np.int32], example: Example | None = None) -> Any:
        return self.columns.shown(self.spelled(labels, example))

    def prediction(self, example: Example, answer: Answer) -> Any:
        return self.spell(answer.get("labels", np.zeros(0, np.int32)), example)

    def judge(self, examples: Sequence[Example], name: str) -> Judge:
        return evaluation.Judge(self, examples, name)

    # Output

    def annotate(
        self, runner: Runner, examples: Sequence[Example], options: PredictOptions
    ) -> list[Record]:
        """With `fixed`, everything is conditioned on the known labels."""
        allowed = self.columns.allowed(examples) if options.fixed and examples else None

        def query(structure: Structure, pack: Pack) -> Answer:
            if allowed:
                given = allowed(pack.items_by_sequence())
                structure = self.apply("fixed", queries.restrict, structure, given)
            return self.answer(structure, options)

        answers = runner.run(runner.batches(examples), query)
        empty = self.nothing(options)
        return [self.record(x, y or empty, options) for x, y in answers]

    def _confidence(self, structure: Structure, answer: Answer) -> Answer:
        """The probability of each predicted label, as the user's files spell it."""

        def probabilities(p: Structure, labels: Array) -> Array:
            names = jnp.asarray(np.unique(self.columns.names, return_inverse=True)[1])
            return jnp.where(names[labels][..., None] == names[None, None], p.marginals(), 0).sum(
                -1
            )

        return {
            "probabilities": self.apply("confidence", probabilities, structure, answer["labels"])
        }

    def probabilities(self, potentials: Structure, answer: Answer) -> Answer:
        of_spans = spans.probabilities(self.apply, self.columns, potentials, answer["labels"])
        return self._confidence(potentials, answer) | {"spans": of_spans}

    def fields(self, example: Example, answer: Answer, options: PredictOptions) -> Record:
        columns, count = self.spelled(answer["labels"], example), len(self.columns)
        if options.fixed:  # to the letter, even where they break their scheme
            given = (own[0].labels for own in by_column([example], count))
            columns = [
                [x or y for x, y in zip(*pair, strict=True)]
                for pair in zip(given, columns, strict=True)
            ]
        record = {"labels": self.columns.shown(columns)}
        if options.probabilities:
            each = list(
                map(rounded, answer["probabilities"][: count * len(example.inputs)].tolist())
            )
            record["probabilities"] = self.columns.shown([each[c::count] for c in range(count)])
        if options.probabilities and self.columns.with_spans:
            found = [
                spans.records(x, answer, c) if self.columns[c].scheme else []
                for c, x in enumerate(columns)
            ]
            record["spans"] = self.columns.shown(found)
        return record

    def write(
        self, runner: Runner, paths: Sequence[Path], options: PredictOptions
    ) -> Iterator[str]:
        return self.config.write(paths, options, lambda *asked: self.annotate(runner, *asked))
