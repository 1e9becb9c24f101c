"""Opens an input, chooses its layout and lists its examples."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError, check_choice, check_integer
from liquid_tf.base.paths import Location, PathLike, file_sizes, locate
from liquid_tf.base.remote import RemotePath
from liquid_tf.images.files import FORMAT_NAMES
from liquid_tf.sources import archives, names
from liquid_tf.sources.examples import add_examples
from liquid_tf.sources.fields import drop_uneven_features, read_iterable
from liquid_tf.sources.files import File, Spool, whole
from liquid_tf.sources.layouts import LAYOUTS, csv, masks, tfrecord, voc, yolo
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.listing import Entry, InputOptions, Listing
from liquid_tf.sources.tree import Tree, folder_tree, mapped
from liquid_tf.storage.manifest import MANIFEST

_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_SIDECARS = (".json", ".txt", ".csv", ".xml", ".md", ".parquet")
_RECORDS_NAME = re.compile(r"(?i)\.(tfrec\w*|records?)\b|-\d+-of-\d+")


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


def _layout_of_file(name: str) -> Layout | None:
    return next((each for each in LAYOUTS.values() if names.suffix(name) in each.suffixes), None)


def _root_of(annotations: Location) -> Location:
    """The folder that holds the images of an annotation file."""
    folder = annotations.parent
    if _layout_of_file(annotations.name) is yolo.LAYOUT:
        path = str(yolo.load_settings(whole(annotations)).get("path", "."))
        absolute = "://" in path or Path(path).expanduser().is_absolute()
        named = locate(path) if absolute else folder / path
        return named if named.is_dir() else folder
    return folder.parent if folder.name.lower() in ("annotations", "labels") else folder


def _with_containers(folder: Location, tree: Tree, spool: Spool, listing: Listing) -> Input:
    """Looks into the archives or TFRecords of a tree that has no images of its own."""
    others = [name for name in tree.others if names.suffix(name) not in _SIDECARS]
    blocks = mapped(lambda name: archives.first_block(folder / name), others, tree.remote)
    packed, records = {}, {}
    for name, block in zip(others, blocks, strict=True):
        if tfrecord.is_tfrecord(block):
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
        return Input(tree, listing, spool, records=records)
    listing.passed_over += tree.unused()
    members = archives.joined_tree(tree.root, packed, spool, listing)
    return Input(members, listing, spool, archives=list(packed))


def open_input(path: Location, spool: Spool, listing: Listing, sharded: bool = False) -> Input:
    """If `sharded`, loose images are passed over for the archives or TFRecords beside them."""
    if path.is_dir():
        folder, tree = path, folder_tree(path)
    elif path.is_file() and _layout_of_file(path.name):
        tree = folder_tree(_root_of(path))
        return Input(tree, listing, spool, labels=dict([_file(tree, path)]))
    else:
        folder, found = path.parent, [path.name] if path.is_file() else _matching(path)
        if not found:
            raise InputError(f"{path} does not exist.")
        files = {name: whole(folder / name) for name in found}
        tree = Tree(str(path), files, remote=not isinstance(path, Path))
    # A shard's folder may also hold a preview or two.
    shards = sum(bool(archives.has_archive_name(n) or _RECORDS_NAME.search(n)) for n in tree.others)
    sharded |= shards > max(1, len(tree.images))
    opened = Input(tree, listing, spool)
    if sharded or not tree.images:
        opened = _with_containers(folder, tree, spool, listing)
    if not (opened.records or opened.tree.images):
        raise InputError(
            "\n".join([*(bad.message for bad in listing.bad_files[:20]), ""])
            + f"{path} has no {FORMAT_NAMES} file at any depth, be it loose, in a zip or "
            f"tar archive, or in TFRecords. It has {len(opened.tree.files)} other files."
        )
    return opened


def _name_in(tree: Tree, given: PathLike | Location, known: Iterable[str]) -> str | None:
    """A path's name in the tree, if any. A path that does not exist is tried from the root."""
    path, root = locate(given), locate(tree.root)
    if isinstance(path, Path) and isinstance(root, Path):
        path, root = path.resolve(), root.resolve()
    name = str(path).removeprefix(f"{root}/")
    if name not in known and not path.exists():
        name = "/".join(names.parts(str(given)))
    return name if name in known else None


def _file(tree: Tree | None, given: PathLike | Location) -> tuple[str, File]:
    if tree and (name := _name_in(tree, given, tree.files)):
        return name, tree.use(name)
    if not (path := locate(given)).is_file():
        raise InputError(f"{path} is not a file.")
    return path.name, whole(path)


def _choose_layout(input: Input) -> Layout:
    if input.labels:
        return _layout_of_file(next(iter(input.labels))) or csv.LAYOUT
    if input.masks and not input.records:
        return masks.LAYOUT
    for rank in sorted({layout.rank for layout in LAYOUTS.values()}, reverse=True):
        found = [each for each in LAYOUTS.values() if each.rank == rank and each.detect(input)]
        if len(found) > 1:
            kinds = " and ".join(f"{each.holds} (layout={each.name})" for each in found)
            raise InputError(f"{input.tree} has {kinds}. Choose one with the option layout.")
        if found:
            return found[0]
    raise InputError(f"{input.tree} has no examples.")


def _mask_tree(opened: Input, given: PathLike) -> Tree:
    """The folder of masks. If it is inside the input, it is removed from the input's tree."""
    tree = opened.tree
    if folder := _name_in(tree, given, tree.folders):
        rest = {n: file for n, file in tree.files.items() if not n.startswith(f"{folder}/")}
        opened.tree = Tree(tree.root, rest, remote=tree.remote)
        return tree.under(folder)
    path, root = locate(given), locate(tree.root)
    if path == root or (isinstance(path, Path) and path.resolve() == Path(tree.root).resolve()):
        raise InputError(f"{path} is the input itself. Masks need a folder of their own.")
    return open_input(path, opened.spool, opened.listing).tree


def _entries(input: Input, options: InputOptions) -> Iterator[Entry]:
    if options.labels:
        input.labels = dict([_file(input.tree, options.labels)])
    if options.masks:
        input.masks = _mask_tree(input, options.masks)
    layout = LAYOUTS[options.layout] if options.layout else _choose_layout(input)
    if input.labels and not layout.suffixes:
        raise InputError(f"The layout {layout.name} has no use for {next(iter(input.labels))}.")
    listing, entries = input.listing, layout.read(input)
    listing.layout = layout.name
    if input.masks:
        entries = masks.with_masks(entries, input.masks, input.masks.images, listing)
    yield from entries
    listing.passed_over += input.tree.unused() + (input.masks.unused() if input.masks else [])


def read_input(input: Any, options: InputOptions, scratch: Path, verbose: bool = False) -> Listing:
    """Lists a path or an iterable, and reads every header once.

    What can only be read in sequence is copied into `scratch`, which the examples then refer to.
    """
    if options.layout is not None:
        check_choice("layout", options.layout, LAYOUTS)
    if options.channels is not None:
        check_integer("channels", options.channels, 1, 4)
    if options.dtype is not None:
        check_choice("dtype", options.dtype, ("uint8", "uint16"))
    check_choice("exif", options.exif, (True, False))
    options = replace(options, dtype=options.dtype and np.dtype(options.dtype).name)
    listing, spool, tree = Listing(), Spool(scratch), None
    if isinstance(input, str | os.PathLike | RemotePath):
        sharded = bool(options.layout and LAYOUTS[options.layout].sharded)
        opened = open_input(locate(input), spool, listing, sharded)
        tree, entries = opened.tree, _entries(opened, options)
    elif options.layout or options.masks or options.labels:
        raise InputError("layout, masks and labels are for paths. An iterable gives its own.")
    else:
        entries = read_iterable(input, spool, listing)
    colour_map, given = None, options.color_map
    if given:
        named = isinstance(given, Mapping) or str(given).lower() == "voc"
        colour_map = masks.read_colour_map(given if named else _file(tree, str(given))[1])
        entries = masks.with_colours(entries, colour_map, options.exif)
        if options.layout == voc.LAYOUT.name:  # So that a class has one number in boxes and masks.
            listing.class_names = colour_map.class_names
    if options.split:
        entries = (replace(entry, split=options.split.lower()) for entry in entries)
    if options.most:
        every = list(entries)
        listing.total, count = len(every), min(len(every), options.most)
        entries = (every[i * len(every) // count] for i in range(count))
    remote = bool(tree and tree.remote) or "://" in str(options.masks)
    add_examples(listing, entries, options, remote, verbose)
    if not listing.examples and not listing.bad_files:
        raise InputError(f"{tree or 'The input'} has no examples.")
    if colour_map:
        listing.class_names = listing.class_names or colour_map.class_names
        listing.mask_dtype = colour_map.ids.dtype.name
    if listing.layout:
        if LAYOUTS[listing.layout].sharded:
            drop_uneven_features(listing)
        listing.notes.insert(0, f"Read as the layout {listing.layout}.")
    return listing
