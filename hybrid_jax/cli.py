"""The `hybrid-jax` command. Each subcommand imports what it needs, so that --help is instant."""

import itertools
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from hybrid_jax.errors import UserError
from hybrid_jax.runs import logs, process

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

# The configs that take a user's own files, with the most widely useful first.
_GENERAL = """tagger series parser aligner speech pose arrays tagger-pretrained tagger-fine-tuned
parser-pretrained speech-pretrained bilstm-crf loglinear hmm roles""".split()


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

    document, name = documents.assemble(config, documents.overrides(changes or []))
    process.tune()
    from hybrid_jax.runs import schema, train

    parsed = schema.parse(document)
    process.start(parsed.train.most_parts())
    metrics = train.Trainer().train(parsed, out or Path("runs", name), resume=resume)
    _print([tables.of_training(metrics)])


@app.command()
def evaluate(
    run: Run,
    more: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[RUN|FILE]...", help="With no file, each run's test data."),
    ] = None,
    ensemble: Annotated[
        bool, typer.Option("--ensemble", help="Also score the runs joined as one model.")
    ] = False,
    errors: Annotated[
        bool, typer.Option("--errors", help="Show the commonest mistakes and the worst examples.")
    ] = False,
    split: Annotated[
        str | None, typer.Option(help="dev or test: which of a run's own splits to score.")
    ] = None,
    trust_code: Trust = False,
    as_json: AsJSON = False,
) -> None:
    """Score every decoder that applies for each run on each file, and compare the runs."""
    process.tune()
    process.start()
    from hybrid_jax.runs import evaluate, tables

    runs, files = evaluate.runs_and_files([run, *(more or [])])
    reports = evaluate.evaluate(
        runs, files, split=split, ensemble=ensemble, errors=errors, trust_code=trust_code
    )
    if as_json:
        _print(
            [json.dumps(reports if reports[1:] else reports[0], indent=1, ensure_ascii=False), "\n"]
        )
    else:
        _print(["\n".join(map(tables.of_report, reports))])


@app.command()
def predict(
    run: Run,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="[RUN]... FILE...", help="Any further runs of an ensemble, and what to label."
        ),
    ],
    decoder: Annotated[str | None, typer.Option(help="One that `evaluate` lists.")] = None,
    format: Annotated[
        str | None,
        typer.Option(
            help="columns, csv, conllu, jsonl, text (words between spaces), or raw (any text)."
        ),
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add the probability of each label and span.")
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
    process.tune()
    process.start()
    from hybrid_jax.runs.evaluate import runs_and_files
    from hybrid_jax.runs.load import load
    from hybrid_jax.tasks.options import PredictOptions

    options = PredictOptions(
        decoder, format, probabilities, top_k, fixed, jsonl, phones, align, textgrid, draw
    )
    runs, files = runs_and_files([run, *files])
    if not files:
        raise UserError("Give a file to label after the runs, or - for standard input.")
    _print(f"{line}\n" for line in load(runs, trust_code=trust_code).write(files, options))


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
    _print([json.dumps(flat) if as_json else metrics.conlleval_report(scores), "\n"])


@app.command()
def sweep(config: Config, changes: Changes = None, out: Out = None) -> None:
    """Train variants with several seeds, and make a table and a plot. Run it again to go on."""
    process.tune()
    from hybrid_jax.runs import documents, sweep

    path = documents.locate(config)
    out = out or Path("runs", path.stem)
    plan, runs = sweep.planned(path, documents.overrides(changes or []), out)
    process.start(min(run.config.train.most_parts() for run in runs))
    _print([sweep.sweep(plan, runs, out)])


@app.command()
def check(
    small: Annotated[
        bool, typer.Option("--small", help="Use tiny arrays, whose times mean little.")
    ] = False,
) -> None:
    """Compare every back end with the reference on this machine's devices, and time them."""
    process.tune()
    from hybrid_jax.runs import check, trials

    outcomes = list(check.check(trials.trials(small=small)))
    _print([check.report(outcomes)])
    if not all(outcome.agrees for outcome in outcomes):
        raise typer.Exit(1)


@app.command(name="list")
def list_() -> None:
    """List the shipped configs, sweeps and datasets."""
    from hybrid_jax.data import registry
    from hybrid_jax.runs import documents

    paths = documents.shipped()
    general = [name for name in _GENERAL if name in paths]
    sweeps = [name for name, path in paths.items() if "base" in documents.read(path)]
    groups = {
        "For your own files, with data.train=FILE": general,
        "Experiments": [name for name in paths if name not in general + sweeps],
        "Sweeps": sweeps,
    }
    for heading, names in groups.items():
        print(heading)
        for name in names:
            summary = paths[name].read_text(encoding="utf-8").splitlines()[0].lstrip("# ")
            print(f"  {name:20} {summary}")
    print("Datasets")
    for name, dataset in registry.DATASETS.items():
        found = all(registry.find(name, split) for split in dataset.splits)
        print(f"  {name:20} {dataset.description}{' [on this machine]' if found else ''}")


def _print(texts: Iterable[str]) -> None:
    """Write to standard output. A full disk is one message, and a closed pipe none."""
    for text in itertools.chain(texts, [None]):
        try:
            sys.stdout.flush() if text is None else sys.stdout.write(text)
        except BrokenPipeError:
            raise
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exiting tries again
            raise UserError(f"Cannot write the output: {error.strerror}.") from None


def main() -> None:
    """Run a command. A user's mistake is one message and exit status 2."""
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        with logs.shown():
            app(prog_name="hybrid-jax")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
