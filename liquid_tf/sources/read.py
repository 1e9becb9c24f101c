"""Recognises an input's layout, and lists its examples."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError, check_choice, check_integer
from liquid_tf.base.paths import Location, PathLike, locate
from liquid_tf.base.remote import RemotePath
from liquid_tf.sources import coco, colours, masks, names, voc, webdataset, yolo
from liquid_tf.sources.csv_labels import read_csv
from liquid_tf.sources.entries import Entry
from liquid_tf.sources.examples import add_examples
from liquid_tf.sources.fields import drop_uneven_features
from liquid_tf.sources.files import File, Spool, whole
from liquid_tf.sources.folders import read_folders
from liquid_tf.sources.inputs import DESCRIPTIONS, Input, open_input
from liquid_tf.sources.iterables import read_iterable
from liquid_tf.sources.listing import InputOptions, Listing
from liquid_tf.sources.tfrecords import read_tfrecords
from liquid_tf.sources.tree import Tree

LAYOUTS = ("folders", "masks", "coco", "yolo", "voc", "csv", "webdataset", "tfrecord")

_DESCRIBED = ("coco", "yolo", "csv")
_SHARDED = ("webdataset", "tfrecord")


def _name_in(tree: Tree, given: PathLike | Location, known: Iterable[str]) -> str | None:
    """Its name in the tree, if it is there. A path that leads nowhere may be one from the root."""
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


def _recognise(opened: Input, reading: InputOptions) -> str:
    tree = opened.tree
    if description := reading.labels or opened.description:
        return DESCRIPTIONS.get(names.suffix(str(description)), "csv")
    if opened.records:
        return "tfrecord"
    if reading.masks:
        return "masks"
    signs = {
        "masks": masks.has_masks(tree),
        "coco": coco.find_annotations(tree),
        "yolo": yolo.find_settings(tree) or yolo.has_labels(tree),
        "voc": voc.has_annotations(tree),
    }
    found = [layout for layout, sign in signs.items() if sign]
    if len(found) > 1:
        told = (
            f"{'masks' if each == 'masks' else each.upper() + ' boxes'} (layout={each})"
            for each in found
        )
        raise InputError(f"{tree} has {' and '.join(told)}. Choose one with the option layout.")
    sharded = not found and opened.archives and webdataset.is_webdataset(tree, opened.archives)
    return found[0] if found else "webdataset" if sharded else "folders"


def _only(tree: Tree, files: dict[str, File], noun: str) -> tuple[str, File]:
    if len(files) != 1:
        raise InputError(f"{tree} has {len(files)} {noun} files. Name one with the option labels.")
    return next(iter(files.items()))


def _described(
    opened: Input, layout: str, reading: InputOptions, listing: Listing
) -> Iterator[Entry]:
    tree = opened.tree
    if description := reading.labels or opened.description:
        files = dict([_file(tree, description)])
    else:
        find = {"coco": coco.find_annotations, "yolo": yolo.find_settings}.get(layout)
        files = {n: tree.use(n) for n in (find(tree) if find else tree.ending(".csv", ".tsv"))}
    if layout == "coco":
        return coco.read_coco(tree, files, listing)
    if layout == "yolo":
        return yolo.read_yolo(tree, _only(tree, files, "YAML")[1] if files else None, listing)
    return read_csv(tree, *_only(tree, files, "CSV"), listing)


def _mask_tree(opened: Input, given: PathLike, spool: Spool, listing: Listing) -> Tree:
    """Masks that lie inside the input leave its tree."""
    tree = opened.tree
    if folder := _name_in(tree, given, tree.folders):
        rest = {n: file for n, file in tree.files.items() if not n.startswith(f"{folder}/")}
        opened.tree = Tree(tree.root, rest, remote=tree.remote)
        return tree.under(folder)
    path, root = locate(given), locate(tree.root)
    if path == root or (isinstance(path, Path) and path.resolve() == Path(tree.root).resolve()):
        raise InputError(f"{path} is the input itself. Masks need a folder of their own.")
    return open_input(path, spool, listing).tree


def _entries(
    opened: Input, reading: InputOptions, spool: Spool, listing: Listing
) -> Iterator[Entry]:
    layout = reading.layout or _recognise(opened, reading)
    if layout not in _DESCRIBED and (description := reading.labels or opened.description):
        raise InputError(f"The layout {layout} has no use for {description}.")
    mask_tree = _mask_tree(opened, reading.masks, spool, listing) if reading.masks else None
    tree = opened.tree
    if layout in _DESCRIBED:
        entries = _described(opened, layout, reading, listing)
    else:
        entries = {
            "folders": lambda: read_folders(tree, listing),
            "masks": lambda: masks.read_images(tree, mask_tree or tree, listing),
            "voc": lambda: voc.read_voc(tree, listing),
            "webdataset": lambda: webdataset.read_webdataset(tree, opened.archives, listing),
            "tfrecord": lambda: read_tfrecords(tree, opened.records, spool, listing),
        }[layout]()
    if mask_tree:
        entries = masks.with_masks(entries, mask_tree, mask_tree.images, listing)
    elif layout == "masks":
        entries = masks.with_masks(entries, tree, masks.own_masks(tree), listing)
    listing.layout = layout
    yield from entries
    listing.passed_over += tree.unused() + (mask_tree.unused() if mask_tree else [])
    if layout == "folders" and not listing.class_names and (tables := tree.ending(".csv", ".tsv")):
        listing.notes.append(f"If {tables[0]} has the labels, name it with the option labels.")


def _colour_map(given: Any, tree: Tree | None) -> colours.ColourMap:
    if isinstance(given, Mapping):
        return colours.read_colour_map(given)
    if str(given).lower() == "voc":
        return colours.voc_map()
    return colours.read_colour_map(_file(tree, given)[1])


def _check(reading: InputOptions) -> None:
    if reading.layout is not None:
        check_choice("layout", reading.layout, LAYOUTS)
    if reading.channels is not None:
        check_integer("channels", reading.channels, 1, 4)
    if reading.dtype is not None:
        check_choice("dtype", reading.dtype, ("uint8", "uint16"))
    check_choice("exif", reading.exif, (True, False))


def read_input(input: Any, reading: InputOptions, scratch: Path, verbose: bool = False) -> Listing:
    """Lists a path or an iterable, and reads every header once.

    What can only be read in sequence is copied into `scratch`, which the examples then refer to.
    """
    _check(reading)
    reading = replace(reading, dtype=reading.dtype and np.dtype(reading.dtype).name)
    listing, spool, tree = Listing(), Spool(scratch), None
    if isinstance(input, str | os.PathLike | RemotePath):
        opened = open_input(locate(input), spool, listing, reading.layout in _SHARDED)
        tree, entries = opened.tree, _entries(opened, reading, spool, listing)
    elif reading.layout or reading.masks or reading.labels:
        raise InputError("layout, masks and labels are for paths. An iterable gives its own.")
    else:
        entries = read_iterable(input, spool, listing)
    colour_map = _colour_map(reading.color_map, tree) if reading.color_map else None
    if colour_map:
        entries = colours.painted(entries, colour_map, reading.exif)
        if reading.layout == "voc":  # So that a class has one number in boxes and masks.
            listing.class_names = colour_map.class_names
    if reading.most:
        every = list(entries)
        listing.total, count = len(every), min(len(every), reading.most)
        entries = (every[i * len(every) // count] for i in range(count))
    remote = bool(tree and tree.remote) or "://" in str(reading.masks)
    add_examples(listing, entries, reading, remote, verbose)
    if not listing.examples and not listing.bad_files:
        raise InputError(f"{tree or 'The input'} has no examples.")
    if colour_map:
        listing.class_names = listing.class_names or colour_map.class_names
        listing.mask_dtype = colour_map.ids.dtype.name
    if listing.layout in _SHARDED:
        drop_uneven_features(listing)
    if listing.layout:
        listing.notes.insert(0, f"Read as the layout {listing.layout}.")
    return listing
