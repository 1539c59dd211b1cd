"""The log-linear model beside a tagger's network, and the embeddings of affixes."""

import json

import jax
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from hybrid_jax.runs import documents, schema
from hybrid_jax.runs.folder import RunFolder
from hybrid_jax.tasks.experiment import Experiment
from hybrid_jax.tasks.runner import Runner
from hybrid_jax.tasks.tagging.inputs.affixes import Affixes
from hybrid_jax.tasks.tagging.pool import Pool
from tests import corpora

WORDS, TAGS = ["Ann", "Bo", "in", "Oslo", "#"], ["B-PER", "I-PER", "O", "B-LOC", "O"]


def config_of(name, *changes, **data):
    document, _ = documents.assemble(name, documents.overrides([*corpora.SMALL, *changes]))
    return schema.parse(documents.merge(document, {"data": data}))


@pytest.fixture
def source(run):
    trained, _ = RunFolder(run).trained("text", trust_code=True)
    return trained


def test_each_model_has_learned_by_itself_and_the_pool_is_their_mean(source):
    task, posteriors = source.config.restore(source.vocabularies, {}), {}
    examples, runner = task.config.inputs([WORDS]), Runner([task], [source.params])
    for share in 0.0, 0.25, 1.0:
        task.vocabularies["sparse_share"] = share
        posteriors[share] = task.posterior(runner, examples)
        ((_, answer),) = runner.run(runner.batches(examples), lambda p, _: p.unary)
        np.testing.assert_allclose(answer[: len(WORDS)], posteriors[share].unary[0], atol=1e-5)
        assert task.spell(np.asarray(hj.argmax(posteriors[share])[0])) == TAGS
    network, pooled, sparse = (p.unary for p in posteriors.values())
    np.testing.assert_allclose(pooled, 0.75 * network + 0.25 * sparse, atol=1e-5)
    assert abs(network - sparse).max() > 1


@pytest.mark.slow
def test_a_network_that_reads_nothing_is_outweighed(files, tmp_path):
    blind = "embedding={size: 1, characters: null, affixes: 0, min_count: 9999}", "encoder.hidden=1"
    sparse = "sparse.templates=['word[0]', 'shape[-1]']", "head.kind=segment"
    data = f"data.train={files}/train.txt"
    corpora.command("train", "tagger", *corpora.SMALL, *blind, *sparse, data, "--out", tmp_path)
    assert json.loads((tmp_path / "vocabularies.json").read_text("utf-8"))["sparse_share"] >= 0.5
    assert hj.load(tmp_path).predict([WORDS]) == [TAGS]


@pytest.mark.parametrize(
    ("name", "changes", "types", "kept"),
    [
        ("tagger", ["sparse.dropout=0"], "PER", True),
        ("tagger", ["sparse.min_count=2"], "PER", False),
        ("tagger", [], "NAME", True),
        ("bilstm-crf", [], "PER", False),
    ],
)
def test_the_log_linear_model_is_inherited_only_where_it_fits(source, name, changes, types, kept):
    pairs = [(x, [tag.replace("PER", types) for tag in y]) for x, y in corpora.sentences(20, 5)]
    given = Experiment(config_of(name, *changes, train=pairs), source).given
    assert ("sparse" in given, "sparse_head" in given) == (kept, kept)
    assert "affixes" in given["embedding"]


def test_coupled_chains_are_pooled_column_by_column(files):
    changes = "head.kind=coupled", "data.label_columns=[1,2]"
    experiment = Experiment(config_of("tagger", *changes, train=files / "train.txt"))
    part = jax.tree.map(lambda x: x[0], experiment.batch(0))
    params = jax.eval_shape(experiment.init, jax.random.key(0), part)
    assert jax.eval_shape(experiment.loss, params, part, jax.random.key(0), 0.0).shape == ()
    task = experiment.task
    weighed = set(np.array(task.vocabularies["sparse"]["pairs"]) % len(task.labels))
    assert {task.labels[k] for k in weighed} >= {"2", "4", "O", "S-LOC"}


def test_feature_columns_get_templates_and_a_missing_one_is_named(files):
    assert "feature1[-1] feature1[0]" in Pool().features(2).templates
    with pytest.raises(UserError, match=r"sparse\.templates: feature0"):
        Experiment(
            config_of("tagger", "sparse.templates=['feature0[0]']", train=files / "test.txt")
        )


def test_unseen_words_share_the_affixes_that_training_has_twice():
    affixes = Affixes.fit(["evde", "köyde", "Ev"], 2)
    assert affixes.known["suffix2"] == ["de"] and affixes.known["shape"] == ["x"]
    seen, unseen, other = affixes(["evde", "işde", "Su"])
    assert (seen == unseen).tolist() == [True, False, False, True, True]
    assert not set(seen) & set(other) and affixes(["evde"]).max() < affixes.size
    assert affixes([]).shape == (0, 5)
