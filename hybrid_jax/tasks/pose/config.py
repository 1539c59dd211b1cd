"""The config of the pose task."""

import os
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from hybrid_jax.data.files import read_bytes
from hybrid_jax.data.keypoints import Person, labelled, read_people
from hybrid_jax.errors import UserError, choices
from hybrid_jax.tasks.config import TaskConfig, Trained, Vocabularies
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.pose.crops import Augment
from hybrid_jax.tasks.pose.task import PoseTask
from hybrid_jax.tasks.splits import InMemory, Sources, Split, Splits
from hybrid_jax.training.config import ExampleTraining
from hybrid_jax.training.problem import Params
from hybrid_jax.training.sections import ADJUSTABLE, Location, Section

Pair = tuple[str, str]


class Skeleton(Section):
    """The joints, and how they hang together."""

    joints: tuple[str, ...] = Field(
        min_length=1,
        description="The names of the joints. For a .mat file, give them in the file's order.",
    )
    limbs: tuple[Pair, ...] = Field(
        (), description="The pairs of joints whose relative position the MRF models."
    )
    mirrored: tuple[Pair, ...] = Field(
        (),
        description="The pairs of joints that change places in a mirror. Without any, no image is "
        "ever flipped.",
    )
    torso: Pair = Field(
        description="The two joints whose distance sets how far off a joint may be and still "
        "count as right."
    )

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        for pair in *self.limbs, *self.mirrored, self.torso:
            for name in set(pair) - set(self.joints):
                raise ValueError(f"unknown joint {name!r}. {choices(name, self.joints)}")
        swapped = tuple(name for pair in self.mirrored for name in pair)
        for names in self.joints, swapped, *self.limbs, self.torso:
            if twice := [name for name in names if names.count(name) > 1]:
                raise ValueError(f"{twice[0]!r} is given twice")
        return self

    def numbers(self, pairs: tuple[Pair, ...]) -> tuple[tuple[int, int], ...]:
        """Pairs of names as pairs of places in `joints`."""
        return tuple((self.joints.index(a), self.joints.index(b)) for a, b in pairs)

    def unpaired(self) -> str | None:
        """A joint whose name has a side, and whose twin is a joint too, but that is in no pair."""
        paired = {name for pair in self.mirrored for name in pair}
        sided = [re.sub("left|right", "", name.lower()) for name in self.joints]
        twins = (
            name for name, rest in zip(self.joints, sided, strict=True) if sided.count(rest) > 1
        )
        return next((name for name in twins if name not in paired), None)

    @property
    def mirror(self) -> NDArray[np.intp]:
        """The joint that each one becomes in a mirror."""
        order = np.arange(len(self.joints))
        for a, b in self.numbers(self.mirrored):
            order[[a, b]] = b, a
        return order


def _listed(folders: Any) -> Any:
    return [folders] if isinstance(folders, str | Path) else folders


class PoseData(Sources):
    """Each split is a COCO keypoint file, or LSP's joints.mat or a folder or archive with one."""

    images: Annotated[tuple[Location, ...], BeforeValidator(_listed)] = Field(
        (), description="Folders in which to look for images that are not beside their labels."
    )
    train_count: PositiveInt | None = Field(
        None,
        description="Train on only the first so many people. The rest are the test data, unless "
        "data.test is given.",
    )


class Detector(Section):
    """A ResNet-18 and a head, which give a heat map of a quarter of the image's size."""

    size: Annotated[int, ADJUSTABLE] = Field(
        128,
        ge=32,
        le=512,
        multiple_of=32,
        description="The side of the square input, in pixels. It is a multiple of 32.",
    )
    pretrained: str | None = Field(
        None, description="A ResNet-18 on the hub or in a folder, such as timm/resnet18.a1_in1k."
    )
    width: int = Field(
        16,
        ge=4,
        multiple_of=4,
        description="The channels in the first stage of a detector that is not pretrained.",
    )
    hidden: int = Field(
        64,
        ge=0,
        description="The channels in the layers that make the heat maps; 0 makes them linear.",
    )
    frozen: Annotated[int, ADJUSTABLE] = Field(
        1,
        ge=0,
        le=5,
        description="How many of the ResNet's four stages training leaves as they are; 5 also "
        "holds the layers that make the heat maps. It is 0 for a detector that is not pretrained.",
    )
    mirror: Annotated[bool, ADJUSTABLE] = Field(
        True, description="Average the predictions for each image and for its mirror image."
    )

    @model_validator(mode="before")
    @classmethod
    def _all_is_trained_from_scratch(cls, keys: Any) -> Any:
        return (
            {"frozen": 0} | keys if isinstance(keys, dict) and not keys.get("pretrained") else keys
        )


class MRF(Section):
    """Displacement potentials on the skeleton's limbs, which start from counts."""

    block: Annotated[Literal[1, 2, 4], BeforeValidator(lambda x: int(str(x)))] = Field(
        2,
        description="One state of the MRF is a square of the heat map, with so many cells to a "
        "side.",
    )
    iterations: PositiveInt | None = Field(
        None,
        description="The iterations of loopy belief propagation, for a skeleton with cycles. By "
        "default inference is exact.",
    )


class PoseTraining(ExampleTraining):
    """How to optimise."""

    blur: PositiveFloat = Field(
        0.8,
        description="The standard deviation of the blur around each true joint, in cells of the "
        "heat map.",
    )


class PoseConfig(TaskConfig):
    """Finding one person's joints in an image, or in each of its given boxes."""

    task: Literal["pose"] = "pose"
    train: PoseTraining = PoseTraining()
    data: PoseData = PoseData()
    skeleton: Skeleton
    detector: Detector = Detector()
    mrf: MRF | None = Field(
        MRF(), description="The MRF over the joints. With null, the detector is used alone."
    )
    augment: Augment = Augment()
    decoder: str = Field(
        "mean", description="How a joint is read from its heat map: mean, peak or detector."
    )
    threshold: PositiveFloat = Field(
        0.2,
        description="A predicted joint counts as right if it is off by at most this share of the "
        "length of skeleton.torso.",
    )

    inputs_section: ClassVar[str | None] = "detector"

    def people(self, path: Path) -> list[Person]:
        """All the people in a file, with or without labels."""
        return read_people(path, self.skeleton.joints, self.data.images)

    def read(self, path: Path) -> list[Example]:
        return as_examples(labelled(self.people(path), path))

    def split(self, name: Split) -> list[Example]:
        count, source = self.data.train_count, self.data.given_for("train")
        if not count or name == "dev" or (name == "test" and self.data.test):
            return super().split(name)
        if isinstance(source, InMemory):
            raise UserError("data.train_count is for files. Give data.train and data.test apart.")
        people = [person for path in source for person in self.people(path)]
        people = people[:count] if name == "train" else people[count:]
        return as_examples(labelled(people, source[0])) if people else []

    def example(self, inputs: Any, labels: Any, source: str, number: int) -> Example:
        """An input is a path, a Pillow image or a uint8 array. Labels are [joints, 2], or NaN."""
        person = _person(inputs, f"{source}, image {number}")
        if labels is not None:
            if (joints := np.asarray(labels, float)).shape != (len(self.skeleton.joints), 2):
                raise UserError(f"{person.image}: its joints are {joints.shape}, not [joints, 2].")
            person = person._replace(joints=joints)
        return as_examples([person])[0]

    def inputs(self, inputs: Iterable[Any]) -> list[Example]:
        shape = getattr(inputs, "shape", ())
        if len(shape) == 2 or shape[2:] in ((3,), (4,)) or isinstance(inputs, Image.Image):
            raise UserError("Give a list of images, not one.")
        return super().inputs(inputs)

    def content(self, example: Example) -> bytes:
        person = example.inputs
        image = person.content()
        pixels = image if isinstance(image, bytes) else image.tobytes()
        return pixels + person.joints.tobytes() + repr(person.box).encode()

    def learn(self, examples: list[Example]) -> Vocabularies:
        """An image is flipped only where the skeleton says which joints change places."""
        if self.skeleton.mirrored and (unpaired := self.skeleton.unpaired()):
            raise UserError(
                f"skeleton.mirrored: {unpaired!r} has a side, but is in no pair. Add its pair, or "
                "give no pairs, so that no image is flipped."
            )
        return {"flips": bool(self.skeleton.mirrored)}

    def prepare(self, splits: Splits, source: Trained | None) -> tuple[PoseTask, Splits]:
        if self.detector.frozen and not (self.detector.pretrained or self.train.init_from):
            raise UserError("detector.frozen: set it to 0 for a detector that starts from scratch.")
        if self.detector.frozen == 5 and not (self.mrf and self.train.init_from):
            raise UserError(
                "detector.frozen: 5 is for adding an MRF to the run in train.init_from."
            )
        return self.restore(self.learn(splits.train)), splits

    def restore(self, vocabularies: Vocabularies, frozen: Params = None) -> PoseTask:
        return PoseTask(self, vocabularies)


def as_examples(people: Iterable[Person]) -> list[Example]:
    """People as examples, each named by its image."""
    return [Example(person, source=person.image) for person in people]


def _person(picture: Any, name: str) -> Person:
    if isinstance(picture, str | os.PathLike):
        return Person(str(picture), partial(read_bytes, Path(picture)))
    if not isinstance(picture, Image.Image):
        pixels = np.asarray(picture)
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
            shape = f"{pixels.dtype}{list(pixels.shape)}"
            raise UserError(f"{name} is {shape}, and not uint8 [height, width, 3].")
        picture = Image.fromarray(pixels)
    return Person(name, lambda: picture)
