import itertools
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities

import hybrid_jax as hj
from hybrid_jax import schemes
from hybrid_jax.schemes import Scheme, TagSet
from hybrid_jax.spellings import Spelling, marks_spans, spelling_of

ALL_SCHEMES = get_args(Scheme)
any_tags = st.lists(st.sampled_from(["O", *(f"{p}-{t}" for p in "BIES" for t in ("X", "Y-z"))]))
SENTENCE = ["B-X", "I-X", "I-X", "B-X", "O", "B-Y", "B-X", "I-X"]


@given(any_tags)
def test_spans_are_those_of_seqeval(tags):
    assert [(kind, start, end - 1) for start, end, kind in schemes.spans_of(tags)] == get_entities(
        tags
    )


@given(any_tags, st.sampled_from(ALL_SCHEMES))
def test_conversion_keeps_the_spans_and_obeys_the_scheme(tags, scheme):
    converted = schemes.convert(tags, scheme)
    assert schemes.spans_of(converted) == schemes.spans_of(tags)
    assert schemes.count_violations([converted], scheme) == 0


def test_iob1_writes_b_only_between_touching_spans():
    assert " ".join(schemes.convert(SENTENCE, "iob1")) == "I-X I-X I-X B-X O I-Y I-X I-X"


@pytest.mark.parametrize("scheme", ALL_SCHEMES)
def test_a_scheme_is_recognised_despite_a_few_mistakes(scheme):
    assert (
        schemes.recognise([schemes.convert(SENTENCE, scheme)] * 5 + [["O", "I-X", "B-Y"]]) == scheme
    )


@given(any_tags.filter(len), st.sampled_from(ALL_SCHEMES))
def test_the_tables_allow_exactly_the_well_formed_sequences(tags, scheme):
    tagset = TagSet.for_spans(["X", "Y-z"], scheme)
    for candidate in tags, schemes.convert(tags, scheme):
        y = [tagset.index.get(tag, 0) for tag in candidate]
        allowed = (
            tagset.allowed_start[y[0]]
            & tagset.allowed_end[y[-1]]
            & tagset.allowed_pairs[y[:-1], y[1:]].all()
        )
        assert allowed == (schemes.count_violations([[tagset.labels[k] for k in y]], scheme) == 0)


@given(any_tags, st.sampled_from(ALL_SCHEMES), st.sampled_from(["iob2", "bioes"]), st.randoms())
def test_hiding_tags_never_rules_out_the_truth(tags, scheme, inner, random):
    tagset = TagSet.for_spans(["X", "Y-z"], inner)
    truth = [tagset.index[tag] for tag in schemes.convert(tags, inner)]
    given_tags = schemes.convert(tags, scheme)
    assert tagset.compatible(given_tags, scheme).sum() == len(tags)
    hidden = [tag if random.random() < 0.6 else None for tag in given_tags]
    assert tagset.compatible(hidden, scheme)[np.arange(len(tags)), truth].all()


def test_a_tag_beside_an_unknown_one_leaves_open_only_what_it_must():
    tagset = TagSet.for_spans(["X"], "bioes")
    allowed = tagset.compatible(["B-X", None, "I-X", "O"], "iob2")
    names = [{tagset.labels[k] for k in np.flatnonzero(row)} for row in allowed]
    assert names == [{"B-X", "S-X"}, set(tagset.labels), {"E-X"}, {"O"}]


@pytest.mark.parametrize(
    ("labels", "spans"),
    [
        ("O B-X I-X", True),
        ("B I O", True),
        ("B M E S", True),
        ("O I-X 0", True),
        ("o b-x i-x", True),
        ("X_B X_I Y_B", True),
        ("N_M N_F V_M V_F", False),
        ("class_A class_B", False),
        ("NOUN VERB", False),
        ("O S L M E U N V", False),
        ("O", False),
        ("S M L", False),
        ("NN -LRB- I-X VB JJ", False),
    ],
)
def test_which_labels_mark_spans(labels, spans):
    assert marks_spans(labels.split()) == spans


any_spelling = st.builds(
    Spelling,
    st.sampled_from("-_"),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["", '"']),
    st.sampled_from(["O", "o", '"O"']),
)


@given(any_tags, st.sampled_from(ALL_SCHEMES), any_spelling)
def test_every_spelling_marks_the_same_spans(tags, scheme, spelling):
    tags = schemes.convert([*SENTENCE, "O", *tags], scheme)
    written = list(map(spelling.write, tags))
    assert marks_spans(written) and spelling_of(set(written)) == spelling
    assert schemes.spans_of(written) == schemes.spans_of(tags)
    assert schemes.recognise([written]) == scheme
    assert schemes.count_violations([written], scheme) == 0


@given(st.sampled_from(ALL_SCHEMES), any_spelling, st.randoms())
def test_a_models_labels_keep_their_order_and_show_their_scheme(scheme, spelling, random):
    standard = list(TagSet.for_spans(["X", "Y"], scheme).labels)
    if scheme == "iob1":
        standard.remove("B-Y")
    random.shuffle(standard)
    labels = list(map(spelling.write, standard))
    tags = TagSet.from_labels(dict(reversed(list(enumerate(labels)))))
    assert (list(tags.labels), tags.scheme) == (labels, scheme)
    np.testing.assert_array_equal(tags.allowed_pairs, TagSet(standard, scheme).allowed_pairs)


def test_labels_from_a_dict():
    for labels in {1: "B-X", 0: "O"}, {"1": "B-X", "0": "O"}, {"B-X": 1, "O": 0}:
        assert TagSet(labels, "iob2") == TagSet.from_labels(labels) == TagSet(["O", "B-X"], "iob2")
    assert TagSet.from_labels(["NOUN", "VERB"]).scheme is None
    with pytest.raises(ValueError, match="numbered from 0 to 1"):
        TagSet({1: "O", 2: "B-X"})
    with pytest.raises(ValueError, match="'PAD' is not a span tag"):
        TagSet.from_labels(["PAD", "O", "B-X", "I-X"])


@pytest.mark.parametrize(
    ("labels", "scheme"),
    [("x_i O x_b y_i", "iob1"), ("E-X O I-X E-Y", "ioe2"), ("S E M B", "bmes")],
)
def test_span_decoding_of_a_classifiers_logits_is_exact(labels, scheme):
    """With no O, as in the last case, only a whole segmentation is an answer."""
    tags = TagSet.from_labels(labels.split())
    logits, mask = np.random.default_rng(0).normal(size=(12, 5, 4)), np.array([1, 1, 0, 1, 1])
    chain = tags.chain(logits, mask=mask)
    decoded = np.asarray(hj.mbr.spans(chain, tags, false_cost=2.0))[:, mask > 0]
    spelled = {y: [tags.labels[k] for k in y] for y in itertools.product(range(4), repeat=4)}
    allowed = [y for y in spelled if not schemes.count_violations([spelled[y]], scheme)]
    sets = [set(schemes.spans_of(spelled[y])) for y in allowed]
    costs = np.array([[2 * len(a - b) + len(b - a) for b in sets] for a in sets])
    for scores, found in zip(logits[:, mask > 0], decoded, strict=True):
        weights = np.exp(scores[np.arange(4), allowed].sum(1))
        risks = costs @ weights / weights.sum()
        assert risks[allowed.index(tuple(found))] == pytest.approx(risks.min(), abs=1e-4)
