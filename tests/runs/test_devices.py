"""The same run on one device, on four, and in two processes; and lowering for accelerators."""

import json
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.runs import documents, schema
from hybrid_jax.tasks.experiment import Experiment
from hybrid_jax.training.devices import Compiled
from hybrid_jax.training.learner import first_part
from tests import corpora, figures, voices
from tests.enumeration import close, get_case


@pytest.fixture
def train(tmp_path):
    """Start a training for each of (folder, devices on each host, hosts), and wait for all."""

    def run(recipe, *layouts, command="train", option="--out"):
        children = []
        for out, devices, hosts in layouts:
            with socket.socket() as free:
                free.bind(("127.0.0.1", 0))
                address = f"127.0.0.1:{free.getsockname()[1]}"
            for host in range(hosts):
                settings = {
                    "JAX_NUM_CPU_DEVICES": str(devices),
                    "HYBRID_JAX_HOSTS": f"{address},{hosts},{host}" if hosts > 1 else "",
                    "JAX_PLATFORMS": "cpu",
                    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
                    "XDG_CACHE_HOME": str(tmp_path / f"cache-{out}-{host}"),
                }
                arguments = [sys.executable, "-m", "hybrid_jax", command, *recipe, option, out]
                pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
                children.append(
                    subprocess.Popen(arguments, cwd=tmp_path, env=os.environ | settings, **pipes)
                )
        try:
            return [(*child.communicate(timeout=400), child.returncode) for child in children]
        finally:
            for child in children:
                child.kill()

    return run


def recipe(task, folder):
    """With dropout or augmentation, and with batches that four devices cannot share evenly."""
    if task == "text":
        return ["quickstart", "data.sentences=301", "embedding={dropout: 0.2, word_dropout: 0.1}"]
    if task == "pose":
        return [*figures.recipe(folder)[1:], "train.batch_size=7"]
    voices.write_corpus(folder, 23)
    return [
        "speech",
        *voices.SMALL,
        "encoder.dropout=0.2",
        "system.kind=ctc",
        "data.train=train.tsv",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["text", "speech", "pose"])
def test_devices_and_hosts_do_not_change_the_result(task, train, tmp_path):
    layouts = [("one", 1, 1), ("four", 4, 1), ("hosts", 1, 2)]
    if task != "text":  # both at once
        layouts[1:] = [("hosts", 2, 2)]
    tables, logs, codes = zip(
        *train([*recipe(task, tmp_path), "train.epochs=2"], *layouts), strict=True
    )
    assert not any(codes), "\n".join(logs)
    assert tables[0] and list(tables) == [tables[0]] * (len(tables) - 1) + [""]
    lines = [(tmp_path / name / "log.jsonl").read_text().splitlines() for name, *_ in layouts]
    losses = np.array([[json.loads(line)["loss"] for line in log] for log in lines])
    close(losses, losses[[0] * len(losses)], 1e-4)
    if task == "speech" and sys.platform == "linux":  # where XDG_CACHE_HOME counts
        read = [len(list(tmp_path.glob(f"cache-{x}/*/log-mel*/*"))) for x in ("one-0", "hosts-1")]
        assert read[0] == 23 and 0 < read[1] < 23
    if task == "speech":
        ended = train(["one", "1.wav"], ("grids", 1, 2), command="predict", option="--textgrid")
        assert [code for *_, code in ended] == [0, 0] and len(os.listdir(tmp_path / "grids")) == 1


def test_a_bad_file_in_one_hosts_share_stops_them_all(train, tmp_path):
    arguments = recipe("speech", tmp_path)
    (tmp_path / "3.wav").write_text("not audio")
    for _, log, code in train(arguments, ("hosts", 1, 2)):
        assert code == 2 and "train.tsv, line 4" in log


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Trace what an accelerator would run, without the CPU's kernels."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    jax.clear_caches()
    yield
    jax.clear_caches()


def lowers(function, *arguments):
    exported = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(*arguments)
    text = exported.mlir_module()
    return (
        exported.platforms == ("cuda", "tpu") and "callback" not in text and "xla_cpu" not in text
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["chain", "parallel", "semi-markov", "state-graph", "factor-graph", "loopy-tree"]
)
def test_every_structure_lowers_for_cuda_and_tpu(name, as_on_a_gpu):
    case = get_case(name)

    def everything(potentials):
        gradient = jax.grad(lambda x: hj.log_partition(case.build(*x)).sum())(potentials)
        p = case.build(*potentials)
        others = (
            () if name == "loopy-tree" else (hj.top_k(p, 2), hj.sample(jax.random.key(0), p, 2))
        )
        return gradient, hj.argmax(p), others

    assert lowers(everything, case.potentials)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["text", "sparse", "coupled", "speech", "pose"])
def test_every_training_step_lowers_for_cuda_and_tpu(task, files, tmp_path, as_on_a_gpu):
    text = f"data.train={files}/train.txt"
    if task == "speech":
        voices.write_corpus(tmp_path, 6)
    name, *changes = {
        "text": lambda: ["tagger", *corpora.SMALL, text, "train.precision=bfloat16"],
        "sparse": lambda: ["loglinear", text],
        "coupled": lambda: ["pos-chunk", text],
        "speech": lambda: ["speech", f"data.train={tmp_path}/train.tsv"],
        "pose": lambda: figures.recipe(tmp_path)[1:],
    }[task]()
    document = documents.merge(documents.read(documents.locate(name)), documents.overrides(changes))
    config = schema.parse(document)
    experiment = Experiment(config)
    # Zeros stand in for the first weights, which would have to be compiled.
    shapes = jax.eval_shape(experiment.init, jax.random.key(0), first_part(experiment))
    learner = experiment.learner
    state = learner.start(0, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))
    assert lowers(learner.update, state, learner.whole or experiment.batch(0), config.train.rates())


def test_callers_share_the_result_for_one_batch_and_only_for_that():
    apply, parts = Compiled(), np.ones((jax.device_count(), 3))
    first = apply.once("twice", lambda x: 2 * x, parts)
    assert apply.once("twice", lambda x: 2 * x, parts) is first
    close(apply.once("twice", lambda x: 2 * x, parts + 1), 4)
