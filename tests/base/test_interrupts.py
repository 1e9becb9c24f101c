"""Ctrl-C, in real processes."""

import os
import signal
import socket
import threading
import time
from pathlib import Path

import pytest
from forked import Script
from support import ROOT, finish, start

import liquid_tf
from liquid_tf.base import interrupts

SCRIPT = ROOT / "tests/helpers/stalling.py"


def interrupt(first_line, wait_for_the_end):
    os.kill(int(first_line), signal.SIGINT)
    began = time.monotonic()
    wait_for_the_end(130)
    print(f"It ended after {(seconds := time.monotonic() - began):.1f} s.")
    assert seconds < 30  # Far above what it takes, and below all that it must not wait for.


@pytest.mark.parametrize("job", ["fit", "convert", "verify", "convert remote", "verify remote"])
@pytest.mark.slow
def test_ctrl_c_ends_a_job(photos, numbered, tmp_path, job):
    folder = photos if job == "convert remote" else numbered
    with Script(SCRIPT, job, folder, tmp_path / "out") as script:
        interrupt(script.first_line(), script.finish)
    assert not (tmp_path / "out/manifest.json").exists()


@pytest.mark.parametrize("job", ["iterate", "iterate remote"])
@pytest.mark.slow
def test_ctrl_c_ends_a_wait_for_a_batch_and_python_exits(numbered, job):
    """A forked process would skip what Python does at exit."""
    process = start(SCRIPT, job, numbered, "", PYTHONPATH=str(Path(liquid_tf.__file__).parents[1]))
    interrupt(process.stdout.readline(), lambda status: finish(process, status))


def test_a_handler_of_the_users_own_costs_no_batch(numbered):
    caught, options = [], liquid_tf.Options(max_read_rate=3000)
    before = signal.signal(signal.SIGINT, lambda *_: caught.append(True))
    try:
        batches = iter(liquid_tf.dataset(numbered, batch_size=53, options=options))
        threading.Timer(0.6, os.kill, [os.getpid(), signal.SIGINT]).start()
        assert sorted(next(batches)[1].numpy()) == list(range(53))
        while not caught:
            time.sleep(0.01)
    finally:
        signal.signal(signal.SIGINT, before)


def test_another_library_keeps_hearing_of_signals():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.setblocking(False)
        before = signal.set_wakeup_fd(theirs.fileno())
        interrupts.watch()
        assert signal.set_wakeup_fd(before) == theirs.fileno()
