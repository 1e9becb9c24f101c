"""benchmarks/gpu.py, on the stand-in: a real GPU is too rare to find its bugs on."""

import os
import subprocess
import sys

import pytest
from PIL import Image
from support import ROOT, photo


@pytest.fixture
def command(tmp_path):
    Image.fromarray(photo(70, 90)).save(tmp_path / "frame.png")
    # Importing TensorFlow would fail.
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported.')")

    def run(sanitizer, **environment):
        (tmp_path / "compute-sanitizer").write_text(f"#!/bin/sh\n{sanitizer}\n")
        (tmp_path / "compute-sanitizer").chmod(0o755)
        environment |= {
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
            "PYTHONPATH": f"{tmp_path}:{ROOT}",
        }
        arguments = [ROOT / "benchmarks/gpu.py", tmp_path, "--batch=2", "--repeats=3"]
        return subprocess.run(
            [sys.executable, *arguments],
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )

    return run


def test_it_runs_racecheck_first_and_times_the_engine(command):
    done = command('[ "$2" != racecheck ] || { shift 4; exec "$@"; }')
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[1] == "ok compute-sanitizer racecheck"
    assert "of the link's rate, target 70%" in done.stdout
    assert "dct, engine" in done.stdout and "the kernel for dct makes" in done.stdout
    assert "ResNet-50" in done.stdout and "Loader on the CPU" in done.stdout
    assert done.stdout.endswith("ok compute-sanitizer memcheck\n")


def test_a_hazard_ends_it_before_anything_is_timed(command):
    done = command("echo a hazard; exit 1")
    assert done.returncode == 1 and "racecheck failed:\na hazard" in done.stderr
    assert "images/s" not in done.stdout


def test_it_fails_without_a_gpu(command):
    done = command("", LD_LIBRARY_PATH="", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1 and "No CUDA GPU was found" in done.stderr
