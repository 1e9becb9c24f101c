"""`write_shard`: the one unit of work, which threads here and Beam's workers both run."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from threading import Lock
from typing import Any, TypeVar

from liquid_tf.base.errors import InputError
from liquid_tf.base.threads import cores, in_order
from liquid_tf.storage.schema import Schema
from liquid_tf.writing.encoding import Encoded
from liquid_tf.writing.files import put
from liquid_tf.writing.shards import ShardResult, writing_shard
from liquid_tf.writing.shelf import StagingPaths

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Task:
    """What goes into one shard."""

    split: str
    items: Sequence[Any]  # In storage order. Each one's str() is its name.
    encode: Callable[[Any], Encoded]  # An InputError leaves the item out, as a fault.


class EncoderPool:
    """The threads that encode. Leaving a `with` block stops them, and all who wait for them."""

    def __init__(self, threads: int | None, progress: Callable[[int], object] = int) -> None:
        # The spare one keeps a core busy while a thread waits for a file or the interpreter's lock.
        threads = threads or cores() + 1
        self._pool, self._ahead = ThreadPoolExecutor(threads), 4 * threads
        self.progress = progress
        self.turn = Lock()  # Shards take turns, so that one is synced while the next is encoded.

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R | InputError]:
        def attempt(item: T) -> R | InputError:
            try:
                return work(item)
            except InputError as error:
                return InputError(str(error))  # Without the traceback, which holds the image.

        # Handing work to a thread costs as much as a small image. In a full shard, a step has
        # about 4 MiB of pixels.
        step = min(max(len(items) // 128, 1), 64)
        chunks = (items[first : first + step] for first in range(0, len(items), step))
        for done in in_order(self._pool, lambda c: list(map(attempt, c)), chunks, self._ahead):
            self.progress(len(done))
            yield from done

    def __enter__(self) -> "EncoderPool":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)


def _finished(task: Task, name: str, shelf: StagingPaths, crew: EncoderPool) -> ShardResult | None:
    """The receipt of an earlier attempt, if its shard is still there."""
    try:
        receipt = ShardResult.from_json(shelf.receipt(name).read_bytes())
        if shelf.place(name).stat().st_size != receipt.shard.size:
            return None
    except (FileNotFoundError, ValueError):
        return None
    # A file that could not be read then may be readable now.
    retried = crew.map(task.encode, [task.items[place] for place, _, _ in receipt.bad_files])
    if not all(isinstance(each, InputError) for each in retried):
        return None
    crew.progress(receipt.shard.records)
    return receipt


def write_shard(
    task: Task, name: str, shelf: StagingPaths, schema: Schema, crew: EncoderPool
) -> ShardResult:
    """Any number of attempts, in turn or at once, leave the same shard and the same receipt."""
    with ExitStack() as shard, crew.turn:
        if receipt := _finished(task, name, shelf, crew):
            return receipt
        writer = shard.enter_context(writing_shard(shelf.place(name), task.split, schema))
        for place, encoded in enumerate(crew.map(task.encode, task.items)):
            if isinstance(encoded, InputError):
                writer.receipt.bad_files.append((place, str(task.items[place]), str(encoded)))
            else:
                writer.add(encoded)
    put(shelf.receipt(name), writer.receipt.to_json())
    return writer.receipt
