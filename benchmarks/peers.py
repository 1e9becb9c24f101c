"""liquid_tf beside its peers, in turns within one run, with each figure beside its target.

frames: whole images of one size with their masks, batch 4. bare: the same without masks.
crops: a random 512x512 window of both. flips: those crops, each mirrored at random.
imagenet: a random resized crop to 224 and a flip, batch 64. shards: that from 1,000 shards and one.
decode: the codec on all frames, beside TensorFlow's PNG ops. codecs: beside other codecs.

`make peers` sets up the environment that the peers run in.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

import codec
import numpy as np
from baseline import examples_in
from contest import Contest, Settings
from job import Job
from PIL import Image
from timing import machine

# Each part, and the flags that it needs.
PARTS = {
    "frames": ("frames", "masks"),
    "bare": ("frames",),
    "crops": ("frames", "masks"),
    "flips": ("frames", "masks"),
    "imagenet": ("imagenet",),
    "shards": ("imagenet",),
    "decode": ("frames",),
    "codecs": ("codec",),
}
_SHARDED_EXAMPLES = 3000
_CODEC_ROUNDS = 5


@cache
def _as_array(file: Path, is_mask: bool, scratch: Path) -> Path:
    with (
        Image.open(file) as image,
        NamedTemporaryFile(dir=scratch, suffix=".npy", delete=False) as out,
    ):
        np.save(out, np.atleast_3d(np.asarray(image if is_mask else image.convert("RGB"))))
    return Path(out.name)


def _job(workload: str, images: Path, masks: Path | None, scratch: Path) -> Job:
    examples = examples_in(images, masks)
    files = [[Path(str(example.image)) for example in examples]]
    if masks:
        files.append([Path(str(example.mask)) for example in examples])
    arrays = [
        [_as_array(file, column is not files[0], scratch) for file in column] for column in files
    ]
    return Job(workload, images, masks, files, arrays)


def _repeated(images: Path, scratch: Path) -> Job:
    """Links the images again and again, so that each of 1,000 shards has several."""
    (folder := scratch / "repeated").mkdir()
    files, links = [Path(str(example.image)) for example in examples_in(images, None)], []
    for number, file in enumerate(islice(cycle(files), _SHARDED_EXAMPLES)):
        links.append(folder / f"{number:05}{file.suffix}")
        links[-1].symlink_to(file.resolve())
    return Job("imagenet", folder, None, [links], [])


def _named_folder(text: str) -> tuple[str, Path]:
    name, folder = text.split("=", 1)
    return name, Path(folder).expanduser()


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--frames", type=Path, help="a folder of large images of one size")
    add("--masks", type=Path, help="the frames' masks")
    add("--imagenet", type=Path, help="a folder of JPEGs")
    add("--codec", type=_named_folder, action="append", default=[], metavar="NAME=FOLDER")
    add("--plot", type=Path, help="where to save the codecs' size against their speed")
    add("--only", choices=PARTS, nargs="+", help="by default, all that the folders allow")
    add("--rivals", default="", help="a regular expression for the loaders beside packed")
    add("--peers", type=Path, default=Path("build/peers"), help="the peers' environment")
    add("--targets", action="store_true", help="run only the loaders that a target compares")
    add("--rounds", type=int, default=8, help="for those loaders; the rest get at most 5")
    add("--seconds", type=float, default=1.5, help="of their turns; the rest get 60%")
    given = parser.parse_args()
    possible = [part for part in PARTS if all(getattr(given, flag) for flag in PARTS[part])]
    given.only = given.only or possible or PARTS
    for part in given.only:
        if part not in possible:
            parser.error(f"{part} needs --{' and --'.join(PARTS[part])}")
    return given


def _loaders(given: argparse.Namespace) -> Iterator[str]:
    settings = Settings(given.peers, given.rivals, given.targets, given.rounds, given.seconds)
    with TemporaryDirectory() as name, Contest(settings, scratch := Path(name)) as contest:
        jobs = {
            "frames": lambda: _job("frames", given.frames, given.masks, scratch),
            "bare": lambda: _job("frames", given.frames, None, scratch),
            "crops": lambda: _job("crops", given.frames, given.masks, scratch),
            "flips": lambda: replace(_job("crops", given.frames, given.masks, scratch), flips=True),
            "imagenet": lambda: _job("imagenet", given.imagenet, None, scratch),
            "shards": lambda: _repeated(given.imagenet, scratch),
        }
        for part in filter(given.only.__contains__, jobs):
            yield from contest.run(part, jobs[part]())


def main(given: argparse.Namespace) -> None:
    print(machine())
    targets, rounds = list(_loaders(given)), min(given.rounds, _CODEC_ROUNDS)
    if "decode" in given.only:
        targets += codec.on_frames(given.frames, given.masks, rounds)
    if "codecs" in given.only:
        targets += codec.beside_others(dict(given.codec), given.plot, rounds)
    print("\nTargets", *targets, sep="\n")


if __name__ == "__main__":
    main(_parse())
