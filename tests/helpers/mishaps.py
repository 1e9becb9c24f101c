"""Runs `convert` in real processes that meet with a mishap. They fork from one that has imported
TensorFlow, so each starts at once."""

import gc
import io
import multiprocessing
import os
import resource
import signal
import sys
from itertools import count
from pathlib import Path

import forked  # noqa: F401 (it shares the one fork server, and must set its preload first)
import numpy as np

import liquid_tf
from liquid_tf.writing import shards

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tensorflow", "keras", "liquid_tf.jobs.convert"])


def killed_before_change(step):
    """Each rename, and each removal of a file from the output itself, is a step."""
    steps = count()

    def hook(event, arguments):
        removes = event == "os.remove" and Path(arguments[0]).parent.name == "out"
        if (event == "os.rename" or removes) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def _after_first_shard(action):
    def hook(event, arguments):
        if event == "os.rename" and str(arguments[1]).endswith("00000.tfrecord.result"):
            action()

    sys.addaudithook(hook)


def out_of_space_after_first_shard():
    _after_first_shard(lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)))


def held_after_first_shard(reached, go_on):
    _after_first_shard(lambda: (reached.set(), go_on.wait(60)))


def _convert(errors, shard_bytes, mishap, paths, arguments):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    shards.SHARD_PIXEL_BYTES = shard_bytes
    os.fsync = lambda _: None  # What a killed process wrote stays in the page cache.
    if mishap:
        mishap[0](*mishap[1:])
    try:
        liquid_tf.convert(*paths, verbose=False, **arguments)
    except (ValueError, OSError) as error:
        errors.send(str(error))


def start(mishap, *paths, **arguments):
    """`mishap` is a function above and its arguments. Returns a function that waits for the end,
    and gives None, an error's message, or "killed"."""
    ours, theirs = CONTEXT.Pipe()
    given = (theirs, shards.SHARD_PIXEL_BYTES, mishap, paths, arguments)
    process = CONTEXT.Process(target=_convert, args=given, daemon=True)
    process.start()

    def outcome():
        process.join(60)
        status = process.exitcode
        process.kill()
        assert status in (0, -signal.SIGKILL) and not theirs.closed
        return "killed" if status else ours.recv() if ours.poll() else None

    return outcome


def write_beside_children(output):
    """One child leaves the `with` block and flushes all files. Another outlives the Writer."""
    reading, writing = os.pipe()
    parent = os.getpid()
    try:
        with liquid_tf.Writer(output, mix="raw") as writer:
            for number in range(40):
                writer.write(np.full((4, 4), number, np.uint8))
            if os.fork() == 0:
                os.close(writing)
                os._exit(len(os.read(reading, 1)))
            if (child := os.fork()) == 0:
                sys.exit()
            os.waitpid(child, 0)
    finally:
        if os.getpid() != parent:
            for file in gc.get_objects():
                if type(file) is io.BufferedWriter and not file.closed:
                    file.flush()
            os._exit(0)
    liquid_tf.convert(
        [np.full((4, 4), 99, np.uint8)], output, mix="raw", append=True, verbose=False
    )
