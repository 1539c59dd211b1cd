"""The task of labelling each row of a table."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import flax.linen as linen
import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray, PyTree
from numpy.typing import NDArray

from hybrid_jax.data.files import open_bytes, unreadable
from hybrid_jax.data.tables import Table
from hybrid_jax.errors import UserError, choices
from hybrid_jax.schemes import TagSet
from hybrid_jax.structures import queries
from hybrid_jax.structures.combination import combine
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.batching import Batches, Pack, Packed, Purpose
from hybrid_jax.tasks.config import Vocabularies
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.protocol import Answer, Judge, Record, json_line, rounded
from hybrid_jax.tasks.runner import Runner
from hybrid_jax.tasks.sequences import SequenceTask
from hybrid_jax.tasks.series import evaluation, heads, output
from hybrid_jax.tasks.series.blocks import Recording
from hybrid_jax.tasks.series.inputs import Readings
from hybrid_jax.tasks.series.rows import cut
from hybrid_jax.tasks.tagging.columns import Columns
from hybrid_jax.tasks.tagging.decoders import Additive, Viterbi
from hybrid_jax.tasks.tagging.labels import Labels
from hybrid_jax.tasks.tagging.objectives import Likelihood, Loss, Step
from hybrid_jax.training import hosts
from hybrid_jax.training.problem import Params, Selection

if TYPE_CHECKING:
    from hybrid_jax.tasks.series.config import SeriesConfig

WINDOW = 2**15  # rows; a longer sequence is decoded in blocks
_NARROWEST_WINDOW, _SEGMENT_SCORES = 2**12, 2**23  # a segment model's window holds so many scores
_ROWS_AT_ONCE = 2**19  # of shorter sequences, that are held ready in prediction


class SeriesTask(SequenceTask):
    """An answer has the structure's `labels`, and perhaps the `marginals` of the user's labels."""

    config: "SeriesConfig"
    inputs: Readings
    options = ("probabilities", "top_k", "fixed")
    metrics = evaluation.METRICS
    type_metrics = evaluation.LABEL_METRICS
    selection = Selection("macro_f1")

    def __init__(self, config: "SeriesConfig", vocabularies: Vocabularies) -> None:
        self.names: list[str] = vocabularies["labels"]
        self._longest: int | None = vocabularies.get("max_length")  # in a segment model
        self._copies = 4 if self._longest else 1  # of each name, among the structure's labels
        self.labels = [name for name in self.names for _ in range(self._copies)]
        self.columns = Columns([Labels(TagSet(self.labels), None, 0)])
        super().__init__(config, vocabularies, *self._parts(config, vocabularies))
        self.decoders = {"viterbi": Viterbi(), "hamming": Additive(), **config.decoders}
        self._by_block = {
            name: jax.jit(decoder.build(self.columns, f"decoders.{name}"))
            for name, decoder in self.decoders.items()
        }
        scores = 2 * len(self.names) * (self._longest or 0)  # for each row
        self.window = min(max(_SEGMENT_SCORES // max(scores, 1), _NARROWEST_WINDOW), WINDOW)
        self._potentials, self._block_marginals = jax.jit(self.potentials), jax.jit(self._marginals)

    def _parts(
        self, config: "SeriesConfig", vocabularies: Vocabularies
    ) -> tuple[Readings, linen.Module, linen.Module]:
        """The inputs, the encoder and the head."""
        if isinstance(config.head, heads.DurationHead):
            head: linen.Module = heads.Runs(len(self.names), vocabularies["max_length"])
        else:
            head = config.head.build(self.columns, linear=True)
        return Readings(config.embedding, vocabularies["inputs"]), config.encoder.build(), head

    def agreement(self) -> dict[str, object]:
        return super().agreement() | {
            "kind of head": self._longest,
            "feature columns": self.inputs.kind(),
            "HMMs, whose states do not correspond": self.vocabularies.get("hmm"),
        }

    # Long sequences

    def batches(self, examples: Sequence[Example], purpose: Purpose) -> Batches:
        """A long sequence gets a pack of its own with no items, whose input is the example."""
        limit = self.window if purpose != "train" and hosts.alone() else np.inf
        short = [x if len(x.inputs) <= limit else cut(x, 0, 0) for x in examples]
        batches, nothing = super().batches(short, purpose), np.zeros((1, 0, 0), np.int32)
        alone = [
            Pack(nothing, nothing, *np.array([[[number]], [[0]], [[len(x.inputs)]]], np.int32))
            for number, x in enumerate(examples)
            if len(x.inputs) > limit
        ]

        def inputs(pack: Pack) -> PyTree:
            return batches.inputs(pack) if pack.items.size else examples[pack.sequences.item()]

        return Batches(examples, batches.packs + alone, inputs, batches.items)

    def run(self, method: str, params: Params, inputs: PyTree) -> PyTree:
        if not isinstance(inputs, Example):
            return super().run(method, params, inputs)
        on_one_device = jax.device_put(jax.device_get(params))

        def window(rows: slice) -> Structure:
            x = self.inputs.standardised(cut(inputs, rows.start, rows.stop))[None]
            packed = Packed(x, np.ones(x.shape[:2], np.int32), None, np.array([x.shape[1]]))
            self.check_weights(params, packed)
            with jax.default_matmul_precision("float32"):
                return self._potentials(on_one_device, packed)

        return Recording(len(inputs.inputs), self.window, window)

    def mean(self, each: list[PyTree]) -> PyTree:
        if not isinstance(each[0], Recording):
            return super().mean(each)
        return each[0]._replace(window=lambda rows: combine(x.window(rows) for x in each))

    def whole_batches(self, examples: Sequence[Example]) -> Batches:
        return super().batches(examples, "predict")

    # Training

    def _numbered(self, example: Example) -> NDArray[np.int32]:
        try:
            return evaluation.numbered(example.labels, self.names)
        except KeyError as error:
            (label,) = error.args
            raise UserError(
                f"{example.place(example.labels.index(label))}: the model has no label {label!r}. "
                f"{choices(label, self.names)}"
            ) from None

    def _allowed(self, labels: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Which of the structure's labels each row may have."""
        names = np.arange(len(self.labels)) // self._copies
        return (labels[..., None] == names) | (labels[..., None] < 0)

    def targets(self, examples: Sequence[Example], packs: list[Pack]) -> Callable[[Pack], PyTree]:
        self._objective  # noqa: B018  (its mistakes are found before training)
        each = list(map(self._numbered, examples))
        unknown = next((x for x in examples if None in x.labels), None)
        if unknown and not isinstance(self.config.objective, Likelihood):
            raise UserError(
                f"{unknown.place(unknown.labels.index(None))}: a row with no label, which "
                f"objective.kind={self.config.objective.kind} cannot train on. Only likelihood can."
            )
        if self._longest and not unknown:
            each = [heads.segmented(labels, self._longest) for labels in each]
        labels = np.concatenate(each)
        if unknown:
            return lambda pack: self._allowed(labels[pack.items_by_sequence()])
        return lambda pack: labels[pack.items_by_sequence()]

    @cached_property
    def _objective(self) -> Loss:
        return self.config.objective.build(self.columns)

    def loss(
        self,
        params: Params,
        inputs: PyTree,
        targets: PyTree,
        key: PRNGKeyArray | None,
        progress: Array,
    ) -> Array:
        return self._objective(self.in_training(params, inputs, key), targets, Step(progress, key))

    def describe(self, example: Example) -> str:
        return f"a sequence of {len(example.inputs):,} rows"

    def summary(self, examples: Sequence[Example]) -> list[str]:
        return [
            f"Features: {', '.join(self.inputs.stored['columns'])}.",
            f"{len(self.names)} labels: {', '.join(self.names)}. The examples for training are "
            f"pieces of up to {max(len(x.inputs) for x in examples)} rows; the others are whole.",
        ]

    # Decoding and scoring

    def decode(self, potentials: Structure | Recording, decoder: str) -> Answer:
        if isinstance(potentials, Recording):
            return self._decode_blocks(potentials, decoder)
        return self.decoders[decoder].decode(self.apply, self.columns, potentials)

    def _decode_blocks(self, recording: Recording, decoder: str) -> Answer:
        if isinstance(self.decoders[decoder], Viterbi):
            return {"labels": recording.best()[None, None]}
        return {"labels": recording.each_row(self._by_block[decoder])[None, None]}

    def _marginals(self, structure: Structure) -> Array:
        marginals = structure.marginals()
        return marginals.reshape(*marginals.shape[:-1], -1, self._copies).sum(-1)

    def probabilities(self, potentials: Structure | Recording, answer: Answer) -> Answer:
        if isinstance(potentials, Recording):
            return {"marginals": potentials.each_row(self._block_marginals)[None, None]}
        return {"marginals": self.apply("marginals", self._marginals, potentials)}

    def decode_for_report(self, potentials: Structure | Recording, decoder: str) -> Answer:
        answer = self.decode(potentials, decoder)
        return answer | (self.probabilities(potentials, {}) if decoder == self.decoder() else {})

    def _rows(self, example: Example, answer: Answer) -> NDArray[np.uint8]:
        """Each row's label, as an index into `names`."""
        labels = answer["labels"][: len(example.inputs)]
        if labels.min() < 0:
            raise UserError(
                f"{example.place()}: the model finds this sequence impossible. Look for extreme "
                "values in it."
            )
        return (labels // self._copies).astype(np.uint8)

    def judge(self, examples: Sequence[Example], name: str) -> Judge:
        judge = evaluation.Judge(self.names, examples)
        return lambda x, answer: judge(x, answer | {"rows": self._rows(x, answer).astype(np.int32)})

    # Output

    def spell(self, labels: NDArray[np.int32], example: Example | None = None) -> list[str]:
        return output.typed(self.names)[labels[labels >= 0] // self._copies].tolist()

    def answers(
        self, runner: Runner, examples: Sequence[Example], options: PredictOptions
    ) -> Iterator[tuple[Example, Answer]]:
        """With `fixed`, everything is conditioned on the known labels."""
        ends = np.cumsum([len(x.inputs) for x in examples])
        bounds = heads.run_bounds(ends // _ROWS_AT_ONCE)
        for first, last in pairwise(bounds):
            yield from self._answers(runner, examples[first:last], options)

    def _answers(
        self, runner: Runner, examples: Sequence[Example], options: PredictOptions
    ) -> list[tuple[Example, Answer]]:
        given = self._conditioner(examples) if options.fixed else lambda potentials, _: potentials
        return runner.run(runner.batches(examples), lambda *x: self.answer(given(*x), options))

    def _conditioner(self, examples: Sequence[Example]) -> Callable[[PyTree, Pack], PyTree]:
        """A function that restricts a pack's potentials to the labels that its examples have."""
        if not examples[0].labels:
            raise UserError("--fixed keeps a table's labels, and this run has no label column.")
        each = list(map(self._numbered, examples))

        def given(potentials: PyTree, pack: Pack) -> PyTree:
            if isinstance(potentials, Recording):
                own = each[pack.sequences.item()][None]
                return potentials._replace(
                    window=lambda x: queries.restrict(
                        potentials.window(x), self._allowed(own[:, x])
                    )
                )
            labels = np.full((*pack.lengths.shape, pack.shape[1]), -1, np.int32)
            for slot in zip(*np.nonzero(pack.lengths), strict=True):
                labels[slot][: pack.lengths[slot]] = each[pack.sequences[slot]]
            return self.apply("fixed", queries.restrict, potentials, self._allowed(labels))

        return given

    def answer(self, potentials: Structure | Recording, options: PredictOptions) -> Answer:
        if not isinstance(potentials, Recording):
            return super().answer(potentials, options)
        if options.top_k:
            raise UserError(f"--top-k takes sequences of up to {self.window:,} rows.")
        answer = self._decode_blocks(potentials, self.decoder(options.decoder))
        return answer | (self.probabilities(potentials, answer) if options.probabilities else {})

    def fields(self, example: Example, answer: Answer, options: PredictOptions) -> Record:
        rows = self._rows(example, answer)
        record = {"labels": output.typed(self.names)[rows].tolist()}
        if options.probabilities:
            chosen = answer["marginals"][np.arange(len(rows)), rows]
            record["probabilities"] = list(map(rounded, chosen.tolist()))
        return record

    def _predictions(
        self, runner: Runner, table: Table, options: PredictOptions
    ) -> output.Predictions:
        sequences = self.config.data.read(table, labelled=options.fixed)
        rows, marginals = [], []
        for example, answer in self.answers(runner, sequences.examples, options):
            rows.append(self._rows(example, answer))
            if options.probabilities:
                own = answer["marginals"]  # if it is padded, a view would keep the padding
                marginals.append(own if len(own) == len(rows[-1]) else own[: len(rows[-1])].copy())
        together = sequences.in_table_order(marginals) if marginals else None
        return output.Predictions(self.names, sequences.in_table_order(rows), together)

    def predict(self, runner: Runner, inputs: Iterable[Any], options: PredictOptions) -> Any:
        """A DataFrame for each table, in a list if the tables came in one."""
        frames = [
            output.as_frame(table, self._predictions(runner, table, options))
            for table in self.config.tables(inputs, "the input")
        ]
        return frames[0] if isinstance(inputs, pd.DataFrame | str | Path) else frames

    table = predict  # for `Model.table`, which asks for probabilities

    def write(
        self, runner: Runner, paths: Sequence[Path], options: PredictOptions
    ) -> Iterator[str]:
        header = None
        for path in paths:
            with _rereadable(path) as copy:
                table = Table(copy, str(path), self.config.data.table(path, "").dialect)
                if options.jsonl or options.top_k:
                    examples = self.config.data.read(table, labelled=options.fixed).examples
                    yield from map(json_line, self.annotate(runner, examples, options.as_json))
                    continue
                lines = output.as_lines(table, self._predictions(runner, table, options))
                if (own := next(lines)) != header:
                    if header is not None:
                        raise UserError(
                            f"{path} has another header than {paths[0]}, so the two cannot be "
                            "written as one table. Give them one at a time."
                        )
                    yield (header := own)
                yield from lines


@contextlib.contextmanager
def _rereadable(path: Path) -> Iterator[Path]:
    """The file, or a copy of what a pipe gives: a table is read again to be written."""
    if path.is_file():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        try:
            with open_bytes(path) as pipe, (copy := Path(folder, "table")).open("wb") as file:
                shutil.copyfileobj(pipe, file)
        except OSError as error:
            raise unreadable(path, error) from None
        yield copy
