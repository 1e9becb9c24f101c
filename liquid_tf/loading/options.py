"""The loader's settings: `Options` for how it reads, and `Targets` for the form of the labels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

import numpy as np

from liquid_tf.base.errors import InputError, check_choice, check_integer
from liquid_tf.base.native import Fields
from liquid_tf.base.paths import PathLike, locate


def _check_bytes(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) < 2**62:
        raise InputError(
            f"{name} must be a number of bytes, at least {least}, such as 200e6, but is {value!r}."
        )


def _check_share(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, but is {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Says how a dataset is read. No option changes the batches of an undamaged dataset.

    Example:
        liquid_tf.dataset("s3://bucket/data", options=liquid_tf.Options(cache_bytes=8e9))

    Attributes:
        threads: The number of threads that decode. The default is one for each core.
        on_error: "fail" stops at a damaged record. "skip" logs it and takes another example.
        max_read_rate: The most bytes a second to read from storage.
        cache_bytes: The size of a cache that fills once and never evicts.
        cache_folder: A folder on a local disk that holds the cache, so that later runs find it.
            Without `cache_bytes`, it takes the whole split.
    """

    threads: int | None = None
    on_error: str = "fail"
    max_read_rate: float | None = None
    cache_bytes: float = 0
    cache_folder: PathLike | None = None

    def __post_init__(self) -> None:
        if self.threads is not None:
            check_integer("threads", self.threads, 1, 4096)
        check_choice("on_error", self.on_error, ("fail", "skip"))
        if self.max_read_rate is not None:
            _check_bytes("max_read_rate", self.max_read_rate, 1)
        _check_bytes("cache_bytes", self.cache_bytes, 0)
        if self.cache_folder is not None and not isinstance(locate(self.cache_folder), Path):
            raise InputError(f"cache_folder must be on a local disk, but is {self.cache_folder}.")


def check_options(options: object) -> None:
    if not isinstance(options, Options):
        raise InputError(
            f"options must be a liquid_tf.Options, not a {type(options).__module__}."
            f"{type(options).__name__}. Give tf.data's to with_options()."
        )


_ABSOLUTE = ("xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw")
BOX_FORMATS = (*_ABSOLUTE, "rel_xyxy", "rel_yxyx", "rel_xywh", "rel_center_xywh")
_HIGHEST_ID = 2**24 - 1


@dataclass(frozen=True, kw_only=True)
class Targets:
    """Says in which form labels, masks and boxes reach the model.

    Example:
        liquid_tf.dataset("data", targets=liquid_tf.Targets(label_mode="categorical"))

    Attributes:
        label_mode: "int" gives integers, and "categorical" gives one-hot labels.
        box_format: One of Keras's names, such as "xyxy", "center_xywh" or "rel_yxyx".
        class_map: The new id of each old one, in labels, masks and boxes. Other ids stay.
        class_weight: A weight for each id, after `class_map`. Ids that it omits weigh 1. Batches
            then end with a sample weight: for each label, or for each pixel of a mask.
        ignore_value: The id that pads masks and weighs 0. The default is 255, or 65535 in 16 bits.
            Masks of only 0 and 255 have none by default, and are padded with 0.
        label_smoothing: The share of each label that is spread evenly over all classes. Above 0,
            labels are rows of floats, as with "categorical".
        max_boxes: The number of rows that every example's boxes are padded to, for fixed shapes.
            An example that is stored with more is an error.
        min_visibility: A box is dropped if less than this share of its area is left in view.
    """

    label_mode: str = "int"
    box_format: str = "xyxy"
    class_map: Mapping[int, int] | None = None
    class_weight: Mapping[int, float] | None = None
    ignore_value: int | None = None
    label_smoothing: float = 0.0
    max_boxes: int | None = None
    min_visibility: float = 0.0

    def __post_init__(self) -> None:
        check_choice("label_mode", self.label_mode, ("int", "categorical"))
        check_choice("box_format", self.box_format, BOX_FORMATS)
        for name, table in (("class_map", self.class_map), ("class_weight", self.class_weight)):
            if table is not None and not isinstance(table, Mapping):
                raise InputError(f"{name} must be a dict with class ids as keys, not {table!r}.")
            for key in table or ():
                check_integer(f"A key of {name}", key, 0, _HIGHEST_ID)
        for new in (self.class_map or {}).values():
            check_integer("A value of class_map", new, 0, _HIGHEST_ID)
        for weight in (self.class_weight or {}).values():
            if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
                raise InputError(f"A class weight must be a finite number from 0, not {weight!r}.")
        if self.ignore_value is not None:
            check_integer("ignore_value", self.ignore_value, 0, 65535)
        if self.max_boxes is not None:
            check_integer("max_boxes", self.max_boxes, 1, 2**20)
        _check_share("label_smoothing", self.label_smoothing)
        _check_share("min_visibility", self.min_visibility)


def box_format_fields(format: str) -> Fields:
    coordinates = format.rpartition("_")[2]
    return {
        "relative": format.startswith("rel_"),
        "centred": "center" in format,
        "sized": "w" in coordinates,
        "y_first": coordinates.startswith("y"),
    }


def id_table(targets: Targets, ids: int) -> np.ndarray:
    """The new id of each old one below `ids`."""
    table = np.arange(ids, dtype=np.int32)
    for old, new in (targets.class_map or {}).items():
        if old < ids:
            table[old] = new
    return table


def weight_table(targets: Targets, ids: int, ignored: int | None = None) -> np.ndarray:
    table = np.ones(ids, np.float32)
    if ignored is not None:
        table[ignored] = 0
    for id, weight in (targets.class_weight or {}).items():
        if id >= ids:
            raise InputError(f"class_weight names the class {id}, but the ids end at {ids - 1}.")
        table[id] = weight
    return table
