"""What went into the datasets in golden/v1, as formulas. Nothing here may ever change."""

from pathlib import Path

import numpy as np

GOLDEN = Path(__file__).parents[1] / "golden/v1"

# The datasets that differ only in their samples: channels, type, and each image's format.
PLAIN = {
    "grey16": (1, np.uint16, ["source", "dense", "packed", "raw"]),
    "rgba": (4, np.uint8, ["source", "dense", "packed", "raw"]),
    "bands": (16, np.uint16, ["dense", "packed"]),
}


def pixels(number, channels=3, dtype=np.uint8):
    y, x, c = np.indices((66 + number, 70, channels))
    return (
        (x * 3 + y * y // 16 + (x * y * 7 + number) % 5 + c * 40)
        * (y > 9)
        * np.dtype(dtype).itemsize ** 7
    ).astype(dtype)


def small(number, channels, dtype):
    return pixels(number, channels, dtype)[5:, :9]


def mask(number):
    return (np.indices((66 + number, 70, 1)).sum(axis=0) // 30).astype(np.uint8)


def annotations(number):
    """Of `whole`, as `Writer.write` takes them."""
    boxes = range((number + 1) % 3)
    return {
        "name": f"é/{number}",
        "label": number % 3,
        "boxes": {
            "boxes": [[1 + box, 2 + number, 30.5, 40] for box in boxes],
            "labels": [2 - box for box in boxes],
            "iscrowd": [(box + number) % 2 for box in boxes],
        },
        "features": {
            "flag": number % 2 == 0,
            "id": np.int64(number - 2**40),
            "note": "ü" * number,
            "points": np.arange(2 * len(boxes), dtype=np.uint16).reshape(-1, 2) + 65000,
            "pose": np.array([number, 0.5], np.float32),
            "tags": ["x", str(number)],
            "time": number + 0.1,
        },
    }


def with_parts(number):
    """Example `number` of the dataset v2/parts, as the arrays that `Examples` gives."""
    height, width = 9 + number, 66
    counts = np.arange(height * width * 12, dtype=np.uint32).reshape(height, width, 12) + number
    bits = counts * np.uint32(2654435761)  # Any pattern, such as a NaN with a payload.
    return {
        "image": bits[..., :2].astype(np.uint16).view(np.float16),
        "large": counts.astype(np.uint8).reshape(2 * height, 2 * width, 3),
        "disparity": bits[..., :1].copy().view(np.float32),
        "ids": counts[..., :1].astype(np.uint16),
        "joints": (1 + counts[0, :number, :9] % 8).astype(np.float32).reshape(number, 3, 3),
        "dots": (1 + counts[1, :number, :3] % 8).astype(np.float32),
        "label": np.arange(number),
    }
