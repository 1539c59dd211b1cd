"""The percentage of correct keypoints (PCK), person-centric, and the mean error in pixels."""

import logging
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.data import metrics as scoring
from hybrid_jax.errors import UserError

if TYPE_CHECKING:
    from hybrid_jax.tasks.pose.config import PoseConfig

logger = logging.getLogger(__name__)


def _standard_error(totals: scoring.Counts) -> float:
    """That of PCK, with people as the sample."""
    share = totals["right"] / totals["counted"]
    squares = (
        totals["right^2"] - 2 * share * totals["right*counted"] + share**2 * totals["counted^2"]
    )
    return 100 * math.sqrt(max(squares, 0)) / totals["counted"]


JOINT_METRICS = {
    "pck": scoring.ratio("right", "counted"),
    "pixel_error": scoring.ratio("pixels", "labelled", scale=1),
}
METRICS = {"pck": JOINT_METRICS["pck"], "pck_error": _standard_error} | JOINT_METRICS


def _reach(config: "PoseConfig", joints: NDArray[Any]) -> float:
    """How far off a joint may be; NaN if the torso has no label."""
    ((a, b),) = config.skeleton.numbers((config.skeleton.torso,))
    return config.threshold * float(np.linalg.norm(joints[a] - joints[b]))


def check(config: "PoseConfig", people: Sequence[NDArray[Any]], name: str) -> None:
    """Refuse people of whom none can be scored."""
    unscored = sum(math.isnan(_reach(config, joints)) for joints in people)
    if unscored == len(people):
        raise UserError(f"{name}: nobody has both joints of skeleton.torso labelled.")
    if unscored:
        logger.warning("%s: %d people lack a joint of the torso, so have no PCK.", name, unscored)


def compare(config: "PoseConfig", true: NDArray[Any], found: NDArray[Any]) -> scoring.Verdict:
    """One person's [joints, 2]. A wrong joint that lies on another is confused with that one."""
    names, reach = config.skeleton.joints, _reach(config, true)
    distances = np.linalg.norm(found[:, None] - true, axis=2)  # [predicted, true]
    counts: scoring.Counts = dict.fromkeys(("right", "counted", "pixels", "labelled"), 0)
    mistakes = []
    for joint in np.flatnonzero(~np.isnan(true[:, 0])):
        name, distance = names[joint], float(distances[joint, joint])
        own = {"pixels": distance, "labelled": 1}
        if not math.isnan(reach):
            own |= {"right": distance <= reach, "counted": 1}
        for key, count in own.items():
            counts[key, name] = count
            counts[key] += count
        if distance > reach:
            nearest = int(np.nanargmin(distances[joint]))
            kind, other = "missed", ""
            if distances[joint, nearest] <= reach:
                mirrored = nearest == config.skeleton.mirror[joint]
                kind, other = "other side" if mirrored else "other joint", names[nearest]
            mistakes.append(scoring.Mistake(kind, name, other, f"{distance:.0f} pixels off"))
    right, counted = counts["right"], counts["counted"]
    counts |= {"right^2": right**2, "right*counted": right * counted, "counted^2": counted**2}
    return scoring.Verdict(counts, mistakes)
