"""The size of `dct`, and its decoding on one core with checksums, beside libjpeg-turbo's.

    python benchmarks/dct.py imagenet coco voc --lossless kodak

LIQUID_TF_SIMD=avx2 holds our decoder to that instruction set.
"""

import argparse
import ctypes
import io
import os
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
from figures import Ratio, at_least, verdict
from PIL import Image
from timing import machine, race

from liquid_tf.base import native
from liquid_tf.images.files import probe, read_image
from liquid_tf.images.formats import DCT, Encodings

_MOST_GROWTH, _LEAST_SPEEDUP = 1.3, 5
_QUALITIES = (30, 50, 75, 90, 95, 100)
_TURN_BYTES = 100e6  # Of pixels. A smaller set is decoded several times in a turn.


def _decode_ours(payload: bytes, window: native.Window) -> None:
    loan, size = native.Loan(), ctypes.c_size_t(len(payload))
    native.check(
        native.functions.liquid_decode(payload, size, ctypes.byref(window), ctypes.byref(loan))
    )
    loan.release(loan.owner)


def _turn(calls: list[Callable[[], object]], pixel_bytes: int) -> float:
    passes = max(round(_TURN_BYTES / pixel_bytes), 1)
    for call in calls * passes:
        call()
    return passes * pixel_bytes / 1e9


def measure(title: str, files: list[bytes], rounds: int) -> tuple[float, Ratio]:
    """Prints a row. Returns the growth in bytes, and the speed against libjpeg-turbo's.

    Both decoders write into memory that they have used before. Only ours applies EXIF turns.
    """
    ours: list[Callable[[], object]] = []
    theirs: list[Callable[[], object]] = []
    growths, stored, pixel_bytes = [], 0, 0
    room = np.empty(native.MAX_IMAGE_BYTES, np.uint8)
    for file in files:
        image = Encodings(file, read_image(file, probe(file, title).channels, title))
        format = image.nearest(DCT)
        stored += format.size(image)
        if format is not DCT:
            continue
        out = room[: image.pixel_bytes].reshape(image.decoded.stored.shape)
        theirs.append(partial(imagecodecs.jpeg8_decode, file, out=out))
        theirs[-1]()
        assert np.array_equal(out, image.decoded.stored), "The two decoders differ."
        height, width, _ = image.decoded.upright().shape
        ours.append(partial(_decode_ours, image.payload(DCT), native.Window(0, 0, height, width)))
        growths.append(DCT.size(image) / len(file))
        pixel_bytes += image.pixel_bytes
    turns = {"ours": ours, "theirs": theirs}
    rates = race({name: partial(_turn, each, pixel_bytes) for name, each in turns.items()}, rounds)
    growth, speed = stored / sum(map(len, files)), Ratio.of(rates["ours"], rates["theirs"])
    medians = "".join(f"{statistics.median(each):>9.2f}" for each in rates.values())
    held = f"{len(ours)}/{len(files)}"
    print(f"{title:<26}{held:>9}{growth:>7.3f}{max(growths):>7.2f}{medians}  {speed}", flush=True)
    return growth, speed


def _at_each_quality(folder: Path) -> Iterator[tuple[str, list[bytes]]]:
    images = [Image.open(path).convert("RGB") for path in sorted(folder.rglob("*.png"))]
    for quality, sampling in [*((each, "4:2:0") for each in _QUALITIES), (90, "4:4:4")]:
        files = [io.BytesIO() for _ in images]
        for image, file in zip(images, files, strict=True):
            image.save(file, "JPEG", quality=quality, subsampling=sampling)
        yield f"{folder.name}, q{quality}, {sampling}", [file.getvalue() for file in files]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="of JPEGs, at any depth")
    parser.add_argument(
        "--lossless", type=Path, nargs="*", default=[], help="folders of PNGs, for each quality"
    )
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args()
    print(f"{machine()}, {imagecodecs.jpeg8_version()}")
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print(f"{'':<26}{'held':>9}{'bytes':>7}{'worst':>7}{'dct GB/s':>9}{'turbo':>9}  speed")
    verdicts = []
    for folder in flags.folders:
        paths = (path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
        growth, speed = measure(
            folder.name, list(map(Path.read_bytes, sorted(paths))), flags.rounds
        )
        size = f"size, {folder.name}: {growth:.3f}x, target {_MOST_GROWTH}x"
        verdicts.append(verdict(growth <= _MOST_GROWTH, size))
        verdicts.append(at_least(_LEAST_SPEEDUP, f"decode, {folder.name}", speed))
    for folder in flags.lossless:
        for title, files in _at_each_quality(folder):
            measure(title, files, flags.rounds)
    print("\n".join(verdicts))


if __name__ == "__main__":
    main()
