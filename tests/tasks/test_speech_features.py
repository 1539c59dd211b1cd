"""What a recogniser makes of audio and lexicons before any network sees them."""

import dataclasses
import io
import json

import numpy as np
import pytest
import soundfile

import hybrid_jax as hj
from hybrid_jax.data.speech import Utterance
from hybrid_jax.data.timed import Timed
from hybrid_jax.errors import UserError
from hybrid_jax.structures.state_graph import speech as graphs
from hybrid_jax.tasks.speech.data import SpeechData
from hybrid_jax.tasks.speech.features import Features
from hybrid_jax.tasks.speech.inventory import Inventory
from hybrid_jax.tasks.speech.recordings import recordings

RATE, WORD = 8000, 60  # a word lasts 60 frames


def word(seed):
    """Noise that swells and fades, by 40 dB."""
    loudness = 0.002 * 100 ** np.sin(np.linspace(0, np.pi, WORD * 80))
    return loudness * np.random.default_rng(seed).normal(size=len(loudness))


def recording(*parts, even_pauses=True, **settings):
    soundfile.write(file := io.BytesIO(), np.concatenate(parts), RATE, format="WAV")
    features = Features(bands=12, deltas=1, stack=1, **settings)
    utterance = Utterance("a", "a", file.getvalue, words=("a",))
    analyser = features.analyser([utterance], cached=False, even_pauses=even_pauses)
    return recordings([utterance], analyser)[0]()


def moments(one):
    inventory = Inventory.of([one.utterance], None)
    inventory.count([one])
    return inventory.mean, inventory.deviation


@pytest.mark.parametrize(
    "settings", [{}, {"subtract_mean": False}, {"subtract_mean": False, "coefficients": "mfcc"}]
)
@pytest.mark.parametrize("place", ["before", "between", "after"])
@pytest.mark.parametrize(("frames", "noise"), [(10, 0), (50, 0), (200, 0), (300, 1e-4)])
def test_zeros_and_long_pauses_leave_the_words_as_they_were(frames, noise, place, settings):
    parts, at = [word(0), word(1)], ["before", "between", "after"].index(place)
    plain = recording(*parts, **settings)
    parts.insert(at, noise * np.random.default_rng(2).normal(size=frames * 80))
    padded = recording(*parts, **settings)
    assert (padded.frames, padded.seconds) == (2 * WORD + frames, (2 * WORD + frames) / 100)
    blank = np.arange(frames) + at * WORD
    words, middles = np.delete(padded.features(), blank, 0), np.r_[5:55, 65:115]
    # The edges of a pause count in the mean, and move it by a part of a deviation.
    tolerance = (0.4 if noise else 0.15) * np.max(moments(plain)[1])
    np.testing.assert_allclose(words[middles], plain.features()[middles], atol=tolerance)
    np.testing.assert_allclose(moments(padded), moments(plain), atol=tolerance)
    if "coefficients" not in settings:  # the pause is about as quiet as the words' faint ends
        pause, faintest = (
            padded.features()[blank[frames // 2], 0, 0],
            plain.features()[:, 0, 0].min(0),
        )
        assert abs((pause - faintest).mean()) < np.max(moments(plain)[1])


def test_short_pauses_held_notes_and_mere_silence_keep_their_features():
    pause, note = 1e-3 * np.random.default_rng(0).normal(size=2400), np.sin(np.arange(RATE)) / 4
    for parts in [pause, word(0), pause], [note, word(0)], [np.zeros(RATE)]:
        new, old = (recording(*parts, even_pauses=x).features() for x in (True, False))
        np.testing.assert_array_equal(new, old)


def test_only_a_new_run_evens_its_pauses():
    old = recording(np.zeros(RATE), word(0), even_pauses=False)
    assert old.heard().all() and abs(old.features()[:, 0, 0].mean(0)).max() < 1e-4
    assert Inventory.of([old.utterance], None).even_pauses
    assert not Inventory(phones=[], lexicon={}, words=[]).even_pauses


@pytest.mark.parametrize("states", ["short", "ctc"])
@pytest.mark.parametrize("build", [graphs.transcript, graphs.word_loop])
def test_a_pronunciation_is_weighed_by_its_probability(build, states):
    def paths(*entries):  # one frame fits one phone, so each pronunciation is one path
        graph = build(graphs.Topology(3, states), [entries]).graph
        return np.exp(hj.log_partition(hj.StateGraph(np.zeros((1, 6), np.float32), graph)))

    rare, twice = graphs.Pronunciation([2], 0.25), graphs.Pronunciation([2], 0.1)
    assert paths([1], [2]) - paths([1], rare, twice) == pytest.approx(0.75, abs=1e-5)


def saying(text):
    return Utterance("a", "a", bytes, words=tuple(text.split()))


def test_a_lexicon_in_any_encoding_keeps_its_probabilities_in_the_run(tmp_path):
    (tmp_path / "m.tsv").write_text("a.wav\td\xe9j\xe0\nb.wav\tD\xc9J\xc0\n", "latin-1")
    (tmp_path / "l").write_text(";;; x\nD\xc9J\xc0  0.25 A\nD\xc9J\xc0(1)  1 B A\n", "latin-1")
    data = SpeechData(train=tmp_path / "m.tsv", lexicon=tmp_path / "l", encoding="latin-1")
    inventory = Inventory.of(data.corpus(tmp_path / "m.tsv").train, data.given_lexicon())
    stored = json.dumps(dataclasses.asdict(inventory))
    (entries,) = Inventory(**json.loads(stored)).transcript(saying("de\u0301ja\u0300"))
    assert [(x, x.probability) for x in entries] == [([2, 1], 1), ([1], 0.25)]


def test_letters_are_the_same_in_any_unicode_form():
    new = Inventory.of([saying("E\u0301te\u0301 - \xe9t\xe9")], None)
    assert (new.phones, new.words) == (["SIL", "t", "\xe9"], ["\xe9t\xe9"])
    assert new.transcript(saying("e\u0301t\xe9! -")) == [[[2, 1, 2]], [[0]]]
    old = Inventory(phones=["SIL", "'", "e", "\u0301"], lexicon={}, words=["e\u0301'"])
    assert old.transcript(saying("e\u0301' \xe9'")) == [[[2, 3, 1]]] * 2


def test_timed_phones_that_outlast_their_audio_are_refused():
    one = recording(word(0))
    late = one._replace(utterance=one.utterance._replace(phones=(Timed(0, 600, "a"),)))
    with pytest.raises(UserError, match=r"lasts 0\.6 seconds, but its phones end at 600"):
        Inventory.of([one.utterance], None).frame_phones(late, 0.01)
