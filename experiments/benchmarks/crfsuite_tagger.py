"""CRFsuite over our own templates.

As a script it has the features and the split of `chunking-loglinear`, and prints its test F1, the
seconds of training, and the seconds of everything but importing.
"""

import json
import tempfile
import time
from collections.abc import Iterator, Sequence

import pycrfsuite

from hybrid_jax.data import metrics
from hybrid_jax.runs import documents, schema
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.inputs.sparse import values


class CRFsuite:
    """Holds some training sentences, on which it can be fitted with one penalty after another."""

    def __init__(self, templates: Sequence[str], examples: list[Example]) -> None:
        self._templates, self._tagger = templates, pycrfsuite.Tagger()
        self._trainer = pycrfsuite.Trainer(verbose=False)
        self._trainer.set_params({"feature.possible_transitions": True, "max_iterations": 100})
        for example, sentence in zip(examples, self._features(examples), strict=True):
            self._trainer.append(sentence, example.labels)

    def _features(self, examples: list[Example]) -> Iterator[list[list[str]]]:
        """Each sentence as its tokens' feature names."""
        columns = []
        for number, (texts, which) in enumerate(values(self._templates, examples)):
            names = [f"{number}={text}" for text in texts]
            columns.append(map(names.__getitem__, which.tolist()))
        tokens = zip(*columns, strict=True)
        return ([list(next(tokens)) for _ in example.inputs] for example in examples)

    def fit(self, c1: float, c2: float) -> None:
        """Take up to 100 steps of L-BFGS, with these weights on the L1 and L2 penalties."""
        self._trainer.set_params({"c1": c1, "c2": c2})
        with tempfile.TemporaryDirectory() as folder:
            self._trainer.train(f"{folder}/model")
            self._tagger.open(f"{folder}/model")

    def score(self, examples: list[Example], metric: str) -> float:
        """The accuracy or the F1 on some labelled sentences."""
        found = map(self._tagger.tag, self._features(examples))
        scores = metrics.score((x.labels for x in examples), found, spans=metric == "f1")
        return scores.summary()[metric]


if __name__ == "__main__":
    began = time.perf_counter()
    config = schema.parse(documents.read(documents.locate("chunking-loglinear")))
    train, _, test = config.splits()
    model = CRFsuite(config.embedding.templates, train)
    training = time.perf_counter()
    model.fit(c1=0.0, c2=1.0)
    training = time.perf_counter() - training
    print(json.dumps([model.score(test, "f1"), training, time.perf_counter() - began]))
