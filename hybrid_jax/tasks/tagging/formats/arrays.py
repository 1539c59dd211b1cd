"""Labelling sequences of feature vectors, from NumPy archives."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from hybrid_jax.data.npz import read_npz
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.protocol import PredictOptions
from hybrid_jax.tasks.splits import Split
from hybrid_jax.tasks.tagging.inputs.arrays import Features, Scaler
from hybrid_jax.tasks.tagging.labels import LabelledData, Labels
from hybrid_jax.tasks.tagging.model import Annotator, LabellingConfig
from hybrid_jax.training.sections import Section
from hybrid_jax.training.task import Params


class Names(Section):
    """What the arrays are called in the archive."""

    features: str = Field("features", description="[items, ...] or [sequences, T, ...].")
    labels: str = Field("labels", description="[items] or [sequences, T]: integers or text.")
    lengths: str = Field("lengths", description="[sequences].")
    folds: str = Field("folds", description="[sequences]; read only with data.train_folds.")


class ArrayData(LabelledData):
    """Where the data is, and how to read it."""

    arrays: Names = Names()
    train_folds: tuple[int, ...] = Field(
        (), description="Train on these folds, and test on the rest unless data.test is given."
    )


class ArraysConfig(LabellingConfig):
    """Labelling feature vectors."""

    task: Literal["arrays"] = "arrays"
    data: ArrayData = ArrayData()
    embedding: Features = Features()

    def fit_inputs(self, examples: list[Example], labels: Labels) -> Scaler:
        return Scaler.fit(self.embedding, examples)

    def stored_inputs(self, stored: dict[str, Any], frozen: Params) -> Scaler:
        return Scaler(self.embedding, stored)

    def _read(
        self, path: Path, *, labels: bool = True, folds: bool = False
    ) -> tuple[list[Example], Any]:
        names, unknown = self.data.arrays, self.data.unknown_label
        found = read_npz(
            path,
            names.features,
            names.lengths,
            names.labels if labels else None,
            names.folds if folds else None,
        )
        known = [
            [None if x == unknown else x for x in row]
            for row in found.labels or [[]] * len(found.features)
        ]
        rows = enumerate(zip(found.features, known, strict=True))
        examples = [Example(x, y, str(path), sequence=i) for i, (x, y) in rows]
        return [
            x._replace(labels=self.data.named(x.labels, x.place)) for x in examples
        ], found.folds

    def read(self, path: Path) -> list[Example]:
        return self._read(path)[0]

    def split(self, name: Split) -> list[Example]:
        path, wanted = self.data.path("train"), self.data.train_folds
        from_folds = name == "train" or (name == "test" and self.data.test is None)
        if not (path and wanted and from_folds):
            return super().split(name)
        examples, folds = self._read(path, folds=True)
        if missing := set(wanted) - set(folds.tolist()):
            raise UserError(f"data.train_folds: {path} has no fold {min(missing)}.")
        return [
            x
            for x, fold in zip(examples, folds, strict=True)
            if (fold in wanted) == (name == "train")
        ]

    def predict_file(
        self, path: Path, options: PredictOptions, annotator: Annotator
    ) -> Iterator[str]:
        if options.format:
            raise UserError("--format is for text; this run reads .npz files.")
        for record in annotator(self._read(path, labels=options.fixed)[0]):
            yield json.dumps(record, ensure_ascii=False)
