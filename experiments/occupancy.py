"""The neural CRF beside per-row classifiers on the room occupancy data, with and without `Light`.

    HYBRID_JAX_DATA=FOLDER python experiments/occupancy.py

Each method trains on the first 80% of datatraining.txt, and chooses among four settings by macro F1
on the rest. The same code then scores each on datatest.txt and datatest2.txt together.
"""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hybrid_jax.data.metrics import Scores
from hybrid_jax.runs import documents, schema
from hybrid_jax.runs.tables import markdown
from hybrid_jax.runs.train import Trainer
from hybrid_jax.tasks import Example, TaskConfig
from hybrid_jax.tasks.series import evaluation

SENSORS = ["Temperature", "Humidity", "CO2", "HumidityRatio"]
LABELS, SEEDS = ["0", "1"], (0, 1, 2)
NETWORKS = {
    f"{kind} encoder, rate {rate}": {"encoder.kind": kind, "train.learning_rate": rate}
    for kind in ("cnn", "none")
    for rate in (0.01, 0.001 if kind == "cnn" else 0.1)
}
CLASSIFIERS = {
    "logistic regression": {
        f"C {c}": make_pipeline(StandardScaler(), LogisticRegression(C=c, max_iter=1000))
        for c in (0.01, 0.1, 1, 100)
    },
    "gradient boosting": {
        f"depth {depth}": HistGradientBoostingClassifier(max_depth=depth, random_state=0)
        for depth in (1, 2, 4, 8)
    },
}
Result = tuple[str, float, list[dict[str, float]]]  # the setting, its dev score, each seed's scores


def config(features: list[str], changes: dict[str, object]) -> TaskConfig:
    """The shipped config on the occupancy data."""
    folder = Path(os.environ["HYBRID_JAX_DATA"], "occupancy")
    data = {
        "train": folder / "datatraining.txt",
        "test": [folder / "datatest.txt", folder / "datatest2.txt"],
        "label_column": "Occupancy",
        "feature_columns": features,
    }
    changes = documents.nest([("data", data), *changes.items()])
    return schema.parse(documents.assemble("series", changes)[0])


def networks(features: list[str]) -> dict[str, Result]:
    """The shipped setting and the tuned one. Tuning uses the first seed."""
    trainer, runs = Trainer(), {}

    def run(name: str, seed: int) -> dict:
        if (name, seed) not in runs:
            with tempfile.TemporaryDirectory() as out:
                changes = NETWORKS[name] | {"seed": seed}
                runs[name, seed] = trainer.train(config(features, changes), Path(out))
        return runs[name, seed]

    def result(name: str) -> Result:
        return name, run(name, 0)["dev"]["macro_f1"], [run(name, x)["test"] for x in SEEDS]

    shipped = result(next(iter(NETWORKS)))
    best = max(NETWORKS, key=lambda name: run(name, 0)["dev"]["macro_f1"])
    return {"CRF, as shipped": shipped, "CRF, tuned": result(best)}


def scores(classifier: BaseEstimator, examples: Sequence[Example]) -> dict[str, float]:
    """A per-row classifier's scores, as the series task counts them."""
    judge = evaluation.Judge(LABELS, examples)
    verdicts = [judge(x, {"rows": classifier.predict(x.inputs.values)}) for x in examples]
    return Scores(verdicts, evaluation.METRICS).summary()


def per_row(features: list[str], settings: dict[str, BaseEstimator]) -> Result:
    """The best of a classifier's settings."""
    (train,), dev, test = config(features, {}).splits()
    labels = evaluation.numbered(train.labels, LABELS)
    fitted = {name: x.fit(train.inputs.values, labels) for name, x in settings.items()}
    tried = {name: scores(x, dev)["macro_f1"] for name, x in fitted.items()}
    best = max(tried, key=tried.__getitem__)
    return best, tried[best], [scores(fitted[best], test)]


def cell(values: list[float]) -> str:
    """The mean, and the deviation if there are several seeds."""
    return f"{np.mean(values):.1f}" + (f" ± {np.std(values, ddof=1):.1f}" if values[1:] else "")


if __name__ == "__main__":
    rows = []
    for light, features in ("with", [*SENSORS, "Light"]), ("without", SENSORS):
        results = {name: per_row(features, x) for name, x in CLASSIFIERS.items()}
        for method, (setting, dev, tests) in (results | networks(features)).items():
            cells = [cell([x[metric] for x in tests]) for metric in evaluation.METRICS]
            rows.append([method, light, setting, f"{dev:.1f}", *cells])
    print(markdown(["method", "Light", "setting", "dev macro_f1", *evaluation.METRICS], rows))
