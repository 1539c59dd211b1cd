"""Images and their joints, as people save them."""

import io
import json
import shutil

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from hybrid_jax.data import images
from hybrid_jax.data.keypoints import read_people
from hybrid_jax.errors import UserError

GREY = (np.arange(12, dtype=np.uint8) * 20 + 35).reshape(3, 4)
COCO = {
    "images": [{"id": 7, "file_name": "a.png"}],
    "categories": [{"id": 1, "keypoints": ["tail", "ear", "nose"]}],
    "annotations": [
        {"id": 3, "image_id": 7, "category_id": 1, "keypoints": [0, 0, 0, 9, 9, 2, 1, 2, 1]},
        {"id": 4, "image_id": 7, "category_id": 1, "iscrowd": 1},
    ],
}


def saved(image, **options):
    image.save(buffer := io.BytesIO(), "png", **options)
    return buffer.getvalue()


def test_grey_deep_turned_and_transparent_images_give_the_clean_one():
    clean, turned = Image.fromarray(GREY), Image.Exif()
    turned[0x0112] = 6
    see_through = np.dstack([np.where(GREY == 255, 0, GREY)] * 3 + [255 * (GREY < 255)])
    for content in (
        saved(clean),
        saved(clean.convert("P")),
        saved(Image.fromarray(GREY.astype(np.uint16) * 257)),
        saved(clean.rotate(90, expand=True), exif=turned),
        saved(Image.fromarray(see_through.astype(np.uint8))),
    ):
        np.testing.assert_array_equal(images.decode(content, "x"), np.dstack([GREY] * 3))
    for content in b"text", saved(clean)[:50]:
        with pytest.raises(UserError, match=r"x\.png"):
            images.decode(content, "x.png")


def test_coco_joints_are_found_by_name(tmp_path, caplog):
    for name in "images", "other":
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.png").write_text(name)
    (tmp_path / "k.json").write_bytes(
        b"\xef\xbb\xbf" + json.dumps(COCO, indent=1).replace("\n", "\r\n").encode()
    )
    (person,) = read_people(tmp_path / "k.json", ["nose", "tail"], [tmp_path / "other"])
    np.testing.assert_array_equal(person.joints, [[1, 2], [np.nan] * 2])
    assert person.content() == b"images" and "1 annotations are crowds" in caplog.text
    with pytest.raises(UserError, match="annotation 3: no joint 'paw'"):
        read_people(tmp_path / "k.json", ["paw"])
    (tmp_path / "k.json").write_text('{\n"images": [,]}')
    with pytest.raises(UserError, match="line 2: not JSON"):
        read_people(tmp_path / "k.json", ["nose"])


def test_both_lsp_layouts_from_a_file_a_folder_and_an_archive(tmp_path):
    folder, joints = tmp_path / "lsp", np.arange(1.0, 25).reshape(3, 4, 2)
    for name in "images/im2.jpg", "images/im10.jpg", "visualized/im2.jpg":
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    for table in joints, joints.swapaxes(0, 1):
        scipy.io.savemat(folder / "joints.mat", {"joints": table})
        shutil.make_archive(tmp_path / "lsp", "zip", tmp_path, "lsp")
        for path in folder, folder / "joints.mat", tmp_path / "lsp.zip":
            people = read_people(path, "abcd")
            assert [x.content() for x in people] == [b"images/im2.jpg", b"images/im10.jpg"]
            np.testing.assert_array_equal(people[1].joints, joints[:2, :, 1].T)
    with pytest.raises(UserError, match=r"has shape \(4, 3, 2\).*\(3, 2, images\)"):
        read_people(folder, "ab")
    (folder / "images/im2.jpg").unlink()
    with pytest.raises(UserError, match="labels 2 images, but there are 1"):
        read_people(folder, "abcd")


def test_three_joints_are_told_from_x_y_and_a_flag_or_refused(tmp_path):
    (tmp_path / "1.jpg").touch()
    table = np.array([[10.0, 20, 30], [40, 50, 60], [1, 1, 1]])[..., None]
    for layout in table, table.swapaxes(0, 1):
        scipy.io.savemat(tmp_path / "joints.mat", {"joints": layout})
        assert read_people(tmp_path, "abc")[0].joints.tolist() == [[10, 40], [20, 50], [30, 60]]
    scipy.io.savemat(tmp_path / "joints.mat", {"joints": table + 5})
    with pytest.raises(UserError, match="either of its first two axes"):
        read_people(tmp_path, "abc")


@pytest.mark.parametrize("names", [("ann.jpg", "Bo.jpg"), ("1.jpg", "01.png"), ("a", "a2", "a10")])
def test_images_whose_order_is_unclear_are_refused(tmp_path, names):
    for name in names:
        (tmp_path / (name if "." in name else f"{name}.jpg")).touch()
    scipy.io.savemat(tmp_path / "joints.mat", {"joints": np.ones((3, 2, len(names)))})
    with pytest.raises(UserError, match="could come first"):
        read_people(tmp_path, "ab")


@given(
    order=st.permutations(["nose", "ear", "\xe9paule"]),
    ids=st.sampled_from(
        [{"category_id": 1}, {"category_id": "1", "image_id": "7", "iscrowd": "0"}, {}]
    ),
    nested=st.booleans(),
)
def test_any_order_of_joints_and_spelling_of_ids(tmp_path_factory, order, ids, nested):
    rows = [[len(name), 9, 2] for name in order]
    entry = {"image_id": 7, "keypoints": rows if nested else np.ravel(rows).tolist()} | ids
    document = COCO | {"categories": [{"id": 1, "keypoints": order}], "annotations": [entry]}
    (path := tmp_path_factory.getbasetemp() / "any.json").write_text(json.dumps(document))
    assert read_people(path, ["e\u0301paule", "ear"])[0].joints.tolist() == [[6, 9], [3, 9]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": [*COCO["images"], {"id": 7, "file_name": "b.png"}]}, "two images have the id"),
        ({"images": []}, "annotation 3: no image has the id 7"),
        ({"categories": [{"id": 2, "keypoints": ["ear"]}]}, "annotation 3: no category has the id"),
        ({"categories": [{"id": 1, "keypoints": ["ear"] * 3}]}, "two joints the same name"),
        ({"annotations": [{"image_id": 7, "keypoints": [0.2, 0.5, 2] * 3}]}, "in pixels"),
    ],
)
def test_a_coco_file_that_could_be_misread_is_refused(tmp_path, change, message):
    (tmp_path / "k.json").write_text(json.dumps(COCO | change))
    with pytest.raises(UserError, match=message):
        read_people(tmp_path / "k.json", ["ear"])
