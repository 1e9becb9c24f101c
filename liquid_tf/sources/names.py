"""What the names of files and folders say: litter, splits, and which files belong together."""

import re
import unicodedata
from collections.abc import Collection

from liquid_tf.base.errors import InputError

SPLITS = ("train", "training", "val", "valid", "validation", "test", "testing")
# A file with one of these names is meant as an image, so it is an error if it cannot be read.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"}
    | {".avif", ".heic", ".jp2", ".jxl", ".pgm", ".ppm"}
)
SPLIT_PATTERN = "|".join(sorted(SPLITS, key=len, reverse=True))

_LITTER = ("__macosx", "thumbs.db", "desktop.ini")
_SPLIT_FOLDER = re.compile(rf"({SPLIT_PATTERN})[_ -]?(?:\d{{4}}|images?|imgs?|set|data)?")


def is_litter(name: str) -> bool:
    return name[0] == "." or name.lower() in _LITTER


def as_read(name: str) -> str:
    """Equal for names that differ only in letter case, or in how macOS stores accents."""
    return unicodedata.normalize("NFC", name).casefold()


def tidy(text: str) -> str:
    """A class's name as it looks, whatever spaces and form of accents it was typed with."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def parts(path: str) -> list[str]:
    """Of a path as any system writes it, without those that lead nowhere or upward."""
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")]


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def base(name: str) -> str:
    return name.rpartition("/")[2]


def suffix(name: str) -> str:
    _, dot, end = base(name).rpartition(".")
    return f".{end.lower()}" if dot else ""


def without(name: str, suffixes: Collection[str] = IMAGE_SUFFIXES) -> str:
    """Drops only a known extension, as a name may hold other dots."""
    return name.rpartition(".")[0] if suffix(name) in suffixes else name


def split_name(word: str) -> str:
    return word.lower().replace("training", "train")


def check_split(name: object) -> None:
    """A split's name becomes part of file names, so it must be a plain word."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise InputError(f"{name!r} is not a split's name, which is a short word such as val.")


def split_of_folder(folder: str) -> str | None:
    """By the first part that is named like train, val2017 or test_images."""
    found = next(filter(None, map(_SPLIT_FOLDER.fullmatch, folder.lower().split("/"))), None)
    return found and split_name(found[1])


def split_of_file(name: str) -> str | None:
    """By a word in a name like instances_val2017.json or train-00003.tar, or else by its folder."""
    words = [word for word in re.findall("[a-z]+", base(name).lower()) if word in SPLITS]
    return split_name(words[-1]) if words else split_of_folder(folder_of(name))


def settled_splits(splits: dict[str, str | None], root: str) -> dict[str, str]:
    """Files that name no split are all "train", unless others do: they may then be held out."""
    named = [name for name, split in splits.items() if split]
    if named and len(named) < len(splits):
        other = next(name for name, split in splits.items() if not split)
        raise InputError(
            f"In {root}, {named[0]} is named for a split but {other} is not. Put train, val or "
            "test in its name, or convert the two apart."
        )
    return {name: split or "train" for name, split in splits.items()}
