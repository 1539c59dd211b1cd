"""The parser's config, and the reading of its files."""

import math
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, PositiveInt

from hybrid_jax import nn
from hybrid_jax.data.blocks import Block
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.config import TaskConfig, Trained, Vocabularies
from hybrid_jax.tasks.encoders import Encoder, RecurrentEncoder
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.parsing import treebanks
from hybrid_jax.tasks.parsing.task import Parser
from hybrid_jax.tasks.parsing.treebanks import Relations
from hybrid_jax.tasks.splits import Splits
from hybrid_jax.tasks.tagging.formats.reading import TextFiles
from hybrid_jax.tasks.tagging.inputs.tokens import given_tokens
from hybrid_jax.tasks.tagging.inputs.words import Embedding, Vocabulary
from hybrid_jax.training.config import SequenceTraining
from hybrid_jax.training.optimizers import WholeBatch
from hybrid_jax.training.problem import Params
from hybrid_jax.training.sections import Fraction, Section

_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 2100, 4, 60  # of a run whose config gives no epochs


class Treebanks(TextFiles):
    """Where the data is. Files with trees are CoNLL-U, and `predict` takes other formats too."""

    @property
    def _as_text(self) -> str:
        return "If each line is a sentence, with spaces between its words, give --format text."


class Biaffine(Section):
    """How arcs and relations are scored, and which trees are allowed."""

    arc_size: PositiveInt = Field(
        256, description="The length of the vector by which a word's arcs are scored."
    )
    relation_size: PositiveInt = Field(
        64, description="The length of the vector by which a word's relations are scored."
    )
    dropout: Fraction = Field(
        0.2,
        description="The share of the numbers in the vectors for arcs and relations that are "
        "dropped in training.",
    )
    projective: bool = Field(False, description="Allow only trees in which no arcs cross.")
    single_root: bool = Field(True, description="Allow only trees in which one word has head 0.")

    def build(self, relations: Relations) -> nn.BiaffineHead:
        of_root, of_words = (tuple(map(relations.names.index, names)) for names in relations)
        count = len(relations.names)
        return nn.BiaffineHead(count, **self.model_dump(), of_root=of_root, of_words=of_words)


class Objective(Section):
    """What training maximises. Heads and relations that are not given are summed over."""

    kind: Literal["global", "local"] = Field(
        "global",
        description="global is the likelihood of the tree among all trees. local is that of each "
        "word's head among all words, whether or not the heads form a tree.",
    )


class ParserTraining(SequenceTraining):
    """How to optimise."""

    epochs: PositiveInt | None = Field(
        None,
        description="Passes over the training data. By default, as many as make about 2,100 steps, "
        "from 4 to 60.",
    )

    def epochs_for(self, batches: int) -> int:
        if self.epochs or isinstance(self.optimizer, WholeBatch):
            return super().epochs_for(batches)
        return min(max(math.ceil(_STEPS / batches), _FEWEST_EPOCHS), _MOST_EPOCHS)


class ParserConfig(TaskConfig):
    """Dependency parsing."""

    task: Literal["parser"] = "parser"
    train: ParserTraining = ParserTraining()
    data: Treebanks = Treebanks()
    embedding: Embedding = Embedding()
    encoder: Encoder = RecurrentEncoder()
    head: Biaffine = Biaffine()
    objective: Objective = Objective()
    decoder: str = Field(
        "viterbi",
        description="The decoder for selection, metrics.json and `predict`: viterbi for the best "
        "tree, hamming for the tree with the fewest expected errors, or greedy for each word's "
        "best head.",
    )

    inputs_section: ClassVar[str | None] = "embedding"

    def read(self, path: Path) -> list[Example]:
        seen: dict[Any, Any] = {}
        blocks = (block for block in self.data.blocks(path, format="conllu") if block.rows)
        if not (examples := [self.sentence(x, labelled=True, seen=seen) for x in blocks]):
            raise UserError(f"{path} holds no sentences.")
        return examples

    def sentence(
        self, block: Block, *, labelled: bool, seen: dict[Any, Any] | None = None
    ) -> Example:
        """A block's words and, if it is `labelled`, as much of its tree as it gives."""
        if block.format == "conllu":
            treebanks.check_numbers(block)
        elif labelled:
            raise UserError(f"{block.path} is not CoNLL-U, so it gives no heads.")
        example = self.data.example(block, treebanks.arcs_in(block) if labelled else (), seen)
        return treebanks.checked(example, single_root=self.head.single_root)

    def example(self, inputs: Any, labels: Any, source: str, number: int) -> Example:
        example = Example((), (), source, sequence=number)
        tokens = given_tokens(inputs, len(self.data.feature_columns), example.place())
        example = example._replace(inputs=tokens)
        if labels is not None:
            example = example._replace(labels=treebanks.given_arcs(labels, example))
        return treebanks.checked(example, single_root=self.head.single_root)

    def examples(self, source: Any, name: str) -> list[Example]:
        examples = super().examples(source, name)
        if empty := next((x for x in examples if not x.inputs), None):
            raise UserError(f"{empty.place()} is empty.")
        return examples

    def prepare(self, splits: Splits, source: Trained | None) -> tuple[Parser, Splits]:
        relations = Relations.seen_in(splits.given_for_training())
        if source is None:
            return Parser(self, Vocabulary.fit(self.embedding, splits.train), relations), splits
        relations = relations.joined(Relations(**source.vocabularies["labels"]))
        return self.restore(source.vocabularies | {"labels": relations._asdict()}), splits

    def restore(self, vocabularies: Vocabularies, frozen: Params = None) -> Parser:
        inputs = Vocabulary(self.embedding, vocabularies["inputs"], frozen)
        if inputs.columns != len(self.data.feature_columns):
            raise UserError(f"data.feature_columns: the stored run has {inputs.columns} features.")
        return Parser(self, inputs, Relations(**vocabularies["labels"]))
