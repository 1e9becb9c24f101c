"""Where one conversion puts its files, and what it calls them."""

import re
from dataclasses import dataclass
from pathlib import Path

from liquid_tf.base.paths import Location

STAGE = ".liquid_tf-partial"

_TAG = r"(?P<tag>\.[0-9a-f]{8})?"
SHARD_NAME = re.compile(rf"(?P<split>.+)-(?P<number>\d{{5,}}){_TAG}\.tfrecord")
INDEX_NAME = re.compile(rf"(?P<split>.+?){_TAG}\.index")


@dataclass(frozen=True)
class StagingPaths:
    """On a disk, shards wait in a hidden folder until all are there.

    Remote storage cannot rename. There they go straight to the output, with the tag in their
    names, so that they replace no file of an older dataset or of another conversion.
    """

    output: Location
    tag: str  # Conversions that share it write the same bytes.

    @property
    def folder(self) -> Location:
        return self.output / STAGE / self.tag

    @property
    def _is_local(self) -> bool:
        return isinstance(self.output, Path)

    def shard_name(self, split: str, number: int) -> str:
        return f"{split}-{number:05}{'' if self._is_local else f'.{self.tag}'}.tfrecord"

    def index_name(self, split: str, appending: bool) -> str:
        """An index that is in use must stay as it is until the manifest changes."""
        return f"{split}{'' if self._is_local and not appending else f'.{self.tag}'}.index"

    def place(self, name: str) -> Location:
        """Of a shard or an index."""
        return (self.folder if self._is_local else self.output) / name

    def receipt(self, shard_name: str) -> Location:
        return self.folder / f"{shard_name}.receipt"

    def task(self, shard_name: str) -> Location:
        return self.folder / f"{shard_name}.task"
