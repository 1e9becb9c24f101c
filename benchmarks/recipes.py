"""Whole training recipes beside the peers', in turns within one run. All end in normalised float32.

recipe: a random resized crop to 224, a flip, RandAugment(2, 9), erasing, and MixUp or CutMix.
normalize: that crop and flip alone. views: 2 crops of 224 and 6 of 96 from each image, with colour
jitter, grey and blur. segmentation: a scaled crop of 512 from frames with masks, a flip, a rotation
of up to 10 degrees, and colour jitter.

`make peers` sets up the environment that the peers run in.
"""

import argparse
import re
import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from baseline import examples_in
from figures import Ratio, at_least
from job import Loading
from recipe_loaders import RecipeJob, check, check_samples
from timing import machine
from worker import Rival, Schedule, Worker, load_all, rates_in_turns

_OURS = "liquid_tf"
_BATCH_SIZES = {"recipe": 64, "normalize": 64, "views": 16, "segmentation": 4}


@dataclass(frozen=True)
class Entrant:
    module: str
    arguments: tuple[Any, ...] = ()
    target: float | None = None  # For our rate over this one's.
    batch_size: int | None = None  # A smaller one keeps a slow loader's turn short.
    check: Callable[[Any, Loading], None] = check


def _ours(mix: str, entry: str = "Loader", **changes: Any) -> Entrant:
    return Entrant("recipe_loaders.with_liquid_tf", (mix, entry, changes))


def _entrants(workload: str, mix: str) -> dict[str, Entrant]:
    if workload == "recipe":
        plain = replace(_ours(mix, augment=None), target=0.4, check=check_samples)
        return {
            "torchvision": Entrant("recipe_loaders.with_torchvision", target=10),
            _OURS: _ours(mix),
            "liquid_tf, crop and flip to uint8": plain,
            "liquid_tf, in tf.data": _ours(mix, "dataset"),
            "liquid_tf, source": _ours("source"),
            "DALI": Entrant("recipe_loaders.with_dali"),
            "tf.data, Keras's layers": Entrant("recipe_loaders.with_keras", batch_size=8),
        }
    if workload == "normalize":
        return {
            "TurboLoader, raw": Entrant("with_turboloader", (True, False), target=3),
            _OURS: _ours(mix),
            "TurboLoader, raw, channels last": Entrant("with_turboloader", (True, True), target=3),
            "liquid_tf, no antialiasing": _ours(mix, antialias=False),
            "DALI": Entrant("recipe_loaders.with_dali"),
            "torchvision": Entrant("recipe_loaders.with_torchvision"),
        }
    if workload == "views":
        return {
            "albumentations": Entrant("recipe_loaders.with_albumentations", target=4),
            _OURS: _ours(mix),
            "torchvision": Entrant("recipe_loaders.with_torchvision", target=15),
            "liquid_tf, source": _ours("source"),
        }
    return {
        _OURS: _ours("packed"),
        "albumentations": Entrant("recipe_loaders.with_albumentations", target=15),
    }


def _job(workload: str, given: argparse.Namespace) -> RecipeJob:
    folder, mask_folder = given.imagenet, None
    if workload == "segmentation":
        folder, mask_folder = given.frames, given.masks
    examples = examples_in(folder, mask_folder)
    images = [Path(str(each.image)) for each in examples]
    masks = [Path(str(each.mask)) for each in examples if each.mask]
    classes = sorted({file.parent for file in images})
    labels = [classes.index(file.parent) for file in images]
    return RecipeJob(workload, _BATCH_SIZES[workload], folder, mask_folder, images, masks, labels)


def _contest(job: RecipeJob, given: argparse.Namespace) -> Iterator[str]:
    """Prints a table, and yields a line for each target."""
    entrants = {
        name: entrant
        for name, entrant in _entrants(job.workload, given.mix).items()
        if name == _OURS or re.search(given.rivals, name, re.I)
    }

    def load(name: str) -> tuple[int, str]:
        batch_size = entrants[name].batch_size or job.batch_size
        return workers[name].load(replace(job, batch_size=batch_size), entrants[name].check)

    with TemporaryDirectory() as scratch, ExitStack() as stack:
        workers = {
            name: stack.enter_context(
                closing(
                    Worker(Rival(each.module, each.arguments), Path(scratch, str(n)), given.peers)
                )
            )
            for n, (name, each) in enumerate(entrants.items())
        }
        sizes, tools = load_all(workers, load)
        rates = rates_in_turns(workers, Schedule(given.rounds, given.seconds))

    print(f"\n{job.workload}: {len(job.images)} images, batch {job.batch_size}; {tools}")
    print(f"  {'':<36}{'a second':>9}{'MB':>7}  liquid_tf against it")
    for name, own in rates.items():
        ratio = Ratio.of(rates[_OURS], own)
        figures = f"{statistics.median(own):>9.1f}{sizes[name] / 1e6:>7.1f}"
        print(f"  {name:<36}{figures}  {'' if name == _OURS else ratio}".rstrip(), flush=True)
        if target := entrants[name].target:
            yield at_least(target, f"{job.workload}, against {name}", ratio)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--imagenet", type=Path, help="class folders of JPEGs")
    add("--frames", type=Path, help="a folder of PNGs, each at least 1024 pixels on a side")
    add("--masks", type=Path, help="the frames' masks")
    add("--mix", default="dct", help="how we store the JPEGs")
    add("--only", choices=_BATCH_SIZES, nargs="+", help="by default, all that the folders allow")
    add("--rivals", default="", help="a regular expression for the loaders beside ours")
    add("--peers", type=Path, default=Path("build/peers"), help="the peers' environment")
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=1.2, help="of a loader's turn")
    given = parser.parse_args()
    possible = [
        workload
        for workload in _BATCH_SIZES
        if (given.frames and given.masks if workload == "segmentation" else given.imagenet)
    ]
    given.only = given.only or possible
    if not given.only or set(given.only) - set(possible):
        parser.error("segmentation needs --frames and --masks, and the rest need --imagenet")
    return given


def main(given: argparse.Namespace) -> None:
    print(machine())
    targets = [line for each in given.only for line in _contest(_job(each, given), given)]
    print("\nTargets", *targets, sep="\n")


if __name__ == "__main__":
    main(_parse())
