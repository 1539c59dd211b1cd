"""Files as users have them: each is read rightly, or refused with the key that settles it."""

import json
import unicodedata
from functools import partial

import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax import schemes
from hybrid_jax.errors import UserError
from hybrid_jax.spellings import Spelling
from hybrid_jax.tasks.batching import Sizes, pack
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.columns import Columns
from hybrid_jax.tasks.tagging.formats.reading import TextData
from hybrid_jax.tasks.tagging.inputs.arrays import Features, Scaler
from hybrid_jax.tasks.tagging.inputs.sparse import Sparse, SparseInputs
from hybrid_jax.tasks.tagging.inputs.words import Embedding, Vocabulary
from hybrid_jax.tasks.tagging.labels import Labels, find_scheme
from tests.corpora import command, sentences, write

DATA = sentences(30)
BIOES = partial(hj.TagSet.for_spans, scheme="bioes")
decomposed = partial(unicodedata.normalize, "NFD")


def laid_out(line, data=DATA):
    """A file in which each token is `line`, filled in."""
    tokens = (
        [line.format(word=w, tag=t, i=i, s=s) for i, (w, t) in enumerate(zip(*x, strict=True), 11)]
        for s, x in enumerate(data)
    )
    return "".join("\n".join(lines) + "\n\n" for lines in tokens)


def conllu(*tokens):
    """A sentence from each word's FORM, UPOS, FEATS and MISC."""
    line = "{}\t{}\t_\t{}\t_\t{}\t0\tdep\t_\t{}\n"
    return "".join(line.format(i, *token.split()) for i, token in enumerate(tokens, 1)) + "\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="data.txt"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


@pytest.fixture
def read(saved):
    def examples(text, unknown=(None,), **keys):
        data, path = TextData(**keys), saved(text)
        blocks = data.blocks(path, [data.label_column or "labels"])
        found = data.examples(
            path, blocks, lambda block: data.labels(block, data.label_column, unknown)
        )
        return [([token[0] for token in x.inputs], x.labels) for x in found]

    return examples


def examples_of(*rows):
    return [Example([("w",)] * len(row), list(row)) for row in rows]


def labels_of(*rows, span_tags=BIOES):
    examples = examples_of(*rows)
    return Labels.of(examples, find_scheme(examples, "auto"), span_tags)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (laid_out("{tag}\t{word}"), "holds span tags.*data.word_column"),
        (laid_out("{tag[0]}x\t{word}"), "distinct values.*data.word_column"),
        (laid_out("{i}\t{word}\t{tag}"), "numbers the tokens.*data.word_column"),
        (laid_out("{s}-{i}\t{word}\t{tag}"), "numbers the tokens"),
        (laid_out("doc{s} {word} {tag}"), "the same all through"),
        (laid_out("s{s}t{i} {word} {tag}"), "ever recurs"),
        (laid_out("{word} {tag} -"), "column 1 holds span tags.*data.label_column"),
        (laid_out("{word},{tag}"), "data.format=csv"),
        ("Wort Etikett\n" + laid_out("{word} {tag[0]}x"), "is a header.*data.header=none"),
        ("text,labels\nAnn met Bo,N V N\nBo met Ann,N V N\n", "whole phrases"),
    ],
    ids=lambda value: value[:14],
)
def test_columns_that_are_not_what_they_would_be_taken_for(read, text, message):
    with pytest.raises(UserError, match=rf"data\.txt, line \d: .*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("word tag\n" + laid_out("{word} {tag}"), {}),
        ("Label\tToken\n\n" + laid_out("{tag}\t{word}"), {}),
        ("Wort Etikett\n" + laid_out("{word} {tag}"), {"word_column": "Wort"}),
        (decomposed("Tvář Třída\n") + laid_out("{word} {tag}"), {"word_column": "tvář"}),
        ("Tag;POS;Word\n" + laid_out("{tag};N;{word}"), {}),
        ("Sentence #,Word,POS,Tag\n" + laid_out("{s},{word},N,{tag}").replace("\n\n", "\n"), {}),
        (
            laid_out("{word};{s};{tag}").replace("\n\n", "\n"),
            {"format": "csv", "sentence_column": 1},
        ),
        (laid_out("{tag} {word}"), {"word_column": 1, "label_column": 0}),
        ("# global.columns = ID FORM NE\n3-4\tx\t_\n" + laid_out("{i}\t{word}\t{tag}"), {}),
    ],
    ids=lambda value: str(value)[:14],
)
def test_columns_are_found_by_a_header_or_by_keys(read, text, keys):
    assert read(text, **keys) == DATA


def test_a_header_that_leaves_a_doubt_and_a_token_that_looks_like_one(read):
    with pytest.raises(UserError, match=r"data\.label_column\. Choose from: word, tag, ner"):
        read("word tag ner\nAnn NN B-X\n")
    assert read("word tag\nAnn name\n", header="none") == [(["word", "Ann"], ["tag", "name"])]


def test_a_file_is_described(saved):
    path = saved("Sentence #,Word,POS,Tag\n1,Ann,N,B-X\n")
    assert TextData(feature_columns=["pos"]).describe(path, [None]) == (
        f"{path} is read as CSV with a header: the word is 'Word', the features are 'POS', "
        "and the label is 'Tag'."
    )
    described = TextData().describe(saved(conllu("a X _ _")), [None])
    assert described.endswith("CoNLL-U: the word is FORM, and the label is UPOS.")
    assert (
        TextData()
        .describe(saved("a N O\n"), [None])
        .endswith("column 0, and the label is column 2.")
    )


def test_an_underscore_is_not_given_except_in_feats(read):
    text = conllu("Ann NAME Case=Nom NER=B-X", "met _ _ SpaceAfter=No")

    def labels(column, text=text, **keys):
        return read(text, label_column=column, **keys)[0][1]

    assert labels(None) == ["NAME", None]
    assert labels("feats") == labels("feats", unknown=("?", "_")) == ["Case=Nom", "_"]
    assert labels("feats.Case") == ["Nom", "_"]
    assert labels("misc.NER") == ["B-X", "O"]
    assert labels("misc.NER", text + conllu("in X _ NER=O")) == ["B-X", None]
    with pytest.raises(UserError, match=r"no word has the entry misc\.ner"):
        labels("misc.ner")


def test_integer_labels_are_given_names(read):
    text = json.dumps({"tokens": ["a", "b", "c"], "labels": [1, 0, -100]})
    for names in ["O", "B-X"], {"1": "B-X", "0": "O"}:
        assert read(text, label_names=names)[0][1] == ["B-X", "O", None]
    with pytest.raises(UserError, match=r"line 1: data\.label_names has no name for '1'"):
        read(text, label_names=["O"])


@pytest.mark.parametrize("row", ["EEEBBBBBBEEE", "BIOIIOBB", ["L-turn", "U-turn", "L-turn"]])
def test_labels_that_only_look_like_tags_are_refused(row):
    with pytest.raises(UserError, match=r"look like span tags.*data\.scheme=none"):
        labels_of(row)
    assert find_scheme(examples_of(row), "none") is None


@pytest.mark.parametrize(
    "spelling",
    [
        Spelling("_"),
        Spelling(lower_case=True, outside="o"),
        Spelling("-", True),
        Spelling(quote='"'),
    ],
)
def test_tags_are_answered_and_named_in_the_users_spelling(spelling):
    standard = ["B-PER", "I-PER", "O", "B-LOC"]
    row = list(map(spelling.write, standard))
    labels = Labels.from_json(json.loads(json.dumps(labels_of(row).to_json())))
    assert labels.tags == labels_of(standard).tags and set(row) < set(labels.names)
    numbers = labels.encode(*examples_of(row))
    assert labels.decode(numbers) == row == labels.as_trained(examples_of(standard))[0].labels
    assert labels.allowed(*examples_of([None, *row[1:]]))[range(4), numbers].all()
    assert labels.cost_matrix({row[2]: {row[3]: 7}}, "costs")[numbers[2], numbers[3]] == 7
    with pytest.raises(UserError, match="'I_X' is not a span tag"):
        labels_of([*standard, "I_X"])


def test_gold_labels_that_share_nothing_with_training_are_refused():
    spans, plain = labels_of(["B-PER", "O"]), labels_of(["NOUN", "VÉRB"])
    for labels, row in (spans, ["B-PERSON", "O"]), (plain, ["NN", "VB"]):
        with pytest.raises(UserError, match=f"'{row[0]}' is not.*the dev data shares no"):
            labels.scheme_of(examples_of(row), "dev")
    assert spans.scheme_of(examples_of(["O"]), "dev") == "iob2"
    gold = examples_of([decomposed("VÉRB")])
    assert plain.scheme_of(gold, "dev") is None and plain.as_trained(gold)[0].labels == ["VÉRB"]


def test_the_limit_counts_the_models_labels():
    with pytest.raises(UserError, match=r"2,000 types of span.*8,001 labels"):
        labels_of([*(f"B-{i}" for i in range(2000)), "O"])


def inputs_of(inputs, *sequences):
    examples, sizes = list(map(Example, sequences)), Sizes(slack=1.1, coarseness=8)
    (batch,) = pack([len(x.inputs) for x in examples], 16, 1, sizes)
    return inputs.encode(examples, [batch], sizes)(batch), batch.items >= 0


@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize("trained_on", ["NFC", "NFD"])
def test_accents_are_one_however_encoded_but_not_for_an_older_run(saved, kind, trained_on):
    word = unicodedata.normalize(trained_on, "São")
    train = [Example([(word, word), ("x", "x")] * 2, ["A", "B"] * 2)]
    if kind == "dense":
        config = Embedding(vectors={"path": saved(f"{word} 1 2\n")})
        inputs = Vocabulary.fit(config, train)
    else:
        config = Sparse(templates=["word[0]", "suffix2[0]", "feature0[0]"])
        inputs = SparseInputs.fit(config, train, Columns([labels_of("AB")]))

    def seen(inputs, word):
        return repr(inputs_of(inputs, [(word, word)])[0])

    assert seen(inputs, "São") == seen(inputs, decomposed("São")) != seen(inputs, "Sío")
    older = type(inputs)(config, {k: x for k, x in inputs.stored.items() if k != "normal_form"})
    assert seen(older, "São") != seen(older, decomposed("São"))


def test_timestamps_are_centred_before_they_are_cast():
    features = np.stack([1.7e9 + np.arange(6.0), np.full(6, 0.1)], 1)
    scaler = Scaler.fit(Features(), [Example(features)])
    seen, kept = inputs_of(scaler, features)
    expected = np.stack([(np.arange(6) - 2.5) / np.arange(6).std(), np.zeros(6)], 1)
    np.testing.assert_allclose(seen[kept], expected, atol=1e-6)
    assert seen.dtype == np.float32


@pytest.mark.parametrize(
    "text", ["Ann Bo met Oslo\n", "Ann met Bo\nCy met Di\n", "Ann met Bo\nin Oslo\n"]
)
def test_plain_text_is_not_taken_for_columns(run, saved, text):
    with pytest.raises(UserError, match=r"line \d: .*--format text"):
        command("predict", run, saved(text))


@pytest.mark.slow
def test_a_table_in_another_encoding_and_spelling_is_predicted_and_scored(run, saved):
    data = [(words, [tag.replace("-", "_") for tag in tags]) for words, tags in DATA]
    table = "id,Word,Tag\n" + decomposed(laid_out("{i},{word},{tag}", data))
    written = command("predict", run, saved(table))
    rows = [line.rpartition(",") for line in written.splitlines()]
    assert [row[0] for row in rows] == table.splitlines()
    expected = ["predicted", *(tag for _, tags in DATA for tag in tags)]
    assert [row[2] for row in rows if row[2]] == expected
    for options in (), ("--probabilities", "--top-k", 2):
        output = saved(command("predict", run, saved(table), *options), "out.txt")
        assert set(json.loads(command("score", output, "--json")).values()) == {100}
    assert set(hj.load(run).evaluate(saved(table))["decoders"]["viterbi"].values()) == {100}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (conllu("a X _ _"), "CoNLL-U"),
        ("a O O 0.9 _\nb B-X B-X 1.0 1e-05\n", "probabilities"),
        ("a N N 0.9\n", "probabilities"),
        ("# top_k_probabilities = 0.9\na O B-X B-X\n", "--top-k"),
        ("a ? O\nb B-X B-X\n", "not known"),
        ("O O\nAnn B-X\nmet O\n", "only the second holds span tags"),
        (". .\nAnn NNP\nmet VBD\n", "never in the first"),
        ("met (V*) (V*)\n", "semantic roles"),
        ('{"tokens": ["a"], "labels": ["O"]}\n', "--jsonl"),
    ],
)
def test_score_refuses_what_is_not_gold_and_predicted(saved, text, message):
    with pytest.raises(UserError, match=rf"line \d: .*{message}.*--gold and --predicted"):
        command("score", saved(text))


def test_score_on_named_columns_json_lines_and_plain_letters(saved):
    def scores(text, *options):
        return list(json.loads(command("score", saved(text), "--json", *options)).values())[::3]

    assert scores("a b-x b-x 0.9\nb o b-x 0.6\n", "--gold", 1, "--predicted", -2) == [50, 200 / 3]
    record = {"labels": ["B-X", "O"], "predicted": {"labels": ["B-X", "B-X"]}}
    assert scores(json.dumps(record)) == [50, 200 / 3]
    assert scores("".join(f"a {x} {x}\n" for x in "EEEBBBBBBEEE")) == [100, 0]


@pytest.mark.slow
@pytest.mark.parametrize("head", ["crf", "segment"])
def test_no_decoder_gives_o_where_the_files_have_none(recipe, tmp_path, head):
    rng = np.random.default_rng(0)
    words = [rng.choice(["s", "be", "bme"], 3) for _ in range(60)]
    data = [(rng.choice(["x", "y"], len(tags)), list(tags)) for tags in map("".join, words)]
    small = (
        "encoder.kind=window",
        "embedding.characters=null",
        "train.epochs=1",
        f"head.kind={head}",
    )
    files = f"data.train={write(tmp_path / 'train.txt', data, None)}", "data.test=null"
    command(*recipe, *small, *files, "--out", tmp_path / "run")
    model = hj.load(tmp_path / "run")
    for decoder in "hamming", "spans":
        predicted = model.predict([list(x) for x, _ in data], decoder=decoder)
        assert {tag for row in predicted for tag in row} <= set("bmes")
        assert schemes.count_violations(predicted, "bmes") == 0
