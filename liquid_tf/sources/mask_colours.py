"""Makes sure that one id means one colour in all masks, within an input and across datasets."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.images.files import mask_colours, naming, pillow_image, probe_mask
from liquid_tf.sources.tree import mapped

# The id of each colour, which is written as in "ff8000". It is empty where ids are grey levels.
Colours = dict[str, int]


def _has_palette(palette: bytes) -> bool:
    """Without one, a header has the name of Pillow's mode in its place."""
    return len(palette) > 4


def shared_palette(mask: Any) -> Colours:
    """The colours of masks that all have this one's palette, without the entries that pad it."""
    try:
        data, name = mask.read_bytes(), str(mask)
        if not _has_palette(probe_mask(data, name).palette):
            return {}
        with naming(name):
            entries = np.reshape(pillow_image(io.BytesIO(data)).getpalette() or (), (-1, 3))
    except InputError:  # It is reported with the other invalid files, when it is stored.
        return {}
    while len(entries) > 1 and not entries[-1].any():
        entries = entries[:-1]
    colours: Colours = {}
    for id, colour in enumerate(entries.tolist()):
        if id == 0 or colour != [id] * 3:  # Pillow used to pad with the id's grey level.
            colours.setdefault(bytes(colour).hex(), id)
    return colours


def used_colours(masks: Sequence[Any], remote: bool) -> Colours:
    """Where masks have different palettes, each colour must still have one id in all of them."""

    def read(mask: Any) -> tuple[str, bytes, dict[int, tuple[int, ...]]]:
        try:
            data, name = mask.read_bytes(), str(mask)
            return name, probe_mask(data, name).palette, mask_colours(data, name)
        except InputError:  # It is reported with the other invalid files, when it is stored.
            return "", b"", {}

    first: dict[object, tuple[str, bytes, int, tuple[int, ...]]] = {}  # By colour, and by id.
    for name, palette, colours in mapped(read, masks, remote):
        for id, colour in colours.items():
            # A grey level is an id, whichever colour a palette shows that id in.
            for key in (colour, id) if _has_palette(palette) else (colour,):
                other, other_palette, *known = first.setdefault(key, (name, palette, id, colour))
                if known != [id, colour] and other_palette != palette:
                    raise InputError(
                        f"{name} has the id {id} in the colour {colour}, but {other} has the id "
                        f"{known[0]} in {known[1]}. Say which colour is which class with the "
                        "option color_map."
                    )
    return {bytes(colour).hex(): id for key, (_, _, id, colour) in first.items() if key == id}


def contradiction(old: Colours, new: Colours, old_owner: object, new_owner: object) -> str | None:
    """A sentence on a colour that has two ids, or an id that has two colours, if there is one."""
    by_id = {id: colour for colour, id in old.items()}
    for colour, id in new.items():
        known = colour if colour in old else by_id.get(id)
        if known and (known, old[known]) != (colour, id):
            own, other = (tuple(bytes.fromhex(each)) for each in (colour, known))
            return (
                f"The masks of {new_owner} have the id {id} in the colour {own}, but those of "
                f"{old_owner} have the id {old[known]} in {other}."
            )
    return None
