"""The installed command, in a process of its own."""

import json
import os
import signal
import subprocess
import sys

import pytest


def hybrid_jax(*arguments, cwd):
    command = [sys.executable, "-m", "hybrid_jax", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_quickstart_comes_within_a_point_of_the_optimum(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)  # compiled as it is for users
    result = hybrid_jax("train", "quickstart", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "hamming" in result.stdout and "epoch" in result.stderr and "epoch" not in result.stdout
    metrics = json.loads((tmp_path / "runs/quickstart/metrics.json").read_text())
    for scores in metrics["test"], *metrics["decoders"].values():
        assert abs(scores["accuracy"] - scores["optimum"]) < 1
    assert "Calibration error" in hybrid_jax("evaluate", "runs/quickstart", cwd=tmp_path).stdout


def test_a_mistake_is_one_line_and_status_2(tmp_path):
    (tmp_path / "ragged.txt").write_text("a O O\nb O\n")
    result = hybrid_jax("score", "ragged.txt", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "Error: ragged.txt, line 2: 2 columns where line 1 has 3: 'b O'\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_one_line(tmp_path):
    (tmp_path / "a.txt").write_text("a O O\n")
    command = [sys.executable, "-m", "hybrid_jax", "score", tmp_path / "a.txt"]
    with open("/dev/full", "w") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, check=False)
    assert result.returncode == 2
    assert result.stderr == b"Error: Cannot write the output: No space left on device.\n"


def test_ctrl_c_during_start_up_gives_no_traceback():
    code = """
import signal, sys
from hybrid_jax.__main__ import main
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda _, x: x[:1] == ("typer",) and signal.raise_signal(signal.SIGINT))
main()
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (-signal.SIGINT, b"")


def test_help_and_score_do_not_import_jax():
    code = "import sys, hybrid_jax.cli, hybrid_jax.data.metrics; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
