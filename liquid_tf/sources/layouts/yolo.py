"""YOLO's layout: a text file of boxes for each image, and data.yaml, obj.data or a class list."""

import json
import math
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location, locate
from liquid_tf.sources import matching, names
from liquid_tf.sources.examples import MOST_UNNAMED_CLASSES
from liquid_tf.sources.files import File, head, whole
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.layouts.split_lists import listed_images, with_splits
from liquid_tf.sources.listing import KEYPOINTS, Boxes, Entry
from liquid_tf.sources.text import SMALL_FILE, first_lines, parse_yaml, read_limited, read_text
from liquid_tf.storage.parts import Pairs, Points, pairs_of_names
from liquid_tf.storage.splits import SPLIT_WORDS, is_held_out

_SETTINGS = (".yaml", ".yml", ".data")
_NAME_LISTS = ("classes.txt", "classes.names", "obj.names", "_darknet.labels")
_CLASSES_KEY = re.compile(r"(?i)\W*(names|nc)\W{0,9}[:=]")
_BOX_LINE = re.compile(rb"(?m)^\W*\d+(\.0*)?([ \t,;]+-?[\d.][\d.,e-]*){4}")
_MOST_PATH_PARTS = 64


def _find_settings(input: Input) -> list[str]:
    found = []
    for name in input.dataset_files(*_SETTINGS):
        lines = first_lines(input.tree.files[name], input.options.encoding, SMALL_FILE)
        keys = {key[1].lower() for key in map(_CLASSES_KEY.match, lines) if key}
        # In a subfolder, a file with only nc describes a model.
        if "names" in keys or (keys and "/" not in name):
            found.append(name)

    def rank(name: str) -> tuple[int, bool, bool]:
        return name.count("/"), names.base(name).lower() != "data.yaml", name.endswith(".data")

    best = min(map(rank, found), default=None)
    return [name for name in found if rank(name) == best]


def detect(input: Input) -> list[str]:
    """The settings, and text files that are named after images and hold boxes, not captions."""
    tree = input.tree
    partners = matching.Partners(tree, texts := tree.ending(".txt"), "label file")
    found = [name for image in tree.images for name in partners.candidates(image)] if texts else []
    filled = (start for name in found if (start := head(tree.files[name], 256).strip()))
    if _BOX_LINE.search(next(filled, b"")):
        return _find_settings(input) + found
    return [name for name in _find_settings(input) if found or "/" not in name]


def _load_settings(file: File, encoding: str | None) -> dict[str, Any]:
    text = read_text(file, encoding)
    if str(file).lower().endswith(".data"):  # Darknet's lines of key = value.
        pairs = (line.partition("#")[0].partition("=") for line in text.splitlines())
        settings = {key.strip(): value.strip() for key, _, value in pairs}
        settings["nc"] = settings.get("classes", "")
        settings.pop("eval", None)  # It names a metric, not a split.
    else:
        settings = parse_yaml(text, file)
    if not isinstance(settings, dict):
        raise InputError(f"{file} must have the keys train, val and names.")
    return {key.lower(): value for key, value in settings.items() if value not in ("", "null", "~")}


def _root(file: Location, encoding: str | None) -> Location:
    """The folder that the settings describe."""
    folder, settings = file.parent, _load_settings(whole(file), encoding)
    path, train = str(settings.get("path", ".")), str(settings.get("train", ""))
    absolute = "://" in path or Path(path).expanduser().is_absolute()
    named = locate(path) if absolute else folder / path
    # Roboflow writes ../train for the folder train beside the file.
    leads_up = path == "." and train.startswith("../") and not (folder / train[3:]).exists()
    if leads_up and (folder / train).exists():
        return folder.parent
    return named if named.is_dir() else folder


class _Settings:
    """A data.yaml or obj.data file. Its paths were often written for another machine."""

    def __init__(self, input: Input, name: str, file: File) -> None:
        self._input, self._file, self._folder = input, file, names.folder_of(name)
        self.values = _load_settings(file, input.options.encoding)

    def _resolve(self, path: str, split: str = "") -> tuple[str | None, bool]:
        """The file or folder that a path means, and whether its start had to be dropped."""
        tree, top = self._input.tree, str(self.values.get("path", ""))
        exact = posixpath.normpath(posixpath.join(self._folder, top, path.replace("\\", "/")))
        if exact in tree.folders or exact in tree.files or exact == ".":
            return ("" if exact == "." else exact), False
        own = names.parts(path)
        parts = [*names.parts(top), *own][-_MOST_PATH_PARTS:]
        kinds = [names.split_kind(names.split_in(part) or "?") for part in parts]
        named = [i for i, kind in enumerate(kinds) if kind == names.split_kind(split)]
        # Without "test", the path test/images would mean the images of all splits.
        last = named[-1] if named and named[-1] >= len(parts) - len(own) else len(parts) - 1
        for start in range(last + 1):
            end = "/".join(parts[start:])
            for name in (posixpath.join(self._folder, end), end):
                if name in tree.folders or name in tree.files:
                    return name, len(parts) - start < len(own)
        return (None if own else self._folder), False

    def _images_in(self, name: str, split: str) -> list[str]:
        tree = self._input.tree
        if name not in tree.files:
            return [image for image in tree.images if not name or image.startswith(f"{name}/")]
        if names.suffix(name) in names.IMAGE_SUFFIXES:
            return [name]
        return list(listed_images(self._input, name, self._input.finder, split))

    def class_names(self) -> list[str]:
        given, count = self.values.get("names"), str(self.values.get("nc", ""))
        if isinstance(given, str):
            name = self._resolve(given)[0] or ""
            if name in self._input.tree.files:
                given = _read_class_list(self._input, name)
            else:
                given = _listed_classes(self._input) or given
        if given is None and re.fullmatch(r"\d{1,6}", count):
            return list(map(str, range(int(count))))
        if isinstance(given, dict):
            given = [given.get(str(number)) for number in range(len(given))]
        if not isinstance(given, list) or not all(isinstance(name, str) for name in given):
            raise InputError(
                f"{self._file}: names must be a list, have a name for each number from 0, or be "
                "the path of a file of names."
            )
        if count and count != str(len(given)):
            raise InputError(f"{self._file}: nc is {count:.20}, but there are {len(given)} names.")
        return list(map(names.tidy, given))

    def _integers(self, key: str) -> list[int]:
        given = self.values[key]
        if not isinstance(given, list) or not all(re.fullmatch(r"\d{1,4}", str(n)) for n in given):
            raise InputError(f"{self._file}: {key} must be a list of whole numbers.")
        return list(map(int, given))

    def keypoint_shape(self) -> tuple[int, int] | None:
        """How many points a box has, and how many numbers a point."""
        if "kpt_shape" not in self.values:
            return None
        shape = self._integers("kpt_shape")
        if len(shape) != 2 or not shape[0] or shape[1] not in (2, 3):
            raise InputError(f"{self._file}: kpt_shape must be [points, 2] or [points, 3].")
        return shape[0], shape[1]

    def keypoint_pairs(self, count: int) -> Pairs | None:
        """By flip_idx, which has the point that each becomes in a mirror, or else by names."""
        if "flip_idx" in self.values and self.values["flip_idx"] != []:
            twins = self._integers("flip_idx")
            if sorted(twins) != [*range(count)] or [twins[n] for n in twins] != [*range(count)]:
                raise InputError(
                    f"{self._file}: flip_idx must list each of the {count} points once, and swap "
                    "them in pairs."
                )
            return tuple((place, twin) for place, twin in enumerate(twins) if place < twin)
        named = self.values.get("kpt_names")  # By class.
        lists = list(named.values()) if isinstance(named, dict) else []
        found = {
            pairs_of_names(list(map(str, own)))
            if isinstance(own, list) and len(own) == count
            else None
            for own in lists
        }
        return found.pop() if len(found) == 1 else None

    def split_keys(self) -> list[str]:
        """The usual words, and keys such as val_night whose value is a path that exists."""
        others = [key for key in self.values if key not in SPLIT_WORDS and names.split_in(key)]
        paths = [key for key in others if isinstance(self.values[key], str) and len(key) <= 64]
        usual = [key for key in SPLIT_WORDS if self.values.get(key)]
        return usual + [
            key for key in paths if self._has_images(self._resolve(self.values[key])[0])
        ]

    def _has_images(self, name: str | None) -> bool:
        return name in self._input.folder_splits.with_images or names.suffix(name or "") == ".txt"

    def _paths(
        self, key: str, split: str, earlier: dict[str, list[str]]
    ) -> Iterator[tuple[str, list[str]]]:
        """Each file or folder of a split, and its images. `earlier` has other splits' paths."""
        given = self.values[key]
        paths = given if isinstance(given, list) else [given]
        if not all(isinstance(path, str) for path in paths):
            raise InputError(f"{self._file}: {key} must be a path, or a list of paths.")
        seen = set()
        for path in paths:
            name, shortened = self._resolve(path, split)
            found = [] if name is None or name in seen else self._images_in(name, split)
            seen.add(name)
            parts = names.parts(path)
            is_anothers = shortened and any(earlier.get(image, parts) != parts for image in found)
            if name is not None and not is_anothers:
                for image in found:
                    earlier.setdefault(image, parts)
                yield name, found
            elif names.split_kind(split) == "test":  # Exports name a test split that they lack.
                self._input.listing.notes.append(
                    f"Left out the split {split}, as {path} does not exist."
                )
            else:
                raise InputError(
                    f"{self._file}: {key} is {path}, which is not in {self._input.tree}."
                )

    def splits(self) -> matching.ImageSplits:
        origins: dict[tuple[str, str], str] = {}  # Where each image of each split was found.
        earlier: dict[str, list[str]] = {}
        for key in self.split_keys():
            split = re.sub(r"\W+", "_", names.split_name(key))
            for name, found in self._paths(key, split, earlier):
                origins |= {(image, split): name for image in found}
        # A held-out folder inside the training folder is not a part of it.
        for (image, split), name in list(origins.items()):
            is_nested = name in self._input.tree.folders and origins.get((image, "train")) in {
                "",
                *matching.ancestors(names.folder_of(name)),
            }
            if is_nested and is_held_out(split):
                del origins[image, "train"]
        if shared := len(origins) - len(earlier):
            self._input.listing.notes.append(f"{shared} images are in more than one split.")
        return [*origins]


def _read_class_list(input: Input, name: str) -> list[str]:
    lines = read_text(input.tree.use(name), input.options.encoding).splitlines()
    return [names.tidy(line) for line in lines if line.strip()]


def _listed_classes(input: Input) -> list[str]:
    found = [name for name in input.tree.others if names.base(name).lower() in _NAME_LISTS]
    lists = [_read_class_list(input, name) for name in found]
    for name, own in zip(found, lists, strict=True):
        if own != lists[0]:
            raise InputError(f"In {input.tree}, {found[0]} and {name} list different classes.")
    return lists[0] if lists else []


class _LabelReader:
    """Reads lines that hold a box, a box and its keypoints, or an outline."""

    def __init__(self, settings: _Settings | None, classes: int) -> None:
        self._classes, self._settings = classes, settings
        self._shape = settings.keypoint_shape() if settings else None
        self._has_keypoints = self._shape is not None
        self._has_outlines = bool(settings and settings.values.get("task") in ("segment", "obb"))
        # The lengths of the outlines that could be poses, and 0 for one that could not.
        self._pose_lengths: dict[int, str] = {}
        self._poses: dict[int, dict[int, np.ndarray]] = {}  # By an entry's id, and by its box.

    def _is_pose(self, values: list[float], where: str) -> bool:
        """Without kpt_shape, only the visibility flags of keypoints tell a pose from an outline."""
        if self._has_keypoints or self._has_outlines:
            return self._has_keypoints
        flags = set(values[6::3])
        has_flags = len(values) % 3 == 1 and flags <= {0, 1, 2}
        if has_flags and (2 in flags or len(values) % 2):
            return True
        x, y, width, height = values[:4]
        xs, ys = values[4::2], values[5::2]
        points = [(a, b) for a, b in zip(xs, ys, strict=False) if a or b]  # 0, 0 is a hidden one.
        inside = all(abs(a - x) <= 0.55 * width and abs(b - y) <= 0.55 * height for a, b in points)
        around = ys and min(xs) <= x <= max(xs) and min(ys) <= y <= max(ys)
        if has_flags or (inside and around):
            self._pose_lengths.setdefault(len(values), where)
        elif not inside:
            self._pose_lengths[0] = where
        return False

    def check_outlines(self) -> None:
        """Outlines that all have one length, and fit their first four numbers, may be poses."""
        if len(self._pose_lengths) == 1 and 0 not in self._pose_lengths:
            raise InputError(
                f"{next(iter(self._pose_lengths.values()))} could be an outline, or a box with "
                "keypoints. Give the option labels a data.yaml that has kpt_shape for keypoints, "
                'or "task: segment" for outlines.'
            )

    def _points(self, values: list[float], where: str) -> np.ndarray:
        count, width = self._shape or (len(values) // 3, 3)
        if len(values) != count * width:
            raise InputError(
                f"{where}: kpt_shape says that {count * width} numbers follow the box, but there "
                f"are {len(values)}."
            )
        points = np.reshape(values, (count, width))
        if width == 2:  # Tools mark a missing point with 0, 0 or with negative numbers.
            points = np.column_stack([points, (points >= 0).all(axis=1) & points.any(axis=1)])
        if not (np.abs(points[points[:, 2] != 0, :2]) <= 2).all():
            raise InputError(f"{where}: a visible keypoint's x and y must be from 0 to 1.")
        return points

    def add_points(self, entries: list[Entry]) -> list[str]:
        """Gives every box the same number of points, if any has them. Returns notes."""
        own = self._poses
        counts = {len(points) for each in own.values() for points in each.values()}
        counts = {self._shape[0]} if self._shape else counts
        count = counts.pop() if len(counts) == 1 else 0
        pairs = self._settings.keypoint_pairs(count) if self._settings and count else None
        for entry in entries:
            assert entry.boxes
            by_box, values = own.get(id(entry), {}), np.zeros((len(entry.boxes.labels), count, 3))
            if not count:  # Without kpt_shape, lines of several lengths share no skeleton.
                entry.unread = [*entry.unread, *[KEYPOINTS] * len(by_box)]
                continue
            for number, points in by_box.items():
                values[number] = points
            entry.boxes = replace(entry.boxes, points={KEYPOINTS: Points(values, pairs=pairs)})
        if count and pairs is None:
            return [
                "No flip_idx says which keypoints are left and right, so they cannot be flipped."
            ]
        return []

    def annotate(self, entry: Entry, file: File | None) -> Entry:
        data = read_limited(file, SMALL_FILE) if file else b""
        corners, labels, lines, unread = [], list[int](), [], []
        poses: dict[int, np.ndarray] = {}  # By the number of their box.
        text = data.decode(json.detect_encoding(data), "replace")
        for number, line in enumerate(text.splitlines(), 1):
            words = line.partition("#")[0].replace(", ", " ").replace(";", " ").split()
            if not words:
                continue
            # A comma is a decimal mark, unless nothing else separates the numbers.
            words = words[0].split(",") if len(words) == 1 else [w.replace(",", ".") for w in words]
            try:
                label, *values = map(float, words)
            except ValueError:
                label, values = 0, []
            if len(values) > 4 and self._is_pose(values, f"{file}, line {number}"):
                poses[len(labels)] = self._points(values[4:], f"{file}, line {number}")
                values = values[:4]
            if len(values) == 4:
                x, y, width, height = values
                corners.append((x - width / 2, y - height / 2, x + width / 2, y + height / 2))
            elif len(values) >= 6 and len(values) % 2 == 0 and all(map(math.isfinite, values)):
                xs, ys = values[::2], values[1::2]
                corners.append((min(xs), min(ys), max(xs), max(ys)))
                unread.append("outline")
            else:
                raise InputError(
                    f"{file}, line {number}: expected a class, then the centre's x and y, the "
                    f"width and the height, from 0 to 1, but found {line.strip()!r:.80}."
                )
            if not (0 <= label < self._classes and label % 1 == 0):
                raise InputError(
                    f"{file}, line {number}: {words[0]} is not a class from 0 to "
                    f"{self._classes - 1}."
                )
            labels.append(int(label))
            lines.append(number)
        entry.boxes = Boxes(corners, labels, lambda i: f"{file}, line {lines[i]}", relative=True)
        entry.unread = unread
        if poses:
            self._poses[id(entry)] = poses
        return entry


def read(input: Input) -> Iterator[Entry]:
    tree, listing = input.tree, input.listing
    files = input.labels or {name: tree.use(name) for name in _find_settings(input)}
    if len(files) > 1:
        raise InputError(
            f"{tree} has {' and '.join(list(files)[:2])}. Choose one with the option labels."
        )
    settings = _Settings(input, *next(iter(files.items()))) if files else None
    listing.class_names = settings.class_names() if settings else _listed_classes(input)
    images = (
        settings.splits() if settings and settings.split_keys() else with_splits(input, tree.images)
    )
    reader = _LabelReader(settings, len(listing.class_names) or MOST_UNNAMED_CLASSES)
    entries = list(matching.read_label_files(tree, images, ".txt", reader.annotate, listing))
    reader.check_outlines()
    listing.notes += reader.add_points(entries)
    yield from entries


LAYOUT = Layout("yolo", "YOLO boxes", detect, read, suffixes=_SETTINGS, root=_root)
