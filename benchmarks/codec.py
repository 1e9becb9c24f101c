"""The codec's size and speed on one core, through the eager ops, beside other codecs'."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import PIL
import tensorflow as tf
from baseline import examples_in
from codec_plot import save_plot
from figures import Ratio, at_least, verdict
from other_codecs import CODECS, TF_PNG, Codec, Decode, ImageLike, with_tensorflow
from timing import race, report

import liquid_tf
from liquid_tf.base.threads import cores
from liquid_tf.images.files import probe, read_image, read_mask

AGAINST_PNG = {"packed": 28, "dense": 14}
_MOST_PIXELS = 15e6  # Bytes of a set, since some peers encode at about 1 MB a second.
_TURN = 0.1  # Seconds.


class Result(NamedTuple):
    size: float  # Against the raw pixels.
    rates: list[float]  # GB of pixels a second.


def _ours(format: str) -> Codec:
    def decoder(data: bytes, picture: ImageLike) -> Decode:
        return partial(liquid_tf.decode, tf.constant(data), dtype=tf.as_dtype(picture.pixels.dtype))

    return Codec(lambda picture: liquid_tf.encode(picture.pixels, format).numpy(), decoder)


_OURS = {format: _ours(format) for format in AGAINST_PNG}


def _read(folder: Path) -> list[ImageLike]:
    outs: dict[object, np.ndarray] = {}
    result = []
    for example in examples_in(folder, None):
        file, name = Path(str(example.image)).read_bytes(), example.name
        pixels = read_image(file, probe(file, name).channels, name).upright()
        out = outs.setdefault((pixels.shape, pixels.dtype), np.empty(pixels.shape, pixels.dtype))
        result.append(ImageLike(file, np.ascontiguousarray(pixels), out))
    return result


@contextmanager
def _one_core() -> Iterator[None]:
    """Eager ops run on the thread that calls them."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    yield
    os.sched_setaffinity(0, allowed)


def _turns(calls: list[Callable[[], Any]], images: list[ImageLike]) -> Callable[[], float]:
    """Each turn goes on through the images from where the last one ended."""
    endless = cycle(zip(calls, (image.pixels.nbytes / 1e9 for image in images), strict=True))

    def turn() -> float:
        end, done = time.perf_counter() + _TURN, 0.0
        while time.perf_counter() < end:
            call, gigabytes = next(endless)
            call()
            done += gigabytes
        return done

    return turn


def _checked(codec: Codec, data: bytes, image: ImageLike) -> Decode:
    decode = codec.decoder(data, image)
    image.out.fill(0)
    assert np.array(decode()).tobytes() == image.pixels.tobytes(), "The round trip fails."
    return decode


def _measure(codecs: dict[str, Codec], images: list[ImageLike], rounds: int) -> dict[str, Result]:
    with ThreadPoolExecutor(cores()) as pool:
        encoders = {codec.encode for codec in codecs.values()}
        encoded = {encode: list(pool.map(encode, images)) for encode in encoders}
    turns = {
        name: _turns(list(map(partial(_checked, codec), encoded[codec.encode], images)), images)
        for name, codec in codecs.items()
    }
    with _one_core():
        rates = race(turns, rounds)
    raw = sum(image.pixels.nbytes for image in images)
    sizes = {name: sum(map(len, encoded[codec.encode])) / raw for name, codec in codecs.items()}
    print(f"  {'':<28}{'of raw':>7}{'GB/s':>8}  {'packed against it':<32}dense against it")
    for name, own in rates.items():
        ratios = "".join(f"{Ratio.of(rates[format], own)!s:<32}" for format in _OURS)
        print(f"  {name:<28}{sizes[name]:>7.3f}{statistics.median(own):>8.3f}  {ratios}".rstrip())
    return {name: Result(sizes[name], rates[name]) for name in codecs}


def on_frames(folder: Path, masks: Path | None, rounds: int) -> list[str]:
    """Prints the figures for all images, which are PNGs. Returns a line for each target."""
    images = _read(folder)
    print(f"\ndecode: {len(images)} frames, with checksums")
    codecs = {TF_PNG: Codec(lambda image: image.file, with_tensorflow), **_OURS}
    results = _measure(codecs, images, 4 * rounds)
    if masks:
        files = [Path(str(example.mask)) for example in examples_in(folder, masks)]
        ids = [read_mask(file.read_bytes(), file.name) for file in files]
        size = sum(len(liquid_tf.encode(mask).numpy()) for mask in ids)
        share = size / sum(image.pixels.nbytes for image in images)
        print(f"  masks take {share:.3f} of their images' raw bytes")

    print("encode")
    tensors = [tf.constant(image.pixels) for image in images]
    encoders = {"tf.io.encode_png": tf.io.encode_png}
    encoders |= {format: partial(liquid_tf.encode, format=format) for format in _OURS}
    turns = {n: _turns([partial(f, t) for t in tensors], images) for n, f in encoders.items()}
    with _one_core():
        report(race(turns, rounds), "GB/s")
    png = results[TF_PNG].rates
    return [
        at_least(target, f"decode, {name} against decode_png", Ratio.of(results[name].rates, png))
        for name, target in AGAINST_PNG.items()
    ]


def _dominance(title: str, results: dict[str, Result]) -> str:
    beaten = [
        f"{name} is smaller than {format}, and {faster} as fast"
        for format in _OURS
        for name, peer in results.items()
        if name not in _OURS and peer.size < results[format].size
        if (faster := Ratio.of(peer.rates, results[format].rates)).median > 1
    ]
    text = "; ".join(beaten) or "no peer is both smaller and faster than either format"
    return verdict(not beaten, f"codecs, {title}: {text}")


def beside_others(folders: dict[str, Path], plot: Path | None, rounds: int) -> list[str]:
    """Prints a table for each folder. Returns a line for each, which names any better peer."""
    print(f"\nimagecodecs {imagecodecs.__version__}, Pillow {PIL.__version__}")
    everything = {}
    for title, folder in folders.items():
        found = _read(folder)
        images = found[:: int(sum(image.pixels.nbytes for image in found) // _MOST_PIXELS) + 1]
        able = {n: c for n, c in CODECS.items() if all(c.holds(i.pixels) for i in images)}
        print(f"\n{title}: {len(images)} of {len(found)} images, round trips checked")
        everything[title] = _measure(_OURS | able, images, rounds)
        if unable := [name for name in CODECS if name not in able]:
            print(f"  Not for these pixels: {'; '.join(unable)}")
    if plot:
        points = {
            title: {name: (own.size, statistics.median(own.rates)) for name, own in results.items()}
            for title, results in everything.items()
        }
        save_plot(points, list(_OURS), plot)
    return [_dominance(title, results) for title, results in everything.items()]
