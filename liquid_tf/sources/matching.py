"""Matches images with the masks, label files and rows that name them."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator

from liquid_tf.base.errors import InputError
from liquid_tf.sources import names
from liquid_tf.sources.files import File
from liquid_tf.sources.listing import Entry, Listing
from liquid_tf.sources.text import read_text
from liquid_tf.sources.tree import Tree

# Choosing among more images of one name would take quadratic time.
_MOST_NAMESAKES = 100


def _key(parts: list[str]) -> str:
    stem = names.without(parts[-1])
    # A spreadsheet takes 0007 for a number, and saves 7.
    stem = stem.lstrip("0") if stem.isdigit() else stem
    return names.as_read("/".join([*parts[:-1], stem]))


class Finder:
    """Finds the image that an annotation names, by as much of its path as is given."""

    def __init__(self, tree: Tree, images: list[str]) -> None:
        self._tree, self._images = tree, images
        self._depths = sorted({name.count("/") + 1 for name in images}, reverse=True)
        self._indexes: dict[tuple[int, bool], dict[str, str | list[str]]] = {}

    def _lookup(self, parts: list[str], whole: bool) -> list[str]:
        """The images whose paths end in `parts`, or if `whole`, are no more than that."""
        depth = len(parts)
        if (index := self._indexes.get((depth, whole))) is None:
            index = self._indexes[depth, whole] = {}
            for name in self._images:
                own = name.split("/")
                if len(own) == depth or (len(own) > depth and not whole):
                    known = index.setdefault(key := _key(own[-depth:]), name)
                    if isinstance(known, list):
                        known.append(name)
                    elif known != name:
                        index[key] = [known, name]
        found = index.get(_key(parts), [])
        return [found] if isinstance(found, str) else found

    def candidates(self, given: str) -> list[str]:
        parts = names.parts(given.strip())
        if not parts or not self._depths:
            return []
        found = self._lookup(parts, False) if len(parts) <= self._depths[0] else []
        # A path from another machine may start with folders that lie above ours.
        for depth in self._depths:
            if not found and depth < len(parts):
                found = self._lookup(parts[-depth:], True)
        return found

    def find(self, given: str, folder: str = "", split: str | None = None) -> str:
        """Among images of one name, prefers those in `folder`, then those of `split`."""
        found, base = self.candidates(given), names.base(given.strip().replace("\\", "/"))
        if len(found) > _MOST_NAMESAKES:
            raise InputError(f"{len(found)} images are called {given}. Give more of its path.")
        if names.suffix(base) in names.IMAGE_SUFFIXES:
            found = [n for n in found if names.as_read(names.base(n)) == names.as_read(base)]
        preferences: list[Callable[[str], object]] = [
            lambda name: name == "/".join(names.parts(f"{folder}/{given}")),
            lambda name: folder and name.startswith(f"{folder}/"),
            lambda name: split and names.split_of_folder(names.folder_of(name)) == split,
            lambda name: base in (names.base(name), names.without(names.base(name))),
        ]
        for preferred in preferences:
            if len(found) > 1:
                found = list(filter(preferred, found)) or found
        if not found:
            raise InputError(f"there is no image called {given} in {self._tree}.")
        if len(found) > 1:
            raise InputError(f"{given} could be {found[0]} or {found[1]}. Give more of its path.")
        return found[0]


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
        if kept := role["split"] if role else part:
            key += f"{kept}/"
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
        """The image's mask or label file. Raises if it has two, or shares one with another."""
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


def read_label_files(
    tree: Tree,
    images: list[tuple[str, str]],
    suffix: str,
    annotate: Callable[[Entry, File | None], Entry],
    listing: Listing,
) -> Iterator[Entry]:
    """Reads a file of boxes for each of `images`, which are pairs of a name and a split."""
    partners = Partners(tree, tree.ending(suffix), "label file")
    lacking = [name for name, _ in images if not partners.candidates(name)]
    if lacking and len(lacking) == len(images):
        raise InputError(
            f"No image in {tree} has a {suffix} file of its name, not even {lacking[0]}."
        )
    if lacking:
        listing.notes.append(
            f"{len(lacking)} images have no {suffix} file, and so no boxes, such as {lacking[0]}."
        )

    label_files: dict[str, File] = {}

    def entries() -> Iterator[Entry]:
        for name, split in images:
            entry = Entry(name, tree.use(name), split)
            try:
                if found := partners.of(name, entry.image):
                    label_files[name] = tree.files[found]
                yield entry
            except InputError as error:
                listing.reject(name, error)

    return listing.read_each(lambda e: annotate(e, label_files.get(e.name)), entries(), tree.remote)
