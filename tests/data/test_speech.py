import json
import shutil
import tarfile
import unicodedata
from collections import Counter

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from hybrid_jax.data import archives, audio, lexicons, metrics, speech, spelling, timed
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.speech.evaluation import METRICS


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
        ("m.csv", 'a b.wav;"""one"", two";ann\n;;\n'),
        ("m.csv", 'a b.wav\t"one", two\tann\n'),
        ("m.tsv", '"a b.wav"\t"""one"", two"\t"ann"\n'),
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
    lines = ["  ;;; note", "\t# note", "#", "#HASH  HH", "caf\xe9 e\u0301", "CAFE\u0301 sil\t# x"]
    assert speech.parse_lexicon(lines, "l") == {
        "#HASH": [("HH",)],
        "caf\xe9": [("\xe9",), ("SIL",)],
    }
    assert speech.parse_lexicon(["new york\tN Y", "new\tN"], "l") == {"new": [("N",)]}


@given(
    st.dictionaries(
        st.sampled_from(["yes", "1", "0.5", "#tag", "\xe9t\xe9", "'em"]),
        st.tuples(
            st.sampled_from(["1", "1.0", "0.25", ".5", "1e-05"]),
            st.sampled_from(["m", "EH1", "a˥˩"]),
            st.lists(st.sampled_from(["a", "1", "4", "55"]), max_size=4),
        ),
        min_size=1,
    ),
    st.sampled_from([0, 1, 4]),
    st.sampled_from([" ", "  ", "\t"]),
)
def test_a_lexicon_with_any_columns_of_numbers_and_tones(words, numbers, gap):
    lines = [
        gap.join([word, *[chance, "0.14", "1.0", "1"][:numbers], " ".join([first, *rest])])
        for word, (chance, first, rest) in words.items()
    ]
    found = speech.parse_lexicon(lines, "l")
    assert {word: (x, lexicons.probability(x)) for word, (x,) in found.items()} == {
        word: ((first, *rest), float(chance) if numbers else 1)
        for word, (chance, first, rest) in words.items()
    }


def test_numbers_that_open_only_some_lines():
    mixed = ["a 0.1 0.14 1.0 1.0 EY", "a 0.9 AH", "b B", "c 1 S"]
    assert speech.parse_lexicon(mixed, "l") == {
        "a": [("AH",), ("EY",)],
        "b": [("B",)],
        "c": [("S",)],
    }
    tones = {"ma": [("1", "a")], "ba": [("3", "a")]}
    assert speech.parse_lexicon(["ma 1 a", "ba 3 a", "e e"], "l") == tones | {"e": [("e",)]}
    assert speech.parse_lexicon(["ma 1 a", "ba 3 a"], "l", numbers=0) == tones


@pytest.mark.parametrize(
    "lines",
    [
        ["a A", "b 1 B"],
        ["", "a 12 A", "b 7 B"],
        ["a 0.5 A 3", "b 1 B", "c C"],
        ["a 0.5 A", "b 1.5 B"],
        ["a 0.5 A", "b -0.7 B"],
        ["a 0.5 A", "b 0,5 B"],
        ["a 0.5 A", "b 0.5 0.5 B"],
        ["a 0.5 A", "b 0.5"],
        ["a A", "b B 0.5"],
    ],
)
def test_numbers_that_are_unclear_or_no_probability_are_refused(lines):
    with pytest.raises(UserError, match=r"l, line 2: .*data\.lexicon_numbers"):
        speech.parse_lexicon(lines, "l")


@pytest.mark.parametrize(
    ("word", "letters"),
    [("Don't!", "dont"), ("E\u0301", "\xe9"), ("ત્રણ", "તરણ"), ("दो", "दो"), ("a\u200cb", "ab")],
)
def test_only_sounded_letters_are_phones(word, letters):
    assert spelling.sounded_letters(word) == list(letters)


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


def test_edits_are_counted_by_kind():
    pairs = ("abcd", "abd"), ("xy", "xqyr"), ("zzzz", "zzaz")
    kinds = [mistake.kind for pair in pairs for mistake in metrics.edits(*pair)]
    assert kinds == ["deletion", "insertion", "insertion", "substitution"]
    counts = Counter(f"words_{kind}" for kind in kinds) | Counter(words=10)
    rates = {name: rate(counts) for name, rate in METRICS.items() if name.startswith("wer")}
    assert rates == {"wer": 40, "wer_sub": 10, "wer_del": 10, "wer_ins": 20}


def test_ctm_round_trip_and_textgrid_gaps(tmp_path):
    labels = [timed.Timed(0.5, 0.75, 'a"b')]
    (tmp_path / "c").write_text("\n".join(timed.ctm_lines("../x y", labels)))
    assert timed.read_ctm(tmp_path / "c") == {"_x_y": labels}
    grid = timed.textgrid({"words": labels}, 1.0)
    assert "intervals: size = 3" in grid and 'text = "a""b"' in grid


def test_ctm_times_keep_a_third_decimal_that_they_need():
    assert timed.ctm_lines("a", [timed.Timed(0.9, 0.995, "x")]) == ["a 1 0.90 0.095 x"]


@pytest.mark.parametrize(
    ("line", "message"), [("a B 0.5 1 y", "channels A and B"), ("a A 0.2 1 y", "overlaps line 1")]
)
def test_two_tracks_of_one_recording_are_refused(tmp_path, line, message):
    (tmp_path / "c").write_text(f"a A 0 0.5 x\nb B 0 1 x\n{line}\n")
    with pytest.raises(UserError, match=f"line 3: .*{message}.*data.alignments"):
        timed.read_ctm(tmp_path / "c")


def write(folder, files):
    """Text files, and for None two seconds of audio whose samples are half their times."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            soundfile.write(folder / name, np.arange(16000) / 32000, 8000)
        else:
            (folder / name).write_bytes(text.encode())


def heard(utterance):
    """Its name, speaker and words, and the times in its file at which it starts and ends."""
    samples = audio.decode(utterance.content(), "x", 8000)
    span = [round(4 * float(x), 2) for x in samples[[0, -1]]]
    return utterance.name, utterance.speaker, utterance.words, *span


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp3", {}), ("a.OGG", {}), ("a.opus", {"format": "OGG", "subtype": "OPUS"})],
)
def test_compressed_audio_is_read_as_a_file_of_its_own(tmp_path, name, options):
    soundfile.write(tmp_path / name, np.sin(np.arange(16000) * np.pi / 8) / 2, 16000, **options)
    (found,) = speech.read_corpus(tmp_path / name).train
    samples = audio.decode(found.content(), name, 16000)
    assert abs(np.fft.rfft(samples, 16000)).argmax() == 1000


def test_channels_that_cancel_are_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.sin(np.arange(800))[:, None] * [0.5, -0.5], 8000)
    with pytest.raises(UserError, match="cancel"):
        audio.decode((tmp_path / "a.wav").read_bytes(), "a", 8000)


@given(
    sentences=st.lists(st.lists(st.sampled_from(["path", "\xe9t\xe9", "1,000", "1"])), min_size=1),
    order=st.permutations([0, 1, 2]),
    names=st.sampled_from([("Path", "Transcript", "Speaker"), ("file_name", "text", "speaker_id")]),
    suffix=st.sampled_from(["tsv", "csv", "jsonl"]),
    saved=st.sampled_from([("utf-8", "NFD"), ("utf-16", "NFC"), ("latin-1", "NFC")]),
    end=st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_any_form_of_manifest(tmp_path_factory, sentences, order, names, suffix, saved, end):
    texts = [unicodedata.normalize(saved[1], " ".join(words)) for words in sentences]
    rows = [(f"{i}.wav", text, f"s{i}") for i, text in enumerate(texts)]
    if suffix == "jsonl":
        records = [{"audio_filepath": a, "text": b, "speaker": c} for a, b, c in rows]
        lines = [json.dumps(record, ensure_ascii=False) for record in records]
    else:
        pattern = '"{}","{}","{}",,' if suffix == "csv" else "{}\t{}\t{}"
        lines = [pattern.format(*(row[i] for i in order)) for row in (names, *rows)]
    path = tmp_path_factory.getbasetemp() / f"manifest.{suffix}"
    path.write_bytes(end.join(lines).encode(saved[0]))
    assert [(x.name, x.words, x.speaker) for x in speech.read_corpus(path, saved[0]).train] == [
        (str(i), tuple(text.split()), f"s{i}") for i, text in enumerate(texts)
    ]


def test_nemo_cuts_only_where_there_is_an_offset(tmp_path):
    record = '{"audio_filepath": "a.wav", "duration": 0.5, "text": "one"%s}\n'
    write(tmp_path, {"a.wav": None, "m.json": record % "" + record % ', "offset": 1, "speaker": 0'})
    assert list(map(heard, speech.read_corpus(tmp_path / "m.json").train)) == [
        ("a", "", ("one",), 0, 2),
        ("a-1.000", "0", ("one",), 1, 1.5),
    ]


def test_common_voice(tmp_path, caplog):
    table = "client_id\tpath\tsentence_id\tsentence\tage\nann\t{}.wav\t9\t\"It's one, two.\t\n"
    write(
        tmp_path,
        {"clips/a.wav": None, "train.tsv": table.format("a"), "test.tsv": table.format("b")},
    )
    corpus = speech.read_corpus(tmp_path)
    assert heard(corpus.train[0]) == ("a", "ann", ("It's", "one", "two"), 0, 2)
    assert [x.name for x in corpus.test] == ["b"] and not caplog.messages


def test_a_kaldi_folder_with_and_without_segments(tmp_path):
    folder = tmp_path / "data/train"
    write(tmp_path, {"audio/a b.wav": None, "data/train/wav.scp": "a  audio/a b.wav\n"})
    assert list(map(heard, speech.read_corpus(folder).train)) == [("a", "", None, 0, 2)]
    segments = "u a 0.25 1\nv a 1.5 -1\n"
    write(folder, {"segments": segments, "text": "v\nu one two\n", "utt2spk": "u ann\nv bo\n"})
    assert list(map(heard, speech.read_corpus(folder / "wav.scp").train)) == [
        ("u", "ann", ("one", "two"), 0.25, 1),
        ("v", "bo", (), 1.5, 2),
    ]


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_a_folder_for_each_speaker_with_a_transcript_beside_each_recording(tmp_path, packing):
    root = tmp_path / "corpus"
    write(root, dict.fromkeys(["ann/1.wav", "bo/1.WAV", "bo/2.flac"]))
    write(root, {"ann/1.lab": "\ufeffOne,\r\ntwo.", "ann/1.txt": "notes", "bo/1.txt": "3 4 5"})
    path = type(root)(shutil.make_archive(root, packing, root)) if packing else root
    assert [heard(x)[:3] for x in speech.read_corpus(path).train] == [
        ("ann/1", "ann", ("One", "two")),
        ("bo/1", "bo", ("3", "4", "5")),
        ("bo/2", "bo", None),
    ]


SCP = {"wav.scp": "a a.wav\n"}


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("m.csv", {"m.csv": "a.wav|one|ann"}, "line 1: 'a.wav.one.ann' is not the path"),
        ("m.csv", {"m.csv": "one,a.wav"}, "line 1: 'one' is not the path"),
        ("m.csv", {"m.csv": "path,text,sentence"}, "line 1: columns 2 and 3 could both"),
        ("m.csv", {"m.csv": "path,start,end\na.wav,0,1"}, "line 1: .*'start' would be ignored"),
        ("m.json", {"m.json": '\n[{"audio_filepath": "a.wav"}]'}, "line 2: .*one JSON object"),
        ("m.json", {"m.json": '{"text": "one"}'}, "line 1: audio_filepath"),
        ("m.json", {"m.json": '{"audio_filepath": "a.wav", "offset": "1"}'}, "line 1: offset"),
        ("", {"wav.scp": "a a.wav\nb sox b.wav -t wav - |"}, "line 2: .*Commands are never run"),
        ("", {"wav.scp": "a a.wav\na b.wav"}, "line 2: the id 'a' is there twice"),
        ("", SCP | {"text": "a one\nb two"}, "text, line 2: no recording"),
        ("", SCP | {"utt2spk": "a"}, "utt2spk, line 1: .*one speaker"),
        ("", SCP | {"segments": "u a 1 0.5"}, "segments, line 1: a segment is"),
        ("", SCP | {"segments": "u b 0 1"}, "segments, line 1: wav.scp has no recording 'b'"),
        ("", SCP | {"segments": "u a 0 1500"}, "segments, line 1 .*the file ends at 2 s"),
        ("", {"a.lab": "0 100 sil\n100 900 a"}, "a.lab, line 1: these are timed labels"),
        ("", {"a.flac": None}, "have one name"),
        ("", {"b.m4a": ""}, "b.m4a: convert it"),
        ("", {"a.phn": "0 1 a"}, "not TIMIT's"),
    ],
)
def test_a_malformed_corpus_is_refused_with_its_line(tmp_path, name, files, message):
    write(tmp_path, {"a.wav": None} | files)
    with pytest.raises(UserError, match=message):
        speech.read_corpus(tmp_path / name).train[0].content()


def test_links_are_followed_and_no_folder_is_read_twice(tmp_path):
    root = tmp_path / "corpus"
    write(tmp_path, {"corpus/ann/a": "a", "disk/bo/b": "b", "unrelated": "", "corpus/.git/x": ""})
    links = {"bo": "../disk/bo", "again": "ann", "ann/loop": "..", "up": "..", "c": "ann/a"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    found = {name: content() for name, content in archives.files(root).items()}
    assert found == {"ann/a": b"a", "bo/b": b"b", "c": b"a"}
    with tarfile.open(tmp_path / "packed.tar", "w") as tar:
        tar.add(root, "corpus")
    with pytest.raises(UserError, match="corpus/bo is a link to disk/bo, which was not packed"):
        archives.files(tmp_path / "packed.tar")
    shutil.rmtree(tmp_path / "disk")
    with pytest.raises(UserError, match="bo is a link to nothing"):
        archives.files(root)
    (root / "bo").unlink()
    assert (
        archives.files(type(root)(shutil.make_archive(root, "tar", tmp_path, "corpus")))[
            "corpus/c"
        ]()
        == b"a"
    )


@pytest.mark.parametrize("text", ["", " ...\n"])
def test_a_transcript_with_no_words_is_no_transcript(tmp_path, text):
    (tmp_path / "a.wav").touch()
    (tmp_path / "a.lab").write_text(text)
    assert speech.read_corpus(tmp_path).train[0].words is None
    assert speech.transcript_beside(tmp_path / "a.wav", "utf-8") is None
