"""Writes a selection as a dataset of its own, with the payloads that it has."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location
from liquid_tf.base.remote import CONNECTIONS, RemotePath
from liquid_tf.loading.origins import StoredSplit
from liquid_tf.loading.selection import Selection
from liquid_tf.sources.names import check_split
from liquid_tf.storage.manifest import Manifest
from liquid_tf.writing.encoding import Encoded
from liquid_tf.writing.engine import progress_bar, publish, write_shards
from liquid_tf.writing.shards import Task, shuffled_into_shards
from liquid_tf.writing.staging import Staging, check_apart


def _copy(selection: Selection, index: int) -> Encoded:
    record = selection.record(index)
    return Encoded.from_record(record, record)


def _tasks(selection: Selection, split: str) -> Iterator[Task]:
    pixels = selection.column("height").astype(np.int64) * selection.column("width")
    for indices in shuffled_into_shards(pixels, selection.manifest.schema):
        yield Task(split, indices.tolist(), partial(_copy, selection))


def _manifest_of(selection: Selection) -> Manifest:
    """Keeps what a later `append` or `remix` must know of how the images were converted."""
    manifests = [origin.manifest for origin in selection.origins]
    limits = {(manifest.max_size, manifest.quality) for manifest in manifests}
    max_size, quality = limits.pop() if len(limits) == 1 else (None, None)
    base = replace(selection.manifest, max_size=max_size, quality=quality, remixed_file_bytes=None)
    if not all(isinstance(origin, StoredSplit) for origin in selection.origins):
        return base
    lengths = [origin.length for origin in selection.origins]
    file_bytes = np.average([manifest.mean_file_bytes for manifest in manifests], weights=lengths)
    return replace(base, remixed_file_bytes=int(file_bytes) or None)


def save(selection: Selection, output: Location, split: str | None, overwrite: bool) -> None:
    split = selection.split_name if split is None else split
    check_split(split)
    if not selection.length:
        raise InputError(f"No example of {selection} is selected, so there is nothing to save.")
    locations = [origin.location for origin in selection.origins]
    check_apart(output, locations)
    base = _manifest_of(selection)
    is_remote = any(isinstance(each, RemotePath) for each in locations)
    with Staging(output, overwrite=overwrite) as staging:
        staging.check_inputs(
            origin.location / name for origin in selection.origins for name in origin.manifest.files
        )
        staging.begin()
        with progress_bar("saving", selection.length, verbose=True, delay=1) as bar:
            tasks, threads = _tasks(selection, split.lower()), CONNECTIONS if is_remote else None
            results = write_shards(staging, tasks, base, threads=threads, bar=bar)
        publish(staging, base, results)
