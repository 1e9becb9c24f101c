"""What a layout is, and the opened input that it is given."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location
from liquid_tf.sources.files import File, Spool
from liquid_tf.sources.listing import Entry, Listing
from liquid_tf.sources.tree import Tree


@dataclass
class Input:
    tree: Tree
    listing: Listing  # Takes the class names, the notes and the invalid files.
    spool: Spool
    labels: dict[str, File] = field(
        default_factory=dict
    )  # The annotation file that the user named.
    masks: Tree | None = None  # The folder of masks that the user named.
    archives: list[str] = field(default_factory=list)  # Those whose members are in `tree`.
    records: dict[str, Location] = field(default_factory=dict)  # The TFRecord files.

    def annotation_file(self, found: list[str], kind: str) -> tuple[str, File]:
        """The file that the user named, or else the only one that was found."""
        if not self.labels and len(found) != 1:
            raise InputError(
                f"{self.tree} has {len(found)} {kind} files. Name one with the option labels."
            )
        return next(iter(self.labels.items()), None) or (found[0], self.tree.use(found[0]))


@dataclass(frozen=True)
class Layout:
    name: str
    holds: str  # For messages, such as "COCO boxes".
    detect: Callable[[Input], list[str]]  # Returns the files that the layout explains.
    read: Callable[[Input], Iterable[Entry]]
    suffixes: tuple[str, ...] = ()  # Of the annotation files that a user may name.
    sharded: bool = False  # Its examples are records in archives or TFRecord files.
    rank: int = 2  # Of the layouts that explain any file, the highest wins. A tie is an error.
