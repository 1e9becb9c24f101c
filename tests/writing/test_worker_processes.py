"""Conversions that are spread over several processes."""

import os
import signal
import sys
from pathlib import Path

import pytest
from converting import contents, convert, cut_off, note_encoded, pets
from converting import five_to_a_shard as five_to_a_shard

from liquid_tf.writing import processes


@pytest.fixture
def workers(monkeypatch):
    """Makes even a small conversion take two processes, and lists those that start."""
    started, start = [], processes.subprocess.Popen

    def noting(*arguments, **options):
        started.append(start(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(processes.subprocess, "Popen", noting)
    monkeypatch.setattr(processes, "LEAST_PIXEL_BYTES", 1)
    monkeypatch.setattr(processes, "cores", lambda: 2)
    return started


def test_the_dataset_is_that_of_one_process_even_after_a_worker_is_killed(
    tmp_path, monkeypatch, request
):
    folder, out = pets(tmp_path / "in", 30), tmp_path / "out"
    cut_off(folder / "cat/02.jpg")
    arguments = {"val_fraction": 0.2, "on_error": "skip"}
    expected = contents(convert(folder, tmp_path / "alone", **arguments))
    workers, encoded = request.getfixturevalue("workers"), note_encoded(monkeypatch)
    start = processes._Worker.start

    def killing(worker, job):
        if job.name.startswith("train-00003") and len(workers) == 2:
            os.kill(worker._process.pid, signal.SIGKILL)
        start(worker, job)

    monkeypatch.setattr(processes._Worker, "start", killing)
    with pytest.raises(OSError, match=r"killed by signal 9.*the same command resumes"):
        convert(folder, out, **arguments)
    assert not list(out.rglob("*.draft"))
    finished = {path.stat().st_ino for path in out.rglob("*.tfrecord")}
    assert contents(convert(folder, out, **arguments)) == expected
    assert finished & {path.stat().st_ino for path in out.glob("*.tfrecord")}
    assert encoded == [] and len(workers) == 4
    assert all(worker.returncode is not None for worker in workers)


def test_a_worker_passes_errors_on_and_ends_when_its_parent_is_gone(tmp_path, workers):
    worker = processes._Worker()
    paths = processes.StagingPaths(tmp_path / "none", "0" * 8)
    worker.start(processes._Job(processes.Task("train", [], str), "shard", paths, None, 1))
    with pytest.raises(FileNotFoundError, match="none"):
        worker.result()
    assert "tensorflow" not in Path(f"/proc/{workers[0].pid}/maps").read_text()
    worker.connection.close()
    assert workers[0].wait(60) == 1


def test_remote_storage_and_iterables_stay_in_this_process(tmp_path, workers):
    folder = pets(tmp_path / "in")
    convert(folder, f"memory://{tmp_path.parent.name}/{tmp_path.name}")
    convert([path.read_bytes() for path in folder.glob("*/*")], tmp_path / "out")
    assert workers == []


def test_only_a_large_input_on_many_cores_takes_processes(monkeypatch):
    monkeypatch.setattr(processes, "cores", lambda: 64)
    assert [processes.process_count(size, None) for size in (1e9, 9e9, 1e12)] == [1, 4, 21]
    monkeypatch.setattr(processes, "cores", lambda: 5)
    assert [processes.process_count(1e12, threads) for threads in (None, 1)] == [1, 5]
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    assert processes.process_count(1e12, 1) == 1
