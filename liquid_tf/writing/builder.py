"""Encodes examples on all cores, and stores them in the order in which they came."""

from collections import Counter, deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from liquid_tf.base.paths import Location
from liquid_tf.base.threads import cores
from liquid_tf.storage.manifest import Manifest
from liquid_tf.storage.schema import Example, Schema
from liquid_tf.writing.encoding import Encoded, encode_example
from liquid_tf.writing.mix import MixLike, choose_by_shares, parse_mix
from liquid_tf.writing.publish import publish
from liquid_tf.writing.shards import ShardResult, ShardWriter, shard_pixels, writing_shard
from liquid_tf.writing.staging import Staging


class Builder:
    """A dataset in the making. It ends with `finish`, or after any error with `discard`."""

    def __init__(self, output: Location, mix: MixLike, overwrite: bool) -> None:
        self._shares = parse_mix(mix)
        self._staging = Staging(output, overwrite=overwrite)
        self._staging.begin("", str)
        self._pool, self._ahead = ThreadPoolExecutor(cores()), 4 * cores()
        self._pending: deque[tuple[str, Schema, Future[Encoded]]] = deque()
        self._open: dict[str, tuple[ExitStack, ShardWriter]] = {}
        self._shards = Counter[str]()
        self._receipts: list[ShardResult] = []

    def add(self, example: Example, number: int, schema: Schema) -> None:
        """`number` is the example's place in its split. An earlier example's error may surface."""
        choose = partial(choose_by_shares, self._shares, number)
        work = self._pool.submit(encode_example, example, number, choose, schema)
        self._pending.append((example.split, schema, work))
        self._drain(leave=self._ahead)

    def _drain(self, leave: int) -> None:
        while len(self._pending) > leave:
            split, schema, work = self._pending.popleft()
            _, writer = self._open.get(split) or self._begin_shard(split, schema)
            writer.add(work.result())
            if writer.pixels >= shard_pixels(schema):
                self._end_shard(split)

    def _begin_shard(self, split: str, schema: Schema) -> tuple[ExitStack, ShardWriter]:
        self._staging.check_claim()
        shelf, shard = self._staging.shelf, ExitStack()
        target = shelf.place(shelf.shard_name(split, self._shards[split]))
        self._shards[split] += 1
        self._open[split] = shard, shard.enter_context(writing_shard(target, split, schema))
        return self._open[split]

    def _end_shard(self, split: str) -> None:
        shard, writer = self._open.pop(split)
        shard.close()
        self._receipts.append(writer.receipt)

    def finish(self, schema: Schema, class_names: list[str]) -> Manifest:
        self._drain(leave=0)
        self._pool.shutdown()
        for split in list(self._open):
            self._end_shard(split)
        return publish(self._staging, Manifest(schema, class_names, {}), self._receipts)

    def discard(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        for shard, _ in self._open.values():
            shard.__exit__(GeneratorExit, GeneratorExit(), None)
        self._staging.end()
