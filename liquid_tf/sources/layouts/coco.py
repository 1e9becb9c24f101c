"""COCO's JSON files of boxes, one for each split."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from liquid_tf.base.errors import InputError
from liquid_tf.sources import names
from liquid_tf.sources.examples import distinct_names
from liquid_tf.sources.files import File, head
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.listing import Boxes, Entry
from liquid_tf.sources.matching import Finder

_SIGN = re.compile(rb'"(?:images|annotations|categories)"\s*:\s*\[\s*[{\]]')
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


def detect(input: Input) -> list[str]:
    tree = input.tree
    found = [name for name in tree.ending(".json") if name.count("/") <= 2]
    if found:  # A file that is named after an image describes only that image.
        stems = {names.without(names.base(name)) for name in tree.images}
        found = [name for name in found if names.without(names.base(name)[:-5]) not in stems]
    # Without its zero bytes, the ASCII of UTF-16 reads as UTF-8's does.
    found = [n for n in found if _SIGN.search(head(tree.files[n], 1 << 16).replace(b"\0", b""))]
    # COCO's own download has captions and keypoints beside these.
    return [name for name in found if names.base(name).startswith("instances")] or found


def _without_outlines(content: dict[str, Any]) -> dict[str, Any]:
    content.pop("segmentation", None)  # They are nearly all of the file.
    return content


def _load(file: File) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes(), object_hook=_without_outlines)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {error}") from None
    for key in ("images", "categories"):
        if not isinstance(content, dict) or not isinstance(content.get(key), list):
            raise InputError(
                f'{file} has no list of "{key}", so it is not a COCO file of boxes. If the images '
                'are all that you want, pass layout="folders".'
            )
    return content


def _id(value: Any) -> Any:
    """Equal for 7, 7.0 and "7"."""
    number = isinstance(value, str) and re.fullmatch(r"-?\d{1,18}", value)
    return int(value) if number or (isinstance(value, float) and value.is_integer()) else value


def _add_categories(known: dict[int, str], file: File, content: dict[str, Any]) -> None:
    for category in content["categories"]:
        id, name = _id(category["id"]), names.tidy(str(category["name"]))
        if not isinstance(id, int):
            raise InputError(f"{file}: the id of the category {name} is not an integer.")
        if known.setdefault(id, name) != name:
            raise InputError(f"{file}: category {id} is {name} here, but {known[id]} before.")


def _boxes(file: File, annotations: list[Any], labels: dict[int, int]) -> Boxes:
    def where(number: int) -> str:
        annotation = annotations[number]
        return (
            f"{file}, annotation {annotation.get('id', number)} of image {annotation['image_id']}"
        )

    corners, own, iscrowd = [], [], []
    for number, annotation in enumerate(annotations):
        try:
            x, y, width, height = map(float, annotation["bbox"][:5])
            category, crowd = _id(annotation["category_id"]), _id(annotation.get("iscrowd") or 0)
            iscrowd.append({0: False, 1: True}[crowd])
            label = labels.get(category)
        except _MALFORMED:
            raise InputError(
                f'{where(number)}: expected "bbox": [x, y, width, height], a "category_id", and '
                'an "iscrowd" of 0 or 1 if any.'
            ) from None
        if label is None:
            raise InputError(f"{where(number)}: category {category} is not among the categories.")
        corners.append((x, y, x + width, y + height))
        own.append(label)
    return Boxes(corners, own, where, iscrowd=iscrowd)


def _entries(
    input: Input, name: str, file: File, content: Any, split: str, finder: Finder
) -> Iterator[Entry]:
    listing, by_image = input.listing, defaultdict(list)
    labels = {id: label for label, id in enumerate(listing.category_ids or ())}
    for annotation in content.get("annotations") or ():
        by_image[_id(annotation["image_id"])].append(annotation)
    counts = Counter(_id(image["id"]) for image in content["images"])
    for id in sorted(by_image.keys() - counts.keys(), key=str):
        listing.reject(str(id), f"{file} has annotations of image {id}, but not the image.")
    seen: set[str] = set()
    for image in content["images"]:
        id = _id(image["id"])
        # LVIS names its images by their URLs alone.
        given = str(image.get("file_name") or names.base(image["coco_url"]))
        try:
            found = finder.find(given, names.folder_of(name), split)
            if counts[id] > 1 or found in seen:
                raise InputError(f"{given}, or its id, is listed twice.")
        except InputError as error:
            listing.reject(given, f"{file}, image {id}: {error}")
            continue
        seen.add(found)
        entry = Entry(found, input.tree.use(found), split, features={"image_id": id})
        if all(size := [float(image.get(side) or 0) for side in ("height", "width")]):
            entry.stated_size = (size[0], size[1], str(file))
        try:
            entry.boxes = _boxes(file, by_image.pop(id, []), labels)
            yield entry
        except InputError as error:
            listing.reject(found, error)


@contextmanager
def _as_coco(file: File) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _MALFORMED as error:
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{file} is not laid out as COCO's files are: {cause}.") from None


def read(input: Input) -> Iterator[Entry]:
    tree, listing = input.tree, input.listing
    files = input.labels or {name: tree.use(name) for name in detect(input)}
    if not files:
        raise InputError(f"{tree} has no COCO JSON file. Name it with the option labels.")
    splits = names.settled_splits({name: names.split_of_file(name) for name in files}, str(tree))
    for split, count in Counter(splits.values()).items():
        if count > 1:
            rivals = " and ".join([name for name in files if splits[name] == split][:2])
            raise InputError(f"{tree} has {rivals}. Choose one with the option labels.")
    contents, categories = {name: _load(file) for name, file in files.items()}, dict[int, str]()
    integer_ids = True
    for name, content in contents.items():
        with _as_coco(files[name]):
            _add_categories(categories, files[name], content)
            integer_ids &= all(isinstance(_id(image["id"]), int) for image in content["images"])
    listing.category_ids, listing.class_names = sorted(categories), distinct_names(categories)
    finder = Finder(tree, tree.images)
    for name, file in files.items():
        with _as_coco(file):
            for entry in _entries(input, name, file, contents.pop(name), splits[name], finder):
                yield entry if integer_ids else replace(entry, features=None)


LAYOUT = Layout("coco", "COCO boxes", detect, read, suffixes=(".json",))
