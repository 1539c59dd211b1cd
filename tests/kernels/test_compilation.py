"""Every Triton kernel compiles to machine code for the A100 and the H100. No GPU is needed."""

import importlib.util
import os
import re
import subprocess
from functools import partial

import jax
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.runs import trials

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("jax_triton") or os.environ.get("TRITON_INTERPRET") == "1",
    reason="compiling kernels needs jax-triton, and no interpreter: run .ci/kernels",
)
SPILLED_BYTES = 16  # a few of a thread's registers
SHARED_BYTES = 48 * 1024  # which every GPU gives a program


def doubled(trial):
    return trial._replace(
        arrays=jax.tree.map(lambda x: x.astype(float) if x.dtype.kind == "f" else x, trial.arrays)
    )


def variants():
    """The paths that are chosen when a kernel is compiled, and which the trials do not take."""
    tables, (lengths, labels) = np.zeros((2, 3, 4, 4), np.float32), np.ones((2, 2), int)
    given = lengths, labels[:, None], lengths
    return [
        trials.Trial("", "", lambda x: hj.log_partition(hj.Chain(x[:, 0], x)), (tables,)),
        trials.Trial("", "", lambda x: hj.losses.ctc(x[:, 0], *given), (tables,)),
        trials.Trial("", "", lambda x: hj.losses.transducer(x[:, :, :2], *given), (tables,)),
    ]


def usual():
    return trials.chain(2, 9, 23) + trials.state_graph(2, 9, 300) + trials.alignments(2, 9, 99, 3)


def largest():
    structures = trials.chain(2, 3, 128) + trials.state_graph(2, 3, 4095)
    return structures + trials.alignments(2, 2, 2047, 3) + trials.lstm(2, 2, 256)


def smallest():
    """A size of 1 is compiled in as a constant."""
    return trials.chain(1, 1, 1) + trials.alignments(1, 1, 0, 2) + trials.lstm(1, 1, 1)


SETS = {
    "usual": lambda: usual() + trials.lstm(2, 9, 200),
    "largest": largest,
    "smallest": smallest,
    "variants": variants,
    "float64": lambda: map(doubled, usual()),
}


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("usual", 80),
        ("largest", 80),
        ("smallest", 80),
        ("usual", 90),
        ("variants", 90),
        ("float64", 90),
    ],
)
def test_the_kernels_compile_and_fit_in_registers(name, capability, monkeypatch, tmp_path):
    import jax_triton
    import triton

    call = partial(jax_triton.triton_call, compute_capability=capability)
    monkeypatch.setattr(jax_triton, "triton_call", call)
    monkeypatch.setattr(jax_triton.triton_lib, "_JAX_TRITON_DUMP_DIR", str(tmp_path))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    jax.clear_caches()
    with hj.backends.use("triton"), jax.enable_x64(name == "float64"):
        for trial in SETS[name]():
            traced = jax.jit(trial.function).trace(*trial.arrays)
            launches = traced.lower(lowering_platforms=("cuda",)).as_text().count("@triton_kernel")
            assert launches, trial.name
    jax.clear_caches()

    kernels = list(tmp_path.glob("*/*.ptx"))
    assert kernels
    for ptx in kernels:
        target = re.search(rf"\.target (sm_{capability}a?)", ptx.read_text())[1]
        command = [triton.knobs.nvidia.ptxas.path, "-v", f"-arch={target}", ptx, "-o", f"{ptx}.bin"]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        spilled = int(re.search(r"(\d+) bytes spill stores", log)[1])
        assert spilled <= SPILLED_BYTES or name in ("largest", "float64"), log
        assert int(ptx.with_suffix(".compile_info").read_text().split()[-1]) <= SHARED_BYTES
