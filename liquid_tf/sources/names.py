"""What the names of files and folders say: litter, splits, and which files belong together."""

import re
import unicodedata
from collections.abc import Collection
from itertools import groupby

from liquid_tf.base.errors import InputError
from liquid_tf.storage.schema import RESERVED_NAMES
from liquid_tf.storage.splits import SPLIT_WORDS, is_held_out

# A file with one of these names is meant as an image, so it is an error if it cannot be read.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"}
    | {".avif", ".heic", ".jp2", ".jxl", ".pgm", ".ppm"}
)
# These are images only where the input has no others.
ARRAY_SUFFIXES = (".npy", ".pfm")
SPLIT_PATTERN = "|".join(sorted(SPLIT_WORDS, key=len, reverse=True))

_LITTER = ("__macosx", "thumbs.db", "desktop.ini")
_AFTER_SPLIT = "images?|imgs?|set|data|dataset|split"
_SPLIT_FOLDER = re.compile(rf"({SPLIT_PATTERN})[_ -]?(?:\d{{1,4}}|{_AFTER_SPLIT})?")
_SPLIT_WORD = re.compile(
    rf"(?:mini|sub)??({SPLIT_PATTERN})(?:{_AFTER_SPLIT}|labels?|list|annot\w*)?"
)


def is_litter(name: str) -> bool:
    return name[0] == "." or name.lower() in _LITTER


def as_read(name: str) -> str:
    """Equal for names that differ only in letter case, or in how macOS stores accents."""
    return unicodedata.normalize("NFC", name).casefold()


def respelled_class(known: Collection[str], given: Collection[str]) -> tuple[str, str] | None:
    """A new class among `given`, and the known one that it looks like, if there is such a pair."""
    spellings = {as_read(name): name for name in set(known) - set(given)}
    for name in sorted(set(given) - set(known)):
        # Single letters in both cases are the classes of handwriting.
        if len(name) > 1 and (other := spellings.get(as_read(name))):
            return name, other
    return None


def tidy(text: str) -> str:
    """A class's name as it looks, whatever spaces and form of accents it was typed with."""
    return " ".join(unicodedata.normalize("NFC", text).rstrip("\0").split())


def feature_name(key: str) -> str:
    return f"{key}_" if key in RESERVED_NAMES else key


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
    return re.sub(r"(?<=hold|held)[_ -](?=out)", "", word.lower()).replace("training", "train")


def split_kind(split: str) -> str:
    """Equal for synonyms, such as val and validation."""
    return SPLIT_WORDS.get(split, split)


def may_lack_labels(split: str | None) -> bool:
    """The labels of a test split are often not public. Those of train and val always are."""
    return split is not None and is_held_out(split) and split_kind(split) != "val"


def check_split(name: object) -> None:
    """A split's name becomes part of file names, so it must be a plain word."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise InputError(f"{name!r} is not a split's name, which is a short word such as val.")


def split_of_folder(folder: str) -> str | None:
    """By the first part that is named like train, val2017 or test_images."""
    matches = map(_SPLIT_FOLDER.fullmatch, split_name(folder).split("/"))
    return next((found[1] for found in matches if found), None)


def split_in(name: str) -> str | None:
    """The split that a word names, as in instances_val2017.json, seg_test or TrainLabels.csv."""
    words = re.findall("[a-z]+", split_name(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))
    split = None
    for named, matches in groupby(map(_SPLIT_WORD.fullmatch, words), bool):
        if named:
            first, *rest = (found[1] for found in matches if found)
            split = None if first == "train" and rest else first  # train_val holds both.
    return split


def split_of_file(name: str) -> str | None:
    """By a word in the file's name, or else by its folder."""
    return split_in(base(name)) or split_of_folder(folder_of(name))
