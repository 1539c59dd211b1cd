import csv
import gzip
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybrid_jax.data.blocks import MAX_TOKENS
from hybrid_jax.data.columns import read_blocks
from hybrid_jax.data.scored import read_scored
from hybrid_jax.errors import UserError

CLEAN = "# id = 1\n# SYM O\ncafé NN B-X\n\n#tag NN I-X\n"
ROWS = [[["#", "SYM", "O"], ["café", "NN", "B-X"]], [["#tag", "NN", "I-X"]]]
CONLLU = (
    "# newdoc\n1-2\tcan't\t_\t_\t_\t_\t_\t_\t_\t_\n1\tca\tcan\tAUX\tMD\t_\t0\troot\t_\t_\n"
    "2\tn t\tnot\tPART\tRB\t_\t1\tneg\t_\tA=b\n2.1\tx\t_\t_\t_\t_\t_\t_\t_\t_\n\n"
)


def rows(path, **options):
    return [block.rows for block in read_blocks(path, **options) if block.rows]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", " \n"),
        CLEAN.replace("\n\n", "\n \t\n\n\n"),
        CLEAN.rstrip(),
        CLEAN.replace(" NN ", "\tNN\t"),
        CLEAN.replace(" NN ", "   NN  "),
        "-DOCSTART- -X- -X- O\n\n" + CLEAN,
    ],
)
def test_files_as_people_save_them(saved, text):
    assert rows(saved(text)) == ROWS
    assert [line for block in read_blocks(saved(text)) for line in block.lines] == text.lstrip(
        "\ufeff"
    ).splitlines()


def test_gzip_and_named_encodings(saved):
    assert rows(saved(gzip.compress(CLEAN.encode()), "data.txt.gz")) == ROWS
    assert rows(saved(CLEAN.encode("utf-16")), encoding="utf-16") == ROWS


def test_an_empty_cell_keeps_its_place_and_cannot_be_read(saved):
    (block,) = read_blocks(saved("a\t\tX\nb\tf\t\tY\n"))
    assert block.column(-1) == ["X", "Y"]
    with pytest.raises(UserError, match=r"line 1: column 1 .* is empty"):
        block.column(1)


def test_spaces_inside_words(saved):
    assert rows(saved("New York\tB-X\n10\xa0000 O\n")) == [
        [["New York", "B-X"], ["10\xa0000", "O"]]
    ]


@pytest.mark.parametrize("name", ["data.conllu", "data.txt"])
def test_conllu_is_read_and_written_back_whole(saved, name):
    (block,) = read_blocks(saved(CONLLU, name))
    assert block.column("form") == ["ca", "n t"] and block.column("XPOS") == ["MD", "RB"]
    expected = CONLLU.replace("AUX", "A").replace("PART", "B").replace("A=b", "A=b|P=1")
    assert block.with_fields({"upos": ["A", "B"]}, ["", "P=1"]) == expected.splitlines()


def test_appended_columns_use_the_lines_own_separator(saved):
    (block,) = read_blocks(saved("a b\nc\td \n"))
    assert block.with_columns([["X", "Y"]]) == ["a b X", "c\td\tY"]
    assert block.with_columns([["X x", "Y"]]) == ["a\tb\tX x", "c\td\tY"]


def test_scoring_a_column_that_was_appended_with_a_space(saved):
    assert read_scored(saved("a\tB-X O\nb\tO O\n")) == ([["B-X", "O"]], [["O", "O"]])
    assert read_scored(saved("a\tNN\tB-X O\n")) == ([["B-X"]], [["O"]])
    assert read_scored(saved("not good\tnot good\nok\tno\n")) == (
        [["not good", "ok"]],
        [["not good", "no"]],
    )


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("a X O\nb O\n", "d.txt", r"d\.txt, line 2: 2 columns where line 1 has 3"),
        ("a O\nb\xe9 O\n".encode("latin-1"), "d.txt", r"d\.txt, line 2: not utf-8"),
        ("a O\n".encode("utf-16"), "d.txt", r"d\.txt, line 1: not utf-8"),
        (gzip.compress(b"a O\n" * 99)[:-9], "d.gz", r"Cannot read .*d\.gz"),
        ("1\ta\tb\n", "d.conllu", "line 1: 3 columns where CoNLL-U has 10"),
        ("a O\n" * (MAX_TOKENS + 1), "d.txt", "line 1: a sentence of over"),
        ("a O\n" + "b" * 10_001 + " O\n", "d.txt", "line 2: a field of over"),
    ],
    ids=["ragged", "latin-1", "utf-16", "cut", "conllu", "sentence", "word"],
)
def test_bad_files_are_named(saved, content, name, message):
    with pytest.raises(UserError, match=message):
        rows(saved(content, name))


_WORDS = st.text("ab#=-é字\u00a0{", min_size=1, max_size=4)


@given(
    st.lists(st.lists(st.tuples(_WORDS, st.sampled_from(["O", "B-X"])), min_size=1), min_size=1),
    st.sampled_from([" ", "\t", "  "]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", " \t", "-DOCSTART- O"]),
    st.sampled_from(["", "\ufeff"]),
)
def test_any_sentences_are_read_back(tmp_path_factory, sentences, gap, end, separator, mark):
    path = tmp_path_factory.getbasetemp() / "any"
    blocks = (end.join(gap.join(token) for token in sentence) for sentence in sentences)
    records = (
        dict(zip(("tokens", "labels"), zip(*x, strict=True), strict=True)) for x in sentences
    )
    for text in f"{end}{separator}{end}".join(blocks), end.join(map(json.dumps, records)):
        path.write_bytes((mark + text).encode())
        assert [list(map(tuple, x.rows)) for x in read_blocks(path) if x.rows] == sentences


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"tokens": ["a"], "labels": []}', "line 2: 0 labels for 1 tokens"),
        ('{"tokens": ["a"]', "line 2: not JSON"),
        ('{"tokens": "a b", "labels": []}', "line 2: tokens is not a list"),
        ('{"token": []}', "line 2: no key 'tokens'. Did you mean 'token'"),
        ('{"tokens": ["\\ud83d"], "labels": [1]}', "line 2: .*surrogates"),
        ('["a"]', "line 2: not an object"),
    ],
)
def test_bad_json_lines_are_named(tmp_path, line, message):
    (tmp_path / "x.jsonl").write_text(f'{{"tokens": ["a"], "labels": [1]}}\n{line}\n')
    with pytest.raises(UserError, match=message):
        list(read_blocks(tmp_path / "x.jsonl"))


@pytest.mark.parametrize(
    "comment",
    [
        "#\thttp://de.wikipedia.org/wiki/Oslo\t[2009-10-17]",
        "# id 5239d808-f300\tdomain=en",
        "# id 5239d808-f300",
        "# newpar",
        "# newdoc",
    ],
)
@pytest.mark.parametrize("token", ["Oslo B-X", "Oslo _ _ B-X"])
def test_the_comments_of_other_corpora(saved, comment, token):
    word = token.replace("Oslo", "#")
    text = f"{comment}\n{token}\n\n{comment}\n{word}\n{token}\n"
    assert rows(saved(text)) == [[token.split()], [word.split(), token.split()]]


def test_notes_above_a_table(saved):
    for table in "a\tN\tO\n", "Word,POS,Tag\na,N,O\n":
        assert rows(saved(f"# Exported: today\n{table}")) == [[["a", "N", "O"]]]


def test_only_the_first_character_of_a_file_is_a_byte_order_mark(saved):
    assert rows(saved("\ufeffa\n\ufeff\nb\n")) == [[["a"], ["\ufeff"], ["b"]]]


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", stdin := io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert rows(Path("-")) == ROWS and not stdin.closed


def test_conllu_plus_is_read_by_its_names(saved):
    text = "# global.columns = FORM ID NE\ncan't\t1-2\t_\nca\t1\tO\n#\t2\tB-X\n"
    (block,) = read_blocks(saved(text))
    assert (block.column("form"), block.column("NE")) == (["ca", "#"], ["O", "B-X"])
    assert block.with_fields({"ne": ["O", "O"]}) == text.replace("B-X", "O").splitlines()


def test_one_entry_of_misc_or_feats_is_read_and_written(saved):
    (block,) = read_blocks(saved(CONLLU.replace("RB\t_", "RB\tAspect=Imp|Mood=Ind")))
    assert block.column("misc.A") == ["_", "b"] and block.column("FEATS.Mood") == ["_", "Ind"]
    lines = block.with_fields({"misc.A": ["x", "_"], "feats.Case": ["_", "Nom"]})
    assert [line.split("\t")[5::4] for line in lines[2:4]] == [
        ["_", "A=x"],
        ["Aspect=Imp|Case=Nom|Mood=Ind", "_"],
    ]


_CELLS = st.text('ab#,;"é\ufeff', min_size=1, max_size=4)


@given(
    st.lists(st.lists(st.tuples(_CELLS, _CELLS), min_size=1, max_size=3), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["first row", "every row", "empty rows"]),
)
def test_any_table_is_read_and_written_back(tmp_path_factory, sentences, delimiter, quoting, marks):
    table = [["Sentence #", "Word", "Tag", "Note"]]
    for number, sentence in enumerate(sentences):
        for place, token in enumerate(sentence):
            marked = marks == "every row" or (marks == "first row" and not place)
            table.append([f"Sentence: {number}" * marked, *token, ""])
        table += [[""] * 4] * (marks == "empty rows")
    path = tmp_path_factory.getbasetemp() / "table"
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(table)
    blocks = list(read_blocks(path))
    assert [[tuple(row[1:3]) for row in x.rows] for x in blocks] == sentences
    lines = [line for x in blocks for line in x.with_columns([["X,Y"] * len(x.rows)])]
    assert list(csv.reader(lines, delimiter=delimiter)) == [
        [*table[0], "predicted"],
        *([*row, "X,Y"] if any(row) else row for row in table[1:]),
    ]
