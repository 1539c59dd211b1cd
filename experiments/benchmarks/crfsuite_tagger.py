"""CRFsuite with the features and the split of `chunking-loglinear`.

Prints its test F1, the seconds of training, and the seconds of everything but importing.
"""

import json
import tempfile
import time
from collections.abc import Iterator

import pycrfsuite

from hybrid_jax.data import metrics
from hybrid_jax.runs import documents, schema
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.inputs.sparse import values

began = time.perf_counter()
config = schema.parse(documents.read(documents.locate("chunking-loglinear")))
train, _, test = config.splits()


def features(examples: list[Example]) -> Iterator[list[list[str]]]:
    """Each sentence as its tokens' feature names."""
    columns = []
    for number, (texts, which) in enumerate(values(config.embedding.templates, examples)):
        names = [f"{number}={text}" for text in texts]
        columns.append(map(names.__getitem__, which.tolist()))
    tokens = zip(*columns, strict=True)
    return ([list(next(tokens)) for _ in example.inputs] for example in examples)


trainer = pycrfsuite.Trainer(verbose=False, params={"c2": 1.0, "max_iterations": 100})
trainer.set("feature.possible_transitions", True)
for example, sentence in zip(train, features(train), strict=True):
    trainer.append(sentence, example.labels)
with tempfile.TemporaryDirectory() as folder:
    training = time.perf_counter()
    trainer.train(f"{folder}/model")
    training = time.perf_counter() - training
    tagger = pycrfsuite.Tagger()
    tagger.open(f"{folder}/model")
    scores = metrics.score((x.labels for x in test), map(tagger.tag, features(test)), spans=True)
print(json.dumps([scores.summary()["f1"], training, time.perf_counter() - began]))
