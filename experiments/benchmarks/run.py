"""Time hybrid_jax beside its peers, check the answers, and write the tables of docs/benchmarks.md.

    python experiments/benchmarks/run.py [TABLE ...]

It needs the extra `benchmarks`, a quiet machine and, for whole processes, CoNLL-2000, AN4 and LSP.
"""

import re
import sys
from pathlib import Path

import commands
import whole_run

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks.md"


def write(name: str, table: str) -> None:
    """Print a table, and put it between its markers on the page."""
    print(name, table, sep="\n", flush=True)
    markers = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    page = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(markers.sub(lambda found: found[1] + table + found[2], page), encoding="utf-8")


def plot() -> None:
    """Every speed-up that the page now shows."""
    from hybrid_jax.plots.figure import Figure, png

    found = {}
    for name, table in re.findall(
        r"<!-- (\S+) -->\n(\|.*?)<!-- end", PAGE.read_text("utf-8"), re.S
    ):
        header, _, *rows = ([x.strip() for x in line.split("|")] for line in table.splitlines())
        if "speed-up" in header:
            cells = (row[header.index("speed-up")] for row in rows if row[1] != "geometric mean")
            found[name] = [float(cell) for cell in cells if cell]
    figure = Figure(figsize=(7, 1 + 0.3 * len(found)), layout="constrained")
    axes = figure.subplots()
    for place, ratios in enumerate(found.values()):
        axes.semilogx(ratios, [-place] * len(ratios), "o", color="C0", alpha=0.6)
    axes.axvline(1, color="0.3")
    axes.axvline(2, color="0.3", linestyle=":")
    axes.set_yticks(range(0, -len(found), -1), found)
    axes.set_xticks([0.5, 1, 2, 4, 10, 100], "0.5 1 2 4 10 100".split())
    axes.set_xlabel("speed-up over the fastest peer; a dot for each row of a table")
    (PAGE.parent / "pictures" / "benchmarks.png").write_bytes(png(figure))


def main(wanted: list[str]) -> None:
    """Make the named tables, or all of them."""
    processes = {
        "whole-run": whole_run.table,
        "commands": commands.table,
        "steps": commands.steps,
        "crfsuite": commands.crfsuite,
    }
    for name, make in processes.items():
        if not wanted or name in wanted:
            write(name, make())
    if wanted and set(wanted) <= set(processes):  # the other tables' peers need not be installed
        plot()
        return
    # Only now: a child's peak memory is never reported below its parent's.
    import chain
    import direct
    import forced
    import functions
    import graphs
    import language
    import networks
    import segments
    import speech

    tables = chain.TABLES | speech.TABLES | graphs.TABLES | networks.TABLES | functions.TABLES
    tables |= segments.TABLES | direct.TABLES
    tables |= language.TABLES | forced.TABLES
    if unknown := set(wanted) - {*processes, *tables}:
        sys.exit(f"No table {unknown.pop()}. Choose from: {', '.join(processes | tables)}.")
    for name, make in tables.items():
        if not wanted or name in wanted:
            write(name, make())
    plot()


if __name__ == "__main__":
    main(sys.argv[1:])
