"""The writing engine behind `Writer`, `convert`, `append`, `remix` and Beam's workers.

An `Engine` encodes items on a pool of threads, and adds them to shards in the order in which they
came. `publish` then builds each split's index, and turns the shards into a dataset.
"""

import pickle
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from tqdm import tqdm

from liquid_tf.base.errors import InputError
from liquid_tf.base.threads import cores
from liquid_tf.storage.index import row_type, seal_index, stored_rows
from liquid_tf.storage.manifest import Manifest, Shard, Split
from liquid_tf.storage.schema import Schema
from liquid_tf.writing.encoding import Encoded
from liquid_tf.writing.files import write_file
from liquid_tf.writing.shards import Encode, ShardResult, ShardWriter, Task
from liquid_tf.writing.staging import SHARD_NAME, Staging, StagingPaths

# This many shards may be synced or uploaded while the next one is encoded.
_CLOSING_SHARDS = 2


def attempt_each(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Returns each item's result, or the InputError that it raised."""
    results = []
    for item in items:
        try:
            results.append(work(item))
        except InputError as error:
            results.append(InputError(str(error)))  # The traceback would keep the image in memory.
    return results


def chunks_of(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Handing work to a thread costs as much as a small image, so threads take several items."""
    size = min(max(len(items) // 128, 1), 64)  # In a full shard, that is about 4 MiB of pixels.
    return (items[first : first + size] for first in range(0, len(items), size))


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
        self._paths, self._collect_errors, self._ahead = paths, collect_errors, 4 * threads
        self._bar = tqdm(disable=True) if bar is None else bar
        self._encoders = ThreadPoolExecutor(threads)
        self._closers = ThreadPoolExecutor(_CLOSING_SHARDS)
        self._pending: deque[tuple[ShardWriter, Sequence[Any], Future[list[Any]]]] = deque()
        self._open: set[ShardWriter] = set()
        self._results: list[Future[ShardResult]] = []

    def begin_shard(self, name: str, split: str, schema: Schema) -> ShardWriter:
        shard = ShardWriter(self._paths.staged(name), split, schema)
        self._open.add(shard)
        return shard

    def add(self, shard: ShardWriter, items: Sequence[Any], encode: Encode) -> None:
        """Starts to encode the items. It may raise the error of an item that was added earlier."""
        self._pending.append((shard, items, self._encoders.submit(attempt_each, encode, items)))
        self._write_encoded(leave=self._ahead)

    def end_shard(self, shard: ShardWriter) -> None:
        self._write_encoded(leave=0)
        if len(self._results) >= _CLOSING_SHARDS:
            self._results[-_CLOSING_SHARDS].result()
        self._results.append(self._closers.submit(self._close_shard, shard))

    def write_shard(self, task: Task, name: str, schema: Schema) -> None:
        """Any number of attempts, in sequence or at once, leave the same shard and result."""
        if earlier := self._earlier_result(task, name):
            self._bar.update(len(task.items))
            self._results.append(self._closers.submit(lambda: earlier))
            return
        shard = self.begin_shard(name, task.split, schema)
        for items in chunks_of(task.items):
            self.add(shard, items, task.encode)
        self.end_shard(shard)

    def results(self) -> list[ShardResult]:
        """Waits for the shards that were ended, and returns their results in that order."""
        return [result.result() for result in self._results]

    def close(self) -> None:
        self._encoders.shutdown(cancel_futures=True)
        self._closers.shutdown()
        for shard in self._open:
            shard.draft.discard()

    def _write_encoded(self, leave: int) -> None:
        while len(self._pending) > leave:
            shard, items, work = self._pending.popleft()
            for item, encoded in zip(items, work.result(), strict=True):
                if not isinstance(encoded, InputError):
                    shard.add(encoded)
                elif self._collect_errors:
                    shard.leave_out(str(item), str(encoded))
                    self._bar.set_postfix_str(f"bad files, such as {str(item)!r}", refresh=False)
                else:
                    raise encoded
            self._bar.update(len(items))

    def _close_shard(self, shard: ShardWriter) -> ShardResult:
        shard.draft.commit()
        self._open.remove(shard)
        write_file(self._paths.result(shard.result.name), shard.result.to_json())
        return shard.result

    def _earlier_result(self, task: Task, name: str) -> ShardResult | None:
        """Returns the result of an earlier attempt, if its shard can be reused."""
        try:
            result = ShardResult.from_json(self._paths.result(name).read_bytes())
            if self._paths.staged(name).stat().st_size != result.size:
                return None
        except (FileNotFoundError, ValueError):
            return None
        # A file that could not be read then may be readable now.
        for position, _, _ in result.bad_files:
            if isinstance(attempt_each(task.encode, [task.items[position]])[0], Encoded):
                return None
        return result


def with_shard_names(
    tasks: Iterable[Task], paths: StagingPaths, base: Manifest
) -> Iterator[tuple[Task, str]]:
    """Gives each task the name of its shard, which is numbered after the shards of `base`."""
    numbers = {
        name: count(1 + int(match["number"]))
        for name, split in base.splits.items()
        if (match := SHARD_NAME.fullmatch(split.shards[-1].name))
    }
    for task in tasks:
        yield task, paths.shard_name(task.split, next(numbers.setdefault(task.split, count())))


def write_shards(
    staging: Staging, tasks: Iterable[Task], base: Manifest, **options: Any
) -> list[ShardResult]:
    """Writes each task's shard in this process. The options are those of `Engine`."""
    with closing(Engine(staging.paths, **options)) as engine:
        for task, name in with_shard_names(tasks, staging.paths, base):
            staging.check_ownership()
            engine.write_shard(task, name, base.schema)
        return engine.results()


def progress_bar(action: str, total: int, verbose: bool) -> tqdm:
    return tqdm(desc=action, total=total, unit=" images", disable=not verbose)


def _write_index(
    paths: StagingPaths, base: Manifest, name: str, results: list[ShardResult]
) -> Split:
    """Writes the index of a split's old and new shards, and returns its entry in the manifest."""
    old = base.splits.get(name, Split("", 0, [], None, {}, {}, {}))
    shards = [Shard(each.name, each.size, len(each.numbers)) for each in results]
    rows = np.concatenate([np.frombuffer(each.rows, row_type(base.schema)) for each in results])
    shard_numbers = len(old.shards) + np.arange(len(shards))
    rows["shard"] = np.repeat(shard_numbers, [shard.records for shard in shards])
    rows = rows[np.argsort(np.concatenate([each.numbers for each in results]))]
    if old.shards:
        rows = np.concatenate([stored_rows(paths.output, base.schema, old), rows])
    index, salt = paths.index_name(name, appending=bool(old.shards)), seal_index(rows)
    write_file(paths.staged(index), rows.view(np.uint8).data)

    def total(key: str) -> dict[str, int]:
        counts = sum((Counter(getattr(each, key)) for each in (old, *results)), Counter[str]())
        return dict(sorted(counts.items()))

    heights, widths = np.unique(rows["height"]).tolist(), np.unique(rows["width"]).tolist()
    size = heights + widths if len(heights) == len(widths) == 1 else None
    totals = total("examples"), total("stored_bytes"), total("input_bytes")
    return Split(index, salt, old.shards + shards, size, *totals)


def publish(
    staging: Staging, base: Manifest, results: Sequence[ShardResult], skipped: bytes = b""
) -> Manifest:
    """Publishes `base` with the new shards. Any splits that it has are already in the output."""
    splits = dict(base.splits)
    for name in {result.split for result in results if result.numbers}:
        own = [result for result in results if result.split == name and result.numbers]
        splits[name] = _write_index(staging.paths, base, name, own)
    manifest = replace(base, splits=dict(sorted(splits.items())))
    staging.commit(base, manifest, skipped)
    return manifest


def _write_on_worker(name: str, paths: StagingPaths, schema: Schema, threads: int | None) -> None:
    with closing(Engine(paths, threads, collect_errors=True)) as engine:
        engine.write_shard(pickle.loads(paths.task(name).read_bytes()), name, schema)
        engine.results()


def make_beam_pipeline(runner: Any, options: Sequence[str]) -> Any:
    """Refuses a wrong runner or option before any work is done."""
    try:
        import apache_beam as beam
    except ImportError:
        raise InputError("runner needs Apache Beam: pip install 'liquid_tf[beam]'") from None
    if isinstance(options, str):
        raise InputError(f"beam_options must be a list of flags, such as {options.split()}.")
    try:
        return beam.Pipeline(runner, beam.options.pipeline_options.PipelineOptions(list(options)))
    except (ValueError, TypeError, ImportError) as error:
        raise InputError(f"Beam refuses the runner or its options. {error}") from None


def write_on_beam(
    pipeline: Any, paths: StagingPaths, tasks: Iterable[Task], base: Manifest, threads: int | None
) -> list[ShardResult]:
    import apache_beam as beam

    names = []
    for task, name in with_shard_names(tasks, paths, base):
        # In the pipeline itself, the examples would pass the runners' limits on its size.
        write_file(paths.task(name), pickle.dumps(task))
        names.append(name)
    pipeline | beam.Create(names) | beam.Map(_write_on_worker, paths, base.schema, threads)
    try:
        pipeline.run().wait_until_finish()
    except Exception as error:  # Each runner has its own exception types.
        raise OSError(f"The Beam pipeline failed: {error}") from error
    return [ShardResult.from_json(paths.result(name).read_bytes()) for name in names]
