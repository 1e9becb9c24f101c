"""Pascal VOC's boxes: an XML file for each image."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

from liquid_tf.base.errors import InputError
from liquid_tf.sources import matching
from liquid_tf.sources.files import File, head
from liquid_tf.sources.layouts import masks
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.listing import Boxes, Entry
from liquid_tf.sources.matching import read_label_files

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def detect(input: Input) -> list[str]:
    found = input.tree.ending(".xml")
    starts = (head(input.tree.files[name], 1024).replace(b"\0", b"") for name in found[:20])
    return found if any(re.search(rb"(?i)<annotation[\s>]", start) for start in starts) else []


def _parse(data: bytes, file: File) -> tuple[ElementTree.Element, list[int]]:
    """The root, with bare tags in lower case, and the line of each of its objects."""
    parser: Any = ElementTree.XMLPullParser(["start"])
    elements = {}
    started = False
    try:
        for number, line in enumerate(data.splitlines(keepends=True), 1):
            parser.feed(line if started else line.lstrip())
            started |= bool(line.strip())
            for _, element in parser.read_events():
                element.tag = element.tag.rpartition("}")[2].lower()
                elements[element] = number
        parser.close()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file} is not valid XML: {error}") from None
    root = next(iter(elements))
    if root.tag != "annotation":
        raise InputError(f"{file} holds <{root.tag}>, not VOC's <annotation>.")
    return root, [elements[each] for each in root.findall("object")]


def _number(element: ElementTree.Element, path: str) -> float:
    return float(element.findtext(path, "").replace(",", "."))


def _annotate(entry: Entry, file: File | None) -> Entry:
    data = file.read_bytes() if file else b""
    if not file or not data.strip():
        entry.boxes = Boxes([], [], str, iscrowd=[])
        return entry
    root, lines = _parse(data, file)
    corners, labels, difficult = [], [], []
    for thing, line in zip(root.findall("object"), lines, strict=True):
        labels.append(thing.findtext("name", "").strip())
        difficult.append(thing.findtext("difficult", "").strip().lower() in ("1", "true"))
        with suppress(ValueError):
            corners.append([_number(thing, f"bndbox/{corner}") for corner in _CORNERS])
        if len(corners) < len(labels) or not labels[-1]:
            raise InputError(
                f"{file}, line {line}: an object needs a name, and a bndbox with numbers for "
                f"{', '.join(_CORNERS)}."
            )
    entry.boxes = Boxes(corners, labels, lambda i: f"{file}, line {lines[i]}", iscrowd=difficult)
    with suppress(ValueError):
        height, width = _number(root, "size/height"), _number(root, "size/width")
        entry.stated_size = (height, width, str(file)) if height and width else None
    return entry


def read(input: Input) -> Iterator[Entry]:
    tree, listing, others = input.tree, input.listing, set(masks.detect(input))
    images = matching.voc_images(tree) or [name for name in tree.images if name not in others]
    splits = matching.with_splits(tree, images, "main", listing)
    return read_label_files(tree, splits, ".xml", _annotate, listing)


LAYOUT = Layout("voc", "VOC boxes", detect, read)
