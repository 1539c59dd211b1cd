"""Run folders: refusing, resuming, and surviving faults."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import safetensors.numpy
import soundfile

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from hybrid_jax.runs.folder import RunFolder
from hybrid_jax.tasks.experiment import Experiment
from hybrid_jax.training import checkpoints
from tests import figures, voices
from tests.corpora import command, sentences, write


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_finished_run_is_refused_or_left_as_it_is(recipe, run):
    before = contents(run)
    with pytest.raises(UserError, match="already holds a run"):
        command(*recipe, "--out", run)
    assert "f1" in command(*recipe, "--out", run, "--resume")
    assert contents(run) == before


def test_a_users_own_files_are_not_overwritten(recipe, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match=r"config\.yaml is in the way"):
        command(*recipe, "--out", tmp_path, "--resume")


@pytest.fixture
def ctrl_c():
    """A shell starts a job in the background with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c")
def test_a_full_disk_ctrl_c_and_a_damaged_checkpoint_change_nothing_in_the_end(
    recipe, run, tmp_path, monkeypatch, caplog
):
    write_checkpoint, batch, calls = checkpoints.save, Experiment.batch, itertools.count()

    def full_at_the_third_epoch(folder, epoch, *arguments):
        with monkeypatch.context() as patch:
            if epoch == 3:
                patch.setattr(os, "fsync", Mock(side_effect=OSError(28, "No space left")))
            write_checkpoint(folder, epoch, *arguments)

    def interrupted_in_the_third_epoch(self, index):
        if next(calls) == 5:
            signal.raise_signal(signal.SIGINT)
        return batch(self, index)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(checkpoints, "save", full_at_the_third_epoch)
        command(*recipe, "--out", tmp_path, "--resume")
    caplog.set_level("INFO")
    with monkeypatch.context() as patch:
        patch.setattr(Experiment, "batch", interrupted_in_the_third_epoch)
        command(*recipe, "--out", tmp_path, "--resume")
    assert "Stopped. To go on, give the same command with --resume" in caplog.text
    with pytest.raises(UserError, match="has not finished"):
        hj.load(tmp_path)
    with pytest.raises(UserError, match=r"train\.epochs was 4 and is now 5"):
        command(*recipe, "train.epochs=5", "--out", tmp_path, "--resume")
    with pytest.raises(UserError, match=r"data\.train.* has changed"):
        command(
            *recipe,
            f"data.train={write(tmp_path / 't', sentences(50))}",
            "--out",
            tmp_path,
            "--resume",
        )

    newest = max((tmp_path / "checkpoints").iterdir())
    damaged = newest.with_name("epoch-000004.safetensors")
    damaged.write_bytes(newest.read_bytes()[:-50] + b"\x01" * 50)
    command(*recipe, "--out", tmp_path, "--resume")
    assert "4.safetensors is damaged" in caplog.text
    assert "Resuming at step 6 of epoch 3" in caplog.text
    resumed, unbroken = contents(tmp_path), contents(run)
    assert resumed["metrics.json"] == unbroken["metrics.json"]
    # Not byte for byte, because safetensors writes its header's entries in any order.
    weights = (safetensors.numpy.load(x["weights.safetensors"]) for x in (resumed, unbroken))
    np.testing.assert_equal(*weights)


def test_two_writers_cannot_share_a_run(recipe, tmp_path):
    with RunFolder(tmp_path).writing(), pytest.raises(UserError, match="Another process"):
        command(*recipe, "--out", tmp_path)


def test_a_process_that_is_killed_while_saving_leaves_no_lock_and_the_last_checkpoint(tmp_path):
    code = """
import os, sys, pathlib, numpy as np
from hybrid_jax.runs.folder import RunFolder
from hybrid_jax.training import checkpoints
folder = pathlib.Path(sys.argv[1])
with RunFolder(folder).writing():
    checkpoints.save(folder, 1, [np.ones(3)], "first")
    os.fsync = lambda _: os._exit(9)
    checkpoints.save(folder, 2, [np.zeros(3)], "second")
"""
    assert subprocess.run([sys.executable, "-c", code, tmp_path], check=False).returncode == 9
    with RunFolder(tmp_path).writing():
        (array,), notes = checkpoints.restore(tmp_path, [np.zeros(3)])
    assert notes == "first" and array.all()


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path):
    with pytest.raises(
        UserError, match=r"not finite at step \d+ of epoch 1, on a sampled sentence"
    ):
        command(
            "train",
            "quickstart",
            "train.learning_rate=1e30",
            "data.sentences=99",
            "--out",
            tmp_path,
        )


def test_starting_from_a_different_network_is_refused(recipe, run, tmp_path):
    with pytest.raises(UserError, match=r"networks differ\. encoder\."):
        command(*recipe, f"train.init_from={run}", "encoder.hidden=9", "--out", tmp_path)
    with pytest.raises(UserError, match=r"embedding\.lowercase is True in"):
        command(*recipe, f"train.init_from={run}", "embedding.lowercase=no", "--out", tmp_path)


def test_a_config_that_was_edited_afterwards_is_named(run, tmp_path):
    config = shutil.copytree(run, tmp_path / "copy") / "config.yaml"
    config.write_text(config.read_text().replace("hidden: 16", "hidden: 17"))
    with pytest.raises(UserError, match=r"do not fit its config\.yaml.*encoder\..* is float32"):
        hj.load(tmp_path / "copy").predict([["Ann"]])


def test_weights_whose_tail_was_zeroed_are_refused(run, tmp_path):
    weights = shutil.copytree(run, tmp_path / "copy") / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-400] + bytes(400))
    with pytest.raises(UserError, match=r"weights\.safetensors is damaged"):
        hj.load(tmp_path / "copy")


@pytest.mark.parametrize(
    "expected", [{"w": np.zeros(4)}, {"renamed": np.zeros(3)}, {"w": np.zeros(3, np.int32)}]
)
def test_a_whole_checkpoint_that_does_not_fit_is_refused_and_kept(tmp_path, expected):
    checkpoints.save(tmp_path, 1, {"w": np.ones(3)}, [])
    before = contents(tmp_path)
    with pytest.raises(UserError, match=r"\['w'\] is float64\[3\] in the file"):
        checkpoints.restore(tmp_path, expected)
    assert contents(tmp_path) == before


def test_what_was_read_is_said_before_training(recipe, run, caplog):
    config = hj.load(run).config
    summary = " ".join(Experiment(config).summary())
    assert "180 examples for training, 20 for development, 40 for testing" in summary
    assert "spans in IOB2" in summary and "read as columns" in summary and "/B-" in summary


def test_a_newer_format_or_damaged_weights_are_named(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    (copy / "weights.safetensors").write_bytes(b"junk")
    with pytest.raises(UserError, match=r"weights\.safetensors"):
        hj.load(copy)
    (copy / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="format 99"):
        hj.load(copy)


@pytest.mark.parametrize("task", ["text", "arrays", "synthetic", "sparse", "roles", "coupled"])
def test_format_1_folders_still_open(task):
    folder = Path(__file__).parent / "format-1" / task
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    assert hj.load(folder).predict(expected["sequences"]) == expected["labels"]


def test_a_format_1_pose_folder_still_opens():
    image, joints = figures.draw(np.random.default_rng(99))
    (found,) = hj.load(Path(__file__).parent / "format-1/pose").predict([image])
    assert abs(found[:, :2] - joints).max() < 4


def test_a_format_1_speech_folder_still_opens(tmp_path):
    samples, _ = voices.say(["bc", "ab"], np.random.default_rng(5))
    soundfile.write(tmp_path / "a.wav", samples, 8000)
    (tiers,) = hj.load(Path(__file__).parent / "format-1/speech").predict([tmp_path / "a.wav"])
    assert [word.label for word in tiers["words"]] == ["bc", "ab"]
