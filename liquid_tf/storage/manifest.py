"""The manifest: the one file that makes a folder a dataset. It is written last."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import google_crc32c

from liquid_tf.errors import InputError, data_loss

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Schema:
    """What every example of a dataset has."""

    channels: int
    dtype: str
    mask_dtype: str | None = None
    labels: bool = False
    boxes: bool = False

    @property
    def parts(self) -> tuple[str, ...]:
        """The features that the index locates, in the order of a row."""
        return ("name", "image", *["mask"] * bool(self.mask_dtype), *["boxes"] * self.boxes)

    @property
    def features(self) -> tuple[str, ...]:
        return ("image", *self.parts[2:], *["label"] * self.labels, "name")


@dataclass(frozen=True)
class Shard:
    name: str
    size: int
    records: int


@dataclass(frozen=True)
class Split:
    index: str
    salt: int  # In every row's checksum, so that another dataset's index does not pass.
    shards: list[Shard]
    image_size: list[int] | None  # If all images share it.
    examples: dict[str, int]  # By format.
    stored_bytes: dict[str, int]  # By format, and for "mask".
    input_bytes: dict[str, int]  # Of the files or arrays that those came from.

    @property
    def length(self) -> int:
        return sum(shard.records for shard in self.shards)


@dataclass(frozen=True)
class Manifest:
    schema: Schema
    class_names: list[str]
    splits: dict[str, Split]

    def to_json(self) -> str:
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        return json.dumps({**content, "checksum": _checksum(content)}, indent=1) + "\n"

    def choose_split(self, name: str | None) -> str:
        """The split that a user means: without a name, the only one, or else "train"."""
        if name is None and len(self.splits) == 1:
            return next(iter(self.splits))
        wanted = "train" if name is None else str(name).lower()
        if wanted not in self.splits:
            known = ", ".join(map(repr, self.splits))
            raise InputError(f"The dataset has no split {wanted!r}. Pass split= one of {known}.")
        return wanted


def _checksum(content: dict[str, Any]) -> int:
    return google_crc32c.value(json.dumps(content, sort_keys=True).encode())


def local_folder(path: PathLike) -> Path:
    if "://" in os.fspath(path):
        raise InputError(f"{path} is a remote path. liquid_tf needs a local or mounted folder.")
    return Path(path).expanduser().absolute()


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        cause = f"has no {MANIFEST}" if folder.exists() else "does not exist"
        raise InputError(
            f"{folder} {cause}, so it is not a finished dataset. Make one with "
            "`liquid-tf convert --input=IMAGES --output=DATASET`, and pass its folder."
        )
    try:
        content = json.loads(path.read_bytes())
        sound = content.pop("checksum") == _checksum(content)
    except (ValueError, KeyError, TypeError, AttributeError):
        sound = False
    if not sound:
        raise data_loss(f"{path} is damaged, was edited, or is not liquid_tf's.")
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {content['format_version']}, and this liquid_tf reads up "
            f"to {FORMAT_VERSION}. Upgrade liquid_tf."
        )
    splits = {
        name: Split(**{**split, "shards": [Shard(**shard) for shard in split["shards"]]})
        for name, split in sorted(content["splits"].items())
    }
    return Manifest(Schema(**content["schema"]), content["class_names"], splits)
