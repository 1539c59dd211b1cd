import shutil

import numpy as np
import pytest
import soundfile

from hybrid_jax.data import audio, metrics, speech, timed
from hybrid_jax.errors import UserError


def test_a_tone_is_loudest_in_its_own_mel_band_at_any_rate(tmp_path):
    soundfile.write(
        tmp_path / "a.wav", np.sin(2 * np.pi * 1000 * np.arange(22050) / 22050) / 2, 22050
    )
    x, seconds = audio.spectrogram((tmp_path / "a.wav").read_bytes(), "a", 16000, 40)
    centres = 700 * np.expm1(np.linspace(np.log1p(20 / 700), np.log1p(8000 / 700), 42))[1:-1]
    assert (x.shape, seconds) == ((100, 40), 1) and x[50].argmax() == abs(centres - 1000).argmin()
    np.testing.assert_allclose(audio.mfcc(x)[:, 0], x.sum(1) / np.sqrt(40), rtol=1e-4)
    np.testing.assert_allclose(audio.deltas(3.0 * np.arange(9)[:, None])[2:-2], 3)


def test_a_damaged_cache_entry_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(audio, "cache_folder", lambda: tmp_path)
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).uniform(-1, 1, 7960), 8000)
    arguments = (tmp_path / "a.wav").read_bytes(), "a", 8000, 20
    expected = audio.spectrogram(*arguments, cached=True)
    (entry,) = tmp_path.glob("log-mel-*/*")
    whole = entry.read_bytes()
    for damaged in b"", whole[:999], whole[:-999] + bytes(999), whole[:999] + b"??" + whole[1001:]:
        entry.write_bytes(damaged)
        np.testing.assert_equal(audio.spectrogram(*arguments, cached=True), expected)
    monkeypatch.delattr(audio, "log_mel")  # the entry is whole again, so nothing is computed
    np.testing.assert_equal(audio.spectrogram(*arguments, cached=True), (expected[0], 0.995))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.tsv", 'a b.wav\t"one", two\tann\n'),
        ("m.txt", '\ufeffSpeaker\tPath\tTranscript\r\n\r\nann\ta b.wav\t"one",  two \r\n'),
        ("m.csv", 'path,transcript,speaker,age\na b.wav,"""one"", two",ann,9'),
    ],
)
def test_manifests_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    (tmp_path / "a b.wav").write_bytes(b"sound")
    (found,) = speech.read_corpus(tmp_path / name).train
    assert (found.name, found.words, found.speaker, found.content()) == (
        "a b",
        ('"one",', "two"),
        "ann",
        b"sound",
    )


def test_a_ragged_manifest_is_named(tmp_path):
    (tmp_path / "m.csv").write_text("a.wav,one,ann\nb.wav,one, two,ann\n")
    with pytest.raises(UserError, match="line 2: 4 fields where 3"):
        speech.read_corpus(tmp_path / "m.csv")


def test_no_row_of_a_manifest_vanishes(tmp_path):
    (tmp_path / "m.csv").write_text("a.wav,path\nb.wav,go\n")
    assert [x.words for x in speech.read_corpus(tmp_path / "m.csv").train] == [("path",), ("go",)]
    (tmp_path / "m.csv").write_text('a.wav,"stop\nb.wav,go\n')
    with pytest.raises(UserError, match="line 1: bad quoting"):
        speech.read_corpus(tmp_path / "m.csv")


def test_a_file_that_is_cut_off_is_logged(tmp_path, caplog):
    soundfile.write(tmp_path / "a.wav", np.zeros(8000), 8000)
    audio.decode((tmp_path / "a.wav").read_bytes(), "whole", 8000)
    audio.decode((tmp_path / "a.wav").read_bytes()[:5000], "part", 8000)
    assert [message.split()[0] for message in caplog.messages] == ["part"]


def test_lexicon_alternatives_and_comments():
    lexicon = speech.parse_lexicon(
        [";;; note", "A  AH", "A(2)\tEY # letter", "B B IY", "b 0.5 B"], "l"
    )
    assert lexicon == {"A": [("AH",), ("EY",)], "B": [("B", "IY"), ("B",)]}


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_the_full_timit_layout(tmp_path, packing):
    for stem in (
        "TRAIN/DR1/FVMH0/SA1",
        "TRAIN/DR1/FVMH0/SX26",
        "TEST/DR1/FELC0/SI756",
        "TEST/DR1/FAKS0/SI943",
    ):
        path = tmp_path / "TIMIT" / stem
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path.with_suffix(".WAV"), np.zeros(1600), 16000, format="NIST")
        path.with_suffix(".PHN").write_text("0 800 h#\n800 1600 ax\n")
    root = tmp_path / "TIMIT"
    corpus = speech.read_corpus(
        type(root)(shutil.make_archive(root, packing, root)) if packing else root
    )
    assert [[x.name for x in part] for part in corpus[:2]] == [["fvmh0_sx26"], ["felc0_si756"]]
    assert corpus.test[0].phones == ((0, 0.05, "h#"), (0.05, 0.1, "ax"))
    assert len(audio.decode(corpus.test[0].content(), "x", 16000)) == 1600


def test_the_real_corpora(real_data):
    an4 = speech.read_corpus(real_data / "an4/an4.tar.gz")
    assert [(len(x), sum(len(y.words) for y in x)) for x in an4[:2]] == [(948, 5442), (130, 773)]
    sample = speech.read_corpus(real_data / "timit-sample/timit-sample.tar.gz").train
    labels = {phone.label for x in sample for phone in x.phones} | {"eng"}
    assert (len(sample), len(labels)) == (128, 61)
    assert len({speech.TIMIT_FOLDING.get(x, x) for x in labels} - {None}) == 39


def test_error_rates():
    rates = metrics.error_rates("wer", ["abcd", "xy", "zzzz"], ["abd", "xqyr", "zzaz"])
    assert rates == {"wer": 40, "wer_sub": 10, "wer_del": 10, "wer_ins": 20}


def test_ctm_round_trip_and_textgrid_gaps(tmp_path):
    labels = [timed.Timed(0.5, 0.75, 'a"b')]
    (tmp_path / "c").write_text("\n".join(timed.ctm_lines("../x y", labels)))
    assert timed.read_ctm(tmp_path / "c") == {"_x_y": labels}
    grid = timed.textgrid({"words": labels}, 1.0)
    assert "intervals: size = 3" in grid and 'text = "a""b"' in grid
