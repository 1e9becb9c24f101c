"""`remix`: stores a dataset again under another mix, with the same pixels in the same places."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError, printable
from liquid_tf.base.paths import Location, PathLike, locate
from liquid_tf.base.units import Amount
from liquid_tf.images.formats import FALLBACK_FORMAT, FORMAT_BY_NUMBER, FORMATS
from liquid_tf.planning.planner import Plan, plan_for
from liquid_tf.planning.result import ProfileLike
from liquid_tf.planning.sample import of_dataset
from liquid_tf.storage.index import stored_rows
from liquid_tf.storage.info import summary
from liquid_tf.storage.manifest import Manifest, read_manifest
from liquid_tf.storage.records import read_record, reopened
from liquid_tf.storage.schema import Schema
from liquid_tf.writing.encoding import Encoded, reencode_parts
from liquid_tf.writing.engine import progress_bar, publish, write_shards
from liquid_tf.writing.mix import AUTO, MixLike, assign_format, parse_mix
from liquid_tf.writing.shards import Task
from liquid_tf.writing.staging import Staging, check_apart, recorded

_NEEDS_ORIGINALS = (
    "Going back to `source` or `dct` needs the original files: run `liquid-tf convert` on them."
)
_FILE_FORMATS = [name for name, format in FORMATS.items() if format.needs_file]
Shares = dict[str, float]


def _stored_as(manifest: Manifest, formats: Collection[str]) -> int:
    splits = manifest.splits.values()
    return sum(split.examples.get(name, 0) for split in splits for name in formats)


def _by_kind(shares: Shares, files: int, fallbacks: int, count: int) -> tuple[Shares, Shares]:
    """Returns the shares for the images that are still stored as files, and for the others.

    `fallbacks` of the others are in the format that `convert` gives to what a mix cannot hold.
    """
    of_files = {name: share for name, share in shares.items() if name in _FILE_FORMATS}
    rest = {name: share for name, share in shares.items() if name not in of_files}
    wanted, total = sum(of_files.values()), sum(rest.values())
    if wanted > (files + fallbacks) / count + 0.01 or (wanted and not files):
        raise InputError(
            f"The mix has {wanted:.0%} as {' or '.join(f'`{name}`' for name in of_files)}, but "
            f"only {files} of the {count} images ({files / count:.0%}) are still stored as their "
            f"files. {_NEEDS_ORIGINALS}"
        )
    rest = {name: share / total for name, share in rest.items() if total}
    rest = rest or {FALLBACK_FORMAT.name: 1.0}
    kept = min(wanted * count / max(files, 1), 1)
    of_files = {name: share / wanted * kept for name, share in of_files.items() if wanted}
    return of_files | {name: share * (1 - kept) for name, share in rest.items()}, rest


def _encode(shard: Location, schema: Schema, plan: Plan, item: tuple[np.void, str]) -> Encoded:
    row, format = item
    old = new = read_record(shard, row, schema)
    if format != old.format.name:
        image = reopened(old, schema)
        chosen = plan.choose(0, image) if format == AUTO else image.nearest(FORMATS[format])
        new = reencode_parts(old.with_image(image, chosen), schema, chosen)
    return Encoded.from_record(old, new)


def _tasks(
    folder: Location, manifest: Manifest, plan: Plan, shares: tuple[Shares, Shares]
) -> Iterator[Task]:
    assigned = [0, 0]

    def format_for(row: np.void) -> str:
        kind = int(not FORMAT_BY_NUMBER[row["format"]].needs_file)
        assigned[kind] += 1
        return assign_format(shares[kind], assigned[kind] - 1)

    for name, split in manifest.splits.items():
        rows = stored_rows(folder, manifest.schema, split)
        rows = rows[np.lexsort((rows["record"], rows["shard"]))]
        ends = np.cumsum([shard.records for shard in split.shards])
        for shard, own in zip(split.shards, np.split(rows, ends[:-1]), strict=True):
            encode = partial(_encode, folder / shard.name, manifest.schema, plan)
            yield Task(name, [(row, format_for(row)) for row in own], encode)


def remix(
    dataset: PathLike,
    output: PathLike,
    *,
    mix: MixLike = "auto",
    profile: ProfileLike = None,
    disk_budget: Amount | None = None,
    overwrite: bool = False,
) -> None:
    """The arguments are those of `convert`. If it is interrupted, the same call resumes it."""
    folder, target, asked = locate(dataset), locate(output), parse_mix(mix)
    check_apart(target, [folder])
    manifest = read_manifest(folder)
    count = sum(split.length for split in manifest.splits.values())
    files = _stored_as(manifest, _FILE_FORMATS)
    shares = _by_kind(asked, files, _stored_as(manifest, [FALLBACK_FORMAT.name]), count)

    def make_plan() -> str:
        images, own = of_dataset(folder, manifest), asked if AUTO in asked else shares[0]
        return plan_for(own, images, target, profile, disk_budget, shares[1]).to_json()

    arguments: dict[str, Any]
    arguments = {"dataset": str(folder), "mix": asked, "disk_budget": str(disk_budget)}
    arguments["profile"] = recorded(profile)
    with Staging(target, overwrite=overwrite, arguments=arguments) as staging:
        staging.check_inputs(folder / name for name in manifest.files)
        plan = Plan.from_json(staging.begin(manifest.to_json(), make_plan))
        print("\n".join(filter(None, [staging.note, plan.description])))
        if files < count and asked.keys() & {AUTO, *_FILE_FORMATS}:
            print(f"{count - files} images are no longer stored as their files. {_NEEDS_ORIGINALS}")
        tasks, base = (
            _tasks(folder, manifest, plan, shares),
            replace(
                manifest, splits={}, other_files=[], remixed_file_bytes=manifest.mean_file_bytes
            ),
        )
        with progress_bar("converting", count, verbose=True) as bar:
            made = publish(staging, base, write_shards(staging, tasks, base, bar=bar))
    print(printable(f"Wrote {target}\n{summary(made)}"))
