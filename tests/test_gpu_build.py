"""What can be proved of the GPU library and benchmark without a GPU."""

import ctypes
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from liquid_tf import codec, native
from liquid_tf.gpu import build

ROOT = Path(__file__).resolve().parents[1]
BENCHMARK = ROOT / "benchmarks/gpu.py"
needs_nvcc = pytest.mark.skipif(
    build.find_nvcc() is None or not tf.test.is_built_with_cuda(), reason="needs nvcc"
)

LIST_GPU_KERNELS = """
import sys, liquid_tf.native, tensorflow as tf
from tensorflow.python.framework import kernels
def on_gpu():
    found = kernels.get_registered_kernels_for_op("LiquidAssemble").kernel
    return [sorted(kernel.host_memory_arg) for kernel in found if kernel.device_type == "GPU"]
print(on_gpu())
tf.load_op_library(sys.argv[1])
print(on_gpu())
"""


def run(*command: str | Path) -> str:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def script(path: Path, body: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def fake_nvcc(path: Path, version: str) -> Path:
    return script(path, f'[ "$1" = --version ] && echo V{version} || {{ echo broken; exit 1; }}')


@pytest.fixture
def package(tmp_path: Path) -> Path:
    folder = tmp_path / "a user's $package"
    folder.mkdir()
    shutil.copy(native.LIBRARY, folder)
    return folder


@needs_nvcc
def test_the_built_library_registers_the_gpu_kernel(package):
    library = build.build(ROOT, package, architectures=[90])

    assert {path.name for path in package.iterdir()} == {"_ops.so", "_gpu_ops.so", "_gpu_ops.json"}
    record = json.loads((package / "_gpu_ops.json").read_text())
    assert record["tensorflow"] == tf.__version__
    assert f"V{record['cuda']}\n" in run(build.find_nvcc(), "--version")
    before, after = run(sys.executable, "-c", LIST_GPU_KERNELS, library).splitlines()
    assert (before, after) == ("[]", "[['placements', 'size', 'slots']]")
    # A cuda* symbol, imported or exported, would mix our runtime with TensorFlow's.
    symbols = [line.split()[-1] for line in run("nm", "-D", library).splitlines()]
    assert "liquid_meter_add" in symbols
    assert not [name for name in symbols if name.lstrip("_").startswith("cuda")]
    assert "[$ORIGIN" in run("readelf", "-d", library)


@pytest.mark.parametrize(
    ("version", "driver", "message"),
    [
        ("11.8.89", 0, "too old"),
        ("13.0.88", 12, "the driver runs only CUDA 12"),
        ("unknown", 0, "gives no version"),
        ("12.5.82", 12, "Compiling cuda/assemble.cu failed:\nbroken"),
    ],
)
def test_a_failed_build_says_why_and_keeps_the_last_one(
    package, tmp_path, monkeypatch, version, driver, message
):
    monkeypatch.setenv("NVCC", str(fake_nvcc(tmp_path / "nvcc", version)))
    monkeypatch.setattr(build, "driver_cuda", lambda: 1000 * driver)
    answer = {"version": "2", "has_cuda": True, "compile": [], "link": []}
    monkeypatch.setattr(build, "_ask_tensorflow", lambda: answer)
    (package / "_gpu_ops.so").write_text("earlier")
    with pytest.raises(build.BuildError, match=message):
        build.build(ROOT, package)
    assert {path.name for path in package.iterdir()} == {"_ops.so", "_gpu_ops.so"}
    assert (package / "_gpu_ops.so").read_text() == "earlier"


def test_nvcc_is_the_chosen_one_or_else_of_tensorflows_cuda(tmp_path, monkeypatch):
    monkeypatch.delenv("NVCC", raising=False)
    monkeypatch.delenv("CUDA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(build, "TOOLKITS", tmp_path)
    with pytest.raises(build.BuildError, match="No CUDA compiler"):
        build.build(ROOT, tmp_path)
    on_path = fake_nvcc(tmp_path / "bin/nvcc", "13.0.88")
    assert build.find_nvcc() == on_path
    twelve = fake_nvcc(tmp_path / "cuda-12.5/bin/nvcc", "12.5.82")
    assert build.find_nvcc() == twelve
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert build.find_nvcc() == on_path


# A kernel registers only once a process, and a parallel worker may come back to a module.
@pytest.fixture(scope="session")
def assemble(tmp_path_factory):
    """Runs LiquidAssemble on the CPU kernel (label "") or the GPU's, emulated ("emulated")."""
    library = tmp_path_factory.mktemp("emulated") / "op.so"
    emulation = "tests/native/cuda_emulation"
    sources = ["custom_ops/cuda/assemble.cu", "custom_ops/cuda/plan.cc"]
    sources += [f"{emulation}/op.cc", f"{emulation}/threads.cc"]
    flags = ["-shared", "-fPIC", "-w", "-DNDEBUG", "-I.", f"-I{emulation}"]
    flags += tf.sysconfig.get_compile_flags()
    links = [native.LIBRARY, *tf.sysconfig.get_link_flags()]
    run("g++", *flags, "-x", "c++", *sources, "-x", "none", *links, "-o", library)
    tf.load_op_library(str(library))

    def call(label, arguments):
        with tf.Graph().as_default() as graph, tf.device("CPU"):
            with graph._kernel_label_map({"LiquidAssemble": label}):
                batch = native.ops.liquid_assemble(**arguments)
            with tf.compat.v1.Session() as session:
                return session.run(batch)

    return call


def a_batch(dtype=np.uint8, **changes):
    random = np.random.default_rng(0)
    images = [random.integers(0, 9, (60, 70, 3)).cumsum(1).astype(dtype) for _ in range(3)]
    formats = ["packed", "dense", "raw"]
    parts = [codec.encode(*pair).numpy() for pair in zip(images, formats, strict=True)]
    offsets = np.cumsum([0, *map(len, parts)])
    slots = [[native.EXCERPT, offsets[i], len(parts[i]), 70 + i] for i in range(3)]
    ready = images[0][:40, :50].tobytes()
    arguments = {
        "excerpts": np.frombuffer(b"".join(parts), np.uint8).copy(),
        "ready": np.frombuffer(ready, np.uint8),
        "slots": np.array([*slots, [native.READY, 0, len(ready), 73]], np.int64),
        "placements": np.array(
            [
                [0, 0, 60, 70, 0, 0, 40, 50, 0],
                [5, 20, 30, 50, 3, 0, 30, 50, 1],
                [9, 9, 11, 13, 1, 2, 33, 44, 1],
                [-1] * 9,
            ],
            np.int32,
        ),
        "size": np.array([40, 50], np.int32),
        "class_map": np.zeros(0, dtype),
    }
    return arguments | {"channels": 3, "filter": native.BILINEAR, "fill": 7, "meter": 0} | changes


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"dtype": np.uint16, "filter": native.ANTIALIAS, "fill": 300},
        {"filter": native.NEAREST, "class_map": np.arange(256, dtype=np.uint8)[::-1]},
        {"slots": np.zeros((0, 4), np.int64), "placements": np.zeros((0, 9), np.int32)},
    ],
)
def test_the_gpu_op_gives_the_cpu_ops_batch(assemble, changes):
    arguments = a_batch(**changes)
    np.testing.assert_array_equal(
        assemble("emulated", arguments), assemble("", arguments), strict=True
    )


def test_the_gpu_op_names_the_first_malformed_example(assemble):
    arguments = a_batch()
    arguments["excerpts"][arguments["slots"][1, 1] + 36] = 0x80  # The first plane's flags.
    arguments["slots"][2, 2] -= 1
    message = "Example 71 is malformed, though its checksums hold."
    with pytest.raises(tf.errors.DataLossError, match=message):
        assemble("emulated", arguments)


@pytest.mark.parametrize(
    ("name", "where", "value"),
    [
        ("slots", (0, 0), native.SOURCE),
        ("slots", (0, 1), -1),
        ("slots", (2, 2), 2**40),
        ("slots", (3, 2), 1),
        ("placements", (0, 4), 1),
        ("size", 0, -1),
        ("size", None, np.zeros(3, np.int32)),
        ("slots", None, np.zeros((4, 3), np.int64)),
        ("placements", None, np.zeros((3, 9), np.int32)),
        ("ready", None, np.zeros((1, 6000), np.uint8)),
        ("class_map", None, np.zeros(5, np.uint8)),
        ("class_map", None, np.zeros(256, np.uint8)),
        ("channels", None, 17),
        ("filter", None, 3),
    ],
)
@pytest.mark.parametrize("label", ["", "emulated"])
def test_both_ops_refuse_a_callers_mistake(assemble, label, name, where, value):
    arguments = a_batch()
    if where is None:
        arguments[name] = value
    else:
        arguments[name][where] = value
    with pytest.raises(tf.errors.InvalidArgumentError):
        assemble(label, arguments)


def test_the_gpu_op_feeds_its_meter(assemble):
    library, totals = native.functions, (ctypes.c_int64 * 3)()
    library.liquid_meter_open.restype = ctypes.c_int64
    meter = ctypes.c_int64(library.liquid_meter_open())
    assemble("emulated", a_batch(meter=meter.value))
    library.liquid_meter_read(meter, totals)
    library.liquid_meter_close(meter)
    batches, excerpts, nanoseconds = totals
    assert (batches, excerpts) == (1, 3)
    assert 10**5 < nanoseconds < 10**11


def test_the_benchmark_fails_clearly_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = subprocess.run([sys.executable, BENCHMARK], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "No CUDA GPU was found, so nothing was checked or timed.\n"


def test_the_benchmark_runs_on_the_emulation(tmp_path):
    for number, size in enumerate([(100, 80), (9, 9), (100, 80)]):
        Image.effect_noise(size, 3).save(tmp_path / f"{number}.png")
    output = run(sys.executable, BENCHMARK, tmp_path, "--emulate", "--batch=3", "--repeats=1")
    assert "ok PlacementMatchesTheReference" in output
    assert "Batches of 3 from 2 frames of 100x80" in output
    for row in ("packed, whole", "dense, cropped and resized", "device-to-device copy"):
        assert f"\n{row} " in output
    assert "say nothing of a GPU" in output


@needs_nvcc
def test_the_benchmark_builds_for_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    benchmark = runpy.run_path(str(BENCHMARK))
    benchmark["build"](tmp_path / "driver", build.find_nvcc(), "sm_90")
    with pytest.raises(SystemExit, match=r"Opening failed:\n.*(driver|device)"):
        benchmark["run"]("Opening", [tmp_path / "driver", "device"])


def test_the_benchmark_fails_when_the_sanitizer_does(tmp_path):
    script(tmp_path / "compute-sanitizer", '[ "$2" != racecheck ] || { echo hazard; exit $4; }')
    with pytest.raises(SystemExit, match="racecheck failed:\nhazard"):
        runpy.run_path(str(BENCHMARK))["sanitize"](tmp_path / "driver", tmp_path / "nvcc")
