"""Writes all the shards of a dataset whose examples are known beforehand, and publishes it."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from tqdm import tqdm

from liquid_tf.base.threads import in_order
from liquid_tf.storage.manifest import Manifest
from liquid_tf.writing.faults import refusal
from liquid_tf.writing.publish import publish
from liquid_tf.writing.shards import ShardResult
from liquid_tf.writing.shelf import SHARD_NAME, StagingPaths
from liquid_tf.writing.staging import Staging
from liquid_tf.writing.tasks import EncoderPool, Task, write_shard

# One is encoded, while the others are synced or uploaded.
_SHARDS_AT_ONCE = 3


def named(tasks: Iterable[Task], shelf: StagingPaths, base: Manifest) -> Iterator[tuple[Task, str]]:
    """Each task with the name of its shard, which is numbered after those of `base`."""
    numbers = {
        name: count(1 + int(match["number"]))
        for name, split in base.splits.items()
        if (match := SHARD_NAME.fullmatch(split.shards[-1].name))
    }
    for task in tasks:
        yield task, shelf.shard_name(task.split, next(numbers.setdefault(task.split, count())))


def write_here(
    staging: Staging, tasks: Iterable[Task], base: Manifest, threads: int | None, bar: tqdm
) -> list[ShardResult]:
    def write(job: tuple[Task, str]) -> ShardResult:
        staging.check_claim()
        receipt = write_shard(*job, staging.shelf, base.schema, crew)
        if receipt.bad_files:  # The whole list comes only at the end.
            bar.set_postfix_str(f"bad files, such as {receipt.bad_files[0][1]!r}")
        return receipt

    jobs = named(tasks, staging.shelf, base)
    with (
        bar,
        ThreadPoolExecutor(_SHARDS_AT_ONCE) as lanes,
        EncoderPool(threads, bar.update) as crew,
    ):
        return list(in_order(lanes, write, jobs, _SHARDS_AT_ONCE - 1))


def progress_bar(total: int, verbose: bool, doing: str = "converting") -> tqdm:
    return tqdm(desc=doing, total=total, unit=" images", disable=not verbose)


def late_faults(receipts: Sequence[ShardResult]) -> list[tuple[str, str]]:
    """The name and the message of each item that its task could not encode."""
    return [(name, message) for receipt in receipts for _, name, message in receipt.bad_files]


def store(
    staging: Staging, tasks: Iterable[Task], base: Manifest, *, total: int, verbose: bool
) -> Manifest:
    """Publishes the `total` items of the tasks, or raises one error for all that fail."""
    receipts = write_here(staging, tasks, base, None, progress_bar(total, verbose))
    if faults := late_faults(receipts):
        raise refusal(faults, "No dataset was written.")
    return publish(staging, base, receipts)
