"""The words of transcripts: when two are the same, and which of their characters are sounded."""

import re
import unicodedata

from hybrid_jax.spellings import composed

_SPOKEN_SIGNS = "%&@#§"  # punctuation to Unicode, but read aloud
_PART_OF_WORD = "'\u2019<>[]{}"  # as in 'em, and in marks for noises such as [laughter]
# Dashes, ellipses, semicolons, and commas other than those of 1,000 part words even with no space.
_BETWEEN_WORDS = re.compile(r"[\u2014\u2026;]|--|\.\.\.|(?<!\d),|,(?!\d)")
# Unicode's combining classes of the marks that are sounds: the vowel signs of Indic scripts (0),
# the vowel points of Hebrew, Arabic and Syriac (10 to 36), and some Telugu, Thai, Lao and Tibetan
# vowels. The other classes are accents, tone marks, and signs such as the virama.
_VOWEL_CLASSES = {0, *range(10, 37), 84, 91, 103, 118, 129, 130, 132}


def folded(word: str) -> str:
    """What all the ways to write a word share, in any case and in any Unicode form."""
    return composed(unicodedata.normalize("NFD", word).casefold())


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P") and character not in _SPOKEN_SIGNS


def sounded_letters(word: str) -> list[str]:
    """A word's lower-case letters, without punctuation, joiners, or marks that are not vowels.

    >>> "".join(sounded_letters("L'E\\u0301te\\u0301,"))
    'lété'
    """
    return [
        letter
        for letter in composed(word.lower())
        if not _is_punctuation(letter)
        and unicodedata.category(letter) != "Cf"
        and unicodedata.combining(letter) in _VOWEL_CLASSES
    ]


def spoken_words(sentence: str) -> tuple[str, ...]:
    """The words of written prose, without the punctuation around them.

    >>> spoken_words('"Well - it\\'s [cough] half-past two."')
    ('Well', "it's", '[cough]', 'half-past', 'two')
    >>> spoken_words("one,two--1,000")
    ('one', 'two', '1,000')
    """
    marks = "".join(x for x in set(sentence) if _is_punctuation(x) and x not in _PART_OF_WORD)
    words = (word.strip(marks) for word in _BETWEEN_WORDS.sub(" ", sentence).split())
    return tuple(word for word in words if sounded_letters(word))
