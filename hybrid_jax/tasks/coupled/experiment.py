"""Training coupled chains by their exact likelihood."""

from typing import Any, Literal

import numpy as np

from hybrid_jax import losses
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.coupled.settings import Settings, one_column
from hybrid_jax.tasks.coupled.tagger import CoupledTagger
from hybrid_jax.tasks.examples import training_file
from hybrid_jax.tasks.protocol import Vocabularies
from hybrid_jax.tasks.splits import Splits
from hybrid_jax.tasks.tagging.heads import CRFHead
from hybrid_jax.tasks.tagging.inputs.words import Vocabulary
from hybrid_jax.tasks.tagging.labels import Labels, find_scheme
from hybrid_jax.tasks.tagging.training import PackedTraining
from hybrid_jax.training.task import FROZEN, Params, Selection

_MAX_LABELS = 255  # a step of exact inference costs the cube of the largest set


class CoupledExperiment(PackedTraining):
    """Implements `Experiment`."""

    selection = Selection("accuracy")

    def __init__(self, tagger: CoupledTagger, splits: Splits) -> None:
        self.tagger, config = tagger, tagger.config
        columns = [
            np.concatenate([labels.encode(x) for x in one_column(splits.train, column)])
            for column, labels in enumerate(tagger.labels)
        ]
        # Item -1, which is padding, finds the last row.
        numbers = np.vstack([np.stack(columns, 1), [tagger.head.padding] * 2]).astype(np.int32)

        def gold(items: Any) -> Any:
            return numbers[items].reshape(*items.shape[:-1], -1)

        super().__init__(
            tagger, splits, config.train, config.seed, gold, lambda p, y, _: losses.nll(p, y)
        )
        self._test = tagger.corpus(splits.test) if splits.test else None
        self._dev = tagger.corpus(splits.dev)

    def validate(self, params: Params) -> dict[str, float]:
        self.tagger.params = params
        return self.tagger.scores(self._dev)

    def finish(self, params: Params) -> tuple[Vocabularies, dict[str, Any]]:
        self.tagger.use(params)
        results = {"test": self.tagger.scores(self._test)} if self._test else {}
        labels = [x.to_json() for x in self.tagger.labels]
        vocabularies = {"labels": labels, "inputs": self.tagger.inputs.stored}
        return vocabularies, {"decoder": self.tagger.config.decoder, **results}


class CoupledConfig(Settings):
    """Tagging two columns of text jointly."""

    task: Literal["coupled"] = "coupled"

    def _stored(self, vocabularies: Vocabularies, frozen: Params) -> CoupledTagger:
        labels = list(map(Labels.from_json, vocabularies["labels"]))
        return CoupledTagger(
            self, Vocabulary(self.embedding, vocabularies["inputs"], frozen), labels
        )

    def prepare(self, vocabularies: Vocabularies | None = None) -> CoupledExperiment:
        splits = self.splits()
        if vocabularies:
            return CoupledExperiment(self._stored(vocabularies, None), splits)
        given = training_file(splits)
        columns = one_column(given, 0), one_column(given, 1)
        labels = [
            CRFHead().labels(column, find_scheme(column, self.data.scheme)) for column in columns
        ]
        if (most := max(len(x.tags) for x in labels)) > _MAX_LABELS:
            raise UserError(
                f"data.label_columns: one has {most} labels; the limit is {_MAX_LABELS}."
            )
        inputs = Vocabulary.fit(self.embedding, splits.train)
        return CoupledExperiment(CoupledTagger(self, inputs, labels), splits)

    def restore(self, vocabularies: Vocabularies, params: Params) -> CoupledTagger:
        tagger = self._stored(vocabularies, params.get(FROZEN, {}))
        tagger.use(params)
        return tagger
