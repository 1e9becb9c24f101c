"""`Writer`: stores examples that the user's own code supplies."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from typing import Any

from liquid_tf.base.errors import InputError, check_integer
from liquid_tf.base.native import MAX_CHANNELS
from liquid_tf.base.paths import PathLike, locate
from liquid_tf.sources import arguments
from liquid_tf.sources.names import check_split
from liquid_tf.storage.schema import Example, Schema, as_arrays, join_features
from liquid_tf.writing.builder import Builder
from liquid_tf.writing.mix import MixLike

# Without class_names, the classes are named by their numbers. Labels past this are not classes.
_MOST_UNNAMED_CLASSES = 2**20


class Writer:
    """Writes a dataset, an example at a time, encoding on all cores.

    The dataset appears only when the writer closes without an error:

        with liquid_tf.Writer("data", mix="packed") as writer:
            writer.write(image, label=3)

    Args:
        output: A folder that is new or empty, unless `overwrite` is set.
        mix: "auto", one format, or shares such as "source:0.6,packed:0.4".
        channels: Converts every image to this many. By default the first image decides.
        class_names: The name of each label, from 0. Labels may then be given by name.
        overwrite: Replaces the dataset in `output`, once the new one is whole.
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
        self._failed = False
        self._builder: Builder | None = Builder(locate(output), mix, overwrite)

    def write(
        self,
        image: Any,
        *,
        name: str | None = None,
        label: int | str | None = None,
        mask: Any = None,
        boxes: Mapping[str, Any] | None = None,
        features: Mapping[str, Any] | None = None,
        weight: float = 1.0,
        split: str = "train",
    ) -> None:
        """Adds an example. All examples must have the same features.

        A wrong argument or header raises at once, and the writer can go on. Damage further into a
        file is found in the background: a later call raises, naming the file, and ends the writer.

        Args:
            image: A uint8 or uint16 array, the path of an image file, or such a file's bytes.
            name: Defaults to the path, or else to the example's number.
            label: A class, by number or by name.
            mask: A class id for each pixel: an integer array, a path or a file's bytes.
            boxes: {"boxes": [[x0, y0, x1, y1], ...], "labels": [...]}, in pixels. May be empty.
                May have "iscrowd", with 0 or 1 for each box.
            features: Further numbers, strings and arrays, by name. The first example fixes their
                types. An array's first dimension may differ between examples.
            weight: How often `dataset(sampling="weighted")` draws it, against the others.
            split: The split to add it to.
        """
        builder = self._open_builder()
        check_split(split)
        split, name, weight = split.lower(), arguments.plain(name), arguments.plain(weight)
        if name is None:
            name = (
                os.fspath(image)
                if isinstance(image, str | os.PathLike)
                else str(self._counts[split])
            )
        name = os.fsdecode(name) if isinstance(name, bytes) else str(name)
        if not isinstance(weight, Real) or not 0 <= float(weight) <= 3e38:
            raise InputError(
                f"The weight of {name} must be a finite number from 0, not {weight!r}."
            )
        image, kind = arguments.as_image(image, name)
        mask, mask_dtype = (None, None) if mask is None else arguments.as_mask(mask, name)
        corners, iscrowd = (
            (None, None) if boxes is None else arguments.as_boxes(boxes, self._class_names, name)
        )
        example = Example(
            name,
            image,
            split,
            None if label is None else arguments.as_label(label, self._class_names, name),
            mask,
            corners,
            float(weight),
            iscrowd,
            None if features is None else as_arrays(features, name),
        )
        own = Schema(kind.channels, kind.dtype, mask_dtype, label is not None, boxes is not None)
        further = join_features(self._schema.extra_features if self._schema else None, example)
        own = replace(own, iscrowd=iscrowd is not None, extra_features=further)
        highest = self._highest_label_with(example)
        self._schema = self._fitted(own, name)
        self._highest_label = highest
        with self._discarding_on_error():
            builder.add(example, self._counts[split], self._schema)
        self._counts[split] += 1

    def _highest_label_with(self, example: Example) -> int:
        of_boxes = -1 if example.boxes is None else int(example.boxes[:, 4].max(initial=-1))
        highest = max(self._highest_label, of_boxes, -1 if example.label is None else example.label)
        if self._class_names is None and highest >= _MOST_UNNAMED_CLASSES:
            raise InputError(f"{example.name} has the label {highest}. Number classes from 0.")
        return highest

    def _fitted(self, own: Schema, name: str) -> Schema:
        """The dataset's schema, if an example with its `own` one can join it."""
        schema = self._schema or replace(own, channels=self._channels or own.channels)
        schema = replace(schema, extra_features=own.extra_features)
        own = replace(own, iscrowd=own.iscrowd or schema.iscrowd)  # Left out, it is 0.
        if own.features != schema.features:
            raise InputError(
                f"{name} has the features {own.features}, "
                f"but earlier examples have {schema.features}."
            )
        if own.dtype != schema.dtype:
            raise InputError(f"{name} is {own.dtype}, but earlier images are {schema.dtype}.")
        loses_nothing = own.channels == schema.channels or (own.channels, schema.channels) == (1, 3)
        if not loses_nothing and self._channels is None:
            raise InputError(
                f"{name} has {own.channels} channels, but earlier images have {schema.channels}. "
                "Pass channels= to Writer to convert them all."
            )
        return schema

    def close(self) -> None:
        """Finishes the dataset. Leaving a `with` block does this."""
        if self._builder is None and not self._failed:
            return
        builder = self._open_builder()
        with self._discarding_on_error():
            if self._schema is None:
                raise InputError("No example was written, and a dataset needs at least one.")
            numbers = [str(label) for label in range(self._highest_label + 1)]
            builder.finish(self._schema, self._class_names or numbers)
        self._builder = None

    def _open_builder(self) -> Builder:
        if self._builder is None:
            state = "failed earlier, and wrote no dataset" if self._failed else "is closed"
            raise InputError(f"This Writer {state}.")
        return self._builder

    def _discard(self) -> None:
        if self._builder is not None:
            builder, self._builder, self._failed = self._builder, None, True
            builder.discard()

    @contextmanager
    def _discarding_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._discard()
            raise

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self._discard()
