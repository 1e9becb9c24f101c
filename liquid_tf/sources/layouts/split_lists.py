"""Text files that list the images of a split, such as VOC's ImageSets/Main/val.txt."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from liquid_tf.base.errors import InputError
from liquid_tf.sources import names
from liquid_tf.sources.layouts.layout import Input
from liquid_tf.sources.matching import Finder, ImageSplits, stem
from liquid_tf.sources.text import LARGE_FILE, first_lines, read_text
from liquid_tf.storage.splits import is_held_out

_BOTH = re.compile(r"train(?:ing)?[_ -]?(?:val|aug)\w*")  # Training images, and perhaps others.


def _is_csv(name: str) -> bool:
    return names.suffix(name) == ".csv"


def _image_in(line: str, finder: Finder) -> str:
    """A line is an image's name, which a label or a mask's name may follow."""
    first, *rest = line.split()
    return line if not rest or finder.candidates(line) else first


def listed_images(input: Input, name: str, finder: Finder, split: str | None) -> Iterator[str]:
    """The images that a file lists. A line that names no image is rejected."""
    file = input.tree.use(name)
    for number, line in enumerate(
        read_text(file, input.options.encoding, LARGE_FILE).splitlines(), 1
    ):
        is_heading = number == 1 and _is_csv(name) and not finder.candidates(line)
        if (line := line.strip()) and not is_heading:
            try:
                yield finder.find(_image_in(line, finder), names.folder_of(name), split)
            except InputError as error:
                input.listing.reject(line, f"{file}, line {number}: {error}")


def _sample(input: Input, name: str) -> list[str]:
    lines = first_lines(input.tree.files[name], input.options.encoding, 4096)
    return list(filter(None, map(str.strip, lines)))


def _split_of_list(name: str) -> str | None:
    return "train" if _BOTH.fullmatch(stem(name)) else names.split_in(stem(name))


def _voc_lists(input: Input, folder: str) -> dict[str, str]:
    """Each list in ImageSets/`folder`, and its split. CVAT lets users choose any name for one."""
    pattern = re.compile(rf"(?i)(?:.*/)?imagesets/{folder}[^/]+")
    lists = {}
    for name in filter(pattern.fullmatch, input.tree.ending(".txt")):
        # A list such as cat_train.txt marks each image with 1, 0 or -1 for one class.
        by_class = any(re.search(r"\s(?:-?1|0)$", line) for line in _sample(input, name)[:1])
        if not by_class or names.split_of_folder(stem(name)):
            lists[name] = _split_of_list(name) or re.sub(r"\W+", "_", stem(name))
    return lists if any(map(_split_of_list, lists)) else {}


def _other_lists(input: Input) -> dict[str, str]:
    """Lists that are named for splits, wherever they are, if one of them is held out."""
    lists = {}
    for name in input.dataset_files(".txt", ".csv"):
        if split := _split_of_list(name):
            lines = _sample(input, name)
            given = (_image_in(line, input.finder) for line in lines)
            is_table = _is_csv(name) and any(re.search(r"[,;\t|]", line) for line in lines)
            if not is_table and any(map(input.finder.candidates, given)):
                lists[name] = split
    if not any(map(is_held_out, lists.values())):
        return {}
    by_split: dict[str, str] = {}
    for name, split in lists.items():
        rival = name if _BOTH.fullmatch(stem(name)) else by_split.setdefault(split, name)
        if rival != name:
            raise InputError(
                f"In {input.tree}, {rival} and {name} both list the split {split}. Move one out, "
                "or pass the option split to put all images into one split."
            )
    return lists


def with_splits(
    input: Input,
    images: list[str],
    task: str = "main",
    by_folder: dict[str, str | None] | None = None,
) -> ImageSplits:
    """Each image and its split: by VOC's lists for `task`, by its folder, or by other lists."""
    own: ImageSplits = [
        (name, by_folder[names.folder_of(name)] if by_folder else input.folder_splits.of(name))
        for name in images
    ]
    folders = dict.fromkeys((f"{task}/", "main/", "segmentation/", ""))
    lists = next(filter(None, (_voc_lists(input, folder) for folder in folders)), {})
    keeps_unlisted = False
    if not lists and not input.options.split and all(s in (None, "train") for _, s in own):
        lists = _other_lists(input)
        keeps_unlisted = "train" not in lists.values()
    if not lists:
        return own
    finders: dict[str, Finder] = {}
    splits: dict[str, list[str | None]] = defaultdict(list)
    # Lists such as trainval.txt repeat others, so they only get the images that are left.
    is_main = {name: bool(names.split_of_folder(stem(name))) for name in lists}
    for name in sorted(lists, key=lambda name: (not is_main[name], not is_held_out(lists[name]))):
        root = name[: max(0, name.lower().rfind("imagesets/"))]
        if root not in finders:
            inside = [image for image in images if image.startswith(root)]
            finders[root] = Finder(input.tree, inside, input.folder_splits)
        for image in listed_images(input, name, finders[root], lists[name]):
            if lists[name] not in splits[image] and (is_main[name] or not splits[image]):
                splits[image].append(lists[name])
    unlisted = [None] if keeps_unlisted else []
    return [(name, split) for name in images for split in splits.get(name, unlisted)]


def split_finder(input: Input) -> Callable[[str], str | None]:
    """Gives the split of an image whose annotation has none. It reads lists on the first call."""
    splits = functools.cache(lambda: dict(with_splits(input, input.tree.images)))
    return lambda image: splits().get(image)
