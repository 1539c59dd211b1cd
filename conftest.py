"""Settings for the tests and the docstring examples: strict promotion, and two CPU devices."""

import importlib
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import jaxtyping
import numpy as np
import pytest
from hypothesis import settings

import hybrid_jax as hj

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# These import Triton, and have no examples to run. See .ci/kernels.
collect_ignore = ["hybrid_jax/structures/backends/triton", "tests/kernels/interpreter.py"]


def pytest_addoption(parser):
    parser.addoption("--as-shipped", action="store_true", help="compile as JAX does by default")
    parser.addoption(
        "--check-shapes", action="store_true", help="check shape annotations and dtype promotion"
    )


def pytest_configure(config):
    if not config.getoption("--as-shipped"):  # the suite's time is all compilation
        jax.config.update("jax_disable_most_optimizations", True)
        if jax.__version__.startswith("0.10."):  # its older code generator is three times as fast
            flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
            os.environ.setdefault("XLA_FLAGS", flags)
    if config.getoption("--check-shapes"):
        jax.config.update("jax_numpy_dtype_promotion", "strict")
        importlib.import_module("tests.shapes")  # jaxtyping imports only the name before the dot
        packages = [f"hybrid_jax.{name}" for name in ("structures", "losses", "mbr", "nn")]
        jaxtyping.install_import_hook(packages, "tests.shapes.checked")


@pytest.fixture(scope="session", autouse=True)
def _compile_each_program_once(tmp_path_factory):
    """Many tests open the same run, and the workers share this folder too."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    jax.config.update("jax_compilation_cache_dir", str(shared / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.15)


@pytest.fixture(autouse=True)
def _examples_have_the_usual_names_and_an_empty_folder(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(hj=hj, jax=jax, jnp=jnp, np=np)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real datasets, which is not part of the project."""
    folder = Path(os.environ.get("HYBRID_JAX_DATA") or Path(__file__).parents[1] / "shared/data")
    if not (folder / "conlleval_example").is_dir():
        pytest.skip("needs the real datasets: set HYBRID_JAX_DATA")
    return folder
