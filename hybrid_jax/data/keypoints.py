"""People with labelled joints, from LSP's joints.mat or COCO's keypoint JSON."""

import io
import itertools
import json
import logging
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.data import archives, images
from hybrid_jax.data.files import read_bytes, read_text
from hybrid_jax.errors import UserError
from hybrid_jax.spellings import composed

logger = logging.getLogger(__name__)

_NOT_IMAGES = (".mat", ".txt", ".json", ".ds_store", "thumbs.db")


class Person(NamedTuple):
    """Joints are (x, y) in the upright image's pixels, and NaN where they have no label."""

    image: str
    content: Callable[[], Any]  # what `images.decode` takes
    joints: NDArray[np.float64] | None = None
    box: tuple[float, ...] | None = None  # left, top, width, height; by default the whole image
    size: tuple[int, int] | None = None  # of the image that was labelled, where the file says


def read_people(path: Path, joints: Sequence[str], folders: Sequence[Path] = ()) -> list[Person]:
    """An image, a COCO file, a joints.mat, or a folder or archive of images with or without one."""
    folders = [path.parent / "images", path.parent, *folders]
    if path.suffix.lower() in images.SUFFIXES:
        return [Person(str(path), partial(read_bytes, path))]
    if path.name.lower().endswith((".json", ".json.gz")):
        return _coco(path, joints, folders)
    if path.suffix.lower() == ".mat":
        full = (x for x in folders if any(y.suffix.lower() in images.SUFFIXES for y in x.glob("*")))
        beside = next(full, path.parent)
        return _lsp(read_bytes(path), str(path), _images(beside, archives.files(beside)), joints)
    if not archives.holds_files(path):
        raise UserError(
            f"{path} is not an image, a .json or .mat of joints, a folder or an archive."
        )
    files = archives.files(path)
    tables = [name for name in files if name.lower().endswith("joints.mat")]
    if tables[1:]:
        raise UserError(f"{path} holds several joints.mat. Name one.")
    if not tables:
        return _images(path, files)
    inside = tables[0][: -len("joints.mat")] + "images/"
    pictures = {name: x for name, x in files.items() if name.startswith(inside)} or files
    return _lsp(files[tables[0]](), f"{path}/{tables[0]}", _images(path, pictures), joints)


def labelled(people: list[Person], source: object) -> list[Person]:
    """Those with at least one labelled joint."""
    kept = [x for x in people if x.joints is not None and np.isfinite(x.joints).any()]
    if not kept:
        raise UserError(f"{source} has no labelled joints.")
    if len(kept) < len(people):
        logger.warning("%s: %d people have no labelled joint.", source, len(people) - len(kept))
    return kept


def _images(path: Path, files: archives.Files) -> list[Person]:
    """In the order of their names, with im2 before im10."""
    names = [name for name in files if name.lower().endswith(images.SUFFIXES)]
    if not names:
        raise UserError(f"{path} holds no images.")
    if others := [
        name for name in files if not name.lower().endswith(_NOT_IMAGES + images.SUFFIXES)
    ]:
        logger.warning("%s: %d files, such as %s, are not read.", path, len(others), others[0])
    return [Person(f"{path}/{x}", files[x]) for x in sorted(names, key=archives.natural_order)]


def _lsp(content: bytes, name: str, people: list[Person], joints: Sequence[str]) -> list[Person]:
    import scipy.io  # slow to import

    try:
        table = np.asarray(scipy.io.loadmat(io.BytesIO(content))["joints"], float)
    except Exception as error:  # a damaged file raises nearly anything
        raise UserError(f"{name} is not a MATLAB 5 file with the array `joints`: {error}") from None
    table = np.atleast_3d(table)
    original, extended = (table.shape[:2] == x for x in ((3, len(joints)), (len(joints), 3)))
    if original and extended:  # with three joints, only the place of the flags tells them apart
        original, extended = (bool(np.isin(x, (0, 1)).all()) for x in (table[2], table[:, 2]))
        if original == extended:
            raise UserError(
                f"{name}: with three joints, either of its first two axes could be x, y and a "
                "flag. Make the flags 0 or 1, or give the joints as a COCO file."
            )
    if table.ndim == 3 and original:  # hidden joints have coordinates too
        points = table[:2].transpose(2, 1, 0)
    elif table.ndim == 3 and extended:  # the extended set, where the flag means labelled
        points = np.where(table[:, 2:] > 0, table[:, :2], np.nan).transpose(2, 0, 1)
    else:
        raise UserError(
            f"{name} has shape {table.shape}, but skeleton.joints needs (3, {len(joints)}, images)."
        )
    if len(points) != len(people):
        raise UserError(f"{name} labels {len(points):,} images, but there are {len(people):,}.")
    _check_order([person.image for person in people], name)
    points = np.where(np.isfinite(points).all(-1, keepdims=True), points, np.nan)
    return [person._replace(joints=x) for person, x in zip(people, points, strict=True)]


def _check_order(names: list[str], table: str) -> None:
    """Images that are not numbered alike must come in one order, however a program sorts them."""
    patterns = {re.sub(r"\d+", "0", os.path.splitext(name)[0].lower()) for name in names}
    for one, other in itertools.pairwise(names):
        if len(patterns) == 1:
            stems = (archives.natural_order(os.path.splitext(x)[0]) for x in (one, other))
            certain = next(stems) != next(stems)
        else:
            certain = one < other and one.lower() < other.lower()
        if not certain:
            raise UserError(
                f"{table} labels images in the order of their names, but either of {one} and "
                f"{other} could come first. Number them, or give the joints as a COCO file."
            )


def _coco(path: Path, joints: Sequence[str], folders: Sequence[Path]) -> list[Person]:
    place, people = "", []
    try:
        document = json.loads(read_text(path))
        if not isinstance(document, dict):
            raise ValueError("a COCO file is one object, with images and annotations.")
        pictures = _by_id(document["images"], "images")
        categories = _by_id(document.get("categories") or (), "categories")
        for number, entry in enumerate(document["annotations"]):
            place = f", annotation {entry.get('id', number)}"
            if int(entry.get("iscrowd") or 0) or not (entry.get("keypoints") or entry.get("bbox")):
                continue
            order, picture = _joint_names(entry, categories), pictures.get(str(entry["image_id"]))
            if picture is None:
                raise ValueError(f"no image has the id {entry['image_id']!r}.")
            if order == []:
                continue
            size = (int(picture["width"]), int(picture["height"])) if picture.get("width") else None
            files = [x / picture["file_name"].replace("\\", "/") for x in folders]
            file = next(filter(Path.is_file, files), files[-1])
            content = partial(read_bytes, file, f"{path}{place} (see data.images): ")
            points = _coco_joints(entry, order, joints)
            people.append(Person(str(file), content, points, _box(entry), size))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not JSON: {error.msg}.") from None
    except KeyError as error:
        raise UserError(f"{path}{place}: there is no {error.args[0]!r}.") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path}{place}: {error}") from None
    if skipped := len(document["annotations"]) - len(people):
        logger.warning("%s: %d annotations are crowds, empty or of other things.", path, skipped)
    if not people:
        raise UserError(f"{path} has no annotation of a person.")
    coordinates = [x.joints[np.isfinite(x.joints)] for x in people if x.joints is not None]
    if 0 < np.concatenate([[0], *coordinates]).max() <= 1:
        raise UserError(f"{path}: no coordinate is over 1. Give them in pixels, not as shares.")
    return people


def _by_id(entries: Any, kind: str) -> dict[str, Any]:
    """Some tools write an id as a number in one place and as a string in another."""
    found: dict[str, Any] = {}
    for entry in entries:
        if found.setdefault(str(entry["id"]), entry) != entry:
            raise ValueError(f"two {kind} have the id {entry['id']!r}.")
    return found


def _joint_names(entry: Any, categories: dict[str, Any]) -> list[str] | None:
    """Those of the annotation's category, or None if the file names no joints at all."""
    if not any(category.get("keypoints") for category in categories.values()):
        return None
    if "category_id" not in entry and len(categories) == 1:
        (category,) = categories.values()
    elif (category := categories.get(str(entry["category_id"]))) is None:
        raise ValueError(f"no category has the id {entry['category_id']!r}.")
    names = category.get("keypoints") or []
    if len(set(names)) < len(names):
        raise ValueError("its category gives two joints the same name.")
    return names


def _coco_joints(entry: Any, order: list[str] | None, joints: Sequence[str]) -> Any:
    """The skeleton's joints, found by name if the file names its own."""
    if not entry.get("keypoints"):
        return None
    flat, order = np.array(entry["keypoints"], float), order or list(joints)
    if flat.size != 3 * len(order):
        raise ValueError(f"{flat.size} numbers in keypoints, but {len(order)} joints need 3 each.")
    order, joints = [*map(composed, order)], [*map(composed, joints)]
    if missing := [name for name in joints if name not in order]:
        raise ValueError(f"no joint {missing[0]!r} of skeleton.joints is among {', '.join(order)}.")
    rows = flat.reshape(-1, 3)[[order.index(name) for name in joints]]
    known = (rows[:, 2:] > 0) & np.isfinite(rows).all(1, keepdims=True)
    return np.where(known, rows[:, :2], np.nan)


def _box(entry: Any) -> tuple[float, ...] | None:
    box = tuple(map(float, entry.get("bbox") or ()))
    if box and not (len(box) == 4 and np.isfinite(box).all() and min(box[2:]) >= 0):
        raise ValueError(f"bbox is {list(box)}, not [left, top, width, height].")
    return box if box and max(box[2:]) > 0 else None
