"""The back ends' names, and which of them is in use."""

import functools
import importlib
import importlib.util
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import jax

from hybrid_jax.errors import UserError, choices

NAMES = ("reference", "cpu", "parallel", "triton")
AUTOMATIC = {"cpu": "cpu"}  # from platform to back end; any other platform takes the reference

_HOPEFUL = ContextVar("hopeful", default=False)


@functools.cache
def _in_use() -> Any:
    """A setting that `jit` counts among the things that it compiles for.

    Making one outdates everything compiled so far, even a function that is being traced, so it is
    made only for someone who calls `use`.
    """
    return jax.make_user_context(None)


@contextmanager
def without_fallback(hopeful: bool) -> Iterator[None]:
    """If `hopeful`, a chain that the fast path cannot certify is NaN, and nothing else is compiled.

    `jit` does not know of this. Use it inside a jitted function that is kept for the purpose, and
    reach the chain from there by its own methods or by the public functions.
    """
    token = _HOPEFUL.set(hopeful)
    try:
        yield
    finally:
        _HOPEFUL.reset(token)


def is_hopeful() -> bool:
    """Whether this is inside `without_fallback(True)`."""
    return _HOPEFUL.get()


def _known(name: str, source: str) -> str:
    if name not in ("auto", *NAMES):
        raise UserError(f"{source}: there is no {name!r}. {choices(name, ('auto', *NAMES))}")
    return name


def use(name: str) -> AbstractContextManager[None]:
    """Run every structure and loss inside a `with` block on one back end.

    Args:
        name: "auto" or one of `NAMES`. "reference" turns the CPU's kernels off.

    >>> with use("reference"):
    ...     hj.argmax(hj.Chain(jnp.eye(2), 0.0))
    Array([0, 1], dtype=int32)
    """
    return _in_use()(_known(name, "back end"))


def chosen() -> str:
    """The name of the back end in use.

    Returns:
        The name that `use` gave, or else that in HYBRID_JAX_BACKEND, or else "auto".

    >>> with use("reference"):
    ...     chosen()
    'reference'
    """
    variable = "HYBRID_JAX_BACKEND"
    given = _in_use().value if _in_use.cache_info().currsize else None
    return given or _known(os.environ.get(variable) or "auto", variable)


def obstacle(name: str, platform: str) -> str | None:
    """Why a back end cannot run on a platform such as "cpu" or "gpu", or None if it can."""
    if name == "cpu" and platform != "cpu":
        return "it is for CPUs"
    if name == "triton":
        interpreted = os.environ.get("TRITON_INTERPRET") == "1"
        if not importlib.util.find_spec("triton" if interpreted else "jax_triton"):
            return (
                "it needs an NVIDIA GPU, Python 3.12 or later, and pip install 'hybrid-jax[cuda]'"
            )
        if platform != "gpu" and not interpreted:
            return "it needs an NVIDIA GPU"
    return None


def module(name: str) -> ModuleType:
    """A back end, which is imported only now."""
    if name == "triton" and (reason := obstacle(name, jax.default_backend())):
        raise UserError(f"The back end {name!r} cannot run here: {reason}.")
    return importlib.import_module(f"{__package__}.{name}")
