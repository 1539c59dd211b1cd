"""Configs, and the mistakes that are refused before anything is written."""

import pytest

from hybrid_jax.errors import UserError
from hybrid_jax.runs import documents, schema, sweep
from tests.corpora import command


@pytest.mark.parametrize("name", documents.shipped())
def test_shipped_configs_are_valid_and_listed(name, tmp_path):
    document = documents.read(documents.locate(name))
    if "base" in document:
        assert sweep.planned(documents.locate(name), {}, tmp_path)[1]
    else:
        config = schema.parse(
            documents.merge(document, documents.overrides(["seed=3", "train.warmup=0.25"]))
        )
        assert (config.seed, config.train.warmup) == (3, 0.25)
        assert schema.parse(config.model_dump(mode="json")) == config
    assert f"  {name} " in command("list")


def test_a_users_file_extends_a_shipped_one(tmp_path):
    text = "\ufeffextends: chunking\r\ntrain:\r\n  learning_rate: 1e-3\r\n"
    text += "data: {unknown_label: NO, label_column: 2}\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    config = schema.parse(documents.read(tmp_path / "mine.yaml"))
    assert config.train.learning_rate == 0.001 and config.data.dataset == "conll2000"
    assert config.data.unknown_label == "NO" and config.data.label_column == 2


def test_changing_a_kind_drops_the_old_kinds_keys_and_keeps_the_other_overrides():
    changes = documents.overrides(["encoder.hidden=7", "encoder.kind=cnn"])
    encoder = schema.parse(
        documents.merge({"encoder": {"kind": "lstm", "bidirectional": "no"}}, changes)
    ).encoder
    assert (encoder.kind, encoder.hidden) == ("cnn", 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2\n", "line 2: seed is given twice"),
        ("seed: 1\ntrain: [\n", r"c\.yaml, line \d"),
        ("extends: c.yaml\n", "extends itself"),
        ("seed: !!python/name:os.system\n", "line 1"),
        ("", "must hold keys"),
    ],
)
def test_a_bad_config_file_is_named(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        documents.read(tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("train.epoch=3", r"train\.epoch: unknown key\. Did you mean 'epochs'"),
        ("encoder.width=3", r"encoder\.width: unknown key.*bidirectional"),
        ("train.optimizer.b3=1", r"train\.optimizer\.b3: unknown key"),
        ("train.epochs=many", r"train\.epochs: .*integer.*'many'"),
        ("head.kind=hmm", "head: .*'hmm'.*'crf'"),
        ("task=tetx", "task: unknown task"),
        ("epochs", "key=value"),
        ("data.train=null", r"data\.train: give a training file"),
        ("data.test=nowhere.txt", r"nowhere\.txt: No such file"),
        ("data.feature_columns=[2]", "line 1: the label would be column 2"),
        ("data.feature_columns=[-2]", "from the left"),
        ("data.encoding=hex", r"data\.encoding"),
        ("data.word_column=5", "line 1: no column 5"),
        ("decoder=beam", "decoder: this run has no 'beam'"),
        ("head={kind: segment, max_length: 2}", r"line \d+: a span of 3 tokens"),
        (
            "objective={kind: risk, costs: {O: {B-PERS: 2}}}",
            r"objective\.costs\.O: unknown label 'B-PERS'",
        ),
        (
            "decoders.x={kind: additive, costs: {Q: {O: 2}}}",
            r"decoders\.x\.costs: unknown label 'Q'",
        ),
        ("train.init_from=nowhere", "not a run folder"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(recipe, tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        command(*recipe, change, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_column_of_token_numbers_is_not_taken_for_the_words(tmp_path):
    (tmp_path / "t.txt").write_text("1 a O\n2 b O\n3 c B-X\n\n1 d O\n")
    with pytest.raises(UserError, match=r"data\.word_column"):
        command("train", "tagger", f"data.train={tmp_path}/t.txt", "--out", tmp_path / "run")
