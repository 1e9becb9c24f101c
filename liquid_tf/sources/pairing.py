"""Pairs each image with the mask or label file that has its name, wherever datasets keep those."""

import functools
import re
from collections.abc import Iterable

from liquid_tf.base.errors import InputError
from liquid_tf.sources import names
from liquid_tf.sources.listing import Listing
from liquid_tf.sources.text import read_text
from liquid_tf.sources.tree import Tree

_SPLIT = rf"(?:(?P<split>{names.SPLIT_PATTERN})[_ -]?)?"
_IMAGE_FOLDER = re.compile(rf"{_SPLIT}(?:images?|imgs?|img_dir|jpegimages|leftimg8bit)")
_TARGET_FOLDER = re.compile(
    rf"{_SPLIT}(?:masks?|labels?|annot|annotations?|ann_dir|xmls?|gt|gtfine|gtcoarse"
    r"|segmentationclass|segmentations?)"
)
_IMAGE_ENDING = re.compile(r"_leftimg8bit$")
_TARGET_ENDING = re.compile(r"(?:_gt(?:fine|coarse)_labelids|[_-]mask|_segmentation|_l)$")
_SUFFIXES = names.IMAGE_SUFFIXES | {".txt", ".xml"}


@functools.lru_cache(maxsize=64)
def _folder_key(folder: str) -> str:
    """Equal for images/val, val/masks and valannot."""
    key = ""
    for part in filter(None, names.as_read(folder).split("/")):
        role = _IMAGE_FOLDER.fullmatch(part) or _TARGET_FOLDER.fullmatch(part)
        key += f"{kept}/" if (kept := role["split"] if role else part) else ""
    return key


def key(name: str) -> str:
    stem = names.as_read(names.without(names.base(name), _SUFFIXES))
    return _folder_key(names.folder_of(name)) + _IMAGE_ENDING.sub("", stem)


def is_image_folder(folder: str) -> bool:
    return any(map(_IMAGE_FOLDER.fullmatch, folder.lower().split("/")))


@functools.lru_cache(maxsize=64)
def is_target_folder(folder: str) -> bool:
    return any(map(_TARGET_FOLDER.fullmatch, folder.lower().split("/")))


def split_of(name: str) -> str:
    return names.split_of_folder(_folder_key(names.folder_of(name))) or "train"


class Partners:
    """The masks or label files of a tree, to look up by an image's name."""

    def __init__(self, tree: Tree, files: Iterable[str], noun: str) -> None:
        self._tree, self._noun = tree, noun
        self._by_key: dict[str, tuple[str, ...]] = {}
        self._owners: dict[str, str] = {}
        shortened = []
        for name in files:
            own = key(name)
            self._by_key[own] = (*self._by_key.get(own, ()), name)
            # As a_mask.png, a.jpg.xml and the like.
            if (short := names.without(_TARGET_ENDING.sub("", own))) != own:
                shortened.append((short, name))
        self._by_short_key: dict[str, tuple[str, ...]] = {}
        for short, name in shortened:
            self._by_short_key[short] = (*self._by_short_key.get(short, ()), name)

    def candidates(self, image: str) -> tuple[str, ...]:
        own = key(image)
        found = self._by_key.get(own) or self._by_short_key.get(own, ())
        if len(found) > 1:  # Names that differ only in case are then different names.
            stem = names.without(names.base(image))
            return tuple(n for n in found if names.base(n).rpartition(".")[0] == stem) or found
        return found

    def of(self, image: str, shown: object) -> str | None:
        """An image has one partner at most, which is no other image's."""
        found = self.candidates(image)
        if not found:
            return None
        files = [self._tree.use(name) for name in found]
        if len(found) > 1:
            raise InputError(f"{shown} could have either {self._noun}, {files[0]} or {files[1]}.")
        if (owner := self._owners.setdefault(found[0], image)) != image:
            raise InputError(f"{files[0]} could be the {self._noun} of {owner} or of {image}.")
        return found[0]


def voc_images(tree: Tree) -> list[str]:
    return [name for name in tree.images if "/jpegimages/" in f"/{name.lower()}"]


def with_splits(
    tree: Tree, images: list[str], task: str, listing: Listing
) -> list[tuple[str, str]]:
    """Each image and its split: by VOC's lists in ImageSets/`task`, or else by its folder."""
    pattern = re.compile(rf"(?i)(.*/)?imagesets/{task}/(train|val|test|trainval)\.txt")
    lists = [found for name in tree.ending(".txt") if (found := pattern.fullmatch(name))]
    if not lists:
        return [(name, split_of(name)) for name in images]
    by_key, splits = {key(name): name for name in images}, set[tuple[str, str]]()
    for found in sorted(lists, key=lambda found: found[2].lower() == "trainval"):
        file, split = tree.use(found[0]), found[2].lower()
        for number, line in enumerate(read_text(file).splitlines(), 1):
            if not (stem := line.strip()):
                continue
            name = by_key.get(key((found[1] or "") + stem))
            if name is None:
                listing.reject(stem, f"{file}, line {number}: there is no image called {stem}.")
            elif split != "trainval" or not {(name, "train"), (name, "val")} & splits:
                splits.add((name, split.replace("trainval", "train")))
    return sorted(splits)
