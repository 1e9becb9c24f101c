"""YOLO's layout: a text file of boxes for each image, and data.yaml or a list of class names."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import yaml

from liquid_tf.base.errors import InputError
from liquid_tf.sources import matching, names
from liquid_tf.sources.examples import MOST_UNNAMED_CLASSES
from liquid_tf.sources.files import File, head
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.listing import Boxes, Entry, Listing
from liquid_tf.sources.matching import Finder, read_label_files
from liquid_tf.sources.text import read_text
from liquid_tf.sources.tree import Tree

_NAME_LISTS = ("classes.txt", "classes.names", "obj.names", "_darknet.labels")
_CLASSES_KEY = re.compile(r"(?m)^\W*(names|nc)\W*:")
_BOX_LINE = re.compile(rb"(?m)^\W*\d+(\.0*)?([ \t,;]+-?[\d.][\d.,e-]*){4}")


def _find_settings(tree: Tree) -> list[str]:
    found = [name for name in tree.ending(".yaml", ".yml") if "/" not in name]
    found = [name for name in found if _CLASSES_KEY.search(read_text(tree.files[name]))]
    return [name for name in found if name.lower() == "data.yaml"] or found


def detect(input: Input) -> list[str]:
    """data.yaml, or text files that are named after images and hold boxes, not captions."""
    tree = input.tree
    partners = matching.Partners(tree, texts := tree.ending(".txt"), "label file")
    found = [name for image in tree.images for name in partners.candidates(image)] if texts else []
    filled = (start for name in found if (start := head(tree.files[name], 256).strip()))
    return _find_settings(tree) + (found if _BOX_LINE.search(next(filled, b"")) else [])


def load_settings(file: File) -> dict[str, Any]:
    try:
        # Every value stays text, so that the classes "no" and "007" keep their names.
        settings = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{file} must have the keys train, val and names.")
    return {key.lower(): value for key, value in settings.items() if value not in ("", "null", "~")}


def _class_names(settings: dict[str, Any], file: File) -> list[str]:
    given, count = settings.get("names"), str(settings.get("nc", ""))
    if given is None and re.fullmatch(r"\d{1,6}", count):
        return list(map(str, range(int(count))))
    if isinstance(given, dict):
        given = [given.get(str(number)) for number in range(len(given))]
    if not isinstance(given, list) or not all(isinstance(name, str) for name in given):
        raise InputError(f"{file}: names must be a list, or have a name for each number from 0.")
    if count and count != str(len(given)):
        raise InputError(f"{file}: nc is {count}, but there are {len(given)} names.")
    return list(map(names.tidy, given))


def _listed_images(tree: Tree, path: str, listing: Listing) -> list[str] | None:
    """The images in a folder or a text file. The path often starts on another machine."""
    parts = names.parts(path)
    ends = ("/".join(parts[start:]) for start in range(len(parts)))
    found = next((end for end in ends if end in tree.folders or end in tree.files), None)
    if found is None:
        return None
    if found in tree.folders:
        return [name for name in tree.images if name.startswith(f"{found}/")]
    file, finder, images = tree.use(found), Finder(tree, tree.images), []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        try:
            images += [finder.find(line, names.folder_of(found))] if line.strip() else []
        except InputError as error:
            listing.reject(line.strip(), f"{file}, line {number}: {error}")
    return images


def _splits(input: Input, settings: dict[str, Any], file: File) -> list[tuple[str, str]]:
    tree, listing = input.tree, input.listing
    images: dict[tuple[str, str], None] = {}
    for split in filter(settings.get, names.SPLITS):
        paths = settings[split] if isinstance(settings[split], list) else [settings[split]]
        for path in paths:
            if not isinstance(path, str):
                raise InputError(f"{file}: {split} must be a path, or a list of paths.")
            found = _listed_images(tree, f"{settings.get('path', '')}/{path}", listing)
            if found is None and split != "test":  # Exports name a test split that they lack.
                raise InputError(f"{file}: {split} is {path}, which is not in {tree}.")
            if found is None:
                listing.notes.append(f"Left out the split test, as {path} does not exist.")
            images |= {(name, names.split_name(split)): None for name in found or ()}
    if shared := len(images) - len({name for name, _ in images}):
        listing.notes.append(f"{shared} images are in more than one split.")
    return list(images)


def _boxes(file: File, classes: int, keypoints: bool) -> Boxes:
    data, corners, labels, lines = file.read_bytes(), [], [], []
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
        if len(values) == 4 or (keypoints and len(values) > 4):
            x, y, width, height = values[:4]
            corners.append((x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        elif len(values) >= 6 and len(values) % 2 == 0 and all(map(math.isfinite, values)):
            xs, ys = values[::2], values[1::2]  # An outline.
            corners.append((min(xs), min(ys), max(xs), max(ys)))
        else:
            raise InputError(
                f"{file}, line {number}: expected a class, then the centre's x and y, the width "
                f"and the height, from 0 to 1, but found {line.strip()!r:.80}."
            )
        if not (0 <= label < classes and label % 1 == 0):
            raise InputError(
                f"{file}, line {number}: {words[0]} is not a class from 0 to {classes - 1}."
            )
        labels.append(int(label))
        lines.append(number)
    return Boxes(corners, labels, lambda i: f"{file}, line {lines[i]}", relative=True)


def read(input: Input) -> Iterator[Entry]:
    tree, listing, found = input.tree, input.listing, _find_settings(input.tree)
    file = input.annotation_file(found, "YAML")[1] if input.labels or found else None
    settings = load_settings(file) if file else {}
    lists = [name for name in tree.others if names.base(name).lower() in _NAME_LISTS]
    if file:
        listing.class_names = _class_names(settings, file)
    elif lists:
        texts = {name: read_text(tree.use(name)).strip().splitlines() for name in lists}
        if other := next((name for name in lists if texts[name] != texts[lists[0]]), None):
            raise InputError(f"In {tree}, {lists[0]} and {other} list different classes.")
        listing.class_names = [names.tidy(line) for line in texts[lists[0]] if line.strip()]
    images = _splits(input, settings, file) if file else []
    if not any(map(settings.get, names.SPLITS)):
        images = [(name, matching.split_of(name)) for name in tree.images]
    classes = len(listing.class_names) or MOST_UNNAMED_CLASSES

    def annotate(entry: Entry, labels: File | None) -> Entry:
        empty = Boxes([], [], str)
        entry.boxes = _boxes(labels, classes, "kpt_shape" in settings) if labels else empty
        return entry

    return read_label_files(tree, images, ".txt", annotate, listing)


LAYOUT = Layout("yolo", "YOLO boxes", detect, read, suffixes=(".yaml", ".yml"))
