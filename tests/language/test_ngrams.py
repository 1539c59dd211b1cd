"""N-gram models: their scores, their files and their estimation."""

import gzip
import itertools
import pickle
import tarfile
from collections import Counter

import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.errors import UserError

SMALL = """Any text, even \\data\\ in passing, may come first.
\\1-grams:

\\data\\
ngram 1=4
ngram 2=3

\\1-grams:
-99\t<s>\t-0.5
-1.0\t</s>
-0.25\ta\t-0.125
-0.75\tb\u00a0c

\\2-grams:
-0.5\t<s> a
-2.0\ta a
-0.25\ta </s>

\\end\\
"""


def text_of(seed, count=300, words=25):
    rng = np.random.default_rng(seed)
    return [[f"w{x}" for x in rng.zipf(1.5, rng.integers(7)) % words] for _ in range(count)]


def pruned_model(seed, order, closed):
    """Random n-grams. Unless they are `closed`, one's prefix or suffix may be missing."""
    rng = np.random.default_rng(seed)
    grams = {(x,): None for x in ("<s>", "</s>", "<unk>", "a", "b", "c")}
    for length in range(2, order + 1):
        inner = ["abc"] * (length - 2)
        for gram in itertools.product(["<s>", *"abc"], *inner, [*"abc", "</s>"]):
            if rng.random() < 0.6 and (not closed or {gram[:-1], gram[1:]} <= grams.keys()):
                grams[gram] = None
    backoff = lambda x: rng.choice([0, -0.5, 0.25]) * (len(x) < order)  # noqa: E731
    return {x: (-rng.integers(8, 99) / 32, backoff(x)) for x in grams}


def write(path, grams):
    counts = Counter(map(len, grams))
    lines = ["\\data\\", *(f"ngram {n}={count}" for n, count in counts.items())]
    for n in counts:
        lines += ["", f"\\{n}-grams:"]
        these = ((" ".join(x), *grams[x]) for x in grams if len(x) == n)
        lines += [f"{p}\t{x}" + (f"\t{b}" if b else "") for x, p, b in these]
    path.write_text("\n".join([*lines, "", "\\end\\", ""]))
    return path


def by_definition(grams, gram):
    if gram in grams:
        return grams[gram][0]
    return grams.get(gram[:-1], (0, 0))[1] + by_definition(grams, gram[1:])


@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_back_off_is_exact_even_where_pruning_left_holes(tmp_path, order):
    grams = pruned_model(order, order, closed=False)
    model = hj.read_arpa(write(tmp_path / "a.arpa", grams))
    hj.write_arpa(tmp_path / "again.arpa.gz", model)
    again = hj.read_arpa(tmp_path / "again.arpa.gz")
    for words in itertools.product("abcz", repeat=4):
        known = ("<s>", *(x.replace("z", "<unk>") for x in words), "</s>")
        expected = [by_definition(grams, known[:n]) for n in range(2, 7)]
        assert model.word_scores(words) == expected == again.word_scores(words)


def test_scores_match_kenlm(tmp_path):
    kenlm = pytest.importorskip("kenlm")
    hj.write_arpa(tmp_path / "ours.arpa", hj.kneser_ney(text_of(0), 4))
    others = [write(tmp_path / f"{n}.arpa", pruned_model(n, n, closed=True)) for n in (2, 3, 4)]
    sentences = [" ".join(x) for x in (*text_of(1, 99, 30), *itertools.product("abcz", repeat=4))]
    for path in tmp_path / "ours.arpa", *others:
        ours, theirs = hj.read_arpa(path), kenlm.Model(str(path))
        for sentence, ends in itertools.product(sentences, [(True, True), (False, False)]):
            assert ours.score(sentence, *ends) == pytest.approx(theirs.score(sentence, *ends))


def test_a_file_as_users_save_it(tmp_path):
    untidy = "\ufeff" + SMALL.replace("\t", "  ").replace("=", " =  ").replace("\n", " \r\n")
    (tmp_path / "a.lm.gz").write_bytes(gzip.compress(untidy.encode()))
    model = pickle.loads(pickle.dumps(hj.read_arpa(tmp_path / "a.lm.gz")))
    assert model.word_scores("a b\u00a0c zebra") == [-0.5, -0.875, -100, -1]
    assert model.perplexity(["a"]) == pytest.approx(10**0.375)
    assert hj.NGramModel.from_arrays(model.to_arrays()).score("a a") == -2.75


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n\\data\\", "\n", "line 19: expected .data., and found the end"),
        ("ngram 2=3", "ngram 3=3", "line 6: expected the count of 2-grams"),
        ("ngram 1=4", "ngram 1=four", "line 5: expected a count"),
        ("ngram 1=4", "ngram 1=99999999999", "line 14: 4 1-grams end here"),
        ("-1.0\t</s>", "-1.0\tz", "line 8: the 1-grams lack </s>"),
        ("-1.0\t</s>", "-1.0\ta", "line 11: this 1-gram is listed twice"),
        ("-2.0\ta a", "-2.0\t<s> a", "line 16: this 2-gram is listed twice"),
        ("-2.0\ta a", "-2.0\ta z", "line 16: the word 'z' is not among"),
        ("-2.0\ta a", "-2.0\ta", "line 16: a 2-gram is"),
        ("-2.0\ta a", "-2,0\ta a", "line 16: '-2,0' is not a number"),
        ("-2.0\ta a", "nan\ta a", "line 16: a log-probability"),
        ("-2.0\ta a", "0.5\ta a", "line 16: a log-probability"),
        ("-2.0\ta a", "-2.0\ta a\t-1", "line 16: .* back-off weight -1"),
        ("-0.125", "inf", "line 11: .* back-off weight inf"),
        ("\\2-grams:", "\\3-grams:", "line 14: expected .2-grams:"),
        ("\n\\end\\\n", "", "line 17: expected .end., and found the end"),
        ("\\end\\\n", "\\end\\\n\\data\\\n", "line 20: there is more"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(tmp_path, old, new, message):
    (tmp_path / "a.arpa").write_text(SMALL.replace(old, new), "utf-8")
    with pytest.raises(UserError, match=f"a.arpa, {message}"):
        hj.read_arpa(tmp_path / "a.arpa")


def test_an4s_own_model_knows_no_text(real_data, tmp_path):
    with tarfile.open(real_data / "an4" / "an4.tar.gz", "r|gz") as archive:
        member = next(x for x in archive if x.name.endswith("an4.lm"))
        (tmp_path / "an4.lm").write_bytes(archive.extractfile(member).read())
    model = hj.read_arpa(tmp_path / "an4.lm")
    assert model.word_scores("ONE RUBOUT ZEBRA") == pytest.approx([-2.0253] * 4)


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize(
    "text", [[""], ["yes"], ["yes"] * 50, ["<s> a b </s>", "a <unk>"], text_of(0)], ids=len
)
def test_any_text_gives_probabilities_that_sum_to_one(tmp_path, text, order):
    hj.write_arpa(tmp_path / "a.arpa", hj.kneser_ney(text, order, vocabulary=["unseen"]))
    model = hj.read_arpa(tmp_path / "a.arpa")
    for before in [], ["yes"], ["a", "b"], ["w1", "w1", "w2"], ["unseen"], ["zebra", "w1"]:
        each = [model.word_scores([*before, x], eos=False)[-1] for x in model.words if x != "<s>"]
        assert np.power(10, each).sum() == pytest.approx(1, abs=1e-5) and min(each) > -9


def test_kneser_ney_is_chen_and_goodmans():
    text = text_of(0, 900, 400)
    padded = [("<s>", *x, "</s>") for x in text]
    raw = Counter(x[i : i + n] for x in padded for n in (1, 2, 3) for i in range(len(x) - n + 1))
    followed = Counter(gram[1:] for gram in raw)
    counts = {x: raw[x] if len(x) == 3 or x[0] == "<s>" else followed[x] for x in raw}
    del counts["<s>",]

    def probability(gram):
        if not gram:
            return 1 / (1 + sum(len(x) == 1 for x in counts))
        seen = Counter(count for x, count in counts.items() if len(x) == len(gram))
        y = seen[1] / (seen[1] + 2 * seen[2])
        less = [0, *(k - (k + 1) * y * seen[k + 1] / seen[k] for k in (1, 2, 3))]
        rivals = [count for x, count in counts.items() if x[:-1] == gram[:-1]]
        count, freed = counts.get(gram, 0), sum(less[min(x, 3)] for x in rivals)
        lower = probability(gram[1:])
        return (count - less[min(count, 3)] + freed * lower) / sum(rivals) if rivals else lower

    model = hj.kneser_ney(text)
    for words in text_of(1, 8, 500):
        whole = ("<s>", *words, "</s>")
        expected = [probability(whole[max(n - 3, 0) : n]) for n in range(2, len(whole) + 1)]
        assert model.word_scores(words) == pytest.approx(np.log10(expected), abs=1e-5)


@pytest.mark.parametrize("text", [[], "one string", ["a </s> b"], [["two words"]]])
def test_what_is_not_a_text_is_refused(text):
    with pytest.raises(UserError):
        hj.kneser_ney(text)
