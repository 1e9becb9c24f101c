"""The commands `inspect` and `verify`."""

from typing import Any

from liquid_tf.errors import InputError
from liquid_tf.locations import locate
from liquid_tf.storage.info import summary
from liquid_tf.storage.manifest import read_manifest
from liquid_tf.storage.verify import find_damage


def _inspect(dataset: str) -> None:
    print(summary(read_manifest(locate(dataset))))


def _verify(dataset: str) -> None:
    folder = locate(dataset)
    manifest = read_manifest(folder)
    faults = 0
    for message in find_damage(folder, manifest):
        print(message)
        faults += 1
    if faults:
        raise InputError(f"{folder} is damaged. Faults found: {faults}.")
    print(f"All {sum(split.length for split in manifest.splits.values())} records are sound.")


def add_commands(commands: Any) -> None:
    for name, function, purpose in (
        ("inspect", _inspect, "describe a dataset"),
        ("verify", _verify, "read all of a dataset, and list any damage"),
    ):
        command = commands.add_parser(name, help=purpose)
        command.set_defaults(run=function)
        command.add_argument("dataset", help="the dataset's folder")
