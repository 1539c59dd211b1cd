import csv
import json
import statistics

import chex
import pytest

from hybrid_jax.errors import UserError
from hybrid_jax.runs import tables
from hybrid_jax.training import devices
from tests.corpora import command

SWEEP = """
base: quickstart
seeds: [0, 1]
common: {data.sentences: 300, train.epochs: 2}
metrics: [accuracy]
variants:
  first: {}
  =then|again: {train: {init_from: first, learning_rate: 1e-9}}
"""


@pytest.mark.slow
def test_a_sweep_tabulates_its_runs_and_does_not_repeat_them(tmp_path):
    (tmp_path / "s.yaml").write_text(SWEEP)
    arguments = "sweep", tmp_path / "s.yaml", "--out", tmp_path / "out"
    table = command(*arguments)
    runs = sorted((tmp_path / "out/first").glob("*/metrics.json"))
    scores = [json.loads(path.read_text())["test"]["accuracy"] for path in runs]
    assert len(set(scores)) == 2 and min(scores) > 60
    assert table.count(f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}") == 2
    assert r"=then\|again" in table
    with (tmp_path / "out/results.csv").open() as file:
        assert [row["variant"] for row in csv.DictReader(file)] == ["first", "'=then|again"]
    assert (tmp_path / "out/results.png").read_bytes().startswith(b"\x89PNG")
    written = [path.stat().st_mtime_ns for path in runs]
    assert command(*arguments) == table and [path.stat().st_mtime_ns for path in runs] == written


@pytest.mark.slow
def test_a_grid_of_rates_compiles_once_and_is_ranked_on_development_data(tmp_path, monkeypatch):
    spread, steps = devices.spread_update, []

    def traced_once(update, **options):
        steps.append(update)
        return spread(chex.assert_max_traces(update, 1), **options)

    monkeypatch.setattr(devices, "spread_update", traced_once)
    (tmp_path / "s.yaml").write_text(
        "{base: quickstart, seeds: [0, 1], common: {data.sentences: 300, train.epochs: 1},"
        " grid: {train.learning_rate: [1e-6, 1e-3, 0.02, 1e-4]}, metrics: [accuracy]}"
    )
    arguments = "sweep", tmp_path / "s.yaml", "--out", tmp_path
    header = command(*arguments).splitlines()[0]
    assert len(steps) == 1 and "dev accuracy" in header and "test accuracy" in header
    with (tmp_path / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    scores = [float(row["dev_accuracy_mean"]) for row in rows]
    assert rows[0]["variant"] == "train.learning_rate=0.02" and scores[0] > scores[-1] + 10
    assert len(scores) == 4 and scores == sorted(scores, reverse=True)

    (tmp_path / "results.md").write_text("with my notes")
    with pytest.raises(UserError, match=r"results\.md is not as this sweep wrote it"):
        command(*arguments)


def test_a_users_own_results_are_not_overwritten(tmp_path):
    (tmp_path / "s.yaml").write_text(SWEEP)
    (tmp_path / "results.md").write_text("mine")
    with pytest.raises(UserError, match=r"results\.md .* would be overwritten"):
        command("sweep", tmp_path / "s.yaml", "--out", tmp_path)
    assert sorted(x.name for x in tmp_path.iterdir()) == ["results.md", "s.yaml"]


@pytest.mark.parametrize("key", ["head.knid", "decoder"])
def test_a_mistake_in_the_last_variant_is_found_before_any_training(tmp_path, key):
    (tmp_path / "s.yaml").write_text(SWEEP + f"  last: {{{key}: crf}}\n")
    with pytest.raises(UserError, match=f"variants.last: {key}"):
        command("sweep", tmp_path / "s.yaml", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_users_text_stays_text_in_markdown():
    row = tables.markdown(["name"], [["<b>*a_b* _c_\n[d]"]]).splitlines()[-1]
    assert row == r"| \<b\>\*a_b\* \_c\_ \[d\] |"
