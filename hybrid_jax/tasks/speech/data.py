"""The `data` section of a speech config, and the recordings that it describes."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, PositiveInt

from hybrid_jax.data.files import read_lines
from hybrid_jax.data.speech import (
    PLOSIVES,
    TIMIT_FOLDING,
    Lexicon,
    Utterance,
    parse_lexicon,
    read_corpus,
)
from hybrid_jax.data.timed import Timed, ctm_name, read_ctm
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.splits import Sources
from hybrid_jax.training.sections import Encoding, Location

logger = logging.getLogger(__name__)


class Splits(NamedTuple):
    """The utterances of each split, and the lexicon if there is one."""

    train: list[Utterance]
    dev: list[Utterance]
    test: list[Utterance]
    lexicon: Lexicon | None


class SpeechData(Sources):
    """Where the recordings are: a manifest, or AN4 or TIMIT as a folder or an archive."""

    lexicon: Location | None = Field(
        None, description="Without one, a word's phones are its letters."
    )
    lexicon_numbers: int | None = Field(
        None,
        ge=0,
        description="How many numbers stand between a word and its phones, if that is unclear.",
    )
    encoding: Encoding = Field("utf-8", description="Of manifests, transcripts and the lexicon.")
    pronunciations: Literal["all", "first"] = Field(
        "all", description="Those that training may use."
    )
    alignments: Location | None = Field(None, description="Timed phones for training, as CTM.")
    timit_phones: Literal["61", "39", "plosives"] = Field(
        "61",
        description="61 are scored as 39; plosives are p t k b d g dx and one class for the rest.",
    )
    folds: PositiveInt = Field(4, description="Groups of speakers, for cross-validation.")
    fold: int | None = Field(None, ge=0, description="The group to test on, counting from 0.")
    skip_unusable: bool = Field(False, description="Log and leave out a bad training recording.")

    def read(self, path: Path, *, whole: bool = False) -> list[Utterance]:
        """A file's utterances. Of a corpus with its own test set, only that unless `whole`."""
        corpus = read_corpus(path, self.encoding)
        utterances = corpus.train + corpus.test if whole else corpus.test or corpus.train
        return list(map(self._relabelled, utterances))

    def splits(self) -> Splits:
        """All the utterances. Development speakers are split from train if there is no data.dev."""
        train_path, dev_path, test_path = self.path("train"), self.path("dev"), self.path("test")
        assert train_path is not None
        corpus = read_corpus(train_path, self.encoding)
        train, test = (list(map(self._relabelled, part)) for part in (corpus.train, corpus.test))
        if self.fold is not None:
            speakers = _speakers(train)
            if not self.fold < self.folds <= len(speakers) or test_path:
                raise UserError(
                    f"data.fold: needs fold < folds <= the {len(speakers)} speakers, "
                    "and no data.test."
                )
            train, test = _hold_out(train, speakers[self.fold :: self.folds])
        test = self.read(test_path) if test_path else test
        if dev_path:
            dev = self.read(dev_path)
        else:
            if len(_speakers(train)) < 4:  # too few voices to give one up
                train = [x._replace(speaker="") for x in train]
            if len(speakers := _speakers(train)) < 2:
                raise UserError(f"{train_path}: too few recordings to split development data from.")
            count = min(max(round(self.dev_fraction * len(speakers)), 1), len(speakers) - 1)
            train, dev = _hold_out(train, speakers[:count])
        lexicon = (
            parse_lexicon(
                read_lines(self.lexicon, self.encoding), self.lexicon, self.lexicon_numbers
            )
            if self.lexicon
            else corpus.lexicon
        )
        return Splits(self._aligned(train), dev, test, lexicon)

    def _class_of(self, phone: str) -> str | None:
        if self.timit_phones == "39":
            return TIMIT_FOLDING.get(phone, phone)
        return phone if phone in PLOSIVES else "other"

    def _relabelled(self, utterance: Utterance) -> Utterance:
        if utterance.phones is None or self.timit_phones == "61":
            return utterance
        phones: list[Timed] = []
        for start, end, label in utterance.phones:
            new = self._class_of(label)
            if phones and (new is None or new == phones[-1].label == "other"):
                phones[-1] = phones[-1]._replace(end=end)
            elif new:
                phones.append(Timed(start, end, new))
        return utterance._replace(phones=tuple(phones))

    def _aligned(self, utterances: list[Utterance]) -> list[Utterance]:
        if self.alignments is None:
            return utterances
        timed = read_ctm(self.alignments, self.encoding)
        for utterance in utterances:
            if ctm_name(utterance.name) not in timed:
                raise UserError(f"{self.alignments} has no phones for {utterance.name}.")
        return [x._replace(phones=tuple(timed[ctm_name(x.name)])) for x in utterances]

    def usable(self, items: Iterable[Any], prepare: Callable[[Any], Any]) -> list[Any]:
        """`prepare` on each training item. A bad one stops the run, or is logged and left out."""
        prepared = []
        for item in items:
            try:
                prepared.append(prepare(item))
            except UserError as error:
                if not self.skip_unusable:
                    raise UserError(
                        f"{error} To train without it, set data.skip_unusable=true."
                    ) from None
                logger.warning("Left out: %s", error)
        if not prepared:
            raise UserError("data.train: no recording is usable.")
        return prepared


def _speakers(utterances: list[Utterance]) -> list[str]:
    """In an order that looks random and never changes."""
    names = sorted({x.speaker or x.name for x in utterances})
    return [names[i] for i in np.random.RandomState(0).permutation(len(names))]


def _hold_out(
    utterances: list[Utterance], speakers: list[str]
) -> tuple[list[Utterance], list[Utterance]]:
    held = set(speakers)
    rest, out = (
        [x for x in utterances if ((x.speaker or x.name) in held) == side] for side in (False, True)
    )
    return rest, out
