"""Raw text in and spans out; and training from characters and from annotation tools' exports."""

import io
import json
import random
from pathlib import Path

import pytest

import hybrid_jax as hj
from hybrid_jax.data.raw.conventions import SPACE
from hybrid_jax.errors import UserError
from hybrid_jax.schemes import spans_of
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.tagging.formats.text import TextConfig
from tests.corpora import AWKWARD, command, sentences

TEXT = "Ann Bo met São. Cy met."
NAMES = [(0, 6, "PER"), (11, 14, "LOC"), (16, 18, "PER")]
READ = [("Ann Bo met São .", "B-PER I-PER O B-LOC O"), ("Cy met .", "B-PER O O")]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="data.jsonl"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Trained on texts with spans, in which anything that is not a name is outside."""
    rng, texts = random.Random(0), []
    for words, tags in sentences(200):
        others = ["met", "in", ",", ".", f"x{rng.random()}"]
        words = [x if x.istitle() else " ".join(rng.choices(others, k=2)) for x in words]
        spans = [
            (len(" ".join([*words[:start], ""])), len(" ".join(words[:end])), kind)
            for start, end, kind in spans_of(tags)
        ]
        texts.append((" ".join(words), {"entities": spans}))
    return hj.train("hmm", {"data.train": texts}, out=tmp_path_factory.mktemp("raw"))


def places(spans):
    return [(span["start"], span["end"], span["type"]) for span in spans]


def written(model, *paths, **options):
    return list(model.write(paths, PredictOptions(**options)))


def read(path, **keys):
    examples = TextConfig(data=keys).read(path)
    return [
        (" ".join(y for (y,) in x.inputs), " ".join(y or "?" for y in x.labels)) for x in examples
    ]


@pytest.mark.slow
def test_spans_have_their_place_their_text_and_the_probability_of_their_tokens(model):
    found = model.tag(TEXT)
    assert places(found) == NAMES and [x["text"] for x in found] == ["Ann Bo", "São", "Cy"]
    records = model.annotate([words.split() for words, _ in READ], probabilities=True)
    expected = [span["probability"] for record in records for span in record["spans"]]
    assert [x["probability"] for x in found] == pytest.approx(expected, abs=1e-4)
    assert model.tag(["", TEXT, " \n"]) == [[], found, []] and model.tag([]) == []
    for wrong in [["Ann"]], None, b"Ann":
        with pytest.raises(UserError, match="a string or a list of strings"):
            model.tag(wrong)


def test_offsets_index_the_users_string_whatever_is_in_it(model):
    rng, texts, expected = random.Random(0), [], []
    for _ in range(200):
        text, own = "", []
        for name in rng.choices(["Oslo", "São", "Sa\u0303o"], k=3):
            gaps = rng.choices([" ", "\t", "\u00a0", "\u202f", " \u200b"], k=4)
            text += "".join([*rng.choices(AWKWARD, k=5), gaps[0], "met", gaps[1]])
            own.append((len(text), len(text + name), "LOC"))
            text += f"{name}{gaps[2]}in{gaps[3]}"
        texts.append(text)
        expected.append(own)
    for text, own, found in zip(texts, expected, model.tag(texts), strict=True):
        assert all(text[x["start"] : x["end"]] == x["text"] == x["text"].strip() for x in found)
        assert set(own) <= set(places(found))


def test_a_file_or_standard_input_gives_the_spans_of_its_whole_text(model, saved, monkeypatch):
    text = f"\U0001f600 met {TEXT}\r\n\r\n{TEXT}"
    path = saved("\ufeff" + text, "a.txt")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    lines = written(model, path, format="raw")
    assert command("predict", model.runs[0], "-", "--format", "raw").splitlines() == lines
    records = list(map(json.loads, lines))
    assert [span for record in records for span in record["spans"]] == model.tag(text)
    assert [x["line"] for x in records] == [1, 1, 3, 3]
    assert all(text[x["start"] : x["end"]] == x["text"] for x in records)
    twice = map(json.loads, written(model, path, saved("", "empty.txt"), path, format="raw"))
    assert list(twice) == [{"file": str(path), **record} for record in records] * 2
    with pytest.raises(UserError, match="--top-k needs a file of tokens"):
        written(model, path, format="raw", top_k=2)


def test_json_records_with_a_text_come_back_with_their_spans(model, saved):
    records = [{"id": 7, "text": TEXT}, {"text": ""}, {"text": "\ud83d"}]
    lines = written(model, saved("\n".join(map(json.dumps, records))))
    expected = [x | {"predicted": {"spans": model.tag(x["text"])}} for x in records]
    assert [json.loads(line.encode()) for line in lines] == expected


def test_files_of_tokens_stay_apart_and_each_line_of_text_has_a_record(model, saved):
    first, second = saved("Ann\nmet", "a.txt"), saved("Oslo\n", "b.txt")
    assert written(model, first, second) == ["Ann\tB-PER", "met\tO", "", "Oslo\tB-LOC"]
    lines = written(model, saved("\nAnn met\n \nOslo\n\n", "c.txt"), format="text", jsonl=True)
    assert [json.loads(x)["labels"] for x in lines] == [[], ["B-PER", "O"], [], ["B-LOC"], []]


def test_a_corpus_with_no_capitals_or_punctuation_is_not_shown_any(tmp_path):
    data = [([x.lower() for x in words], tags) for words, tags in sentences(200)]
    data += [(["ann", "bo", "cy", "met"], ["B-PER", "I-PER", "B-PER", "O"])] * 20
    hj.train("hmm", {"data.train": data}, out=tmp_path)
    found = hj.load(tmp_path).tag("ANN Bo, Cy met OSLO!")
    assert [x["text"] for x in found] == ["ANN Bo", "Cy", "OSLO"]


def test_runs_that_stored_no_conventions_tag_raw_text():
    old = Path(__file__).parents[1] / "runs/format-1"
    found = hj.load(old / "sparse").tag("Ann Bo met Oslo")
    assert places(found) == [(0, 6, "PER"), (11, 15, "LOC")]
    with pytest.raises(UserError, match="which raw text lacks"):
        hj.load(old / "roles").tag("Ann met Bo")


def label_studio(spans):
    values = [{"start": a, "end": b, "text": TEXT[a:b], "labels": [x]} for a, b, x in spans]
    results = [{"value": x, "type": "labels", "from_name": "label"} for x in values]
    done = [{"result": [], "was_cancelled": True}, {"result": [*results, {"type": "relation"}]}]
    return {"data": {"text": TEXT}, "annotations": done}, {"text": TEXT, "label": values}


OBJECTS = [{"start": a, "end": b, "label": x} for a, b, x in NAMES]
EXPORTS = {
    "doccano": {"id": 1, "text": TEXT, "label": NAMES, "Comments": []},
    "doccano 1.4": {"data": TEXT, "label": NAMES},
    "doccano with relations": {
        "text": TEXT,
        "entities": [{"start_offset": a, "end_offset": b, "label": x} for a, b, x in NAMES],
        "relations": [],
    },
    "Prodigy": {"text": TEXT, "tokens": [{"text": "Ann"}], "spans": OBJECTS, "answer": "accept"},
    "spaCy's pairs": [TEXT, {"entities": NAMES[::-1]}],
    "spaCy's to_json": {"text": TEXT, "ents": OBJECTS, "tokens": [{"start": 0, "end": 3}]},
    "Label Studio": label_studio(NAMES)[0],
    "Label Studio's JSON-MIN": label_studio(NAMES)[1],
}


@pytest.mark.parametrize("record", EXPORTS.values(), ids=EXPORTS)
def test_the_exports_of_annotation_tools(saved, record):
    for name in "data.jsonl", "data.json", "data.txt":
        assert read(saved(f"{json.dumps(record)}\r\n\r\n" * 2, name)) == READ * 2
    for indent in None, 2:
        assert read(saved(json.dumps([record] * 2, indent=indent), "data.json")) == READ * 2


def test_keys_and_integer_labels_can_be_named(saved):
    spans = [(a, b, int(x == "LOC")) for a, b, x in NAMES]
    path = saved(json.dumps({"body": TEXT, "ner": spans, "label": ["news"]}))
    assert read(path, word_column="body", label_column="ner", label_names=["PER", "LOC"]) == READ


def test_what_cannot_be_taken_as_it_is_is_reported(saved, caplog):
    records = [
        {"text": "Annie Lee's at St Olaf. Day", "spans": [[0, 3, "A"], [6, 9, "B"], [14, 27, "C"]]},
        {"text": "New York", "spans": [[4, 8, "A"], [0, 8, "B"]]},
        {"text": "Bo", "spans": [[0, 2, "A"]], "answer": "reject"},
        {"text": "Nobody"},
    ]
    assert read(saved("\n".join(map(json.dumps, records)))) == [
        ("Annie Lee ' s at St Olaf . Day", "B-A B-B O O O B-C I-C I-C I-C"),
        ("New York", "B-B I-B"),
        ("Nobody", "O"),
    ]
    cut, overlap, skipped = caplog.messages
    assert "cut a word" in cut and cut.endswith("line 1: 'Ann' in 'Annie'")
    assert overlap.endswith("line 2: 'York'") and skipped.endswith("line 3")


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"text": "Ann", "spans": [[0, 4, "A"]]}, "0 to 4 is not within the text's 3"),
        ({"text": "Ann", "spans": [[0, "3", "A"]]}, "is not a span"),
        ({"text": "Ann Bo", "spans": [OBJECTS[0] | {"text": "Cy"}]}, "where it says 'Cy'"),
        ({"text": "Ann", "spans": [[0, 3, "A"]], "label": [[0, 3, "B"]]}, "data.label_column"),
        ({"text": "Ann", "spans": [[0, 3, "A"]], "_is_binary": True}, "a yes or no"),
        ({"text": "\U0001f600 Bo is", "label": [[3, 5, "A"]]}, "data.offsets=utf16"),
        ({"body": "Ann"}, "data.word_column"),
    ],
)
def test_bad_annotations_are_refused_with_their_line(saved, record, message):
    with pytest.raises(UserError, match=rf"data\.jsonl, line 2: .*{message}"):
        read(saved(f"{json.dumps(EXPORTS['doccano'])}\n{json.dumps(record)}"))


def test_offsets_that_count_an_emoji_twice(saved):
    path = saved(json.dumps({"text": "\U0001f600 Bo is", "label": [[3, 5, "A"]]}))
    assert read(path, offsets="utf16") == [("\U0001f600 Bo is", "O B-A O")]


def conllu(*lines):
    """A sentence from each line's ID, FORM, UPOS, FEATS and MISC."""
    row = "{}\t{}\t_\t{}\t_\t{}\t_\t_\t_\t{}\n"
    return "".join(x + "\n" if x[0] == "#" else row.format(*x.split()) for x in lines) + "\n"


def test_words_become_spans_of_characters(saved):
    rows = ["1 Va V _ _", "2-3 du _ _ SpaceAfter=No", "2 de P _ _", "3 le D _ _", "4 ! _ _ _"]
    unmarked = ["# text = Va du!", *(row.replace("SpaceAfter=No", "_") for row in rows)]
    letters = f"V a {SPACE} d u !"
    for lines in rows, unmarked:
        path = saved(conllu(*lines), "a.conllu")
        assert read(path, unit="character") == [(letters, "B-V I-V O B-P I-P ?")]
        assert read(path, segment=True) == [(letters, "B-WORD I-WORD O B-WORD I-WORD B-WORD")]
    path = saved("東京 B-LOC\n都 I-LOC\nに O\n", "a.txt")
    assert read(path, unit="character") == [("東 京 都 に", "B-LOC I-LOC I-LOC O")]
    path = saved("東京 に\n都\n", "a.txt")
    assert read(path, segment=True, format="text")[0] == ("東 京 に", "B-WORD I-WORD B-WORD")
    path = saved(json.dumps({"text": "東京 に", "label": [[1, 3, "LOC"]]}))
    assert read(path, unit="character") == [(f"東 京 {SPACE} に", "O B-LOC O O")]


def test_a_segmenter_learns_from_conllu(saved, tmp_path):
    rng, words = random.Random(0), ["北京", "大学生", "我", "喜欢", "的"]
    rows = [[*rng.choices(words, k=5), "。"] for _ in range(60)]
    text = "".join(
        conllu(*(f"{i} {x} X _ SpaceAfter=No" for i, x in enumerate(row, 1))) for row in rows
    )
    settings = {"data.train": saved(text, "a.conllu"), "data.segment": True}
    model = hj.train("hmm", settings, out=tmp_path / "run")
    found = model.tag("我喜欢北京的大学生。北 京")
    assert [x["text"] for x in found] == ["我", "喜欢", "北京", "的", "大学生", "。", "北", "京"]
    with pytest.raises(UserError, match=r"line 1: the model labels characters.*--format raw"):
        written(model, saved("我喜欢北京\n", "a.txt"))


@pytest.mark.slow
def test_feats_are_scored_by_feature_and_written_as_valid_conllu(saved, tmp_path):
    ann, met = "1 Ann N Case=Nom|Number=Sing _", "2 met V Tense=Past _"
    du = "3-4 du _ _ _", "3 de P _ _", "4 le D _ _"
    settings = {"data.train": saved(conllu(ann, met, *du) * 20, "a.conllu")}
    model = hj.train("hmm", settings | {"data.label_column": "feats"}, out=tmp_path / "run")
    gold = saved(
        conllu(ann.replace("Nom", "Acc"), met.replace("Past", "Past|Voice=Act"), *du), "b.conllu"
    )
    report = model.evaluate(gold)
    scores = report["decoders"]["viterbi"]
    assert (scores["accuracy"], scores["feature_recall"]) == (50, 50)
    assert scores["feature_precision"] == pytest.approx(200 / 3)
    by_feature = {name: x["f1"] for name, x in report["types"].items()}
    assert by_feature == {"Case": 0, "Number": 100, "Tense": 100, "Voice": 0}
    misc = written(model, gold, top_k=2)[1].split("\t")[9]
    entries = dict(entry.split("=") for entry in misc.split("|"))
    assert list(entries) == ["Rank1", "Rank2"] and entries["Rank1"] == "Case%3DNom%7CNumber%3DSing"
    # Plain labels make a span of each word, and the two words of "du" share its letters.
    assert places(model.tag("Ann met du"))[1:] == [(4, 7, "Tense=Past"), (8, 10, "_"), (8, 10, "_")]
