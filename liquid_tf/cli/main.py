"""Parses the command line, and turns a user's mistake into one message and a non-zero exit."""

import argparse
import sys

import tensorflow as tf
from absl import app
from absl.flags import argparse_flags

from liquid_tf import native
from liquid_tf.errors import InputError
from liquid_tf.gpu import build, selftest
from liquid_tf.storage.info import summary
from liquid_tf.storage.manifest import local_folder, read_manifest
from liquid_tf.storage.verify import find_damage
from liquid_tf.writing.convert import convert


def _inspect(dataset: str) -> None:
    print(summary(read_manifest(local_folder(dataset))))


def _verify(dataset: str) -> None:
    folder = local_folder(dataset)
    manifest = read_manifest(folder)
    faults = 0
    for message in find_damage(folder, manifest):
        print(message)
        faults += 1
    if faults:
        raise InputError(f"{folder} is damaged. Faults found: {faults}.")
    print(f"All {sum(split.length for split in manifest.splits.values())} records are sound.")


def _build_gpu() -> None:
    package = native.LIBRARY.parent
    # A wheel carries the sources inside the package. A checkout has them beside it.
    sources = package if (package / "custom_ops").is_dir() else package.parent
    print(f"Built {build.build(sources, package)}")
    if not tf.config.list_physical_devices("GPU"):
        print("TensorFlow sees no GPU here, so the self-test waits for the library's first use.")
    elif failure := selftest.failure(again=True):
        raise InputError(failure)
    else:
        print("The GPU self-test passed.")


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse_flags.ArgumentParser(
        prog="liquid-tf",
        description="Stores images as a mix of formats, for fast loading.",
    )
    commands = parser.add_subparsers(
        required=True, metavar="COMMAND", parser_class=argparse.ArgumentParser
    )

    command = commands.add_parser("convert", help="store a folder of images as a dataset")
    command.set_defaults(run=convert)
    flag = command.add_argument
    flag("--input", required=True, help="a folder of images, or of class folders")
    flag("--output", required=True, help="the dataset's folder")
    flag("--mix", default="auto", help="auto, a format, or shares such as source:0.6,packed:0.4")
    flag("--masks", help="a folder with each image's mask under the same name")
    flag("--channels", type=int, help="1 to 4; by default those that all images share, or RGB")
    flag("--val_fraction", type=float, help="the share of each class to put in a split named val")
    flag("--overwrite", action="store_true", help="replace the dataset in the output folder")

    for name, function, purpose in (
        ("inspect", _inspect, "describe a dataset"),
        ("verify", _verify, "read all of a dataset, and list any damage"),
    ):
        command = commands.add_parser(name, help=purpose)
        command.set_defaults(run=function)
        command.add_argument("dataset", help="the dataset's folder")

    command = commands.add_parser(
        "build-gpu", help="build and test the GPU library for this TensorFlow"
    )
    command.set_defaults(run=_build_gpu)
    return parser.parse_args(argv[1:])


def _main(parsed: argparse.Namespace) -> None:
    arguments = vars(parsed)
    tf.config.set_visible_devices([], "GPU")  # Or TensorFlow takes all of their memory.
    try:
        arguments.pop("run")(**arguments)
    except (InputError, build.BuildError, OSError) as error:
        sys.exit(f"liquid-tf: {error}")
    except tf.errors.OpError as error:
        sys.exit(f"liquid-tf: {error.message}")
    except KeyboardInterrupt:
        sys.exit(130)


def run() -> None:
    app.run(_main, flags_parser=_parse)
