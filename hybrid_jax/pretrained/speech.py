"""A speech encoder with its weights: wav2vec 2.0 or HuBERT, as the transformers library saves them.

As for text, a key of config.json that changes what a model computes is either followed, or has a
type that refuses every value but the one that we implement.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
from flax.traverse_util import unflatten_dict
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveFloat, PositiveInt

from hybrid_jax import nn
from hybrid_jax.data.hub import ModelFiles
from hybrid_jax.pretrained.checkpoint import Checkpoint, Params, parameter_shapes, read_config

FAMILIES = ("wav2vec2", "hubert")

_UNDER_A_HEAD = re.compile(r"^(wav2vec2|hubert)\.")
_POSITIONS = "encoder.pos_conv_embed.conv"
# PyTorch has had two names for the parts of a weight that is stored as a length and a direction.
_OLD_NAMES = {
    "parametrizations.weight.original0": "weight_g",
    "parametrizations.weight.original1": "weight_v",
}
_LAYER = {
    "query": "attention.q_proj",
    "key": "attention.k_proj",
    "value": "attention.v_proj",
    "mix": "attention.out_proj",
    "attention_norm": "layer_norm",
    "expand": "feed_forward.intermediate_dense",
    "contract": "feed_forward.output_dense",
    "output_norm": "final_layer_norm",
}


class _Config(BaseModel):
    """A model's config.json, with transformers' defaults."""

    model_type: Literal["wav2vec2", "hubert"]
    hidden_size: PositiveInt = 768
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    intermediate_size: PositiveInt = 3072
    conv_dim: tuple[PositiveInt, ...] = nn.Wav2Vec2.channels
    conv_kernel: tuple[PositiveInt, ...] = nn.Wav2Vec2.widths
    conv_stride: tuple[PositiveInt, ...] = nn.Wav2Vec2.strides
    conv_bias: bool = False
    feat_extract_norm: Literal["group", "layer"] = "group"
    feat_proj_layer_norm: bool = True  # which only HuBERT heeds
    num_conv_pos_embeddings: PositiveInt = 128
    num_conv_pos_embedding_groups: PositiveInt = 16
    do_stable_layer_norm: bool = False
    layer_norm_eps: PositiveFloat = 1e-5
    vocab_size: PositiveInt | None = 32

    hidden_act: Literal["gelu"] = "gelu"
    feat_extract_activation: Literal["gelu"] = "gelu"
    conv_pos_batch_norm: Literal[False] = False
    add_adapter: Literal[False] = False
    adapter_attn_dim: None = None
    auto_map: None = None  # the model has code of its own
    quantization_config: None = None
    transformers_weights: None = None  # the weights are in a file of another name

    def module(self) -> nn.Wav2Vec2:
        return nn.Wav2Vec2(
            size=self.hidden_size,
            layers=self.num_hidden_layers,
            heads=self.num_attention_heads,
            inner=self.intermediate_size,
            channels=self.conv_dim,
            widths=self.conv_kernel,
            strides=self.conv_stride,
            convolution_bias=self.conv_bias,
            convolution_norm=self.feat_extract_norm,
            projection_norm=self.feat_proj_layer_norm or self.model_type != "hubert",
            position_width=self.num_conv_pos_embeddings,
            groups=self.num_conv_pos_embedding_groups,
            norm_first=self.do_stable_layer_norm,
            epsilon=self.layer_norm_eps,
        )

    def names(self) -> dict[str, str]:
        """For the path of each of the encoder's Flax modules, transformers' name for it."""
        names = {
            "projection_norm": "feature_projection.layer_norm",
            "projection": "feature_projection.projection",
            "positions": _POSITIONS,
            "norm": "encoder.layer_norm",
            "symbols": "lm_head",
        }
        for i in range(len(self.conv_dim)):
            names[f"convolution_{i}"] = f"feature_extractor.conv_layers.{i}.conv"
            names[f"convolution_{i}_norm"] = f"feature_extractor.conv_layers.{i}.layer_norm"
        for i in range(self.num_hidden_layers):
            names |= {f"layer_{i}/{k}": f"encoder.layers.{i}.{x}" for k, x in _LAYER.items()}
        return names


@dataclasses.dataclass(frozen=True)
class SpeechEncoder:
    """What `load_encoder` returns for speech. It unpacks as `module`, `params` and `prepare`.

    Attributes:
        module: The Flax module.
        params: The parameters to apply it with.
        sample_rate: The samples in a second that the model expects.
        standardise: Whether it expects samples of mean 0 and variance 1.
        family: The model's `model_type`, such as "hubert".
        commit: Which version came from the hub, if it came from there.
    """

    module: nn.Wav2Vec2
    params: Params = dataclasses.field(repr=False)
    sample_rate: int = 16000
    standardise: bool = True
    family: str = "wav2vec2"
    commit: str | None = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.module, self.params, self.prepare))

    def prepare(self, samples: NDArray[np.floating]) -> NDArray[np.float32]:
        """One recording's mono samples at `sample_rate`, as the module expects them."""
        x = np.asarray(samples, np.float32)
        return (x - x.mean()) / np.sqrt(x.var() + 1e-7) if self.standardise else x

    def record(self) -> dict[str, Any]:
        """All but the parameters, as JSON's types."""
        names = {x.name for x in dataclasses.fields(self.module)} - {"parent", "name"}
        return {
            "architecture": {name: getattr(self.module, name) for name in sorted(names)},
            "sample_rate": self.sample_rate,
            "standardise": self.standardise,
            "family": self.family,
            "commit": self.commit,
        }

    @classmethod
    def recorded(cls, record: Mapping[str, Any], params: Params) -> "SpeechEncoder":
        """The encoder of a `record`, with these parameters."""
        settings = dict(record)
        # JSON has turned tuples into lists, with which a module cannot be hashed.
        fields: dict[str, Any] = {
            name: tuple(x) if isinstance(x, list) else x
            for name, x in settings.pop("architecture").items()
        }
        return cls(nn.Wav2Vec2(**fields), params, **settings)


def read_speech_encoder(
    files: ModelFiles, layers: int | None = None, *, head: bool = False
) -> SpeechEncoder:
    """The encoder in a model's files: its first so many `layers`, or all with its CTC `head`."""
    config = read_config(files, _Config)
    if layers is not None and not 0 < layers <= config.num_hidden_layers:
        raise files.refusal(f"has {config.num_hidden_layers} layers, not {layers}.")
    module = config.module().clone(layers=layers or config.num_hidden_layers)
    if module.size % module.heads or module.size % module.groups:
        raise files.refusal(f"has heads or groups that do not divide its size, {module.size}.")
    if not len(module.channels) == len(module.widths) == len(module.strides):
        raise files.refusal("has conv_dim, conv_kernel and conv_stride of different lengths.")
    tensors = {_plain(name): x for name, x in files.tensors().items()}
    if head and "lm_head.weight" not in tensors:
        raise files.refusal("has no CTC head. Train one, with it as features.pretrained.name.")
    module = module.clone(symbols=config.vocab_size if head else None)
    checkpoint, names = Checkpoint(files, tensors), config.names()
    known = (f"{name}.{leaf}" for name in names.values() for leaf in ("weight", "bias"))
    checkpoint.refuse_others(known, r"encoder\.layers\.|feature_extractor\.")
    params = {}
    for (*path, leaf), shape in parameter_shapes(module, np.zeros(module.field, "f")).items():
        params[*path, leaf] = _parameter(checkpoint, module, names["/".join(path)], leaf, shape)
    audio = _audio_settings(files)
    rate, standardise = audio.get("sampling_rate", 16000), audio.get("do_normalize", True)
    if not isinstance(rate, int) or rate <= 0:
        raise files.refusal(f"has the sampling_rate {rate!r}, which is not a number of hertz.")
    return SpeechEncoder(
        module, unflatten_dict(params), rate, bool(standardise), config.model_type, files.commit
    )


def _audio_settings(files: ModelFiles) -> dict[str, Any]:
    """Those of the feature extractor, which transformers 5 may keep in its processor's file."""
    if files.has("preprocessor_config.json"):
        return files.settings("preprocessor_config.json")
    nested = files.settings("processor_config.json") if files.has("processor_config.json") else {}
    return nested.get("feature_extractor", {})


def _plain(name: str) -> str:
    for new, old in _OLD_NAMES.items():
        name = name.replace(new, old)
    return _UNDER_A_HEAD.sub("", name)


def _parameter(
    checkpoint: Checkpoint, module: nn.Wav2Vec2, name: str, leaf: str, shape: tuple[int, ...]
) -> NDArray[np.float32]:
    """One of a module's parameters. PyTorch's kernels are [outputs, inputs, any taps]."""
    if leaf != "kernel":
        return checkpoint.tensor(f"{name}.{'bias' if leaf == 'bias' else 'weight'}", shape)
    if name == _POSITIONS:
        taps, groups, each, _ = shape
        direction = checkpoint.tensor(f"{name}.weight_v", (module.size, each, taps)).astype(float)
        length = checkpoint.tensor(f"{name}.weight_g", (1, 1, taps))
        kernel = length * direction / np.sqrt((direction**2).sum((0, 1), keepdims=True))
        return kernel.reshape(groups, each, each, taps).transpose(3, 0, 2, 1).astype("f", order="C")
    stored = shape[::-1]
    if found := re.fullmatch(r"feature_extractor\.conv_layers\.(\d+)\.conv", name):
        taps = module.widths[int(found[1])]
        stored = shape[1], shape[0] // taps, taps
    return np.ascontiguousarray(checkpoint.tensor(f"{name}.weight", stored).T).reshape(shape)
