"""The run folder: what is in it, and how each file is read and written."""

import importlib.metadata
import json
import platform
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import yaml
from flax.traverse_util import flatten_dict, unflatten_dict

import hybrid_jax
from hybrid_jax.data.files import read_bytes, read_text, write_atomically
from hybrid_jax.data.tensors import read_tensors, write_tensors
from hybrid_jax.errors import UserError
from hybrid_jax.runs import documents, schema
from hybrid_jax.tasks.config import TaskConfig, Trained, Vocabularies
from hybrid_jax.training.loop import CHECKPOINTS, LOG
from hybrid_jax.training.problem import Params

# Format 2 adds the weights' checksum, and entries in the vocabularies whose absence means what
# format 1 did. So a folder of format 1 opens as it is.
FORMAT, FORMATS = 2, (1, 2)
MANIFEST, CONFIG, VOCABULARIES = "run.json", "config.yaml", "vocabularies.json"
WEIGHTS, CURVE, METRICS = "weights.safetensors", "curve.png", "metrics.json"


@dataclass(frozen=True)
class RunFolder:
    """A run exists once its manifest does, and is finished once its metrics do."""

    path: Path

    @property
    def started(self) -> bool:
        return (self.path / MANIFEST).exists()

    @property
    def finished(self) -> bool:
        return self.started and (self.path / METRICS).exists()

    def check_free(self) -> None:
        """Refuse a folder in which a new run would overwrite something."""
        if self.started:
            raise UserError(
                f"{self.path} already holds a run. Give --resume to go on, or another --out."
            )
        for name in CONFIG, VOCABULARIES, WEIGHTS, CURVE, METRICS, LOG, CHECKPOINTS:
            if (self.path / name).exists():
                raise UserError(
                    f"{self.path / name} is in the way of a new run. Give another --out."
                )

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the folder against other processes. The system lets go if this one is killed."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UserError(f"Another process is training in {self.path}.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def begin(self, config: TaskConfig, fingerprint: dict[str, str]) -> None:
        """Record what is being trained, on what, and with which versions."""
        versions = {"hybrid_jax": hybrid_jax.__version__, "python": platform.python_version()}
        versions |= {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax")}
        self.write_json(MANIFEST, {"format": FORMAT, "versions": versions, "data": fingerprint})
        text = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        write_atomically(self.path / CONFIG, text)

    def manifest(self) -> dict[str, Any]:
        if not self.started:
            raise UserError(f"{self.path} is not a run folder: it has no {MANIFEST}.")
        manifest = self.read_json(MANIFEST)
        if not isinstance(manifest, dict) or manifest.get("format") not in FORMATS:
            raise UserError(
                f"{self.path} has format {isinstance(manifest, dict) and manifest.get('format')}, "
                f"and this release reads up to {FORMAT}. Upgrade hybrid_jax."
            )
        return manifest

    def config(self, task: str | None = None, *, trust_code: bool = False) -> TaskConfig:
        """The run's config, which must be of `task` if that is given.

        Without `trust_code`, one that would import the user's own code is refused.
        """
        self.manifest()
        document = documents.read(self.path / CONFIG)
        found = schema.task_of(document)
        if task not in (None, found):
            raise UserError(f"{self.path} is a run of the task {found!r}, and not of {task!r}.")
        imports = [found] if ":" in found else schema.parse(document).imports()
        if imports and not trust_code:
            raise UserError(
                f"{self.path} would import and run {', '.join(imports)}. If you trust that code, "
                "give --trust-code, or trust_code=True in Python."
            )
        return schema.parse(document)

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(read_text(self.path / name))
        except json.JSONDecodeError as error:
            raise UserError(f"{self.path / name} is damaged: {error}.") from None

    def write_json(self, name: str, content: object) -> None:
        write_atomically(self.path / name, json.dumps(content, indent=1, ensure_ascii=False) + "\n")

    def write_model(self, vocabularies: Vocabularies, params: Params) -> None:
        self.write_json(VOCABULARIES, vocabularies)
        write_tensors(self.path / WEIGHTS, flatten_dict(params, sep="/"), self._description())

    def _description(self) -> str:
        """A checksum of the files that say what the weights are for."""
        content = b"".join(read_bytes(self.path / name) for name in (CONFIG, VOCABULARIES))
        return f"{hybrid_jax.__version__} {zlib.crc32(content)}"

    def trained(self, task: str | None = None, *, trust_code: bool = False) -> tuple[Trained, bool]:
        """A finished run, and whether its weights are known to fit: nothing has changed since."""
        manifest = self.manifest()
        if not self.finished:
            raise UserError(f"{self.path} has not finished training. Go on with `train --resume`.")
        config = self.config(task, trust_code=trust_code)
        weights, description = read_tensors(self.path / WEIGHTS, checksum=manifest["format"] > 1)
        trained = Trained(config, self.read_json(VOCABULARIES), unflatten_dict(weights, sep="/"))
        return trained, description == self._description() and not config.imports()
