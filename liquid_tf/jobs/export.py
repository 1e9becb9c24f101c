"""`export`: writes a dataset as ordinary files and annotations, which `convert` reads back."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import msgspec
import numpy as np
import tifffile

from liquid_tf.base.errors import InputError, data_loss, printable
from liquid_tf.base.paths import Location, PathLike, locate
from liquid_tf.base.remote import CONNECTIONS
from liquid_tf.base.threads import cores, in_order
from liquid_tf.images.fast_decode import PNG
from liquid_tf.images.files import probe, read_image
from liquid_tf.images.formats import Encodings
from liquid_tf.images.pixels import is_float
from liquid_tf.loading.origins import StoredSplit
from liquid_tf.loading.values import decode_feature
from liquid_tf.sources import matching, names
from liquid_tf.sources.export_files import (
    DESCRIPTION,
    IMAGE,
    LABEL,
    MASK,
    NAME,
    OWN_COLUMNS,
    SPLIT,
    TABLE,
    WEIGHT,
    Description,
    FeatureColumn,
    points_column,
    to_cell,
)
from liquid_tf.sources.listing import KEYPOINTS
from liquid_tf.storage.manifest import Manifest, read_manifest
from liquid_tf.storage.parts import IMAGE as IMAGE_PART
from liquid_tf.storage.parts import Part
from liquid_tf.storage.records import reopen_pixels, reopened
from liquid_tf.writing.engine import progress_bar
from liquid_tf.writing.files import Draft, names_in, write_file
from liquid_tf.writing.staging import check_apart

_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif")
_MOST_FOLDERS, _MOST_NAME_BYTES = 8, 200
_MOST_VALUES_IN_A_CELL = 1000  # A spreadsheet's cell holds 32,767 characters.
_PNG_LEVEL = 3  # The usual 6 takes far longer, for a few percent.


def _plain_name(text: str) -> str:
    """One part of a path that every system accepts, and that is no hidden file or option."""
    name = re.sub(r"[^\w .,()+=@&'-]|\A[-+=@. ]", "_", text[:_MOST_NAME_BYTES])
    name = re.sub(r"[. ]\Z", "_", name.encode()[:_MOST_NAME_BYTES].decode(errors="ignore"))
    return f"_{name}" if not name or names.is_litter(name) else name


def _folder_name(text: str) -> str:
    """It never ends as one of our files does, so no file can be in a folder's way."""
    name = _plain_name(text)
    return name.replace(".", "_") if names.suffix(name) in _SUFFIXES else name


class _Unique:
    """Numbers the names that were given before, in any letter case."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def __call__(self, name: str) -> str:
        key, own = names.as_read(name), name
        while names.as_read(own) in self._uses:
            self._uses[key] += 1
            own = f"{name}-{self._uses[key]}"
        self._uses[names.as_read(own)] = 1
        return own


def _folders_of(texts: Iterable[str]) -> dict[str, str]:
    unique = _Unique()
    return {text: unique(_folder_name(text)) for text in texts}


def _as_file(pixels: np.ndarray) -> tuple[bytes, str]:
    """A lossless file, and its suffix."""
    pixels = np.ascontiguousarray(pixels)
    if pixels.shape[2] <= 4 and not is_float(pixels.dtype):
        return bytes(imagecodecs.png_encode(pixels, level=_PNG_LEVEL)), ".png"
    file = io.BytesIO()
    samples, layout = (pixels[..., 0], None) if pixels.shape[2] == 1 else (pixels, "contig")
    tifffile.imwrite(
        file, samples, photometric="minisblack", planarconfig=layout, compression="zlib"
    )
    return file.getvalue(), ".tif"


def _image_file(image: Encodings, part: Part) -> tuple[bytes, str]:
    """The stored JPEG or PNG, unless it reads otherwise, as with a rotation that was ignored."""
    pixels, data = image.decoded.upright(), image.original
    with suppress(InputError):
        if isinstance(data, bytes) and probe(data, "").dtype == part.dtype:
            read = read_image(data, part.channels, "").upright()
            if np.array_equal(read, pixels):
                return data, ".png" if data.startswith(PNG) else ".jpg"
    return _as_file(pixels)


@dataclass
class _Example:
    """An example whose images are files' bytes."""

    size: tuple[int, int]
    label: int
    weight: float
    image: bytes
    suffix: str
    mask: bytes | None
    part_files: dict[str, tuple[bytes, str]]  # Its other images and its maps, with their suffixes.
    values: dict[str, Any]  # Its name, boxes, iscrowd, points, any target, and extra features.


def _read_example(split: StoredSplit, number: int) -> _Example:
    record, schema = split.record(number), split.schema
    size, pixels = (
        (record.height, record.width),
        [p.name for p in schema.typed_parts if p.is_pixels],
    )
    decoded = (name for name in schema.features if name not in pixels)
    values = {name: decode_feature(name, record, schema) for name in decoded}
    labels = (
        values["label"].tolist()
        if schema.has_several_labels
        else [max(record.label, 0)] * schema.labels
    )
    if odd := [label for label in labels if not 0 <= label < len(split.manifest.class_names)]:
        raise data_loss(f"{split} has the label {odd[0]}, but no such class.")
    image, suffix = _image_file(reopened(record, schema), schema.typed_parts[0])
    files = {}
    for part in schema.typed_parts[1 : len(pixels)]:
        own = reopen_pixels(part, record.parts[part.column], *size, values["name"])
        is_image = part.kind == IMAGE_PART
        files[part.name] = _image_file(own, part) if is_image else _as_file(own.decoded.upright())
    mask = files.pop("mask", (None, ""))[0]
    return _Example(size, record.label, record.weight, image, suffix, mask, files, values)


class _Table:
    """A CSV file that appears only when its draft is committed."""

    def __init__(self, target: Location, headings: list[str]) -> None:
        self.draft, self._headings = Draft(target), headings
        self.add({heading: to_cell(heading) for heading in headings})

    def add(self, row: dict[str, str]) -> None:
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(row[key] for key in self._headings)
        self.draft.write([line.getvalue().encode()])


class _CocoFile:
    """Collects the boxes of one split."""

    def __init__(self, description: Description) -> None:
        self._class_names, self._category_ids = description.class_names, description.coco_ids
        self._points = {key: part for key, part in description.parts.items() if part.per_box}
        self._images: list[dict[str, Any]] = []
        self._boxes: list[dict[str, Any]] = []
        self._image_ids: set[int] = set()
        self._next_id = 0

    def _image_id(self, example: _Example) -> int:
        """The one that it had in its own COCO file, if no other image has taken that."""
        id = example.values.get("image_id")
        id = int(id) if isinstance(id, np.integer) and id not in self._image_ids else self._next_id
        self._image_ids.add(id)
        self._next_id = max(self._next_id, id + 1)
        return id

    def add(self, path: str, example: _Example) -> None:
        id, (height, width) = self._image_id(example), example.size
        self._images.append({"id": id, "file_name": path, "height": height, "width": width})
        corners, labels = (example.values["boxes"][key].tolist() for key in ("boxes", "labels"))
        crowds = example.values.get("iscrowd", np.zeros(len(labels)))
        points = {key: example.values[part.name] for key, part in self._points.items()}
        counts = {len(each) for each in (labels, crowds, *points.values())}
        if len(counts) > 1 or not all(0 <= n < len(self._class_names) for n in labels):
            raise data_loss(f"The boxes of {path} are malformed, though their checksum holds.")
        for number, ((x0, y0, x1, y1), label) in enumerate(zip(corners, labels, strict=True)):
            box = {"id": len(self._boxes) + 1, "image_id": id, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            box |= {"category_id": self._category_ids[label], "area": (x1 - x0) * (y1 - y0)}
            for key, own in points.items():  # JSON has no NaN, which only hidden points may be.
                box[key] = np.nan_to_num(own[number]).ravel().tolist()
            if KEYPOINTS in points:
                box["num_keypoints"] = int(np.count_nonzero(points[KEYPOINTS][number, :, 2]))
            self._boxes.append(box | {"iscrowd": int(crowds[number])})

    def content(self) -> bytes:
        classes = zip(self._category_ids, self._class_names, strict=True)
        categories = [{"id": id, "name": name} for id, name in classes]
        content = {"categories": categories, "images": self._images, "annotations": self._boxes}
        return json.dumps(content).encode()


def _describe(manifest: Manifest, box_files: dict[str, str]) -> Description:
    """`box_files` has a path for each split that is exported."""
    schema, features = manifest.schema, {}
    taken = {*OWN_COLUMNS, *schema.features}
    for feature in schema.extra_features:
        heading = feature.name
        while feature.name in OWN_COLUMNS and heading in taken:
            heading += "_"
        features[heading] = FeatureColumn(feature.name, feature.dtype, list(feature.shape))
    parts: dict[str, Part] = {}
    for part in schema.extra_parts:
        if part.per_box:
            heading = part.name if part.name == KEYPOINTS else f"{KEYPOINTS}/{part.name}"
        else:
            heading = f"{part.name}_file_name" if part.is_pixels else part.name
        while heading.lower() in OWN_COLUMNS or heading in features or heading in parts:
            heading += "_"
        parts[heading] = part
    real = None if schema.has_several_labels else schema.target
    return Description(
        channels=schema.channels,
        splits=list(box_files),
        class_names=manifest.class_names,
        category_ids=manifest.category_ids,
        box_files=list(box_files.values()) if schema.boxes else [],
        iscrowd=schema.iscrowd,
        features=features,
        parts=parts,
        several_labels=schema.has_several_labels,
        target=FeatureColumn(LABEL, real.dtype, list(real.shape)) if real else None,
    )


class _Export:
    """Chooses every path in the output. Stored text becomes a part of one only in a plain form."""

    def __init__(self, manifest: Manifest, splits: list[StoredSplit], output: Location) -> None:
        self._schema, self._splits, self._output = manifest.schema, splits, output
        self._split_folders = _folders_of(split.name for split in splits)
        self._box_files = {
            split: f"annotations/instances_{folder}.json"
            for split, folder in self._split_folders.items()
        }
        self._description = _describe(manifest, self._box_files)
        self._labels = self._description.label_texts
        self._class_folders = _folders_of(self._labels if self._schema.labels else ())
        self._parts = {k: part for k, part in self._description.parts.items() if not part.per_box}
        self._values = self._description.features | {
            heading: points_column(part)
            for heading, part in self._parts.items()
            if not part.is_pixels
        }
        if self._description.target:
            self._values[LABEL] = self._description.target
        self._feature_folders = _folders_of(self._values)
        self._part_folders = _folders_of(part.name for part in self._parts.values())
        self._unique = _Unique()

    def _stem(self, split: str, example: _Example) -> str:
        """The path below images/ and masks/, without a suffix. It keeps what it can of the name."""
        *folders, base = names.parts(example.values["name"]) or [""]
        kept: list[str] = []
        for folder in folders:
            is_replaced = folder in self._class_folders or names.split_of_folder(folder)
            kept = [] if is_replaced or matching.is_image_folder(folder) else [*kept, folder]
        parts = [self._split_folders[split]]
        if example.label >= 0:
            parts.append(self._class_folders[self._labels[example.label]])
        parts += map(_folder_name, kept[-_MOST_FOLDERS:])
        return self._unique("/".join([*parts, _plain_name(names.without(base))]))

    def _entry(
        self, split: str, number: int, example: _Example
    ) -> tuple[dict[str, str], dict[str, bytes]]:
        """Returns the example's row in the table, and its files by their paths."""
        stem, name = self._stem(split, example), example.values["name"]
        is_long = example.suffix == ".jpg" and names.suffix(name) == ".jpeg"
        path = f"images/{stem}{name[-5:] if is_long else example.suffix}"
        row = {IMAGE: path, NAME: to_cell(name), SPLIT: to_cell(split)}
        row[WEIGHT] = str(np.float32(example.weight))
        row[LABEL] = to_cell(self._labels[example.label]) if example.label >= 0 else "-1"
        files = {path: example.image}
        if example.mask is not None:
            row[MASK] = f"masks/{stem}.png"
            files[row[MASK]] = example.mask
        if self._schema.has_several_labels:
            texts = [self._labels[label] for label in example.values["label"]]
            row[LABEL] = to_cell(json.dumps(texts, ensure_ascii=False))
        for heading, part in self._parts.items():
            if part.is_pixels:
                data, suffix = example.part_files[part.name]
                row[heading] = f"parts/{self._part_folders[part.name]}/{stem}{suffix}"
                files[row[heading]] = data
        for heading, feature in self._values.items():
            value, is_string = example.values[feature.name], feature.dtype == "string"
            if not feature.shape:
                row[heading] = to_cell(value) if is_string else str(value)
            elif is_string or value.size <= _MOST_VALUES_IN_A_CELL:
                row[heading] = to_cell(json.dumps(value.tolist(), ensure_ascii=False))
            else:
                folder = f"features/{self._feature_folders[heading]}/{self._split_folders[split]}"
                row[heading] = f"{folder}/{number}.npy"
                np.save(file := io.BytesIO(), value)
                files[row[heading]] = file.getvalue()
        return row, files

    def _write_files(self, files: dict[str, bytes]) -> None:
        for path, data in files.items():
            target = self._output / path
            target.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(target, Path):
                with target.open("xb") as file:  # It neither replaces a file nor follows a link.
                    file.write(data)
            else:
                target.write_bytes(data)

    def _headings(self) -> list[str]:
        has = dict.fromkeys(OWN_COLUMNS, True)
        has[LABEL], has[MASK] = "label" in self._schema.features, bool(self._schema.mask_dtype)
        has[WEIGHT] = any((split.column("weight") != 1).any() for split in self._splits)
        return [*filter(has.get, has), *self._parts, *self._description.features]

    def _files_of(
        self, split: StoredSplit, examples: Iterable[_Example], table: _Table
    ) -> Iterator[dict[str, bytes]]:
        """Yields each example's files, and adds its row to the table."""
        coco = _CocoFile(self._description)
        for number, example in enumerate(examples):
            row, files = self._entry(split.name, number, example)
            table.add(row)
            if self._schema.boxes:
                coco.add(row[IMAGE], example)
            yield files
        if self._schema.boxes:
            self._write_files({self._box_files[split.name]: coco.content()})

    def write(self, pool: Executor, ahead: int) -> None:
        headings, count = self._headings(), sum(split.length for split in self._splits)
        self._output.mkdir(parents=True, exist_ok=True)
        description = json.dumps(msgspec.to_builtins(self._description), indent=1)
        write_file(self._output / DESCRIPTION, f"{description}\n".encode())
        table = _Table(self._output / TABLE, headings)
        try:
            with progress_bar("exporting", count, verbose=True, delay=1) as bar:
                for split in self._splits:
                    read = partial(_read_example, split)
                    examples = in_order(pool, read, range(split.length), ahead)
                    files = self._files_of(split, examples, table)
                    for _ in in_order(pool, self._write_files, files, ahead):
                        bar.update()
            table.draft.commit()
        finally:
            table.draft.discard()


def export(dataset: PathLike, output: PathLike, split: str | None = None) -> None:
    """Writes every split, or the one that is named, into a new or empty folder."""
    folder, target = locate(dataset), locate(output)
    check_apart(target, [folder])
    manifest = read_manifest(folder)
    chosen = manifest.splits if split is None else [manifest.choose_split(split)]
    splits = [StoredSplit(folder, manifest, name) for name in chosen]
    if target.is_file():
        raise InputError(f"{target} is a file. The output must be a folder.")
    if present := names_in(target):
        is_unfinished = DESCRIPTION in present and TABLE not in present
        cause = "holds an unfinished export. Delete it, or" if is_unfinished else "is not empty, so"
        raise InputError(f"{target} {cause} choose another folder.")
    is_local = isinstance(folder, Path) and isinstance(target, Path)
    threads = cores() + 1 if is_local else max(CONNECTIONS, cores())
    pool = ThreadPoolExecutor(threads)
    try:
        _Export(manifest, splits, target).write(pool, 2 * threads)
    finally:
        pool.shutdown(cancel_futures=True)
    counts = ", ".join(f"{split.name} {split.length}" for split in splits)
    print(printable(f"Wrote {target} ({counts}). {TABLE} has a row for each image."))
