"""Times examples of several parts, and float depth, against their targets.

    python benchmarks/parts.py FRAMES DEPTHS [--only=stereo,apart,floats] [--keep=FOLDER]

FRAMES is a folder of 2048x1024 PNGs, and each one's right view is the next. DEPTHS has KITTI's
16-bit depth maps, whose holes are filled, and which are then enlarged to the frames' size.
"""

import argparse
import io
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tifffile
from baseline import batched, encoded_files, random_crop
from figures import Ratio, at_least
from loader import WORKLOADS
from PIL import Image
from scipy import ndimage
from timing import machine, report

import liquid_tf
from liquid_tf.storage.manifest import MANIFEST

BATCH_SIZE = WORKLOADS["crops"]["batch_size"]
ENDLESS: dict[str, Any] = {"epochs": None, "remainder": "drop", "device": "cpu", "seed": 0}
STEREO = ("image", "right", "depth")


def _dense_depth(path: Path, size: tuple[int, int]) -> np.ndarray:
    """In metres. Interpolation leaves noise in every bit of the mantissa, as a renderer does."""
    sparse = np.asarray(Image.open(path))
    sparse = sparse[np.flatnonzero(sparse.any(axis=1))[0] :]
    nearest = ndimage.distance_transform_edt(sparse == 0, return_indices=True)[1]
    metres = Image.fromarray(sparse[tuple(nearest)].astype(np.float32) / 256)
    return np.asarray(metres.resize(size, Image.Resampling.BILINEAR))


def _rate(batches: Iterable[Any], size: int = BATCH_SIZE, seconds: float = 1) -> float:
    """Examples a second. The iterator ends with its turn, so it cannot work during a rival's."""
    iterator = iter(batches)
    next(iterator)
    for duration in (seconds / 2, seconds):  # The first lets it settle.
        start, count = time.perf_counter(), 0
        while (spent := time.perf_counter() - start) < duration:
            next(iterator)
            count += size
    return count / spent


def _decoded(left: tf.Tensor, right: tf.Tensor, depth: tf.Tensor) -> tuple[tf.Tensor, ...]:
    return (
        tf.io.decode_png(left, 3),
        tf.io.decode_png(right, 3),
        tf.io.decode_png(depth, 1, tf.uint16),
    )


class Benchmark:
    def __init__(self, frames: Path, depths: Path, scratch: Path, rounds: int) -> None:
        self._scratch, self._rounds = scratch, rounds
        self._frames, self._sparse = sorted(frames.glob("*.png")), sorted(depths.glob("*.png"))

    @cached_property
    def _metres(self) -> list[np.ndarray]:
        return [_dense_depth(path, Image.open(self._frames[0]).size) for path in self._sparse]

    @cached_property
    def _files(self) -> list[list[Path]]:
        """The PNGs of the left views, the right views and the depths."""
        depths = [self._scratch / path.name for path in self._sparse]
        for number, path in enumerate(depths):
            if not path.exists():
                Image.fromarray(np.rint(256 * self._metres[number]).astype(np.uint16)).save(path)
        left = self._frames
        return [left, [*left[1:], left[0]], list(islice(cycle(depths), len(left)))]

    def _written(self, name: str, examples: Iterable[tuple[Any, dict[str, Any]]]) -> Path:
        """In the default mix."""
        if not ((data := self._scratch / name) / MANIFEST).exists():
            with liquid_tf.Writer(data) as writer:
                for image, features in examples:
                    writer.write(image, features=features)
        return data

    def _stereo(self) -> Any:
        examples = (
            (left, {"right": liquid_tf.Image(right), "depth": liquid_tf.Map(depth)})
            for left, right, depth in zip(*self._files, strict=True)
        )
        data = self._written("stereo", examples)
        stored = liquid_tf.Examples(data)[1]
        for name, paths in zip(STEREO, self._files, strict=True):
            np.testing.assert_array_equal(
                stored[name], np.atleast_3d(np.asarray(Image.open(paths[1])))
            )
        return liquid_tf.dataset(data, features=STEREO, **WORKLOADS["crops"], **ENDLESS)

    def _race(self, title: str, rivals: dict[str, Callable[[], float]]) -> dict[str, list[float]]:
        print(title)
        rounds = [[measure() for measure in rivals.values()] for _ in range(self._rounds)]
        rates = dict(zip(rivals, map(list, zip(*rounds, strict=True)), strict=True))
        report(rates, "examples/s")
        return rates

    def stereo(self) -> Iterator[str]:
        pngs = encoded_files(self._files)
        from_pngs = batched(pngs, lambda *own: random_crop(*_decoded(*own)), BATCH_SIZE)
        cached = batched(pngs.map(_decoded), random_crop, BATCH_SIZE)
        rivals: dict[str, Callable[[], float]] = {
            "tf.data": partial(_rate, from_pngs, seconds=2),
            "tf.data, cached pixels": partial(_rate, cached),
            "liquid_tf": partial(_rate, self._stereo()),
        }
        rates = self._race("Random crops of a stereo pair with 16-bit depth", rivals)
        given = sum(path.stat().st_size for column in self._files for path in column)
        print(
            f"  stored bytes: {liquid_tf.info(self._scratch / 'stereo').bytes / given:.2f}x PNG's"
        )
        ours = rates["liquid_tf"]
        yield at_least(60, "Stereo crops, against tf.data", Ratio.of(ours, rates["tf.data"]))
        yield f"{'':<10}against cached pixels: {Ratio.of(ours, rates['tf.data, cached pixels'])}"

    def apart(self) -> Iterator[str]:
        """Each side draws its own crops, which are as large."""
        stored = [
            self._written(name, ((path, {}) for path in paths))
            for name, paths in zip(STEREO, self._files, strict=True)
        ]
        each = [liquid_tf.dataset(data, **WORKLOADS["crops"], **ENDLESS) for data in stored]
        rivals: dict[str, Callable[[], float]] = {
            "three datasets": partial(_rate, tf.data.Dataset.zip(*each)),
            "three parts": partial(_rate, self._stereo()),
        }
        theirs, ours = self._race("The same crops, from a dataset for each part", rivals).values()
        yield at_least(1, "Three parts, against three datasets", Ratio.of(ours, theirs))

    def floats(self) -> Iterator[str]:
        """Each side decodes whole maps on one thread. The TIFFs are in memory."""
        metres = self._metres
        blank = np.zeros(metres[0].shape, np.uint8)
        data = self._written("floats", ((blank, {"depth": liquid_tf.Map(own)}) for own in metres))
        np.testing.assert_array_equal(liquid_tf.Examples(data)[0]["depth"][..., 0], metres[0])
        options = liquid_tf.Options(threads=1)
        loader = liquid_tf.Loader(data, features="depth", batch_size=1, options=options, **ENDLESS)

        def read(tiffs: list[bytes]) -> float:
            maps = (tifffile.imread(io.BytesIO(own), maxworkers=1) for own in cycle(tiffs))
            return _rate(maps, size=1, seconds=0.3)

        rivals, sizes = {}, {"liquid_tf": liquid_tf.info(data).bytes}
        for name, predictor in {"deflate": False, "deflate, predictor": True}.items():
            tiffs = [io.BytesIO() for _ in metres]
            for file, own in zip(tiffs, metres, strict=True):
                tifffile.imwrite(file, own, compression="zlib", predictor=predictor)
            rivals[name] = partial(read, [file.getvalue() for file in tiffs])
            sizes[name] = sum(file.getbuffer().nbytes for file in tiffs)
        rates = self._race("float32 depth", {**rivals, "liquid_tf": partial(_rate, loader, 1, 0.3)})
        for name, size in sizes.items():
            print(
                f"  {name:<24}{size / len(metres) / 1e6:>10.2f} MB of {metres[0].nbytes / 1e6:.2f}"
            )
        for name in rivals:
            ratio = Ratio.of(rates["liquid_tf"], rates[name])
            yield at_least(5, f"float32 depth, against TIFF with {name}", ratio)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path)
    parser.add_argument("depths", type=Path)
    parser.add_argument("--only", default="stereo,apart,floats")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the inputs between runs")
    given = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        (folder := given.keep or Path(scratch)).mkdir(exist_ok=True)
        benchmark = Benchmark(given.frames, given.depths, folder, given.rounds)
        verdicts = [line for name in given.only.split(",") for line in getattr(benchmark, name)()]
    print(*verdicts, sep="\n")


if __name__ == "__main__":
    main()
