"""Images with masks, which hold class ids or colours that a colour map turns into ids."""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from liquid_tf.base.errors import InputError
from liquid_tf.images.files import is_lossy, read_image
from liquid_tf.images.pixels import array_as_file
from liquid_tf.sources import matching, names
from liquid_tf.sources.files import File
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.layouts.split_lists import with_splits
from liquid_tf.sources.listing import Entry, Listing
from liquid_tf.sources.text import parse_json, read_text
from liquid_tf.sources.tree import Tree

_NAMED_MASK = re.compile(r"(?i)(?:[_-]mask|_segmentation|_gt(?:fine|coarse)_\w+)\.\w+$")
_SPLIT_MASKS = re.compile(rf"(?i)({names.SPLIT_PATTERN})[_ -]?(?:annot|labels|masks)")
_VOC_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse "
    "motorbike person pottedplant sheep sofa train tvmonitor"
)
_VOC_BORDER = 255
_GAP = r"""[\s,;:|=()\[\]"']"""
_COLOUR = rf"#[0-9a-fA-F]{{6}}|\d+{_GAP}+\d+{_GAP}+\d+"
_NAME = r"[^\W\d](?:[^,;:|=\t\"]*[^\s,;:|=\"(\['])?"
_NAME_FIRST = re.compile(rf"{_GAP}*(?P<name>{_NAME}){_GAP}+(?P<colour>{_COLOUR}){_GAP}*")
_COLOUR_FIRST = re.compile(rf"{_GAP}*(?P<colour>{_COLOUR}){_GAP}+(?P<name>{_NAME}){_GAP}*")
_LONGEST_LINE = 200
# JPEG changes a sample by less than this, except within so many pixels of an edge.
_JPEG_NOISE, _EDGE = 32, 3


def is_mask(name: str) -> bool:
    return matching.is_target_folder(names.folder_of(name)) or bool(_NAMED_MASK.search(name))


def own_masks(tree: Tree) -> list[str]:
    return list(filter(is_mask, tree.images))


def detect(input: Input) -> list[str]:
    """A folder called "mask" may also be a class, so there must be a second sign."""
    tree, masks = input.tree, own_masks(input.tree)
    folders = set(filter(matching.is_target_folder, map(names.folder_of, masks)))
    if folders and any(map(matching.is_image_folder, tree.folders - folders)):
        return masks
    if any(_SPLIT_MASKS.fullmatch(folder) for folder in tree.subfolders("") if folder in folders):
        return masks
    images = [name for name in tree.images if not is_mask(name)] if masks else []
    partners = matching.Partners(tree, masks, "mask")
    return masks if 2 * sum(bool(partners.candidates(n)) for n in images) > len(images) else []


def read(input: Input) -> Iterable[Entry]:
    tree, listing = input.tree, input.listing
    # A folder that the user's masks have too is a class folder, whatever it is called.
    mirrored = input.masks.folders | {""} if input.masks else set()
    images = matching.voc_images(tree) or [
        name for name in tree.images if names.folder_of(name) in mirrored or not is_mask(name)
    ]
    splits = with_splits(input, images, "segmentation")
    entries = (Entry(name, tree.use(name), split) for name, split in splits)
    return entries if input.masks else with_masks(entries, tree, own_masks(tree), listing)


def with_masks(
    entries: Iterable[Entry], tree: Tree, masks: list[str], listing: Listing
) -> Iterator[Entry]:
    if not masks:
        raise InputError(f"{tree} has no masks. Name their folder with the option masks.")
    partners = matching.Partners(tree, masks, "mask")
    for entry in entries:
        try:
            if (name := partners.of(entry.name, entry.image)) is None:
                raise InputError(f"{entry.image} has no mask of its name in {tree}.")
        except InputError as error:
            listing.reject(entry.name, error)
            continue
        entry.mask = tree.files[name]
        yield entry


@dataclass(frozen=True)
class ColourMap:
    class_names: list[str]
    colours: np.ndarray  # As 0xRRGGBB, sorted.
    ids: np.ndarray  # Of each colour.


@dataclass(frozen=True, slots=True)
class ColourMask:
    """Reads as the mask of class ids."""

    file: File
    map: ColourMap
    exif: bool

    def __str__(self) -> str:
        return str(self.file)

    def open(self, mode: str = "rb") -> BinaryIO:
        return self.file.open()

    def stat(self) -> tuple[int, int]:
        size, stamp = self.file.stat()
        return size, stamp ^ zlib.crc32(self.map.colours.tobytes() + self.map.ids.tobytes())

    def _exact(self, rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's place in the map, and whether the map lacks its colour."""
        colours = rgb[..., 0].astype(np.uint32) << 16 | rgb[..., 1].astype(np.uint32) << 8
        colours |= rgb[..., 2]
        places = np.searchsorted(self.map.colours[:-1], colours)
        return places, self.map.colours[places] != colours

    def _nearest(self, rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `_exact`, for a lossy file. Its edges have any colour, so only patches are unknown."""
        known = (self.map.colours[:, None] >> [16, 8, 0] & 255).astype(np.int32)
        places, least = np.zeros(rgb.shape[:2], int), np.full(rgb.shape[:2], 2**30)
        for place, colour in enumerate(known):
            if np.count_nonzero(np.abs(known - colour).max(axis=1) < _JPEG_NOISE) > 1:
                raise InputError(
                    f"{self} is a JPEG, whose noise hides the difference between "
                    f"{tuple(colour.tolist())} and a similar colour of color_map. Save it as PNG."
                )
            distances = np.square(rgb - colour).sum(axis=2)
            places[distances < least] = place
            least = np.minimum(least, distances)
        far = np.abs(rgb - known[places]).max(axis=2) >= _JPEG_NOISE
        patches = sliding_window_view(np.pad(far, _EDGE), (2 * _EDGE + 1,) * 2)
        far[far] = patches[far].all(axis=(1, 2))
        return places, far

    def read_bytes(self) -> bytes:
        data = self.file.read_bytes()
        rgb = read_image(data, 3, str(self), self.exif, "uint8").upright()
        places, unknown = self._nearest(rgb) if is_lossy(data) else self._exact(rgb)
        if unknown.any():
            y, x = np.unravel_index(unknown.argmax(), unknown.shape)
            raise InputError(
                f"{self} has {unknown.sum()} pixels in colours that color_map lacks, such as "
                f"{tuple(rgb[y, x].tolist())} at x={x}, y={y}."
            )
        return array_as_file(self.map.ids[places][..., None])


def _number(colour: Any, where: str) -> int:
    if isinstance(colour, str) and re.fullmatch(_COLOUR, colour):
        is_hex = colour[0] == "#"
        colour = bytes.fromhex(colour[1:]) if is_hex else map(int, re.findall(r"\d+", colour))
    values = list(colour) if isinstance(colour, Iterable) else [colour]
    if len(values) != 3 or not all(isinstance(v, Integral) and 0 <= int(v) < 256 for v in values):
        raise InputError(f"{where}: a colour is red, green and blue from 0 to 255, not {values}.")
    return int.from_bytes(bytes(map(int, values)), "big")


def _rows(file: File, encoding: str | None) -> Iterator[tuple[str, Any, str]]:
    """Each class's name and colour, with its file and line."""
    text = read_text(file, encoding)
    if text.lstrip().startswith("{"):
        yield from ((name, c, f"{file}, {name}") for name, c in parse_json(text, file).items())
        return
    started = False
    for number, line in enumerate(text.splitlines(), 1):
        words = [word[0] for word in re.findall(r"\b(?:[rgb]|red|green|blue)\b", line.lower())]
        has_numbers = re.search(r"\d" if started else rf"\d{_GAP}+\d", line[:_LONGEST_LINE])
        found = len(line) <= _LONGEST_LINE and _NAME_FIRST.fullmatch(line)
        if found := found or (len(line) <= _LONGEST_LINE and _COLOUR_FIRST.fullmatch(line)):
            started = True
            yield found["name"], found["colour"], f"{file}, line {number}"
        elif sorted(words) == ["b", "g", "r"] and words != ["r", "g", "b"]:
            raise InputError(f"{file}, line {number}: put the columns in the order r, g, b.")
        elif has_numbers and not line.startswith("# "):
            raise InputError(
                f"{file}, line {number}: expected a name and a colour, as in road,128,64,128."
            )


def _map_of(rows: Iterable[tuple[str, Any, str]], given: object) -> ColourMap:
    classes: dict[str, int] = {}
    ids: dict[int, int] = {}
    for name, colour, where in rows:
        own = classes.setdefault(names.tidy(name), len(classes))
        if (other := ids.setdefault(_number(colour, where), own)) != own:
            raise InputError(f"{where}: {name} has the same colour as {list(classes)[other]}.")
    if not 0 < len(classes) <= 2**16:
        raise InputError(f"{given} must give 1 to 65536 classes, as in road,128,64,128.")
    return _sorted_map(list(classes), ids)


def _sorted_map(class_names: list[str], ids: dict[int, int]) -> ColourMap:
    colours, dtype = sorted(ids), np.min_scalar_type(max(ids.values()))
    sorted_ids = np.array([ids[colour] for colour in colours], dtype)
    return ColourMap(class_names, np.array(colours, np.uint32), sorted_ids)


def _voc_map() -> ColourMap:
    """The bits of a class's id go in turn to red, green and blue, from the highest bit down."""
    class_names = _VOC_CLASSES.split()
    ids = {
        sum((id >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8)): id
        for id in (*range(len(class_names)), _VOC_BORDER)
    }
    return _sorted_map(class_names, ids)


def read_colour_map(given: Any, encoding: str | None) -> ColourMap:
    """`given` is "voc", a file, or a mapping from class names to colours."""
    if isinstance(given, str):
        return _voc_map()
    if isinstance(given, Mapping):
        if odd := [name for name in given if not isinstance(name, str)]:
            raise InputError(f"color_map goes from class names to colours, but has {odd[0]!r}.")
        return _map_of(((n, c, f"color_map[{n!r}]") for n, c in given.items()), "color_map")
    return _map_of(_rows(given, encoding), given)


def with_colours(entries: Iterable[Entry], colour_map: ColourMap, exif: bool) -> Iterator[Entry]:
    for entry in entries:
        if entry.mask is None:
            raise InputError(f"color_map is for masks, but {entry.image} has none.")
        entry.mask = ColourMask(entry.mask, colour_map, exif)
        yield entry


LAYOUT = Layout("masks", "masks", detect, read)
