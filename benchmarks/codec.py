"""The codec's size and speed on one core, beside TensorFlow's PNG ops, on a folder of images."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from baseline import examples_in
from timing import machine, race, report

import liquid_tf
from liquid_tf import pictures

FORMATS = ("packed", "dense")


def over(
    function: Callable[[Any], Any], inputs: list[tf.Tensor], gigabytes: float
) -> Callable[[], float]:
    def work() -> float:
        for each in inputs:
            function(each)
        return gigabytes

    return work


def main(images: Path, masks: Path | None, limit: int, rounds: int) -> None:
    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(1)
    examples = examples_in(images, masks)[:limit]
    files = [Path(str(example.image)).read_bytes() for example in examples]
    pixels = [
        tf.constant(
            pictures.read_image(file, pictures.probe(file, e.name).channels, e.name).upright()
        )
        for file, e in zip(files, examples, strict=True)
    ]
    dtype, raw = pixels[0].dtype, sum(image.numpy().nbytes for image in pixels)
    pngs = [
        tf.constant(file) if file.startswith(b"\x89PNG") else tf.io.encode_png(image)
        for file, image in zip(files, pixels, strict=True)
    ]
    encoded = {name: [liquid_tf.encode(image, name) for image in pixels] for name in FORMATS}
    for name in FORMATS:
        for data, image in zip(encoded[name], pixels, strict=True):
            np.testing.assert_array_equal(liquid_tf.decode(data, dtype=dtype), image)

    print(f"{machine()}\n{len(files)} images, {raw / 1e6:.1f} MB of pixels, all checked\nsize")
    png_size = sum(len(data.numpy()) for data in pngs)
    for name, stored in {"PNG": pngs, **encoded}.items():
        size = sum(len(data.numpy()) for data in stored)
        print(f"  {name:<24}{size / raw:>10.3f} of raw{size / png_size:>8.3f} of PNG")
    if masks:
        ids = [pictures.read_mask(Path(str(e.mask)).read_bytes(), e.name) for e in examples]
        size = sum(len(liquid_tf.encode(mask).numpy()) for mask in ids)
        print(f"  {'masks':<24}{size / raw:>10.3f} of the images' raw bytes")

    def decoding(name: str) -> Callable[[], float]:
        return over(lambda data: liquid_tf.decode(data, dtype=dtype), encoded[name], raw / 1e9)

    def encoding(name: str) -> Callable[[], float]:
        return over(lambda image: liquid_tf.encode(image, name), pixels, raw / 1e9)

    print("decode, with checksums")
    png = over(lambda data: tf.io.decode_png(data, dtype=dtype), pngs, raw / 1e9)
    report(race({"tf.io.decode_png": png, **{n: decoding(n) for n in FORMATS}}, rounds), "GB/s")
    print("encode")
    png = over(tf.io.encode_png, pixels, raw / 1e9)
    rivals = {"tf.io.encode_png": png, **{name: encoding(name) for name in FORMATS}}
    report(race(rivals, min(rounds, 3)), "GB/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="any folder of images")
    parser.add_argument("--masks", type=Path, help="also measure the size of these masks")
    parser.add_argument("--limit", type=int, default=100, help="the most images to take")
    parser.add_argument("--rounds", type=int, default=7)
    main(**vars(parser.parse_args()))
