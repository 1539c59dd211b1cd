"""The table of taggers in docs/results.md: each system on each corpus, at each size.

    python experiments/benchmarks/taggers.py --corpora wnut17 my/folder --sizes 300 all

A corpus is the name of a dataset, or a folder with train.txt, dev.txt and test.txt. A system is
`crfsuite` or a config. Scores are added to a file as they come, so a stopped run can go on.
"""

import argparse
import functools
import itertools
import json
import random
import tempfile
import time
from pathlib import Path

from crfsuite_tagger import CRFsuite

import hybrid_jax as hj
from hybrid_jax.data import registry
from hybrid_jax.runs import process, schema
from hybrid_jax.runs.tables import markdown
from hybrid_jax.spellings import is_tag
from hybrid_jax.tasks.splits import Splits
from hybrid_jax.tasks.tagging.pool import Pool

CORPORA = "ud_english_ewt", "conll2000", "ncbi_disease", "wnut17", "uner_english_ewt"
SAMPLED_DEV = 300  # development sentences that go with a sample of the training data
PENALTIES = (0.0, 1.0), (0.0, 0.1), (0.0, 0.01), (0.1, 0.1)  # CRFsuite's c1 and c2


@functools.cache
def corpus(name: str) -> Splits:
    """All of a corpus. Universal NER has no training file, so its development file stands in."""
    data = {"dataset": name}
    if Path(name).is_dir():
        data = {split: f"{name}/{split}.txt" for split in Splits._fields}
    elif name == "uner_english_ewt":
        train, test = (registry.fetch(name, split) for split in ("dev", "test"))
        data = {"train": train, "test": test, "word_column": 1, "label_column": 2}
    return schema.parse({"data": data}).splits()


def sampled(splits: Splits, size: str) -> Splits:
    """So many random training sentences, which are the same for every system."""
    if size == "all":
        return splits
    train, dev = (
        random.Random(0).sample(examples, min(count, len(examples)))
        for examples, count in zip(splits, (int(size), SAMPLED_DEV), strict=False)
    )
    return Splits(train, dev, splits.test)


def crfsuite(splits: Splits, metric: str) -> dict[str, float]:
    """With all the features that `tagger` has, and the penalty that is best on development data."""
    model, results = CRFsuite(Pool().features(0).templates, splits.train), []
    for penalty in PENALTIES:
        model.fit(*penalty)
        results.append({x: model.score(getattr(splits, x), metric) for x in ("dev", "test")})
    return max(results, key=lambda scores: scores["dev"])


def ours(config: str, splits: Splits, metric: str) -> dict[str, float]:
    """A config with no setting but its data."""
    data = {
        name: [([token[0] for token in x.inputs], x.labels) for x in examples]
        for name, examples in splits._asdict().items()
    }
    with tempfile.TemporaryDirectory() as folder:
        metrics = hj.train(config, {"data": data}, out=folder, progress=False).metrics
    return {name: metrics[name][metric] for name in ("dev", "test")}


def measure(name: str, size: str, system: str) -> dict[str, float]:
    """One cell's scores, and its CPU seconds."""
    splits, began = sampled(corpus(name), size), time.process_time()
    metric = "f1" if all(map(is_tag, splits.train[0].labels)) else "accuracy"
    scores = crfsuite(splits, metric) if system == "crfsuite" else ours(system, splits, metric)
    return scores | {"seconds": time.process_time() - began}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpora", nargs="+", default=CORPORA)
    parser.add_argument("--sizes", nargs="+", default=["300", "2000", "all"])
    parser.add_argument("--systems", nargs="+", default=["crfsuite", "loglinear", "tagger"])
    parser.add_argument("--scores", type=Path, default=Path("runs/taggers.json"))
    asked = parser.parse_args()
    process.tune()
    asked.scores.parent.mkdir(parents=True, exist_ok=True)
    cells = json.loads(asked.scores.read_text()) if asked.scores.exists() else {}
    rows = []
    for name, size in itertools.product(asked.corpora, asked.sizes):
        rows.append([name, size])
        for system in asked.systems:
            if (key := f"{name} {size} {system}") not in cells:
                cells[key] = measure(name, size, system)
                asked.scores.write_text(json.dumps(cells, indent=1))
            rows[-1].append(cells[key]["test"])
    print(markdown(["corpus", "sentences", *asked.systems], rows))


if __name__ == "__main__":
    main()
