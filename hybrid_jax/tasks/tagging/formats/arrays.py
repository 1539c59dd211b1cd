"""Labelling sequences of feature vectors, from NumPy archives."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hybrid_jax.data.blocks import MAX_TOKENS
from hybrid_jax.data.npz import as_features, in_range, read_npz
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.protocol import json_line
from hybrid_jax.tasks.splits import InMemory, Split
from hybrid_jax.tasks.tagging.config import Annotator, TaggingConfig
from hybrid_jax.tasks.tagging.inputs.arrays import Features, Scaler
from hybrid_jax.tasks.tagging.labels import LabelledData, Labels
from hybrid_jax.training.problem import Params
from hybrid_jax.training.sections import Section


class Names(Section):
    """What the arrays are called in the archive."""

    features: str = Field(
        "features",
        description="The name of the array of features, which is [items, ...] or [sequences, T, "
        "...].",
    )
    labels: str = Field(
        "labels",
        description="The name of the array of labels, as integers or text, which is [items] or "
        "[sequences, T].",
    )
    lengths: str = Field(
        "lengths", description="The name of the array with the length of each sequence."
    )
    folds: str = Field(
        "folds",
        description="The name of the array with the fold of each sequence. It is read only if "
        "data.train_folds is given.",
    )


class ArrayData(LabelledData):
    """Where the data is, and how to read it."""

    arrays: Names = Names()
    train_folds: tuple[int, ...] = Field(
        (),
        description="Train on the sequences whose number in the array data.arrays.folds is one of "
        "these. The rest are the test data, unless data.test is given.",
    )


class ArraysConfig(TaggingConfig):
    """Labelling feature vectors."""

    task: Literal["arrays"] = "arrays"
    data: ArrayData = ArrayData()
    embedding: Features = Features()

    def fit_inputs(self, examples: list[Example], labels: Labels) -> Scaler:
        return Scaler.fit(self.embedding, examples)

    def stored_inputs(self, stored: dict[str, Any], frozen: Params) -> Scaler:
        return Scaler(self.embedding, stored)

    def check(self) -> None:
        if self.head.columns > 1:
            raise UserError("head.kind: arrays have one column of labels, and coupled is for two.")
        super().check()

    def items(self, inputs: Any, place: str) -> NDArray[np.floating]:
        try:
            given = np.atleast_1d(np.asarray(inputs))
            features = as_features(given if given.dtype.kind in "biuf" else given.astype(float))
        except (TypeError, ValueError) as error:
            raise UserError(f"{place} is not an array of numbers: {error}") from None
        if not in_range(features).all():
            raise UserError(f"{place} is not finite.")
        if len(features) > MAX_TOKENS:
            raise UserError(f"{place} has over {MAX_TOKENS:,} items.")
        return features.reshape(len(features), -1 if features.size else 0)

    def content(self, example: Example) -> bytes:
        return super().content(example._replace(inputs=example.inputs.astype(np.float32)))

    def _read(
        self, path: Path, *, labels: bool = True, folds: bool = False
    ) -> tuple[list[Example], Any]:
        names = self.data.arrays
        wanted = names.labels if labels else None, names.folds if folds else None
        found = read_npz(path, names.features, names.lengths, *wanted)
        examples = [Example(x, (), str(path), sequence=i) for i, x in enumerate(found.features)]
        for number, row in enumerate(found.labels or ()):
            example = examples[number]
            examples[number] = example._replace(labels=self.data.given(row, example.place))
        return examples, found.folds

    def read(self, path: Path) -> list[Example]:
        return self._read(path)[0]

    def split(self, name: Split) -> list[Example]:
        source, wanted = self.data.given_for("train"), self.data.train_folds
        if not wanted or name == "dev" or (name == "test" and self.data.test):
            return super().split(name)
        if isinstance(source, InMemory) or source[1:]:
            raise UserError("data.train_folds: it needs data.train to be one archive.")
        examples, folds = self._read(source[0], folds=True)
        if missing := set(wanted) - set(folds.tolist()):
            raise UserError(f"data.train_folds: {source[0]} has no fold {min(missing)}.")
        pairs = zip(examples, folds, strict=True)
        return [example for example, fold in pairs if (fold in wanted) == (name == "train")]

    def write(
        self, paths: Sequence[Path], options: PredictOptions, annotate: Annotator
    ) -> Iterator[str]:
        if options.format:
            raise UserError("--format is for text; this run reads .npz files.")
        for path in paths:
            examples = self._read(path, labels=options.fixed)[0]
            yield from map(json_line, annotate(examples, options.as_json))
