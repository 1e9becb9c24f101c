"""COCO's JSON files of boxes, one for each split."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.sources import names
from liquid_tf.sources.examples import LabelNames, distinct_names
from liquid_tf.sources.files import File, head
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.layouts.split_lists import split_finder
from liquid_tf.sources.listing import KEYPOINTS, Boxes, Entry
from liquid_tf.sources.text import LARGE_FILE, parse_json, read_limited, read_text
from liquid_tf.storage.parts import Points, pairs_of_names

_LIST = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[\s*[{\]]')
_HEAD = 64 << 10
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
_READ_KEYS = frozenset(
    {"id", "image_id", "category_id", "bbox", "iscrowd", "keypoints", "num_keypoints"}
)


def _is_coco(file: File) -> bool:
    start = head(file, _HEAD)
    # Without its zero bytes, the ASCII of UTF-16 reads as UTF-8's does.
    lists = set(_LIST.findall(start.replace(b"\0", b"")))
    # Label Studio's notes.json has only categories. In a longer file, images may follow them.
    return bool(lists - {b"categories"} or (lists and len(start) == _HEAD))


def detect(input: Input) -> list[str]:
    found = [name for name in input.dataset_files(".json") if _is_coco(input.tree.files[name])]
    # COCO's own download has captions and keypoints beside these.
    return [name for name in found if names.base(name).startswith("instances")] or found


def _without_outlines(content: dict[str, Any]) -> dict[str, Any]:
    if content.get("segmentation"):
        content["segmentation"] = True  # Outlines are nearly all of the file's memory.
    return content


def _load(file: File, encoding: str | None) -> dict[str, Any]:
    text = read_text(file, encoding, LARGE_FILE) if encoding else read_limited(file, LARGE_FILE)
    content = parse_json(text, file, _without_outlines)
    for key in ("images", "categories"):
        if not isinstance(content, dict) or not isinstance(content.get(key), list):
            raise InputError(
                f'{file} has no list of "{key}", so it is not a COCO file of boxes. If the images '
                'are all that you want, pass layout="folders".'
            )
    return content


@contextmanager
def _as_coco(file: File) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _MALFORMED as error:
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{file} is not laid out as COCO's files are: {cause}.") from None


def _id(value: Any) -> Any:
    """Equal for 7, 7.0 and "7"."""
    number = isinstance(value, str) and re.fullmatch(r"-?\d{1,18}", value)
    return int(value) if number or (isinstance(value, float) and value.is_integer()) else value


def _categories(file: File, content: dict[str, Any]) -> Iterator[tuple[int, str]]:
    for category in content["categories"]:
        id, name = _id(category["id"]), names.tidy(str(category["name"]))
        if not isinstance(id, int):
            raise InputError(f"{file}: the id of the category {name} is not an integer.")
        yield id, name


@dataclass(frozen=True)
class Skeleton:
    """The points that every box has."""

    count: int
    pairs: Any = None
    key: str = "keypoints"  # In an annotation.
    # Where each category's own points lie among those of all, if it has not all in their order.
    places: Mapping[int, list[int]] | None = None

    def points(self, annotations: list[Any], where: Callable[[int], str]) -> Points:
        values = np.zeros((len(annotations), self.count, 3), np.float32)
        for number, annotation in enumerate(annotations):
            if not (given := annotation.get(self.key)):
                continue
            places = (self.places or {}).get(_id(annotation["category_id"]), range(self.count))
            try:
                values[number, list(places)] = np.reshape(np.array(given, float), (len(places), 3))
            except _MALFORMED:
                raise InputError(
                    f'{where(number)}: expected "{self.key}" to have x, y and a visibility for '
                    f"each of its category's {len(places)} points."
                ) from None
        return Points(values, pairs=self.pairs)


def _skeleton(contents: Iterable[tuple[File, dict[str, Any]]]) -> Skeleton | None:
    """Categories that name different points get one list, in which each lacks the others' own."""
    by_category: dict[int, list[str]] = {}
    counts: Counter[int] = Counter()  # Of the points in annotations whose category names none.
    for file, content in contents:
        with _as_coco(file):
            for category in content["categories"]:
                own = list(map(str, category.get("keypoints") or ()))
                if own and by_category.setdefault(_id(category["id"]), own) != own:
                    raise InputError(
                        f"{file} gives the category {category['name']} other keypoints than an "
                        "earlier file does. Export them with one list."
                    )
            for each in content.get("annotations") or ():
                if each.get("keypoints") and _id(each.get("category_id")) not in by_category:
                    counts[max(len(each["keypoints"]) // 3, 1)] += 1
    if not by_category:
        return Skeleton(counts.most_common(1)[0][0]) if counts else None
    # One category may use a name twice, so a point is its name and how often that came before.
    every: dict[tuple[str, int], int] = {}
    places: dict[int, list[int]] = {}
    for id, own in sorted(by_category.items()):
        seen: Counter[str] = Counter()
        places[id] = []
        for name in own:
            places[id].append(every.setdefault((name, seen[name]), len(every)))
            seen[name] += 1
    return Skeleton(len(every), pairs_of_names([name for name, _ in every]), places=places)


def _boxes(
    file: File, annotations: list[Any], labels: dict[int, int], skeletons: Mapping[str, Skeleton]
) -> Boxes:
    def where(number: int) -> str:
        own = annotations[number]
        return f"{file}, annotation {own.get('id', number)} of image {own['image_id']}"

    corners, own_labels, iscrowd = [], [], []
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
        own_labels.append(label)
    points = {name: each.points(annotations, where) for name, each in skeletons.items()}
    return Boxes(corners, own_labels, where, iscrowd=iscrowd, points=points)


def boxes_by_image(
    file: File, encoding: str | None, labels: dict[int, int], skeletons: Mapping[str, Skeleton]
) -> dict[str, Callable[[], Boxes]]:
    """For each image's file_name, what reads its boxes. `labels` is by category id."""
    content = _load(file, encoding)
    with _as_coco(file):
        by_image: dict[Any, list[Any]] = {_id(image["id"]): [] for image in content["images"]}
        if len(by_image) < len(content["images"]):
            raise InputError(f"{file} has two images with one id.")
        for annotation in content.get("annotations") or ():
            if (id := _id(annotation["image_id"])) not in by_image:
                raise InputError(f"{file} has annotations of image {id}, but not the image.")
            by_image[id].append(annotation)
        return {
            image["file_name"]: partial(_boxes, file, by_image[_id(image["id"])], labels, skeletons)
            for image in content["images"]
        }


class _Reader:
    def __init__(
        self, input: Input, category_ids: list[int], keeps_ids: bool, skeleton: Skeleton | None
    ) -> None:
        self._skeletons = {KEYPOINTS: skeleton} if skeleton else {}
        self._input, self._listing, self._keeps_ids = input, input.listing, keeps_ids
        self._split_of = split_finder(input)
        self._labels = {id: label for label, id in enumerate(category_ids)}
        self._training: set[str] = set()  # The images that a train file lists in a train folder.

    def _images(
        self, name: str, file: File, content: Any, split: str | None
    ) -> list[tuple[Any, str]]:
        """Each item of "images", and its file's name."""
        found = []
        for image in content["images"]:
            # LVIS names its images by their URLs alone, which end in a folder and a name.
            given = str(image.get("file_name") or "/".join(image["coco_url"].split("/")[-2:]))
            try:
                own = self._input.finder.find(given, names.folder_of(name), split, moved=True)
                if split == "train" == self._input.folder_splits.of(own):
                    self._training.add(own)
                elif own in self._training and own != "/".join(names.parts(given)):
                    raise InputError(f"the only image called {given} is {own}, which train lists.")
                found.append((image, own))
            except InputError as error:
                self._listing.reject(given, f"{file}, image {image['id']}: {error}")
        return found

    def entries(self, name: str, file: File, content: Any, split: str | None) -> Iterator[Entry]:
        by_image = defaultdict(list)
        for annotation in content.get("annotations") or ():
            by_image[_id(annotation["image_id"])].append(annotation)
        ids = Counter(_id(image["id"]) for image in content["images"])
        for id in sorted(by_image.keys() - ids.keys(), key=str):
            self._listing.reject(
                str(id), f"{file} has annotations of image {id}, but not the image."
            )
        images = self._images(name, file, content, split)
        uses = Counter(found for _, found in images)
        for image, found in images:
            id = _id(image["id"])
            own_split = split or self._split_of(found)
            entry = Entry(found, self._input.tree.use(found), own_split)
            entry.features = {"image_id": id} if self._keeps_ids else None
            if all(size := [float(image.get(side) or 0) for side in ("height", "width")]):
                entry.stated_size = (size[0], size[1], str(file))
            annotations = by_image.pop(id, [])
            try:
                if ids[id] > 1 or uses[found] > 1:
                    raise InputError(f"{file}, image {id}: {found}, or its id, is listed twice.")
                entry.boxes = _boxes(file, annotations, self._labels, self._skeletons)
            except InputError as error:
                self._listing.reject(found, error)
                continue
            entry.unread = [
                key for each in annotations for key in each.keys() - _READ_KEYS if each[key]
            ]
            yield entry


def read(input: Input) -> Iterator[Entry]:
    files = input.annotation_files([] if input.labels else detect(input), "COCO JSON")
    contents = {name: _load(file, input.options.encoding) for name, file, _ in files}
    label_names, integer_ids = LabelNames("category"), True
    for name, file, split in files:
        with _as_coco(file):
            for id, class_name in _categories(file, contents[name]):
                label_names.add(id, class_name, file, split)
            integer_ids &= all(
                isinstance(_id(each["id"]), int) for each in contents[name]["images"]
            )
    label_names.check_splits()
    categories = label_names.by_label
    input.listing.category_ids = sorted(categories)
    input.listing.class_names = distinct_names(categories)
    skeleton = _skeleton((file, contents[name]) for name, file, _ in files)
    if skeleton and skeleton.pairs is None:
        input.listing.notes.append(
            "The names of the keypoints do not say which are left and right, so they cannot be "
            "flipped. Name them as COCO does, such as left_eye and right_eye."
        )
    reader = _Reader(input, sorted(categories), integer_ids, skeleton)
    for name, file, split in sorted(files, key=lambda each: each[2] != "train"):
        with _as_coco(file):
            yield from reader.entries(name, file, contents.pop(name), split)


LAYOUT = Layout("coco", "COCO boxes", detect, read, suffixes=(".json",))
