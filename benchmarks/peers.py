"""liquid_tf beside its peers, in turns within one run, with each figure beside its target.

frames: whole images of one size with their masks, batch 4. bare: the same without masks.
crops: a random 512x512 window of both. imagenet: a random resized crop to 224 and a flip, batch 64.
decode: the codec on all frames, beside TensorFlow's PNG ops. codecs: beside other codecs.

`make peers` sets up the environment that DALI and FFCV run in.
"""

import argparse
from pathlib import Path

import codec
import contest
from baseline import examples_in
from job import Job
from timing import machine

WORKLOADS = {"frames": "frames", "bare": "frames", "crops": "crops", "imagenet": "imagenet"}
PARTS = (*WORKLOADS, "decode", "codecs")


def _job(workload: str, images: Path, masks: Path | None) -> Job:
    examples = examples_in(images, masks)
    files = [Path(str(example.image)) for example in examples]
    mask_files = [Path(str(example.mask)) for example in examples if example.mask]
    return Job(workload, images, masks, files, mask_files)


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
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=1, help="of a loader's turn")
    given = parser.parse_args()
    needs = {
        **dict.fromkeys(("frames", "crops"), ("frames", "masks")),
        **dict.fromkeys(("bare", "decode"), ("frames",)),
        "imagenet": ("imagenet",),
        "codecs": ("codec",),
    }
    possible = [part for part in PARTS if all(getattr(given, flag) for flag in needs[part])]
    given.only = given.only or possible or PARTS
    for part in given.only:
        if part not in possible:
            parser.error(f"{part} needs --{' and --'.join(needs[part])}")
    return given


def main(given: argparse.Namespace) -> None:
    print(machine())
    targets = []
    for part in given.only:
        if part == "decode":
            targets += codec.on_frames(given.frames, given.masks, given.rounds)
        elif part == "codecs":
            targets += codec.beside_others(dict(given.codec), given.plot, given.rounds)
        else:
            images = given.imagenet if part == "imagenet" else given.frames
            job = _job(
                WORKLOADS[part], images, given.masks if part in ("frames", "crops") else None
            )
            title = "frames without masks" if part == "bare" else part
            python = given.peers / "bin/python"
            targets += contest.run(job, title, python, given.rivals, given.rounds, given.seconds)
    print("\nTargets", *targets, sep="\n")


if __name__ == "__main__":
    main(_parse())
