"""The coupled model: decoding it exactly or by Loopy, and scoring its two columns."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Array

from hybrid_jax import mbr, nn
from hybrid_jax.data import metrics
from hybrid_jax.errors import UserError, known_decoder
from hybrid_jax.structures.factor_graph import FactorGraph, Loopy, convergence
from hybrid_jax.tasks.coupled.settings import Settings, one_column
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.protocol import PredictOptions, Report
from hybrid_jax.tasks.tagging.formats import output
from hybrid_jax.tasks.tagging.formats.reading import answered
from hybrid_jax.tasks.tagging.inputs.words import Vocabulary
from hybrid_jax.tasks.tagging.labels import Labels
from hybrid_jax.tasks.tagging.runner import Corpus, Runner

_DECODERS = {"viterbi": mbr.zero_one, "hamming": mbr.hamming}
_NAMES = [*_DECODERS, *(f"loopy_{name}" for name in _DECODERS)]


class CoupledTagger(Runner):
    """A model of two columns, and what `hybrid_jax.load` returns for one."""

    short = 32  # padding costs this head as much as a word does

    def __init__(self, config: Settings, inputs: Vocabulary, labels: list[Labels]) -> None:
        self.config, self.labels = config, labels
        self.head = nn.CoupledHead(tuple(x.tags for x in labels), config.head.coupled)
        super().__init__(inputs, config.encoder.build(), self.head)

    def __repr__(self) -> str:
        return f"CoupledTagger(decoders={_NAMES})"

    def _loopy(self, graph: FactorGraph) -> Loopy:
        return Loopy(graph, self.config.head.iterations, self.config.head.damping)

    def _decode(self, corpus: Corpus, name: str | None) -> list[Any]:
        """For each example [positions, 2] labels, or None if it is empty."""
        name = known_decoder(name or self.config.decoder, _NAMES)

        def decode(_: None, graph: FactorGraph) -> Array:
            structure = self._loopy(graph) if name.startswith("loopy_") else graph
            return _DECODERS[name.removeprefix("loopy_")](structure).reshape(graph.shape[0], -1, 2)

        return self.run(corpus, lambda graph, _: self.apply(name, decode, graph))

    def _spell(self, example: Example, rows: Any, column: int, scheme: Any = None) -> list[str]:
        if rows is not None and rows[0, 0] < 0:
            raise UserError(f"{example.place()}: this decoder found no allowed labelling.")
        numbers = [] if rows is None else rows[: len(example.inputs), column].tolist()
        return self.labels[column].decode(numbers, scheme)

    def _tag(self, examples: list[Example], decoder: str | None) -> list[list[list[str]]]:
        pairs = zip(examples, self._decode(self.corpus(examples), decoder), strict=True)
        return [[self._spell(x, rows, 0), self._spell(x, rows, 1)] for x, rows in pairs]

    def predict(
        self, sentences: Iterable[Any], *, decoder: str | None = None
    ) -> list[list[list[str]]]:
        """For each sentence, its labels in the first column and in the second."""
        examples = [self.inputs.example(x, f"sequence {i}") for i, x in enumerate(sentences)]
        return self._tag(examples, decoder)

    def predict_file(self, path: Path, options: PredictOptions) -> Iterator[str]:
        """The lines that `hybrid-jax predict` writes."""
        options.only("format", "jsonl")
        data = self.config.data
        blocks, tag = (
            data.blocks(path, (), options.format),
            partial(self._tag, decoder=options.decoder),
        )
        for block, answers in answered(blocks, lambda block: [data.example(block)], tag):
            if not answers:
                yield from () if options.jsonl else block.lines
            elif options.jsonl or block.format == "jsonl":
                yield from output.lines(
                    block, answers[0][0], {"labels": answers[0][1]}, -1, options
                )
            elif block.format == "conllu":
                fields = zip(data.label_indices(block), answers[0][1], strict=True)
                yield from block.with_fields(dict(fields))
            else:
                yield from block.with_columns(answers[0][1])

    def scores(self, corpus: Corpus, decoder: str | None = None) -> dict[str, float]:
        """Each column's metrics, and `accuracy`: the words whose two labels are both right."""
        decoded, result, columns = self._decode(corpus, decoder), dict[str, float](), []
        for column, name in enumerate(("first", "second")):
            gold = one_column(corpus.examples, column)
            scheme = self.labels[column].scheme_of(gold, name)
            guesses = [
                self._spell(*pair, column, scheme) for pair in zip(gold, decoded, strict=True)
            ]
            summary = metrics.score((x.labels for x in gold), guesses, spans=bool(scheme)).summary()
            result |= {f"{name}_{m}": summary[m] for m in ("accuracy", "f1") if m in summary}
            columns.append(guesses)
        pairs: Any = (list(zip(*x, strict=True)) for x in zip(*columns, strict=True))
        return (
            metrics.score((x.labels for x in corpus.examples), pairs, spans=False).summary()
            | result
        )

    def _converged(self, corpus: Corpus, max_product: bool) -> float:
        def settled(_: None, graph: FactorGraph) -> Array:
            return convergence(
                self._loopy(graph), tolerance=1e-3, max_product=max_product
            ).converged

        flags = self.run(corpus, lambda x, _: self.apply(("converged", max_product), settled, x))
        return float(100 * np.mean(flags))

    def evaluate(self, path: Path | str | None = None) -> Report:
        """Exact and approximate decoders side by side, and how often the messages settled."""
        if path is None:
            examples, name = self.config.splits().held_out()
        else:
            examples, name = self.config.read(Path(path)), str(path)
        corpus = self.corpus(examples)
        decoders = {decoder: self.scores(corpus, decoder) for decoder in _NAMES}
        for decoder in _NAMES[2:]:
            decoders[decoder]["converged"] = self._converged(corpus, "viterbi" in decoder)
        return {
            "data": name,
            "decoder": self.config.decoder,
            "metric": "accuracy",
            "decoders": decoders,
        }
