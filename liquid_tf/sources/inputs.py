"""Opens what the user names: a folder, archives, TFRecords, a pattern, or a file of labels."""

import fnmatch
import re
from dataclasses import dataclass, field
from pathlib import Path

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location, file_sizes, locate
from liquid_tf.images.files import FORMAT_NAMES
from liquid_tf.sources import archives, names, tfrecords, yolo
from liquid_tf.sources.files import Spool, whole
from liquid_tf.sources.listing import Listing
from liquid_tf.sources.tree import Tree, folder_tree, mapped
from liquid_tf.storage.manifest import MANIFEST

# The layout that a file of each kind describes.
DESCRIPTIONS = {".json": "coco", ".yaml": "yolo", ".yml": "yolo", ".csv": "csv", ".tsv": "csv"}

_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_SIDECARS = (".json", ".txt", ".csv", ".xml", ".md", ".parquet")
_RECORDS_NAME = re.compile(r"(?i)\.(tfrec\w*|records?)\b|-\d+-of-\d+")


@dataclass
class Input:
    tree: Tree
    description: Location | None = None  # A file of labels that was given as the input.
    archives: list[str] = field(default_factory=list)  # Those that `tree` is the content of.
    records: dict[str, Location] = field(default_factory=dict)


def _matching(pattern: Location) -> list[str]:
    """The files that a name like train-*.tar or train-{000..127}.tar stands for."""
    folder, numbers = pattern.parent, _RANGE.search(pattern.name)
    present = file_sizes(folder) if folder.is_dir() and re.search(r"[*?\[{]", pattern.name) else {}
    if not numbers:
        return sorted(n for n in fnmatch.filter(present, pattern.name) if not names.is_litter(n))
    wanted = []
    for number in range(int(numbers[1]), int(numbers[2]) + 1):
        wanted.append(pattern.name.replace(numbers[0], str(number).zfill(len(numbers[1]))))
        if wanted[-1] not in present:
            raise InputError(f"{folder / wanted[-1]} does not exist.")
    return wanted


def _root_of(description: Location) -> Location:
    """The folder that has the images of a file of labels."""
    folder = description.parent
    if DESCRIPTIONS[names.suffix(description.name)] == "yolo":
        path = str(yolo.load_settings(whole(description)).get("path", "."))
        named = (
            locate(path)
            if "://" in path or Path(path).expanduser().is_absolute()
            else folder / path
        )
        return named if named.is_dir() else folder
    return folder.parent if folder.name.lower() in ("annotations", "labels") else folder


def _with_containers(folder: Location, tree: Tree, spool: Spool, listing: Listing) -> Input:
    """Looks into the archives or TFRecords of a tree that has no images of its own."""
    others = [name for name in tree.others if names.suffix(name) not in _SIDECARS]
    blocks = mapped(lambda name: archives.first_block(folder / name), others, tree.remote)
    packed, records = {}, {}
    for name, block in zip(others, blocks, strict=True):
        if tfrecords.is_tfrecord(block):
            records[name] = folder / name
        elif archives.is_archive(block) and (archives.has_archive_name(name) or len(others) == 1):
            packed[name] = folder / name
        elif archives.has_archive_name(name) or (block and _RECORDS_NAME.search(name)):
            listing.reject(name, f"{tree.use(name)} is damaged, or is not what its name says.")
    if records and MANIFEST in tree.files and any(tree.ending(".index")):
        raise InputError(f"{tree} is a liquid_tf dataset already. To change its mix, use remix.")
    for name in records or packed:
        tree.use(name)
    if records or not packed:
        return Input(tree, records=records)
    listing.passed_over += tree.unused()
    return Input(archives.joined_tree(tree.root, packed, spool, listing), archives=list(packed))


def open_input(path: Location, spool: Spool, listing: Listing, sharded: bool = False) -> Input:
    """If `sharded`, loose images are passed over for the archives or TFRecords beside them."""
    if path.is_dir():
        folder, tree = path, folder_tree(path)
    elif path.is_file() and names.suffix(path.name) in DESCRIPTIONS:
        return Input(folder_tree(_root_of(path)), description=path)
    else:
        folder, found = path.parent, [path.name] if path.is_file() else _matching(path)
        if not found:
            raise InputError(f"{path} does not exist.")
        files = {name: whole(folder / name) for name in found}
        tree = Tree(str(path), files, remote=not isinstance(path, Path))
    # A shard's folder may also hold a preview or two.
    shards = sum(bool(archives.has_archive_name(n) or _RECORDS_NAME.search(n)) for n in tree.others)
    sharded |= shards > max(1, len(tree.images))
    opened = (
        Input(tree)
        if tree.images and not sharded
        else _with_containers(folder, tree, spool, listing)
    )
    if not (opened.records or opened.tree.images):
        raise InputError(
            "\n".join([*(fault.message for fault in listing.bad_files[:20]), ""])
            + f"{path} has no {FORMAT_NAMES} file at any depth, be it loose, in a zip or "
            f"tar archive, or in TFRecords. It has {len(opened.tree.files)} other files."
        )
    return opened
