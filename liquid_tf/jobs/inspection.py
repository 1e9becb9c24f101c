"""What `inspect` shows beyond the manifest: how often each class occurs, and some examples."""

import io
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location
from liquid_tf.images.drawing import class_name, contact_sheet, draw, draw_panels, draw_points
from liquid_tf.loading.loader import Loader
from liquid_tf.loading.origins import StoredSplit
from liquid_tf.loading.values import as_column, part_of
from liquid_tf.storage.index import read_column
from liquid_tf.storage.manifest import Manifest
from liquid_tf.storage.parts import MAP

# Counting pixels means decoding, so it is done on a sample of each split.
_MOST_MASKS = 200
_LABELS_AT_ONCE = 4096
_SHEET_PIXELS = 2**26  # Fewer examples are shown if their parts would have more.
_SHEET_EXAMPLES, _SHEET_SIDE = 25, 256

Counts = dict[str, dict[str, Counter[int]]]  # By what is counted, by split, and by class id.


def _counted(ids: np.ndarray) -> Counter[int]:
    counts = np.bincount(ids.ravel())
    return Counter({int(id): int(counts[id]) for id in np.flatnonzero(counts)})


def _load(folder: Location, split: str, **arguments: Any) -> Loader:
    return Loader(str(folder), split=split, seed=0, shard=(0, 1), **arguments)


def _label_ids(folder: Location, manifest: Manifest, split: str) -> Iterator[np.ndarray]:
    labels = read_column(folder, manifest.schema, manifest.splits[split], "label")
    yield labels[labels >= 0]


def _listed_label_ids(folder: Location, manifest: Manifest, split: str) -> Iterator[np.ndarray]:
    stored, schema = StoredSplit(folder, manifest, split), manifest.schema
    for first in range(0, stored.length, _LABELS_AT_ONCE):
        numbers = np.arange(first, min(first + _LABELS_AT_ONCE, stored.length))
        payloads = stored.payloads(part_of("label", schema), numbers)
        yield np.concatenate(as_column("label", payloads, schema).tolist())


def _box_ids(folder: Location, manifest: Manifest, split: str) -> Iterator[np.ndarray]:
    batches = _load(folder, split, features="boxes", image_size=1, batch_size=256, shuffle=False)
    for boxes in tqdm(batches, "counting boxes", leave=False, delay=2, disable=None):
        ids = boxes["labels"]
        yield ids[ids >= 0]


def _mask_ids(folder: Location, manifest: Manifest, split: str) -> Iterator[np.ndarray]:
    masks = _load(folder, split, features="mask", batch_size=None, shuffle=True)
    return itertools.islice(masks, _MOST_MASKS)


def count_classes(folder: Location, manifest: Manifest, splits: list[str]) -> Counts:
    schema = manifest.schema
    return {
        what: {
            split: sum(map(_counted, read(folder, manifest, split)), Counter[int]())
            for split in splits
        }
        for what, present, read in (
            ("examples", schema.labels, _label_ids),
            ("examples", schema.has_several_labels, _listed_label_ids),
            ("boxes", schema.boxes, _box_ids),
            ("pixels", schema.mask_dtype, _mask_ids),
        )
        if present
    }


def _ids(manifest: Manifest, by_split: dict[str, Counter[int]]) -> list[int]:
    """A named class that never occurs is listed too, and so is an id that has no name."""
    return sorted(set(range(len(manifest.class_names))).union(*by_split.values()))


def count_tables(manifest: Manifest, counts: Counts) -> Iterator[str]:
    for what, by_split in counts.items():
        sampled = what == "pixels" and any(
            manifest.splits[split].length > _MOST_MASKS for split in by_split
        )
        ids = _ids(manifest, by_split)
        columns = {"id": ids}
        if (categories := manifest.category_ids) and what != "pixels":
            columns["category"] = [categories[id] for id in ids]
        cells = [[head, *map(str, column)] for head, column in columns.items()]
        cells += [[split, *(str(own[id]) for id in ids)] for split, own in by_split.items()]
        widths = [max(map(len, column)) + 2 for column in cells]
        # The names come last, where no length or script can push the numbers out of line.
        names = ["class", *(class_name(manifest.class_names, id) for id in ids)]
        scope = f", in up to {_MOST_MASKS} masks a split" if sampled else ""
        lines = [f"{what} by class{scope}"]
        for name, *row in zip(names, *cells, strict=True):
            lines.append(f"{''.join(map(str.rjust, row, widths))}  {name}")
        yield "\n".join(lines)


def as_dict(manifest: Manifest, counts: Counts, splits: list[str]) -> dict[str, Any]:
    """For `--json`. docs/storage.md lists the keys."""
    ids = {what: _ids(manifest, by_split) for what, by_split in counts.items()}

    def describe(name: str) -> dict[str, Any]:
        split = manifest.splits[name]
        return {
            "length": split.length,
            "shards": len(split.shards),
            "bytes": split.size,
            "image_size": split.image_size,
            "mix": split.mix,
            "stored_bytes": split.stored_bytes,
            "input_bytes": split.input_bytes,
            "class_counts": {
                what: {id: by_split[name][id] for id in ids[what]}
                for what, by_split in counts.items()
            },
            "masks_counted": min(split.length, _MOST_MASKS) if "pixels" in counts else 0,
        }

    return {
        "schema": manifest.schema.to_json(),
        "class_names": manifest.class_names,
        "category_ids": manifest.category_ids,
        "category_labels": manifest.category_labels,
        "splits": {name: describe(name) for name in splits},
    }


def _label_text(manifest: Manifest, label: np.ndarray) -> str:
    if manifest.schema.target and not manifest.schema.has_several_labels:
        return " ".join(f"{value:g}" for value in np.ravel(label)[:8])
    ids = np.flatnonzero(label) if manifest.schema.has_several_labels else [label]
    return ", ".join(class_name(manifest.class_names, int(id)) for id in ids)


def save_sheet(folder: Location, manifest: Manifest, split: str, file: Location) -> None:
    """Always of the same examples, drawn at random. Other images and maps lie beside the first."""
    format = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}.get(
        PurePath(file.name).suffix.lower()
    )
    if format is None:
        raise InputError(f"The contact sheet's name must end in .png or .jpg, but is {file}.")
    schema = manifest.schema
    features = [part.name for part in schema.typed_parts]
    features += [name for name in ("name", "label") if name in schema.features]
    panels = [part for part in schema.extra_parts if part.is_pixels]
    pixels = _SHEET_SIDE**2 * (1 + sum(part.scale**2 for part in panels))
    batches = _load(
        folder,
        split,
        features=features,
        batch_size=int(np.clip(_SHEET_PIXELS // pixels, 1, _SHEET_EXAMPLES)),
        image_size=_SHEET_SIDE,
        crop="letterbox",
        shuffle=True,
    )
    batch = dict(zip(features, next(iter(batches)), strict=True))
    names = manifest.class_names
    drawings = draw(
        batch["image"],
        batch.get("mask"),
        batch.get("boxes"),
        class_names=names,
        binary_masks=manifest.binary_masks,
    )
    for part in schema.extra_parts:
        if not part.is_pixels:
            draw_points(drawings, batch[part.name])
    beside = (
        draw_panels(batch[part.name], part.scale, float(part.fill) if part.kind == MAP else None)
        for part in panels
    )
    drawings = np.concatenate([drawings, *beside], axis=2)
    captions = [" ".join(name.decode().split()) for name in batch["name"]]
    for number, label in enumerate(batch.get("label", ())):
        captions[number] += f"\n{_label_text(manifest, label)}"
    if panels:
        order = ", ".join(["image", *(part.name for part in panels)])
        captions = [f"{caption}\n{order}" for caption in captions]
    columns = math.ceil(math.sqrt(len(drawings) / (1 + len(panels))))
    content = io.BytesIO()
    Image.fromarray(contact_sheet(drawings, captions, columns)).save(content, format)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.getvalue())
