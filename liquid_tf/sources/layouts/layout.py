"""What a layout is, and the opened input that it is given."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location
from liquid_tf.sources import names
from liquid_tf.sources.files import File, Spool
from liquid_tf.sources.listing import Entry, InputOptions, Listing
from liquid_tf.sources.matching import Finder, FolderSplits, stem
from liquid_tf.sources.tree import Tree


@dataclass
class Input:
    tree: Tree
    options: InputOptions
    listing: Listing  # Takes the class names, the notes and the invalid files.
    spool: Spool
    labels: dict[str, File] = field(default_factory=dict)  # The user's annotation file, if any.
    masks: Tree | None = None  # The folder of masks that the user named.
    archives: list[str] = field(default_factory=list)  # Those whose members are in `tree`.
    records: dict[str, Location] = field(default_factory=dict)  # The TFRecord files.
    tables: list[str] = field(default_factory=list)  # The Parquet and Arrow files.
    verbose: bool = False
    has_parts: bool = False  # Other folders hold more images or maps of the same examples.

    @cached_property
    def folder_splits(self) -> FolderSplits:
        return FolderSplits(self.tree)

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.tree, self.tree.images, self.folder_splits)

    @cached_property
    def has_class_folders(self) -> bool:
        one_each = {names.folder_of(name): name for name in self.tree.images}
        return len(set(map(self.folder_splits.class_folder, one_each.values())) - {None}) > 1

    @cached_property
    def _image_stems(self) -> set[str]:
        return {names.as_read(names.without(names.base(name))) for name in self.tree.images}

    def is_sidecar(self, name: str) -> bool:
        """Whether a file is named after an image, and so describes only that image."""
        return names.without(stem(name)) in self._image_stems

    def dataset_files(self, *suffixes: str) -> list[str]:
        """The files that could describe many images. They are at most two folders down."""
        found = (name for name in self.tree.ending(*suffixes) if name.count("/") <= 2)
        return [name for name in found if not self.is_sidecar(name)]

    def check_covered(self, unused: list[str], used: int, annotations: object) -> None:
        """Annotations that we found, and the user did not choose, must cover half of the images."""
        if len(unused) > used and not (self.labels or self.options.layout or self.masks):
            raise InputError(
                f"By {annotations}, only {used} images would be stored, and {len(unused)} left "
                f"out, such as {self.tree.files[unused[0]]}. If that is right, confirm it with the "
                'option labels or layout. For all images and no annotations, pass layout="folders".'
            )

    def splits_of_files(
        self, files: Iterable[str], split_of: Callable[[str], str | None] = names.split_of_file
    ) -> dict[str, str | None]:
        """All of the files must name a split, or none: one that does not could be held out."""
        splits = {name: split_of(name) for name in files}
        named = [name for name, split in splits.items() if split]
        if named and len(named) < len(splits) and not self.options.split:
            other = next(name for name, split in splits.items() if not split)
            raise InputError(
                f"In {self.tree}, {named[0]} is named for a split but {other} is not. Put train, "
                "val or test in its name, or convert each alone with the option split."
            )
        return splits

    def annotation_files(self, found: list[str], kind: str) -> list[tuple[str, File, str | None]]:
        """The file that the user named, or else those found: each one's name, file and split."""
        files = self.labels or {name: self.tree.use(name) for name in found}
        if not files:
            raise InputError(f"{self.tree} has no {kind} file. Name it with the option labels.")
        by_split: dict[str | None, str] = {}
        for name in files:
            if (rival := by_split.setdefault(names.split_of_file(name), name)) != name:
                raise InputError(
                    f"{self.tree} has {rival} and {name}. Choose one with the option labels, "
                    'or pass layout="folders" for the images alone.'
                )
        return [(name, files[name], split) for name, split in self.splits_of_files(files).items()]


def _folder_of_images(file: Location, encoding: str | None) -> Location:
    folder = file.parent
    return folder.parent if folder.name.lower() in ("annotations", "labels") else folder


@dataclass(frozen=True)
class Layout:
    name: str
    holds: str  # For messages, such as "COCO boxes".
    detect: Callable[[Input], list[str]]  # Returns the files that the layout explains.
    read: Callable[[Input], Iterable[Entry]]
    suffixes: tuple[str, ...] = ()  # Of the annotation files that a user may name.
    # Finds the input's folder, where the user gives such a file as the input.
    root: Callable[[Location, str | None], Location] = _folder_of_images
    has_columns: bool = False  # It takes the option `columns`.
    has_uneven_features: bool = False  # Features that only some examples have are left out.
    has_own_names: bool = False  # Its examples are not named by the paths of their images.
    sharded: bool = False  # Its examples are records in archives, TFRecord files or tables.
    rank: int = 2  # Of the layouts that explain any file, the highest wins. A tie is an error.
