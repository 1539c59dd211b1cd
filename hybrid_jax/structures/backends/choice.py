"""The back ends' names, and which of them is in use."""

import importlib
import os
from contextlib import AbstractContextManager
from types import ModuleType

import jax

from hybrid_jax.errors import UserError, choices

NAMES = ("reference", "cpu", "parallel")
AUTOMATIC = {"cpu": "cpu"}  # from platform to back end; any other platform takes the reference

_IN_USE = jax.make_user_context(None)  # which `jit` counts among the things that it compiles for

# Inside `with without_fallback(True)`, a chain that the fast path cannot certify is NaN, and the
# exact path is not compiled. `calls` tries a direct call so first.
without_fallback = jax.make_user_context(False)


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
    return _IN_USE(_known(name, "back end"))


def chosen() -> str:
    """The name that `use` gave, or else HYBRID_JAX_BACKEND, or else "auto"."""
    variable = "HYBRID_JAX_BACKEND"
    return _IN_USE.value or _known(os.environ.get(variable) or "auto", variable)


def module(name: str) -> ModuleType:
    """A back end, which is imported only now."""
    return importlib.import_module(f"{__package__}.{name}")
