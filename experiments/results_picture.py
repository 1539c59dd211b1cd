"""The taggers' table of docs/results.md as a plot: `python experiments/results_picture.py`."""

import itertools
from pathlib import Path

from hybrid_jax.plots.figure import Figure, png

DOCS = Path(__file__).parents[1] / "docs"


def table() -> tuple[list[str], dict[str, list[list[str]]]]:
    """The systems' names, and for each corpus its rows: a size, and then each system's score."""
    lines = (DOCS / "results.md").read_text("utf-8").splitlines()
    lines = itertools.dropwhile(lambda x: not x.startswith("| corpus"), lines)
    cells = ([x.strip(" `") for x in line.split("|")[1:-1]] for line in lines)
    header, _, *rows = itertools.takewhile(bool, cells)
    corpora: dict[str, list[list[str]]] = {}
    for corpus, *row in rows:  # only a corpus's first row names it
        corpora.setdefault(corpus or list(corpora)[-1], []).append(row)
    return header[2:], corpora


if __name__ == "__main__":
    systems, corpora = table()
    figure = Figure(figsize=(9.5, 3), layout="constrained")
    for axes, (corpus, rows) in zip(figure.subplots(1, len(corpora)), corpora.items(), strict=True):
        sizes, *scores = zip(*rows, strict=True)
        lines = [axes.plot(sizes, list(map(float, own)), "o-")[0] for own in scores]
        axes.set_title(corpus.replace(", ", "\n"), fontsize="medium")
    figure.legend(lines, systems, loc="outside upper center", ncols=len(systems), frameon=False)
    figure.supxlabel("training sentences", fontsize="medium")
    (DOCS / "pictures" / "results.png").write_bytes(png(figure))
