"""What a task supplies. Training, evaluation and the model are written once on top of this.

The defaults suit a network that makes a structure from an array of one shape for each example, and
labels that have a name for each variable. A task overrides only what differs from that.
"""

import abc
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from numpy.typing import NDArray

from hybrid_jax import losses, mbr
from hybrid_jax.data import metrics as scoring
from hybrid_jax.errors import UserError, choices
from hybrid_jax.structures import queries
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.batching import Batches, Pack, Purpose, by_slot, deal
from hybrid_jax.tasks.config import TaskConfig, Trained, Vocabularies
from hybrid_jax.tasks.evaluation import Gold
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.runner import Runner, mean_of
from hybrid_jax.training import devices
from hybrid_jax.training.config import ExampleTraining
from hybrid_jax.training.problem import EM, Params, Selection
from hybrid_jax.training.restoring import check_tree

Answer = dict[str, Any]  # arrays by name, for each slot of a batch or for one example
Record = dict[str, Any]  # see "predict" in docs/commands.md
Judge = Callable[[Example, Answer], scoring.Verdict]

_SLOTS = 4  # examples on each device at once, in prediction


class Task(abc.ABC):
    """The base of every task: a network with its loss, decoders and scores.

    A subclass sets `network` and `labels`. docs/extending.md builds a whole task.

    Args:
        config: The run's config.
        vocabularies: What `TaskConfig.learn` took from the training data.
    """

    network: linen.Module
    labels: list[str]  # the names along the label axis of the task's structure

    decoders: Mapping[str, Any] = {"viterbi": mbr.zero_one, "hamming": mbr.hamming}
    metrics: Mapping[str, scoring.Metric] = scoring.LABEL_METRICS
    type_metrics: Mapping[str, scoring.Metric] = {}  # given for each type of span or joint
    selection = Selection("accuracy")
    options: tuple[str, ...] = ("probabilities", "top_k")  # those of `predict` that apply
    chunk = 4096  # examples that are held ready at once, in prediction
    unchecked: str | None = None  # how to say that stored weights do not fit, until that is known
    em: EM | None = None  # where given, it trains in place of gradient descent
    watch: Callable[[list[dict[str, float]]], None] | None = None  # sees all development scores

    def __init__(self, config: TaskConfig, vocabularies: Vocabularies) -> None:
        self.config, self.vocabularies, self.apply = config, vocabularies, devices.Compiled()

    # Batches and the network

    def encode(self, examples: Sequence[Example]) -> NDArray[Any]:
        """The network's input for each example."""
        return np.stack([example.inputs for example in examples])

    def batches(self, examples: Sequence[Example], purpose: Purpose) -> Batches:
        """The examples, made ready for the network."""
        packs, inputs = self.deal(len(examples), purpose), self.encode(examples)
        return Batches(examples, packs, lambda pack: inputs[pack.sequences], len(examples))

    def deal(self, count: int, purpose: Purpose) -> list[Pack]:
        """Batches in which each example takes one slot."""
        if purpose != "train":
            return deal(count, _SLOTS * devices.count(), devices.count(), shuffle=False)
        assert isinstance(self.config.train, ExampleTraining)
        return deal(count, self.config.train.batch_size, devices.count(), shuffle=True)

    def init(self, key: PRNGKeyArray, inputs: PyTree) -> Params:
        """Fresh parameters."""
        return self.network.init(key, inputs)["params"]

    def potentials(self, params: Params, inputs: PyTree) -> PyTree:
        """What decoders read and ensembles average: a structure, or a tree of log-potentials."""
        return self.network.apply({"params": params}, inputs)

    def run(self, method: str, params: Params, inputs: PyTree) -> PyTree:
        """Call a method such as `potentials` on every device's part of the inputs."""
        if self.unchecked:
            self.check_weights(params, jax.tree.map(lambda x: x[0], inputs))
        return self.apply(method, getattr(self, method), inputs, shared=params, quickly=False)

    def check_weights(self, params: Params, part: PyTree) -> None:
        """Refuse stored weights that do not fit the network, unless they are known to."""
        if self.unchecked:
            check_tree(params, jax.eval_shape(self.init, jax.random.key(0), part), self.unchecked)
            self.unchecked = None

    def mean(self, each: list[PyTree]) -> PyTree:
        """An ensemble's potentials for a batch, from what `run` gave for each member."""
        return self.apply("mean", mean_of, each)

    def structure(self, potentials: PyTree) -> Structure:
        """The distribution that the potentials stand for."""
        return potentials

    def posterior(self, runner: Runner, examples: Sequence[Example]) -> Structure:
        """One structure, with a batch entry for each example."""
        return runner.mean(lambda task, params: task.potentials(params, task.encode(examples)))

    def agreement(self) -> dict[str, object]:
        """What the members of an ensemble must have in common, by a name for messages."""
        return {"task": self.config.task, "labels": self.labels}

    # Training

    def target(self, example: Example) -> NDArray[np.int32]:
        """What the loss compares with."""
        if unknown := [label for label in example.labels if label not in self.labels]:
            raise UserError(f"{example.place()}: the model has no label {unknown[0]!r}.")
        return np.array(list(map(self.labels.index, example.labels)), np.int32)

    def targets(self, examples: Sequence[Example], packs: list[Pack]) -> Callable[[Pack], PyTree]:
        """A function that gives any pack's targets."""
        return by_slot(packs, list(map(self.target, examples)), np.stack)

    def loss(
        self,
        params: Params,
        inputs: PyTree,
        targets: PyTree,
        key: PRNGKeyArray | None,
        progress: Array,
    ) -> Float[Array, " slots"]:
        """Each slot's loss. `progress` runs from 0 to 1, and with no `key` nothing is random."""
        return losses.nll(self.potentials(params, inputs), targets)

    def initial(self, examples: Sequence[Example]) -> Params:
        """The parameters that start from pretrained or counted values, and not at random."""
        return {}

    def inherit(self, source: Trained) -> Params:
        """What can be kept of another run's parameters. New labels need a new `head`."""
        same = source.vocabularies.get("labels") == self.vocabularies.get("labels")
        return {name: x for name, x in source.params.items() if same or name != "head"}

    def frozen(self) -> Params:
        """Weights that the run must store though the network's parameters lack them."""
        return {}

    def held(self, path: tuple[str, ...]) -> bool:
        """Whether training leaves a parameter as it is."""
        return False

    def fingerprints(self) -> dict[str, str]:
        """Digests, by config key, of anything beside the examples that training reads."""
        return {}

    def development(self, examples: list[Example]) -> list[Example]:
        """Those of the development examples that can be scored."""
        return examples

    def describe(self, example: Example) -> str:
        """An example in a line of text."""
        return f"{example.inputs} with the labels {example.labels}"

    def summary(self, examples: Sequence[Example]) -> list[str]:
        """Sentences about how the training data was read, for the log."""
        return [f"{len(self.labels)} labels. The first example: {self.describe(examples[0])}"]

    def tune(self, runner: Runner, dev: Gold) -> Vocabularies:
        """Entries for the vocabularies that are chosen on development data after training."""
        return {}

    def comparisons(self, runner: Runner, test: Gold, results: dict[str, Any]) -> dict[str, Any]:
        """Further entries for metrics.json."""
        return {}

    # Decoding and scoring

    def decoder(self, name: str | None = None) -> str:
        """A decoder's name, checked; by default the config's, or else the first."""
        name = name or self.config.decoder or next(iter(self.decoders))
        name = "viterbi" if name == "zero_one" else name  # as the function is called
        if name not in self.decoders:
            raise UserError(f"decoder: this run has no {name!r}. {choices(name, self.decoders)}")
        return name

    def decode(self, potentials: PyTree, decoder: str) -> Answer:
        """A decoder's answer for a batch, in which `labels` is a labelling of the structure."""
        return {"labels": self.apply(decoder, self.decoders[decoder], potentials)}

    def decode_in_training(self, potentials: PyTree) -> Answer:
        """The answer that is scored after each epoch."""
        return self.decode(potentials, self.decoder())

    def decode_for_report(self, potentials: PyTree, decoder: str) -> Answer:
        """A decoder's answer, with whatever else `evaluate` reports on."""
        return self.decode(potentials, decoder)

    def label_count(self, variables: int) -> int:
        """The size of the label axis, in a structure with so many variables."""
        return len(self.labels)

    def spell(self, labels: NDArray[np.int32], example: Example | None = None) -> Any:
        """One labelling of the structure, as a user reads it."""
        return [self.labels[label] for label in labels.tolist() if label >= 0]

    def prediction(self, example: Example, answer: Answer) -> Any:
        """What `predict` gives for one example."""
        return self.spell(answer["labels"], example)

    def predict(self, runner: Runner, inputs: Iterable[Any], options: PredictOptions) -> Any:
        """What `Model.predict` gives for some inputs."""
        examples, name = self.config.inputs(inputs), self.decoder(options.decoder)
        chunks = runner.in_chunks(examples, self.chunk)
        answers = (runner.run(x, lambda p, _: self.decode(p, name)) for x in chunks)
        return self.gathered([self.prediction(*pair) for chunk in answers for pair in chunk])

    def gathered(self, predictions: list[Any]) -> Any:
        """What `predict` gives for a list of examples."""
        return predictions

    def judge(self, examples: Sequence[Example], name: str) -> Judge:
        """Check some labelled examples, and return the function that scores an answer to one."""
        return lambda x, answer: scoring.compare(x.labels, self.prediction(x, answer))

    # Output

    def annotate(
        self, runner: Runner, examples: Sequence[Example], options: PredictOptions
    ) -> list[Record]:
        """A record for each example, with whatever the options ask for."""
        return [self.record(*pair, options) for pair in self.answers(runner, examples, options)]

    def answers(
        self, runner: Runner, examples: Sequence[Example], options: PredictOptions
    ) -> Iterator[tuple[Example, Answer]]:
        """Each example with its answer, as a stream."""
        for batches in runner.in_chunks(examples, self.chunk):
            yield from runner.run(batches, lambda potentials, _: self.answer(potentials, options))

    def answer(self, potentials: PyTree, options: PredictOptions) -> Answer:
        """All that the records of a batch need from the devices."""
        answer = self.decode(potentials, self.decoder(options.decoder))
        if options.probabilities:
            answer |= self.probabilities(potentials, answer)
        if options.probabilities and options.jsonl:
            answer["entropy"] = self.apply("entropy", self._entropy, potentials)
        if k := options.top_k:
            answer["best"] = self.apply(("best", k), lambda p: self._k_best(p, k), potentials)
        return answer

    def nothing(self, options: PredictOptions) -> Answer:
        """The answer for an empty sequence."""
        answer: Answer = {"labels": np.zeros(0, np.int32), "probabilities": np.zeros(0)}
        answer |= {"entropy": 0.0} if options.probabilities else {}
        return answer | ({"best": ((), ())} if options.top_k else {})

    def probabilities(self, potentials: PyTree, answer: Answer) -> Answer:
        """The probability of each part of a batch's answer."""

        def chosen(structure: Structure, labels: Array) -> Array:
            return jnp.take_along_axis(structure.marginals(), labels[..., None], -1)[..., 0]

        return {"probabilities": self.apply("chosen", chosen, potentials, answer["labels"])}

    def _entropy(self, potentials: PyTree) -> Array:
        return queries.entropy(self.structure(potentials))

    def _k_best(self, potentials: PyTree, k: int) -> tuple[Array, Array]:
        structure = self.structure(potentials)
        labels, scores = queries.top_k(structure, k)
        return labels.swapaxes(0, 1), jnp.exp(scores.T - structure.log_partition()[:, None])

    def record(self, example: Example, answer: Answer, options: PredictOptions) -> Record:
        """One example's answer as JSON."""
        record = self.fields(example, answer, options)
        if "entropy" in answer:
            record["entropy"] = rounded(answer["entropy"], np.inf)
        if "best" in answer:
            record["top_k"] = [
                {"labels": self.spell(labels, example), "probability": rounded(probability)}
                for labels, probability in zip(*answer["best"], strict=True)
                if labels[0] >= 0
            ]
        return record

    def fields(self, example: Example, answer: Answer, options: PredictOptions) -> Record:
        """The part of a record that is the task's own."""
        record = {"labels": self.prediction(example, answer)}
        if options.probabilities:
            kept = answer["probabilities"][answer["labels"] >= 0]
            record["probabilities"] = list(map(rounded, kept.tolist()))
        return record

    def write(
        self, runner: Runner, paths: Sequence[Path], options: PredictOptions
    ) -> Iterator[str]:
        """The lines that `hybrid-jax predict` prints, as a stream."""
        for path in paths:
            yield from map(
                json_line, self.annotate(runner, self.config.read(path), options.as_json)
            )


def rounded(value: float, most: float = 1.0) -> float:
    """A probability to five figures, which is all that float32 vouches for."""
    return min(float(f"{value:.5g}"), most)


def json_line(record: Mapping[str, Any]) -> str:
    """A record as a line of JSON Lines."""
    return json.dumps(record, ensure_ascii=False)
