"""A toy corpus that a tagger learns in seconds, and a way to run commands in this process."""

import contextlib
import io
import random

from hybrid_jax import cli, schemes

NAMES, PLACES = ["Ann", "Bo", "Cy", "Di"], ["Oslo", "Lima", "São"]
AWKWARD = [  # pieces of text on which offsets go wrong
    *("Ann", "Sa\u0303o", "\u0130", "\u00df", "l'", "'s", "-il", "http://a.b", "\u6771\u4eac"),
    *("\U0001f600", "\U0001f469\u200d\U0001f467", "\U0001f1f3\U0001f1f4", "#\ufe0f\u20e3"),
    *(" ", "\t", "\r\n", "\n", "\u00a0", "\u202f", "\u200b", "\u0301", "\ud83d", ". ", ",", "-"),
]
SMALL = [
    "train.epochs=4",
    "train.learning_rate=0.03",
    "encoder.hidden=16",
    "embedding.size=8",
    "embedding.characters={size: 4, filters: 8}",
    "embedding.dropout=0.05",
    "encoder.dropout=0.05",
]


def sentences(count, seed=0):
    """(words, IOB2 tags). A run of names is one person, so the tags depend on their neighbours."""
    rng, result = random.Random(seed), []
    for _ in range(count):
        words, tags = [], []
        for _ in range(rng.randint(1, 3)):
            kind, size = rng.choice([("PER", 1), ("PER", 2), ("PER", 3), ("LOC", 1)])
            words += [
                *rng.choices(NAMES if kind == "PER" else PLACES, k=size),
                rng.choice(["met", "#", "in"]),
            ]
            tags += [f"B-{kind}", *[f"I-{kind}"] * (size - 1), "O"]
        result.append((words, tags))
    return result


def write(path, data, scheme="iob2"):
    """A column file: word, length of the word, tag."""
    blocks = (
        zip(words, schemes.convert(tags, scheme) if scheme else tags, strict=True)
        for words, tags in data
    )
    text = "".join("".join(f"{w} {len(w)} {t}\n" for w, t in block) + "\n" for block in blocks)
    path.write_text(text, encoding="utf-8")
    return path


def command(*arguments):
    """What a command prints. The process-wide tuning is left out (see tests/conftest.py)."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        cli.app(list(map(str, arguments)), standalone_mode=False)
    return output.getvalue()


def write_roles(path, count=100):
    """Noun phrases with a verb between each two: a word, then a bracket column for each verb."""
    rng, blocks = random.Random(0), []
    for _ in range(count):
        phrases = rng.choices([["Ann"], ["Bo"], ["the", "cat"]], k=rng.randint(2, 3))
        pieces = [x for phrase in phrases for x in (phrase, [rng.choice(["met", "saw"])])][:-1]
        columns = [[word for piece in pieces for word in piece]]
        for verb in range(1, len(pieces), 2):
            roles, cells = {verb - 1: "A0", verb: "V", verb + 1: "A1"}, []
            for i, piece in enumerate(pieces):
                opening, closing = (f"({roles[i]}", ")") if i in roles else ("", "")
                cells += (opening + " ".join("*" * len(piece)) + closing).split()
            columns.append(cells)
        blocks.append("".join("  ".join(row) + "\n" for row in zip(*columns, strict=True)))
    path.write_text("\n".join(blocks))
    return path
