"""A trained model of any task, or an ensemble of them: what `hj.load` and `hj.train` return."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import jax
import numpy as np
from jaxtyping import ArrayLike
from numpy.typing import NDArray

from hybrid_jax.errors import UserError
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.config import TaskConfig
from hybrid_jax.tasks.evaluation import Evaluation, Gold, Report
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.protocol import Record
from hybrid_jax.tasks.runner import Runner
from hybrid_jax.tasks.splits import as_source

if TYPE_CHECKING:
    from pandas import DataFrame

    from hybrid_jax.structures.hmm import HMM
    from hybrid_jax.tasks.speech.decoders import Tiers

Data = str | os.PathLike[str] | Iterable[Any]


class Model:
    """A trained model, or an ensemble.

    What an input is depends on the task: a list of words, an array of feature vectors, an audio
    file, or an image. docs/python.md has the table.

    Attributes:
        config: The run's config. An ensemble has that of its first run.
        runs: The folder of each run.
        metrics: The content of the run's metrics.json; empty for an ensemble.
    """

    def __init__(self, runner: Runner, runs: Sequence[Path], metrics: dict[str, Any]) -> None:
        self._runner, self._task, self.runs, self.metrics = runner, runner.tasks[0], runs, metrics
        self.config: TaskConfig = self._task.config
        for run, task in zip(runs[1:], runner.tasks[1:], strict=True):
            ours, theirs = self._task.agreement(), task.agreement()
            if name := next((name for name in ours if ours[name] != theirs.get(name)), None):
                raise UserError(f"{runs[0]} and {run} differ in their {name}, so cannot be joined.")

    def __repr__(self) -> str:
        runs = list(map(str, self.runs))
        return f"Model(task={self.config.task!r}, runs={runs}, decoders={self.decoders})"

    @property
    def labels(self) -> list[str]:
        """The names along the label axis of `posterior`; for a parser, the relations."""
        return list(self._task.labels)

    @property
    def decoders(self) -> list[str]:
        """The names that `decoder` may take."""
        return list(self._task.decoders)

    def members(self) -> list["Model"]:
        """Each run of an ensemble as a model by itself."""
        each = zip(*self._runner, self.runs, strict=True)
        return [Model(Runner([task], [params]), [run], {}) for task, params, run in each]

    def predict(self, inputs: Iterable[Any], *, decoder: str | None = None) -> Any:
        """Predict with a decoder.

        Args:
            inputs: A list of inputs.
            decoder: One of `decoders`; by default the config's.

        Returns:
            A prediction for each input: a list of labels for a tagger, timed phones and words for
            speech, and for pose one array [images, joints, 3] of x, y and a probability. For a
            series it is the table, with a further column `predicted`.
        """
        return self._task.predict(self._runner, inputs, PredictOptions(decoder))

    def posterior(self, inputs: Iterable[Any]) -> Structure:
        """The model's distribution over the labellings of each input, constraints included.

        Args:
            inputs: A list of inputs.

        Returns:
            A structure with one batch axis, on which every query, loss and decoder works.
        """
        if not (examples := self.config.inputs(inputs)):
            raise UserError("A posterior needs at least one input.")
        with jax.default_matmul_precision("float32"):
            return self._task.posterior(self._runner, examples)

    def spell(self, labels: ArrayLike, inputs: Iterable[Any] | None = None) -> Any:
        """Labellings of a `posterior`, written as `predict` writes them.

        Args:
            labels: [..., variables], as `hj.argmax`, `hj.sample` or any decoder gives them.
            inputs: The posterior's inputs, which only pose and speech use: to put the joints in
                each image's own pixels, and to end the times with each recording.

        Returns:
            A prediction for each labelling, nested as the batch axes are.
        """
        rows = np.asarray(labels)
        count = self._task.label_count(rows.shape[-1] if rows.ndim else 0)
        if rows.dtype.kind not in "iu" or not rows.ndim or rows.max(initial=0) >= count:
            raise UserError(f"labels must be an array of integers below {count}.")
        if rows.ndim > 2:
            inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
            return self._task.gathered([self.spell(batch, inputs) for batch in rows])
        batch = np.atleast_2d(rows)
        examples: Any = [None] * len(batch) if inputs is None else self._loaded(inputs)
        if len(examples) != len(batch):
            raise UserError(f"There are {len(batch)} labellings for {len(examples)} inputs.")
        spelled = self._task.gathered(list(map(self._task.spell, batch, examples)))
        return spelled if rows.ndim == 2 else spelled[0]

    def _loaded(self, inputs: Iterable[Any]) -> Sequence[Example]:
        return self._task.batches(self.config.inputs(inputs), "predict").examples

    def annotate(
        self,
        inputs: Iterable[Any],
        *,
        decoder: str | None = None,
        probabilities: bool = False,
        top_k: int | None = None,
        fixed: Iterable[Sequence[Any]] | None = None,
    ) -> list[Record]:
        """Predict, with whatever else is asked for.

        Args:
            inputs: A list of inputs.
            decoder: One of `decoders`; by default the config's.
            probabilities: Add the probability of each label and span, and the `entropy` in nats.
            top_k: Add this many of the most probable labellings.
            fixed: For each input the labels to keep, with None for those left to the model.

        Returns:
            For each input, the record that `hybrid-jax predict --jsonl` writes.
        """
        if top_k is not None and top_k < 1:
            raise UserError(f"top_k is {top_k}, and must be at least 1.")
        options = PredictOptions(decoder, None, probabilities, top_k, fixed is not None).as_json
        options.only(*self._task.options)
        if fixed is None:
            return self._task.annotate(self._runner, self.config.inputs(inputs), options)
        inputs, fixed = list(inputs), list(fixed)
        if len(fixed) != len(inputs):
            raise UserError(f"fixed has {len(fixed)} entries for {len(inputs)} inputs.")
        pairs = enumerate(zip(inputs, fixed, strict=True))
        examples = [self.config.example(x, y, "the input", number) for number, (x, y) in pairs]
        return self._task.annotate(self._runner, examples, options)

    @overload
    def tag(self, text: str, *, decoder: str | None = None) -> list[Record]: ...  # type: ignore[overload-overlap]

    @overload
    def tag(self, text: Iterable[str], *, decoder: str | None = None) -> list[list[Record]]: ...

    def tag(self, text: str | Iterable[str], *, decoder: str | None = None) -> Any:
        """Text: find the spans in a string, which is split as the training data was.

        Args:
            text: A sentence or a document of any length, or a list of them.
            decoder: One of `decoders`; by default the config's.

        Returns:
            The spans in order, or such a list for each text. A span has its `start` and `end` in
            the string, its `text`, its `type` and its `probability`. If the model's labels mark no
            spans, each word is one. docs/raw-text.md has examples.
        """
        tag = self._special("tag")
        texts = list(text) if isinstance(text, Iterable) and not isinstance(text, str) else [text]
        if not all(isinstance(x, str) for x in texts):
            raise UserError("`tag` takes a string or a list of strings. For words, use `predict`.")
        found = tag(self._runner, texts, decoder)
        return found[0] if isinstance(text, str) else found

    def evaluate(
        self,
        path: Data | None = None,
        *,
        split: Literal["dev", "test"] | None = None,
        errors: bool = False,
    ) -> Report:
        """Score every decoder.

        Args:
            path: Labelled data, in any form that `data.train` takes.
            split: Without `path`, which of the run's own splits to score. By default it is the
                test data or, if there is none, the development data.
            errors: Also report the commonest mistakes and the worst examples.

        Returns:
            The report that `hybrid-jax evaluate --json` prints.
        """
        return self.evaluation(path, split=split, errors=errors).report

    def evaluation(
        self, path: Data | None = None, *, split: str | None = None, errors: bool = False
    ) -> Evaluation:
        """The report of `evaluate`, with the counts for each example that lie behind it."""
        if path is None:
            examples, name = self._held_out(split)
        else:
            source = as_source(path)
            name = ", ".join(map(str, source)) if isinstance(source, tuple) else "the data"
            examples = self.config.examples(source, name)
        return Gold(self._runner, examples, name).evaluation(self._runner, errors=errors)

    def _held_out(self, split: str | None) -> tuple[list[Example], str]:
        config = self.config
        if split not in (None, "dev", "test"):
            raise UserError(f"split is {split!r}, and must be 'dev' or 'test'.")
        folds = {(x.config.data.fold, x.config.data.folds) for x in self._runner.tasks}
        if len(folds) > 1:
            raise UserError("These runs have trained on each other's folds. Give other data.")
        if split != "dev":
            test = config.split("test") if config.data.fold is None else config.splits().test
            if test:
                return test, "test"
            if split:
                raise UserError(f"{self.runs[0]} has no test data.")
        return self._task.development(config.split("dev") or config.splits().dev), "dev"

    def write(self, paths: Sequence[Path], options: PredictOptions) -> Iterator[str]:
        """The lines that `hybrid-jax predict` prints for some files, as a stream."""
        options.only(*self._task.options)
        self._task.decoder(options.decoder)
        return self._task.write(self._runner, paths, options)

    def align(self, path: str | os.PathLike[str], transcript: str) -> "Tiers":
        """Speech: the times of a transcript's words and phones in an audio file."""
        example = self.config.example(path, transcript, "the input", 0)
        return next(self._special("align")(self._runner, [example]))[1]

    def heat_maps(self, images: Iterable[Any]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Pose: [images, joints, rows, columns] on each square, before and after the MRF."""
        return self._special("heat_maps")(self._runner, self.config.inputs(images))

    def table(
        self, tables: Data, *, decoder: str | None = None, fixed: bool = False
    ) -> "DataFrame | list[DataFrame]":
        """Series: what `predict` gives, with each label's probability in further columns.

        With `fixed`, the labels that a table has are kept, and the others are filled in.
        """
        options = PredictOptions(decoder, probabilities=True, fixed=fixed)
        return self._special("table")(self._runner, tables, options)

    def hmm(self) -> "HMM":
        """Series with no label column: the HMM that was fitted."""
        return self._special("hmm")()

    def _special(self, method: str) -> Callable[..., Any]:
        if not hasattr(self._task, method):
            raise UserError(
                f"`{method}` does not apply to a model of the task {self.config.task!r}."
            )
        return getattr(self._task, method)
