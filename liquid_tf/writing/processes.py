"""Spreads a large conversion over several processes, each of which writes whole shards.

One process keeps only a few cores busy: its threads share the GIL, and one of them writes.

A worker is a new interpreter that imports nothing but this package. multiprocessing would either
fork, which is unsafe beside threads and TensorFlow, or import the user's script again.
"""

import os
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path
from queue import SimpleQueue

from PIL import Image, ImageFile
from tqdm import tqdm

from liquid_tf.base.threads import cores
from liquid_tf.storage.manifest import Manifest
from liquid_tf.storage.schema import Schema
from liquid_tf.writing.engine import Engine, show_bad_file, with_shard_names
from liquid_tf.writing.shards import ShardResult, Task
from liquid_tf.writing.staging import Staging, StagingPaths

# A photo holds the GIL for about a sixth of its time, so three cores leave it free half the time.
CORES_PER_PROCESS = 3
# Four shards. A process takes as long to start as to encode about a twentieth of this.
LEAST_PIXEL_BYTES = 2 << 30

_START = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from liquid_tf.writing.processes import serve; serve(int(sys.argv[1]))"
)


def process_count(pixel_bytes: float, threads: int | None) -> int:
    """How many processes this many pixels are worth, if each has `threads` or else the default."""
    # In a program that embeds Python, sys.executable may be that program.
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.startswith("python"):
        return 1
    most = cores() // (threads or CORES_PER_PROCESS)
    return max(min(most, int(pixel_bytes // LEAST_PIXEL_BYTES)), 1)


@dataclass(frozen=True)
class _Job:
    """One shard, with all that a worker needs to write it."""

    task: Task
    name: str
    paths: StagingPaths
    schema: Schema
    threads: int
    # The user's program may have changed which files Pillow accepts.
    most_pixels: int | None = field(default_factory=lambda: Image.MAX_IMAGE_PIXELS)
    loads_truncated: bool = field(default_factory=lambda: ImageFile.LOAD_TRUNCATED_IMAGES)

    def run(self) -> ShardResult:
        Image.MAX_IMAGE_PIXELS = self.most_pixels
        ImageFile.LOAD_TRUNCATED_IMAGES = self.loads_truncated
        with closing(Engine(self.paths, self.threads, collect_errors=True)) as engine:
            engine.write_shard(self.task, self.name, self.schema)
            return engine.results()[0]


def serve(descriptor: int) -> None:
    """A worker's main function. It answers each job with a result or an error."""
    connection, jobs = Connection(descriptor), SimpleQueue[_Job]()

    def listen() -> None:
        try:
            while True:
                jobs.put(connection.recv())
        except (EOFError, OSError):
            pass  # The parent is gone, perhaps killed, and so is its lock on the output.
        except Exception:
            traceback.print_exc()
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            connection.send(jobs.get().run())
        except Exception as error:
            connection.send(error)


class _Worker:
    """A process that writes one shard at a time."""

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            for end in (ours, theirs):
                end.setblocking(True)  # Whatever socket.setdefaulttimeout says.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # NumPy would start a thread for each core in each worker, and we use none of them.
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C reaches only the parent, which then closes this.
            )
            self.connection = Connection(ours.detach())

    def start(self, job: _Job) -> None:
        with suppress(ConnectionError):  # `result` reports that the process has ended.
            self.connection.send(job)

    def result(self) -> ShardResult:
        try:
            answer: ShardResult | Exception = self.connection.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            raise OSError(f"A process that was writing shards {how}.") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self.connection.close()


def write_shards(
    staging: Staging,
    tasks: Iterable[Task],
    base: Manifest,
    count: int,
    threads: int | None,
    bar: tqdm,
) -> list[ShardResult]:
    """Writes the shards in `count` processes, and lists bad files in their shards' results.

    The input and the output must be local, and the tasks must be fit for `pickle`.
    """
    threads, names, results = threads or cores() // count + 1, [], {}
    with ExitStack() as stack:
        stack.callback(staging.remove_drafts)
        idle = [stack.enter_context(closing(_Worker())) for _ in range(count)]
        busy: dict[object, _Worker] = {}  # By their connections.

        def collect() -> None:
            for connection in wait([worker.connection for worker in busy.values()]):
                idle.append(worker := busy.pop(connection))
                result = worker.result()
                results[result.name] = result
                for _, bad_file, _ in result.bad_files:
                    show_bad_file(bar, bad_file)
                bar.update(len(result.numbers) + len(result.bad_files))

        for task, name in with_shard_names(tasks, staging, base):
            if not idle:
                collect()
            staging.check_ownership()
            worker = idle.pop()
            worker.start(_Job(task, name, staging.paths, base.schema, threads))
            busy[worker.connection] = worker
            names.append(name)
        while busy:
            collect()
    return [results[name] for name in names]
