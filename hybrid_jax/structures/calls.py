"""What every public query, loss and decoder does around its own work."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax

from hybrid_jax.structures import tracing

Function = TypeVar("Function", bound=Callable[..., Any])


def public(*, static: Sequence[str] = ()) -> Callable[[Function], Function]:
    """`jax.jit`, for arrays that may also be sharded explicitly or have a symbolic batch size.

    Args:
        static: the names of the arguments that are not arrays.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def traced(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs).arguments
            options = {name: given.pop(name) for name in static if name in given}
            return tracing.call(lambda arrays: function(**arrays, **options), dict(given))

        return cast(Function, jax.jit(traced, static_argnames=static))

    return decorate
