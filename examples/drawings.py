"""Draws small datasets, so that the examples run without a download."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

SHAPES = ("circle", "square", "triangle")


def _drawing(shape: int, draws: random.Random) -> tuple[Image.Image, Image.Image]:
    """A bright shape on a dark background, and its mask, in which 0 is the background."""
    size = (draws.randint(72, 96), draws.randint(72, 96))
    mask = Image.new("L", size)
    circle = (size[0] // 2 + draws.randint(-8, 8), size[1] // 2 + draws.randint(-8, 8), 26)
    ImageDraw.Draw(mask).regular_polygon(circle, (60, 4, 3)[shape], fill=shape + 1)
    image = Image.new("RGB", size, tuple(draws.randint(0, 80) for _ in range(3)))
    colour = tuple(draws.randint(150, 255) for _ in range(3))
    image.paste(colour, mask=mask.point(lambda id: 255 * bool(id)))
    return image, mask


def draw_class_folders(folder: Path, count: int = 480) -> Path:
    draws = random.Random(0)
    for number in range(count):
        shape = number % len(SHAPES)
        (folder / SHAPES[shape]).mkdir(parents=True, exist_ok=True)
        _drawing(shape, draws)[0].save(folder / SHAPES[shape] / f"{number}.jpg")
    return folder


def draw_images_and_masks(folder: Path, count: int = 240) -> tuple[Path, Path]:
    draws, images, masks = random.Random(0), folder / "images", folder / "masks"
    for number in range(count):
        for image, into in zip(_drawing(number % 3, draws), (images, masks), strict=True):
            into.mkdir(parents=True, exist_ok=True)
            image.save(into / f"{number}.png")
    return images, masks


def draw_small_and_large(folder: Path, count: int = 96) -> tuple[Path, Path]:
    """Pairs for super-resolution, named as DIV2K's are."""
    draws, small, large = random.Random(0), folder / "small", folder / "large"
    small.mkdir(parents=True)
    large.mkdir()
    for number in range(count):
        image = _drawing(number % 3, draws)[0].crop((0, 0, 72, 72))
        image.save(large / f"{number:04}.png")
        image.reduce(2).save(small / f"{number:04}x2.png")
    return small, large
