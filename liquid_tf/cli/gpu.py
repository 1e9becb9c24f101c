"""The command `build-gpu`."""

from typing import Any

import tensorflow as tf

from liquid_tf import native
from liquid_tf.errors import InputError
from liquid_tf.gpu import build, selftest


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


def add_commands(commands: Any) -> None:
    command = commands.add_parser(
        "build-gpu", help="build and test the GPU library for this TensorFlow"
    )
    command.set_defaults(run=_build_gpu)
