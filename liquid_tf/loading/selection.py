"""Which examples of which splits are meant, in which order, and with which labels."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from google.protobuf.message import DecodeError

from liquid_tf.base.errors import InputError, data_loss
from liquid_tf.base.native import Fields
from liquid_tf.loading.origins import Blocks, Origin
from liquid_tf.loading.recipe import Recipe
from liquid_tf.loading.unconverted import UnconvertedSplit
from liquid_tf.loading.values import listed
from liquid_tf.sources.mask_colours import contradiction
from liquid_tf.sources.names import respelled_class
from liquid_tf.storage.manifest import Manifest, Split
from liquid_tf.storage.parts import Part
from liquid_tf.storage.records import BOX_COLUMNS, Record, list_example
from liquid_tf.storage.schema import Feature, Schema
from liquid_tf.storage.splits import is_held_out

# Of all origins together, so that a chosen example takes four bytes.
_MOST_EXAMPLES = 2**32
# Under shuffle="blocks", one read passes over this share of a block that is not chosen. It counts
# examples and not bytes, so that the order does not depend on the mix.
_MOST_SKIPPED_SHARE = 1 / 8


@dataclass(frozen=True, eq=False)
class Selection:
    """What `Examples` wraps, and what the engine is opened on.

    An example's *number* counts through all origins in turn, and its *index* is its place here.

    Attributes:
        manifest: The schema and the classes that the examples have here. It has no splits.
        numbers: The number at each index. None takes every example in turn.
        labels: The label at each index, if any was corrected.
    """

    origins: tuple[Origin, ...]
    manifest: Manifest
    numbers: np.ndarray | None = None
    labels: np.ndarray | None = None

    @classmethod
    def of(cls, origin: Origin) -> "Selection":
        return cls((origin,), replace(origin.manifest, splits={}, other_files=[]))

    def __str__(self) -> str:
        return " + ".join(dict.fromkeys(map(str, self.origins)))

    @cached_property
    def edges(self) -> list[int]:
        """The number of each origin's first example, and the total."""
        return list(accumulate((origin.length for origin in self.origins), initial=0))

    @property
    def length(self) -> int:
        return self.edges[-1] if self.numbers is None else len(self.numbers)

    @property
    def is_remote(self) -> bool:
        return any(origin.is_remote for origin in self.origins)

    @property
    def unconverted(self) -> list[UnconvertedSplit]:
        return [origin for origin in self.origins if isinstance(origin, UnconvertedSplit)]

    @property
    def split_name(self) -> str:
        """The one that all origins share, or else one that is held out only if they all are."""
        names = [origin.name for origin in self.origins]
        return names[0] if len(set(names)) == 1 or all(map(is_held_out, names)) else "train"

    @property
    def splits(self) -> tuple[Split, ...]:
        """The origins' splits, for a `Recipe`. They have an image size only if all share it."""
        splits = tuple(origin.split for origin in self.origins)
        if all(split.image_size == splits[0].image_size for split in splits):
            return splits
        return tuple(replace(split, image_size=None) for split in splits)

    @cached_property
    def _class_ids(self) -> list[np.ndarray | None]:
        """For each origin, the label here of each of its classes. None if they keep theirs."""
        names = self.manifest.class_names
        return [_class_ids(origin.manifest.class_names, names) for origin in self.origins]

    def chosen(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """Picks this selection's entries from an array for each origin."""
        joined = values[0] if len(values) == 1 else np.concatenate(values)
        return joined if self.numbers is None else joined[self.numbers]

    def column(self, field: str) -> np.ndarray:
        """Each example's "label", "weight", "height" or "width". It reads only the indexes."""
        if field == "label" and self.labels is not None:
            return self.labels
        columns = [origin.column(field) for origin in self.origins]
        if field == "label":
            columns = list(map(_renumbered, columns, self._class_ids))
        return self.chosen(columns)

    def number_at(self, index: int) -> int:
        return index if self.numbers is None else int(self.numbers[index])

    def locate(self, number: int) -> tuple[Origin, int]:
        """An example's origin, and its number there."""
        own = bisect_right(self.edges, number) - 1
        return self.origins[own], number - self.edges[own]

    def record(self, index: int) -> Record:
        """One example as a dataset of this selection would store it, with the same payloads."""
        origin, number = self.locate(self.number_at(index))
        record, class_ids = origin.record(number), self._class_ids[self.origins.index(origin)]
        parts = {
            part: _renumbered_part(part, record.parts[part], class_ids, origin)
            for part in self.manifest.schema.parts
        }
        if record.label >= len(origin.manifest.class_names):
            raise data_loss(f"{origin} has the label {record.label}, but no such class.")
        if self.labels is None:
            label = _renumbered(np.array(record.label), class_ids)
        else:
            label = self.labels[index]
        return replace(record, number=index, label=int(label), parts=parts)

    def payloads(self, part: str) -> list[bytes]:
        """One part of every example, such as its name. It reads no other part."""
        numbers = np.arange(self.length) if self.numbers is None else self.numbers
        wanted, places = np.unique(numbers, return_inverse=True)
        found: list[bytes] = []
        for own, (first, end) in enumerate(pairwise(self.edges)):
            origin, class_ids = self.origins[own], self._class_ids[own]
            start, stop = np.searchsorted(wanted, [first, end])
            payloads = origin.payloads(part, wanted[start:stop].astype(np.int64) - first)
            found += (_renumbered_part(part, each, class_ids, origin) for each in payloads)
        return [found[place] for place in places.tolist()]

    def numbers_of(self, other: "Selection") -> np.ndarray:
        """The numbers here of another selection's examples. Its origins must be among ours."""
        shifts = []
        for origin, first in zip(other.origins, other.edges, strict=False):
            own = next(i for i, each in enumerate(self.origins) if each.is_same(origin))
            shifts.append(self.edges[own] - first)
        numbers = np.arange(other.length) if other.numbers is None else other.numbers
        origins = np.searchsorted(other.edges, numbers, "right") - 1
        return (numbers + np.array(shifts)[origins]).astype(np.uint32)

    def take(self, indices: np.ndarray) -> "Selection":
        """`indices` are from 0 to `length` - 1."""
        _check_total(self.origins)
        numbers = indices.astype(np.uint32) if self.numbers is None else self.numbers[indices]
        labels = None if self.labels is None else self.labels[indices]
        return replace(self, numbers=numbers, labels=labels)

    def with_labels(self, labels: np.ndarray, class_names: list[str]) -> "Selection":
        old = self.manifest
        kept = class_names[: len(old.class_names)] == old.class_names
        if old.schema.boxes and not kept:
            raise InputError(
                f"The boxes of {self} use its classes too, so class_names may only add to them. "
                "To merge or renumber classes, pass Targets(class_map=) when you load them."
            )
        ids = old.category_ids if class_names == old.class_names else None
        schema = replace(old.schema, labels=True)
        manifest = replace(old, schema=schema, class_names=class_names, category_ids=ids)
        return replace(self, manifest=manifest, labels=labels.astype(np.int32))

    def blocks(self) -> Blocks:
        """The chosen records, in the order in which they are stored."""
        each = [origin.blocks() for origin in self.origins]
        if len(each) == 1 and self.numbers is None:
            return each[0]
        places, starts, ends, runs, first_byte = [], [], [], [], 0
        for first, own in zip(self.edges, each, strict=False):
            stored = np.arange(len(own.example_at))
            places.append(first + np.argsort(own.example_at))
            starts.append(first_byte + own.record_starts[:-1])
            ends.append(first_byte + own.record_starts[1:])
            # A read stays inside a shard, and spans no more than a block of the whole split.
            shard_start = own.edges[np.searchsorted(own.edges, stored, "right") - 1]
            runs.append(first + stored - (stored - shard_start) % own.size)
            first_byte += own.record_starts[-1]
        chosen = self.chosen(places)
        example_at = np.argsort(chosen, kind="stable")
        start, end, run = (np.concatenate(own)[chosen[example_at]] for own in (starts, ends, runs))
        size, skipped = min(own.size for own in each), np.diff(chosen[example_at]) - 1
        apart = (run[1:] != run[:-1]) | (skipped > size * _MOST_SKIPPED_SHARE)
        edges = np.concatenate([[0], np.flatnonzero(apart) + 1, [len(chosen)]])
        return Blocks(size, edges, example_at, start, end)

    def stored_bytes(self) -> tuple[int, int]:
        """The size of the distinct records that are chosen, and their count."""
        if self.numbers is None:
            return sum(origin.split.size for origin in self.origins), self.length
        sizes = np.concatenate([origin.record_sizes() for origin in self.origins])
        is_chosen = np.zeros(len(sizes), bool)
        is_chosen[self.numbers] = True
        return int(sizes[is_chosen].sum()), int(is_chosen.sum())

    def fields(self, recipe: Recipe) -> Fields:
        """The settings of custom_ops/io/catalog.h."""
        parts = self.manifest.schema.parts
        origins = [
            {
                **origin.fields(recipe),
                "rows": origin.length,
                "kept_columns": np.array(list(map(origin.schema.parts.index, parts)), np.int32),
                "class_ids": class_ids,
            }
            for origin, class_ids in zip(self.origins, self._class_ids, strict=True)
        ]
        return {"origins": origins, "numbers": self.numbers, "labels": self.labels}


def _class_ids(own: list[str], joined: list[str]) -> np.ndarray | None:
    if joined[: len(own)] == own:
        return None
    ids = {name: label for label, name in enumerate(joined)}
    # A class is missing only if `with_labels` has replaced every label.
    return np.array([ids.get(name, -1) for name in own], np.int32)


def _renumbered(labels: np.ndarray, class_ids: np.ndarray | None) -> np.ndarray:
    """The label -1 stays."""
    return labels if class_ids is None else np.where(labels < 0, labels, class_ids[labels])


def _renumbered_part(
    part: str, payload: bytes, class_ids: np.ndarray | None, origin: Origin
) -> bytes:
    target = origin.schema.target if origin.schema.has_several_labels else None
    if class_ids is None:
        return payload
    if target and part == target.part:
        try:
            return list_example(
                part, np.sort(class_ids[listed(payload, part, "int64")]).astype(np.int64)
            )
        except (IndexError, DecodeError):
            raise data_loss(
                f"Labels in {origin} are malformed, though their checksum holds."
            ) from None
    return _renumbered_boxes(payload, class_ids, origin) if part == "boxes" else payload


def _renumbered_boxes(payload: bytes, class_ids: np.ndarray, origin: Origin) -> bytes:
    try:
        boxes = np.frombuffer(payload, "<f4").reshape(-1, BOX_COLUMNS).copy()
        boxes[:, -1] = class_ids[boxes[:, -1].astype(int)]
    except (IndexError, ValueError):
        raise data_loss(f"Boxes in {origin} are malformed, though their checksum holds.") from None
    return boxes.tobytes()


def _check_total(origins: Sequence[Origin]) -> None:
    if (total := sum(origin.length for origin in origins)) > _MOST_EXAMPLES:
        raise InputError(f"Examples can choose from 2^32 examples, but these splits have {total}.")


def _shared_feature(own: Feature, other: Feature | None) -> Feature | None:
    if other is None or own == other:
        return other
    kinds = {(each.dtype, len(each.shape), each.shape[1:]) for each in (own, other)}
    return replace(own, shape=(None, *own.shape[1:])) if len(kinds) == 1 else None


def _shared_part(own: Part, other: Part | None) -> Part | None:
    if other is None or own == other:
        return other
    varying = replace(own, count=None)
    if varying == replace(other, count=None) and not (own.per_box or own.pairs):
        return varying
    raise InputError(
        f"The part {own.name!r} is ({own.description}) in some examples, but ({other.description}) "
        "in others, so they cannot be joined. Store it alike in both, with the same pairs."
    )


def _describe(manifest: Manifest) -> str:
    """Everything that two selections must share to be joined."""
    schema = manifest.schema
    masks = f"{'black and white ' if manifest.binary_masks else ''}{schema.mask_dtype} masks"
    has = {"labels": schema.labels, masks: schema.mask_dtype, "boxes": schema.boxes}
    if target := schema.target:
        has["several labels" if schema.has_several_labels else f"labels of {target.kind}"] = True
    targets = " and ".join(filter(has.get, has)) or "no labels"
    return f"{schema.dtype} images of {schema.channels} channels with {targets}"


def _joined_schema(first: Schema, second: Schema) -> Schema:
    others = {feature.name: feature for feature in second.extra_features}
    shared = (_shared_feature(own, others.get(own.name)) for own in first.extra_features)
    iscrowd = first.iscrowd and second.iscrowd
    parts = (_shared_part(own, second.typed_part(own.name)) for own in first.extra_parts)
    return replace(
        first,
        iscrowd=iscrowd,
        extra_features=tuple(filter(None, shared)),
        extra_parts=tuple(filter(None, parts)),
    )


def _joined_colours(old: Manifest, added: Selection, before: str) -> dict[str, int]:
    """Where the classes are those of the masks, their names are compared and colours may differ."""
    own = added.manifest
    has_other_classes = bool({"label", "boxes"} & {*own.schema.features})
    are_named = old.class_names and own.class_names and not has_other_classes
    if not are_named and (
        found := contradiction(old.mask_colours, own.mask_colours, before, added)
    ):
        raise InputError(
            f"{found} Convert one into the other with append=True, and a color_map that lists the "
            "classes in the order of the other's ids."
        )
    return own.mask_colours | old.mask_colours


def _joined_manifest(old: Manifest, added: Selection, before: str) -> Manifest:
    """Classes keep their labels, and new ones follow. `before` names what `old` describes."""
    own = added.manifest
    if _describe(own) != _describe(old):
        raise InputError(
            f"{before} has {_describe(old)}, but {added} has {_describe(own)}, so they cannot be "
            "joined. Convert them with the same channels=, dtype= and annotations."
        )
    if pair := respelled_class(old.class_names, own.class_names):
        raise InputError(
            f"The class {pair[0]!r} of {added} is {pair[1]!r} in {before}. Spell them alike, such "
            "as with with_labels(labels, class_names=)."
        )
    known = set(old.class_names)
    new = [name for name in own.class_names if name not in known]
    names = [*old.class_names, *new]
    if _class_ids(own.class_names, names) is not None:
        if own.schema.mask_dtype and (own.schema.boxes or not own.schema.labels):
            raise InputError(
                f"The masks of {added} number their classes as {own.class_names}, but those of "
                f"{before} as {old.class_names}. Convert them with the classes in the same order."
            )
        if len(set(names)) < len(names) or len(set(own.class_names)) < len(own.class_names):
            raise InputError(
                f"Two classes of {before} or of {added} have the same name, so they cannot be "
                "matched by name."
            )
    ids = own.category_ids if names == own.class_names else None
    schema = _joined_schema(old.schema, own.schema)
    return replace(
        old,
        schema=schema,
        class_names=names,
        category_ids=ids if new else old.category_ids,
        mask_colours=_joined_colours(old, added, before),
    )


def join(selections: Sequence[Selection]) -> Selection:
    """All their examples in turn, with the features that they all have."""
    manifest, origins = selections[0].manifest, list[Origin]()
    for selection in selections[1:]:
        manifest = _joined_manifest(manifest, selection, str(selections[0]))
    # A split that comes twice is opened and cached once.
    for origin in (origin for selection in selections for origin in selection.origins):
        if not any(map(origin.is_same, origins)):
            origins.append(origin)
    joined = Selection(tuple(origins), manifest)
    if any(selection.labels is not None for selection in selections):
        labels = [
            _renumbered(
                own.column("label"), _class_ids(own.manifest.class_names, manifest.class_names)
            )
            for own in selections
        ]
        joined = replace(joined, labels=np.concatenate(labels))
    is_whole = all(selection.numbers is None for selection in selections)
    if is_whole and len(origins) == sum(len(selection.origins) for selection in selections):
        return joined
    _check_total(origins)
    return replace(joined, numbers=np.concatenate([joined.numbers_of(own) for own in selections]))
