"""What YOLO and VOC share: a file of boxes for each image, which may be missing."""

from collections.abc import Callable, Iterator

from liquid_tf.base.errors import InputError
from liquid_tf.sources.entries import Entry
from liquid_tf.sources.files import File
from liquid_tf.sources.listing import BadFile, Listing
from liquid_tf.sources.pairing import Partners
from liquid_tf.sources.tree import Tree, mapped


def read_label_files(
    tree: Tree,
    images: list[tuple[str, str]],
    suffix: str,
    annotate: Callable[[Entry, File | None], None],
    listing: Listing,
) -> Iterator[Entry]:
    """`images` has each one's name and split."""
    partners = Partners(tree, tree.ending(suffix), "label file")
    lacking = [name for name, _ in images if not partners.candidates(name)]
    if lacking and len(lacking) == len(images):
        raise InputError(
            f"No image in {tree} has a {suffix} file of its name, not even {lacking[0]}."
        )
    if lacking:
        listing.notes.append(
            f"{len(lacking)} images have no {suffix} file, and so no boxes, such as {lacking[0]}."
        )

    def pairs() -> Iterator[tuple[Entry, File | None]]:
        for name, split in images:
            entry = Entry(name, tree.use(name), split)
            try:
                found = partners.of(name, entry.image)
            except InputError as error:
                listing.reject(name, error)
            else:
                yield entry, tree.files[found] if found else None

    def read(pair: tuple[Entry, File | None]) -> Entry | BadFile:
        try:
            annotate(*pair)
        except InputError as error:
            return BadFile(pair[0].name, str(error))
        return pair[0]

    for each in mapped(read, pairs(), tree.remote):
        if isinstance(each, BadFile):
            listing.bad_files.append(each)
        else:
            yield each
