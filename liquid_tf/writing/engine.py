"""The writing engine behind `Writer`, `convert`, `append`, `remix` and Beam's workers.

An `Engine` encodes items on a pool of threads, and adds them to shards in the order in which they
came. `publish` then builds each split's index, and turns the shards into a dataset.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from tqdm import tqdm

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location
from liquid_tf.base.threads import cores, in_order
from liquid_tf.storage.index import read_index, row_type, seal_index, stored_rows
from liquid_tf.storage.manifest import Manifest, Shard, Split
from liquid_tf.storage.records import decode_mask, read_part
from liquid_tf.storage.schema import Schema
from liquid_tf.writing.encoding import BINARY_MASK, CLASS_MASK, Encoded, mask_kind
from liquid_tf.writing.files import write_file
from liquid_tf.writing.shards import Encode, ShardResult, ShardWriter, Task, encode_and_frame
from liquid_tf.writing.staging import SHARD_NAME, Staging, StagingPaths

# This many shards may be synced or uploaded while the next one is encoded.
_CLOSING_SHARDS = 2


def _attempt_each(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Returns each item's result, or the InputError that it raised."""
    results = []
    for item in items:
        try:
            results.append(work(item))
        except InputError as error:
            results.append(InputError(str(error)))  # The traceback would keep the image in memory.
    return results


def _chunks_of(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Handing work to a thread costs as much as a small image, so threads take several items."""
    size = min(max(len(items) // 128, 1), 64)  # In a full shard, that is about 4 MiB of pixels.
    return (items[first : first + size] for first in range(0, len(items), size))


@dataclass(frozen=True)
class Mapper:
    """Runs a pass over the input before it is written, such as a search for copies."""

    threads: int | None
    verbose: bool

    def __call__(self, action: str, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Returns each item's result, or the InputError that it raised."""
        threads, results = self.threads or cores() + 1, []
        pool = ThreadPoolExecutor(threads)
        try:
            with progress_bar(action, len(items), self.verbose, delay=1) as bar:
                attempt = partial(_attempt_each, work)
                for chunk in in_order(pool, attempt, _chunks_of(items), 4 * threads):
                    results += chunk
                    bar.update(len(chunk))
        finally:
            pool.shutdown(cancel_futures=True)
        return results


class Engine:
    """Writes shards. Closing it stops its threads, and discards the shards that are unfinished.

    Args:
        paths: Where the shards go.
        threads: The number of threads that encode. By default there is one more than there are
            cores, which keeps a core busy while a thread waits for a file or the GIL.
        bar: A progress bar to advance.
        collect_errors: Lists bad files in their shard's result. Otherwise the first one raises.
    """

    def __init__(
        self,
        paths: StagingPaths,
        threads: int | None = None,
        bar: tqdm | None = None,
        collect_errors: bool = False,
    ) -> None:
        threads = threads or cores() + 1
        self._paths, self._collect_errors, self._threads = paths, collect_errors, threads
        self._bar = tqdm(disable=True) if bar is None else bar
        self._encoders = ThreadPoolExecutor(threads)
        self._closers = ThreadPoolExecutor(_CLOSING_SHARDS)
        # The steps that the calling thread has yet to take, in order. The end of a shard is one of
        # them, so the encoders go on to the next shard while its last items are written.
        self._pending: deque[Callable[[], None]] = deque()
        self._most_pending = 4 * threads
        self._open: set[ShardWriter] = set()
        self._results: list[Future[ShardResult]] = []

    def begin_shard(self, name: str, split: str, schema: Schema) -> ShardWriter:
        shard = ShardWriter(self._paths.staged(name), split, schema)
        self._open.add(shard)
        return shard

    def add(self, shard: ShardWriter, items: Sequence[Any], encode: Encode) -> None:
        """Starts to encode the items. It may raise the error of an item that was added earlier."""
        work = self._encoders.submit(_attempt_each, partial(encode_and_frame, encode), items)
        self._queue(partial(self._write_encoded, shard, items, work))

    def end_shard(self, shard: ShardWriter) -> None:
        self._queue(partial(self._start_closing, partial(self._close_shard, shard)))

    def write_shard(self, task: Task, name: str, schema: Schema) -> None:
        """Any number of attempts, in sequence or at once, leave the same shard and result."""
        if earlier := self._earlier_result(task, name):
            self._bar.update(len(task.items))
            self._queue(partial(self._start_closing, lambda: earlier))
            return
        shard = self.begin_shard(name, task.split, schema)
        chunks = list(_chunks_of(task.items))
        # A quarter of a shard more keeps the other threads busy while one has a very large image.
        self._most_pending = 4 * self._threads + len(chunks) // 4
        for items in chunks:
            self.add(shard, items, task.encode)
        self.end_shard(shard)

    def results(self) -> list[ShardResult]:
        """Waits for the shards that were ended, and returns their results in that order."""
        while self._pending:
            self._pending.popleft()()
        return [result.result() for result in self._results]

    def close(self) -> None:
        self._encoders.shutdown(cancel_futures=True)
        self._pending.clear()
        self._closers.shutdown()
        for shard in self._open:
            shard.draft.discard()

    def _queue(self, step: Callable[[], None]) -> None:
        self._pending.append(step)
        while len(self._pending) > self._most_pending:
            self._pending.popleft()()

    def _write_encoded(self, shard: ShardWriter, items: Sequence[Any], work: Future[Any]) -> None:
        for item, framed in zip(items, work.result(), strict=True):
            if not isinstance(framed, InputError):
                shard.add(framed)
            elif self._collect_errors:
                shard.leave_out(str(item), str(framed))
                show_bad_file(self._bar, str(item))
            else:
                raise framed
        self._bar.update(len(items))

    def _start_closing(self, close: Callable[[], ShardResult]) -> None:
        if len(self._results) >= _CLOSING_SHARDS:
            self._results[-_CLOSING_SHARDS].result()
        self._results.append(self._closers.submit(close))

    def _close_shard(self, shard: ShardWriter) -> ShardResult:
        shard.draft.commit()
        self._open.remove(shard)
        write_file(self._paths.result(shard.result.name), shard.result.to_json())
        return shard.result

    def _earlier_result(self, task: Task, name: str) -> ShardResult | None:
        """Returns the result of an earlier attempt, if its shard can be reused."""
        try:
            result = ShardResult.from_json(self._paths.result(name).read_bytes())
            if (result.name, result.size) != (name, self._paths.staged(name).stat().st_size):
                return None
        except (FileNotFoundError, ValueError):
            return None
        # A file that could not be read then may be readable now.
        for position, _, _ in result.bad_files:
            if isinstance(_attempt_each(task.encode, [task.items[position]])[0], Encoded):
                return None
        return result


def with_shard_names(
    tasks: Iterable[Task], staging: Staging, base: Manifest
) -> Iterator[tuple[Task, str]]:
    """Gives each task the name of its shard, which is numbered after the shards of `base`."""
    numbers = {
        name: count(1 + int(match["number"]))
        for name, split in base.splits.items()
        if (match := SHARD_NAME.fullmatch(split.shards[-1].name))
    }
    for task in tasks:
        yield task, staging.shard_name(task.split, next(numbers.setdefault(task.split, count())))


def write_shards(
    staging: Staging, tasks: Iterable[Task], base: Manifest, **options: Any
) -> list[ShardResult]:
    """Writes each task's shard in this process. The options are those of `Engine`."""
    with closing(Engine(staging.paths, **options)) as engine:
        for task, name in with_shard_names(tasks, staging, base):
            staging.check_ownership()
            engine.write_shard(task, name, base.schema)
        return engine.results()


def progress_bar(action: str, total: int, verbose: bool, delay: float = 0) -> tqdm:
    return tqdm(desc=action, total=total, unit=" images", disable=not verbose, delay=delay)


def show_bad_file(bar: tqdm, name: str) -> None:
    bar.set_postfix_str(f"bad files, such as {name!r}", refresh=False)


def _write_index(staging: Staging, base: Manifest, name: str, results: list[ShardResult]) -> Split:
    """Writes the index of a split's old and new shards, and returns its entry in the manifest."""
    old = base.splits.get(name, Split("", 0, [], None, {}, {}, {}))
    shards = [Shard(each.name, each.size, len(each.numbers)) for each in results]
    rows = np.concatenate([np.frombuffer(each.rows, row_type(base.schema)) for each in results])
    shard_numbers = len(old.shards) + np.arange(len(shards))
    rows["shard"] = np.repeat(shard_numbers, [shard.records for shard in shards])
    rows = rows[np.argsort(np.concatenate([each.numbers for each in results]))]
    if old.shards:
        rows = np.concatenate([stored_rows(staging.output, base.schema, old), rows])
    index, salt = staging.index_name(name, appending=bool(old.shards)), seal_index(rows)
    write_file(staging.paths.staged(index), rows.view(np.uint8).data)

    def total(key: str) -> dict[str, int]:
        counts = sum((Counter(getattr(each, key)) for each in (old, *results)), Counter[str]())
        return dict(sorted(counts.items()))

    heights, widths = np.unique(rows["height"]).tolist(), np.unique(rows["width"]).tolist()
    size = heights + widths if len(heights) == len(widths) == 1 else None
    totals = total("examples"), total("stored_bytes"), total("input_bytes")
    return Split(index, salt, old.shards + shards, size, *totals)


def _stored_mask_kinds(output: Location, base: Manifest) -> Iterator[str]:
    for split in base.splits.values():
        for _, rows in read_index(output, base.schema, split):
            for row in rows:
                shard = output / split.shards[row["shard"]].name
                size, dtype = (int(row["height"]), int(row["width"])), str(base.schema.mask_dtype)
                yield mask_kind(decode_mask(read_part(shard, row, "mask"), *size, dtype, shard))


def _has_binary_masks(staging: Staging, base: Manifest, results: Sequence[ShardResult]) -> bool:
    """Whether all old and new masks have only 0 and white, and some have white."""
    examples = {kind: name for result in results for kind, name in result.mask_kinds.items()}
    if base.binary_masks and CLASS_MASK in examples:
        staging.end()
        raise InputError(
            f"The masks in {staging.output} are black and white, where white is the object, but "
            f"the mask of {examples[CLASS_MASK]} has other values. Beside it, white would be "
            "ignored. Make it black and white, or give all masks class ids and convert them again."
        )
    if base.binary_masks or not examples or CLASS_MASK in examples:
        return base.binary_masks
    kinds = set(examples)
    for kind in _stored_mask_kinds(staging.output, base):
        if kind == CLASS_MASK:
            return False
        kinds.add(kind)
    return BINARY_MASK in kinds


def publish(
    staging: Staging, base: Manifest, results: Sequence[ShardResult], skipped: bytes = b""
) -> Manifest:
    """Publishes `base` with the new shards. Any splits that it has are already in the output."""
    splits, binary_masks = dict(base.splits), _has_binary_masks(staging, base, results)
    for name in {result.split for result in results if result.numbers}:
        own = [result for result in results if result.split == name and result.numbers]
        splits[name] = _write_index(staging, base, name, own)
    manifest = replace(base, splits=dict(sorted(splits.items())), binary_masks=binary_masks)
    return staging.commit(base, manifest.with_capabilities(), skipped)
