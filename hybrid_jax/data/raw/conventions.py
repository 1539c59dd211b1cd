"""How a corpus writes its words, learnt from its tokens, so that raw text can be made like it."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from hybrid_jax.data.raw.boundaries import boundaries
from hybrid_jax.spellings import composed

SPACE = "\u2423"  # the item that stands for any run of white space among characters
ADDRESS = re.compile(
    r"\b(?:https?://|www\.)[!#-;=?-~]*[\w/=]|(?<![\w.+-])[\w.+-]+@\w[\w.-]*\w", re.ASCII | re.I
)
MARK = re.compile(r"[^\w\s]|_")

_SUFFIX = re.compile(r"([^\W\d_]?'|-)[^\W\d_]{1,4}")  # 's, n't, and the French -il
_PREFIX = re.compile(r"[^\W\d_]{1,6}'")  # l' and dell'
_RARE = 0.002  # of the tokens: what a corpus has less often than this, it has by accident
_LEAST_EVIDENCE = 2  # occurrences, for a rule that will apply to words never seen
# A mark between two tokens may have had spaces around it, as a dash has, so it counts for less.
_WEIGHT_APART = 1 / 3
_FAR_COMMONER = 10  # times: a mark is then replaced by what stands in for it
_LONGEST_WHOLE = 24  # characters
_STOPS = frozenset(".,;:!?\u3002\uff0c\u3001\u0964\u060c\u061f")
# What a corpus may write in place of a mark. Most are the Penn Treebank's.
_STAND_INS = {
    **dict.fromkeys("\u2018\u2019", ("'",)),
    **dict.fromkeys("\u201c\u201e\u00ab", ("``", '"')),
    **dict.fromkeys('\u201d\u00bb"', ("''", '"')),
    "\u2013": ("-",),
    "\u2014": ("--",),
    "\u2026": ("...",),
    "(": ("-LRB-", "-lrb-"),
    ")": ("-RRB-", "-rrb-"),
    "[": ("-LSB-", "-lsb-"),
    "]": ("-RSB-", "-rsb-"),
    "{": ("-LCB-", "-lcb-"),
    "}": ("-RCB-", "-rcb-"),
}


@dataclass(frozen=True)
class Conventions:
    """Where a corpus departs from Unicode's rules. Words in these tables are `folded`.

    The defaults are for text of which no tokens were seen. They cut at apostrophes, so that a name
    can be told from the rest of `Ann's` and `d'Oslo` in any language.
    """

    characters: bool = False  # each token is one character
    spaces: bool = False  # and white space is a token too
    case: Literal["lower", "upper"] | None = None  # the only one that the corpus has
    marks: Sequence[str] | None = None  # the only punctuation, in a corpus that has none as a rule
    addresses: bool = True  # a web or e-mail address is one word
    joints: Mapping[str, bool] = field(default_factory=lambda: {"a'a": False})  # see `joints_in`
    prefixes: Sequence[str] = ()  # clitics, which are words of their own
    suffixes: Sequence[str] = ()
    whole: Sequence[str] = ()  # words that Unicode's rules would cut, such as e-mail
    contractions: Mapping[str, Sequence[str]] = field(default_factory=dict)  # du is de and le
    abbreviations: Sequence[str] = ()  # after these, a full stop does not end the sentence
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # such as -LRB- for a bracket


def folded(word: str) -> str:
    """A word whatever its case, its kind of apostrophe, and the encoding of its accents."""
    return composed(word.lower().replace("\u2019", "'"))


def is_punctuation(word: str) -> bool:
    """Whether a word is nothing but punctuation."""
    return all(unicodedata.category(character)[0] == "P" for character in word)


def are_characters(tokens: Iterable[str]) -> bool:
    """Whether each token is what a reader takes for one character, with any accents on it."""
    return all(len(x) == 1 or len(boundaries(x, "Character")) == 2 for x in tokens)


def _kind(character: str) -> str:
    """`a` for a letter or its accent, `0` for a digit, and otherwise nothing."""
    return {"L": "a", "M": "a", "N": "0"}.get(character and unicodedata.category(character)[0], "")


def _joint(text: str, at: int) -> tuple[str, tuple[int, ...]] | None:
    mark, after = text[at], text[at + 1 : at + 2]
    category = unicodedata.category(mark)
    if not (category[0] == "P" or category in ("Sm", "Sc")):
        return None
    third, second, before = list(text[max(at - 3, 0) : at].rjust(3))
    left, right = _kind(before), _kind(after)
    if left and right and not unicodedata.category(after).startswith("M"):
        return left + mark + right, (at, at + 1)
    if after == mark:
        return mark + mark, (at + 1,)
    if mark in "@#" and after.isalpha():
        return mark + right, (at + 1,)
    lone = left == "a" and not _kind(second)
    if mark == "." and lone and (before.isupper() or (second == "." and third.isalpha())):
        return "A.", (at,)
    return None


def joints_in(text: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The marks at which corpora differ, each as its kind and the offsets where it may be cut off.

    A kind is a mark between letters or digits, a repeated mark, the sign of a handle or hashtag,
    or the full stop after an initial.

    >>> [kind for kind, _ in joints_in("@J. co-op 3.5!!")]
    ['@a', 'A.', 'a-a', '0.0', '!!']
    """
    text = text.replace("\u2019", "'")
    return filter(None, (_joint(text, found.start()) for found in MARK.finditer(text)))


def learn(
    sentences: Sequence[Sequence[str]],
    contractions: Iterable[tuple[str, Sequence[str]]] = (),
    *,
    cuts: bool = True,
) -> Conventions:
    """The conventions that some sentences follow.

    Args:
        sentences: The tokens of each.
        contractions: Each occurrence of a written form that stands for several of the tokens.
        cuts: Whether to learn where words are cut, which is no use if the defaults cut them.

    Returns:
        The conventions, all of whose fields can be stored as JSON.

    >>> found = learn([["Ann", "'s", "e-mail", "is", "n't", "here", "."]] * 2)
    >>> found.suffixes, found.joints["a-a"]
    (["'s", "n't"], True)
    """
    written = Counter(itertools.chain.from_iterable(sentences))
    characters = are_characters(written)
    words = {word: count for word, count in written.items() if word != SPACE}
    stops = sum(count for word, count in words.items() if _STOPS.issuperset(word[-1:]))
    found = Conventions(
        characters=characters,
        spaces=characters and SPACE in written,
        case=_only_case(words),
        marks=None if stops > _RARE * written.total() else sorted(filter(is_punctuation, words)),
        stand_ins=_stand_ins(written),
    )
    if characters:
        return found
    fold = {word: folded(word) for word in written}
    rows = [[fold[word] for word in sentence] for sentence in sentences]
    counts = Counter(itertools.chain.from_iterable(rows))
    found = replace(found, abbreviations=_abbreviations(rows, counts))
    if not cuts:
        return found
    addresses = sum(count for word, count in counts.items() if "://" in word)
    return replace(
        found,
        addresses=addresses >= counts["http"] + counts["https"],
        joints=_joints(sentences, written),
        prefixes=_clitics(counts, _PREFIX, at_start=True),
        suffixes=_clitics(counts, _SUFFIX, at_start=False),
        whole=_whole(rows, counts),
        contractions=_contractions(contractions, counts),
    )


def _only_case(words: Mapping[str, int]) -> Literal["lower", "upper"] | None:
    # Placeholders such as <UNK> and -LRB- keep their case in a corpus that has lost it.
    cased = [(word, count) for word, count in words.items() if word[:1].isalpha()]
    with_upper = sum(count for word, count in cased if word != word.lower())
    with_lower = sum(count for word, count in cased if word != word.upper())
    if with_upper < _RARE * with_lower:
        return "lower"
    return "upper" if with_lower < _RARE * with_upper else None


def _stand_ins(written: Counter[str]) -> dict[str, str]:
    """For each mark that the corpus lacks, or nearly, what it has in its place."""

    # The Penn Treebank's marks are tokens of their own. An apostrophe may be inside one.
    counts = {x: written[x] for mark, others in _STAND_INS.items() for x in (mark, *others)}
    counts |= {mark: sum(n for word, n in written.items() if mark in word) for mark in "'\u2019"}
    best = {mark: max(others, key=counts.__getitem__) for mark, others in _STAND_INS.items()}
    return {mark: x for mark, x in best.items() if counts[x] > _FAR_COMMONER * counts[mark]}


def _abbreviations(rows: Sequence[Sequence[str]], counts: Counter[str]) -> list[str]:
    """The words after which a full stop is more often inside a sentence than at its end."""
    inside = Counter({word[:-1]: count for word, count in counts.items() if word.endswith(".")})
    for row in rows:
        for i, word in enumerate(row[1:]):
            if word == ".":
                goes_on = any(x[:1].isalnum() for x in row[i + 2 :])
                inside[row[i]] += 1 if goes_on else -1
    # A word that usually has no full stop, such as "no", more often ends a sentence.
    return sorted(
        word
        for word, count in inside.items()
        if word[-1:].isalpha()
        and 2 * count > counts[word]
        and (count >= _LEAST_EVIDENCE or f"{word}." in counts)
    )


def _joints(sentences: Sequence[Sequence[str]], written: Counter[str]) -> dict[str, bool]:
    """For each kind of joint of which there is evidence, whether it is kept inside a word."""
    inside, apart = Counter[str](), Counter[str]()
    for word, count in written.items():
        if not (word.isalnum() or ADDRESS.search(word)):
            inside.update({kind: count for kind, _ in joints_in(word)})
    marks = {word for word in written if MARK.fullmatch(word)}
    for sentence in sentences:
        for i in (i for i, word in enumerate(sentence) if word in marks):
            before = sentence[i - 1] if i else ""
            text = "".join([before, *sentence[i : i + 2]]).replace("\u2019", "'")
            if joint := _joint(text, len(before)):
                apart[joint[0]] += 1
    return {
        kind: inside[kind] > _WEIGHT_APART * apart[kind]
        for kind, count in sorted((inside + apart).items())
        if count >= _LEAST_EVIDENCE
    }


def _clitics(counts: Counter[str], form: re.Pattern[str], *, at_start: bool) -> list[str]:
    """The tokens of this form that stand alone more often than as part of a longer one."""
    marked = {word: count for word, count in counts.items() if "'" in word or "-" in word}
    attached = str.startswith if at_start else str.endswith
    return sorted(
        word
        for word, count in marked.items()
        if count >= _LEAST_EVIDENCE
        and form.fullmatch(word)
        and 2 * count > sum(n for other, n in marked.items() if attached(other, word))
    )


def _whole(rows: Sequence[Sequence[str]], counts: Counter[str]) -> list[str]:
    """The tokens with a mark in them that are at least as often whole as in two or three parts."""
    found = {
        word: count
        for word, count in counts.items()
        if 1 < len(word) <= _LONGEST_WHOLE and MARK.search(word) and not word.endswith(",")
    }
    for row in rows:
        pairs = list(map(str.__add__, row, row[1:]))
        for word in filter(found.__contains__, [*pairs, *map(str.__add__, pairs, row[2:])]):
            found[word] -= 1
    return sorted(word for word, lead in found.items() if lead >= 0)


def _contractions(
    occurrences: Iterable[tuple[str, Sequence[str]]], counts: Counter[str]
) -> dict[str, list[str]]:
    """The commonest reading of each form, unless that is as one word."""
    seen = Counter((folded(form), *map(folded, words)) for form, words in occurrences)
    rarest_first = reversed(seen.most_common())
    return {form: words for (form, *words), count in rarest_first if count > counts[form]}
