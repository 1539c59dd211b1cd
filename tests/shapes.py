"""A run-time check of the shape annotations, which `pytest --check-shapes` turns on."""

import functools
import inspect
import typing

import jax
import jaxtyping


def _check(name, value, annotation):
    """Only JAX's arrays are checked: public functions also take lists and NumPy's."""
    options = typing.get_args(annotation) if _is_union(annotation) else (annotation,)
    arrays = [x for x in options if isinstance(x, type) and issubclass(x, jaxtyping.AbstractArray)]
    if arrays and isinstance(value, jax.Array) and not any(isinstance(value, x) for x in arrays):
        raise TypeError(f"{name} is {value.dtype}{list(value.shape)}, and not {annotation}.")


def _is_union(annotation):
    return typing.get_origin(annotation) in (typing.Union, type(int | None))


def checked(function):
    """The type checker that jaxtyping calls, which holds each named axis to one size."""
    signature, annotations = inspect.signature(function), inspect.get_annotations(function)

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            _check(name, value, annotations.get(name))
        result = function(*args, **kwargs)
        _check("the result", result, annotations.get("return"))
        return result

    return wrapper
