"""Times loading a folder with no conversion, and views of a dataset, against their targets.

    python benchmarks/subsets.py IMAGENET_FOLDER [--frames=FOLDER] [--only=first,later]

The folder has a folder of JPEGs for each class.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import keras
import numpy as np
from baseline import examples_in, plain_tf_data
from figures import Ratio, at_least, verdict
from loader import WORKLOADS
from PIL import Image
from timing import machine, race, report

import liquid_tf
from liquid_tf.storage import index
from liquid_tf.storage.manifest import MANIFEST, read_manifest
from liquid_tf.storage.schema import Example

TRAINING = {**WORKLOADS["imagenet"], "device": "cpu", "seed": 0}
COPIES = 5  # Of each file, so that an epoch is long beside the work that is done ahead.
MANY_FILES, MANY_EXAMPLES = 100_000, 10_000_000


def _pulling(dataset: Any, steps: int) -> Callable[[], float]:
    batches = iter(dataset)

    def work() -> float:
        return sum(len(batch[0]) for batch in islice(batches, steps))

    work()
    return work


def _endless(source: Any) -> Any:
    return liquid_tf.dataset(source, epochs=None, remainder="drop", **TRAINING)


def _reported(title: str, rates: dict[str, list[float]]) -> dict[str, Ratio]:
    """Gives each rival's ratio to the first."""
    print(title)
    report(rates, "examples/s")
    return {name: Ratio.of(own, next(iter(rates.values()))) for name, own in rates.items()}


class Benchmark:
    def __init__(self, images: Path, frames: Path | None, scratch: Path, rounds: int) -> None:
        self._frames, self._scratch, self._rounds = frames, scratch, rounds
        self._files = sorted(images.absolute().glob("*/*"))
        self._folder = self._linked(COPIES * len(self._files))

    def _linked(self, count: int) -> Path:
        """Class folders with that many links to copies of the files."""
        folder = self._scratch / f"files-{count}"
        if not folder.exists():
            first: dict[Path, Path] = {}
            for number, file in enumerate(islice(cycle(self._files), count)):
                link = folder / file.parent.name / f"{number}{file.suffix}"
                link.parent.mkdir(parents=True, exist_ok=True)
                if first.setdefault(file, link) == link:
                    shutil.copyfile(file, link)
                else:
                    os.link(first[file], link)
        return folder

    def _converted(self, mix: str, copy: str = "") -> Path:
        data = self._scratch / f"{mix}{copy}"
        if not (data / MANIFEST).exists():
            liquid_tf.convert(self._folder, data, mix=mix, verbose=False)
        return data

    def _race(self, title: str, rivals: dict[str, Callable[[], float]]) -> dict[str, Ratio]:
        return _reported(title, race(rivals, self._rounds))

    def _first(self, workload: str, folder: Path, examples: list[Example]) -> str:
        """tf.data is warm, and has the files' bytes in memory. We list and read them each time."""
        settings = {**WORKLOADS[workload], "device": "cpu", "seed": 0}
        plain = plain_tf_data(examples, workload, settings["batch_size"])
        steps = max(len(examples) // settings["batch_size"], 12)

        def first_epoch() -> float:
            return sum(len(images) for images, _ in liquid_tf.dataset(folder, **settings))

        first_epoch()
        rates: dict[str, list[float]] = {"tf.data": [], "folder": []}
        for _ in range(self._rounds):
            # Its iterator lasts one turn, or it would fill its prefetch buffer during ours.
            rates["tf.data"] += race({"": _pulling(plain, steps)}, 1)[""]
            rates["folder"] += race({"": first_epoch}, 1)[""]
        ratio = _reported(f"The first epoch of {workload}", rates)["folder"]
        return at_least(0.7, f"A folder's first epoch of {workload}, against tf.data", ratio)

    def first(self) -> Iterator[str]:
        yield self._first("imagenet", self._folder, examples_in(self._folder, None))

    def frames(self) -> Iterator[str]:
        if folder := self._frames:
            yield self._first("frames", folder, examples_in(folder / "images", folder / "masks"))

    def later(self) -> Iterator[str]:
        steps = 2 * COPIES * len(self._files) // TRAINING["batch_size"]
        sources = {"converted": self._converted("auto"), "folder": self._folder}
        rivals = {name: _pulling(_endless(source), steps) for name, source in sources.items()}
        ratios = self._race(
            f"Later epochs, beside {liquid_tf.info(sources['converted']).mix}", rivals
        )
        yield at_least(0.9, "A folder's later epochs, against the dataset", ratios["folder"])

    def start(self) -> Iterator[str]:
        folder = self._linked(MANY_FILES)
        openers = {
            "Keras": lambda: keras.utils.image_dataset_from_directory(
                folder, image_size=(224, 224), batch_size=64, verbose=False
            ),
            "liquid_tf": lambda: liquid_tf.dataset(folder, **TRAINING),
        }
        seconds: dict[str, list[float]] = {name: [] for name in openers}
        for _ in range(3):
            for name, open_dataset in openers.items():
                start = time.perf_counter()
                batches = iter(open_dataset())
                next(batches)
                seconds[name].append(time.perf_counter() - start)
                del batches
        theirs, ours = map(statistics.median, seconds.values())
        yield verdict(
            ours <= theirs + 2,
            f"First batch of {MANY_FILES:,} files: {ours:.2f} s, target Keras's {theirs:.2f} + 2",
        )

    def views(self) -> Iterator[str]:
        whole = liquid_tf.Examples(self._converted("dct"))
        other = liquid_tf.Examples(self._converted("dct", "-again"))
        tenth = whole.select(np.random.default_rng(0).permutation(len(whole))[: len(whole) // 10])
        sources = {"whole": whole, "a tenth": tenth, "a mix of two": {whole: 0.7, other: 0.3}}
        rivals = {name: _pulling(_endless(source), 60) for name, source in sources.items()}
        for name, ratio in list(self._race("Views", rivals).items())[1:]:
            yield at_least(0.9, f"{name.capitalize()}, against the whole dataset", ratio)

    def _ten_million(self) -> Path:
        """A dataset whose index has that many rows. They all name the same few records."""
        data = self._scratch / "many"
        if not data.exists():
            with liquid_tf.Writer(data) as writer:
                for label in range(10):
                    writer.write(np.zeros((1, 1, 3), np.uint8), label=label)
            manifest = read_manifest(data)
            split = manifest.splits["train"]
            rows = np.resize(index.stored_rows(data, manifest.schema, split), MANY_EXAMPLES)
            shards = [replace(split.shards[0], records=MANY_EXAMPLES)]
            split = replace(split, salt=index.seal_index(rows), shards=shards)
            rows.tofile(data / split.index)
            (data / MANIFEST).write_text(replace(manifest, splits={"train": split}).to_json())
        return data

    def select(self) -> Iterator[str]:
        data = self._ten_million()
        order = np.random.default_rng(0).permutation(MANY_EXAMPLES)
        choosers = {
            "indices": lambda examples: order[: MANY_EXAMPLES // 2],
            "labels < 5, with reading the labels": lambda examples: examples.labels < 5,
        }
        for name, choose in choosers.items():
            start = time.perf_counter()
            examples = liquid_tf.Examples(data)
            which = choose(examples)
            tracemalloc.start()
            half = examples.select(which)
            seconds = time.perf_counter() - start
            kept, peak = (size / len(half) for size in tracemalloc.get_traced_memory())
            tracemalloc.stop()
            yield verdict(
                seconds <= 2 and peak <= 16,
                f"select of {len(half):,} by {name}: {seconds:.2f} s, target 2; {kept:.1f} bytes a "
                f"chosen example and {peak:.1f} at the peak, target 16",
            )

    def index(self) -> Iterator[str]:
        examples = liquid_tf.Examples(self._converted("dct"))
        order = np.random.default_rng(0).permutation(len(examples))[:400].tolist()
        files = [self._folder / name for name in examples.names[order]]

        def pillow(file: Path) -> Image.Image:
            with Image.open(file) as image:
                return image.convert("RGB")

        rivals = {
            "Pillow": lambda: sum(pillow(file).width > 0 for file in files),
            "examples[i]": lambda: sum(examples[i]["image"].size > 0 for i in order),
        }
        ratios = self._race("Random access", rivals)
        yield at_least(3, "examples[i], against Pillow", ratios["examples[i]"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--frames", type=Path, help="a folder with images/ and masks/ of PNGs")
    parser.add_argument("--only", default="first,frames,later,start,views,select,index")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the inputs between runs")
    given = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(given.images, given.frames, given.keep or Path(scratch), given.rounds)
        verdicts = [line for name in given.only.split(",") for line in getattr(benchmark, name)()]
    print(*verdicts, sep="\n")


if __name__ == "__main__":
    main()
