"""The `encoder` section of a config."""

from typing import Annotated, Any, Literal

import flax.linen as linen
from pydantic import Field, PositiveInt

from hybrid_jax import nn
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.extensions import Custom
from hybrid_jax.training.sections import Fraction, Section


class _Encoder(Section):
    hidden: PositiveInt = Field(
        128,
        description="The units in each layer; a bidirectional layer has so many in each direction.",
    )
    dropout: Fraction = Field(
        0.3, description="The share of each layer's outputs that is dropped in training."
    )

    def _options(self) -> dict[str, Any]:
        return self.model_dump(exclude={"kind"})


class WindowEncoder(_Encoder):
    """A perceptron over a window."""

    kind: Literal["window"] = "window"
    width: PositiveInt = Field(5, description="The number of positions that the window covers.")
    layers: int = Field(
        1, ge=0, description="The number of hidden layers; 0 makes the model linear."
    )

    def build(self) -> linen.Module:
        return nn.WindowMLP(**self._options())


class CNNEncoder(_Encoder):
    """Residual 1-D convolutions."""

    kind: Literal["cnn"] = "cnn"
    width: PositiveInt = Field(3, description="The number of positions that each filter covers.")
    layers: PositiveInt = Field(3, description="The number of convolutional layers.")
    dilation: PositiveInt = Field(
        1,
        description="The gaps between the positions that a filter sees grow by this factor with "
        "each layer.",
    )

    def build(self) -> linen.Module:
        return nn.CNN(**self._options())


class RecurrentEncoder(_Encoder):
    """An LSTM or a plain RNN."""

    kind: Literal["lstm", "rnn"] = "lstm"
    layers: PositiveInt = Field(1, description="The number of recurrent layers.")
    bidirectional: bool = Field(
        True,
        description="Read each sequence in both directions. If false, read it only left to right.",
    )

    def build(self) -> linen.Module:
        return {"lstm": nn.LSTM, "rnn": nn.RNN}[self.kind](**self._options())


class SentenceEncoder(_Encoder):
    """A convolution and a maximum over the whole sequence."""

    kind: Literal["sentence"] = "sentence"
    width: PositiveInt = Field(3, description="The number of positions that each filter covers.")
    pool: Literal["word", "sequence"] = Field(
        "word",
        description="Take the maximum over the sequence once for each word, or once for the whole "
        "sequence.",
    )
    reach: PositiveInt = Field(
        3,
        description="Distances from the word being labelled are told apart up to so many "
        "positions.",
    )

    def build(self) -> linen.Module:
        return nn.SentenceCNN(**self._options())


class NoEncoder(Section):
    """The head reads the embedding."""

    kind: Literal["none"] = "none"

    def build(self) -> linen.Module:
        return nn.WindowMLP(width=1, layers=0)


class CustomEncoder(Custom):
    """Your own Flax module, called as `module(x, segments, train=)`."""

    def build(self) -> linen.Module:
        try:
            module = self.find("encoder")(**self.options)
        except TypeError as error:
            raise UserError(f"encoder.options: {error}.") from None
        if not isinstance(module, linen.Module):
            raise UserError(f"encoder.path: {self.path} does not make a Flax Linen module.")
        return module


Encoder = Annotated[
    RecurrentEncoder | WindowEncoder | CNNEncoder | SentenceEncoder | NoEncoder | CustomEncoder,
    Field(discriminator="kind"),
]
