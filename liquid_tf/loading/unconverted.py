"""A folder of images as an origin: its files are listed at once, and converted when needed."""

import logging
import os
import secrets
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError, data_loss, printable
from liquid_tf.base.native import Fields
from liquid_tf.images import quick
from liquid_tf.images.files import is_drawn_in_alpha, probe
from liquid_tf.images.formats import PACKED
from liquid_tf.images.pixels import MODES, ImageHeader
from liquid_tf.loading.gpus import say_once
from liquid_tf.loading.origins import Blocks, Origin, TemporaryFolder, block_size
from liquid_tf.loading.recipe import Recipe
from liquid_tf.sources.files import LocalFile, head, whole
from liquid_tf.sources.listing import InputOptions, Listing, schema_of
from liquid_tf.sources.read import read_input
from liquid_tf.storage.manifest import MANIFEST, Manifest, Split
from liquid_tf.storage.records import Record, annotation_parts
from liquid_tf.storage.schema import Example, Schema
from liquid_tf.writing.encoding import (
    BINARY_MASK,
    BLANK_MASK,
    CLASS_MASK,
    Encoded,
    decode_image,
    encode_example,
    encode_targets,
    read_content,
    stored_name,
)
from liquid_tf.writing.shards import Placement
from liquid_tf.writing.staging import SHARD_NAME, STAGING_FOLDER

# The channels, the depth and a shared size come from the headers of this many files.
SAMPLED_HEADERS = 256
_SAMPLED_MASKS = 100
_PEEKED_SHARDS = 4
_MOST_LISTED = 10  # Bad files in one message.
_FIX_OR_SKIP = 'Fix or remove it, or pass options=Options(on_error="skip").'

_logger = logging.getLogger("liquid_tf")


def is_unconverted(location: Path) -> bool:
    """Whether it is an input for `convert`. A dataset is not, even if it is half written."""
    if not location.is_dir():
        has_pattern = any(character in location.name for character in "*?[{")
        return location.name != MANIFEST and (location.exists() or has_pattern)
    names = [path.name for path in location.iterdir()]
    if not names or STAGING_FOLDER in names:
        return False
    shards = [location / name for name in names if SHARD_NAME.fullmatch(name)]
    if any(_starts_with_key(shard, b"image/orientation") for shard in shards[:_PEEKED_SHARDS]):
        return False
    # Other tools also write files of that name.
    return MANIFEST not in names or not (
        any(name.endswith(".index") for name in names)
        or _starts_with_key(location / MANIFEST, b'"format_version"')
    )


def _starts_with_key(file: Path, key: bytes) -> bool:
    return key in head(whole(file), 256)


def _has_binary_masks(listing: Listing, manifest: Manifest) -> bool:
    """Goes by a sample, or by more while all masks are blank."""
    examples, kinds = listing.examples, set[str | None]()
    stride = max(len(examples) // _SAMPLED_MASKS, 1)
    for first in range(stride):
        for index in range(first, len(examples), stride):
            height, width, _ = listing.sizes[index].tolist()
            with suppress(InputError):  # It is reported when it is loaded.
                kinds.add(
                    encode_targets(
                        examples[index], (height, width), manifest.schema, exif=True
                    ).mask_kind
                )
            if CLASS_MASK in kinds:
                return False
        if kinds - {BLANK_MASK}:
            break
    return BINARY_MASK in kinds


def _shared_size(examples: Sequence[Example], sizes: np.ndarray) -> list[int] | None:
    """The size of the images whose headers were read, if they have just one."""
    known = np.flatnonzero(sizes[:, 0])
    if len(np.unique(sizes[known, :2], axis=0)) > 1:
        return None
    for number in known[:1].tolist() or range(len(examples)):
        with suppress(InputError):  # Only a thorough look finds a PNG's rotation.
            image = examples[number].image
            return list(probe(image, str(image), thorough=True).size(exif=True))
    return None


def _lies_in(folder: str, example: Example) -> bool:
    """Whether its image is the file of its name there, and that name is stored as it is."""
    image, name = example.image, example.name
    is_there = type(image) is LocalFile and image.name == name and image.folder == folder
    return is_there and name.isprintable()


def _encode(example: Example, data: Any, header: ImageHeader, schema: Schema) -> Encoded:
    """Encodes it in a format that decodes fast: a JPEG as `dct`, and anything else as `packed`."""
    format, payload = quick.encode_file(data, header, schema.channels)
    if not payload or header.dtype != schema.dtype:
        image = decode_image(example, data, schema, exif=True)
        return encode_example(example, image, 0, PACKED, schema, exif=True)
    height, width = header.size(exif=True)
    targets = encode_targets(example, (height, width), schema, exif=True)
    parts = {"name": stored_name(example), "image": payload, **targets.parts}
    label = -1 if example.label is None else example.label
    record = Record(0, height, width, label, example.weight, format, 1, parts)
    return Encoded(record, {format.name: len(data), **targets.input_bytes}, targets.mask_kind)


def _listed(messages: Sequence[str]) -> str:
    more = len(messages) - _MOST_LISTED
    return "\n".join([*messages[:_MOST_LISTED], *([f"And {more} more."] if more > 0 else [])])


def _list_input(location: Path, scratch: Path) -> Listing:
    try:
        listing = read_input(location, InputOptions(sampled_headers=SAMPLED_HEADERS), scratch)
    except InputError as error:
        raise InputError(
            f"{error}\n{location} is not a converted dataset, so it was read as images. Any option "
            "that is named above is one of `liquid-tf convert`."
        ) from None
    if not listing.examples:
        raise InputError(
            _listed([bad.message for bad in listing.bad_files]) + "\nNo image is left."
        )
    for note in listing.notes:
        _logger.log(logging.INFO if note.startswith("Read as") else logging.WARNING, "%s", note)
    return listing


class UnconvertedSplit(Origin):
    """One split of any local input that `convert` reads. Its records are made from the files."""

    def __init__(self, location: Path, split: str | None) -> None:
        # Only an input that cannot be read in place, such as a .tar.gz, makes this folder.
        self._scratch = TemporaryFolder(
            Path(tempfile.gettempdir(), f"liquid_tf-{secrets.token_hex(16)}")
        )
        listing = _list_input(location, self._scratch.path)
        splits = np.array([example.split for example in listing.examples], object)
        no_shards = Split("", 0, [], None, {}, {}, {})
        manifest = Manifest(
            schema_of(listing),
            listing.class_names,
            dict.fromkeys(sorted(set(splits)), no_shards),
            listing.category_ids,
            mask_colours=listing.mask_colours,
        )
        name = manifest.choose_split(split)
        members = np.flatnonzero(splits == name)
        self._examples = [listing.examples[index] for index in members.tolist()]
        self._known_sizes = listing.sizes[members]
        own = replace(no_shards, image_size=_shared_size(self._examples, self._known_sizes))
        is_binary = bool(manifest.schema.mask_dtype) and _has_binary_masks(listing, manifest)
        super().__init__(
            location, replace(manifest, splits={name: own}, binary_masks=is_binary), name
        )
        self.length = len(self._examples)
        self._left_out = [bad.message for bad in listing.bad_files]
        self._checks_pixel_type = not (listing.stated_channels or listing.sizes[:, 0].all())

    def __getstate__(self) -> dict[str, Any]:
        """The temporary folder stays with the process that made it."""
        return {**vars(self), "_scratch": None}

    def check_complete(self, on_error: str) -> None:
        if self._left_out and on_error == "fail":
            raise InputError(
                f"{_listed(self._left_out)}\nBad files: {len(self._left_out)}. Fix or remove them, "
                'or pass options=Options(on_error="skip") to leave them out.'
            )
        self.say_what_is_left_out()

    def say_what_is_left_out(self) -> None:
        if self._left_out:
            say_once(printable(f"liquid_tf leaves out of {self}:\n{_listed(self._left_out)}"))

    def is_same(self, other: Origin) -> bool:
        return other is self or (
            isinstance(other, UnconvertedSplit)
            and super().is_same(other)
            and self.payloads("name", np.arange(self.length))
            == other.payloads("name", np.arange(other.length))
        )

    @cached_property
    def _sizes(self) -> np.ndarray:
        """The height and width of every image. A file that cannot be read counts as one pixel."""
        sizes = np.maximum(self._known_sizes, 1)
        for number in np.flatnonzero(self._known_sizes[:, 0] == 0).tolist():
            with suppress(InputError):
                image = self._examples[number].image
                sizes[number, :2] = probe(image, str(image)).size(exif=True)
        return sizes

    def column(self, field: str) -> np.ndarray:
        if field == "label":
            labels = (-1 if each.label is None else each.label for each in self._examples)
            return np.fromiter(labels, np.int32, self.length)
        if field == "weight":
            return np.fromiter((each.weight for each in self._examples), np.float32, self.length)
        return self._sizes[:, ("height", "width").index(field)].astype(np.uint32)

    def record_sizes(self) -> np.ndarray:
        return np.zeros(self.length, np.int64)

    def payloads(self, part: str, numbers: np.ndarray) -> list[bytes]:
        examples = map(self._examples.__getitem__, numbers.tolist())
        if part == "name":
            return list(map(stored_name, examples))
        return [annotation_parts(example, self.schema)[part] for example in examples]

    def blocks(self) -> Blocks:
        """Those that a conversion would make, so that the order is the same."""
        shards = Placement(self._examples, self._sizes, self.manifest).numbers()
        pixels = int(self._sizes[:, 0] @ self._sizes[:, 1])
        return Blocks(
            block_size(self.length, pixels, self.schema),
            np.cumsum([0, *map(len, shards)]),
            np.concatenate(shards),
            np.zeros(self.length + 1, np.int64),
        )

    def fields(self, recipe: Recipe) -> Fields:
        is_plain = self.schema.dtype == "uint8" and {"image"} == {*recipe.parts} - {"name"}
        return {
            "path": str(self),
            "columns": len(self.schema.parts),
            "unconverted": True,
            "plain_files": self._plain_files(recipe) if is_plain else None,
        }

    def _plain_files(self, recipe: Recipe) -> Fields:
        """The examples whose name is their path, which the engine can try to convert itself."""
        first = self._examples[0].image
        folder = first.folder if isinstance(first, LocalFile) else ""
        names = [
            os.fsencode(each.name) if _lies_in(folder, each) else b"" for each in self._examples
        ]
        height, width = recipe.promised_size or (0, 0)
        return {
            "folder": f"{folder}/",
            "names": b"".join(names),
            "name_ends": np.fromiter(map(len, names), np.int64, self.length).cumsum(),
            "labels": self.column("label"),
            "channels": self.schema.channels,
            "height": height,
            "width": width,
        }

    def record(self, number: int) -> Record:
        return self.convert(number).record

    def without_pixels(self, number: int) -> Record:
        """A record with no image and no mask, for which no file is read."""
        example = self._examples[number]
        parts = {"name": stored_name(example), **annotation_parts(example, self.schema)}
        label = -1 if example.label is None else example.label
        return Record(number, 1, 1, label, example.weight, PACKED, 1, parts)

    def convert(self, number: int, size: tuple[int, ...] | None = None) -> Encoded:
        """Encodes one example, which must have any `size`. A bad file raises DamageError."""
        example, name = self._examples[number], str(self._examples[number].image)
        try:
            data = read_content(example.image)
            header = probe(data, name)
            mismatch = self._mismatch(header, data, name)
            encoded = None if mismatch else _encode(example, data, header, self.schema)
        except InputError as error:
            raise data_loss(f"{str(error).rstrip('.')}. {_FIX_OR_SKIP}") from None
        if encoded and self.manifest.binary_masks and encoded.mask_kind == CLASS_MASK:
            mismatch = f"{example.mask!s} has class ids, but the sampled masks are black and white"
        if mismatch or not encoded:
            raise InputError(
                f"{mismatch}. Run `liquid-tf convert`, which looks at every file and can change "
                "their channels and depth, and load the result."
            )
        if size not in (None, own := (encoded.record.height, encoded.record.width)):
            raise InputError(
                f"{name} has a height and width of {own}, but other images have {size}. Pass "
                "image_size=(height, width) to give them one size, or batch_size=None to get them "
                "one at a time."
            )
        return encoded

    def _mismatch(self, header: ImageHeader, data: Any, name: str) -> str:
        """Says what a file would lose by the channels and the depth that the sample gave."""
        own, channels = header.channels, self.schema.channels
        sampled = f"but the files that were sampled from {self} have"
        if not self._checks_pixel_type:
            return ""
        if header.dtype != self.schema.dtype:
            return f"{name} has samples of {header.dtype}, {sampled} {self.schema.dtype}"
        if channels == 3 and own in (2, 4):  # `convert` also drops alpha beside RGB.
            if is_drawn_in_alpha(data, name):
                raise InputError(f"{name} is drawn in its alpha channel, {sampled} none.")
            say_once(
                f"liquid_tf drops the alpha channel of the few images in {self} that have one."
            )
        elif own != channels and not (channels in MODES and (own == 1 or own < channels == 4)):
            return f"{name} has {own} channels, {sampled} {channels}"
        return ""
