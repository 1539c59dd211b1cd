"""The `aligner` config, from a folder of recordings to TextGrids, and long recordings."""

import json
import shutil

import numpy as np
import pytest
import soundfile

import hybrid_jax as hj
from hybrid_jax.data import audio
from hybrid_jax.data.textgrids import parse_textgrid
from hybrid_jax.data.timed import Timed, textgrid
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.speech import task
from tests import voices
from tests.corpora import command

SMALL = {"features": {"sample_rate": 8000, "bands": 10, "deltas": 1}, "train.epochs": 12}


def record(path, words, rng):
    """Write a recording and its transcript, and return the true times of its words."""
    samples, phones = voices.say(words, rng)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path.with_suffix(".wav"), samples, 8000)
    path.with_suffix(".lab").write_text(" ".join(words))
    return [Timed(phones[3 * i + 1][0], phones[3 * i + 2][1], x) for i, x in enumerate(words)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A corpus with two bad recordings and an unknown word, and a run that was trained on it."""
    folder, rng = tmp_path_factory.mktemp("aligner"), np.random.default_rng(0)
    for i in range(30):
        path = folder / f"corpus/speaker {i % 3}/{i // 3}"
        words = record(path, rng.choice(list(voices.LEXICON), 3).tolist(), rng)
        path.with_suffix(".TextGrid").write_text(textgrid({"words": words}, 2), "utf-16")
    record(folder / "corpus/odd/unknown", ["ab", "ca", "bc"], rng)
    (folder / "corpus/odd/unknown.lab").write_text("Ab, zebra bc.")
    for name in "broken.wav", "phone.m4a":
        (folder / "corpus/odd" / name).write_text("not audio")
    (folder / "corpus/odd/broken.lab").write_text("ab")
    (folder / "words.dict").write_text("".join(f"{k} {x}\n" for k, x in voices.LEXICON.items()))
    data = {"data": {"train": folder / "corpus", "lexicon": folder / "words.dict"}}
    hj.train("aligner", SMALL | data, out=folder / "run", progress=False)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return hj.load(folder / "run")


def test_evaluate_scores_the_boundaries_that_transcripts_alone_have_taught(model, folder):
    scores = model.evaluate(folder / "corpus/speaker 1")["decoders"]["ngram"]
    assert scores["words_matched"] == 100 and scores["words_25ms"] > 90


def test_a_corpus_becomes_textgrids_in_its_own_layout(folder, tmp_path, caplog):
    arguments = "predict", folder / "run", folder / "corpus", "--align", "--textgrid", tmp_path
    records = {x["name"]: x for x in map(json.loads, command(*arguments, "--jsonl").splitlines())}
    written = {x.relative_to(tmp_path).with_suffix("").as_posix() for x in tmp_path.glob("*/*")}
    assert written == set(records) and len(written) == 31 and "speaker 2/9" in written
    assert all(x in caplog.text for x in ("broken.wav", "phone.m4a", "2 of 33", "zebra (1)"))
    tiers = parse_textgrid((tmp_path / "odd/unknown.TextGrid").read_bytes(), "")
    assert [x.label for x in tiers["words"]] == ["Ab", "zebra", "bc"]
    assert [x.label for x in tiers["phones"] if x.label != "SIL"] == ["A", "B", "spn", "B", "C"]
    assert records["odd/unknown"]["unknown_words"] == ["zebra"]
    assert json.loads((folder / "run/vocabularies.json").read_text())["unknown_words"] == {
        "zebra": 1
    }


def test_files_of_one_name_keep_their_folders_and_none_is_written_outside(folder, tmp_path):
    files = [folder / f"corpus/speaker {i}/0.wav" for i in (0, 1)]
    command("predict", folder / "run", *files, "--align", "--textgrid", tmp_path / "a")
    (tmp_path / "list.tsv").write_text("".join(f"{file}\tab\n" for file in files))
    command(
        "predict", folder / "run", tmp_path / "list.tsv", "--align", "--textgrid", tmp_path / "b"
    )
    written = sorted(x.relative_to(tmp_path).as_posix() for x in tmp_path.rglob("*.TextGrid"))
    assert written == [f"{x}/speaker {i}/0.TextGrid" for x in "ab" for i in (0, 1)]


def test_an_alignment_ends_with_its_audio(folder, tmp_path):
    samples, _ = soundfile.read(folder / "corpus/speaker 0/0.wav")
    soundfile.write(tmp_path / "a.wav", samples[:7960], 8000)
    shutil.copy(folder / "corpus/speaker 0/0.lab", tmp_path / "a.lab")
    found = json.loads(command("predict", folder / "run", tmp_path / "a.wav", "--align", "--jsonl"))
    assert found["phones"][-1]["end"] == 0.995


def test_a_long_recording_is_aligned_and_recognised_in_pieces(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(task, "_LONGEST_SECONDS", 30)
    rng, model = np.random.default_rng(1), hj.load(folder / "run")
    words = rng.choice(list(voices.LEXICON), 120).tolist()
    true = record(tmp_path / "long", words, rng)
    aligned = model.align(tmp_path / "long.wav", " ".join(words))["words"]
    annotated = model.annotate([tmp_path / "long.wav"])[0]["words"]
    for found in aligned, [Timed(**x) for x in annotated]:
        assert [x.label for x in found] == words
        assert (
            np.abs([np.subtract(a[:2], b[:2]) for a, b in zip(found, true, strict=True)]).max()
            < 0.06
        )
    with pytest.raises(UserError, match="too long to train on"):
        hj.train("aligner", SMALL | {"data.train": tmp_path}, out=tmp_path / "run", progress=False)


def test_reading_in_blocks_leaves_no_seam(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, (60000, 2)), 22050)
    whole = audio.spectrogram(tmp_path / "a.wav", "a", 16000, 20)
    monkeypatch.setattr(audio, "_BLOCK_SECONDS", 1)
    in_blocks = audio.spectrogram(tmp_path / "a.wav", "a", 16000, 20)
    np.testing.assert_allclose(in_blocks.energies, whole.energies, atol=1e-5)
    assert in_blocks.seconds == pytest.approx(60000 / 22050)


def test_a_run_that_starts_from_another_uses_its_own_lexicon(folder, tmp_path):
    (tmp_path / "other.dict").write_text((folder / "words.dict").read_text() + "zebra C A\n")
    changes = {
        "data": {"train": folder / "corpus", "lexicon": tmp_path / "other.dict"},
        "train": {"init_from": folder / "run", "epochs": 1},
    }
    features = {"features": SMALL["features"]}
    model = hj.train("aligner", features | changes, out=tmp_path / "run", progress=False)
    phones = model.align(folder / "corpus/odd/unknown.wav", "ab zebra bc")["phones"]
    assert "".join(x.label for x in phones if x.label != "SIL") == "ABCABC"


def test_textgrids_in_the_short_format_and_cut_off():
    short = '''File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n2\n<exists>\n2
        "TextTier" "tones" 0 2 1 0.5 "H*"
        "IntervalTier" "words" 0 2 2 0 1e-1 "" 0.1 2 "say ""1"" "'''
    assert parse_textgrid(short.encode(), "a") == {"words": [Timed(0.1, 2, 'say "1"')]}
    with pytest.raises(UserError, match="a, line 9: this is not a whole TextGrid"):
        parse_textgrid(short[:-15].encode(), "a")
