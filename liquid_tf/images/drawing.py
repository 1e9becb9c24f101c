"""Drawings of a loaded batch, for people: masks tinted, boxes outlined, and points dotted."""

import colorsys
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_TINT = 0.45
_GAP, _LINE = 4, 14  # On a sheet, in pixels: around a drawing, and for a line of its caption.


def _color(id: int) -> tuple[int, ...]:
    """Steps of the golden ratio spread the hues. Ids 5, 8 or 13 apart differ in shade instead."""
    shade = colorsys.hsv_to_rgb(id * 0.618034 % 1, *((0.95, 1), (0.4, 1), (1, 0.55))[id % 3])
    return tuple(round(255 * channel) for channel in shade)


def class_name(class_names: Sequence[str], id: int) -> str:
    """On one line, whatever the name holds."""
    name = class_names[id] if 0 <= id < len(class_names) else str(id)
    return name if name.isprintable() else repr(name)


def _as_rgb(images: np.ndarray) -> np.ndarray:
    """Other types than uint8 are stretched, since 16-bit samples seldom use their whole range."""
    shown = images[..., :3] if images.shape[-1] >= 3 else images[..., :1].repeat(3, axis=-1)
    if shown.dtype == np.uint8:
        return shown.copy()
    shown = np.nan_to_num(shown.astype(np.float32), posinf=0, neginf=0)
    low, high = shown.min(initial=0), shown.max(initial=0)
    return np.rint((shown - low) * (255 / (high - low or 1))).astype(np.uint8)


def _tint(drawing: np.ndarray, mask: np.ndarray, ignore_value: int) -> None:
    marked = mask != ignore_value
    ids, places = np.unique(mask[marked], return_inverse=True)
    colors = np.array([_color(int(id)) for id in ids]).reshape(-1, 3)
    drawing[marked] = np.rint((1 - _TINT) * drawing[marked] + _TINT * colors[places])


def _corners(boxes: np.ndarray, format: str, height: int, width: int) -> np.ndarray:
    """Boxes in any of `Targets`' formats as x0, y0, x1, y1 in pixels."""
    step = -1 if "yxyx" in format or "yxhw" in format else 1
    first, second = boxes[:, :2][:, ::step], boxes[:, 2:][:, ::step]
    low = first - second / 2 if "center" in format else first
    high = low + second if format.endswith(("wh", "hw")) else second
    return np.hstack([low, high]) * ([width, height] * 2 if format.startswith("rel_") else 1)


def _outline(drawing: np.ndarray, corners: np.ndarray, ids: list[int], names: list[str]) -> None:
    image = Image.fromarray(drawing)
    pen, font = ImageDraw.Draw(image), ImageFont.load_default()
    for (x0, y0, x1, y1), id, name in zip(np.rint(corners).tolist(), ids, names, strict=True):
        pen.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), outline=_color(id), width=2)
        _, _, right, bottom = font.getbbox(name)
        top = max(y0 - bottom, 0)
        pen.rectangle((x0, top, x0 + right + 1, top + bottom), fill=_color(id))
        light = np.dot(_color(id), (0.3, 0.59, 0.11)) > 120
        pen.text((x0 + 1, top), name, fill="black" if light else "white", font=font)
    drawing[...] = image


def draw(
    images: Any,
    masks: Any = None,
    boxes: Mapping[str, Any] | None = None,
    box_format: str = "xyxy",
    class_names: Sequence[str] = (),
    ignore_value: int | None = None,
    binary_masks: bool = False,
) -> np.ndarray:
    """Takes a batch's features as `dataset` gives them. Returns uint8 [batch, height, width, 3].

    With `binary_masks`, as the manifest has it, the object is tinted and the background is not.
    """
    drawings = _as_rgb(np.asarray(images))
    if masks is not None:
        masks = np.asarray(masks)
        if ignore_value is None:
            ignore_value = 0 if binary_masks else np.iinfo(masks.dtype).max
        for drawing, mask in zip(drawings, masks[..., 0], strict=True):
            _tint(drawing, mask, ignore_value)
    if boxes is not None:
        each = zip(drawings, np.asarray(boxes["boxes"]), np.asarray(boxes["labels"]), strict=True)
        for drawing, own, labels in each:
            corners = _corners(own[labels >= 0], box_format, *drawing.shape[:2])
            ids = labels[labels >= 0].tolist()
            _outline(drawing, corners, ids, [class_name(class_names, id) for id in ids])
    return drawings


def draw_points(drawings: np.ndarray, points: Any) -> None:
    """Marks the visible ones of a batch's points, each in the colour of its index."""
    for drawing, own in zip(drawings, np.asarray(points), strict=True):
        image = Image.fromarray(drawing)
        pen = ImageDraw.Draw(image)
        for place in np.argwhere(own[..., 2] > 0):
            x, y, _ = own[tuple(place)].tolist()
            pen.ellipse((x - 3, y - 3, x + 2, y + 2), _color(int(place[-1])), "black")
        drawing[...] = image


def draw_panels(pixels: Any, scale: int, fill: float | None) -> np.ndarray:
    """Draws a batch of other images at the size of the first. With a `fill`, they are maps."""
    pixels = np.asarray(pixels)[:, scale // 2 :: scale, scale // 2 :: scale]
    if fill is None:
        return _as_rgb(pixels)
    values = np.where(pixels == fill, 0, pixels).astype(np.float32)
    return np.concatenate([_as_rgb(each[None]) for each in values])


def contact_sheet(
    drawings: np.ndarray, captions: Sequence[str], columns: int | None = None
) -> np.ndarray:
    """Lays out what `draw` gives. A caption may have several lines. Long ones show their end."""
    count, height, width, _ = drawings.shape
    lines = max(len(caption.splitlines()) for caption in captions)
    columns = columns or math.ceil(math.sqrt(count))
    across, down = width + _GAP, height + lines * _LINE + _GAP
    size = (_GAP + columns * across, _GAP + math.ceil(count / columns) * down)
    sheet = Image.new("RGB", size, "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default()
    for number, (drawing, caption) in enumerate(zip(drawings, captions, strict=True)):
        left, top = _GAP + number % columns * across, _GAP + number // columns * down
        sheet.paste(Image.fromarray(drawing), (left, top))
        for row, line in enumerate(caption.splitlines()):
            line = line[-width:]
            while font.getlength(line) > width:
                line = line[1:]
            pen.text((left, top + height + row * _LINE), line, fill="black", font=font)
    return np.asarray(sheet)
