"""The `data` section of a speech config, and the recordings that it describes."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hybrid_jax.data.files import read_lines
from hybrid_jax.data.speech import (
    PLOSIVES,
    TIMIT_FOLDING,
    Corpus,
    Lexicon,
    Utterance,
    parse_lexicon,
    read_corpus,
)
from hybrid_jax.data.timed import Timed, ctm_name, read_ctm
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.splits import Sources, Split, Splits
from hybrid_jax.training.sections import Encoding, Location

logger = logging.getLogger(__name__)

_FEWEST_SPEAKERS = 4  # of whom one can be spared for development


class SpeechData(Sources):
    """Where the recordings are: a manifest, or AN4 or TIMIT as a folder or an archive."""

    lexicon: Location | None = Field(
        None,
        description="A file with the pronunciation of each word. Without one, a word's phones are "
        "its letters.",
    )
    lexicon_numbers: int | None = Field(
        None,
        ge=0,
        description="How many numbers, such as probabilities, stand between each word and its "
        "phones in the lexicon. It is needed only where the file leaves that unclear.",
    )
    encoding: Encoding = Field(
        "utf-8", description="The text encoding of the manifests, the transcripts and the lexicon."
    )
    pronunciations: Literal["all", "first"] = Field(
        "all",
        description="Whether training may use all of a word's pronunciations, or only the first "
        "in the lexicon.",
    )
    alignments: Location | None = Field(
        None, description="A CTM file with the times of the phones in the training recordings."
    )
    timit_phones: Literal["61", "39", "plosives"] = Field(
        "61",
        description="Which of TIMIT's phone sets to train on. The 61 phones are scored as the "
        "usual 39, and plosives is p, t, k, b, d, g and dx with one class for all the rest.",
    )
    timit_words: bool = Field(
        False, description="Read TIMIT's words in place of its phones. Their times are only scored."
    )
    skip_unusable: bool = Field(
        False, description="Log a recording that cannot be used, and go on without it."
    )
    unknown_words: Literal["refuse", "filler"] = Field(
        "refuse",
        description="What to do with a word that has no pronunciation. refuse makes its recording "
        "unusable. filler reports the word and gives it the phone spn, which matches any speech.",
    )
    hold_out: bool = Field(
        True,
        description="Whether development data is split from data.train. If false, training takes "
        "every recording, and its progress is scored on a few of them.",
    )

    def corpus(self, path: Path) -> Corpus:
        """The recordings in a file or a folder."""
        return read_corpus(path, self.encoding, lenient=self.skip_unusable)

    def given_lexicon(self) -> Lexicon | None:
        """The one in data.lexicon, if that is given."""
        if self.lexicon is None:
            return None
        lines = read_lines(self.lexicon, self.encoding)
        return parse_lexicon(lines, self.lexicon, self.lexicon_numbers)

    def examples(self, utterances: Iterable[Utterance]) -> list[Example]:
        """The utterances as examples, grouped by speaker."""
        return [Example(self._relabelled(x), source=x.place, group=x.speaker) for x in utterances]

    def ranks(self, examples: Sequence[Example], *, development: bool) -> NDArray[np.intp]:
        """Speakers, or single recordings where there are too few voices to give one up."""
        names = [x.group or x.inputs.name for x in examples]
        if development and len(set(names)) < _FEWEST_SPEAKERS:
            names = [x.inputs.name for x in examples]
        speakers, which = np.unique(names, return_inverse=True)
        return np.random.RandomState(0).permutation(len(speakers)).argsort()[which]

    def splits(self, read: Callable[[Split], list[Example]]) -> Splits:
        """Without `hold_out` there may be no development data yet."""
        if self.hold_out:
            return super().splits(read)
        train = read("train")
        train, test = (train, read("test")) if self.fold is None else self._fold(train, self.fold)
        return Splits(train, read("dev"), test)

    def _class_of(self, phone: str) -> str | None:
        if self.timit_phones == "39":
            return TIMIT_FOLDING.get(phone, phone)
        return phone if phone in PLOSIVES else "other"

    def _relabelled(self, utterance: Utterance) -> Utterance:
        if utterance.phones and utterance.marked and self.timit_words:
            words = tuple(x.label for x in utterance.marked().get("words", ()))
            return utterance._replace(words=words or None, phones=None)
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

    def aligned(self, utterances: list[Utterance]) -> list[Utterance]:
        """The utterances with their timed phones from data.alignments, if that is given."""
        if self.alignments is None:
            return utterances
        timed = read_ctm(self.alignments, self.encoding)
        for utterance in utterances:
            if ctm_name(utterance.name) not in timed:
                raise UserError(f"{self.alignments} has no phones for {utterance.name}.")
        return [x._replace(phones=tuple(timed[ctm_name(x.name)])) for x in utterances]

    def marked_phones(self) -> dict[str, list[Timed]]:
        """Those in data.alignments, if that file is still there, by `ctm_name`."""
        found = self.alignments and self.alignments.exists()
        return read_ctm(self.alignments, self.encoding) if self.alignments and found else {}

    def usable(self, items: Iterable[Any], prepare: Callable[[Any], Any]) -> list[Any]:
        """`prepare` on each item. A bad one stops the run, or is logged and left out."""
        prepared, faults = [], []
        for item in items:
            try:
                prepared.append(prepare(item))
            except UserError as error:
                if not self.skip_unusable:
                    raise UserError(
                        f"{error} To train without it, set data.skip_unusable=true."
                    ) from None
                logger.warning("Left out: %s", error)
                faults.append(error)
        if not prepared:
            raise UserError(" ".join(map(str, ["No recording is usable.", *faults[:1]])))
        return prepared
