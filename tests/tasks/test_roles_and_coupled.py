"""The tasks that tag text with more than one column."""

import pytest

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from tests import corpora
from tests.corpora import command

ROLES = ["data.word_column=0", "data.first_role_column=1"]
SMALL = [*corpora.SMALL, "embedding.characters=null"]


@pytest.mark.slow
def test_roles_are_learned_and_written_as_brackets(tmp_path):
    path, run = corpora.write_roles(tmp_path / "roles.txt"), tmp_path / "run"
    encoder = "encoder={kind: sentence, pool: sequence, width: 5}"
    command("train", "roles", *SMALL, encoder, *ROLES, f"data.train={path}", "--out", run)
    report = hj.load(run).evaluate()
    assert report["decoders"]["viterbi"]["f1"] > 95 and set(report["types"]) == {"A0", "A1"}
    path.write_text("Ann * *\nmet (V*) *\nthe * *\ncat * *\nsaw * (V*)\nBo * *\n\nHello\n")
    lines = [line.split() for line in command("predict", run, path).splitlines()]
    assert [line[3] for line in lines[:4]] == ["(A0*)", "(V*)", "(A1*", "*)"]
    assert lines[5][4] == "(A1*)" and lines[-1] == ["Hello"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a (V*)\nb (A0*\n", "line 2: .*never closes"),
        ("a (V*)\nb *)\n", r"line 2: '\*\)' in column 1"),
        ("a (A0*)\n", "line 1: column 1 marks no predicate"),
    ],
)
def test_bad_brackets_are_named(tmp_path, text, message):
    (tmp_path / "r").write_text(text)
    with pytest.raises(UserError, match=message):
        command("train", "roles", *ROLES, f"data.train={tmp_path}/r", "--out", tmp_path / "run")


@pytest.mark.slow
def test_coupled_chains_learn_both_columns_and_loopy_agrees(files, tmp_path):
    command("train", "pos-chunk", *SMALL, f"data.train={files}/train.txt", "--out", tmp_path)
    model = hj.load(tmp_path)
    decoders = model.evaluate(files / "test.txt")["decoders"]
    for name, scores in decoders.items():
        least = 90 if name == "sampled_f1" else 99  # that one's loss ignores the first column
        assert min(scores["first_accuracy"], scores["second_f1"]) > least, name
    assert decoders["loopy_hamming"]["converged"] > 90
    words = [["Ann", "Bo", "in"]]
    (record,) = model.annotate(words, probabilities=True, top_k=2)
    assert record["labels"] == record["top_k"][0]["labels"] == model.predict(words)[0]
    assert model.spell(hj.argmax(model.posterior(words))) == model.predict(words)
    assert record["spans"][1][0]["end"] == 2 and record["spans"][1][0]["probability"] > 0.5
    (tmp_path / "a.conllu").write_text("1\tAnn" + "\t_" * 8)
    with pytest.raises(UserError, match="must name its fields"):
        command("predict", tmp_path, tmp_path / "a.conllu")
    (tmp_path / "words").write_text("Ann\nBo\nin\n")
    assert command("predict", tmp_path, tmp_path / "words").split() == (
        "Ann 3 B-PER Bo 2 I-PER in 2 O".split()
    )
