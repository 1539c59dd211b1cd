"""The speech task, through the commands and through `hj.load`."""

import json

import numpy as np
import pytest
import soundfile

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from tests import voices
from tests.corpora import command


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voices")
    voices.write_corpus(folder)
    return folder


def train(corpus, out, *changes):
    data = f"data.train={corpus}/train.tsv", f"data.lexicon={corpus}/lexicon.txt"
    command("train", "speech", *voices.SMALL, *data, *changes, "--out", out)
    return json.loads((out / "metrics.json").read_text())["dev"]


@pytest.fixture(scope="module")
def hybrid(corpus):
    train(corpus, corpus / "run")
    return corpus / "run"


def test_a_flat_start_learns_under_every_decoder(hybrid):
    decoders = json.loads(command("evaluate", hybrid, "--json"))["decoders"]
    assert list(decoders) == ["viterbi", "sampled_edit"]
    assert all(scores["per"] < 5 and scores["wer"] < 5 for scores in decoders.values())


def test_the_word_loop_gives_confidences_and_the_best_sentences(hybrid, corpus):
    (record,) = hj.load(hybrid).annotate([corpus / "0.wav"], probabilities=True, top_k=2)
    assert record["top_k"][0]["labels"] == [x["label"] for x in record["words"]]
    assert all(0.5 < x["probability"] <= 1 for x in record["words"])


def test_any_format_rate_and_channels_give_the_same_timed_words(hybrid, tmp_path):
    for name, rate, channels, format in (
        ("a.wav", 8000, 1, "WAV"),
        ("b.flac", 44100, 2, "FLAC"),
        ("c.sph", 16000, 1, "NIST"),
    ):
        samples, timed = voices.say(["ca", "ab"], np.random.default_rng(1), rate)
        soundfile.write(tmp_path / name, np.tile(samples[:, None], channels), rate, format=format)
    lines = [
        line.split()
        for line in command("predict", hybrid, *sorted(tmp_path.iterdir())).splitlines()
    ]
    assert [(name, word) for name, *_, word in lines] == [
        (name, word) for name in "abc" for word in ("ca", "ab")
    ]
    assert all(
        abs(float(line[2]) - timed[1 + 3 * (i % 2)][0]) < 0.15 for i, line in enumerate(lines)
    )
    assert [x.label for x in hj.load(hybrid).align(tmp_path / "a.wav", "bc AB")["words"]] == [
        "bc",
        "AB",
    ]


def test_forced_alignment_as_ctm_and_textgrid(hybrid, corpus, tmp_path):
    arguments = (
        "predict",
        hybrid,
        corpus / "train.tsv",
        "--align",
        "--phones",
        "--textgrid",
        tmp_path,
    )
    found = [line.split() for line in command(*arguments).splitlines() if not line.endswith("SIL")]
    true = [line.split() for line in (corpus / "phones.ctm").read_text().splitlines()]
    assert [(x[0], x[4]) for x in found] == [(x[0], x[4]) for x in true]
    assert (
        np.mean([abs(float(a[2]) - float(b[2])) for a, b in zip(found, true, strict=True)]) < 0.09
    )
    assert 'name = "words"' in (tmp_path / "0.TextGrid").read_text()
    with pytest.raises(UserError, match="exists already"):
        command(*arguments)
    with pytest.raises(UserError, match="too long for its audio"):
        hj.load(hybrid).align(corpus / "0.wav", "ab " * 99)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        ["system.kind=ctc", "augment.weight_noise=0.02"],
        ["system={kind: transducer, hidden: 16}", "train.epochs=20"],
    ],
)
def test_ctc_and_the_transducer_learn(corpus, tmp_path, changes):
    metrics = train(corpus, tmp_path, *changes, "decoder=beam")
    assert metrics["per"] < 10 and metrics.get("wer", 0) < 10
    assert (
        json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])["dev"]["per"] < 10
    )  # greedy


@pytest.mark.slow
def test_frames_then_a_gmm_separately_then_jointly_and_the_collapse(corpus, tmp_path):
    timed = f"data.alignments={corpus}/phones.ctm"
    assert (
        train(corpus, tmp_path / "frames", timed, "system.kind=frames", "decoder=framewise")["per"]
        < 10
    )
    gmm = timed, "system.kind=gmm", "train.epochs=4"
    assert (
        train(
            corpus,
            tmp_path / "em",
            *gmm,
            "system.criterion=em",
            f"train.init_from={tmp_path}/frames",
        )["per"]
        < 5
    )
    losses = [
        json.loads(line)["loss"] for line in (tmp_path / "em/log.jsonl").read_text().splitlines()
    ]
    assert losses == sorted(losses, reverse=True)
    later = *gmm, f"train.init_from={tmp_path}/em"
    assert train(corpus, tmp_path / "joint", *later, "train.learning_rate=0.001")["per"] < 5
    with pytest.raises(UserError, match="features have collapsed"):
        train(corpus, tmp_path / "plain", *later, "system.criterion=likelihood", "train.epochs=60")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gone.wav\tab", r"line 61: Cannot read .*gone\.wav"),
        ("lexicon.txt\tab", r"Cannot read .*line 61 \(lexicon\.txt\) as audio"),
        ("empty.wav\tab", r"empty\.wav\) is empty"),
        ("0.wav\tab zebra", "line 61.*'zebra' is not in the lexicon"),
        ("0.wav\t" + "ab " * 99, "line 61.*needs 198 frames"),
    ],
    ids=["missing", "not audio", "empty", "word", "too long"],
)
def test_a_bad_recording_is_named_or_logged(corpus, tmp_path, caplog, line, message):
    soundfile.write(corpus / "empty.wav", np.zeros(0), 8000)
    manifest = corpus / f"{tmp_path.name}.tsv"
    manifest.write_text((corpus / "train.tsv").read_text() + f"{line}\tspeaker0\n")
    changes = f"data.train={manifest}", f"data.dev={corpus}/train.tsv"
    with pytest.raises(UserError, match=message):
        train(corpus, tmp_path / "run", *changes)
    assert not (tmp_path / "run").exists()
    with pytest.raises(UserError, match="no 'stop'"):  # found last, just before training
        train(corpus, tmp_path / "run", *changes, "data.skip_unusable=true", "decoder=stop")
    assert "Left out" in caplog.text
