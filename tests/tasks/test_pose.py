"""The pose task on pictures of coloured dots, and its MRF."""

import json

import jax
import numpy as np
import pytest
from PIL import Image
from scipy.special import logsumexp, softmax

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from hybrid_jax.runs import documents, schema
from hybrid_jax.tasks.pose import crops
from hybrid_jax.tasks.pose.config import Augment
from tests import figures
from tests.corpora import command
from tests.enumeration import close


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pose")
    command(*figures.recipe(folder), "--out", folder / "run")
    return folder


def test_it_learns_and_predicts_in_the_images_own_pixels(trained):
    report = json.loads(command("evaluate", trained / "run", "--json"))
    assert report["decoders"]["mean"]["pck"] > 85 and list(report["types"]) == figures.JOINTS
    assert 0 < report["decoders"]["mean"]["pixel_error"] < 4
    image, joints = figures.draw(np.random.default_rng(99))
    image.resize((5 * image.width, 5 * image.height)).save(trained / "large.jpg")
    line = command("predict", trained / "run", trained / "large.jpg", "--draw", trained / "drawn")
    found = [(joint["x"], joint["y"]) for joint in json.loads(line)["keypoints"].values()]
    assert abs(found - 5 * joints).max() < 20
    assert Image.open(trained / "drawn/large-pose.png").size == (200, 240)


def test_joints_stay_inside_a_blank_image(trained):
    blank = [Image.new("RGB", size) for size in ((640, 480), (50, 900))]
    for image, joints in zip(blank, hj.load(trained / "run").predict(blank), strict=True):
        assert (joints[:, :2] >= 0).all() and (joints[:, :2] <= image.size).all()


def test_the_posterior_and_an_ensemble_find_the_joints(trained):
    model, (image, joints) = hj.load(trained / "run"), figures.draw(np.random.default_rng(99))
    p = model.posterior([image])
    assert p.shape == (1, 3, len(model.labels))
    assert abs(model.spell(hj.argmax(p), [image])[0] - joints).max() < 8
    close(hj.load([trained / "run"] * 2).predict([image]), model.predict([image]), 1e-3)


def test_a_flip_swaps_left_and_right():
    still = Augment(rotation=0, scale=0, shift=0, colour=0)
    image = np.zeros((8, 8, 3), np.float32)
    image[2, 1, 0] = image[6, 4, 1] = 1  # the left joint is red, and the right one green
    joints, mirror = (np.array([[1, 2], [4, 6]], np.float32) + 0.5) / 8, np.array([1, 0])
    keys = jax.random.split(jax.random.key(0), 12)
    images, moved = jax.jit(jax.vmap(lambda k: crops.augment(still, mirror, k, image, joints)))(
        keys
    )
    flips = 0
    for seen, (left, _) in zip(np.asarray(images), np.asarray(moved * 8, int), strict=True):
        flipped = seen[2, 6, 0] > 0.5
        assert seen[left[1], left[0]].round().tolist() == ([0, 1, 0] if flipped else [1, 0, 0])
        flips += flipped
    assert 0 < flips < 12


@pytest.mark.parametrize(("mirrored", "flips"), [("[]", False), ("[[left_eye, right_eye]]", True)])
def test_images_are_flipped_only_where_the_sides_are_paired(mirrored, flips):
    eyes = "[left_eye, right_eye]"
    change = f"skeleton={{joints: {eyes}, limbs: [], torso: {eyes}, mirrored: {mirrored}}}"
    config = schema.parse(documents.assemble("pose", documents.overrides([change]))[0])
    assert config.learn([]) == {"flips": flips}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("skeleton.limbs=[[head, tail]]", "skeleton: .*unknown joint 'tail'"),
        ("detector.pretrained={folder}", "has no usable config.json"),
        ("detector.frozen=1", "set it to 0"),
    ],
)
def test_a_mistake_is_named(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        command(*figures.recipe(tmp_path), change.format(folder=tmp_path), "--out", tmp_path / "r")


@pytest.mark.parametrize("sharpness", [0.2, 3.0])
def test_messages_match_dense_float64_when_two_joints_conflict(sharpness):
    """The limb wants its ends one cell apart, and the detector has them in opposite corners."""
    y, x = np.indices((12, 10)).reshape(2, -1)
    scores = -sharpness * np.stack([y**2 + x**2, (y - 11) ** 2 + (x - 9) ** 2])

    def limb(down, right):
        return -sharpness * ((down - 1) ** 2 + right**2)

    table = limb(*np.meshgrid(np.arange(-11, 12), np.arange(-9, 10), indexing="ij"))
    joint = scores[0, :, None] + scores[1] + limb(y - y[:, None], x - x[:, None])
    batch = np.broadcast_to(scores.reshape(2, 12, 10), (8, 2, 12, 10)).astype("f")
    graph = jax.jit(lambda s, t: hj.nn.displacement_graph(s, [(0, 1)], t))(batch, table[None])
    close(hj.marginals(graph)[0], [softmax(joint).sum(1), softmax(joint).sum(0)], 1e-4)
    close(hj.log_partition(graph)[0], logsumexp(joint))
