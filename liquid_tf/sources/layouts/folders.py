"""Folders of images: flat, or one for each class, perhaps with a level of folders for splits.

Any tree of images can be read this way, so the reader looks for signs that a folder is not a
class, and refuses the input if it finds one. `layout="folders"` turns those checks off.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations

from liquid_tf.base.errors import InputError
from liquid_tf.images.files import looks_like_mask, probe
from liquid_tf.sources import matching, names
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.layouts.split_lists import with_splits
from liquid_tf.sources.listing import Entry
from liquid_tf.sources.tree import Tree
from liquid_tf.storage.splits import is_held_out

_IF_CLASSES = 'If they are classes, pass layout="folders".'
_PART = re.compile(r"(?i)(?:^|[_ -])(?:part|batch|fold|chunk|shard|images?)[_ -]?\d+$")
_NO_CLASS = re.compile(r"(?i)unknown|unlabell?ed")
# Masks come beside one folder of images, or a few, and a few pairs show what they are.
_MOST_PAIRED_FOLDERS, _SAMPLED_PAIRS = 4, 8


class _Levels:
    """Says which part of a path names the split, and which the class."""

    def __init__(self, input: Input) -> None:
        self._named, self._with_images = input.folder_splits.named, input.folder_splits.with_images
        self.split_level = self._split_level(input.tree)
        # Unpacking train.zip into a folder of its name gives train/train.
        self._doubled = {f for f in self._named if input.tree.subfolders(f) == [names.base(f)]}
        self._shared: list[str] = []  # Folders that hold all images and are no class.
        paths = [self.rest(folder) for folder in set(map(names.folder_of, input.tree.images))]
        for level, parts in enumerate(zip(*filter(None, paths), strict=False)):
            wraps = level < (self.split_level or 0) or matching.is_image_folder(parts[0])
            if len(set(parts)) > 1 or not wraps:
                break
            self._shared.append(parts[0])

    def _split_level(self, tree: Tree) -> int | None:
        """The depth at which every folder of images is named for a split."""
        own = set(map(names.folder_of, tree.images))
        filled = {name.partition("/")[0] for name in tree.files}
        has_empty_class = any(top not in self._named for top in {*tree.subfolders("")} - filled)
        for level in sorted({folder.count("/") for folder in self._named}):
            splits = [self._named.get(f, "") for f in self._with_images if f.count("/") == level]
            # Without a held-out split, "train" is a split only if it has no rival at the top.
            alone = level == 0 and not has_empty_class
            above = any(folder and folder.count("/") < level for folder in own)
            if splits and all(splits) and not above and (alone or any(map(is_held_out, splits))):
                return level
        return None

    def split(self, folder: str) -> str | None:
        if self.split_level is None:
            return None
        return self._named.get("/".join(folder.split("/")[: self.split_level + 1]))

    def rest(self, folder: str) -> list[str]:
        """The class and the folders below it. Empty for a folder that is in no class."""
        parts = folder.split("/") if folder else []
        if self.split_level is not None and len(parts) > self.split_level:
            if not self.split(folder):
                return []
            is_doubled = "/".join(parts[: self.split_level + 1]) in self._doubled
            del parts[self.split_level : self.split_level + (2 if is_doubled else 1)]
        return parts[len(self._shared) :] if parts[: len(self._shared)] == self._shared else []


def _check_annotations(input: Input, classes: list[str]) -> None:
    """A folder that has files but no images holds annotations, or would become an empty class."""
    tree, with_images, class_folders = input.tree, input.folder_splits.with_images, set(classes)
    for name in tree.others:
        above = [
            each for each in matching.ancestors(names.folder_of(name)) if each not in with_images
        ]
        if not above or re.match("(?i)readme|licen[cs]e", names.base(name)):
            continue
        if (
            above[-1] in class_folders
            or matching.is_target_folder(above[0])
            or input.is_sidecar(name)
        ):
            raise InputError(
                f"{tree}/{above[-1]} has no images, but files such as {names.base(name)}, which "
                "no layout reads. If they are annotations, export them as COCO, YOLO, VOC or CSV. "
                'To do without them, move the folder out or pass layout="folders".'
            )


def _check_splits(input: Input, levels: _Levels, classes: list[str]) -> None:
    """Looks for splits that would become classes, or be merged into them."""
    tree, splits = input.tree, input.folder_splits
    filled = [folder for folder in classes if folder in splits.with_images]
    inside: dict[str, set[str]] = {folder: set() for folder in filled}
    for folder in splits.with_images:
        if names.folder_of(folder) in inside and not matching.is_image_folder(names.base(folder)):
            inside[names.folder_of(folder)].add(names.base(folder))
    nested = all(inside.values()) and not inside.keys() & map(names.folder_of, tree.images)
    if (
        nested
        and len(set(map(names.folder_of, filled))) == len(filled) > 0
        and len(inside[filled[0]]) > 1
    ):
        raise InputError(
            f"{tree}/{filled[0]} has nothing beside it, and would be the only class. If its "
            'folders are the classes, convert it and not its parent. Else pass layout="folders".'
        )
    if len(filled) > 1 and all(_PART.search(names.base(folder)) for folder in filled):
        raise InputError(
            f"In {tree}, {filled[0]} and {filled[1]} are named as parts of a dataset. If a table "
            f"has the labels, name it with the option labels. {_IF_CLASSES}"
        )
    if levels.split_level is not None:
        return
    for folder in sorted(splits.with_images & splits.named.keys()):
        others = [each for each in filled if each != folder]
        # "train" is also a vehicle. It is a class if it is laid out like the other classes.
        own = inside.get(folder, set())
        differs = own and others and any(own & inside[each] or not inside[each] for each in others)
        if is_held_out(splits.named[folder]) or differs:
            beside = next((each for each in others if each not in splits.named), "others")
            raise InputError(
                f"{tree} has folders named as splits ({folder}) beside others ({beside}), so they "
                f"could be splits or classes. {_IF_CLASSES} If not, convert each alone with the "
                "options split and append."
            )
    shared = set.intersection(*inside.values()) if nested and len(filled) > 1 else set()
    # Numbered folders, such as years or batches, say nothing.
    if len({re.sub(r"\d", "", name) for name in shared}) > 1:
        raise InputError(
            f"In {tree}, {filled[0]} and {filled[1]} both have the folders "
            f"{' and '.join(sorted(shared)[:2])}, so they could be splits or classes. "
            f"{_IF_CLASSES} If not, convert each alone with the options split and append."
        )


def _are_masks(tree: Tree, pairs: list[tuple[str, str]]) -> bool:
    """Whether the second file of each pair looks like a mask of the first."""
    files = [(tree.files[image], tree.files[mask]) for image, mask in pairs[:_SAMPLED_PAIRS]]
    with suppress(InputError):
        if all(probe(a, str(a)).size(True) == probe(b, str(b)).size(True) for a, b in files):
            images, masks = (
                [looks_like_mask(f.read_bytes()) for f in side] for side in zip(*files, strict=True)
            )
            return any(masks) and not any(images)
    return False


def _check_masks(input: Input, levels: _Levels, classes: list[str]) -> None:
    """Looks for images beside their masks, in folders whose names we do not know."""
    tree, own = input.tree, sorted(set(map(names.base, classes)))
    hint = f"If one holds masks, name it with the option masks. {_IF_CLASSES}"
    if len(own) > 1 and (found := next(filter(matching.is_image_folder, own), None)):
        other = next(name for name in own if name != found)
        raise InputError(f"{tree} has the folder {found} beside {other}. {hint}")
    if not 1 < len(own) <= _MOST_PAIRED_FOLDERS:
        return
    by_class = defaultdict(list)
    for name in tree.images:
        by_class["".join(levels.rest(names.folder_of(name))[:1])].append(name)
    for first, second in permutations(own, 2):
        images, masks = by_class[first], by_class[second]
        pairs = list(zip(images, masks, strict=False))
        # The names of a pair differ by a word, as in 01.jpg and 01_manual.png.
        alike = all(
            matching.stem(a) in matching.stem(b) or _digits(a) == _digits(b) != [] for a, b in pairs
        )
        if not alike:
            by_stem = {matching.stem(name): name for name in masks}
            pairs = [(n, by_stem[matching.stem(n)]) for n in images if matching.stem(n) in by_stem]
        if 2 * len(pairs) > len(masks) and _are_masks(tree, pairs):
            raise InputError(f"In {tree}, {pairs[0][1]} looks like a mask of {pairs[0][0]}. {hint}")


def _digits(name: str) -> list[str]:
    return re.findall(r"\d+", matching.stem(name))[:1]


def _class_names(tree: Tree, levels: _Levels, classes: list[str]) -> list[str]:
    """As Keras numbers them: by sorted name, empty folders too."""
    by_parent = defaultdict(set)
    for folder in classes:
        by_parent[names.folder_of(folder)].add(levels.rest(folder)[0])
    known = set().union(*by_parent.values())
    spellings: dict[str, str] = {}
    for folder in classes:
        name, own = levels.rest(folder)[0], by_parent[names.folder_of(folder)]
        other = spellings.setdefault(names.as_read(name), folder)
        if levels.rest(other)[0] not in own:
            raise InputError(
                f"In {tree}, {folder} and {other} look like one class. Spell them alike."
            )
        placeholder = (
            matching.is_image_folder(name)
            or _NO_CLASS.fullmatch(name)
            or name == levels.split(folder) != "train"
        )
        if len(own) == 1 < len(known) and placeholder and levels.split_level == 0:
            raise InputError(
                f"{tree}/{folder} is not a class as the other splits have them. Convert the "
                "splits apart, and give this one's classes with the option labels."
            )
    return sorted(known)


def read(input: Input) -> Iterator[Entry]:
    tree, listing, levels = input.tree, input.listing, _Levels(input)
    rests = {folder: levels.rest(folder) for folder in sorted(tree.folders | {""})}
    classes = [f for f, rest in rests.items() if rest == [names.base(f)]]
    if not input.folder_splits.with_images.intersection(classes):
        classes = []
    listing.class_names = _class_names(tree, levels, classes)
    if not input.options.layout:
        _check_annotations(input, classes)
        _check_splits(input, levels, classes)
        _check_masks(input, levels, classes)
    if input.has_parts and len(listing.class_names) == 1:  # As left is, beside right.
        listing.class_names = []
    labels = {name: label for label, name in enumerate(listing.class_names)}
    if len(labels) == 1:
        listing.notes.append(f"There is only one class, {listing.class_names[0]}.")
    if not labels and (tables := tree.ending(".csv", ".tsv")):
        listing.notes.append(f"If {tables[0]} has the labels, name it with the option labels.")
    known = {folder: levels.split(folder) for folder in rests}
    for name, split in with_splits(input, tree.images, by_folder=known):
        file, folder = tree.use(name), names.folder_of(name)
        if levels.split_level is not None and not known[folder]:
            listing.reject(name, f"{file} is outside the split folders. Move it into one.")
        elif labels and not rests[folder]:
            listing.reject(name, f"{file} is outside the class folders. Move it into one.")
        else:
            yield Entry(name, file, split, labels[rests[folder][0]] if labels else None)


LAYOUT = Layout("folders", "images", lambda input: input.tree.images, read, rank=0)
