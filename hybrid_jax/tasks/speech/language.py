"""The `language_model` section of a speech config, and the search for words that it drives."""

import contextlib
import itertools
import logging
import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, FiniteFloat, PositiveFloat, PositiveInt

from hybrid_jax.data.files import read_lines
from hybrid_jax.data.spelling import composed, folded, spoken_words
from hybrid_jax.errors import UserError
from hybrid_jax.language.arpa import read_arpa
from hybrid_jax.language.estimation import kneser_ney
from hybrid_jax.language.lattice import Lattice, Weights
from hybrid_jax.language.ngrams import END, START, UNKNOWN, NGramModel, Table, is_marker, words_of
from hybrid_jax.language.search import WordSearch, lexicon_search
from hybrid_jax.mbr.candidates import word_error
from hybrid_jax.structures.state_graph.speech import Pronunciations, Topology
from hybrid_jax.tasks.speech.inventory import Inventory
from hybrid_jax.training.sections import Location, Section

logger = logging.getLogger(__name__)

DECODERS = ("ngram", "ngram_mbr")
_WEIGHTS = (0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0, 2.8, 4.0, 5.6, 8.0)
_PENALTIES = (-4.0, -3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0, 4.0)  # times the weights' temperature
_ROUNDS = 3  # of tuning, at most
_TUNED_RECORDINGS = 500  # at most


class LanguageModel(Section):
    """The n-gram model under which words are recognised. The run folder keeps a copy of it."""

    path: Location | None = Field(
        None,
        description="An ARPA file, which may be gzipped. Without one, a model is estimated from "
        "the training transcripts.",
    )
    text: Location | None = Field(
        None, description="A file with a sentence on each line, to add to the training transcripts."
    )
    order: int = Field(
        3,
        ge=1,
        le=9,
        description="The length of the longest n-grams, in a model that is estimated from text.",
    )
    weight: PositiveFloat | None = Field(
        None,
        description="How much the language model counts against the audio. By default it is tuned "
        "on development data.",
    )
    word_penalty: FiniteFloat | None = Field(
        None, description="What each word costs, in nats. By default it is tuned with the weight."
    )
    beam: PositiveFloat = Field(
        20.0, description="How far a path may fall behind the best in the search, in nats."
    )
    width: PositiveInt = Field(64, description="The most paths that the search keeps at a frame.")

    def build(
        self, transcripts: Sequence[Sequence[str]], words: Sequence[str], encoding: str
    ) -> NGramModel:
        """The model in `path`, or else one estimated from text, which also knows these `words`."""
        if self.path and self.text:
            raise UserError("language_model: give path, a finished model, or text; not both.")
        if self.path:
            return read_arpa(self.path, encoding)
        prose = map(spoken_words, read_lines(self.text, encoding) if self.text else ())
        sentences = (
            [word for word in words_of(folded(" ".join(x))) if word not in (START, END)]
            for x in itertools.chain(transcripts, filter(None, prose))
        )
        return kneser_ney(sentences, self.order, vocabulary=words_of(folded(" ".join(words))))


class Words:
    """Searches a recording's scores for words, under a language model.

    Without one, the model is that of the word loop, so that every run has k-best lists and
    confidences. `acoustic_scale` is the system's own, which brings its scores near to nats.
    """

    def __init__(
        self,
        config: LanguageModel | None,
        model: NGramModel | None,
        inventory: Inventory,
        topology: Topology,
        acoustic_scale: float,
    ) -> None:
        self.config, self.model = config or LanguageModel(), model
        self._inventory, self._topology, self._scale = inventory, topology, acoustic_scale

    @cached_property
    def vocabulary(self) -> dict[str, Pronunciations]:
        """The inventory's words, and those of the model that are made of the same phones."""
        inventory, silence = self._inventory, [self._inventory.silence]
        words: dict[str, Pronunciations] = {
            word: inventory.pronunciations(word, word) for word in inventory.words
        }
        phones = {phone for each in words.values() for entry in each for phone in entry}
        seen = set(map(folded, words))
        for written in self.model.words if self.model else ():
            word = inventory.entry(written) if inventory.lexicon else composed(written.lower())
            if not is_marker(word) and folded(word) not in seen:
                with contextlib.suppress(UserError):  # the word cannot be pronounced
                    each = inventory.pronunciations(word, word)
                    if each := [x for x in each if phones.issuperset(x) and x != silence]:
                        words[word] = each
                        seen.add(folded(word))
        return words

    def check(self) -> None:
        """Say what can be recognised, and refuse a model that is for other words altogether."""
        assert self.model
        known = set(map(folded, self.model.words))
        lacking = [word for word in self._inventory.words if folded(word) not in known]
        if self.config.path and len(lacking) == len(self.vocabulary):
            raise UserError(f"language_model.path: {self.config.path} has none of the words.")
        logger.info(
            "With the language model %s words can be recognised%s.",
            f"{len(self.vocabulary):,}",
            f", of which it lacks {len(lacking):,}, such as {lacking[0]!r}" if lacking else "",
        )

    @cached_property
    def _search(self) -> WordSearch:
        return lexicon_search(
            self._topology,
            self.vocabulary,
            self.model or _unigrams(self._inventory),
            silence=self._inventory.silence,
            beam=self.config.beam,
            width=self.config.width,
        )

    def weights(self, tuned: dict[str, float]) -> Weights:
        """Those of the config, or else those among the run's `tuned` scales."""
        if not self.model:
            return Weights(self._scale / tuned.get("words", self._scale), 0.0)
        given = self.config.model_dump(include=set(Weights._fields), exclude_none=True)
        values = {"weight": 1.0, "word_penalty": 0.0} | tuned | given
        return Weights(values["weight"], values["word_penalty"])

    def lattice(self, scores: NDArray[Any], weights: Weights) -> Lattice:
        """The sentences that one recording's scores [frames, outputs] may stand for."""
        self._search.weights = weights
        return self._search(self._scale * scores)

    def tune(self, dev: Sequence[tuple[NDArray[Any], Sequence[str]]]) -> dict[str, float]:
        """The weight and the penalty for some recordings' scores and their true words.

        One search leaves lattices that can be scored under a whole grid. They favour the weights
        that made them, so the search is repeated at the best. The errors are smoothed over the
        grid, because with little data the lowest single count is mostly luck.
        """
        from scipy.ndimage import gaussian_filter

        grid = [
            [self.weights({"weight": x, "word_penalty": y * max(x, 1)}) for y in _PENALTIES]
            for x in _WEIGHTS
        ]
        points, best = list(itertools.chain(*grid)), self.weights({})
        distances = [abs(math.log(x.weight)) + abs(x.word_penalty) for x in points]
        sample, tried = dev[:: math.ceil(len(dev) / _TUNED_RECORDINGS)], set[Weights]()
        while best not in tried and len(tried) < _ROUNDS and len(set(points)) > 1:
            tried.add(best)
            errors = np.sum([_errors(self.lattice(x, best), y, points) for x, y in sample], 0)
            smooth = gaussian_filter(errors.reshape(len(grid), -1) * 1.0, 1, mode="nearest")
            best = points[np.lexsort([distances, smooth.ravel().round(6)])[0]]
        return best._asdict()


def _errors(lattice: Lattice, spoken: Sequence[str], points: list[Weights]) -> list[int]:
    """The word errors of a lattice's best sentence under each of some weights."""
    true = list(map(folded, spoken))
    count = cache(lambda *words: word_error(list(map(folded, words)), true))
    return [count(*(link.text for link in lattice.path(weights))) for weights in points]


def _unigrams(inventory: Inventory) -> NGramModel:
    """The word loop as a language model, in which a sentence ends at no cost."""
    counts = dict(zip(inventory.words, inventory.word_counts or itertools.repeat(1), strict=False))
    total = sum(counts.values())
    chances = {UNKNOWN: 1 / total, START: 1, END: 1} | {x: n / total for x, n in counts.items()}
    size, log_probs = len(chances), np.log10(list(chances.values()))
    table = Table(np.arange(size)[:, None], log_probs, np.zeros(size))
    return NGramModel.from_tables(list(chances), [table])
