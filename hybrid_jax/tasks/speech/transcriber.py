"""A pretrained CTC model as a recogniser, which transcribes and aligns with no training."""

import dataclasses
import itertools
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from hybrid_jax.data.hub import ModelFiles
from hybrid_jax.data.speech import SILENCE
from hybrid_jax.data.spelling import composed, sounded_letters
from hybrid_jax.data.timed import Timed
from hybrid_jax.pretrained.speech import SpeechEncoder, read_speech_encoder
from hybrid_jax.tasks.protocol import Answer
from hybrid_jax.tasks.speech.config import SpeechConfig
from hybrid_jax.tasks.speech.data import SpeechData
from hybrid_jax.tasks.speech.decoders import Tiers
from hybrid_jax.tasks.speech.inventory import FILLER, Inventory
from hybrid_jax.tasks.speech.recordings import Recording
from hybrid_jax.tasks.speech.systems import CTC
from hybrid_jax.tasks.speech.task import Recogniser

_NEVER = -1e4  # the filler's logit, which only alignment replaces


class Alphabet(Inventory):
    """The phones are a model's letters, and SILENCE stands for the mark that ends each word."""

    delimited: ClassVar[bool] = True

    def _spellings(self, word: str) -> Sequence[Sequence[str]]:
        """Punctuation and accents that the model lacks are dropped, and a hyphen parts words."""
        letters = []
        for written in composed(word).replace("\u2019", "'"):
            bare = unicodedata.normalize("NFD", written)[0]
            forms = written, written.upper(), written.lower(), bare.upper(), bare.lower()
            if letter := next(filter(self._numbers.__contains__, forms), None):
                letters.append(letter)
            elif written == "-" and letters:
                letters.append(SILENCE)
            elif sounded_letters(written):
                return []
        return [[*letters, SILENCE]] if letters else []

    def spellings(self, word: str, place: str) -> Sequence[Sequence[str]]:
        return self._spellings(word) or [[FILLER, SILENCE]]


class Transcriber(Recogniser):
    """Its features are the model's logits, so it has no network of its own, and no lexicon."""

    options = ("phones", "align", "textgrid")

    def __init__(self, inventory: Alphabet, encoder: SpeechEncoder) -> None:
        config = SpeechConfig(system=CTC(), data=SpeechData(timit_words=True))
        super().__init__(config, inventory, encoder)
        self.has_network = False
        self.decoders, self.search.units = dict.fromkeys(("greedy", "beam")), ("phones",)

    def tiers(self, answer: Answer, piece: Recording) -> Tiers:
        """A word is the letters between two marks. Symbols such as <unk> are no letters."""
        phones = super().tiers(answer, piece)["phones"]
        spoken = (x for x in phones if x.label not in self._special)
        runs = itertools.groupby(spoken, lambda x: x.label == SILENCE)
        words = [list(letters) for is_mark, letters in runs if not is_mark]
        return {
            "phones": phones,
            "words": [Timed(x[0].start, x[-1].end, "".join(y.label for y in x)) for x in words],
        }

    @cached_property
    def _special(self) -> set[str]:
        return {x for x in self.inventory.phones if x[:1] + x[-1:] in ("<>", "[]")}


def load_transcriber(name: str) -> Transcriber:
    """The wav2vec 2.0 or HuBERT model with a CTC head that is in a folder, or on the hub."""
    files = ModelFiles.fetch(name)
    encoder = read_speech_encoder(files, head=True)
    symbols, blank, mark = _symbols(files, encoder.module.symbols or 0)
    # Our CTC has its blank first, then silence and the other phones, and here the filler last.
    order = [blank, mark, *(x for x in range(len(symbols)) if x not in (blank, mark))]
    kernel, bias = (encoder.params["symbols"][x][..., order] for x in ("kernel", "bias"))
    head = {"kernel": np.pad(kernel, ((0, 0), (0, 1))), "bias": np.append(bias, np.float32(_NEVER))}
    encoder = dataclasses.replace(
        encoder,
        module=encoder.module.clone(symbols=len(order) + 1),
        params=encoder.params | {"symbols": head},
    )
    letters = [symbols[x] for x in order[2:]]
    phones, size = [SILENCE, *letters, FILLER], len(order) + 1
    inventory = Alphabet(
        phones,
        lexicon={},
        words=letters,  # any word can be recognised, and these are the shortest
        mean=np.zeros((1, size)).tolist(),
        deviation=np.ones((1, size)).tolist(),
        bigram=np.zeros((size, size)).tolist(),
        filler=True,
        encoder=encoder.record(),
    )
    return Transcriber(inventory, encoder)


def _symbols(files: ModelFiles, count: int) -> tuple[list[str], int, int]:
    """The name of each of the head's outputs, then the blank's number, and that of the mark."""
    settings = files.settings("tokenizer_config.json") if files.has("tokenizer_config.json") else {}
    numbers = files.settings("vocab.json")
    if not all(isinstance(x, int) for x in numbers.values()):
        raise files.refusal("has a vocab.json for several languages, which is not supported.")

    def number(key: str, *usual: str) -> Any:
        token = settings.get(key)
        names = [token.get("content") if isinstance(token, dict) else token, *usual]
        found = next((numbers[x] for x in names if x in numbers), count)
        if not 0 <= found < count:
            raise files.refusal(f"has no {key} in its vocab.json.")
        return found

    names = {x: name for name, x in numbers.items()}
    symbols = [names.get(x, f"<{x}>") for x in range(count)]
    return symbols, number("pad_token", "<pad>", "[PAD]"), number("word_delimiter_token", "|", " ")
