"""The pose task as users meet it: its config, and the model that `hybrid_jax.load` returns."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hybrid_jax.data.files import read_bytes
from hybrid_jax.data.keypoints import Person, labelled
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.pose.crops import Crops
from hybrid_jax.tasks.pose.drawing import draw
from hybrid_jax.tasks.pose.engine import Engine
from hybrid_jax.tasks.pose.evaluation import Gold
from hybrid_jax.tasks.pose.experiment import PoseExperiment
from hybrid_jax.tasks.pose.settings import Settings
from hybrid_jax.tasks.protocol import PredictOptions, Report, Vocabularies
from hybrid_jax.tasks.splits import Split, Splits
from hybrid_jax.training import devices, hosts
from hybrid_jax.training.overlap import in_background
from hybrid_jax.training.task import Params

_CHUNK = 256  # images that `predict` takes at once


class PoseConfig(Settings):
    """Finding one person's joints in an image, or in each of its given boxes."""

    task: Literal["pose"] = "pose"

    def splits(self) -> Splits:
        """All the data, with development data split from the training data if none is given."""
        read, count = cache(self.read), self.data.train_count

        def split(name: Split) -> list[Person]:
            if count and (name == "train" or (name == "test" and not self.data.test)):
                people = read(path := self.data.path("train"))
                people = people[:count] if name == "train" else people[count:]
            else:
                people = read(path) if (path := self.data.path(name)) else []
            return labelled(people, path) if people else []

        return self.data.splits_of(split)

    def prepare(self, vocabularies: Vocabularies | None = None) -> PoseExperiment:
        return PoseExperiment(self, self.splits())

    def restore(self, vocabularies: Vocabularies, params: Params) -> "PoseModel":
        return PoseModel(self, params)


class PoseModel:
    """A trained model. An image is a path, a Pillow image, or a uint8 array [height, width, 3]."""

    def __init__(self, config: PoseConfig, params: Params) -> None:
        self.config, self._engine = config, Engine(config)
        self._engine.params = devices.replicate(params)

    def __repr__(self) -> str:
        joints, decoders = len(self.config.skeleton.joints), list(self._engine.decoders)
        return f"PoseModel({joints} joints, decoders={decoders})"

    def _crops(self, pictures: Iterable[Any]) -> Crops:
        one = getattr(pictures, "ndim", 0) == 2 or getattr(pictures, "shape", ())[2:] in (
            (3,),
            (4,),
        )
        if one or isinstance(pictures, str | os.PathLike | Image.Image):
            raise UserError("Give a list of images, not one.")
        return self._engine.crop(list(itertools.starmap(_person, enumerate(pictures))))

    def predict(self, pictures: Iterable[Any], *, decoder: str | None = None) -> NDArray[Any]:
        """[images, joints, 3]: x and y in pixels, and the probability of being near there."""
        return self._engine.decode(self._crops(pictures))[self._engine.decoder(decoder)]

    def heat_maps(self, pictures: Iterable[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """[images, joints, rows, columns] before and after the MRF, on a square around each."""
        return self._engine.heat_maps(self._crops(pictures))

    def evaluate(self, path: Path | str | None = None) -> Report:
        """Every decoder's scores on a file; by default on the test or else development data."""
        if path is not None:
            return Gold(
                self._engine, labelled(self.config.read(Path(path)), path), str(path)
            ).report()
        return Gold(self._engine, *self.config.splits().held_out()).report()

    def predict_file(self, path: Path, options: PredictOptions) -> Iterator[str]:
        """A line of JSON for each person."""
        options.only("jsonl", "draw")
        decoder, people = self._engine.decoder(options.decoder), self.config.read(path)
        chunks = [people[first : first + _CHUNK] for first in range(0, len(people), _CHUNK)]
        for chunk, crops in zip(chunks, in_background(self._engine.crop, chunks), strict=True):
            found = self._engine.decode(crops)[decoder]
            for person, joints in zip(chunk, found, strict=True):
                record: dict[str, Any] = {"image": person.image}
                record |= {"box": person.box} if person.box else {}
                record["keypoints"] = {
                    name: {"x": round(x, 2), "y": round(y, 2), "probability": round(p, 4)}
                    for name, (x, y, p) in zip(
                        self.config.skeleton.joints, joints.tolist(), strict=True
                    )
                }
                if options.draw:
                    record["drawing"] = hosts.on_leader(
                        partial(draw, person, joints[:, :2], self.config.skeleton, options.draw)
                    )
                yield json.dumps(record, ensure_ascii=False)


def _person(number: int, picture: Any) -> Person:
    if isinstance(picture, str | os.PathLike):
        return Person(str(picture), partial(read_bytes, Path(picture)))
    if not isinstance(picture, Image.Image):
        pixels = np.asarray(picture)
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
            shape = f"{pixels.dtype}{list(pixels.shape)}"
            raise UserError(f"Image {number} is {shape}, and not uint8 [height, width, 3].")
        picture = Image.fromarray(pixels)
    return Person(f"image {number}", lambda: picture)
