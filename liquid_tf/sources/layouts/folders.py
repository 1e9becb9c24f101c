"""Folders of images: flat, or one for each class. Either may lie in folders of splits."""

from collections.abc import Iterator

from liquid_tf.base.errors import InputError
from liquid_tf.sources import names
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.listing import Entry
from liquid_tf.sources.matching import is_image_folder
from liquid_tf.sources.tree import Tree


def _split_folders(tree: Tree) -> list[str]:
    folders = tree.subfolders("")
    splits = [folder for folder in folders if names.split_of_folder(folder)]
    # One such name among others is a class, as "train" is among vehicles.
    if len(splits) == len(folders):
        return splits
    if len(splits) > 1:
        other = next(folder for folder in folders if folder not in splits)
        raise InputError(
            f"{tree} has folders named as splits ({splits[0]}, {splits[1]}) beside others "
            f"({other}), so they could be splits or classes. Convert one of them at a time, or "
            "move the others out."
        )
    return []


def _class_names(tree: Tree, tops: list[str]) -> list[str]:
    """As Keras numbers them: by sorted name, empty folders too."""
    known: set[str] = set()
    spellings: dict[str, str] = {}
    for top in tops:
        own = set(tree.subfolders(top))
        for name in sorted(own - known):
            other = spellings.get(names.as_read(name))
            if other and names.base(other) not in own:
                raise InputError(
                    f"In {tree}, {top}/{name} and {other} look like one class. Spell them alike."
                )
        known |= own
        spellings |= {names.as_read(name): f"{top}/{name}" for name in own}
    for top in filter(None, tops):
        own = set(tree.subfolders(top))
        if len(own) == 1 < len(known) and is_image_folder(name := own.pop()):
            raise InputError(
                f"{tree}/{top}/{name} is not a class as the other splits have them. Convert the "
                "splits apart, and give this one's classes with the option labels."
            )
    return sorted(known)


def read(input: Input) -> Iterator[Entry]:
    tree, listing = input.tree, input.listing
    splits = {folder: names.split_of_folder(folder) or "" for folder in _split_folders(tree)}
    depth = 1 if splits else 0
    labelled = any(name.count("/") > depth for name in tree.images)
    if labelled:
        listing.class_names = _class_names(tree, list(splits) or [""])
    labels = {name: label for label, name in enumerate(listing.class_names)}
    if len(labels) == 1:
        listing.notes.append(f"There is only one class, {listing.class_names[0]}.")
    if not labels and (tables := tree.ending(".csv", ".tsv")):
        listing.notes.append(f"If {tables[0]} has the labels, name it with the option labels.")
    for name in tree.images:
        file, folders = tree.use(name), name.split("/")[:-1]
        if len(folders) < depth + labelled:
            kind = "split" if len(folders) < depth else "class"
            listing.reject(name, f"{file} is outside the {kind} folders. Move it into one.")
            continue
        label = labels[folders[depth]] if labelled else None
        yield Entry(name, file, splits[folders[0]] if splits else "train", label)


LAYOUT = Layout("folders", "images", lambda input: input.tree.images, read, rank=0)
