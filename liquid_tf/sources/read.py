"""Opens an input, chooses its layout and lists its examples."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError, check_choice, check_integer
from liquid_tf.base.paths import Location, PathLike, file_sizes, locate, locate_input
from liquid_tf.base.remote import RemotePath
from liquid_tf.images.files import FORMAT_NAMES
from liquid_tf.sources import archives, matching, names, pairing
from liquid_tf.sources.examples import add_examples
from liquid_tf.sources.fields import drop_uneven_features, hugging_face_datasets, read_iterable
from liquid_tf.sources.files import File, Spool, whole
from liquid_tf.sources.layouts import LAYOUTS, csv, export, masks, parquet, tfrecord, voc
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.listing import Entry, InputOptions, Listing
from liquid_tf.sources.tables import BOX_FORMS, parse_roles
from liquid_tf.sources.targets import with_one_kind_of_label
from liquid_tf.sources.tree import Tree, folder_tree, mapped
from liquid_tf.storage.manifest import MANIFEST
from liquid_tf.storage.parts import Image, Map
from liquid_tf.storage.splits import is_held_out

_MANY_IMAGES = 100
_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_SIDECARS = (".json", ".txt", ".csv", ".xml", ".md", ".parquet", *names.ARRAY_SUFFIXES)
# Files that hold images in a form that we do not read.
_OTHER_DATA = (".7z", ".rar", ".parquet", ".arrow", ".h5", ".hdf5", ".npz", ".mdb", ".dcm", ".exr")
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


def _with_containers(folder: Location, loose: Input) -> Input:
    """Looks into the archives or TFRecords of a tree that has no images of its own."""
    tree, listing = loose.tree, loose.listing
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
        return replace(loose, records=records)
    listing.passed_over += tree.unused()
    members = archives.joined_tree(tree.root, packed, loose.spool, listing)
    return replace(loose, tree=members, archives=list(packed))


def _check_loose_images(folder: Location, input: Input) -> None:
    """Refuses to store a preview or two, and pass over the archive that has the dataset."""
    tree, loose = input.tree, len(input.tree.images)
    shards = _shards(tree) + [n for n in tree.ending(*_OTHER_DATA) if not input.is_sidecar(n)]
    if not shards or input.options.layout or input.options.labels:
        return
    sample = tree.images[:: max(1, loose // _MANY_IMAGES)]
    loose_bytes = sum(tree.files[name].stat()[0] for name in sample) * loose / len(sample)
    sizes = {name: tree.files[name].stat()[0] for name in shards}
    largest = max(shards, key=sizes.__getitem__)
    is_most = sum(sizes.values()) > 2 * loose_bytes
    if loose < _MANY_IMAGES and not input.archives and archives.has_archive_name(largest):
        packed = {name: folder / name for name in shards if archives.has_archive_name(name)}
        with suppress(InputError):  # Few images can be counted. If that fails, the sizes decide.
            is_most = (
                len(archives.joined_tree(tree.root, packed, input.spool, Listing()).images) > loose
            )
    if is_most:
        raise InputError(
            f"{tree} has {loose} loose images, but more of its data is in {tree.files[largest]}. "
            "Give that as the input, or extract it. For the loose images alone, pass "
            'layout="folders".'
        )


def _shards(tree: Tree) -> list[str]:
    return [n for n in tree.others if archives.has_archive_name(n) or _RECORDS_NAME.search(n)]


def open_input(path: Location, options: InputOptions, spool: Spool, listing: Listing) -> Input:
    if path.is_dir():
        folder, tree = path, folder_tree(path)
    elif path.is_file() and (layout := _layout_of_file(path.name)):
        tree = folder_tree(layout.root(path, options.encoding))
        return Input(tree, options, listing, spool, labels=dict([_file(tree, path)]))
    else:
        folder, found = path.parent, [path.name] if path.is_file() else _matching(path)
        if not found:
            raise InputError(f"{path} does not exist.")
        files = {name: whole(folder / name) for name in found}
        tree = Tree(str(path), files, remote=not isinstance(path, Path))
    # A shard's folder may also hold a preview or two.
    opened, shards = Input(tree, options, listing, spool), _shards(tree)
    sharded = options.layout and LAYOUTS[options.layout].sharded
    opened.tables = parquet.find_tables(opened)
    if not opened.tables and (sharded or not tree.images or len(shards) > max(1, len(tree.images))):
        opened = _with_containers(folder, opened)
        opened.tables = parquet.find_tables(opened) if opened.archives else []
    if opened.tables:
        return opened
    if opened.tree.images and not opened.records:
        _check_loose_images(folder, opened)
    if not (opened.records or opened.tree.images):
        opened.tree.take_arrays_as_images()
    if not (opened.records or opened.tree.images):
        raise InputError(
            "\n".join([*(bad.message for bad in listing.bad_files[:20]), ""])
            + f"{path} has no {FORMAT_NAMES} file at any depth, be it loose, in a zip or "
            f"tar archive, in TFRecords or in Parquet. It has {len(opened.tree.files)} other files."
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
    if input.masks and not (input.records or input.tables or input.options.columns):
        return masks.LAYOUT
    for rank in sorted({layout.rank for layout in LAYOUTS.values()}, reverse=True):
        found = [each for each in LAYOUTS.values() if each.rank == rank and each.detect(input)]
        if input.options.columns:
            found = [each for each in found if each.has_columns]
        if len(found) > 1:
            kinds = " and ".join(f"{each.holds} (layout={each.name})" for each in found)
            raise InputError(f"{input.tree} has {kinds}. Choose one with the option layout.")
        if found:
            return found[0]
    raise InputError(
        f"{input.tree} has no table of its images for the option columns. Name one with the "
        "option labels."
    )


def _mask_tree(opened: Input, given: PathLike) -> Tree:
    """The folder of masks. If it is inside the input, it is removed from the input's tree."""
    tree = opened.tree
    if folder := _name_in(tree, given, tree.folders):
        rest = {n: file for n, file in tree.files.items() if not n.startswith(f"{folder}/")}
        opened.tree = Tree(tree.root, rest, remote=tree.remote)
        if not (own := tree.under(folder)).images:
            own.take_arrays_as_images()
        return own
    path, root = locate(given), locate(tree.root)
    if path == root or (isinstance(path, Path) and path.resolve() == Path(tree.root).resolve()):
        raise InputError(f"{path} is the input itself. Masks need a folder of their own.")
    return open_input(path, InputOptions(), opened.spool, opened.listing).tree


_PartTrees = dict[str, tuple[Image | Map, Tree]]  # By the part's name.


def _part_tree(opened: Input, given: PathLike) -> tuple[Tree, Tree]:
    """The files of a part, and the input's tree without them."""
    tree = opened.tree
    if folder := _name_in(tree, given, tree.folders):
        inside = [name for name in tree.files if name.startswith(f"{folder}/")]
        if (own := tree.under(folder)).pixel_files:
            return own, tree.divided(inside)[1]
    elif pairing.is_pattern(given) and (inside := pairing.matches(tree, str(given))):
        return tree.divided(inside)
    path, root = locate(given), locate(tree.root)
    if path == root or (isinstance(path, Path) and path.resolve() == Path(tree.root).resolve()):
        raise InputError(
            f"{path} is the input itself. Give a part its own folder, or a pattern such as "
            '"*_right.png".'
        )
    return open_input(path, InputOptions(), opened.spool, opened.listing).tree, tree


def _without_parts(input: Input) -> tuple[Input, _PartTrees]:
    """Takes out of the input the parts that the user named, or else those that folders name."""
    options, parts = input.options, _PartTrees()
    for name, value in options.parts.items():
        own, rest = _part_tree(input, value.data)
        input, parts[name] = replace(input, tree=rest, has_parts=True), (value, own)
    is_chosen = options.parts or options.layout or options.masks or options.labels or input.labels
    if not (is_chosen or input.records or input.tables or export.detect(input)):
        for name, (value, files) in pairing.implied_parts(input.tree).items():
            own, rest = input.tree.divided(files)
            input, parts[name] = replace(input, tree=rest, has_parts=True), (value, own)
    if not (input.records or input.tables) and all(map(masks.is_mask, input.tree.images)):
        input.tree.take_arrays_as_images()
        input = replace(input)  # It forgets what it has found out about the images.
    if parts and not (input.tree.images or input.records or input.tables):
        raise InputError(f"{input.tree} has no image besides those of {', '.join(parts)}.")
    return input, parts


def _split_of_parts(path: Location, parts: _PartTrees) -> str | None:
    """The held-out split that both the input and its parts are named for, as DIV2K_valid_HR is."""
    places = [str(path), *(str(value.data) for value, _ in parts.values())]
    first, *others = (names.split_in(" and ".join(names.parts(place)[-2:])) for place in places)
    is_shared = first and others and all(first == other for other in others)
    return first if is_shared and is_held_out(str(first)) and first != "dev" else None


def _split_of_input(path: Location) -> str | None:
    """The held-out split that the input itself is named for, as data/val and val.zip are."""
    name = archives.stem(path.name)
    is_part = not path.is_dir() or (
        matching.is_image_folder(name) and not names.split_of_folder(name)
    )
    split = names.split_of_folder(name) or (
        names.split_of_folder(path.parent.name) if is_part else None
    )
    # People keep their projects in folders called dev.
    return split if split and is_held_out(split) and split != "dev" else None


def _with_splits(
    input: Input, layout: Layout, entries: Iterable[Entry], default: str | None
) -> Iterator[Entry]:
    """Gives each entry a split. Where train and val are both named, no image may lack one."""
    first: dict[str | None, str] = {}
    seen: set[File] = set()
    for entry in entries:
        first.setdefault(entry.split, entry.name)
        entry.split = entry.split or default
        # An image that two splits share is then stored once. Rows of a table may share one too,
        # such as with other captions, and all of those stay.
        if input.options.split and not layout.has_columns:
            if entry.image in seen:
                continue
            seen.add(entry.image)
        yield entry
    if None not in first or input.options.split:
        return
    if "train" in first and any(split and is_held_out(split) for split in first):
        raise InputError(
            f"In {input.tree}, {first['train']} is in the split train, but {first[None]} is in "
            "none, and could be held out. Move it, or convert each part alone with the options "
            "split and append."
        )
    if default:
        input.listing.notes.append(
            f"The input's name puts it into the split {default}. The option split changes that."
        )


def _check_unused_images(input: Input, layout: Layout, used: set[str]) -> None:
    """Counts the images in folders that the layout did not touch, unless they are masks."""
    if layout.sharded or layout.has_own_names:
        return
    folders = set(map(names.folder_of, used))
    unused = [name for name in input.tree.images if names.folder_of(name) not in folders]
    if unused and used:
        unused = [name for name in unused if not masks.is_mask(name)]
        input.check_covered(
            unused, len(used) + len(input.listing.bad_files), f"the layout {layout.name}"
        )


def _entries(input: Input, path: Location) -> Iterator[Entry]:
    """Reads the input in one layout, and checks that the rest of its files do not contradict it."""
    options, listing = input.options, input.listing
    input, parts = _without_parts(input)
    if options.labels:
        input.labels = dict([_file(input.tree, options.labels)])
    if options.masks:
        input.masks = _mask_tree(input, options.masks)
    layout = LAYOUTS[options.layout] if options.layout else _choose_layout(input)
    if input.labels and not layout.suffixes:
        raise InputError(f"The layout {layout.name} has no use for {next(iter(input.labels))}.")
    if options.columns and not layout.has_columns:
        raise InputError(f"The option columns is for tables, but the layout is {layout.name}.")
    if layout is not parquet.LAYOUT and (forms := parse_roles(options.columns).keys() & BOX_FORMS):
        raise InputError(f"The layout {layout.name} has no use for {forms.pop()} in columns.")
    listing.layout = layout.name
    entries = layout.read(input)
    if input.masks:
        entries = masks.with_masks(entries, input.masks, input.masks.images, listing)
    for name, (value, tree) in parts.items():
        entries = pairing.with_part(list(entries), name, value, tree, listing, options.exif)
    tables = [] if layout.has_columns else csv.unused_tables(input)
    used, assigned = set(), {}
    default_split = _split_of_input(path) or _split_of_parts(path, parts)
    entries = _with_splits(input, layout, entries, default_split)
    if layout.has_columns or layout.sharded:
        entries = with_one_kind_of_label(entries, listing)
    for entry in entries:
        used.add(entry.name)
        if tables:
            assigned[entry.name] = csv.Assigned(
                entry.split or "train", entry.label, entry.boxes is not None
            )
        yield entry
    csv.check_unused(input, tables, assigned)
    _check_unused_images(input, layout, used)
    listing.passed_over += input.tree.unused() + (input.masks.unused() if input.masks else [])
    listing.passed_over += [name for _, tree in parts.values() for name in tree.unused()]


def _checked(options: InputOptions) -> InputOptions:
    if options.layout is not None:
        check_choice("layout", options.layout, LAYOUTS)
    if options.channels is not None:
        check_integer("channels", options.channels, 1, 4)
    if options.dtype is not None:
        check_choice("dtype", options.dtype, ("uint8", "uint16", "float32"))
    if options.split is not None:
        names.check_split(options.split)
    if options.encoding is not None:
        try:
            "a".encode(options.encoding)
        except (LookupError, TypeError):
            raise InputError(
                f'encoding must be one that Python knows, such as "gbk", but is '
                f"{options.encoding!r}."
            ) from None
    check_choice("exif", options.exif, (True, False))
    dtype, split = (
        options.dtype and np.dtype(options.dtype).name,
        options.split and options.split.lower(),
    )
    return replace(options, dtype=dtype, split=split, columns=parse_roles(options.columns))


def read_input(input: Any, options: InputOptions, scratch: Path, verbose: bool = False) -> Listing:
    """Lists a path or an iterable, and reads every header once.

    What can only be read in sequence is copied into `scratch`, which the examples then refer to.
    """
    options = _checked(options)
    listing, spool, tree = Listing(), Spool(scratch), None
    datasets = hugging_face_datasets(input)
    if isinstance(input, str | os.PathLike | RemotePath):
        opened = open_input(path := locate_input(input), options, spool, listing)
        opened.verbose = verbose
        tree, entries = opened.tree, _entries(opened, path)
    elif datasets and not (options.layout or options.masks or options.labels or options.parts):
        from liquid_tf.sources.arrow_rows import read_datasets

        entries = iter(read_datasets(datasets, options, spool, listing, verbose))
    elif options.layout or options.masks or options.labels or options.columns:
        raise InputError(
            "layout, masks, labels and columns are for paths. An iterable gives its own."
        )
    elif options.parts:
        raise InputError(
            "images and maps are for paths. In an iterable's dicts, give each such part as a "
            "liquid_tf.Image or a liquid_tf.Map."
        )
    else:
        entries = read_iterable(input, spool, listing)
    if tree is None:
        entries = with_one_kind_of_label(entries, listing)
    colour_map, given = None, options.color_map
    if given:
        named = isinstance(given, Mapping) or str(given).lower() == "voc"
        colour_map = masks.read_colour_map(
            given if named else _file(tree, str(given))[1], options.encoding
        )
        entries = masks.with_colours(entries, colour_map, options.exif)
        if options.layout == voc.LAYOUT.name:  # So that a class has one number in boxes and masks.
            listing.class_names = colour_map.class_names
    if options.split:
        entries = (replace(entry, split=options.split) for entry in entries)
    if options.most:
        every = list(entries)
        listing.total, count = len(every), min(len(every), options.most)
        entries = (every[i * len(every) // count] for i in range(count))
    folders = (options.masks, *(value.data for value in options.parts.values()))
    remote = bool(tree and tree.remote) or any("://" in str(folder) for folder in folders)
    add_examples(listing, entries, options, remote, verbose)
    if not listing.examples and not listing.bad_files:
        raise InputError(f"{tree or 'The input'} has no examples.")
    if colour_map:
        listing.class_names = listing.class_names or colour_map.class_names
        listing.colour_map_classes = colour_map.class_names
        colours = (f"{colour:06x}" for colour in colour_map.colours.tolist())
        listing.mask_colours = dict(zip(colours, colour_map.ids.tolist(), strict=True))
        listing.mask_dtype = colour_map.ids.dtype.name
    if datasets or (listing.layout and LAYOUTS[listing.layout].has_uneven_features):
        drop_uneven_features(listing)
    if listing.layout:
        listing.notes.insert(0, f"Read as the layout {listing.layout}.")
    return listing
