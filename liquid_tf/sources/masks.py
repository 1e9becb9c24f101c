"""Images and masks, in folders that the user names, or named as CamVid, Cityscapes and VOC do."""

import re
from collections.abc import Iterable, Iterator

from liquid_tf.base.errors import InputError
from liquid_tf.sources import names, pairing
from liquid_tf.sources.entries import Entry
from liquid_tf.sources.listing import Listing
from liquid_tf.sources.tree import Tree

_NAMED_MASK = re.compile(r"(?i)(?:[_-]mask|_segmentation|_gt(?:fine|coarse)_\w+)\.\w+$")
_SPLIT_MASKS = re.compile(rf"(?i)({names.SPLIT_PATTERN})[_ -]?(?:annot|labels|masks)")


def _is_mask(name: str) -> bool:
    return pairing.is_target_folder(names.folder_of(name)) or bool(_NAMED_MASK.search(name))


def own_masks(tree: Tree) -> list[str]:
    return list(filter(_is_mask, tree.images))


def has_masks(tree: Tree) -> bool:
    """A folder called "mask" may as well be a class, so there must be a second sign."""
    masks = own_masks(tree)
    folders = set(filter(pairing.is_target_folder, map(names.folder_of, masks)))
    if folders and any(map(pairing.is_image_folder, tree.folders - folders)):
        return True
    if any(_SPLIT_MASKS.fullmatch(folder) for folder in tree.subfolders("") if folder in folders):
        return True
    images = [name for name in tree.images if not _is_mask(name)] if masks else []
    partners = pairing.Partners(tree, masks, "mask")
    return 2 * sum(bool(partners.candidates(name)) for name in images) > len(images)


def read_images(tree: Tree, masks: Tree, listing: Listing) -> Iterator[Entry]:
    """The pictures that are not masks. A folder that `masks` has too is one of classes."""
    mirrored = set() if masks is tree else masks.folders | {""}
    images = pairing.voc_images(tree) or [
        name for name in tree.images if names.folder_of(name) in mirrored or not _is_mask(name)
    ]
    for name, split in pairing.with_splits(tree, images, "segmentation", listing):
        yield Entry(name, tree.use(name), split)


def with_masks(
    entries: Iterable[Entry], tree: Tree, masks: list[str], listing: Listing
) -> Iterator[Entry]:
    if not masks:
        raise InputError(f"{tree} has no masks. Name their folder with the option masks.")
    partners, lossy = pairing.Partners(tree, masks, "mask"), 0
    for entry in entries:
        try:
            name = partners.of(entry.name, entry.image)
        except InputError as error:
            listing.reject(entry.name, error)
            continue
        if name is None:
            listing.reject(entry.name, f"{entry.image} has no mask of its name in {tree}.")
            continue
        entry.mask = tree.files[name]
        lossy += names.suffix(name) in (".jpg", ".jpeg")
        yield entry
    if lossy:
        listing.notes.append(f"{lossy} masks are named as JPEG, which blurs class ids at edges.")
