"""What a recogniser knows beside its weights: phones, words, and counts from training."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.data.lexicons import probability
from hybrid_jax.data.speech import SILENCE, TIMIT_FOLDING, Lexicon, Utterance
from hybrid_jax.data.spelling import folded, sounded_letters
from hybrid_jax.data.timed import Timed
from hybrid_jax.errors import UserError
from hybrid_jax.spellings import composed
from hybrid_jax.structures.state_graph import speech as graphs
from hybrid_jax.tasks.speech.recordings import Recording
from hybrid_jax.training import devices, hosts

logger = logging.getLogger(__name__)

FILLER = "spn"  # the phone of a word that cannot be pronounced, as Kaldi and its kin name it

_LARGEST_LOOP = 2000  # words
_OVERRUN = 0.5  # seconds by which timed phones may outlast their audio


@dataclass
class Inventory:
    """Stored as JSON. A corpus of phones alone, like TIMIT, has no words and no silence phone."""

    phones: list[str]
    lexicon: dict[str, list[list[str]]]  # empty where words are spelled by their letters
    words: list[str]  # those that can be recognised
    mean: list = field(default_factory=list)  # of the features
    deviation: list = field(default_factory=list)
    bigram: list[list[float]] = field(default_factory=list)
    word_counts: list[float] = field(default_factory=list)
    durations: list[float] = field(default_factory=list)  # in frames, if training had alignments
    log_priors: list[float] = field(default_factory=list)  # of the outputs, likewise
    scales: dict[str, float] = field(default_factory=dict)  # acoustic, tuned for per and for wer
    # A run from before a field existed has its default, and so behaves as it was trained to.
    even_pauses: bool = False  # whether zeros and long pauses are levelled, and not averaged
    only_sounded: bool = False  # whether punctuation and silent marks are left out of spellings
    # Of each pronunciation, for the words that have one whose probability is not 1.
    probabilities: dict[str, list[float]] = field(default_factory=dict)
    filler: bool = False  # whether a word that cannot be pronounced becomes FILLER
    unknown_words: dict[str, int] = field(default_factory=dict)  # how often training had each
    encoder: dict[str, Any] = field(default_factory=dict)  # the record of a pretrained one

    delimited: ClassVar[bool] = False  # whether each word's phones end with a mark, named SILENCE

    @classmethod
    def of(cls, utterances: Sequence[Utterance], lexicon: Lexicon | None) -> "Inventory":
        """The phones and words of a new run. `count` adds the statistics."""
        new = partial(cls, even_pauses=True, only_sounded=True)
        if all(x.words is None for x in utterances):
            return new(sorted({p.label for x in utterances for p in x.phones or ()}), {}, [])
        heard = sorted({composed(word.lower()) for x in utterances for word in x.words or ()})
        if not lexicon:
            letters = {letter for word in heard for letter in sounded_letters(word)}
            return new([SILENCE, *sorted(letters)], {}, list(filter(sounded_letters, heard)))

        def phones_of(words: Iterable[str]) -> set[str]:
            return {phone for word in words for entry in lexicon[word] for phone in entry}

        stored = {word: list(map(list, entries)) for word, entries in lexicon.items()}
        inventory = new([SILENCE, *sorted(phones_of(lexicon) - {SILENCE})], stored, [])
        chances = {word: list(map(probability, entries)) for word, entries in lexicon.items()}
        inventory.probabilities = {word: x for word, x in chances.items() if min(x) < 1}
        trained = set(map(inventory.entry, heard)) & set(lexicon)
        known = phones_of(trained) | {SILENCE}
        # A word with a phone that training never has would only ever be a wrong answer.
        candidates = lexicon if len(lexicon) <= _LARGEST_LOOP else trained
        words = [word for word in candidates if any(known >= set(x) for x in lexicon[word])]
        inventory.words = sorted(word for word in words if stored[word] != [[SILENCE]])
        if not inventory.words:
            raise UserError("data.lexicon has none of the training words.")
        logger.info("%d of the lexicon's %d words can be recognised.", len(words), len(lexicon))
        return inventory

    def with_filler(self) -> "Inventory":
        """This inventory, in which a word that cannot be pronounced becomes the filler."""
        if not self.words:
            return self
        return replace(self, phones=list(dict.fromkeys([*self.phones, FILLER])), filler=True)

    def continuing(self, earlier: "Inventory") -> "Inventory":
        """This inventory of new data, for a network that starts from an earlier run's weights.

        It hears as that run did. Without a lexicon of its own it takes that run's, and it keeps
        that run's phones and counts for as long as the new data adds nothing to them.
        """
        lexicon = self.lexicon, self.probabilities
        same_spelling = not self.lexicon or lexicon == (earlier.lexicon, earlier.probabilities)
        if same_spelling and bool(self.words) == bool(earlier.words):
            inherits = earlier.lexicon and not self.lexicon
            if inherits or {*self.words, *self.phones} <= {*earlier.words, *earlier.phones}:
                return replace(earlier, scales={})
        covered = bool(self.words) == bool(earlier.words) and set(self.phones) <= set(
            earlier.phones
        )
        return replace(
            self,
            phones=earlier.phones if covered else self.phones,
            words=sorted({*self.words, *earlier.words})
            if covered and same_spelling
            else self.words,
            mean=earlier.mean,
            deviation=earlier.deviation,
            even_pauses=earlier.even_pauses,
        )

    def count(self, recordings: Sequence[Recording], *, moments: bool = True) -> None:
        """Estimate the features' moments, the words' frequencies and the phone bigram.

        Without `moments` the features stay as they are, as an encoder's samples must.
        """
        if moments:
            self._count_moments(recordings)
        else:
            shape = recordings[0].features().shape[2:]
            self.mean, self.deviation = np.array([np.zeros(shape), np.ones(shape)]).tolist()
        self.count_units(recordings)

    def _count_moments(self, recordings: Sequence[Recording]) -> None:
        parts = devices.count()

        def moments(part: int) -> list[Any]:
            own = (x.features()[x.heard()].astype(np.float32) for x in recordings[part::parts])
            sums = (np.array([(x**n).sum(0, float) for n in range(3)]) for x in own)
            return np.asarray(sum(sums)).tolist()

        sums: Any = sum(np.array(get()) for get in hosts.share_out(moments, parts))
        mean, square = sums[1:] / sums[0]
        self.mean, self.deviation = np.array(
            [mean, np.sqrt(np.maximum(square - mean**2, 1e-6))]
        ).tolist()

    def count_units(self, recordings: Sequence[Recording]) -> None:
        """Estimate the words' frequencies and the phone bigram."""
        said = Counter(folded(word) for x in recordings for word in x.utterance.words or ())
        self.unknown_words = dict(
            Counter(word for x in recordings for word in self.unknown(x.utterance)).most_common()
        )
        self.word_counts = [said[folded(word)] + 1 for word in self.words]
        sequences: Counter[tuple[int, ...]] = Counter()
        for recording in recordings:
            words = [entries[0] for entries in self.transcript(recording.utterance)]
            if self.silence is None:
                sequences[tuple(words[0])] += 1
                continue
            # Where the pauses fall is unknown, so count once with them all and once with none.
            sequences[(0, *(phone for word in words for phone in (*word, 0)))] += 1
            sequences[(0, *(phone for word in words for phone in word), 0)] += 1
        self.bigram = graphs.count_bigram(sequences, len(self.phones)).tolist()

    def count_frames(
        self, recordings: Sequence[Recording], step: float, topology: graphs.Topology
    ) -> None:
        """Estimate the phones' durations and the outputs' priors from timed phones."""
        segments = [x for recording in recordings for x in self.frame_phones(recording, step)]
        (phones, sizes), size = np.transpose(segments), len(self.phones)
        frames, seen = np.bincount(phones, sizes, size), np.bincount(phones, None, size)
        self.durations = ((frames + 3) / (seen + 1)).tolist()  # an unseen phone lasts 3 frames
        outputs = np.concatenate([topology.stretch(*x) for x in segments])
        counts = np.bincount(outputs, None, size * topology.per_phone) + 1
        self.log_priors = np.log(counts / counts.sum()).tolist()

    @cached_property
    def bigram_table(self) -> NDArray[np.float32]:
        return np.array(self.bigram, np.float32)

    @property
    def silence(self) -> int | None:
        return 0 if self.words else None

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {composed(phone): number for number, phone in enumerate(self.phones)}

    @cached_property
    def _folded(self) -> dict[str, str]:
        return {folded(word): word for word in self.lexicon}

    def entry(self, word: str) -> str:
        """The word as the lexicon has it, whatever its case and Unicode form."""
        return word if word in self.lexicon else self._folded.get(folded(word), word)

    def spellings(self, word: str, place: str) -> Sequence[Sequence[str]]:
        """A word's pronunciations."""
        if found := self._spellings(word):
            return found
        if not self.filler:
            raise UserError(f"{place}: the word {word!r} is not in the lexicon.")
        return [[FILLER]]

    def unknown(self, utterance: Utterance) -> list[str]:
        """The words of a transcript that become the filler."""
        words = utterance.words if self.filler else None
        return [word for word in words or () if not self._spellings(word)]

    def _spellings(self, word: str) -> Sequence[Sequence[str]]:
        if not self.lexicon:
            letters = self._letters(word)
            return [] if self.filler and not self._numbers.keys() >= set(letters) else [letters]
        if self.entry(word) in self.lexicon or not self.filler:
            return self.lexicon.get(self.entry(word), [])
        # Before giving a word up, try it with a plain apostrophe, and then as parts with hyphens.
        plain = word.replace("\u2019", "'")
        for parts in [plain], re.split("[-\u2010]", plain):
            if all(self.entry(part) in self.lexicon for part in parts):
                return [[phone for part in parts for phone in self.lexicon[self.entry(part)][0]]]
        return []

    def _letters(self, word: str) -> list[str]:
        if self.only_sounded:
            return sounded_letters(word) or [SILENCE]
        # An older run has the letters of its training text, in whichever form that was.
        forms = [word.lower(), composed(word.lower()), unicodedata.normalize("NFD", word.lower())]
        return list(next(filter(set(self.phones).issuperset, forms), forms[0]))

    def numbered(self, phones: Sequence[str], place: str) -> list[int]:
        for phone in phones:
            if composed(phone) not in self._numbers:
                raise UserError(f"{place}: the model has no phone {phone!r}.")
        return [self._numbers[composed(phone)] for phone in phones]

    def pronunciations(self, word: str, place: str) -> list[list[int]]:
        """A word's pronunciations as numbers, with the probabilities that graphs weigh them by."""
        spellings = self.spellings(word, place)
        chances = self.probabilities.get(self.entry(word), [1.0] * len(spellings))
        return [
            graphs.Pronunciation(self.numbered(phones, place), chance)
            for phones, chance in zip(spellings, chances, strict=True)
        ]

    def _spoken(self, utterance: Utterance) -> list[Sequence[Sequence[str]]]:
        """Each word's pronunciations. Phones alone count as one word."""
        if self.words and utterance.words is not None:
            return [self.spellings(word, utterance.place) for word in utterance.words]
        if not self.words and utterance.phones:
            return [[[phone.label for phone in utterance.phones]]]
        raise UserError(
            f"{utterance.place} has no transcript of {'words' if self.words else 'phones'}."
        )

    def transcript(self, utterance: Utterance) -> list[list[list[int]]]:
        """Each word's pronunciations, as numbers."""
        place = utterance.place
        if self.words and utterance.words is not None:
            return [self.pronunciations(word, place) for word in utterance.words]
        return [[self.numbered(x, place) for x in word] for word in self._spoken(utterance)]

    def reference(self, utterance: Utterance) -> list[str]:
        """The phones against which errors are counted: each word's first pronunciation."""
        return self.scored([phone for word in self._spoken(utterance) for phone in word[0]])

    def scored(self, phones: Sequence[str]) -> list[str]:
        """Phones as they are scored: without silence between words, and TIMIT's 61 as 39."""
        if self.words:
            return [phone for phone in phones if phone not in (SILENCE, self.filler and FILLER)]
        return [kept for phone in phones if (kept := TIMIT_FOLDING.get(phone, phone))]

    def frame_phones(self, recording: Recording, step: float) -> list[tuple[int, int]]:
        """(phone, frames) in order, covering the recording. A phone with no frame is left out."""
        utterance, frames = recording.utterance, recording.frames
        if not utterance.phones:
            raise UserError(
                f"{utterance.place} has no timed phones, which this system trains on. "
                "Give data.alignments."
            )
        timed = list(utterance.phones)
        if timed[-1].end > recording.seconds + _OVERRUN:
            raise UserError(
                f"{utterance.place} lasts {recording.seconds:g} seconds, but its phones end at "
                f"{timed[-1].end:g}. The times of data.alignments are seconds from its start."
            )
        if self.words:  # a CTM file may leave silence out
            gaps = zip(
                [0, *(x.end for x in timed)],
                [*(x.start for x in timed), frames * step],
                strict=True,
            )
            timed = sorted([*timed, *(Timed(a, b, SILENCE) for a, b in gaps if b - a > step / 2)])
        edges: NDArray[np.intp] = np.array(
            [0, *(min(round(x.start / step), frames) for x in timed[1:]), frames]
        )
        phones = self.numbered([x.label for x in timed], utterance.place)
        return [
            (phone, size)
            for phone, size in zip(phones, np.diff(edges).tolist(), strict=True)
            if size > 0
        ]
