"""Turns a recipe into the request of custom_ops/engine/request.h, and its outputs into a batch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from liquid_tf.base.native import Fields
from liquid_tf.loading.geometry import Geometry
from liquid_tf.loading.moving import output_type, pixel_fields, twins_of
from liquid_tf.loading.options import box_format_fields, id_table, weight_table
from liquid_tf.loading.recipe import Recipe, map_names
from liquid_tf.storage.parts import BOXES, Part
from liquid_tf.storage.records import KEYS, is_plain_bytes

Kind = IntEnum(
    "Kind",
    "PIXELS PIXEL_WEIGHTS LABELS ONE_HOT INDICES SIZES TRANSFORMS WEIGHTS BOXES BOX_LABELS "
    "BOX_FLAGS BOX_POINTS POINTS MULTI_HOT VALUES BYTES LIST ROW_SPLITS",
    start=0,
)
_BY_BOX = (Kind.BOXES, Kind.BOX_LABELS, Kind.BOX_FLAGS, Kind.BOX_POINTS)


@dataclass(frozen=True)
class Output:
    """One tensor of a batch."""

    feature: str  # Or "weight".
    kind: Kind
    dtype: str  # NumPy's name for it, "bfloat16" or "string".
    shape: tuple[int | None, ...]  # Of one example. None is a side that varies.
    part: str | None = None
    ragged: bool = False  # The examples' rows follow each other.
    view: int | None = None  # For what each view has its own of, if there are views.

    @property
    def item_bytes(self) -> int:
        """It is 0 for strings."""
        own = {"string": 0, "bfloat16": 2}
        return own[self.dtype] if self.dtype in own else np.dtype(self.dtype).itemsize

    @property
    def always_on_host(self) -> bool:
        """Whether it stays there when the batch goes to a GPU."""
        return self.dtype == "string" or self.kind is Kind.ROW_SPLITS

    @property
    def on_host(self) -> bool:
        """The same for TensorFlow, which also keeps int32 there."""
        return self.always_on_host or self.dtype == "int32"

    def batch_shape(self, recipe: Recipe, count: int | None) -> tuple[int | None, ...]:
        if self.kind is Kind.ROW_SPLITS:
            return (None,)
        return self.shape if self.ragged or recipe.batch_size is None else (count, *self.shape)


def _view_outputs(recipe: Recipe, name: str, geometry: Geometry) -> Iterator[Output]:
    part, boxes = recipe.schema.typed_part(name), recipe.targets.max_boxes
    if name == "iscrowd":
        yield Output(name, Kind.BOX_FLAGS, "int32", (boxes,), name)
    elif part is None:
        yield Output(name, Kind.TRANSFORMS, "float32", (3, 3), recipe.original_size_column)
    elif part.is_pixels:
        shape = (*(side and side * part.scale for side in recipe.size_of(geometry)), part.channels)
        yield Output(name, Kind.PIXELS, output_type(part, geometry), shape, part.column)
    elif part.kind == BOXES:
        yield Output(name, Kind.BOXES, "float32", (boxes, 4), part.column)
        yield Output(name, Kind.BOX_LABELS, "int32", (boxes,), part.column)
    elif part.per_box:
        yield Output(name, Kind.BOX_POINTS, "float32", (boxes, part.count, 3), part.column)
    else:
        yield Output(name, Kind.POINTS, "float32", (part.count, 3), part.column)


def _feature_outputs(recipe: Recipe, name: str) -> Iterator[Output]:
    schema = recipe.schema
    if recipe.follows_geometry(name):
        for view, geometry in enumerate(recipe.geometries):
            for output in _view_outputs(recipe, name, geometry):
                yield replace(output, view=view) if recipe.views else output
    elif name == "label" and schema.target and schema.has_several_labels:
        yield Output(name, Kind.MULTI_HOT, "float32", (recipe.classes,), schema.target.part)
    elif name == "label" and schema.target:
        yield Output(name, Kind.VALUES, "float32", schema.target.shape, schema.target.part)
    elif name == "label" and not recipe.has_soft_labels:
        yield Output(name, Kind.LABELS, "int32", ())
    elif name == "label":
        yield Output(name, Kind.ONE_HOT, "float32", (recipe.classes,))
    elif name == "name":
        yield Output(name, Kind.BYTES, "string", (), name)
    elif name == "index" and recipe.is_made(name):
        yield Output(name, Kind.INDICES, "int64", ())
    elif name == "original_size" and recipe.is_made(name):
        yield Output(name, Kind.SIZES, "int64", (2,))
    else:
        extra = next(each for each in schema.extra_features if each.name == name)
        yield Output(name, Kind.LIST, extra.dtype, extra.shape, extra.part, extra.is_ragged)
        if extra.is_ragged and recipe.batch_size is not None:
            yield Output(name, Kind.ROW_SPLITS, "int64", extra.shape, extra.part, ragged=True)


def outputs_of(recipe: Recipe) -> tuple[Output, ...]:
    outputs = [each for name in recipe.features for each in _feature_outputs(recipe, name)]
    if recipe.weighs_pixels and recipe.targets.class_weight:
        size = recipe.size_of(recipe.geometry)
        outputs.append(Output("weight", Kind.PIXEL_WEIGHTS, "float32", size, "mask"))
    elif recipe.remainder == "pad" or recipe.targets.class_weight:
        # Beside a mask, weights are [batch, 1, 1], so that Keras broadcasts them over the pixels.
        shape = (1, 1) if recipe.weighs_pixels else ()
        outputs.append(Output("weight", Kind.WEIGHTS, "float32", shape))
    return tuple(outputs)


def as_batch(
    recipe: Recipe,
    outputs: Sequence[Output],
    tensors: Sequence[Any],
    ragged: Callable[[Any, Any], Any],
) -> Any:
    """Nests the outputs as `features` asked. `ragged` joins values and their row splits."""
    values: dict[str, Any] = {}
    earlier = None
    for output, tensor in zip(outputs, tensors, strict=True):
        if output.kind is Kind.BOX_LABELS:
            tensor = {"boxes": earlier, "labels": tensor}
        elif output.kind is Kind.ROW_SPLITS:
            tensor = ragged(earlier, tensor)
        earlier = tensor
        if output.view is not None:
            tensor = (*values.get(output.feature, ())[: output.view], tensor)
        values[output.feature] = tensor
    batch = map_names(values.__getitem__, recipe.nest)
    if "weight" not in values:
        return batch
    return (*batch, values["weight"]) if type(recipe.nest) is tuple else (batch, values["weight"])


def _geometry_fields(recipe: Recipe, geometry: Geometry) -> Fields:
    augment = {**geometry.augmentation.fields(1, "uint8"), "only_moves": True, "type": 0}
    augment["has_floats"] = True  # It fills nothing, so its values need not fit a sample.
    return {**geometry.fields(recipe.largest_size), "augment": augment}


def _class_fields(recipe: Recipe, part: Part) -> Fields:
    """For the map whose ids `Targets` applies to."""
    targets, ignored = recipe.targets, recipe.ignore_value
    fields = pixel_fields(part, recipe.geometries, ignored or 0)
    if targets.class_map:
        fields["class_map"] = id_table(targets, recipe.mask_ids).astype(part.dtype)
    if targets.class_weight and recipe.weighs_pixels:
        fields["class_weights"] = weight_table(targets, recipe.mask_ids, ignored)
    return fields


def _part_fields(recipe: Recipe, column: str, from_records: bool) -> Fields:
    part = next((each for each in recipe.typed_parts if each.column == column), None)
    fields = {
        "column": recipe.schema.parts.index(column),
        "key": KEYS.get(column, column).encode(),
        "listed": not is_plain_bytes(column) or (column == "boxes" and from_records),
        "geometry": 0,
        "views": len(recipe.geometries),
    }
    if part is None or not part.is_pixels:
        return {**fields, "twins": part and twins_of(part)}
    if part.name == "mask":
        return {**fields, "pixels": True, **_class_fields(recipe, part)}
    return {**fields, "pixels": True, **pixel_fields(part, recipe.geometries, float(part.fill))}


def _output_fields(recipe: Recipe, output: Output, int32_on_host: bool) -> Fields:
    parts = recipe.parts
    if output.kind is Kind.ROW_SPLITS:  # It counts the items of its list.
        return {
            **_output_fields(recipe, next(_feature_outputs(recipe, output.feature)), int32_on_host),
            "kind": output.kind,
            "on_host": True,
        }
    shape = output.shape
    if output.kind in (Kind.PIXELS, Kind.PIXEL_WEIGHTS):
        shape = ()
    elif output.kind in _BY_BOX:
        shape = shape[1:]  # Of one box.
    return {
        "kind": output.kind,
        "part": parts.index(output.part) if output.part else None,
        "boxes": parts.index("boxes") if "boxes" in parts else None,
        "view": output.view,
        "item_bytes": output.item_bytes,
        "shape": np.array([n for n in shape if n is not None], np.int64),
        "ragged": output.ragged,
        "from_original": output.kind is Kind.TRANSFORMS and output.part is not None,
        "on_host": output.on_host if int32_on_host else output.always_on_host,
    }


def request_fields(recipe: Recipe, from_records: bool, int32_on_host: bool) -> Fields:
    """All of a request that says what a batch holds. `from_records` is for `interleave`."""
    targets = recipe.targets
    weighs_labels = targets.class_weight and not recipe.weighs_pixels
    geometries = recipe.geometries if recipe.has_pixels else ()
    return {
        "geometries": [_geometry_fields(recipe, geometry) for geometry in geometries],
        "parts": [_part_fields(recipe, part, from_records) for part in recipe.parts],
        "outputs": [_output_fields(recipe, output, int32_on_host) for output in outputs_of(recipe)],
        "unbatched": recipe.batch_size is None,
        "class_ids": recipe.class_ids,
        "class_weights": weight_table(targets, recipe.classes) if weighs_labels else None,
        "label_smoothing": float(targets.label_smoothing),
        "box_format": box_format_fields(targets.box_format),
        "max_boxes": targets.max_boxes,
        "min_visibility": float(targets.min_visibility),
    }
