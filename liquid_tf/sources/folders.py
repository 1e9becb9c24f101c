"""Folders of images: flat, one for each class, or beside a folder of masks. Any may have splits."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from liquid_tf import pictures
from liquid_tf.errors import InputError
from liquid_tf.example import Example

_SPLITS = ("train", "training", "val", "valid", "validation", "test", "testing")
_LITTER = ("__macosx", "thumbs.db", "desktop.ini")
# A file with one of these names is meant as an image, so it is an error if it cannot be read.
_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".avif", ".heic", ".jp2", ".jxl", ".pgm", ".ppm"),
)


@dataclass(frozen=True)
class Listing:
    examples: list[Example]  # In sorted path order.
    class_names: list[str]
    passed_over: list[Path]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        visible = [e for e in entries if e.name[0] != "." and e.name.lower() not in _LITTER]
    return sorted(visible, key=lambda entry: entry.name)


def _is_image(path: Path) -> bool:
    if path.suffix.lower() in _IMAGE_SUFFIXES:
        return True
    try:
        return path.is_file() and bool(pictures.probe(path, str(path)))
    except pictures.NotAnImageError:
        return False


class _Walker:
    """Lists folders, leaving one out, and remembers the files that are not images."""

    def __init__(self, left_out: Path | None) -> None:
        self._left_out = left_out and left_out.resolve()
        self.passed_over: list[Path] = []

    def folders(self, folder: Path) -> list[Path]:
        found = (Path(entry.path) for entry in _entries(folder) if entry.is_dir())
        return [path for path in found if path.resolve() != self._left_out]

    def images(self, folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
        real = folder.resolve()
        if real in above:
            raise InputError(f"{folder} is a link to a folder that contains it.")
        if real == self._left_out:
            return
        for entry in _entries(folder):
            path = folder / entry.name
            if entry.is_dir():
                yield from self.images(path, (*above, real))
            elif _is_image(path):
                yield path
            else:
                self.passed_over.append(path)


def _split_folders(root: Path, walker: _Walker) -> list[Path]:
    folders = walker.folders(root)
    splits = [folder for folder in folders if folder.name.lower() in _SPLITS]
    # One such name among others is a class, as "train" is among vehicles.
    if len(splits) == len(folders):
        return splits
    if len(splits) > 1:
        other = next(folder for folder in folders if folder not in splits)
        raise InputError(
            f"{root} has folders named as splits ({splits[0].name}, {splits[1].name}) beside "
            f"others ({other.name}), so they could be splits or classes. Convert one of them at a "
            "time, or move the others out."
        )
    return []


def _as_read(name: str) -> str:
    """Equal for names that differ only in letter case, or in how macOS stores accents."""
    return unicodedata.normalize("NFC", name).casefold()


def _class_names(tops: list[Path], walker: _Walker) -> list[str]:
    """As Keras numbers them: by sorted name, empty folders too."""
    known: dict[str, Path] = {}
    spellings: dict[str, Path] = {}
    for top in tops:
        own = {folder.name: folder for folder in walker.folders(top)}
        for name, folder in own.items():
            other = spellings.get(_as_read(name))
            if other and name not in known and other.name not in own:
                raise InputError(f"{folder} and {other} look like one class. Spell them alike.")
        known |= own
        spellings |= {_as_read(name): folder for name, folder in own.items()}
    return sorted(known)


def _pairing_key(name: str) -> str:
    path = PurePosixPath(name)
    return _as_read(str(path.with_suffix("") if path.suffix.lower() in _IMAGE_SUFFIXES else path))


def _pair_masks(root: Path, names: list[str], masks: Path) -> tuple[list[Path], list[Path]]:
    """Each image's mask, and the files in `masks` that are left over."""
    walker, by_key = _Walker(root), defaultdict(list)
    for path in walker.images(masks):
        by_key[_pairing_key(path.relative_to(masks).as_posix())].append(path)
    owners: dict[Path, str] = {}
    for name in names:
        found = by_key.get(_pairing_key(name), [])
        found = [path for path in found if path.stem == PurePosixPath(name).stem] or found
        if not found:
            wanted = masks / PurePosixPath(name).with_suffix(".png")
            raise InputError(f"{root / name} has no mask, such as {wanted}.")
        if len(found) > 1:
            raise InputError(f"{root / name} could have either mask, {found[0]} or {found[1]}.")
        if owners.setdefault(found[0], name) != name:
            raise InputError(f"{found[0]} could be the mask of {owners[found[0]]} or of {name}.")
    unused = [path for paths in by_key.values() for path in paths if path not in owners]
    return list(owners), walker.passed_over + unused


def _check_depth(root: Path, names: list[str], depth: int, remedy: str) -> None:
    for name in names:
        if name.count("/") < depth:
            raise InputError(f"{root / name} is outside the {remedy} folders. Move it into one.")


def read_folders(root: Path, masks: Path | None) -> Listing:
    for folder in (root, masks or root):
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder.")
    if masks and masks.resolve() == root.resolve():
        raise InputError(f"{masks} is the input itself. Masks need a folder of their own.")
    walker = _Walker(masks)
    paths = list(walker.images(root))
    if not paths:
        raise InputError(f"{root} has no JPEG, PNG, BMP, GIF, WebP or TIFF file, at any depth.")
    names = [path.relative_to(root).as_posix() for path in paths]
    split_folders = _split_folders(root, walker)
    depth = 1 if split_folders else 0
    _check_depth(root, names, depth, "split")

    classes: list[str] = []
    if not masks and any(name.count("/") > depth for name in names):
        _check_depth(root, names, depth + 1, "class")
        classes = _class_names(split_folders or [root], walker)
    labels = {name: label for label, name in enumerate(classes)}
    mask_paths, unused = _pair_masks(root, names, masks) if masks else ([], [])
    examples = [
        Example(
            name,
            path,
            split=name.split("/")[0].lower().replace("training", "train") if depth else "train",
            label=labels[name.split("/")[depth]] if classes else None,
            mask=mask_paths[number] if masks else None,
        )
        for number, (name, path) in enumerate(zip(names, paths, strict=True))
    ]
    return Listing(examples, classes, walker.passed_over + unused)
