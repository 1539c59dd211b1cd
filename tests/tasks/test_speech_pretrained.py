"""Speech over a pretrained encoder, and a pretrained CTC model with no training."""

import itertools
import shutil

import jax
import numpy as np
import pytest
import soundfile

import hybrid_jax as hj
from hybrid_jax.data.tensors import read_tensors
from hybrid_jax.tasks.speech.pretrained import Frozen
from tests import tiny_speech_encoders, voices
from tests.corpora import command


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    voices.write_corpus(folder := tmp_path_factory.mktemp("voices"))
    return folder


def train(corpus, folder, changes):
    base = {
        "data": {"train": corpus / "train.tsv", "lexicon": corpus / "lexicon.txt"},
        "features.pretrained": {"name": str(folder / "model"), "layers": 1, "averaged": 2},
        "encoder": {"kind": "window", "width": 5, "hidden": 24, "dropout": 0},
        "augment": {"band_mask": 0, "time_mask": 0},
        "train": {"epochs": 6, "learning_rate": 0.03, "pretrained_rate": 0.003},
    }
    return hj.train("speech-pretrained", base | changes, out=folder / "run", progress=False)


@pytest.mark.slow
def test_a_frozen_encoder_learns_and_its_run_stands_alone(corpus, tmp_path, monkeypatch):
    tiny_speech_encoders.save(tmp_path / "model")
    assert train(corpus, tmp_path, {}).metrics["dev"]["wer"] < 15
    shutil.rmtree(tmp_path / "model")
    model = hj.load(tmp_path / "run")
    said = (corpus / "train.tsv").read_text().split("\t")[1].lower().split()
    assert [x.label for x in model.predict([corpus / "0.wav"])[0]["words"]] == said

    def nothing(_, recordings):
        assert not recordings, "training left every recording's vectors in the cache"
        return []

    monkeypatch.setattr(Frozen, "_vectors", nothing)
    assert model.evaluate()["decoders"]["viterbi"]["wer"] < 15


@pytest.mark.slow
def test_fine_tuning_trains_all_but_the_convolutions(corpus, tmp_path):
    tiny_speech_encoders.save(tmp_path / "model")
    model = train(corpus, tmp_path, {"features.pretrained.fine_tune": True, "system.kind": "ctc"})
    assert model.metrics["dev"]["per"] < 15
    before = hj.pretrained.load_encoder(str(tmp_path / "model")).params
    after, _ = read_tensors(tmp_path / "run/weights.safetensors")
    for name, changes in ("convolution_0", False), ("projection", True):
        assert (
            after[f"network/pretrained/{name}/kernel"] != before[name]["kernel"]
        ).any() == changes


def test_a_ctc_model_transcribes_and_aligns_with_no_training(tmp_path, caplog):
    weight, bias = tiny_speech_encoders.save(tmp_path / "model")
    samples = np.random.default_rng(0).normal(0, 0.1, 8000 * 25 + 40).astype(np.float32)
    soundfile.write(tmp_path / "long.wav", samples, 8000)
    soundfile.write(tmp_path / "a.wav", short := samples[:8040], 8000, "FLOAT")
    module, params, prepare = hj.pretrained.load_encoder(str(tmp_path / "model"))
    vectors = np.asarray(jax.jit(module.apply)({"params": params}, prepare(short)))
    best = (vectors @ weight.T + bias).argmax(1)
    symbols = [tiny_speech_encoders.SYMBOLS[x] for x, _ in itertools.groupby(best)]
    expected = "".join(x for x in symbols if len(x) == 1).replace("|", " ").split()
    lines = command("predict", tmp_path / "model", tmp_path / "a.wav").splitlines()
    assert expected and [line.split()[4] for line in lines] == expected

    (tmp_path / "long.txt").write_text("C\xe0b, 42 a\u2019b-c")
    lines = command("predict", tmp_path / "model", tmp_path / "long.wav", "--align", "--phones")
    spelled = "C A B SIL spn SIL A ' B SIL C SIL"
    assert [line.split()[4] for line in lines.splitlines()] == spelled.split()
    assert "42 (1)" in caplog.text
