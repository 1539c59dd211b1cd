"""The base of every task's config, which reads the task's data and makes its `Task`."""

import abc
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from pydantic import Field

from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.extensions import Custom
from hybrid_jax.tasks.splits import Files, InMemory, Sources, Split, Splits
from hybrid_jax.training.config import ExampleTraining, TrainConfig
from hybrid_jax.training.problem import Params
from hybrid_jax.training.sections import Section

if TYPE_CHECKING:
    from hybrid_jax.tasks.protocol import Task

Vocabularies = dict[str, Any]  # all that a model needs beside its config and weights, as JSON


class Trained(NamedTuple):
    """What a finished run holds."""

    config: "TaskConfig"
    vocabularies: Vocabularies
    params: Params


class TaskConfig(Section, abc.ABC):
    """The base of every task's config. docs/extending.md builds a whole task.

    A subclass supplies `read` and `restore`, and most also `learn`. It may add keys of its own.

    Attributes:
        task: The task's name, or `module:Class` for your own.
        seed: The seed for weights, dropout and the order of batches.
        train: How to optimise.
        data: Where the data is.
        decoder: The decoder that chooses the best epoch and that `predict` uses by default.
    """

    task: str
    seed: int = Field(
        0,
        ge=0,
        lt=2**32,
        description="The random seed for the first weights, dropout and the order of batches.",
    )
    if TYPE_CHECKING:  # a subclass may take any kind of `TrainConfig`
        train: TrainConfig
    else:
        train: ExampleTraining = ExampleTraining()
    data: Sources = Sources()
    decoder: str | None = Field(
        None,
        description="The decoder that chooses the best epoch, is scored in metrics.json, and is "
        "used by `predict` unless another is named.",
    )

    inputs_section: ClassVar[str | None] = None  # the one that says what the network's inputs mean

    @abc.abstractmethod
    def read(self, path: Path) -> list[Example]:
        """The labelled examples in a file."""

    def learn(self, examples: list[Example]) -> Vocabularies:
        """What the model takes from its training data beside weights, such as its labels."""
        return {}

    @abc.abstractmethod
    def restore(self, vocabularies: Vocabularies, frozen: Params = None) -> "Task":
        """The task with these vocabularies and, in a finished run, these `frozen` weights."""

    def prepare(self, splits: Splits, source: Trained | None) -> tuple["Task", Splits]:
        """The task for a run that may start from another, and the examples that it can use."""
        vocabularies = self.learn(splits.given_for_training())
        if source:  # the other run's vocabularies, with this data's labels
            vocabularies |= {k: x for k, x in source.vocabularies.items() if k != "labels"}
        return self.restore(vocabularies), splits

    def example(self, inputs: Any, labels: Any, source: str, number: int) -> Example:
        """An example as a caller in Python gives it, checked. Without labels, they are None."""
        return Example(inputs, () if labels is None else list(labels), source, sequence=number)

    def inputs(self, inputs: Iterable[Any]) -> list[Example]:
        """The examples for a list of inputs without labels."""
        if isinstance(inputs, str | Path):
            raise UserError("Give a list of inputs, not one.")
        return [self.example(x, None, "the input", number) for number, x in enumerate(inputs)]

    def examples(self, source: Files | InMemory, name: str) -> list[Example]:
        """The labelled examples in some files or in memory. `name` stands for them in messages."""
        if not isinstance(source, InMemory):
            return [example for path in source for example in self.read(path)]
        if source.items is None:
            raise UserError(f"{name} was given in memory, and the run folder does not hold it.")
        for number, pair in enumerate(source.items):
            if not (isinstance(pair, tuple | list) and len(pair) == 2 and pair[1] is not None):
                raise UserError(
                    f"{name}, sequence {number}: not a pair of an input and labels. Give a list "
                    "with one pair for each example, such as a sentence's words and all its tags."
                )
        return [self.example(x, y, name, number) for number, (x, y) in enumerate(source.items)]

    def split(self, name: Split) -> list[Example]:
        """The examples that are given for a split, if any."""
        return self.examples(self.data.given_for(name), f"data.{name}")

    def splits(self) -> Splits:
        """All the data."""
        return self.data.splits(self.split)

    def content(self, example: Example) -> bytes:
        """What `fingerprint` hashes: the input and the labels, whatever file they came from."""
        inputs, labels = example.inputs, repr(example.labels).encode()
        return (inputs.tobytes() if hasattr(inputs, "tobytes") else repr(inputs).encode()) + labels

    def fingerprint(self, examples: Iterable[Example]) -> str:
        """A digest by which changed data is noticed."""
        state = hashlib.sha256()
        for example in examples:
            state.update(self.content(example))
        return state.hexdigest()

    def shared(self) -> Self:
        """A copy that is equal for all the runs that can share their data and compiled code."""
        return self.model_copy(update={"seed": 0, "train": self.train.without_rates()})

    def imports(self) -> list[str]:
        """The paths of the user's own code that restoring a run would import."""
        encoder = getattr(self, "encoder", None)
        return [encoder.path] if isinstance(encoder, Custom) else []
