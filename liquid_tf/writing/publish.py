"""Makes finished shards a dataset: an index for each split, and last of all the manifest."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from liquid_tf.base.paths import Location
from liquid_tf.storage.index import row_type, stored_rows, write_index
from liquid_tf.storage.manifest import MANIFEST, Manifest, Split
from liquid_tf.writing.files import drafting, names_in, put, sync
from liquid_tf.writing.shards import ShardResult
from liquid_tf.writing.shelf import INDEX_NAME, SHARD_NAME, StagingPaths
from liquid_tf.writing.staging import Staging

SKIPPED = "skipped.txt"


def _index(shelf: StagingPaths, base: Manifest, name: str, receipts: list[ShardResult]) -> Split:
    old = base.splits.get(name, Split("", 0, [], None, {}, {}, {}))
    rows = np.concatenate([np.frombuffer(each.rows, row_type(base.schema)) for each in receipts])
    places = len(old.shards) + np.arange(len(receipts))
    rows["shard"] = np.repeat(places, [each.shard.records for each in receipts])
    rows = rows[np.argsort(np.concatenate([each.numbers for each in receipts]))]
    if old.shards:
        rows = np.concatenate([stored_rows(shelf.output, base.schema, old), rows])
    sides = [np.unique(rows[side]) for side in ("height", "width")]
    size = [int(side[0]) for side in sides] if all(len(side) == 1 for side in sides) else None
    index = shelf.index_name(name, appending=bool(old.shards))
    with drafting(shelf.place(index)) as draft:
        salt = write_index(rows, draft)

    def total(field: str) -> dict[str, int]:
        counts = sum((Counter(getattr(each, field)) for each in (old, *receipts)), Counter[str]())
        return dict(sorted(counts.items()))

    shards = [*old.shards, *(each.shard for each in receipts)]
    return Split(
        index, salt, shards, size, *map(total, ("examples", "stored_bytes", "input_bytes"))
    )


def _files(manifest: Manifest) -> set[str]:
    splits = manifest.splits.values()
    return {split.index for split in splits} | {s.name for split in splits for s in split.shards}


def _dataset_files(folder: Location) -> set[str]:
    """Shards beside an index of their split, and those indexes. The manifest may be damaged."""
    names = names_in(folder)
    shards, indexes = (
        [match for match in map(pattern.fullmatch, names) if match]
        for pattern in (SHARD_NAME, INDEX_NAME)
    )
    splits = {match["split"] for match in shards} & {match["split"] for match in indexes}
    return {match[0] for match in shards + indexes if match["split"] in splits or match["tag"]}


def publish(
    staging: Staging, base: Manifest, receipts: Sequence[ShardResult], skipped: bytes = b""
) -> Manifest:
    """Adds the shards to `base`, whose splits, if it has any, are those in the output.

    If this is cut short, the output has the old manifest with all its files, or else none.
    """
    shelf, output = staging.shelf, staging.output
    by_split: dict[str, list[ShardResult]] = {}
    for receipt in receipts:
        if receipt.shard.records:
            by_split.setdefault(receipt.split, []).append(receipt)
    splits = base.splits | {name: _index(shelf, base, name, own) for name, own in by_split.items()}
    manifest = replace(base, splits=dict(sorted(splits.items())))
    # An index that `base` names stays, for those who are training on it.
    old, new = _dataset_files(output), _files(manifest) - _files(base)
    stale = old - new - _files(base) | ({SKIPPED} if old and not skipped else set())
    texts = {SKIPPED: skipped} if skipped else {}
    texts[MANIFEST] = manifest.to_json().encode()

    if isinstance(output, Path):
        for name, text in texts.items():  # First, as a full disk does not stop a rename.
            put(shelf.folder / name, text)
        staging.check_claim()
        if not base.splits:
            (output / MANIFEST).unlink(missing_ok=True)
            sync(output)
        for names in (sorted(new), *([name] for name in texts)):
            for name in names:
                Path(str(shelf.folder), name).replace(output / name)
            sync(output)
    else:
        staging.check_claim()
        for name, text in texts.items():
            put(output / name, text)
    for name in stale:
        (output / name).unlink(missing_ok=True)
    staging.end()
    return manifest
