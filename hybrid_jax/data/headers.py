"""The names that people give to the columns of a tagged file, by which a header is known."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from hybrid_jax.spellings import composed, is_tag

# Each list is in order of preference. Names are compared as `_plain` leaves them.
WORDS = "word words token tokens form wordform text char character".split()
_TARGETS = """label labels tag tags ner nertag nertags nerlabel ne netag entity bio biotag iob
iobtag chunk chunktag class gold target""".split()
LABELS = [*_TARGETS, "pos", "postag", "postags", "upos", "xpos"]
SENTENCES = """sentenceid sentid sentenceidx sentenceindex sentencenumber sentenceno sentencenum
sentidx sentno sentnum sequenceid seqid sentence sent""".split()
PREDICTED = "predicted"
_OTHERS = "id idx index lemma tokenid wordid docid pred prediction".split()
_KNOWN = {*WORDS, *LABELS, *SENTENCES, *_OTHERS, PREDICTED, ""}


def folded(name: str) -> str:
    """A column's name, whatever its case and however its accents are encoded."""
    return composed(name).lower()


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def find(names: Sequence[str], wanted: Sequence[str]) -> int | None:
    """The column with the first of the wanted names that a header has."""
    plain = list(map(_plain, names))
    return next((plain.index(name) for name in wanted if name in plain), None)


def label_column(names: Sequence[str]) -> int | None:
    """The column of the labels, if a header leaves no doubt about it.

    Of several that could be, the one with the likeliest name must also be the last. A part of
    speech is no rival to another label.
    """
    likeliest = find(names, LABELS)
    if likeliest is None:
        return 1 if len(names) == 2 and find(names, WORDS) != 1 else None
    return likeliest if find(names[likeliest + 1 :], _TARGETS) is None else None


def is_header(cells: Sequence[str], given: Collection[str]) -> bool:
    """Whether a file's first line names its columns. `given` are the names in the user's config.

    >>> is_header(["Sentence #", "Word", "POS", "Tag"], ()), is_header(["word", "NN"], ())
    (True, False)
    """
    if len(cells) < 2 or is_tag(cells[-1]):
        return len(cells) == 1 and cells[0] in given
    if not set(map(folded, cells)).isdisjoint(map(folded, given)):
        return True
    if find(cells, WORDS) is None:
        return False
    named = set(map(_plain, cells))
    return not named.isdisjoint(LABELS) or (named <= _KNOWN and not named <= {*WORDS, ""})
