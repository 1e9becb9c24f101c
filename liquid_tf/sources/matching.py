"""Matches images with the splits, masks, label files and rows that name them."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from liquid_tf.base.errors import InputError
from liquid_tf.sources import names
from liquid_tf.sources.files import File
from liquid_tf.sources.listing import Entry, Listing
from liquid_tf.sources.tree import Tree

_SPLIT = rf"(?:(?P<split>{names.SPLIT_PATTERN})[_ -]?)?"
_IMAGE_FOLDER = re.compile(rf"{_SPLIT}(?:images?|imgs?|img_dir|jpegimages|leftimg8bit)")
_TARGET_FOLDER = re.compile(
    rf"{_SPLIT}(?:masks?|labels?|annot|annotations?|ann_dir|xmls?|gts?|gtfine|gtcoarse"
    r"|ground[_ -]?truths?|segmentationclass|segmentations?)"
)
_IMAGE_ENDING = re.compile(r"_leftimg8bit$")
_TARGET_ENDING = re.compile(r"(?:_gt(?:fine|coarse)_label(?:train)?ids|[_-]mask|_segmentation|_l)$")
_INVALID = re.compile(r"(?i)(?:in|not|non)[_ -]?valid")
_SUFFIXES = names.IMAGE_SUFFIXES | {".txt", ".xml", *names.ARRAY_SUFFIXES}
# Choosing among more images of one name would take quadratic time.
_MOST_NAMESAKES = 100


def is_image_folder(folder: str) -> bool:
    return any(map(_IMAGE_FOLDER.fullmatch, folder.lower().split("/")))


@functools.lru_cache(maxsize=64)
def is_target_folder(folder: str) -> bool:
    return any(map(_TARGET_FOLDER.fullmatch, folder.lower().split("/")))


def voc_images(tree: Tree) -> list[str]:
    return [name for name in tree.images if "/jpegimages/" in f"/{name.lower()}"]


def stem(name: str) -> str:
    """A file's name without its folder and its last extension, in one letter case."""
    base = names.base(name)
    return names.as_read(base.rpartition(".")[0] or base)


def ancestors(folder: str) -> Iterator[str]:
    """The folder and those above it, innermost first."""
    while folder:
        yield folder
        folder = names.folder_of(folder)


def _splits_among(siblings: list[str]) -> dict[str, str]:
    """A name like val2017 is a split's. One like seg_test is only beside one like seg_train."""
    worded = {name: split for name in siblings if (split := names.split_in(names.base(name)))}
    found = {}
    groups = defaultdict(list)
    for name, split in worded.items():
        groups[names.split_name(names.base(name)).replace(split, "")].append(name)
        is_class = split == "valid" and any(_INVALID.fullmatch(names.base(n)) for n in siblings)
        if names.split_of_folder(names.base(name)) and not is_class:
            found[name] = split
    for group in [siblings] if len(worded) == len(siblings) else groups.values():
        if len({names.split_kind(worded[name]) for name in group}) > 1:
            found |= {name: worded[name] for name in group}
    return found


class FolderSplits:
    """The folders of a tree that are named for splits."""

    def __init__(self, tree: Tree) -> None:
        own = set(map(names.folder_of, tree.images))
        self.with_images = {above for folder in own for above in ancestors(folder)}
        siblings = defaultdict(list)
        for folder in tree.folders:
            siblings[names.folder_of(folder)].append(folder)
        self.named = {k: v for each in siblings.values() for k, v in _splits_among(each).items()}
        self.kinds = set(map(names.split_kind, self.named.values()))
        # With no other split in the tree, "train" beside other folders of images is a class.
        counts = Counter(map(names.folder_of, self.with_images))
        splits = {
            folder
            for folder in self.named
            if self.kinds != {"train"} or counts[names.folder_of(folder)] == 1
        }
        self._outermost = {
            each: above for each in own for above in ancestors(each) if above in splits
        }

    def folder_of(self, image: str) -> str | None:
        return self._outermost.get(names.folder_of(image))

    def of(self, image: str) -> str | None:
        folder = self.folder_of(image)
        return folder and self.named[folder]

    def class_folder(self, image: str) -> str | None:
        """The name of the outermost folder that is named neither for a split nor for images."""
        for folder in reversed(list(ancestors(names.folder_of(image)))):
            if folder != self.folder_of(image) and not is_image_folder(names.base(folder)):
                return names.base(folder)
        return None


def _path_key(parts: list[str]) -> str:
    last = names.without(parts[-1])
    # A spreadsheet takes 0007 for a number, and saves 7.
    last = last.lstrip("0") if last.isdigit() else last
    return names.as_read("/".join([*parts[:-1], last]))


class Finder:
    """Finds the image that an annotation names, by as much of its path as is given."""

    def __init__(self, tree: Tree, images: list[str], splits: FolderSplits) -> None:
        self._tree, self._images, self._splits = tree, images, splits
        self._depths = sorted({name.count("/") + 1 for name in images}, reverse=True)
        self._indexes: dict[tuple[int, bool], dict[str, str | list[str]]] = {}
        self._folder_names = set(map(names.base, tree.folders))

    def _lookup(self, parts: list[str], whole: bool) -> list[str]:
        """The images whose paths end in `parts`, or if `whole`, are no more than that."""
        depth = len(parts)
        if (index := self._indexes.get((depth, whole))) is None:
            index = self._indexes[depth, whole] = {}
            for name in self._images:
                own = name.split("/")
                if len(own) == depth or (len(own) > depth and not whole):
                    known = index.setdefault(key := _path_key(own[-depth:]), name)
                    if isinstance(known, list):
                        known.append(name)
                    elif known != name:
                        index[key] = [known, name]
        found = index.get(_path_key(parts), [])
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

    def _moved(self, parts: list[str]) -> list[str]:
        """The only image of this name, unless the path has a folder or split that it is not in."""
        found = self._lookup(parts[-1:], False)
        if len(found) != 1:
            return []
        named = names.split_of_folder("/".join(parts[:-1]))
        if named and self._splits.of(found[0]) and not self._is_in(found[0], named):
            return []
        return found if self._folder_names.intersection(parts) <= {*found[0].split("/")} else []

    def _is_in(self, image: str, split: str) -> bool:
        own = self._splits.of(image)
        return own is not None and names.split_kind(own) == names.split_kind(split)

    def _may_pair(self, image: str, parts: list[str], split: str) -> bool:
        """Whether an annotation of `split` can mean this image, which may be another split's."""
        folder, kind = self._splits.folder_of(image), names.split_kind(split)
        if folder is None or self._is_in(image, split):
            return True
        # A held-out split with no folder of its own was drawn from another split's images.
        return names.base(folder) in parts or (kind != "train" and kind not in self._splits.kinds)

    def find(
        self, given: str, folder: str = "", split: str | None = None, moved: bool = False
    ) -> str:
        """`folder` and `split` are the annotation's. If `moved`, the path may be out of date."""
        parts = names.parts(given.strip())
        found = self.candidates(given) or (self._moved(parts) if moved and parts else [])
        if len(found) > _MOST_NAMESAKES:
            raise InputError(f"{len(found)} images are called {given}. Give more of its path.")
        base = parts[-1] if parts else ""
        if names.suffix(base) in names.IMAGE_SUFFIXES:
            found = [n for n in found if names.as_read(names.base(n)) == names.as_read(base)]
        if not found:
            raise InputError(f"there is no image called {given} in {self._tree}.")
        namesake = found[0]
        if split and not (found := [n for n in found if self._may_pair(n, parts, split)]):
            raise InputError(
                f"there is no image called {given} in the split {split}. {namesake} is in another "
                "split: if that one is meant, give its folder too."
            )
        preferences: list[Callable[[str], object]] = [
            lambda name: name == "/".join(names.parts(f"{folder}/{given}")),
            lambda name: folder and name.startswith(f"{folder}/"),
            lambda name: split and self._splits.of(name) == split,
            lambda name: split and self._is_in(name, split),
            lambda name: base in (names.base(name), names.without(names.base(name))),
        ]
        for preferred in preferences:
            if len(found) > 1:
                found = list(filter(preferred, found)) or found
        if len(found) > 1:
            raise InputError(f"{given} could be {found[0]} or {found[1]}. Give more of its path.")
        return found[0]


@functools.lru_cache(maxsize=64)
def _folder_key(folder: str) -> str:
    """Equal for images/val, valid/masks and valannot."""
    key = ""
    for part in filter(None, names.as_read(folder).split("/")):
        role = _IMAGE_FOLDER.fullmatch(part) or _TARGET_FOLDER.fullmatch(part)
        if kept := role["split"] if role else part:
            key += f"{names.split_kind(kept)}/"
    return key


def pair_key(name: str) -> str:
    """Equal for an image and its mask or label file."""
    own = names.as_read(names.without(names.base(name), _SUFFIXES))
    return _folder_key(names.folder_of(name)) + _IMAGE_ENDING.sub("", own)


class Partners:
    """The masks or label files of a tree, to look up by an image's name."""

    def __init__(self, tree: Tree, files: Iterable[str], noun: str) -> None:
        self._tree, self._noun = tree, noun
        self._by_key: dict[str, tuple[str, ...]] = {}
        self._by_short_key: dict[str, tuple[str, ...]] = {}
        self._owners: dict[str, str] = {}
        for name in files:
            own = pair_key(name)
            self._by_key[own] = (*self._by_key.get(own, ()), name)
            # As a_mask.png, a.jpg.xml and the like.
            if (short := names.without(_TARGET_ENDING.sub("", own))) != own:
                self._by_short_key[short] = (*self._by_short_key.get(short, ()), name)

    def candidates(self, image: str) -> tuple[str, ...]:
        own = pair_key(image)
        found = self._by_key.get(own) or self._by_short_key.get(own, ())
        if len(found) <= 1:
            return found
        base, split = (
            names.without(names.base(image)),
            names.split_of_folder(names.folder_of(image)),
        )
        preferences: list[Callable[[str], bool]] = [
            lambda name: names.base(name).rpartition(".")[0] == base,  # In the same letter case.
            lambda name: names.split_of_folder(names.folder_of(name)) == split,
            lambda name: "labeltrainids" not in name.lower(),  # Cityscapes may have both kinds.
        ]
        for preferred in preferences:
            found = tuple(filter(preferred, found)) or found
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


ImageSplits = list[tuple[str, str | None]]  # Each image's name, and its split if that is known.


def _check_missing_labels(
    tree: Tree, images: ImageSplits, suffix: str, partners: Partners
) -> list[str]:
    """The images that have no label file. Raises if those look mislaid, and not like background."""
    lacking = [(name, split) for name, split in images if not partners.candidates(name)]
    if not lacking:
        return []
    if len(lacking) == len(images):
        raise InputError(
            f"No image in {tree} has a {suffix} file of its name, not even {lacking[0][0]}."
        )
    paired = {name for image in tree.images for name in partners.candidates(image)}
    unpaired = {stem(name): name for name in tree.ending(suffix) if name not in paired}
    counts, totals = (Counter(split for _, split in each) for each in (lacking, images))
    for name, split in lacking:
        if other := unpaired.get(stem(name)):
            raise InputError(
                f"In {tree}, {name} has no {suffix} file, and {other} has no image. Give their "
                "folders the same names, as in images/val and labels/val."
            )
        if counts[split] == totals[split] and not names.may_lack_labels(split):
            raise InputError(
                f"In {tree}, no image of the split {split or 'train'} has a {suffix} file, not "
                f"even {name}. If they show no objects, give one an empty {suffix} file."
            )
    return [name for name, _ in lacking]


def read_label_files(
    tree: Tree,
    images: ImageSplits,
    suffix: str,
    annotate: Callable[[Entry, File | None], Entry],
    listing: Listing,
) -> Iterator[Entry]:
    """Calls `annotate` with each image's entry, and its file of boxes if it has one."""
    partners = Partners(tree, tree.ending(suffix), "label file")
    if lacking := _check_missing_labels(tree, images, suffix, partners):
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
