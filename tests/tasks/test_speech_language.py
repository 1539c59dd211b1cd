"""Language models in the speech task, with words that only their context tells apart."""

import json
import shutil

import numpy as np
import pytest
import soundfile

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from hybrid_jax.runs import documents, schema
from tests import voices
from tests.corpora import command


def spelled(words):
    """The sound of "ab" is written "abb" after "ca"."""
    return [x + "b" * (x == "ab" and y == "ca") for x, y in zip(words, ["", *words], strict=False)]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("homophones")
    voices.write_corpus(folder)
    rows = [line.split("\t") for line in (folder / "train.tsv").read_text().splitlines()]
    lines = [f"{a}\t{' '.join(spelled(b.lower().split()))}\t{c}\n" for a, b, c in rows]
    (folder / "train.tsv").write_text("".join(lines))
    with (folder / "lexicon.txt").open("a") as lexicon:
        lexicon.write("abb A B\n")
    samples, _ = voices.say(["ab", "ca", "ab"], np.random.default_rng(1))
    soundfile.write(folder / "new.wav", samples, 8000)
    return folder


def train(corpus, out, *changes):
    data = f"data.train={corpus}/train.tsv", f"data.lexicon={corpus}/lexicon.txt"
    command("train", "speech", *voices.SMALL, *data, *changes, "--out", out)
    return out


@pytest.mark.slow
def test_an_estimated_model_tells_homophones_apart(corpus, tmp_path):
    run = train(corpus, tmp_path, "language_model.order=2")
    model = hj.load(run)
    scores = model.evaluate(corpus / "train.tsv")["decoders"]
    assert list(scores) == ["ngram", "ngram_mbr", "viterbi", "sampled_edit"]
    assert max(scores["ngram"]["wer"], scores["ngram_mbr"]["wer"]) < 2 < scores["viterbi"]["wer"]
    assert {"weight", "word_penalty"} < set(
        json.loads((run / "vocabularies.json").read_text())["scales"]
    )

    (record,) = model.annotate([corpus / "new.wav"], probabilities=True, top_k=3)
    assert [x["label"] for x in record["words"]] == ["ab", "ca", "abb"]
    first, second, _ = record["top_k"]
    assert first["labels"] == ["ab", "ca", "abb"] and first["probability"] > second["probability"]
    _, sure, doubtful = (x["probability"] for x in record["words"])
    assert 0.5 < doubtful < sure <= 1
    last = command("predict", run, corpus / "new.wav", "--probabilities").splitlines()[-1]
    assert last.split()[4:] == ["abb", f"{doubtful:.4f}"]
    with pytest.raises(UserError, match="needs --jsonl"):
        command("predict", run, corpus / "new.wav", "--top-k", "2")


def test_a_transducer_leaves_out_the_model_that_it_inherits():
    document, _ = documents.assemble("an4-hybrid", {"system": {"kind": "transducer"}})
    assert document["language_model"] and schema.parse(document).language_model is None


def test_ctc_takes_an_arpa_file_and_the_run_stands_alone(corpus, tmp_path):
    path = tmp_path / "model.arpa.gz"
    hj.write_arpa(path, hj.kneser_ney(["ZEBRA"]))
    changes = "system.kind=ctc", f"language_model.path={path}", "language_model.weight=0.7"
    with pytest.raises(UserError, match="has none of the words"):
        train(corpus, tmp_path / "run", *changes)
    hj.write_arpa(path, hj.kneser_ney(["ABB CA AB", "BC", "ZEBRA"] * 3))  # against the transcripts
    moved = shutil.move(train(corpus, tmp_path / "run", *changes), tmp_path / "moved")
    path.unlink()
    (tiers,) = hj.load(moved).predict([corpus / "new.wav"])
    assert [x.label for x in tiers["words"]] == ["abb", "ca", "ab"]
