"""The text task on sentences sampled from an HMM, so the best possible score is known."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from hybrid_jax import mbr
from hybrid_jax.data import metrics
from hybrid_jax.data.raw import conventions
from hybrid_jax.errors import UserError
from hybrid_jax.estimators import count_hmm
from hybrid_jax.structures.chain import Chain
from hybrid_jax.tasks.evaluation import Gold
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.runner import Runner
from hybrid_jax.tasks.splits import Split
from hybrid_jax.tasks.tagging.formats.reading import TextData
from hybrid_jax.tasks.tagging.formats.text import TextConfig
from hybrid_jax.tasks.tagging.inputs.tokens import numbered
from hybrid_jax.tasks.tagging.task import Tagger

# Most words belong to several tags, so only their context can tell.
_WORDS = {
    "DET": "the a an that this",
    "ADJ": "light fast back still open round like fruit",
    "NOUN": "time flies fruit arrow light back train book round run can watch",
    "VERB": "time flies like light back open train book run can watch round",
    "PREP": "like round past that back",
    "ADV": "fast still back past this that round",
}
_START = (4, 2, 3, 1, 0.5, 0.5)
_TRANSITIONS = (
    (0.1, 4, 6, 0.1, 0.1, 0.5),
    (0.1, 2, 7, 0.3, 0.5, 0.1),
    (0.3, 0.2, 2, 5, 2.5, 1),
    (4, 1, 1.5, 0.3, 2, 2),
    (6, 1.5, 2.5, 0.1, 0.1, 0.1),
    (0.5, 2.5, 0.2, 3, 2, 1),
)
_SHORTEST, _LONGEST = 4, 14


class HMM(NamedTuple):
    """Probabilities, each normalised over its last axis. A length is drawn from `lengths`."""

    words: list[str]
    tags: list[str]
    lengths: NDArray[np.int64]
    start: NDArray[np.float64]
    transitions: NDArray[np.float64]
    emissions: NDArray[np.float64]


def built_in() -> HMM:
    """Each tag's words follow Zipf's law."""
    words = sorted({word for line in _WORDS.values() for word in line.split()})
    emissions = np.zeros((len(_WORDS), len(words)))
    for row, line in zip(emissions, _WORDS.values(), strict=True):
        for rank, word in enumerate(line.split(), 2):
            row[words.index(word)] = 1 / rank
    tables = np.array(_START), np.array(_TRANSITIONS), emissions
    lengths = np.arange(_SHORTEST, _LONGEST + 1)
    return HMM(words, list(_WORDS), lengths, *(x / x.sum(-1, keepdims=True) for x in tables))


def counted(examples: list[Example]) -> HMM:
    """The most likely HMM for labelled sentences."""
    words, x = numbered(token[0] for example in examples for token in example.inputs)
    tags, y = numbered(str(label) for example in examples for label in example.labels)
    lengths = np.array([len(example.inputs) for example in examples])
    cuts = lengths.cumsum()[:-1]
    hmm: Any = count_hmm(np.split(x, cuts), np.split(y, cuts), len(tags))
    tables = hmm.start, hmm.transitions, hmm.emissions.probabilities
    return HMM(words, tags, lengths, *(np.asarray(table, float) for table in tables))


def sample(hmm: HMM, count: int, seed: int) -> list[Example]:
    """Sentences with their tags. The length is independent of both."""
    rng = np.random.RandomState(seed)

    def draw(table: NDArray[np.float64], rows: NDArray[np.intp]) -> NDArray[np.intp]:
        uniform, drawn = rng.rand(count), np.zeros(count, np.intp)
        for row in np.unique(rows):
            totals = table[row].cumsum()
            drawn[rows == row] = totals.searchsorted(uniform[rows == row] * totals[-1])
        return drawn

    states = [draw(hmm.start[None], np.zeros(count, np.intp))]
    while len(states) < hmm.lengths.max():
        states.append(draw(hmm.transitions, states[-1]))
    words = [draw(hmm.emissions, state) for state in states]
    lengths = hmm.lengths[rng.randint(0, len(hmm.lengths), count)]
    return [
        Example(
            [(hmm.words[w],) for w in x[:n]], [hmm.tags[k] for k in y[:n]], "a sampled sentence"
        )
        for x, y, n in zip(np.transpose(words), np.transpose(states), lengths, strict=True)
    ]


def optimum(hmm: HMM, examples: Sequence[Example]) -> dict[str, dict[str, float]]:
    """The true model's scores under each decoder."""
    lengths = np.array([len(example.inputs) for example in examples])
    words = np.zeros((len(examples), lengths.max()), int)
    index = {word: number for number, word in enumerate(hmm.words)}
    for row, example in zip(words, examples, strict=True):
        row[: len(example.inputs)] = [index[word] for (word,) in example.inputs]
    with np.errstate(divide="ignore"):
        potentials = np.log(hmm.emissions.T[words]), np.log(hmm.transitions), np.log(hmm.start)
    posterior = Chain(*potentials, lengths=lengths)

    def score(decoded: Any) -> dict[str, float]:
        predicted = ([hmm.tags[k] for k in row if k >= 0] for row in decoded.tolist())
        return metrics.score((x.labels for x in examples), predicted, spans=False).summary()

    return {"viterbi": score(mbr.zero_one(posterior)), "hamming": score(mbr.hamming(posterior))}


class SyntheticData(TextData):
    """How much to sample."""

    sentences: PositiveInt = Field(
        8000, description="The number of sentences to sample for training."
    )
    test_sentences: PositiveInt | None = Field(
        None,
        description="The number of sentences to sample for testing. By default it is half of "
        "data.sentences.",
    )
    source: TextData | None = Field(
        None,
        description="Labelled text on which to count the HMM that the sentences are sampled from. "
        "`seed` decides the sample.",
    )


class SyntheticTagger(Tagger):
    """Reports the true model's scores beside the trained one's."""

    config: "SyntheticConfig"

    def comparisons(self, runner: Runner, test: Gold, results: dict[str, Any]) -> dict[str, Any]:
        decoders = {
            name: test.scores(runner, name).summary()
            | {"optimum": best["accuracy"], "optimum_exact_match": best["exact_match"]}
            for name, best in optimum(self.config.hmm, test.examples).items()
        }
        best = decoders.get(results["decoder"], decoders["hamming"])
        return {"decoders": decoders, "test": results["test"] | {"optimum": best["optimum"]}}


class SyntheticConfig(TextConfig):
    """The text task, with no files to train on."""

    task: Literal["synthetic"] = "synthetic"  # type: ignore[assignment]
    data: SyntheticData = SyntheticData()

    tagger: ClassVar[type[Tagger]] = SyntheticTagger

    @cached_property
    def hmm(self) -> HMM:
        """The model that the sentences come from."""
        source = self.data.source
        return counted(TextConfig(data=source).split("train")) if source else built_in()

    def _conventions(self, examples: list[Example]) -> conventions.Conventions:
        return conventions.learn(list(map(self.words, examples)), [], cuts=True)

    def split(self, name: Split) -> list[Example]:
        for key in ("dataset", name):
            if getattr(self.data, key):
                raise UserError(
                    f"data.{key}: this config samples its data. For files, use `tagger`."
                )
        seed, share = {"train": (1, 1), "dev": (2, 8), "test": (3, 2)}[name]
        seed += 3 * self.seed % (2**32 - 4) if self.data.source else 0
        count = self.data.test_sentences if name == "test" else None
        return sample(self.hmm, count or max(self.data.sentences // share, 1), seed)

    def shared(self) -> Self:
        """With a source, the seed chooses the data too."""
        return super().shared().model_copy(update={"seed": self.seed if self.data.source else 0})
