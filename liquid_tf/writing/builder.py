"""Encodes examples on all cores, and stores them in the order in which they came."""

import os
from collections import defaultdict, deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from liquid_tf.example import Example
from liquid_tf.storage.manifest import Manifest, Schema
from liquid_tf.writing.encoding import Encoded, encode_example
from liquid_tf.writing.mix import Dealer, MixLike, parse_mix
from liquid_tf.writing.shards import SplitWriter
from liquid_tf.writing.staging import Staging

CORES = len(os.sched_getaffinity(0))


class Builder:
    """A dataset in the making. It ends with `finish`, or after any error with `discard`."""

    def __init__(self, output: Path, mix: MixLike, overwrite: bool) -> None:
        shares = parse_mix(mix)
        self._dealers: dict[str, Dealer] = defaultdict(lambda: Dealer(shares))
        self._staging = Staging(output, overwrite)
        self._pool = ThreadPoolExecutor(CORES)
        self._pending: deque[tuple[SplitWriter, Future[Encoded]]] = deque()
        self._splits: dict[str, SplitWriter] = {}

    def add(self, example: Example, number: int, schema: Schema) -> None:
        """`number` is the example's place in its split. An earlier example's error may surface."""
        if example.split not in self._splits:
            self._splits[example.split] = SplitWriter(self._staging.folder, example.split, schema)
        format = self._dealers[example.split].deal()
        work = self._pool.submit(encode_example, example, number, format, schema)
        self._pending.append((self._splits[example.split], work))
        self._drain(leave=4 * CORES)

    def _drain(self, leave: int) -> None:
        while len(self._pending) > leave:
            split, work = self._pending.popleft()
            split.add(work.result())

    def finish(self, schema: Schema, class_names: list[str]) -> Manifest:
        self._drain(leave=0)
        self._pool.shutdown()
        splits = {name: split.finish() for name, split in sorted(self._splits.items())}
        manifest = Manifest(schema, class_names, splits)
        self._staging.publish(manifest)
        return manifest

    def discard(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        for split in self._splits.values():
            split.abandon()
        self._staging.discard()
