"""Another library's config and tensors, checked against each other as they are read."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from flax.traverse_util import flatten_dict
from numpy.typing import NDArray

from hybrid_jax.data.hub import ModelFiles

Config = TypeVar("Config", bound=pydantic.BaseModel)
Params = dict[str, Any]  # a Flax module's parameters: nested dictionaries of arrays


def read_config(files: ModelFiles, kind: type[Config]) -> Config:
    """The model's config.json, if `kind` accepts it."""
    try:
        return kind.model_validate(files.settings("config.json"))
    except pydantic.ValidationError as errors:
        error = errors.errors()[0]
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "missing":
        raise files.refusal(f"lacks {key} in config.json.")
    raise files.refusal(
        f"has {key} {error['input']!r} in config.json, which is not supported. {error['msg']}."
    )


def parameter_shapes(module: nn.Module, *inputs: Any) -> dict[tuple[str, ...], tuple[int, ...]]:
    """The shape of each of a module's parameters, by its path."""
    params = jax.eval_shape(lambda: module.init(jax.random.key(0), *inputs))["params"]
    return {path: x.shape for path, x in flatten_dict(params).items()}


class Checkpoint:
    """A model's tensors by name. One that is missing or of the wrong shape is a `UserError`."""

    def __init__(self, files: ModelFiles, tensors: Mapping[str, NDArray[Any]]) -> None:
        self._files, self._tensors = files, tensors

    def shape(self, name: str, rank: int) -> tuple[int, ...]:
        """The shape of a tensor that has `rank` axes."""
        if name not in self._tensors:
            raise self._files.refusal(f"lacks {name}.")
        if len(shape := self._tensors[name].shape) != rank:
            raise self._files.refusal(f"has {name} of shape {shape}, where {rank} axes are needed.")
        return shape

    def tensor(self, name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
        """A tensor of this shape, in single precision."""
        if (found := self.shape(name, len(shape))) != shape:
            raise self._files.refusal(
                f"has {name} of shape {found}, but its config.json calls for {shape}."
            )
        tensor = self._tensors[name]
        if not jnp.issubdtype(tensor.dtype, jnp.floating):
            raise self._files.refusal(f"has {name} in {tensor.dtype}. Only floats are read.")
        return np.asarray(tensor, np.float32)

    def refuse_others(self, known: Iterable[str], pattern: str) -> None:
        """Refuse a tensor that matches `pattern` and is not `known`: it would be left out."""
        others = (name for name in set(self._tensors) - set(known) if re.match(pattern, name))
        if unknown := min(others, default=None):
            raise self._files.refusal(f"has {unknown}, for which its config.json has no place.")
