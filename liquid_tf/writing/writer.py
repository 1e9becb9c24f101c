"""`Writer`: stores examples that the user's own code supplies."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError, check_integer
from liquid_tf.base.native import MAX_CHANNELS
from liquid_tf.base.paths import PathLike, locate
from liquid_tf.base.urls import redact
from liquid_tf.images.files import read_mask
from liquid_tf.images.formats import MASK_FORMAT
from liquid_tf.sources import arguments
from liquid_tf.sources.names import check_split
from liquid_tf.storage.index import row_type
from liquid_tf.storage.manifest import Manifest
from liquid_tf.storage.records import decode_mask, read_record
from liquid_tf.storage.schema import (
    Example,
    ImageLike,
    Schema,
    as_arrays,
    fit_schema,
    join_features,
    join_parts,
    target_of,
)
from liquid_tf.writing.encoding import Encoded, mask_kind, read_content
from liquid_tf.writing.engine import Engine, publish
from liquid_tf.writing.mix import MixLike, choose_by_shares, parse_mix
from liquid_tf.writing.shards import Item, ShardResult, ShardWriter, encode_item, shard_pixels
from liquid_tf.writing.staging import Staging

# Without class_names, the classes are named by their numbers. Labels past this are not classes.
_MOST_UNNAMED_CLASSES = 2**20


def _copied(features: Any, name: str) -> dict[str, Any]:
    arrays = as_arrays(features, name)
    parts = {key: value for key, value in features.items() if key not in arrays}
    return {**arrays, **{key: arguments.as_part(value, key, name) for key, value in parts.items()}}


class Writer:
    """Writes a dataset one example at a time, and encodes the images on all cores.

    The dataset appears only when the writer closes without an error:

        with liquid_tf.Writer("data", mix="packed") as writer:
            writer.write(image, label=3)

    Args:
        output: The dataset's folder. It must be new or empty, unless `overwrite` is set.
        mix: The formats to store. Pass "auto", one format, or shares such as
            "source:0.6,packed:0.4".
        channels: The number of channels to convert every image to. By default the first image
            decides.
        class_names: The name of each label, from 0. Labels may then be given by name.
        overwrite: Whether to replace the dataset in `output`, once the new one is complete.
    """

    def __init__(
        self,
        output: PathLike,
        *,
        mix: MixLike = "auto",
        channels: int | None = None,
        class_names: Sequence[str] | None = None,
        overwrite: bool = False,
    ) -> None:
        if channels is not None:
            check_integer("channels", channels, 1, MAX_CHANNELS)
        self._class_names = None if class_names is None else [str(name) for name in class_names]
        if self._class_names and len(set(self._class_names)) < len(self._class_names):
            raise InputError(f"class_names has a name twice: {self._class_names}.")
        self._channels = channels and int(channels)
        self._schema: Schema | None = None
        self._counts = Counter[str]()
        self._highest_label = -1
        self._chooser = partial(choose_by_shares, parse_mix(mix))
        self._shards: dict[str, ShardWriter] = {}  # The open shard of each split.
        self._shard_counts, self._shard_pixels = Counter[str](), Counter[str]()
        self._closed = self._failed = False
        self._narrow_masks = Counter[str]()  # How many of each split must be widened to 16 bits.
        self._process = os.getpid()
        self._staging = Staging(locate(output), overwrite=overwrite)
        try:
            self._staging.begin()
        except BaseException:
            self._staging.end()
            raise
        self._engine = Engine(self._staging.paths)

    def write(
        self,
        image: Any,
        *,
        name: str | None = None,
        label: Any = None,
        mask: Any = None,
        boxes: Mapping[str, Any] | None = None,
        features: Mapping[str, Any] | None = None,
        weight: float = 1.0,
        split: str = "train",
    ) -> None:
        """Adds an example. All examples must have the same features.

            writer.write("photos/1.jpg", label=0, boxes={"boxes": [[5, 5, 40, 30]], "labels": [0]})

        An invalid argument or file header raises at once, and the writer stays usable. Damage
        further into a file is found in the background: a later call then raises an error that
        names the file, and the writer discards its work.

        Args:
            image: A uint8, uint16, float16 or float32 array, an image file's path, or its bytes.
            name: The example's name. The default is the path, or else the example's number.
            label: The class, as an integer or a name. A list of those gives several labels, and
                floats give a real-valued target.
            mask: A class id for each pixel, as an integer array, a path or a file's bytes.
            boxes: {"boxes": [[x0, y0, x1, y1], ...], "labels": [...]}, in pixels. The lists may be
                empty. An optional "iscrowd" has 0 or 1 for each box.
            features: Extra numbers, strings and arrays, by name. The first example fixes their
                types. An array's first dimension may differ between examples. An `Image`, a `Map`
                or `Points` moves with the image under crops and augmentations.
            weight: The example's relative frequency under `dataset(sampling="weighted")`.
            split: The split to add the example to.
        """
        self._check_open()
        check_split(split)
        split, name, weight = split.lower(), arguments.plain(name), arguments.plain(weight)
        if name is None:
            is_path = isinstance(image, str | os.PathLike)
            name = redact(os.fspath(image)) if is_path else str(self._counts[split])
        name = redact(os.fsdecode(name) if isinstance(name, bytes) else str(name))
        if not isinstance(weight, Real) or not 0 <= float(weight) <= 3e38:
            raise InputError(
                f"The weight of {name} must be a finite number from 0, not {weight!r}."
            )
        image, header = arguments.as_image(image, name)
        mask, mask_dtype = (None, None) if mask is None else self._checked_mask(mask, name)
        corners = iscrowd = None
        if boxes is not None:
            corners, iscrowd = arguments.as_boxes(boxes, self._class_names, name)
        target = number = None
        if label is not None:
            target = arguments.as_target(
                label, self._schema, self._class_names, self._highest_label, name
            )
            if target is None:
                number = arguments.as_label(label, self._class_names, name)
        extras = None if features is None else _copied(features, name)
        example = Example(
            name, image, split, number, mask, corners, float(weight), iscrowd, extras, target=target
        )

        old = self._schema
        own = Schema(
            header.channels,
            header.dtype,
            mask_dtype,
            labels=number is not None,
            boxes=boxes is not None,
            iscrowd=iscrowd is not None,
            extra_features=join_features(old.extra_features if old else None, example),
            extra_parts=join_parts(old.extra_parts if old else None, example),
            target=target_of(example),
        )
        known = self._schema or replace(own, channels=self._channels or own.channels)
        highest = self._highest_label_with(example)
        schema = fit_schema(known, own, name, converts_channels=bool(self._channels))
        if (schema.mask_dtype, mask_dtype) == ("uint8", "uint16"):
            schema, self._narrow_masks = replace(schema, mask_dtype="uint16"), self._counts.copy()
        self._schema, self._highest_label = schema, highest
        height, width = image.shape[:2] if isinstance(image, np.ndarray) else header.size(False)
        with self._discarding_on_error():
            self._add(example, height * width, schema)

    def _checked_mask(self, given: Any, name: str) -> tuple[ImageLike, str]:
        """Returns the mask and the type that it needs.

        That depends on its ids, and not on the width of the integers that they come in. Only a
        first mask of uint16 asks for that type whatever its ids.
        """
        mask, dtype = arguments.as_mask(given, name)
        known = self._schema.mask_dtype if self._schema else None
        if dtype == "uint8" or known == "uint16":
            return mask, dtype
        is_array = isinstance(mask, np.ndarray)
        if known is None and (not is_array or np.asarray(given).dtype.name == "uint16"):
            return mask, dtype
        data = read_content(mask)
        ids = read_mask(data, f"The mask of {name}") if isinstance(data, bytes) else data
        if ids.max() > 255:
            return mask, "uint16"
        return ids.astype(np.uint8) if is_array else mask, "uint8"

    def _widen_masks(self, results: list[ShardResult], schema: Schema) -> list[ShardResult]:
        """Rewrites the shards that got 8-bit masks before a later mask needed 16 bits."""

        def widen(result: ShardResult, row: np.void) -> Encoded:
            shard = self._staging.paths.staged(result.name)
            record = read_record(shard, row, schema)
            dtype = "uint8" if record.number < self._narrow_masks[result.split] else "uint16"
            ids = decode_mask(record.parts["mask"], record.height, record.width, dtype, shard)
            ids = ids.astype(np.uint16)
            parts = {**record.parts, "mask": MASK_FORMAT.encode_pixels(ids)}
            return Encoded(replace(record, parts=parts), {}, mask_kind(ids))

        for result in results:
            if result.numbers[0] < self._narrow_masks[result.split]:
                shard = self._engine.begin_shard(result.name, result.split, schema)
                shard.result.input_bytes = result.input_bytes
                for row in np.frombuffer(result.rows, row_type(schema)):
                    self._engine.add(shard, [row], partial(widen, result))
                self._engine.end_shard(shard)
        return list({result.name: result for result in self._engine.results()}.values())

    def _add(self, example: Example, pixels: int, schema: Schema) -> None:
        split, number = example.split, self._counts[example.split]
        if split not in self._shards:
            self._staging.check_ownership()
            name = self._staging.shard_name(split, self._shard_counts[split])
            self._shards[split] = self._engine.begin_shard(name, split, schema)
            self._shard_counts[split] += 1
        encode = partial(encode_item, self._chooser, schema, True)
        self._engine.add(self._shards[split], [Item(example, number, number)], encode)
        self._counts[split] += 1
        self._shard_pixels[split] += pixels
        if self._shard_pixels[split] >= shard_pixels(schema):
            self._engine.end_shard(self._shards.pop(split))
            self._shard_pixels[split] = 0

    def _highest_label_with(self, example: Example) -> int:
        of_boxes = -1 if example.boxes is None else int(example.boxes[:, 4].max(initial=-1))
        highest = max(self._highest_label, of_boxes, -1 if example.label is None else example.label)
        if example.target is not None and example.target.dtype == np.int64:
            highest = int(example.target.max(initial=highest))
        if self._class_names is None and highest >= _MOST_UNNAMED_CLASSES:
            raise InputError(f"{example.name} has the label {highest}. Number classes from 0.")
        return highest

    def close(self) -> None:
        """Finishes and publishes the dataset. Leaving a `with` block calls this.

        writer = liquid_tf.Writer("data")
        writer.write(image)
        writer.close()
        """
        if self._closed and not self._failed:
            return
        self._check_open()
        with self._discarding_on_error():
            if self._schema is None:
                raise InputError("No example was written, and a dataset needs at least one.")
            for shard in self._shards.values():
                self._engine.end_shard(shard)
            numbers = [str(label) for label in range(self._highest_label + 1)]
            base = Manifest(self._schema, self._class_names or numbers, {})
            publish(self._staging, base, self._widen_masks(self._engine.results(), self._schema))
        self._release(failed=False)

    def _check_open(self) -> None:
        if os.getpid() != self._process:
            raise InputError("A Writer works only in the process that made it, and not in a fork.")
        if self._closed:
            state = "failed earlier, and wrote no dataset" if self._failed else "is closed"
            raise InputError(f"This Writer {state}.")

    def _release(self, failed: bool) -> None:
        if not self._closed:
            self._closed, self._failed = True, failed
            try:
                self._engine.close()
            finally:
                self._staging.end()

    @contextmanager
    def _discarding_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._release(failed=True)
            raise

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if os.getpid() != self._process:
            return  # A forked child leaves the block too, but the dataset is its parent's.
        if error_type is None:
            self.close()
        else:
            self._release(failed=True)
