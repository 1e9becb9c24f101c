"""The commands `inspect` and `verify`."""

from json import dumps
from typing import Any

from tqdm import tqdm

from liquid_tf.base.errors import InputError, printable
from liquid_tf.base.paths import locate
from liquid_tf.jobs import inspection
from liquid_tf.storage.info import summary
from liquid_tf.storage.manifest import read_manifest
from liquid_tf.storage.verify import find_damage


def _inspect(dataset: str, split: str | None, json: bool, sheet: str | None) -> None:
    folder = locate(dataset)
    manifest = read_manifest(folder)
    splits = list(manifest.splits) if split is None else [manifest.choose_split(split)]
    if sheet is not None:
        shown = "train" if "train" in splits else splits[0]
        inspection.save_sheet(folder, manifest, shown, locate(sheet))
    if not json:
        # Counting takes time, and may meet damage.
        print(printable(summary(manifest)), flush=True)
    counts = inspection.count_classes(folder, manifest, splits)
    if json:
        print(dumps(inspection.as_dict(manifest, counts, splits), indent=1))
        return
    for table in inspection.count_tables(manifest, counts):
        print(printable(f"\n{table}"))
    if sheet is not None:
        print(printable(f"\nSaved {locate(sheet)}"))


def _verify(dataset: str) -> None:
    folder = locate(dataset)
    manifest = read_manifest(folder)
    splits, errors = manifest.splits.values(), 0
    size = sum(split.size for split in splits)
    with tqdm(total=size, unit="B", unit_scale=True, leave=False, disable=None) as bar:
        for message in find_damage(folder, manifest, bar.update):
            bar.write(printable(message))
            errors += 1
    if errors:
        raise InputError(f"{folder} is damaged. Errors found: {errors}.")
    print(f"All {sum(split.length for split in splits)} records are intact.")


def add_commands(commands: Any) -> None:
    inspect, verify = (
        commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        for name, purpose in (
            ("inspect", "show a dataset's features, mix and class counts"),
            ("verify", "read every byte of a dataset, and list any damage"),
        )
    )
    for command, function in ((inspect, _inspect), (verify, _verify)):
        command.set_defaults(run=function)
        command.add_argument("dataset", help="the dataset's folder")
    inspect.add_argument("--split", help="count and draw only this split")
    inspect.add_argument("--json", action="store_true", help="print JSON")
    inspect.add_argument(
        "--sheet", metavar="FILE.png", help="save a contact sheet, with every part drawn"
    )
