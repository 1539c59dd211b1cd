"""Settings for the tests and the docstring examples: strict promotion, and two CPU devices."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import settings

import hybrid_jax as hj

jax.config.update("jax_num_cpu_devices", 2)
if jax.__version__.startswith("0.10."):  # its older code generator compiles three times as fast
    flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", flags)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_disable_most_optimizations", True)  # the suite's time is all compilation
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(hj=hj, jax=jax, jnp=jnp, np=np)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real datasets, which is not part of the project."""
    folder = Path(os.environ.get("HYBRID_JAX_DATA") or Path(__file__).parents[1] / "shared/data")
    if not (folder / "conlleval_example").is_dir():
        pytest.skip("needs the real datasets: set HYBRID_JAX_DATA")
    return folder
