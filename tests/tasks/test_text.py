"""The text task, through the commands and through `hj.load`."""

import json
import shutil
from unittest import mock

import jax
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax import schemes
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.tagging.decoders import Viterbi
from tests.corpora import command, sentences, write

WORDS, TAGS = ["Ann", "Bo", "in", "Oslo", "#"], ["B-PER", "I-PER", "O", "B-LOC", "O"]
WINDOW = ["encoder.kind=window", "embedding.characters=null"]


@pytest.fixture(scope="module")
def model(run):
    return hj.load(run)


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_the_run_learned_and_its_folder_is_whole(run):
    assert metrics_of(run)["test"]["f1"] > 99
    log = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
    assert [line["epoch"] for line in log] == [1, 2, 3, 4] and log[0]["seconds"] > 0
    assert log[-1]["loss"] < log[0]["loss"] / 5
    assert (run / "curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_run_that_asks_for_bfloat16_learns(recipe, tmp_path):
    command(*recipe, "train.precision=bfloat16", "--out", tmp_path)
    assert metrics_of(tmp_path)["test"]["f1"] > 99


def test_a_moved_run_predicts_words_alone(run, tmp_path):
    shutil.copytree(run, tmp_path / "moved")
    (tmp_path / "words").write_text("# id = 1\n" + "\n".join(WORDS))
    expected = ["# id = 1", *map("\t".join, zip(WORDS, TAGS, strict=True))]
    assert command("predict", tmp_path / "moved", tmp_path / "words").splitlines() == expected


def test_predict_then_score_agrees_with_evaluate(run, model, tmp_path, caplog):
    data = sentences(40, seed=1)
    data[0][1][0], data[1][1][0] = "B-UNSEEN", "I" + data[1][1][0][1:]
    gold = write(tmp_path / "gold.txt", data, None)
    (tmp_path / "out.txt").write_text(command("predict", run, gold), encoding="utf-8")
    scored = json.loads(command("score", tmp_path / "out.txt", "--json"))
    report = model.evaluate(gold)
    assert scored.items() <= report["decoders"]["viterbi"].items() and 90 < scored["f1"] < 100
    assert report["types"]["UNSEEN"]["recall"] == 0
    assert "gold tags break IOB2" in caplog.text
    assert list(report["decoders"]) == ["viterbi", "hamming", "spans", "spans_f1", "sampled_f1"]
    assert all(scores["f1"] > 90 for scores in report["decoders"].values())
    assert all(gain["low"] <= gain["gain"] <= gain["high"] for gain in report["gains"].values())
    assert 0 < report["calibration_error"] < 5


def test_gold_in_another_scheme_is_scored_in_that_scheme(model, tmp_path):
    report = model.evaluate(write(tmp_path / "gold.txt", sentences(40, seed=1), "bilou"))
    assert report["decoders"]["viterbi"]["accuracy"] > 99


def test_any_sentence_gets_its_labels_whatever_is_beside_it(model):
    odd = [[], ["Ann" * 400, "☃"], WORDS * 2000]
    alone, *others = model.predict([WORDS, *odd])
    assert alone == TAGS and [len(labels) for labels in others] == [0, 2, 10_000]
    with pytest.raises(UserError, match="list of words"):
        model.predict(["Ann in Oslo"])


def test_probabilities_agree_with_the_list_of_all_labellings(model):
    (record,) = model.annotate([["Zed", "qq"]], probabilities=True, top_k=20)
    best = record["top_k"]
    assert len(best) == 11 and best[0]["labels"] == record["labels"]
    assert sum(x["probability"] for x in best) == pytest.approx(1, abs=1e-3)
    for i, label in enumerate(record["labels"]):
        total = sum(x["probability"] for x in best if x["labels"][i] == label)
        assert record["probabilities"][i] == pytest.approx(total, abs=1e-3)
    assert record["spans"]
    for *span, probability in map(dict.values, record["spans"]):
        total = sum(x["probability"] for x in best if tuple(span) in schemes.spans_of(x["labels"]))
        assert probability == pytest.approx(total, abs=1e-3)


@pytest.mark.parametrize("decoder", ["viterbi", "hamming", "spans", "sampled_f1"])
def test_fixed_labels_are_kept(model, decoder):
    (record,) = model.annotate([WORDS], decoder=decoder, fixed=[[None, "B-LOC", None, None, None]])
    assert record["labels"][1] == "B-LOC" and record["labels"][3] == "B-LOC"


def test_predicts_options_on_files(run, tmp_path):
    path = tmp_path / "in.txt"
    path.write_text("Ann ?\nin B-LOC\n")
    lines = command("predict", run, path, "--fixed", "--probabilities", "--top-k", 2).splitlines()
    assert lines[0].startswith("# top_k_probabilities = ")
    word, _, label, token, span, first, _ = lines[2].split()
    assert (word, label, float(token), float(span), first) == ("in", "B-LOC", 1, 1, "B-LOC")
    path.write_text("Ann ?\nin B-TOWN\n")
    with pytest.raises(UserError, match=r"line 2: the model has no label 'B-TOWN'"):
        command("predict", run, path, "--fixed")
    path.write_text(" ".join(WORDS) + "\n")
    assert json.loads(command("predict", run, path, "--format", "text", "--jsonl")) == {
        "tokens": WORDS,
        "labels": TAGS,
    }
    with pytest.raises(UserError, match="Did you mean 'hamming'"):
        command("predict", run, path, "--decoder", "haming")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheme", "changes"),
    [
        ("iob1", ["head.kind=softmax", "encoder.kind=cnn", "data.feature_columns=[1]"]),
        ("bioes", ["head.transitions=network", "head.scheme=iob2", "encoder.kind=rnn"]),
        ("iob2", ["head.kind=segment", "decoder=spans"]),
    ],
)
def test_other_heads_and_encoders_learn_and_answer_in_the_users_scheme(
    recipe, tmp_path, scheme, changes
):
    train = write(tmp_path / "train.txt", sentences(200), scheme)
    command(
        *recipe,
        f"data.train={train}",
        "data.test=null",
        *WINDOW,
        *changes,
        "--out",
        tmp_path / "run",
    )
    assert metrics_of(tmp_path / "run")["dev"]["f1"] > 95
    lines = command("predict", tmp_path / "run", write(train, [(WORDS, TAGS)])).splitlines()
    assert [line.split()[-1] for line in lines if line] == schemes.convert(TAGS, scheme)


@pytest.mark.slow
def test_conllu_comes_back_with_only_its_labels_filled_in(recipe, tmp_path):
    def conllu(data):
        rows = (
            [
                f"{i}\t{w}\tl\t{t}\tx\t_\t0\td\t_\t_\n"
                for i, (w, t) in enumerate(zip(*s, strict=True), 1)
            ]
            for s in data
        )
        return "".join(f"# newpar\n{''.join(lines)}\n" for lines in rows)

    data = [
        (words, ["NAME" if w.istitle() else "OTHER" for w in words]) for words, _ in sentences(99)
    ]
    (tmp_path / "train.conllu").write_text(conllu(data), encoding="utf-8")
    (tmp_path / "blank.conllu").write_text(
        conllu([(w, ["_"] * len(w)) for w, _ in data]), encoding="utf-8"
    )
    command(
        *recipe,
        f"data.train={tmp_path}/train.conllu",
        "data.test=null",
        *WINDOW,
        "--out",
        tmp_path / "run",
    )
    assert command("predict", tmp_path / "run", tmp_path / "blank.conllu") == conllu(data)


def test_json_lines_keep_their_keys_and_many_runs_are_scored_on_many_files(run, tmp_path):
    record = {"id": 7, "tokens": WORDS, "labels": TAGS}
    (tmp_path / "a.jsonl").write_text(json.dumps(record))
    found = json.loads(command("predict", run, tmp_path / "a.jsonl"))
    assert found == record | {"predicted": {"labels": TAGS}}
    other = shutil.copytree(run, tmp_path / "other")
    files = tmp_path / "a.jsonl", write(tmp_path / "b.txt", [(WORDS, TAGS)])
    with mock.patch(
        "hybrid_jax.tasks.tagging.decoders.built_in", lambda *_: {"viterbi": Viterbi()}
    ):
        reports = json.loads(command("evaluate", run, *files, other, "--json"))
    assert [(x["run"], x["data"], x["decoders"]["viterbi"]["f1"]) for x in reports] == [
        (str(folder), str(file), 100) for folder in (run, other) for file in files
    ]


def test_a_second_prediction_does_not_compile(model, caplog):
    model.predict([WORDS])
    with jax.log_compiles():
        assert model.predict([WORDS[:3], WORDS]) == [TAGS[:3], TAGS]
    assert "Compiling" not in caplog.text


@pytest.mark.slow
def test_learning_with_half_the_labels_unknown(recipe, tmp_path):
    rng = np.random.default_rng(0)
    data = [
        (words, [t if rng.random() < 0.5 else "?" for t in tags]) for words, tags in sentences(300)
    ]
    arguments = (
        *recipe,
        *WINDOW,
        f"data.train={write(tmp_path / 't.txt', data, None)}",
        "--out",
        tmp_path / "run",
    )
    with pytest.raises(
        UserError, match=r"t\.txt, line \d+: '\?' is not a span tag.*data\.unknown_label"
    ):
        command(*arguments)
    with pytest.raises(UserError, match="Only likelihood"):
        command(*arguments, "data.unknown_label=?", "objective.kind=hinge")
    command(*arguments, "data.unknown_label=?")
    assert metrics_of(tmp_path / "run")["test"]["f1"] > 95


@pytest.mark.slow
def test_a_cost_matrix_by_name_steers_the_decoder(recipe, run, tmp_path):
    costs = "decoders.shy={kind: additive, costs: {O: {B-LOC: 0}, B-LOC: {B-LOC: 1}}}"
    changes = costs, f"train.init_from={run}", "train.epochs=1", "train.learning_rate=1e-6"
    command(*recipe, *changes, "objective.kind=risk", "--out", tmp_path)
    assert metrics_of(tmp_path)["test"]["f1"] > 99  # all from the first run's weights
    assert hj.load(tmp_path).predict([WORDS], decoder="shy") == [[*TAGS[:3], "O", "O"]]
