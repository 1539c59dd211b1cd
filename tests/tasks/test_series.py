"""The series task, from a user's table to the same table with predictions."""

import io
import itertools
import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from hybrid_jax.runs import schema
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.series import evaluation, heads
from hybrid_jax.tasks.series.rows import Rows
from tests.corpora import command

SMALL = {"train.epochs": 3, "encoder": {"hidden": 8, "layers": 1}, "train.learning_rate": 0.05}
WINDOW = 96  # small enough for the tables here to be decoded in blocks


def readings(rows=2000, seed=0):
    """A machine whose power tells its state, but only noisily, with a time stamp and gaps."""
    rng = np.random.default_rng(seed)
    busy = np.repeat(np.arange(rows) % 2, rng.integers(10, 40, rows))[:rows]
    table = pd.DataFrame({"when": pd.date_range("2020-01-01", periods=rows, freq="min")})
    table["power"] = 1.7e9 + 2 * busy + rng.normal(size=rows)
    table["door"] = pd.Categorical(np.where(rng.random(rows) < 0.3 + 0.4 * busy, "open", "shut"))
    table["state"] = np.where(busy, "busy, very", "idle")
    table.loc[rng.random(rows) < 0.05, "power"] = np.nan
    return table


def train(out, table, changes):
    return hj.train("series", {"data.train": table} | changes, out=out, progress=False)


@pytest.fixture(scope="module")
def crf(tmp_path_factory):
    table = readings()
    table.loc[np.arange(len(table)) % 3 == 0, "state"] = None
    return train(tmp_path_factory.mktemp("crf"), table, SMALL | {"data.label_column": "state"})


@pytest.fixture(scope="module")
def hmm(tmp_path_factory):
    changes = {"hmm.most_states": 3, "data.ignore_columns": ["state"]}
    return train(tmp_path_factory.mktemp("hmm"), readings(), changes)


def test_a_crf_learns_from_a_table_with_gaps_in_features_and_labels(crf):
    table = readings(seed=1).set_index("when", drop=False)
    found = crf.predict(table)
    pd.testing.assert_frame_equal(found.drop(columns="predicted"), table)
    accuracy = (found.predicted == table.state).mean()
    assert accuracy > 0.94  # each row by itself allows 0.85
    assert crf.evaluate(table)["decoders"]["viterbi"]["accuracy"] == pytest.approx(100 * accuracy)
    assert crf.config.data.feature_columns == ("power", "door")
    assert set(crf.metrics["dev"]) == {"accuracy", "macro_f1", "segment_f1"}


@pytest.mark.slow
def test_an_hmm_finds_the_states_and_their_number(hmm):
    table = readings(seed=1)
    found = hj.load(hmm.runs).predict(table)
    assert hmm.labels == ["0", "1"]
    assert abs(np.corrcoef(found.predicted, table.state == "idle")[0, 1]) > 0.9
    assert sorted(np.round(hmm.hmm().emissions.parts[0].means[:, 0] - 1.7e9)) == [0, 2]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["crf", "hmm"])
def test_blocks_give_the_answers_of_the_whole_sequence(name, request, monkeypatch):
    model, table = request.getfixturevalue(name), readings(400, seed=2)
    table.loc[100:300, ["power", "door"]] = np.nan  # far longer than a window
    whole = model.posterior(table)
    monkeypatch.setattr(model._task, "window", WINDOW)
    found = model.table(table)
    marginals = found[[f"probability_{label}" for label in model.labels]]
    np.testing.assert_allclose(marginals, hj.marginals(whole)[0], atol=2e-4)
    assert [found.predicted.tolist()] == model.spell(hj.argmax(whole))
    if name == "hmm":
        total = model.evaluate(table)["decoders"]["viterbi"]["log_likelihood"] * len(table)
        assert total == pytest.approx(float(hj.log_partition(whole)[0]), rel=1e-5)


@pytest.mark.parametrize("window", [WINDOW, 2**15])
def test_an_ensemble_keeps_fixed_labels(crf, window):
    ensemble, table = hj.load([*crf.runs] * 2), readings(400, seed=2)
    for task in ensemble._runner.tasks:
        task.window = window
    table["state"] = None
    table.loc[::50, "state"] = "idle"
    found = ensemble.table(table, fixed=True)
    assert (found.predicted[::50] == "idle").all() and (found.probability[::50] > 0.999).all()
    assert (found.predicted == readings(400, seed=2).state).mean() > 0.8


def test_cells_come_back_exactly_as_they_were(crf, tmp_path):
    rows = [
        "note;door;power;predicted",
        '"two\r\nlines";open; 1700000002.50 ;007',
        '=1+1;"shut";NA;"a ""b"""',
        "",
        "é;;1.7e9;",
    ]
    (path := tmp_path / "table.csv").write_bytes(("\ufeff" + "\r\n".join(rows)).encode())
    text = command("predict", *crf.runs, path)
    for label in ";predicted_2\r\n", ";idle\r\n", ";busy, very\r\n":
        text = text.replace(label, "\r\n")
    assert text == "\r\n".join([*rows, ""])


def test_csv_tsv_and_parquet_agree(crf, tmp_path):
    pytest.importorskip("pyarrow")
    table = readings(400, seed=3).assign(count=pd.array([2**60 + 1, None] * 200, "Int64"))
    table.to_csv(tmp_path / "t.csv.gz")
    table.to_csv(tmp_path / "t.tsv", sep="\t", index=False)
    table.to_parquet(tmp_path / "t.parquet")
    expected = crf.table(table)
    for name, delimiter in ("t.csv.gz", ","), ("t.tsv", "\t"), ("t.parquet", ","):
        options = hj.tasks.options.PredictOptions(probabilities=True)
        text = io.StringIO("\n".join(crf.write([tmp_path / name], options)))
        found = pd.read_csv(text, sep=delimiter, dtype={"count": "Int64"})
        assert found.predicted.tolist() == expected.predicted.tolist()
        assert found["count"].equals(table["count"])
        np.testing.assert_allclose(found.probability, expected.probability, atol=1e-4)


def test_a_segment_model_learns_durations_that_the_readings_do_not_show(tmp_path):
    """A pulse starts six busy rows, and the encoder sees only one row."""
    rng = np.random.default_rng(0)
    cycles = [[1] * 6 + [0] * rng.integers(2, 30) for _ in range(120)]
    table = pd.DataFrame({"busy": np.concatenate(cycles)})
    table["pulse"] = (table.busy.diff().fillna(1) > 0) * 1.0
    changes = {"head": {"kind": "segment", "max_length": 8}, "encoder.kind": "none"}
    changes |= {"train": {"epochs": 6, "learning_rate": 0.2}, "data.label_column": "busy"}
    model = train(tmp_path, table, changes)
    assert model.metrics["dev"]["accuracy"] > 99
    model._task.window = 400
    assert (model.predict(table).predicted == table.busy).mean() > 0.99


def test_each_labelling_of_the_rows_has_one_segmentation():
    head, features = heads.Runs(labels=2, max_length=2), np.ones((1, 6, 1), np.float32)
    labellings = np.array([heads.segmented(np.array(x), 2) for x in np.ndindex((2,) * 6)])

    @jax.jit
    def total(key):
        params = jax.tree.map(lambda x: x + 1, head.init(key, features, np.array([6])))
        runs = head.apply(params, features, np.array([6]))
        return jax.numpy.exp(hj.log_prob(runs, labellings[:, None])).sum()

    assert total(jax.random.key(0)) == pytest.approx(1, abs=1e-5)


def test_scores_by_hand():
    true, predicted = "aaaabb?bbaaa", "aabbbbabbbba"
    rows = Rows(np.zeros((12, 1)), ("x",), (None,), "line")
    example = Example(rows, [None if x == "?" else x for x in true], "t", range(2, 14))
    answer = {"rows": np.array([x == "b" for x in predicted], int)}
    verdict = evaluation.Judge(["a", "b"], [example])(example, answer)
    scores = {name: metric(verdict.counts) for name, metric in evaluation.METRICS.items()}
    # The first two runs overlap by exactly a half, and the last by a third.
    expected = {"accuracy": 700 / 11, "macro_f1": 50 * (6 / 10 + 8 / 12), "segment_f1": 400 / 6}
    assert scores == pytest.approx(expected)
    assert [x.text for x in verdict.mistakes] == ["lines 4 to 5", "lines 11 to 12"]


def test_a_label_that_the_model_lacks_is_named(caplog):
    rows = Rows(np.zeros((2, 1)), ("x",), (None,), "line")
    evaluation.Judge(["on", "off"], [Example(rows, ["on", "Off"], "t", range(2))])
    assert "count as wrong: 'Off'" in caplog.text


def test_a_dict_is_not_taken_for_a_list_of_paths(crf):
    with pytest.raises(UserError, match="is a dict"):
        crf.predict({"power": [1.0]})


def splits(table, **data):
    return schema.parse({"task": "series", "data": {"train": table, **data}}).splits()


def test_one_recording_is_split_by_time_and_folds_cover_it():
    table = readings(100)
    parts = splits(table, label_column="state")
    assert [[x.lines for x in part] for part in parts] == [[range(80)], [range(80, 100)], []]
    folds = [splits(table, label_column="state", fold=fold) for fold in range(4)]
    assert [x.test[0].lines for x in folds] == [range(i, i + 25) for i in range(0, 100, 25)]
    for fold in folds:
        assert sorted(row for x in itertools.chain(*fold) for row in x.lines) == list(range(100))


def test_interleaved_sequences_are_held_out_whole_and_come_back_in_order():
    table = readings(100).assign(unit=list("abcdefghij") * 10)
    config = schema.parse({"task": "series", "data": {"train": table, "sequence_column": "unit"}})
    parts = splits(table, label_column="state", sequence_column="unit")
    assert [len(part) for part in parts] == [8, 2, 0]
    data = config.data.model_copy(update={"feature_columns": ("power",)})
    found = data.read(data.table(table, "t"), labelled=False)
    restored = found.in_table_order([x.inputs.values[:, 0] for x in found.examples])
    np.testing.assert_array_equal(restored, table.power)


def test_no_column_is_left_out_or_taken_for_a_sequence_in_silence(caplog):
    table = readings(100).assign(seconds=np.arange(100) * 0.5, note=["a", "b"] * 50)
    assert splits(table, label_column="state").train[0].inputs.names == ("power", "door")
    assert all(repr(name) in caplog.text for name in ("when", "seconds", "note"))
    assert "go back" not in caplog.text
    splits(table[::-1].astype({"when": str}), label_column="state")
    assert "The times in 'when' go back" in caplog.text
    with pytest.raises(UserError, match=r"data\.sequence_column=machine"):
        splits(table.assign(machine=np.arange(100) // 20), label_column="state")


@pytest.mark.parametrize("form", ["%d.%m.%Y %H:%M", "%m/%d/%Y %H:%M", "%Y/%m/%d %H:%M"])
@pytest.mark.parametrize("step", ["h", "D"])
def test_local_time_stamps_show_that_the_newest_row_is_first(form, step, caplog):
    table = readings(100).assign(when=pd.date_range("2020", periods=100, freq=step).strftime(form))
    splits(table, label_column="state")
    assert "go back" not in caplog.text
    splits(table[::-1], label_column="state")
    assert "The times in 'when' go back" in caplog.text


def test_a_runs_config_says_how_later_tables_are_written(crf, tmp_path):
    table, run = readings(400, seed=2), shutil.copytree(crf.runs[0], tmp_path / "run")
    table.to_csv(path := tmp_path / "t.csv", sep=";", decimal=",")
    with pytest.raises(UserError, match=r"data\.decimal.*config\.yaml"):
        crf.predict(path)
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("decimal: .", "decimal: ','"))
    assert hj.load(run).predict(path).predicted.equals(crf.predict(table).predicted)


@pytest.mark.parametrize(
    "row, message",
    [
        (b"1,2", "line 5, column 'y': the row has 2 cells"),
        (b"1,2,a,4", "line 5, column 4: the row has 4 cells, but line 1, which is taken to"),
        (b"1,2..0,a", "line 5, column 'b': '2..0' is not a number"),
        (b'1,"2,5",a', "If ',' is the table's decimal mark, set data.decimal"),
        (b"inf,2,a", "line 5, column 'a': inf is too large"),
        (b'1,"2,a', "line 5, column 2: unexpected end of data"),
        (b"1,2,caf\xe9", "line 5, column 3: not text"),
    ],
)
def test_a_malformed_table_is_refused_with_its_line_and_column(row, message, tmp_path):
    (path := tmp_path / "t.csv").write_bytes(b"a,b,y\n3,1,u\n\n1,2,v\n" + row + b"\n2,5,u\n")
    with pytest.raises(UserError, match=message):
        splits(path, label_column="y")


@pytest.mark.parametrize(
    "text, data",
    [
        ('"x","y"\n"1",1.5,0\n"2",NA,1\n"3",2.5,NA\n"4",0.5,1\n', {}),  # from R
        (",x,y\n0,1.5,0.0\n1,,1.0\n2,2.5,\n3,0.5,1.0\n", {}),  # from pandas
        ("x;y\r1,5;0\r-999;1\r2,5;\r0,5;1\r\r", {"decimal": ",", "missing": ["-999"]}),
    ],
)
def test_tables_as_other_programs_save_them(text, data, tmp_path):
    (path := tmp_path / "t.txt").write_bytes(text.encode())
    (example,) = splits(path, label_column="y", dev=path, **data).train
    np.testing.assert_array_equal(example.inputs.values, [[1.5], [np.nan], [2.5], [0.5]])
    assert example.labels == ["0", "1", None, "1"]


def test_a_count_that_is_none_is_refused_with_its_place(tmp_path):
    table = pd.DataFrame({"level": [1.5, 0.5, 2.5, 0.1], "calls": [3, 1, -2, 0]})
    with pytest.raises(UserError, match="row 2, column 'calls' holds -2"):
        train(tmp_path, table, {"hmm.emissions": {"calls": "poisson"}})
