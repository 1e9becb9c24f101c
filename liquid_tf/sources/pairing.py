"""The options `images` and `maps`: folders whose files are more parts of the input's examples."""

import fnmatch
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from liquid_tf.base.errors import InputError
from liquid_tf.images.files import probe
from liquid_tf.sources import matching, names
from liquid_tf.sources.files import File
from liquid_tf.sources.listing import Entry, Listing
from liquid_tf.sources.tree import Tree
from liquid_tf.storage.parts import Image, Map
from liquid_tf.storage.schema import RESERVED_NAMES, is_feature_name
from liquid_tf.storage.splits import SPLIT_WORDS

Folders = dict[str, Image | Map]  # By the part's name. Each one's `data` is its folder or pattern.

_FLAG = re.compile(r"(?s)\A([^=]+)=(.+?)((?:,target|,kind=[^,/]*|,fill=[^,/]*)*)\Z")
# x4 is a scale, as in DIV2K's 0001x4.png, and leftimg8bit is one word.
_TOKEN = re.compile(r"(?<![^\W\d_])x\d(?!\d)|[^\W\d_]+(?:\d+bit)?|\d+")
_KINDS = {"disp": "disparity", "disparity": "disparity", "disparities": "disparity"}
_KINDS |= {"depth": "depth", "depths": "depth", "depthmap": "depth", "depthmaps": "depth"}
_KINDS |= dict.fromkeys(("mask", "masks", "seg", "segmentation", "semantic", "panoptic"), "ids")
_KINDS |= dict.fromkeys(("label", "labels", "instance", "instances", "ids"), "ids")


def words_of(name: str) -> list[str]:
    return _TOKEN.findall(names.as_read(name))


def kind_in(name: str) -> str | None:
    """The kind of map that a name such as disp_occ_0 says."""
    kinds = {_KINDS[word] for word in words_of(name) if word in _KINDS}
    return next((kind for kind in ("disparity", "depth", "ids") if kind in kinds), None)


def _with_kind(name: str, value: Map) -> Map:
    """A disparity that passed for other values would be wrong after every resize."""
    if value.kind != "values":
        return value
    own, of_folder = kind_in(name), kind_in("".join(names.parts(str(value.data))[-1:]))
    if own and of_folder and own != of_folder and "disparity" in (own, of_folder):
        raise InputError(
            f"The map {name!r} is named as {own}, but {value.data} as {of_folder}. Say which, "
            f'as in liquid_tf.Map(folder, kind="{own}") or --maps={name}=FOLDER,kind={own}.'
        )
    return replace(value, kind=own or of_folder or value.kind)


def _parse_flag(text: str, option: str, kind: type[Image | Map]) -> tuple[str, Image | Map]:
    settings: dict[str, Any] = {}
    try:
        [(name, folder, rest)] = _FLAG.findall(text)
        for setting in rest.split(",")[1:]:
            key, _, value = setting.partition("=")
            settings[key] = float(value) if key == "fill" else value or True
        return name, kind(folder, **settings)
    except InputError:
        raise
    except (ValueError, TypeError):
        form = "NAME=FOLDER[,target]" if kind is Image else "NAME=FOLDER[,kind=KIND][,fill=NUMBER]"
        raise InputError(f"{option} must have the form {form}, but is {text!r}.") from None


def parse_folders(images: Any, maps: Any) -> Folders:
    """Each option is a dict by name, or text such as "right=FOLDER", or a list of such texts."""
    folders: Folders = {}
    for option, given, kind in (("images", images, Image), ("maps", maps, Map)):
        given = [given] if isinstance(given, str) else given or {}
        if isinstance(given, Mapping):
            items = list(given.items())
        elif isinstance(given, Sequence) and all(isinstance(text, str) for text in given):
            items = [_parse_flag(text, option, kind) for text in given]
        else:
            items = [(None, given)]
        for name, value in items:
            value = value if isinstance(value, kind) else kind(value)
            if not isinstance(value.data, str | os.PathLike) or name is None:
                raise InputError(
                    f'{option} must be a dict from names to folders, such as {{"name": "path"}} or '
                    f'{{"name": liquid_tf.{kind.__name__}("path")}}, but is {given!r:.80}.'
                )
            if not is_feature_name(name) or name in folders:
                raise InputError(
                    f"{option} has a part called {name!r}. Give each part a name of its own, other "
                    f"than {', '.join(RESERVED_NAMES)}."
                )
            folders[name] = _with_kind(name, value) if isinstance(value, Map) else value
    return folders


def is_pattern(path: object) -> bool:
    return bool(re.search(r"[*?\[]", str(path)))


def matches(tree: Tree, pattern: str) -> list[str]:
    """The files that match a pattern from the tree's root, or whose folder does."""
    own = names.parts(pattern.removeprefix(f"{tree.root}/"))
    pattern = "/".join(own)
    return [
        name
        for name in tree.pixel_files
        if fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}/*")
    ]


# Pairing.

_Key = Callable[[str], object]


def _steps(name: str) -> list[str]:
    """The folders of a path and its stem, without those that are named for their role."""
    return matching.pair_key(name).split("/")


def _words(steps: Iterable[str]) -> list[str]:
    return [
        word.lstrip("0") or "0" if word.isdigit() else word for s in steps for word in words_of(s)
    ]


def _in_all(groups: Iterable[Iterable[str]]) -> set[str]:
    shared: set[str] | None = None
    for group in groups:
        shared = set(group) if shared is None else shared.intersection(group)
    return shared or set()


def _loose_key(sides: Sequence[Sequence[str]], steps: Callable[[str], list[str]]) -> _Key:
    """Leaves out the folders and words that all of one side's files have, which tell none apart.

    Numbers always stay, and so do splits if both sides have them.
    """
    has_splits = all(any(map(names.split_in, side)) for side in sides)
    shared_steps = set().union(
        *(_in_all(steps(name)[: None if len(side) > 1 else -1] for name in side) for side in sides)
    )
    shared_steps = {step for step in shared_steps if not (has_splits and names.split_in(step))}

    def words(name: str) -> list[str]:
        own = steps(name)
        return _words([step for step in own if step not in shared_steps] or own[-1:])

    shared = set().union(*(_in_all(map(words, side)) for side in sides))
    shared = {w for w in shared if not (w.isdigit() or (has_splits and w in SPLIT_WORDS))}

    def key(name: str) -> object:
        own = words(name)
        kept = [word for word in own if word not in shared] or _words(steps(name)[-1:])[:1]
        return tuple(map(names.split_kind, kept))

    return key


def _keys(images: Sequence[str], files: Sequence[str]) -> Iterator[_Key]:
    yield matching.pair_key
    yield _loose_key((images, files), _steps)
    folders = set(map(names.folder_of, files))
    if len(folders) == 1 and not names.split_in(folders.pop()):
        yield _loose_key((images, files), lambda name: _steps(name)[-1:])


def pair(images: Sequence[str], files: Sequence[str]) -> dict[str, list[str]]:
    """The files that could belong to each image that has any.

    One rule holds for the whole folder: the strictest among those that pair the most images.
    """
    best: dict[str, list[str]] = {}
    most = (0, 0)
    for key in _keys(images, files):
        by_key = defaultdict(list)
        for name in files:
            by_key[key(name)].append(name)
        found = {image: own for image in images if (own := by_key.get(key(image)))}
        claims = Counter(own[0] for own in found.values() if len(own) == 1)
        if (counts := (sum(count == 1 for count in claims.values()), len(found))) > most:
            best, most = found, counts
        if len(best) == len(images) and key is matching.pair_key:
            break
    return best


def _check_first_is_smallest(image: File, file: File, name: str, exif: bool) -> None:
    """Says once what would otherwise be an error for every file."""
    size = own = (1, 1)
    with suppress(InputError):  # It is reported with the other invalid files.
        size, own = (probe(each, str(each)).size(exif) for each in (image, file))
    if 2 * own[0] <= size[0] and 2 * own[1] <= size[1]:
        raise InputError(
            f"{file}, the part {name!r}, has {own[0]}x{own[1]} pixels, but {image} has "
            f"{size[0]}x{size[1]}. Give the smallest images as the input, and the others with the "
            "option images."
        )


def with_part(
    entries: list[Entry], name: str, value: Image | Map, tree: Tree, listing: Listing, exif: bool
) -> list[Entry]:
    """Gives each entry the file of its name in `tree`, and rejects those that have none."""
    images, files = list({entry.name: None for entry in entries}), tree.pixel_files
    if not images:
        return []
    found = pair(images, files)
    if not found:
        raise InputError(
            f"No file of {value.data}, such as {files[0]}, has the name of an image, such as "
            f"{images[0]}. The part {name!r} is paired by name."
        )
    owners = defaultdict(list)
    for image, candidates in found.items():
        owners[candidates[0]].append(image)
    kept: list[Entry] = []
    for entry in entries:
        own = [tree.use(each) for each in found.get(entry.name, ())]
        if name in (entry.features or {}):
            raise InputError(f"{entry.image} has a feature called {name!r}. Rename the part.")
        if not own:
            problem = f"{entry.image} has no {name!r} of its name in {tree}."
        elif len(own) > 1:
            problem = f"{entry.image} could have either {name!r}, {own[0]} or {own[1]}."
        elif len(rivals := owners[found[entry.name][0]]) > 1:
            problem = f"{own[0]} could be the {name!r} of {rivals[0]} or of {rivals[1]}."
        else:
            if not kept:
                _check_first_is_smallest(entry.image, own[0], name, exif)
                listing.notes.append(
                    f"Read as the part {name!r}: {own[0]} for {entry.name}, and so on."
                )
            entry.features = {**(entry.features or {}), name: replace(value, data=own[0])}
            kept.append(entry)
            continue
        listing.reject(entry.name, problem)
    return kept


# Folders whose names say that they are parts.

_FIRST = re.compile(
    r"left|rgbs?|colou?r|images?|imgs?|image_2|leftimg8bit|(?:.*[_ -])?(?:lr|lq)(?:[_ -].*)?"
)
_SECOND = re.compile(r"right|image_3|rightimg8bit")
_LARGER = re.compile(r"(?:.*[_ -])?(?:hr|hq)(?:[_ -].*)?")
_MAP = re.compile(r"(?:depths?|depth_?maps?|disparity|disparities|disp)(?:_occ_0)?")


def _role(folder: str) -> tuple[str, Image | Map] | None:
    """The name of the part that such a folder holds, and what it is."""
    own = names.base(folder).lower()
    if _MAP.fullmatch(own):
        kind = str(kind_in(own))
        return kind, Map(folder, kind=kind)
    if _LARGER.fullmatch(own):
        return "hr", Image(folder, target=True)
    return ("right", Image(folder)) if _SECOND.fullmatch(own) else None


def implied_parts(tree: Tree) -> dict[str, tuple[Image | Map, list[str]]]:
    """Each part in a folder such as depth beside rgb, and its files, if they pair by name."""
    firsts = {f for f in tree.folders if _FIRST.fullmatch(names.base(f).lower())}
    parents = set(map(names.folder_of, firsts))
    roles = {f: role for f in tree.folders if names.folder_of(f) in parents and (role := _role(f))}
    if not roles:
        return {}
    images, parts = [], dict[str, tuple[Image | Map, list[str]]]()
    for name in tree.pixel_files:
        above = list(matching.ancestors(names.folder_of(name)))
        if folder := next((each for each in above if each in roles), None):
            parts.setdefault(roles[folder][0], (roles[folder][1], []))[1].append(name)
        elif firsts.intersection(above):
            images.append(name)
    # With nothing else in the tree, even the depth of a few images would become a class.
    is_all = len(images) + sum(len(files) for _, files in parts.values()) == len(tree.pixel_files)
    is_all &= not tree.ending(".txt", ".json", ".xml", ".csv", ".jsonl")

    def are_paired(files: list[str]) -> bool:
        return 2 * len(pair(images, files)) > max(len(files), 0 if is_all else len(images))

    parts = {name: own for name, own in parts.items() if images and are_paired(own[1])}
    right = str(parts["right"][0].data) if list(parts) == ["right"] else ""
    if names.base(right).lower() == "right":
        pattern = f"*/{names.base(right)}" if "/" in right else right
        raise InputError(
            f"In {tree}, the files in {right} have the names of those beside it, so they could be "
            f'stereo pairs or classes. For pairs, pass images={{"right": "{pattern}"}} '
            f'(--images=right={pattern}). If they are classes, pass layout="folders".'
        )
    return parts
