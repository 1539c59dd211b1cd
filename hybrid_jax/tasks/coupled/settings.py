"""The config keys of the coupled task, and the reading of its files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt

from hybrid_jax.data.blocks import Block
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.encoders import Encoder, RecurrentEncoder
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.protocol import TaskConfig
from hybrid_jax.tasks.splits import Splits
from hybrid_jax.tasks.tagging.formats.reading import Column, TextFiles
from hybrid_jax.tasks.tagging.inputs.words import Embedding
from hybrid_jax.tasks.tagging.settings import BatchedTrainConfig
from hybrid_jax.training.sections import Fraction, Section

Decoder = Literal["viterbi", "hamming", "loopy_viterbi", "loopy_hamming"]


class CoupledData(TextFiles):
    """Where the data is, and how to read it. Columns count from 0; a label's may be negative."""

    label_columns: tuple[Column, Column] = Field(
        (-2, -1), description="The two to tag. In CoNLL-U, name them, as in [upos, xpos]."
    )
    scheme: Literal["auto", "none"] = Field("auto", description="none makes all labels plain.")

    def label_indices(self, block: Block) -> list[int | str]:
        """Where the labels are."""
        if block.format == "conllu" and any(isinstance(x, int) for x in self.label_columns):
            raise UserError(f"{block.path} is CoNLL-U, so data.label_columns must name its fields.")
        return [self.label_index(block, column) for column in self.label_columns]


class Head(Section):
    """A chain for each column."""

    coupled: bool = Field(True, description="Tie the chains by a factor at each word.")
    iterations: PositiveInt = Field(30, description="Of Loopy, for the decoders named so.")
    damping: Fraction = Field(0.5, description="Likewise.")


class Settings(TaskConfig):
    """The model and its data."""

    train: BatchedTrainConfig = BatchedTrainConfig()
    data: CoupledData = CoupledData()
    embedding: Embedding = Embedding()
    encoder: Encoder = RecurrentEncoder()
    head: Head = Head()
    decoder: Decoder = Field("viterbi", description="For selection, metrics.json and `predict`.")

    def read(self, path: Path) -> list[Example]:
        """Examples whose labels are pairs."""

        def labels(block: Block) -> Any:
            return list(zip(*map(block.column, self.data.label_indices(block)), strict=True))

        return self.data.examples(path, self.data.blocks(path, self.data.label_columns), labels)

    def splits(self) -> Splits:
        """All the data."""
        return self.data.splits_of(lambda x: self.read(path) if (path := self.data.path(x)) else [])


def one_column(examples: Sequence[Example], column: int) -> list[Example]:
    """The examples with only one label of each pair."""
    return [x._replace(labels=[pair[column] for pair in x.labels if pair]) for x in examples]
