"""The config keys of the pose task."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from hybrid_jax.data.keypoints import Person, read_people
from hybrid_jax.errors import choices
from hybrid_jax.tasks.protocol import TaskConfig
from hybrid_jax.tasks.splits import Sources
from hybrid_jax.training.config import TrainConfig
from hybrid_jax.training.sections import Fraction, Location, Section

Pair = tuple[str, str]


class Skeleton(Section):
    """The joints, and how they hang together."""

    joints: tuple[str, ...] = Field(min_length=1, description="Names, in a .mat file's order.")
    limbs: tuple[Pair, ...] = Field((), description="Pairs of joints that the MRF ties.")
    mirrored: tuple[Pair, ...] = Field((), description="Pairs that a mirror swaps.")
    torso: Pair = Field(description="PCK's threshold is a share of the distance between these.")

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
        (), description="Folders to look in for those that are not beside the labels."
    )
    train_count: PositiveInt | None = Field(
        None, description="Train on the first so many, and test on the rest unless given data.test."
    )


class Detector(Section):
    """A ResNet-18 and a head, which give a heat map of a quarter of the image's size."""

    size: int = Field(128, ge=32, le=512, multiple_of=32, description="Of the square input.")
    pretrained: str | None = Field(
        None, description="A ResNet-18 on the hub or in a folder, such as timm/resnet18.a1_in1k."
    )
    width: int = Field(16, ge=4, multiple_of=4, description="Of the first stage, from scratch.")
    hidden: int = Field(64, ge=0, description="Channels in the head; 0 makes it linear.")
    frozen: int = Field(
        1,
        ge=0,
        le=5,
        description="Hold so many of the four stages fixed, or with 5 the head too. "
        "From scratch it is 0.",
    )
    mirror: bool = Field(True, description="Predict from the image and its mirror image.")

    @model_validator(mode="before")
    @classmethod
    def _all_is_trained_from_scratch(cls, keys: Any) -> Any:
        return (
            {"frozen": 0} | keys if isinstance(keys, dict) and not keys.get("pretrained") else keys
        )


class MRF(Section):
    """Displacement potentials on the skeleton's limbs, which start from counts."""

    block: Annotated[Literal[1, 2, 4], BeforeValidator(lambda x: int(str(x)))] = Field(
        2, description="Heat-map cells to a side of a state."
    )
    iterations: PositiveInt | None = Field(
        None, description="Of Loopy, for a skeleton with cycles. By default inference is exact."
    )


class Augment(Section):
    """Random changes to the training images."""

    mirror: bool = Field(True, description="Half of them.")
    rotation: NonNegativeFloat = Field(25, description="The standard deviation, in degrees.")
    scale: Fraction = Field(0.15, description="That of the log of the scale.")
    shift: Fraction = Field(0.04, description="That of the shift, as a share of the size.")
    colour: Fraction = Field(0.2, description="That of the log of the brightness.")


class PoseTrainConfig(TrainConfig):
    """How to optimise."""

    batch_size: PositiveInt = Field(16, description="People in a step.")
    blur: PositiveFloat = Field(0.8, description="The target heat maps' deviation, in cells.")


class Settings(TaskConfig):
    """The model and its data."""

    train: PoseTrainConfig = PoseTrainConfig()
    data: PoseData = PoseData()
    skeleton: Skeleton
    detector: Detector = Detector()
    mrf: MRF | None = Field(MRF(), description="null leaves the detector alone.")
    augment: Augment = Augment()
    decoder: str = Field("mean", description="mean, peak or detector.")
    threshold: PositiveFloat = Field(0.2, description="PCK's, as a share of skeleton.torso.")

    def read(self, path: Path) -> list[Person]:
        """The people in a file."""
        return read_people(path, self.skeleton.joints, self.data.images)
