"""Raw text is split as a corpus was, and every token keeps its place in the user's string."""

import itertools
import json
import random
import textwrap
import tracemalloc
import unicodedata
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybrid_jax.data.files import read_parts
from hybrid_jax.data.raw import boundaries
from hybrid_jax.data.raw.conventions import SPACE, Conventions, learn
from hybrid_jax.data.raw.splitter import LONGEST_SENTENCE, Splitter
from hybrid_jax.errors import UserError
from tests.corpora import AWKWARD

TREEBANK = [
    "Mr. Lee 's well-known firm -LRB- `` Foo Inc. '' -RRB- did n't pay 3,500 ... .",
    "J. Bo 's far-off U.S. firm -LRB- `` Bar '' -RRB- is n't at 1,000 .",
]
WEB = ["Ann 's e-mail is well - known , far - off , so - so and out - of - date ."]
TWEETS = ["@ann don't go #now !!! :) it's At http://a.b/c ."]
FRENCH = ["L' homme qu' il voit dort -il aujourd'hui ?"]


def splitter_for(lines, contractions=()):
    """With the conventions of some sentences, as a run folder gives them back."""
    learnt = learn([line.split() for line in lines] * 2, contractions)
    return Splitter(Conventions(**json.loads(json.dumps(asdict(learnt)))))


def split(splitter, text):
    return [" ".join(sentence.tokens) for sentence in splitter.sentences([text])]


@pytest.mark.parametrize(
    ("corpus", "text", "expected"),
    [
        (
            TREEBANK,
            'Mr. O\u2019Neil\u2019s ill-fated U.K. firm ("Baz Inc.") wasn\'t at 7,250.',
            "Mr. O'Neil 's ill-fated U.K. firm -LRB- `` Baz Inc. '' -RRB- was n't at 7,250 .",
        ),
        (WEB, "Bo's E-mail is ill-fated, too.", "Bo 's E-mail is ill - fated , too ."),
        (
            TWEETS,
            "@bo can't #stop!! :) (www.x.org/?a=B)",
            "@bo can't #stop !! :) ( www.x.org/?a=B )",
        ),
        (FRENCH, "Qu\u2019a l'ami aujourd'hui, dit-il?", "Qu' a l' ami aujourd'hui , dit -il ?"),
        (["So p < 0 . 05 in 3 . 1 ."], "About 2.5.", "About 2 . 5 ."),
        (["find sushi in oslo"], "Find SUSHI, pizza... in Oslo!", "find sushi pizza in oslo"),
        (["CALL ANN ."], "Call Bo.", "CALL BO ."),
        (["我 去 。"], "他在 Oslo。", "他 在 O s l o 。"),
        ([f"a b {SPACE} c ."], "e\u0301f \t g.", f"e\u0301 f {SPACE} g ."),
        (["ภาษา ไทย ."], "ภาษาไทยง่าย", "ภาษา ไทย ง่าย"),
    ],
)
def test_words_are_cut_and_spelled_as_in_the_corpus(corpus, text, expected):
    assert split(splitter_for(corpus), text) == [expected]


def test_a_contraction_is_its_words_unless_it_is_more_often_one():
    seen = [("du", ["de", "le"]), ("des", ["de", "les"]), ("cannot", ["can", "not"])]
    (found,) = splitter_for(["Il a des de le ."], seen).sentences(["Du des Cannot"])
    assert found.tokens == ["De", "le", "des", "Can", "not"]
    assert (found.starts, found.ends) == ([0, 0, 3, 7, 10], [2, 2, 6, 10, 13])


def test_sentences_end_at_stops_and_lines_but_not_at_abbreviations():
    text = "Dr. J. Lee saw Foo Inc. Bo left. Why?\r\n\r\nA title\r\nAnn\n他来。她走。"
    found = [(x.line, x.text) for x in splitter_for(TREEBANK).sentences([text])]
    assert found == [
        (1, "Dr. J. Lee saw Foo Inc. Bo left."),
        (1, "Why?"),
        (3, "A title"),
        (4, "Ann"),
        (5, "他来。"),
        (5, "她走。"),
    ]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_the_line_breaks_of_a_wrapped_paragraph_are_spaces(end):
    splitter, text = splitter_for(WEB), "Ann Lee met Bo Berg in New York on a fine day. " * 9
    wrapped = f"A title\n\n{textwrap.fill(text, 60)}\n".replace("\n", end)
    assert split(splitter, wrapped) == ["A title", *split(splitter, text)]
    messages = ["so Ann Lee met Bo Berg in New York on a fine day", "who did", "Ann did", "I see"]
    assert split(splitter, end.join(messages)) == messages


def test_a_sentence_with_no_end_is_cut_at_its_marks():
    found = list(splitter_for(WEB).sentences(["ann met bo in oslo, and left. " * 200]))
    assert sum(len(x.tokens) for x in found) == 200 * 9
    assert all(len(x.tokens) <= LONGEST_SENTENCE and x.text.endswith("left.") for x in found)


SPLITTERS = [
    Splitter(Conventions()),
    Splitter(Conventions(characters=True)),
    *map(splitter_for, (WEB, TWEETS, FRENCH)),
]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(AWKWARD) | st.characters(), max_size=30), st.integers(8, 200))
def test_tokens_tile_any_text_and_part_no_character_from_its_marks(parts, passage):
    text = "".join(parts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(boundaries, "PASSAGE", passage)
        for splitter in SPLITTERS:
            found = list(splitter.sentences([text]))
            assert found == list(splitter.sentences(text))  # delivered a character at a time
            assert all(text.startswith(x.text, x.start) for x in found)
            places = [
                (x.start + a, x.start + b)
                for x in found
                for a, b in zip(x.starts, x.ends, strict=True)
            ]
            edges = [0, *itertools.chain(*places), len(text)]
            assert edges == sorted(edges) and all(a < b for a, b in places)
            left_out = "".join(text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
            assert all(unicodedata.category(x)[0] in "ZC" for x in left_out)
            assert not any(x.isspace() for a, b in places for x in text[a:b])
            for a, _ in places if passage > len(text) else ():
                assert not (a and text[a - 1].isalpha() and unicodedata.combining(text[a]))


@pytest.mark.parametrize("gap", [" ", "\n", "\u3002"])
def test_a_stream_is_split_in_flat_memory(gap, monkeypatch):
    monkeypatch.setattr(boundaries, "PASSAGE", 1000)
    splitter, rng = Splitter(Conventions()), random.Random(0)

    def peak(words):
        tracemalloc.start()
        stream = (rng.choice(["ann", "met", "bo"]) + gap for _ in range(words))
        assert sum(len(x.tokens) for x in splitter.sentences(stream)) >= words
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(1000) * 1.5 > peak(6000)


def test_a_file_keeps_its_line_ends_and_names_the_line_that_is_not_text(tmp_path):
    path = tmp_path / "a.txt"
    path.write_bytes("\ufeffa\r\nb\ufeff".encode())
    assert "".join(read_parts(path)) == "a\r\nb\ufeff"
    path.write_bytes(b"a\n" * 40_000 + b"\xff")
    with pytest.raises(UserError, match=r"a\.txt, line 40001: not utf-8"):
        list(read_parts(path))
