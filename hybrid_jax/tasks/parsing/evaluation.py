"""Attachment scores, counted as Universal Dependencies' own scorer counts them.

Punctuation counts, and a relation's subtype does not: `nmod:poss` is as good as `nmod`.
"""

from collections import Counter
from collections.abc import Sequence

from hybrid_jax.data import metrics as scoring
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.parsing.treebanks import cycle

METRICS = {
    "uas": scoring.ratio("right_heads", "words"),
    "las": scoring.ratio("right_arcs", "words"),
    "exact_match": scoring.ratio("right_sentences", "sentences"),
    "trees": scoring.ratio("trees", "answers"),
}


def _universal(relation: str) -> str:
    return relation.partition(":")[0]


def compare(
    example: Example,
    arcs: Sequence[tuple[int, str]],
    probabilities: Sequence[float] | None = None,
    *,
    single_root: bool = True,
) -> scoring.Verdict:
    """Compare predicted arcs with the example's own, for the words whose head is given.

    Where the relation is not given, any relation is right.
    """
    words = ["ROOT", *(token[0] for token in example.inputs)]
    counts: Counter[str | tuple[str, str]] = Counter()
    mistakes, judged = [], []
    for word, (truth, guess) in enumerate(zip(example.labels, arcs, strict=True)):
        if truth[0] is None:
            continue
        judged.append(word)
        true, found = _universal(truth[1] or guess[1]), _universal(guess[1])
        faults = {"head": truth[0] != guess[0], "relation": true != found}
        kind = " and ".join(fault for fault, made in faults.items() if made)
        counts.update(words=1, right_heads=not faults["head"], right_arcs=not kind)
        counts.update({("gold", true): 1, ("found", true): 0, ("right_spans", true): not kind})
        counts.update({("gold", found): 0, ("found", found): 1})
        if kind:
            text = f"{words[word + 1]} under {words[guess[0]]}"
            text += f", not {words[truth[0]]}" * faults["head"]
            mistakes.append(scoring.Mistake(kind, true, found, text))

    heads = [head for head, _ in arcs]
    is_tree = not cycle(heads) and (heads.count(0) == 1 or not single_root)
    counts.update(sentences=bool(judged), right_sentences=bool(judged) and not mistakes)
    counts.update(words=0, answers=1, trees=is_tree)
    totals: scoring.Counts = dict(counts)
    if probabilities is not None:
        named = [word for word in judged if example.labels[word][1]]
        right = [example.labels[word] == arcs[word] for word in named]
        totals |= scoring.calibration_counts([probabilities[word] for word in named], right)
    return scoring.Verdict(totals, mistakes)
