"""JPEG datasets behind slow storage, and as large photos, beside tuned tf.data.

capped: all `dct`, where storage gives 4 times the bytes a second that tf.data consumes.
large: large photos after `convert(max_size=512, quality=90)`.
mosaics: makes 12-megapixel JPEGs for `large` by tiling small ones.

The workload is peers.py's imagenet, and the loaders take turns as they do there. tf.data has its
files in memory, so no cap or storage could make it faster.
"""

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from baseline import examples_in
from figures import Ratio, at_least, verdict
from job import Job, size_of
from PIL import Image, ImageOps
from timing import machine, report
from worker import Rival, Schedule, Worker, load_all, rates_in_turns

from liquid_tf.base.threads import cores
from liquid_tf.images.shrinking import Shrink

_HEADROOM = 4
_MAX_SIZE, _QUALITY = 512, 90
_MOSAIC, _CELL = (4000, 3000), (500, 375)  # Width and height.
_TF_DATA = Rival("baseline", (False,))


def _job(folder: Path) -> Job:
    files = [Path(str(example.image)) for example in examples_in(folder, None)]
    return Job("imagenet", folder, None, [files], [])


class Turns(ExitStack):
    def __init__(self, rounds: int, seconds: float) -> None:
        super().__init__()
        self.scratch = Path(self.enter_context(TemporaryDirectory()))
        self.workers: dict[str, Worker] = {}
        self._schedule = Schedule(rounds, seconds)

    def load(self, rivals: dict[str, tuple[Rival, Job]]) -> dict[str, int]:
        """Starts them side by side, and returns the bytes of each one's dataset."""
        for name, (rival, _) in rivals.items():
            worker = Worker(rival, self.scratch / name)
            self.workers[name] = self.enter_context(closing(worker))
        return load_all(self.workers, lambda name: self.workers[name].load(rivals[name][1]))[0]

    def rates(self) -> dict[str, list[float]]:
        return rates_in_turns(self.workers, self._schedule)


def capped(turns: Turns, images: Path) -> None:
    job = _job(images)
    ours = Rival("loader", ("dct",))
    sizes = turns.load({"tf.data": (_TF_DATA, job), "liquid_tf, dct": (ours, job)})
    file_bytes = sizes["tf.data"] / len(job)
    consumed = statistics.median(turns.workers["tf.data"].turn(0.5, 0.5).rate for _ in range(3))
    cap = _HEADROOM * consumed * file_bytes
    worker = turns.workers["liquid_tf, dct"]
    worker.rival = replace(ours, options={"max_read_rate": cap})
    worker.load(job)
    rates = turns.rates()
    print(f"{len(job)} images, and storage of {cap / 1e6:.0f} MB/s")
    report(rates, "a second")
    # If the machine has slowed down since the cap was set, the cap is more than 4 times what
    # tf.data consumes. So tf.data counts with the faster of its rates then and now.
    rival = [max(rate, consumed) for rate in rates["tf.data"]]
    print(f"The cap was set when tf.data gave {consumed:.0f} a second.")
    print(at_least(3, "dct against tf.data", Ratio.of(rates["liquid_tf, dct"], rival)))


def _shrink(source: Path, target: Path, file: Path) -> None:
    image = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
    shrink = Shrink.to_fit(image.height, image.width, _MAX_SIZE, _QUALITY)
    assert shrink, f"{file} is not a large photo."
    (small := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
    image = image.resize((shrink.width, shrink.height), Image.Resampling.BICUBIC)
    image.save(small, "JPEG", quality=_QUALITY)


def large(turns: Turns, images: Path) -> None:
    job, shrunken = _job(images), turns.scratch / "shrunken"
    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(partial(_shrink, images, shrunken), job.files[0]))
    limit = {"max_size": _MAX_SIZE, "quality": _QUALITY}
    rivals = {
        # A turn lasts at least 8 batches, which would take it half a minute with 64 in each.
        "tf.data": (_TF_DATA, replace(job, own_batch_size=8)),
        "liquid_tf": (
            Rival("loader", ("auto",), options={"limit": limit, "shrunken": shrunken}),
            job,
        ),
        "tf.data, shrunken JPEGs": (_TF_DATA, _job(shrunken)),
    }
    sizes = turns.load(rivals)
    rates = turns.rates()
    print(f"{len(job)} photos:", "; ".join(f"{k} {size / 1e6:.1f} MB" for k, size in sizes.items()))
    report(rates, "a second")
    ours, share = rates["liquid_tf"], sizes["liquid_tf"] / sizes["tf.data"]
    print(f"Against tf.data on shrunken JPEGs: {Ratio.of(ours, rates['tf.data, shrunken JPEGs'])}")
    print(at_least(50, "against tf.data on the files", Ratio.of(ours, rates["tf.data"])))
    print(verdict(share <= 0.05, f"of the files' bytes: {share:.3f}, target 0.05"))


def mosaics(images: Path, output: Path, count: int) -> None:
    cells = [ImageOps.fit(Image.open(file).convert("RGB"), _CELL) for file in _job(images).files[0]]
    random = np.random.RandomState(0)
    output.mkdir(parents=True)
    for number in range(count):
        mosaic = Image.new("RGB", _MOSAIC)
        for top in range(0, _MOSAIC[1], _CELL[1]):
            for left in range(0, _MOSAIC[0], _CELL[0]):
                mosaic.paste(cells[random.randint(len(cells))], (left, top))
        mosaic.save(output / f"{number:04}.jpg", quality=92)
    print(f"{count} photos of {size_of(list(output.iterdir())) / count / 1e6:.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=("capped", "large", "mosaics"))
    parser.add_argument("images", type=Path, help="a folder of JPEGs")
    parser.add_argument("--output", type=Path, default=Path("build/mosaics"), help="for mosaics")
    parser.add_argument("--count", type=int, default=64, help="of mosaics")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.8, help="of a loader's turn")
    given = parser.parse_args()
    if given.part == "mosaics":
        mosaics(given.images, given.output, given.count)
    else:
        print(machine())
        with Turns(given.rounds, given.seconds) as all_turns:
            (capped if given.part == "capped" else large)(all_turns, given.images)
