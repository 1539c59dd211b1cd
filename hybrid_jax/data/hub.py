"""The files of a pretrained model, in a folder or on the Hugging Face Hub."""

import json
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

from hybrid_jax.data.files import read_text
from hybrid_jax.errors import UserError, extra

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_TOKENIZER = [
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
    "added_tokens.json",
    "special_tokens_map.json",
]
_SPEECH = ["preprocessor_config.json", "processor_config.json", "vocab.json"]


@dataclass(frozen=True)
class ModelFiles:
    """A model's folder on this machine. `commit` is the hub's, and None for a user's own folder."""

    name: str
    folder: Path
    commit: str | None = None

    @classmethod
    def fetch(cls, name: str, revision: str | None = None) -> "ModelFiles":
        """The folder of that name, or else the hub's model, by one call to the hub.

        Weights that are cut into several files are those of a very large model. They wait for
        `tensors`, so that a model that is not supported is refused before they are downloaded.
        """
        if not (path := Path(name).expanduser()).is_dir():
            wanted = ["config.json", _WEIGHTS, _INDEX, *_TOKENIZER, *_SPEECH]
            folder = _download(name, revision, wanted)
            return cls(name, folder, folder.name)
        if revision is not None:
            raise UserError(f"The model {name!r} is a folder, so it has no revision {revision!r}.")
        return cls(name, path)

    def refusal(self, problem: str) -> UserError:
        """The error for a problem that is worded to follow "The model NAME"."""
        return UserError(f"The model {self.name!r} {problem}")

    def has(self, file: str) -> bool:
        """Whether the model has a file of this name."""
        return (self.folder / file).exists()

    def settings(self, file: str) -> dict[str, Any]:
        """One of the model's JSON files."""
        try:
            return dict(json.loads(read_text(self.folder / file)))
        except (ValueError, TypeError) as error:
            raise self.refusal(f"has no usable {file}: {error}") from None

    def tensors(self) -> dict[str, NDArray[Any]]:
        """The model's weights. Only safetensors are read, since loading a pickle executes it."""
        if self.has(_WEIGHTS):
            return self._read(_WEIGHTS)
        if not self.has(_INDEX):
            raise self.refusal(f"has no {_WEIGHTS}. No other format is read.")
        homes = self.settings(_INDEX).get("weight_map")
        if not isinstance(homes, dict) or not all(map(_is_file_name, homes.values())):
            raise self.refusal(f"has no weight_map of files in its own folder, in {_INDEX}.")
        files = sorted(set(homes.values()))
        if self.commit and not all(map(self.has, files)):
            _download(self.name, self.commit, files)
        return {
            key: tensor
            for file in files
            for key, tensor in self._read(file).items()
            if homes.get(key) == file
        }

    def _read(self, file: str) -> dict[str, NDArray[Any]]:
        import ml_dtypes  # noqa: F401  (it teaches NumPy bfloat16)

        try:
            return safetensors.numpy.load_file(self.folder / file)
        except (OSError, TypeError, AttributeError, safetensors.SafetensorError) as error:
            raise self.refusal(f"has no usable {file}: {error}.") from None


def _is_file_name(name: object) -> bool:
    return isinstance(name, str) and Path(name).name == name


def _download(name: str, revision: str | None, files: list[str]) -> Path:
    hub, errors = extra("huggingface_hub"), extra("huggingface_hub.errors")
    try:
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=files))
    except Exception as error:  # the hub's errors and its HTTP client's share no narrower class
        log_in = "log in with `hf auth login`, or set HF_TOKEN."
        causes = error, error.__cause__
        statuses = {getattr(getattr(x, "response", None), "status_code", None) for x in causes}
        if any(isinstance(x, errors.GatedRepoError) for x in causes):
            reason = f"it is gated. Accept its terms on its page on the hub, and then {log_in}"
        elif isinstance(error, errors.RevisionNotFoundError):
            reason = f"it has no revision {revision!r}."
        elif statuses & {HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN}:
            reason = f"there is no such model, or it is private or gated. For those, {log_in}"
        else:
            reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise UserError(
            f"The model {name!r} is not a folder, and could not be fetched from the hub: {reason}"
        ) from None
