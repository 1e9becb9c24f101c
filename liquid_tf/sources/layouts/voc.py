"""Pascal VOC's boxes: an XML file for each image."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from liquid_tf.base.errors import InputError
from liquid_tf.sources import matching
from liquid_tf.sources.files import File, head
from liquid_tf.sources.layouts import masks
from liquid_tf.sources.layouts.layout import Input, Layout
from liquid_tf.sources.layouts.split_lists import with_splits
from liquid_tf.sources.listing import Boxes, Entry
from liquid_tf.sources.text import ENCODING_HINT, MOST_DEPTH, SMALL_FILE, read_limited, read_text

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_READ_TAGS = ("name", "bndbox", "difficult")


def detect(input: Input) -> list[str]:
    found = input.tree.ending(".xml")
    starts = (head(input.tree.files[name], 1024).replace(b"\0", b"") for name in found[:20])
    return found if any(re.search(rb"(?i)<annotation[\s>]", start) for start in starts) else []


def _parse(data: bytes, file: File, encoding: str | None) -> tuple[Element, list[int]]:
    """The root, with bare tags in lower case, and the line of each of its objects."""
    parser, builder = expat.ParserCreate(encoding), TreeBuilder()
    content = data.lstrip()
    skipped_lines = data.count(b"\n", 0, len(data) - len(content))
    lines, open_tags = [], list[str]()

    def start(tag: str, _: Any) -> None:
        open_tags.append(tag.rpartition(":")[2].lower())
        if len(open_tags) > MOST_DEPTH:
            raise InputError(f"{file} is nested past the limit of {MOST_DEPTH} levels.")
        if open_tags[1:] == ["object"]:
            lines.append(skipped_lines + parser.CurrentLineNumber)
        builder.start(open_tags[-1], {})

    def doctype(*declaration: Any) -> None:
        if declaration[-1]:  # Entities can expand without bound.
            raise InputError(f"{file} has definitions in its DOCTYPE, which we do not read.")

    parser.StartElementHandler, parser.StartDoctypeDeclHandler = start, doctype
    parser.EndElementHandler = lambda _: builder.end(open_tags.pop())
    parser.CharacterDataHandler, parser.buffer_text = builder.data, True
    try:
        parser.Parse(content, True)
    except InputError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:
        hint = "" if data.isascii() or encoding else f" If it is whole: {ENCODING_HINT}"
        raise InputError(f"{file} is not valid XML: {error}.{hint}") from None
    root = builder.close()
    if root.tag != "annotation":
        raise InputError(f"{file} holds <{root.tag}>, not VOC's <annotation>.")
    return root, lines


def _number(element: Element, path: str) -> float:
    return float(element.findtext(path, "").replace(",", "."))


def _annotate(encoding: str | None, entry: Entry, file: File | None) -> Entry:
    data = b""
    if file:
        data = read_text(file, encoding).encode() if encoding else read_limited(file, SMALL_FILE)
    if not file or not data.strip():
        entry.boxes = Boxes([], [], str, iscrowd=[])
        return entry
    root, lines = _parse(data, file, encoding and "utf-8")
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
    entry.unread = [each.tag for each in root.findall("object/*") if each.tag not in _READ_TAGS]
    with suppress(ValueError):
        height, width = _number(root, "size/height"), _number(root, "size/width")
        entry.stated_size = (height, width, str(file)) if height and width else None
    return entry


def read(input: Input) -> Iterator[Entry]:
    tree, own_masks = input.tree, set(masks.detect(input))
    images = matching.voc_images(tree) or [name for name in tree.images if name not in own_masks]
    annotate = partial(_annotate, input.options.encoding)
    splits = with_splits(input, images)
    return matching.read_label_files(tree, splits, ".xml", annotate, input.listing)


LAYOUT = Layout("voc", "VOC boxes", detect, read)
