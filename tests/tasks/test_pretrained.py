"""Runs over word vectors and text encoders. The encoders here are tiny, random and local."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.tagging.inputs import pretrained
from tests import corpora, tiny_encoders
from tests.corpora import command

WORDS, TAGS = ["Ann", "Bo", "in", "Oslo", "#"], ["B-PER", "I-PER", "O", "B-LOC", "O"]
ONLY = ["embedding={size: 0, characters: null}", "encoder={kind: window, width: 3, dropout: 0}"]
ONLY += ["sparse=null"]


@pytest.mark.slow
@pytest.mark.parametrize(("family", "fine_tune"), [("bert", False), ("modernbert", True)])
def test_a_run_learns_and_needs_no_model_afterwards(recipe, tmp_path, family, fine_tune):
    model = tiny_encoders.save(tmp_path / "model", family, spread=0.05)
    before = hj.pretrained.load_encoder(str(model)).params["words"]["embedding"]
    section = f"embedding.pretrained={{name: {model}, fine_tune: {fine_tune}}}"
    command(*recipe, *ONLY, section, "--out", tmp_path / "run")
    shutil.rmtree(model)
    assert hj.load(tmp_path / "run").predict([WORDS, WORDS * 5]) == [TAGS, TAGS * 5]
    assert f'"family": "{family}"' in (tmp_path / "run/vocabularies.json").read_text("utf-8")
    weights = safetensors.numpy.load_file(tmp_path / "run/weights.safetensors")
    after = weights[f"{'embedding' if fine_tune else 'frozen'}/pretrained/words/embedding"]
    assert (abs(after - before).max() > 0) == fine_tune and abs(after - before).max() < 0.01


@pytest.mark.slow
def test_fine_tuning_takes_up_where_a_frozen_run_ended(recipe, tmp_path):
    model = tiny_encoders.save(tmp_path / "model", "bert", spread=0.05)
    recipe = *recipe, *ONLY, f"embedding.pretrained.name={model}"
    frozen, tuned = tmp_path / "frozen", tmp_path / "tuned"
    command(*recipe, "--out", frozen)
    still = "train={epochs: 1, learning_rate: 1e-9, pretrained_rate: 1e-9}"
    thaw = "embedding.pretrained.fine_tune=true", f"train.init_from={frozen}"
    command(*recipe, still, *thaw, "--out", tuned)
    before, after = (hj.load(run).posterior([WORDS]).unary for run in (frozen, tuned))
    np.testing.assert_allclose(after, before, atol=0.05)  # frozen vectors are in half precision
    with pytest.raises(UserError, match="cannot be frozen again"):
        command(*recipe, f"train.init_from={tuned}", "--out", tmp_path / "run")
    with pytest.raises(UserError, match=r"pretrained\.revision is None in"):
        command(*recipe, *thaw, "embedding.pretrained.revision=v2", "--out", tmp_path / "run")


def test_a_damaged_cache_entry_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "cache_folder", lambda: tmp_path)
    config = pretrained.Pretrained(name=str(tiny_encoders.save(tmp_path / "model", "bert")))
    encoder = pretrained.Contextual.fit(config, [WORDS])
    (entry,) = tmp_path.glob("encoded-*/*")
    whole, written = entry.read_bytes(), entry.stat().st_ino
    vectors = encoder._remembered([WORDS])
    assert entry.stat().st_ino == written
    entry.write_bytes(whole[:-16] + bytes(16))
    np.testing.assert_array_equal(encoder._remembered([WORDS]), vectors)
    assert entry.read_bytes().endswith(whole[-16:])


def test_a_run_that_records_no_family_has_berts_encoder(tmp_path):
    encoder = hj.pretrained.load_encoder(str(tiny_encoders.save(tmp_path, "bert")))
    record = json.loads(json.dumps(encoder.record()))
    del record["family"], record["commit"]
    del record["architecture"]["dropout"], record["architecture"]["embedding_size"]
    config = pretrained.Pretrained(name="gone", averaged=1)
    assert pretrained.Contextual(config, record, {}).module == encoder.module


def test_frozen_vectors_reach_words_that_training_lacks(recipe, tmp_path):
    groups = [*corpora.NAMES, "zed"], [*corpora.PLACES, "Bern"], ["met", "#", "in"]
    lines = (f"{x} {i == 0:d} {i == 1:d} {i == 2:d}\n" for i, g in enumerate(groups) for x in g)
    (tmp_path / "v").write_text("".join(lines), encoding="utf-8")
    arguments = *recipe, *ONLY, f"embedding.vectors.path={tmp_path}/v", "--out", tmp_path / "run"
    with pytest.raises(UserError, match=r"v holds vectors of 3 numbers, but embedding\.size is 8"):
        command(*arguments, "embedding.vectors.fine_tune=true", "embedding.size=8")
    command(*arguments)
    (tmp_path / "v").unlink()
    assert hj.load(tmp_path / "run").predict([["Zed", "in", "Bern", "#"]]) == [["B-PER", *TAGS[2:]]]
