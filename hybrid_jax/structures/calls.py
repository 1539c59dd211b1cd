"""What every public query, loss and decoder does around its own work.

Under `jit` or `vmap`, a public function is just a jitted one. Called directly, as in a notebook, it
would spend nearly all its time compiling, so it compiles less often and less:

- It takes the first lengths and batch size that it meets as they are, and pads later ones to one
  of a few sizes.
- It compiles the chain's exact fallback only once the fast path has failed.
- It optimises less, and a query of a tiny chain not at all.
- For a chain on a CPU, it traces no other platform's back end.
"""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array, PyTree

from hybrid_jax.structures import backends, kernels, padding, tracing
from hybrid_jax.structures.arrays import with_rank
from hybrid_jax.structures.backends.choice import is_hopeful, without_fallback
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.structures.traceback import PaddedKey

Function = TypeVar("Function", bound=Callable[..., PyTree])

# The arguments that are padded, wherever a function has them.
_AXES = {
    "labels": "batch positions",
    "predicted": "batch positions",
    "allowed": "batch positions labels",
}
_LENGTHS = {"length": "positions", "logit_lengths": "positions", "label_lengths": "transcript"}
_TINY_CHAIN = 50_000  # multiplications in a pass, which take about 0.2 ms when not optimised

with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


def public(
    returns: str | None = None,
    *,
    axes: Mapping[str, str] = _AXES,
    static: Sequence[str] = (),
    shows_failure: bool = False,
) -> Callable[[Function], Function]:
    """`jax.jit`, for arrays that may also be ragged, sharded explicitly or of a symbolic size.

    Args:
        returns: the last axes of the result, as `padding` describes them. Without it, nothing is
            padded.
        axes: those of the arguments that are not structures.
        static: the names of the arguments that are not arrays.
        shows_failure: whether a chain whose sums are all NaN gives NaN, or only labels of -1. Then
            the function can be tried without the fallback.
    """

    def decorate(function: Function) -> Function:
        call = _Call(function, returns, axes, static, shows_failure)
        wrapper: Any = functools.wraps(function)(lambda *args, **kwargs: call(*args, **kwargs))
        for name in ("lower", "trace", "eval_shape"):
            setattr(wrapper, name, getattr(call.jitted, name))
        return cast(Function, wrapper)

    return decorate


def quick_to_compile(*, tiny: bool = False) -> dict[str, int | bool]:
    """Compiler options that change no result. On a CPU they save over half of the time.

    A `tiny` program is not optimised, which halves the time again and slows its loops tenfold.
    """
    if jax.default_backend() != "cpu" or not kernels.is_tested_release():
        return {}
    options: dict[str, int | bool] = {"xla_cpu_parallel_codegen_split_count": 1}
    if jax.__version_info__ < (0, 11):  # later releases have only the slower code generator
        options["xla_cpu_use_fusion_emitters"] = False
    if not jax.config.read("jax_disable_most_optimizations"):
        options["xla_backend_optimization_level"] = 0 if tiny else 1  # 1 runs as fast as 3
    return options


def _is_local(x: object) -> bool:
    """Whether this has a value now, and on at most one device. Under a bare `grad` it has."""
    if isinstance(x, jax.core.Tracer):
        return (value := x.to_concrete_value()) is not None and _is_local(value)
    return not isinstance(x, jax.Array) or x.sharding.num_devices == 1


def _on_own_platform(x: PyTree) -> PyTree:
    """A chain with the CPU's back end named, where "auto" would trace the others too."""
    automatic = isinstance(x, Structure) and getattr(x, "algorithm", None) == "auto"
    if automatic and backends.chosen() == "auto" and jax.default_backend() == "cpu":
        return x.replace(algorithm=backends.AUTOMATIC["cpu"])
    return x


def _failed(results: PyTree, structure: Structure) -> Array:
    """Whether any example has NaN, or a label of -1 where it is not masked."""
    x = jax.tree.leaves(results)[0]
    if jnp.issubdtype(x.dtype, jnp.floating):
        return jnp.isnan(x).any()
    return ((x < 0) & with_rank(structure.kept(), x.ndim)).any()


class _Call:
    """One public function, with what it remembers between calls."""

    def __init__(
        self,
        function: Callable[..., PyTree],
        returns: str | None,
        axes: Mapping[str, str],
        static: Sequence[str],
        shows_failure: bool,
    ) -> None:
        self.returns, self.axes, self.static = returns, axes, static
        self.shows_failure, signature = shows_failure, inspect.signature(function)
        self.bind = signature.bind
        self.firsts = padding.Firsts()
        self.needs_fallback: set[tuple[int, ...]] = set()

        @functools.wraps(function)
        def traced(*args: PyTree, **kwargs: PyTree) -> PyTree:
            given = dict(signature.bind(*args, **kwargs).arguments)
            options = {name: given.pop(name) for name in static if name in given}
            return tracing.call(lambda arrays: function(**arrays, **options), given)

        self.traced, self.jitted = traced, jax.jit(traced, static_argnames=static)
        self.direct = functools.cache(self.compiled)

    def compiled(self, *, tiny: bool) -> Callable[..., tuple[PyTree, Array | None]]:
        """The program for a call that nothing traces. If hopeful, it also says if it failed."""

        def program(hopeful: bool, **given: PyTree) -> tuple[PyTree, Array | None]:
            with without_fallback(hopeful):
                results = self.traced(**{name: _on_own_platform(x) for name, x in given.items()})
            return results, _failed(results, given["structure"]) if hopeful else None

        program.__name__ = self.traced.__name__
        options = quick_to_compile(tiny=tiny)
        return jax.jit(
            program, static_argnums=0, static_argnames=self.static, compiler_options=options
        )

    def __call__(self, *args: PyTree, **kwargs: PyTree) -> PyTree:
        if is_hopeful():  # `jitted` would keep this trace for callers who need the fallback
            return self.traced(*args, **kwargs)
        given = dict(self.bind(*args, **kwargs).arguments)
        leaves = jax.tree.leaves({k: x for k, x in given.items() if k not in self.static})
        untraced = get_opaque_trace_state() == _UNTRACED
        differentiated = any(isinstance(x, jax.core.Tracer) for x in leaves)
        if not (untraced or differentiated) or not all(map(_is_local, leaves)):
            return self.jitted(*args, **kwargs)
        run = self.run_directly if untraced else lambda given: self.jitted(**given)
        if self.returns is not None:
            with contextlib.suppress(padding.Misfit):
                return self.run_padded(run, given, leaves, self.returns)
        return run(given)

    def run_padded(
        self,
        run: Callable[..., PyTree],
        given: dict[str, PyTree],
        leaves: list[PyTree],
        returns: str,
    ) -> PyTree:
        sizes = padding.sizes_of(given, self.axes)
        first = next(x for name, x in given.items() if name != "key")
        if self.firsts.is_first(first, sizes):
            return run(given)
        wanted = padding.rounded(sizes, max(map(np.size, leaves)))
        masked = not isinstance(first, Structure) or first.mask is not None
        if wanted == sizes and masked:
            return run(given)

        padded = dict(given)
        for name in given.keys() & _LENGTHS.keys():
            padded[name] = padding.keep_out_of_range(given[name], sizes[_LENGTHS[name]])
        padded = padding.pad(padded, self.axes, sizes, wanted)
        if "key" in given:
            padded["key"] = PaddedKey(given["key"], first.shape[-2], int(np.prod(first.shape[:-2])))
        placed = (x for x in leaves if not isinstance(x, jax.core.Tracer))
        device = next((x.device for x in placed if isinstance(x, jax.Array) and x.committed), None)
        try:
            with jax.default_device(device) if device else contextlib.nullcontext():
                results = run(padded)
        except (TypeError, ValueError):
            raise padding.Misfit from None  # so that the message names the user's own shapes
        return padding.cut(results, returns, sizes, device)

    def run_directly(self, given: dict[str, PyTree]) -> PyTree:
        structure = next((x for x in given.values() if isinstance(x, Structure)), None)
        if structure is None or not vars(type(structure)).get("has_fallback"):
            return self.direct(tiny=False)(False, **given)[0]
        shape = structure.shape
        # With further arguments, such as a number of samples, the shape does not tell the work.
        direct = self.direct(tiny=len(given) == 1 and math.prod(shape) * shape[-1] <= _TINY_CHAIN)
        if self.shows_failure and shape not in self.needs_fallback:
            results, failed = direct(True, **given)
            if not failed:
                return results
            self.needs_fallback.add(shape)
        return direct(False, **given)[0]
