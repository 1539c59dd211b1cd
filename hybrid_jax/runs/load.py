"""Opening finished runs."""

import os
from collections.abc import Iterable
from pathlib import Path

from hybrid_jax.errors import UserError
from hybrid_jax.runs.folder import CONFIG, METRICS, RunFolder
from hybrid_jax.tasks.config import TaskConfig
from hybrid_jax.tasks.model import Model
from hybrid_jax.tasks.protocol import Task
from hybrid_jax.tasks.runner import Runner
from hybrid_jax.training import devices
from hybrid_jax.training.problem import FROZEN, Params

Run = str | os.PathLike[str]


def load(run: Run | Iterable[Run | Model], *, trust_code: bool = False) -> Model:
    """Open a finished run, or several as an ensemble.

    An ensemble decodes the mean of its members' log-potentials, as `hj.combine` makes it. Its runs
    must have the same labels and take the same inputs, and may otherwise differ.

    Args:
        run: A folder that `train` wrote, or a list of them, in which a model stands for its own
            folders. A wav2vec 2.0 or HuBERT model with a CTC head, in a folder or by its name on
            the Hugging Face Hub, also serves as a run.
        trust_code: Allow the import of the user's own module, if a run names one. Nothing else in
            a run folder is ever executed.

    Returns:
        The model. `hj.train` has an example.
    """
    given = [run] if isinstance(run, str | os.PathLike) else run
    paths = [Path(path) for x in given for path in (x.runs if isinstance(x, Model) else [x])]
    if not paths:
        raise UserError("Give at least one run to load.")
    if len(paths) == 1 and _is_pretrained(paths[0]):
        from hybrid_jax.tasks.speech.transcriber import load_transcriber

        return Model(Runner([load_transcriber(paths[0].as_posix())], [{}]), paths, {})
    return model_of(paths, trust_code=trust_code)


def _is_pretrained(path: Path) -> bool:
    """A folder that transformers saved, or a name like owner/model where owner is no folder."""
    if path.exists():
        return (path / "config.json").is_file() and not RunFolder(path).started
    return len(path.parts) == 2 and not Path(path.parts[0]).exists() and path.parts[0] != "runs"


def model_of(paths: list[Path], *, trust_code: bool, config: TaskConfig | None = None) -> Model:
    """The model in some folders. A `config` stands in for the stored one, which has no data."""
    members = [_member(RunFolder(path), trust_code, config) for path in paths]
    tasks, params = zip(*members, strict=True)
    metrics = {} if paths[1:] else RunFolder(paths[0]).read_json(METRICS)
    return Model(Runner(tasks, params), paths, metrics)


def _member(folder: RunFolder, trust_code: bool, config: TaskConfig | None) -> tuple[Task, Params]:
    (stored, vocabularies, params), known_to_fit = folder.trained(trust_code=trust_code)
    opening = f"The weights in {folder.path} do not fit its {CONFIG}, which may have been edited."
    try:
        task = (config or stored).restore(vocabularies, params.pop(FROZEN, {}))
    except (KeyError, TypeError) as error:
        raise UserError(f"{opening} The run lacks what that needs: {error}.") from None
    task.unchecked = None if known_to_fit else opening
    return task, devices.replicate(params)
