"""A text encoder with its weights and its tokenizer, and the form in which a run records it."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from flax.traverse_util import unflatten_dict

from hybrid_jax import nn
from hybrid_jax.data.hub import ModelFiles
from hybrid_jax.data.subwords import Splitter
from hybrid_jax.data.tokenizer import read_tokenizer
from hybrid_jax.errors import UserError
from hybrid_jax.pretrained.checkpoint import Checkpoint, Params, parameter_shapes, read_config
from hybrid_jax.pretrained.families import FAMILIES, Family

# A model that was saved with a head on top has its encoder under one of these names.
_UNDER_A_HEAD = re.compile(r"^(bert|roberta|distilbert|electra|model)\.")


@dataclasses.dataclass(frozen=True)
class Encoder:
    """What `load_encoder` returns. It unpacks as its first three attributes.

    Attributes:
        module: The Flax module.
        params: The parameters to apply it with.
        tokenizer: The tokenizer, as JSON.
        family: The model's `model_type`, such as "bert".
        commit: Which version came from the hub, if it came from there.
    """

    module: nn.TextEncoder
    params: Params = dataclasses.field(repr=False)
    tokenizer: str = dataclasses.field(repr=False)
    family: str = "bert"
    commit: str | None = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.module, self.params, self.tokenizer))

    def splitter(self) -> Splitter:
        """A function from sentences of words to windows of subwords."""
        return Splitter(self.tokenizer, self.module.max_length)

    def record(self) -> dict[str, Any]:
        """All but the parameters, as JSON's types. `recorded_module` makes the module again."""
        names = {x.name for x in dataclasses.fields(self.module)} - {"averaged", "parent", "name"}
        return {
            "family": self.family,
            "commit": self.commit,
            "architecture": {name: getattr(self.module, name) for name in sorted(names)},
            "tokenizer": self.tokenizer,
        }


def recorded_module(record: Mapping[str, Any], averaged: int = 1) -> nn.TextEncoder:
    """The module of an `Encoder.record`. A record with no family is from when all were BERT's."""
    if (family := record.get("family", "bert")) not in FAMILIES:
        raise UserError(f"The run's encoder is a {family!r}, which needs a newer hybrid-jax.")
    # JSON has turned tuples into lists, with which a module cannot be hashed.
    fields: dict[str, Any] = {
        name: tuple(x) if isinstance(x, list) else x for name, x in record["architecture"].items()
    }
    return FAMILIES[family].network(**fields, averaged=averaged)


def load_encoder(name: str, layers: int | None = None, *, revision: str | None = None) -> Encoder:
    """As `hj.pretrained.load_encoder`, but a model that is not for text is refused."""
    return read_text_encoder(ModelFiles.fetch(name, revision), layers)


def read_text_encoder(files: ModelFiles, layers: int | None = None) -> Encoder:
    """The encoder in a model's files, or its first so many `layers`."""
    if (kind := str(files.settings("config.json").get("model_type"))) not in FAMILIES:
        raise files.refusal(
            f"has model_type {kind!r}, which is not supported. These are: {', '.join(FAMILIES)}."
        )
    family = read_config(files, FAMILIES[kind])
    if layers is not None and not 0 < layers <= family.num_hidden_layers:
        raise files.refusal(f"has {family.num_hidden_layers} layers, not {layers}.")
    checkpoint = Checkpoint(files, {_plain(key): x for key, x in files.tensors().items()})
    whole = family.module(checkpoint)
    if whole.size % whole.heads:
        raise files.refusal(f"has {whole.heads} heads, which do not divide its size, {whole.size}.")
    module = whole.clone(layers=layers or whole.layers)
    params = _parameters(family, checkpoint, module)
    tokenizer = read_tokenizer(files, family.tokenizer_class, module.vocabulary)
    return Encoder(module, params, tokenizer, kind, files.commit)


def _plain(name: str) -> str:
    """A tensor's name without the head's prefix, and without TensorFlow's words for a norm."""
    return _UNDER_A_HEAD.sub("", name).replace(".gamma", ".weight").replace(".beta", ".bias")


def _parameters(family: Family, checkpoint: Checkpoint, module: nn.TextEncoder) -> Params:
    names, params, one = family.names(), {}, np.ones(1, np.int32)
    for (*path, leaf), shape in parameter_shapes(module, one, one).items():
        name = f"{names['/'.join(path)]}.{'bias' if leaf == 'bias' else 'weight'}"
        if leaf == "kernel":  # PyTorch's matrices are [outputs, inputs]
            params[*path, leaf] = family.tensor(checkpoint, name, shape[::-1]).T.copy()
        else:
            params[*path, leaf] = family.tensor(checkpoint, name, shape)
    leaves = ("weight", "bias") if any(path[-1] == "bias" for path in params) else ("weight",)
    known = (f"{name}.{leaf}" for name in names.values() for leaf in leaves)
    checkpoint.refuse_others(known, re.escape(family.layer_prefix))
    return unflatten_dict(params)
