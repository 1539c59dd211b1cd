"""The families of text encoders. Each is the keys of its config.json and the names of its tensors.

A key that changes what a model computes is either followed, or has a type that refuses every value
but the one that we implement. A size that is left out is taken from the tensors.
"""

import abc
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from hybrid_jax import nn
from hybrid_jax.pretrained.checkpoint import Checkpoint

# Attention takes memory in the square of a window's length: 50 MB a layer here, 3 GB at 8,192.
_LONGEST_WINDOW = 1024


class Family(BaseModel, abc.ABC):
    """A model's config.json, with transformers' defaults. To add a family, list it in FAMILIES."""

    network: ClassVar[type[nn.TextEncoder]]
    tokenizer_class: ClassVar[str]  # the one that transformers takes, if the files name none
    layer_prefix: ClassVar[str]  # a layer's tensors are named this, its number, and the part

    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    vocab_size: PositiveInt | None = None
    hidden_size: PositiveInt | None = None
    intermediate_size: PositiveInt
    max_position_embeddings: PositiveInt | None = None

    position_embedding_type: Literal["absolute"] | None = None
    is_decoder: Literal[False] | None = None
    is_causal: Literal[False] | None = None
    add_cross_attention: Literal[False] | None = None
    pruned_heads: dict[str, list[int]] | None = Field(None, max_length=0)
    auto_map: None = None  # the model has code of its own
    quantization_config: None = None
    transformers_weights: None = None  # the weights are in a file of another name

    @abc.abstractmethod
    def module(self, checkpoint: Checkpoint) -> nn.TextEncoder:
        """The whole encoder."""

    @abc.abstractmethod
    def names(self) -> dict[str, str]:
        """For the path of each of the encoder's Flax modules, transformers' name for it."""

    def tensor(
        self, checkpoint: Checkpoint, name: str, shape: tuple[int, ...]
    ) -> NDArray[np.float32]:
        """A tensor as the module needs it, but in PyTorch's order of axes."""
        return checkpoint.tensor(name, shape)

    def _layers(self, ours: str, parts: dict[str, str]) -> dict[str, str]:
        return {
            ours.format(number=number, part=part): f"{self.layer_prefix}{number}.{theirs}"
            for number in range(self.num_hidden_layers)
            for part, theirs in parts.items()
        }


_WORDS, _POSITIONS, _TYPES = (
    f"embeddings.{kind}_embeddings" for kind in ("word", "position", "token_type")
)


class Bert(Family):
    """BERT (Devlin et al. 2019)."""

    network = nn.Transformer
    tokenizer_class = "BertTokenizer"
    layer_prefix = "encoder.layer."
    has_token_types: ClassVar[bool] = True
    parts: ClassVar[dict[str, str]] = {
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "mix": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "expand": "intermediate.dense",
        "contract": "output.dense",
        "output_norm": "output.LayerNorm",
    }

    hidden_act: Literal["gelu"] = "gelu"
    layer_norm_eps: PositiveFloat = 1e-12
    hidden_dropout_prob: float = Field(0.1, ge=0, lt=1)

    @property
    def first_position(self) -> int:
        """The row of the table of positions that a sequence starts from."""
        return 0

    def module(self, checkpoint: Checkpoint) -> nn.TextEncoder:
        vocabulary, size = checkpoint.shape(f"{_WORDS}.weight", 2)
        positions = self.max_position_embeddings or checkpoint.shape(f"{_POSITIONS}.weight", 2)[0]
        return nn.Transformer(
            vocabulary=self.vocab_size or vocabulary,
            size=self.hidden_size or size,
            layers=self.num_hidden_layers,
            heads=self.num_attention_heads,
            inner=self.intermediate_size,
            max_length=max(positions - self.first_position, 1),
            epsilon=self.layer_norm_eps,
            dropout=self.hidden_dropout_prob,
        )

    def names(self) -> dict[str, str]:
        embeddings = {"words": _WORDS, "positions": _POSITIONS, "norm": "embeddings.LayerNorm"}
        return embeddings | self._layers("layer_{number}/{part}", self.parts)

    def tensor(
        self, checkpoint: Checkpoint, name: str, shape: tuple[int, ...]
    ) -> NDArray[np.float32]:
        if name != f"{_POSITIONS}.weight":
            return checkpoint.tensor(name, shape)
        first, (rows, size) = self.first_position, shape
        positions = checkpoint.tensor(name, (first + rows, size))[first:]
        if not self.has_token_types:
            return positions
        # All our text is of the first type, so that type's vector is added to every position.
        types = checkpoint.shape(f"{_TYPES}.weight", 2)[0]
        return positions + checkpoint.tensor(f"{_TYPES}.weight", (types, size))[:1]


class Roberta(Bert):
    """RoBERTa (Liu et al. 2019), and XLM-R and CamemBERT, which differ in their tokenizers."""

    tokenizer_class = "PreTrainedTokenizer"

    pad_token_id: NonNegativeInt = 1

    @property
    def first_position(self) -> int:
        return self.pad_token_id + 1


class Electra(Bert):
    """ELECTRA (Clark et al. 2020), whose embeddings may be narrower than its layers."""

    hidden_size: PositiveInt = 256
    embedding_size: PositiveInt = 128

    def module(self, checkpoint: Checkpoint) -> nn.TextEncoder:
        return super().module(checkpoint).clone(embedding_size=self.embedding_size)

    def names(self) -> dict[str, str]:
        return super().names() | {"widen": "embeddings_project"}


class DistilBert(Bert):
    """DistilBERT (Sanh et al. 2019): BERT without types of token, and under other names."""

    layer_prefix = "transformer.layer."
    has_token_types = False
    parts: ClassVar[dict[str, str]] = {
        "query": "attention.q_lin",
        "key": "attention.k_lin",
        "value": "attention.v_lin",
        "mix": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "expand": "ffn.lin1",
        "contract": "ffn.lin2",
        "output_norm": "output_layer_norm",
    }

    num_hidden_layers: PositiveInt = Field(validation_alias="n_layers")
    num_attention_heads: PositiveInt = Field(validation_alias="n_heads")
    hidden_size: PositiveInt | None = Field(None, validation_alias="dim")
    intermediate_size: PositiveInt = Field(validation_alias="hidden_dim")
    hidden_act: Literal["gelu"] = Field("gelu", validation_alias="activation")
    hidden_dropout_prob: float = Field(0.1, ge=0, lt=1, validation_alias="dropout")

    def module(self, checkpoint: Checkpoint) -> nn.TextEncoder:
        return super().module(checkpoint).clone(epsilon=1e-12)  # transformers has no key for it


class _Rotation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rope_type: Literal["default"] = "default"
    rope_theta: PositiveFloat | None = None


class _Rotations(BaseModel):
    model_config = ConfigDict(extra="forbid")

    full_attention: _Rotation = _Rotation()
    sliding_attention: _Rotation = _Rotation()


class ModernBert(Family):
    """ModernBERT (Warner et al. 2024), as transformers 4 or 5 writes its config."""

    network = nn.ModernBERT
    tokenizer_class = "PreTrainedTokenizer"
    layer_prefix = "layers."

    position_embedding_type: str | None = None  # type: ignore[assignment]  # always rotary
    hidden_activation: Literal["gelu"] = "gelu"
    norm_eps: PositiveFloat = 1e-5
    norm_bias: Literal[False] = False
    attention_bias: Literal[False] = False
    mlp_bias: Literal[False] = False
    mlp_dropout: float = Field(0, ge=0, lt=1)
    local_attention: PositiveInt = 128
    global_attn_every_n_layers: PositiveInt = 3
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None
    global_rope_theta: PositiveFloat = 160_000
    local_rope_theta: PositiveFloat = 10_000
    rope_parameters: _Rotations | None = None
    rope_scaling: None = None

    @field_validator("layer_types")
    @classmethod
    def _one_for_each_layer(cls, types: list[str] | None, info: ValidationInfo) -> list[str] | None:
        if types is not None and len(types) != info.data.get("num_hidden_layers"):
            raise ValueError("it needs an entry for each layer")
        return types

    def module(self, checkpoint: Checkpoint) -> nn.TextEncoder:
        vocabulary, size = checkpoint.shape("embeddings.tok_embeddings.weight", 2)
        rotations = self.rope_parameters or _Rotations()
        if self.layer_types is None:
            global_layers = list(range(0, self.num_hidden_layers, self.global_attn_every_n_layers))
        else:
            global_layers = [i for i, x in enumerate(self.layer_types) if x == "full_attention"]
        return nn.ModernBERT(
            vocabulary=self.vocab_size or vocabulary,
            size=self.hidden_size or size,
            layers=self.num_hidden_layers,
            heads=self.num_attention_heads,
            inner=self.intermediate_size,
            max_length=min(self.max_position_embeddings or _LONGEST_WINDOW, _LONGEST_WINDOW),
            epsilon=self.norm_eps,
            dropout=self.mlp_dropout,
            global_layers=tuple(global_layers),
            reach=self.local_attention // 2,
            global_base=rotations.full_attention.rope_theta or self.global_rope_theta,
            local_base=rotations.sliding_attention.rope_theta or self.local_rope_theta,
        )

    def names(self) -> dict[str, str]:
        parts = {
            "attention_norm": "attn_norm",
            "attend": "attn.Wqkv",
            "mix": "attn.Wo",
            "inner_norm": "mlp_norm",
            "expand": "mlp.Wi",
            "contract": "mlp.Wo",
        }
        embeddings = {"words": "embeddings.tok_embeddings", "norm": "embeddings.norm"}
        layers = self._layers("layer_{number}_{part}", parts)
        return embeddings | layers | {"final_norm": "final_norm"}


# By config.json's model_type, which is also the family that a run records.
FAMILIES: dict[str, type[Family]] = {
    "bert": Bert,
    "roberta": Roberta,
    "xlm-roberta": Roberta,
    "camembert": Roberta,
    "distilbert": DistilBert,
    "electra": Electra,
    "modernbert": ModernBert,
}
