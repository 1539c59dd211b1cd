"""The `hybrid-jax` command. Each subcommand imports what it needs, so that --help is instant."""

import json
import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from hybrid_jax.errors import UserError

app = typer.Typer(
    help="Train and use hybrids of neural networks and graphical models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Config = Annotated[str, typer.Argument(help="A YAML file, or a name from `list`.")]
Changes = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Overrides.")]
Out = Annotated[Path | None, typer.Option(help="The folder to write. By default runs/NAME.")]
Run = Annotated[Path, typer.Argument(help="A folder that `train` wrote.")]
Trust = Annotated[
    bool, typer.Option("--trust-code", help="Import the user's own module, if the run names one.")
]
AsJSON = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def train(
    config: Config,
    changes: Changes = None,
    out: Out = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the last checkpoint.")
    ] = False,
) -> None:
    """Train a model, and print its scores."""
    from hybrid_jax.runs import documents, tables

    path = documents.locate(config)
    document = documents.merge(documents.read(path), documents.overrides(changes or []))
    _tune()
    from hybrid_jax.runs import schema, train

    metrics = train.train(schema.parse(document), out or Path("runs", path.stem), resume=resume)
    print(tables.of_training(metrics), end="")


@app.command()
def evaluate(
    run: Run,
    more: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[RUN|FILE]...", help="With no file, each run's test data."),
    ] = None,
    trust_code: Trust = False,
    as_json: AsJSON = False,
) -> None:
    """Score every decoder that applies, side by side, for each run on each file."""
    _tune()
    from hybrid_jax.runs import load, tables

    reports = load.evaluate([run, *(more or [])], trust_code=trust_code)
    if as_json:
        print(json.dumps(reports if reports[1:] else reports[0], indent=1, ensure_ascii=False))
    else:
        print("\n".join(map(tables.of_report, reports)), end="")


@app.command()
def predict(
    run: Run,
    files: Annotated[list[Path], typer.Argument(help="What to label.")],
    decoder: Annotated[str | None, typer.Option(help="One that `evaluate` lists.")] = None,
    format: Annotated[
        str | None, typer.Option(help="columns, conllu, jsonl, or text (a sentence a line).")
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add each token's and each span's.")
    ] = False,
    top_k: Annotated[
        int | None, typer.Option(min=1, max=1000, help="Add the k best labellings.")
    ] = None,
    fixed: Annotated[
        bool,
        typer.Option("--fixed", help="Keep the file's labels, and fill in those that are ? or _."),
    ] = False,
    jsonl: Annotated[
        bool, typer.Option("--jsonl", help="Write a JSON object for each sequence.")
    ] = False,
    phones: Annotated[
        bool, typer.Option("--phones", help="Speech: write phones, not words.")
    ] = False,
    align: Annotated[
        bool, typer.Option("--align", help="Speech: align the given transcripts.")
    ] = False,
    textgrid: Annotated[
        Path | None, typer.Option(help="Speech: also write TextGrids into this folder.")
    ] = None,
    draw: Annotated[
        Path | None, typer.Option(help="Pose: also draw the skeletons into this folder.")
    ] = None,
    trust_code: Trust = False,
) -> None:
    """Label files, to standard output."""
    _tune()
    from hybrid_jax.runs.load import load
    from hybrid_jax.tasks.protocol import PredictOptions

    options = PredictOptions(
        decoder, format, probabilities, top_k, fixed, jsonl, phones, align, textgrid, draw
    )
    model = load(run, trust_code=trust_code)
    for file in files:
        sys.stdout.writelines(f"{line}\n" for line in model.predict_file(file, options))


@app.command()
def score(
    file: Annotated[
        Path, typer.Argument(help="Columns that end in the gold and predicted labels.")
    ],
    gold: Annotated[
        str | None, typer.Option(help="The gold labels' column, by name or from 0.")
    ] = None,
    predicted: Annotated[str | None, typer.Option(help="The predicted labels' column.")] = None,
    as_json: AsJSON = False,
) -> None:
    """Score predictions as conlleval does."""
    from hybrid_jax.data import metrics, scored

    columns = (int(x) if x and x.removeprefix("-").isdecimal() else x for x in (gold, predicted))
    truth, guesses, spans = scored.comparable(*scored.read_scored(file, *columns))
    scores = metrics.score(truth, guesses, spans=spans)
    summary = scores.summary()
    flat = {name: summary.get(name, 0.0) for name in ("accuracy", "precision", "recall", "f1")}
    print(json.dumps(flat) if as_json else scores.report())


@app.command()
def sweep(config: Config, changes: Changes = None, out: Out = None) -> None:
    """Train variants with several seeds, and make a table and a plot. Run it again to go on."""
    _tune()
    from hybrid_jax.runs import documents, sweep

    path = documents.locate(config)
    print(
        sweep.sweep(path, documents.overrides(changes or []), out or Path("runs", path.stem)),
        end="",
    )


@app.command(name="list")
def list_() -> None:
    """List the shipped configs, sweeps and datasets."""
    from hybrid_jax.data import registry
    from hybrid_jax.runs import documents

    for heading, sweeps in ("Configs", False), ("Sweeps", True):
        print(heading)
        for name, path in documents.shipped().items():
            if ("base" in documents.read(path)) == sweeps:
                summary = path.read_text(encoding="utf-8").splitlines()[0].lstrip("# ")
                print(f"  {name:20} {summary}")
    print("Datasets")
    for name, dataset in registry.DATASETS.items():
        found = all(registry.find(name, split) for split in dataset.splits)
        print(f"  {name:20} {dataset.description}{' [on this machine]' if found else ''}")


def _tune() -> None:
    from hybrid_jax.runs import process

    process.tune()
    process.join_hosts()


def main() -> None:
    """Run a command. A user's mistake is one message and exit status 2."""
    logger = logging.getLogger("hybrid_jax")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        app(prog_name="hybrid-jax")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
