"""The task of giving each word of a sentence a head and a relation."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree
from numpy.typing import NDArray

from hybrid_jax.data import metrics as scoring
from hybrid_jax.errors import UserError, choices
from hybrid_jax.structures.trees import LabelledTree
from hybrid_jax.tasks.batching import Pack, Packed, Sizes
from hybrid_jax.tasks.config import Trained
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.parsing import decoders, evaluation, network, output
from hybrid_jax.tasks.parsing.network import UNKNOWN, Known, Scores
from hybrid_jax.tasks.parsing.treebanks import Relations
from hybrid_jax.tasks.protocol import Answer, Judge, Record
from hybrid_jax.tasks.runner import Runner
from hybrid_jax.tasks.sequences import SequenceTask
from hybrid_jax.tasks.tagging.inputs.protocol import Inputs
from hybrid_jax.training.problem import Params, Selection

if TYPE_CHECKING:
    from hybrid_jax.tasks.parsing.config import ParserConfig

_SHOWN_WORDS = 20  # of an example, in the log and in a report of errors


class Parser(SequenceTask):
    """A biaffine parser. Its structure is a `LabelledTree`, and its `labels` are the relations."""

    config: "ParserConfig"
    decoders = decoders.DECODERS
    metrics, type_metrics = evaluation.METRICS, scoring.SPAN_METRICS
    selection = Selection("las")
    options = ("format", "probabilities", "top_k", "fixed")
    short = 64  # half a tagger's, since each word of a row scores every other

    def __init__(self, config: "ParserConfig", inputs: Inputs, relations: Relations) -> None:
        stored = {"labels": relations._asdict(), "inputs": inputs.stored}
        head = config.head.build(relations)
        super().__init__(config, stored, inputs, config.encoder.build(), head)
        self.relations, self.labels = relations, relations.names
        self._sizes = Sizes(slack=1.1, coarseness=2)
        self._all_heads = True  # whether the training data gives every word's head

    def potentials(self, params: Params, inputs: Packed) -> Scores:
        scores: Any = self.network.apply({"params": params}, inputs, method=network.scores)
        return scores

    def structure(self, potentials: Scores) -> LabelledTree:
        return potentials.labelled()

    def label_count(self, variables: int) -> int:
        return (variables + 1) * len(self.labels)

    def agreement(self) -> dict[str, object]:
        return super().agreement() | {
            "kind of tree": (self.config.head.projective, self.config.head.single_root),
            "kind of input": self.inputs.kind(),
        }

    # Training

    def targets(self, examples: Sequence[Example], packs: list[Pack]) -> Callable[[Pack], Known]:
        self._all_heads = all(head is not None for x in examples for head, _ in x.labels)
        return self._known(examples)

    def _known(self, examples: Sequence[Example]) -> Callable[[Pack], Known]:
        """A function that gives what the examples say of any pack's trees."""
        numbers = {None: UNKNOWN} | {name: number for number, name in enumerate(self.labels)}
        rows = []
        for example in examples:
            for word, (head, relation) in enumerate(example.labels):
                if relation not in numbers:
                    raise UserError(
                        f"{example.place(word)}: the model has no relation {relation!r}. "
                        f"{choices(relation, self.labels)}"
                    )
                rows.append((UNKNOWN if head is None else head, numbers[relation], word))
        table = np.array([*rows, (0, UNKNOWN, 0)], np.int32)  # padding reads the last row

        def of(pack: Pack) -> Known:
            heads, relations, words = np.moveaxis(table[pack.items], -1, 0)
            first = np.arange(pack.shape[1], dtype=np.int32) - words  # of each word's sentence
            return Known(np.where(heads > 0, first + heads, heads), relations)

        return of

    def loss(
        self,
        params: Params,
        inputs: Packed,
        targets: PyTree,
        key: PRNGKeyArray | None,
        progress: Array,
    ) -> Array:
        losses: Any = self.network.apply(
            {"params": params},
            inputs,
            targets,
            local=self.config.objective.kind == "local",
            all_heads=self._all_heads,
            method=network.loss,
            rngs={} if key is None else {"dropout": key},
        )
        return losses

    def inherit(self, source: Trained) -> Params:
        """With further relations, only the forms that score them start afresh."""
        if Relations(**source.vocabularies["labels"]).names == self.labels:
            return source.params
        head = {name: x for name, x in source.params["head"].items() if name != "relation_forms"}
        return source.params | {"head": head}

    def describe(self, example: Example) -> str:
        shown = zip(example.inputs[:_SHOWN_WORDS], example.labels, strict=False)
        words = ["/".join("?" if x is None else str(x) for x in (a[0], *b)) for a, b in shown]
        return " ".join(words) + " ..." * (len(example.inputs) > _SHOWN_WORDS)

    def summary(self, examples: Sequence[Example]) -> list[str]:
        heads = [head for example in examples for head, _ in example.labels]
        given = f"{len(heads) - heads.count(None):,} of the {len(heads):,} words have a head."
        first = f"The first example: {self.describe(examples[0])}"
        return [f"{len(self.labels)} relations. {given}", first]

    # Decoding and scoring

    def decode_for_report(self, potentials: Scores, decoder: str) -> Answer:
        answer = self.decode(potentials, decoder)
        return answer | (
            self.probabilities(potentials, answer) if decoder == self.decoder() else {}
        )

    def spell(self, labels: NDArray[np.int32], example: Example | None = None) -> Any:
        arcs = [divmod(label, len(self.labels)) for label in labels.tolist() if label >= 0]
        if example and len(arcs) != len(example.inputs):
            raise UserError(
                f"{example.place()}: no tree of this sentence is allowed. Check that the given "
                "heads leave one root, and that only it has a relation that roots had in training."
            )
        return [(head, self.labels[relation]) for head, relation in arcs]

    def prediction(self, example: Example, answer: Answer) -> Any:
        return self.spell(answer.get("labels", np.zeros(0, np.int32)), example)

    def judge(self, examples: Sequence[Example], name: str) -> Judge:
        if all(head is None for example in examples for head, _ in example.labels):
            raise UserError(f"{name}: no word's head is given, so there is nothing to score.")
        return lambda example, answer: evaluation.compare(
            example,
            self.prediction(example, answer),
            answer["probabilities"].tolist() if "probabilities" in answer else None,
            single_root=self.config.head.single_root,
        )

    # Output

    def probabilities(self, potentials: Scores, answer: Answer) -> Answer:
        chances = self.apply("chances", decoders.probabilities, potentials, answer["labels"])
        return {"probabilities": chances}

    def annotate(
        self, runner: Runner, examples: Sequence[Example], options: PredictOptions
    ) -> list[Record]:
        """With `fixed`, everything is conditioned on the heads and relations that are given."""
        known = self._known(examples) if options.fixed else None

        def restricted(scores: Scores, known: Known) -> Scores:
            return scores._replace(arcs=known.restrict(scores.arcs))

        def query(scores: Scores, pack: Pack) -> Answer:
            scores = self.apply("fixed", restricted, scores, known(pack)) if known else scores
            return self.answer(scores, options)

        answers = runner.run(runner.batches(examples), query)
        return [self.record(x, y or self.nothing(options), options) for x, y in answers]

    def write(
        self, runner: Runner, paths: Sequence[Path], options: PredictOptions
    ) -> Iterator[str]:
        return output.written(
            self.config, paths, options, lambda examples: self.annotate(runner, examples, options)
        )
