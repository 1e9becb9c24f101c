"""Says which column of an Arrow table is the image, the mask, the label, the split or the boxes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from liquid_tf.base.errors import InputError
from liquid_tf.images.files import is_image
from liquid_tf.sources import names
from liquid_tf.sources.arrow_flat import FILE_TYPE
from liquid_tf.sources.examples import distinct_names
from liquid_tf.sources.tables import BOX_FORMS, LABEL_HEADINGS, Roles, find_heading, heading
from liquid_tf.sources.text import MOST_DEPTH, parse_json

# Not "target", which is as often the second image of a pair.
_MASK = re.compile("mask|seg|label|annot|truth|(?<![a-z])gt(?![a-z])")
_PATHS = re.compile("(.+_)?file_name|image|img|mask")  # The first is as in an image folder's table.
_NAMES = ("filename", "imagefilename")
_BOX_LABELS = ("category", "categories", "label", "labels", "categoryid", "class", "classid")
_CHANNELS = {"L": 1, "LA": 2, "RGB": 3, "RGBA": 4}

Features = dict[str, Mapping[str, Any]]  # What `datasets` says of each flat column.


def _described(feature: Any, name: str, depth: int) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if depth > MOST_DEPTH or not isinstance(feature, list | dict):
        return
    if isinstance(feature, list):
        for item in feature[:1]:
            yield from _described(item, name, depth + 1)
    elif not isinstance(feature.get("_type"), str):
        for key, own in feature.items():
            yield from _described(own, f"{name}/{key}" if name else key, depth + 1)
    elif "feature" in feature:
        yield from _described(feature["feature"], name, depth + 1)
    else:
        yield name, feature


def flat_features(features: Any) -> Features:
    """`features` is what `datasets.Features.to_dict` gives."""
    return dict(_described(features, "", 0))


def features_in(schema: Any, where: object) -> Features:
    found = parse_json((schema.metadata or {}).get(b"huggingface", "{}"), f"The schema of {where}")
    for key in ("info", "features"):
        found = found.get(key) if isinstance(found, dict) else None
    return flat_features(found)


def _class_names(feature: Mapping[str, Any]) -> list[str] | None:
    listed = feature.get("names") if feature.get("_type") == "ClassLabel" else None
    return distinct_names(dict(enumerate(map(str, listed)))) if isinstance(listed, list) else None


def _has_images(column: Any, feature: Mapping[str, Any]) -> bool:
    if column.type == FILE_TYPE and "_type" in feature:
        return bool(feature["_type"] == "Image")
    if column.type not in (FILE_TYPE, pa.large_binary()):
        return False
    contents = (column.field("bytes") if column.type == FILE_TYPE else column).drop_null()
    if not len(contents):
        return column.type == FILE_TYPE
    return any(is_image(content.as_buffer()[:32].to_pybytes()) for content in contents)


def embedded_images(batch: Any, features: Features) -> list[str]:
    return [name for name in batch.schema.names if _has_images(batch[name], features.get(name, {}))]


def annotated_paths(batch: Any, names_split: bool) -> Iterator[tuple[str, list[str]]]:
    """Each column of text that could name images, if the table also says something of them."""
    headings = (*LABEL_HEADINGS, "split", "bbox")
    annotations = _headed(batch.schema.names, headings)
    for column in batch.schema if annotations or names_split else ():
        if column.type == pa.large_string() and column.name not in annotations:
            yield column.name, batch[column.name].fill_null("").to_pylist()


def _image_columns(batch: Any, features: Features) -> list[str]:
    """Those that hold image files or, if there are none, those that name them."""
    found = embedded_images(batch, features)
    texts = (field.name for field in batch.schema if field.type == pa.large_string())
    paths = list(filter(_PATHS.fullmatch, texts))
    return found + [name for name in paths if not found or name.startswith("mask")]


@dataclass
class Columns:
    """The column that has each role in one table."""

    image: str
    mask: str | None = None
    name: str | None = None
    label: str | None = None
    split: str | None = None
    weight: str | None = None
    boxes: str | None = None
    box_labels: str | None = None
    iscrowd: str | None = None
    extra: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    class_names: dict[str, list[str]] = field(default_factory=dict)  # By column.
    channels: int | None = None  # If the images' feature has a mode.


class _Chooser:
    """Takes each column for one role at most."""

    def __init__(self, batch: Any, features: Features, roles: Roles, where: object) -> None:
        self._roles, self._where = roles, where
        self.types = dict(zip(batch.schema.names, batch.schema.types, strict=True))
        self.images = _image_columns(batch, features)
        listed = {name: _class_names(features.get(name, {})) for name in self.types}
        self.class_names = {name: own for name, own in listed.items() if own}
        self._chosen = {
            role: find_heading(list(self.types), name, where)
            for role, name in roles.items()
            if name and role not in ("labels", "target")
        }
        self.left = [name for name in self.types if name not in self._chosen.values()]

    def take(self, role: str, candidates: list[str], noun: str = "") -> str | None:
        """The user's choice, or else the first candidate. With a `noun`, there must be only one."""
        if role in self._roles:
            return self._chosen.get(role)
        candidates = [name for name in candidates if name in self.left]
        if noun and len(candidates) > 1:
            raise InputError(
                f"In {self._where}, the columns {', '.join(candidates):.200} could each be the "
                f'{noun}. Choose one, as in columns="{role}={candidates[0]}".'
            )
        if not candidates:
            return None
        self.left.remove(candidates[0])
        return candidates[0]

    def single_values(self) -> list[str]:
        """The columns without a role that hold one number or string in each row."""
        others = (FILE_TYPE, pa.large_binary())
        kinds = ((name, self.types[name]) for name in self.left)
        return [n for n, kind in kinds if kind not in others and not pa.types.is_large_list(kind)]

    def take_files(self) -> tuple[str, str | None]:
        masks = [name for name in self.images if _MASK.search(name.lower())]
        image = self.take("image", [n for n in self.images if n not in masks] or masks, "image")
        if image is None:
            raise InputError(
                f"{self._where} has no column of images, but {', '.join(self.types):.200}. If one "
                'has them or their paths, name it, as in columns="image=path".'
            )
        mask = self.take("mask", masks, "mask")
        others = [name for name in self.images if name in self.left]
        if others and not self._roles.keys() & {"image", "mask"}:
            raise InputError(
                f"In {self._where}, the column {others[0]} has images too. Leave it out with "
                f'columns="image={image}".'
            )
        for name in filter(None, (image, mask)):
            if self.types[name] not in (FILE_TYPE, pa.large_binary(), pa.large_string(), pa.null()):
                raise InputError(f"In {self._where}, the column {name} has no files or paths.")
        return image, mask

    def take_boxes(self) -> tuple[str | None, str | None, str | None]:
        """The boxes, and their labels and `iscrowd`, which lie beside them."""
        form = next((form for form in BOX_FORMS if form in self._roles), BOX_FORMS[0])
        if (boxes := self.take(form, ["objects/bbox", "objects/bboxes", "objects/boxes"])) is None:
            return None, None, None
        beside = [
            name
            for name in self.left
            if names.folder_of(name) == names.folder_of(boxes)
            and pa.types.is_large_list(self.types[name])
        ]
        labels = _headed(beside, _BOX_LABELS)
        named = [name for name in labels or beside if name in self.class_names]
        labels = named if len(named) == 1 else labels
        iscrowd = _headed(beside, ("iscrowd",))
        return boxes, self.take("box_labels", labels), self.take("iscrowd", iscrowd)

    def take_label(self, has_boxes: bool) -> str | None:
        singles = self.single_values()
        named = [name for name in singles if name in self.class_names and not has_boxes]
        headed = _headed([name for name in singles if "/" not in name], LABEL_HEADINGS)
        if "class_name" in self._roles:
            label = self._chosen.get("class_name")
        elif headed and heading(headed[0]) in ("label", "labels"):
            label = self.take("label", headed)
        else:
            label = self.take("label", named or headed[:1], "label")
        if label and (self.types[label] == FILE_TYPE or pa.types.is_large_list(self.types[label])):
            raise InputError(
                f"In {self._where}, the column {label} must hold one class for each row."
            )
        return label


def _headed(columns: list[str], headings: tuple[str, ...]) -> list[str]:
    return [name for wanted in headings for name in columns if heading(names.base(name)) == wanted]


def with_iterable_keys(roles: Roles, columns: list[str]) -> Roles:
    """In a `Dataset`, these columns mean what they do in the dicts of any other iterable."""
    keys = {"name": "name", "weight": "weight"}
    if not roles.keys() & BOX_FORMS:
        keys |= {"boxes": "xyxy", "boxes/boxes": "xyxy"}
    free = (name for name in columns if name in keys and name not in roles.values())
    return {keys[name]: name for name in free} | roles


def choose_columns(batch: Any, features: Features, roles: Roles, where: object) -> Columns:
    chooser = _Chooser(batch, features, roles, where)
    own = Columns(*chooser.take_files(), class_names=chooser.class_names)
    own.channels = _CHANNELS.get(str(features.get(own.image, {}).get("mode")))
    top = [name for name in chooser.single_values() if "/" not in name]
    own.name, own.weight = chooser.take("name", _headed(top, _NAMES)), chooser.take("weight", [])
    own.split = chooser.take("split", _headed(top, ("split",)))
    own.boxes, own.box_labels, own.iscrowd = chooser.take_boxes()
    own.label = chooser.take_label(bool(own.boxes))
    of_image, of_boxes = (own.class_names.get(name or "") for name in (own.label, own.box_labels))
    if own.label and own.box_labels and of_image != of_boxes:
        raise InputError(
            f"In {where}, the columns {own.label} and {own.box_labels} have different classes, and "
            'a dataset has one list. To keep the first as a feature, pass columns="label=".'
        )
    for name in chooser.left:
        is_file = name in chooser.images or chooser.types[name] in (FILE_TYPE, pa.null())
        (own.unread if is_file else own.extra).append(name)
    return own
