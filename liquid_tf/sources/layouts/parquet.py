"""Parquet and Arrow files with a column of images, as Hugging Face's datasets have them."""

from contextlib import closing, suppress
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

from tqdm import tqdm

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import locate
from liquid_tf.sources import archives, names
from liquid_tf.sources.files import File
from liquid_tf.sources.layouts import hub
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.layouts.split_lists import split_finder
from liquid_tf.sources.listing import Entry
from liquid_tf.sources.tree import folder_tree

_NAME = "parquet"
_SUFFIXES = (".parquet", ".parq", ".pq", ".arrow", ".arrows", ".feather")


def _has_images(input: Input, name: str) -> bool:
    """Whether a table holds image files. One that annotates the loose images is refused."""
    from liquid_tf.sources.arrow_files import ArrowReader
    from liquid_tf.sources.arrow_roles import annotated_paths, embedded_images, features_in

    file, batch = input.tree.files[name], None
    with closing(ArrowReader(input.spool)) as reader, suppress(InputError):
        batch = next(reader.batches(file), None)
    if batch is None:
        return False
    if embedded_images(batch, features_in(batch.schema, file)):
        return True
    for column, paths in annotated_paths(batch, bool(names.split_of_file(name))):
        if all(input.is_sidecar(f"{path}.txt") for path in paths):
            raise InputError(
                f"{file} gives labels, boxes or splits to the images beside it. To follow it, pass "
                f'layout="parquet" and columns="image={column}". To do without it, name another '
                'layout, such as layout="folders".'
            )
    return False


def find_tables(input: Input) -> list[str]:
    """The tree's Parquet and Arrow files, unless its images are loose or in archives instead."""
    tree, options = input.tree, input.options
    packed = [name for name in tree.others if archives.has_archive_name(name) or ".tfrec" in name]
    # img2dataset writes a table beside each shard.
    beside = {name.rpartition(".")[0] for name in packed}
    tables = [name for name in tree.ending(*_SUFFIXES) if name.rpartition(".")[0] not in beside]
    if not tables or options.layout or options.labels:
        return tables if options.layout == _NAME else []
    if not tree.images and not packed:
        return tables
    if described := [name for name in tables if names.base(name) == hub.IMAGE_FOLDER_TABLE]:
        return described if tree.images else []
    largest = max(tables, key=lambda name: tree.files[name].stat()[0])
    if not find_spec("pyarrow") or not _has_images(input, largest):
        return []
    if sum(tree.files[n].stat()[0] for n in packed) > sum(tree.files[n].stat()[0] for n in tables):
        raise InputError(
            f"{tree} has images in {largest}, but more of its data is in {packed[0]}. Give that as "
            'the input, or pass layout="parquet".'
        )
    return tables


def _surroundings(input: Input) -> Input:
    """Where rows may find their images. For single tables, that is the folder that has them."""
    root = locate(input.tree.root)
    if input.tree.images or input.archives or root.is_dir():
        return input
    return Input(folder_tree(root.parent), input.options, input.listing, input.spool)


def read(input: Input) -> list[Entry]:
    tree, listing = input.tree, input.listing
    if not input.tables:
        raise InputError(f"{tree} has no Parquet or Arrow file.")
    if not find_spec("pyarrow"):
        raise InputError(
            f"Reading {tree.files[input.tables[0]]} needs pyarrow: pip install 'liquid_tf[parquet]'"
        )
    from liquid_tf.sources.arrow_files import ArrowReader, DamagedTableError
    from liquid_tf.sources.arrow_roles import features_in
    from liquid_tf.sources.arrow_rows import Rows, Table, with_constants

    card, around = hub.Card(input), cache(lambda: _surroundings(input))
    loose: dict[File, str] = {}  # The files that rows name, and their names in the tree.

    def find(folder: str, split: str | None, path: str) -> File:
        """A path in a stranger's table must not lead out of the input."""
        try:
            name = around().finder.find(path, folder, split)
        except InputError as error:
            raise InputError(
                f"{error} The table has only this path, and not the file. Put it beside its "
                "images, or give convert the datasets.Dataset itself."
            ) from None
        loose[around().tree.use(name)] = name
        return around().tree.files[name]

    def features_of(file: File, schema: Any) -> Any:
        return features_in(schema, file) | card.features

    rows = Rows(input.options, input.spool, listing)
    tables = hub.choose_tables(input, card).items()
    with closing(ArrowReader(input.spool)) as reader:
        for name, split in tqdm(tables, "reading tables", delay=1, disable=not input.verbose):
            file = tree.use(name)
            find_beside = partial(find, names.folder_of(name), split)
            table = Table(f"{name}/", str(file), split, find_beside, partial(features_of, file))
            try:
                rows.add(table, with_constants(reader.batches(file), hub.partition_values(name)))
            except DamagedTableError as error:
                listing.reject(name, error)
    entries = rows.finish()
    if loose:
        _add_from_folders(around(), entries, loose)
    used = set(loose.values())
    if unused := [name for name in tree.images if name not in used]:
        input.check_covered(unused, len(entries) + len(listing.bad_files), "the layout parquet")
    return entries


def _add_from_folders(input: Input, entries: list[Entry], loose: dict[File, str]) -> None:
    """The folders of loose images give the splits and the labels that the tables do not."""
    split_of = split_finder(input)
    has_targets = any(e.label is not None or e.boxes or e.mask for e in entries)
    for entry in entries:
        if name := loose.get(entry.image):
            entry.name, entry.split = name, entry.split or split_of(name)
            if not has_targets and input.has_class_folders:
                entry.label = input.folder_splits.class_folder(name)


LAYOUT = Layout(
    _NAME,
    "Parquet or Arrow files",
    lambda input: input.tables,
    read,
    has_columns=True,
    has_uneven_features=True,
    sharded=True,
    rank=4,
)
