"""Scoring any task's answers: metrics from counts, paired intervals, and what went wrong."""

import copy
import os
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from hybrid_jax.data import metrics
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.runner import Runner

Report = dict[str, Any]  # see "evaluate" in docs/commands.md

_CONFUSIONS, _WORST = 15, 5  # how many of each a report of errors lists


class Evaluation(NamedTuple):
    """A report, with the scores of the config's decoder, by which runs are compared."""

    report: Report
    scores: metrics.Scores
    examples: Sequence[Example]

    def same_examples(self, other: "Evaluation") -> bool:
        """Whether two runs were scored on the same examples, or on a copy of their files."""

        def identity(example: Example) -> Hashable:
            return example.lines or example.sequence or os.path.basename(
                example.source
            ), example.labels

        return list(map(identity, self.examples)) == list(map(identity, other.examples))


class Gold:
    """Labelled examples, checked, and ready to be predicted and scored any number of times."""

    def __init__(self, runner: Runner, examples: Sequence[Example], name: str) -> None:
        self._batches = runner.batches(examples, "score")
        self.task, self.examples, self.name = runner.tasks[0], self._batches[0].examples, name
        self._judge = self.task.judge(self.examples, name)

    def every(self, step: int, runner: Runner) -> "Gold":
        """A sample of the examples, to save time."""
        sample = copy.copy(self)
        sample._batches = runner.batches(self.examples[::step], "score")
        return sample

    def scores_of(
        self, runner: Runner, decode: Callable[[Any], Mapping[Any, Any]]
    ) -> dict[Any, metrics.Scores]:
        """The scores of each of the answers that `decode` gives by name, from one pass."""
        pairs = runner.run(self._batches, lambda potentials, _: decode(potentials))
        return {
            name: metrics.Scores(
                [self._judge(example, answer[name]) for example, answer in pairs],
                self.task.metrics,
                self.task.type_metrics,
            )
            for name in pairs[0][1]
        }

    def scores(self, runner: Runner, decoder: str | None = None) -> metrics.Scores:
        """One decoder's scores; by default the config's."""
        name = self.task.decoder(decoder)
        return self.scores_of(runner, lambda p: {name: self.task.decode(p, name)})[name]

    def evaluation(self, runner: Runner, *, errors: bool = False) -> Evaluation:
        """All the decoders side by side, each with its gain over the config's."""
        task, chosen, metric = self.task, self.task.decoder(), self.task.selection.metric
        names = list(dict.fromkeys([chosen, *task.decoders]))
        scores = self.scores_of(runner, lambda p: {x: task.decode_for_report(p, x) for x in names})
        report: Report = {
            "data": self.name,
            "decoder": chosen,
            "metric": metric,
            "decoders": {name: scores[name].summary() for name in names},
            "gains": {name: scores[name].gain(scores[chosen], metric) for name in names[1:]},
            "types": scores[chosen].by_type(),
        }
        if (error := metrics.calibration_error(scores[chosen].totals)) is not None:
            report["calibration_error"] = error
        if errors:
            report["errors"] = self._errors([x.mistakes for x in scores[chosen].verdicts])
        return Evaluation(report, scores[chosen], self.examples)

    def _errors(self, mistakes: list[Sequence[metrics.Mistake]]) -> dict[str, Any]:
        """How often each kind of mistake is made, the commonest ones, and the worst examples."""
        confusions = Counter((x.kind, x.true, x.predicted) for each in mistakes for x in each)
        worst = sorted(zip(self.examples, mistakes, strict=True), key=lambda x: -len(x[1]))
        return {
            "kinds": dict(Counter(x.kind for each in mistakes for x in each).most_common()),
            "confusions": [
                {"kind": kind, "true": true, "predicted": predicted, "count": count}
                for (kind, true, predicted), count in confusions.most_common(_CONFUSIONS)
            ],
            "worst": [
                {
                    "place": example.place(),
                    "example": self.task.describe(example),
                    "mistakes": [mistake._asdict() for mistake in each],
                }
                for example, each in worst[:_WORST]
                if each
            ],
        }
