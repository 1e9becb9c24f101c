"""Checks the CUDA decoder on a real GPU, and times it. Needs only nvcc, NumPy and Pillow."""

import argparse
import collections
import ctypes
import io
import json
import os
import runpy
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
SOURCES = (
    "benchmarks/gpu_driver.cc",
    "benchmarks/gpu_encode.cc",
    "custom_ops/codec/container.cc",
    "custom_ops/codec/crc32c.cc",
    "custom_ops/codec/reference.cc",
    "custom_ops/cuda/assemble.cu",
    "custom_ops/cuda/plan.cc",
    "tests/native/cuda_checks.cc",
)
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
# The plain encoder is slow, so a larger batch repeats frames, each in bytes of its own.
MAX_FRAMES = 8


def run(step: str, command: Sequence[str | Path], data: bytes = b"") -> str:
    done = subprocess.run(command, input=data, capture_output=True, cwd=ROOT)
    if done.returncode != 0:
        sys.exit(f"{step} failed:\n{(done.stdout + done.stderr).decode(errors='replace')[-4000:]}")
    return done.stdout.decode()


def has_gpu() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    driver.cuInit(0)
    return driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def find_nvcc() -> Path:
    nvcc = runpy.run_path(str(ROOT / "liquid_tf/gpu/build.py"))["find_nvcc"]()
    return nvcc or sys.exit("No CUDA compiler was found. Put nvcc on PATH, or set CUDA_HOME.")


def build(driver: Path, nvcc: Path, architecture: str = "native") -> None:
    flags = ["-std=c++17", "-O3", "-I.", "--expt-relaxed-constexpr", "-lineinfo"]
    run("Building", [nvcc, *flags, f"-arch={architecture}", *SOURCES, "-o", driver])


def build_emulated(driver: Path) -> None:
    emulation = "tests/native/cuda_emulation"
    flags = ["-std=c++17", "-O1", "-I.", f"-I{emulation}", "-fno-strict-aliasing", "-x", "c++"]
    run("Building", ["g++", *flags, *SOURCES, f"{emulation}/threads.cc", "-o", driver])


def sanitize(driver: Path, nvcc: Path) -> bool:
    """Returns whether there is a compute-sanitizer, and exits if that finds a fault."""
    path = os.pathsep.join([str(nvcc.resolve().parent), *os.get_exec_path(), "/usr/local/cuda/bin"])
    sanitizer = shutil.which("compute-sanitizer", path=path)
    if sanitizer is None:
        return False

    def check(tool: str) -> None:
        run(tool, [sanitizer, "--tool", tool, "--error-exitcode", "1", driver, "check"])
        print(f"ok compute-sanitizer {tool}", flush=True)

    with ThreadPoolExecutor() as pool:  # They take minutes, mostly on the host.
        list(pool.map(check, SANITIZER_TOOLS))
    return True


def made_up_frames() -> np.ndarray:
    """Smooth colour under a little grain, at 2048x1024."""
    random = np.random.default_rng(0)
    frames = []
    for _ in range(MAX_FRAMES):
        coarse = Image.fromarray(random.integers(8, 248, (32, 64, 3), dtype=np.uint8))
        smooth = np.asarray(coarse.resize((2048, 1024), Image.Resampling.BILINEAR))
        grain = random.normal(0, 1.5, (1024, 2048, 1)) + random.normal(0, 0.5, smooth.shape)
        frames.append(np.clip(smooth + grain, 0, 255).astype(np.uint8))
    return np.stack(frames)


def read_frames(folder: Path) -> np.ndarray:
    """The first few images of the most common size, as RGB."""
    by_size = collections.defaultdict(list)
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
            continue
        try:
            with Image.open(path) as image:
                by_size[image.size].append(np.asarray(image.convert("RGB")))
        except OSError as error:
            sys.exit(f"Cannot read {path}: {error}")
        if max(map(len, by_size.values())) == MAX_FRAMES:
            break
    if not by_size:
        sys.exit(f"There is no PNG or JPEG file under {folder}.")
    return np.stack(max(by_size.values(), key=len))


def time_nvjpeg(frames: np.ndarray, batch: int, repeats: int) -> dict[str, Any]:
    """torchvision takes JPEGs from the host, so this time includes their upload."""
    import torch
    from torchvision.io import decode_jpeg

    files = []
    for slot in range(batch):
        file = io.BytesIO()
        Image.fromarray(frames[slot % len(frames)]).save(file, "JPEG", quality=90)
        files.append(torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8))
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        decode_jpeg(files, device="cuda")
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return {
        "name": "nvJPEG, quality 90, from the host",
        "read": sum(map(len, files)),
        "written": batch * frames[0].nbytes,
        "seconds": statistics.median(seconds),
    }


def benchmark(driver: Path, frames: np.ndarray, batch: int, repeats: int) -> None:
    _, height, width, _ = frames.shape
    command = [str(part) for part in (driver, "time", height, width, batch, repeats)]
    rows = [json.loads(line) for line in run("Timing", command, frames.tobytes()).splitlines()]
    try:
        rows.append(time_nvjpeg(frames, batch, repeats))
    except (ImportError, RuntimeError, AssertionError) as error:  # As torch builds differ.
        print(f"nvJPEG is not timed: {error}")
    print(
        f"\nBatches of {batch} from {len(frames)} frames of {width}x{height}, median of {repeats}"
    )
    print(f"{'':36}{'MB in':>10}{'MB out':>10}{'ms':>10}{'GB/s out':>10}{'images/s':>10}")
    for row in rows:
        written, seconds = row["written"], row["seconds"]
        print(
            f"{row['name']:36}{row['read'] / 1e6:10.1f}{written / 1e6:10.1f}{seconds * 1e3:10.3f}"
            f"{written / seconds / 1e9:10.1f}{batch / seconds:10.0f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="images to time; default: made up")
    parser.add_argument("--batch", type=int, default=32, help="default: too large for the L2 cache")
    parser.add_argument("--repeats", type=int, default=51)
    parser.add_argument("--emulate", action="store_true", help="try this command without a GPU")
    options = parser.parse_args()
    if options.batch < 1 or options.repeats < 1:
        parser.error("--batch and --repeats must be at least 1")
    if not options.emulate and not has_gpu():
        sys.exit("No CUDA GPU was found, so nothing was checked or timed.")
    frames = read_frames(options.folder) if options.folder else made_up_frames()

    with tempfile.TemporaryDirectory() as folder:
        driver = Path(folder, "driver")
        nvcc = None if options.emulate else find_nvcc()
        if nvcc:
            build(driver, nvcc)
        else:
            build_emulated(driver)
        print("Device:", run("Opening the GPU", [driver, "device"]), end="", flush=True)
        print(run("The check against the reference", [driver, "check"]), end="", flush=True)
        benchmark(driver, frames, options.batch, options.repeats)
        if nvcc is None:
            print("These times are the emulation's, and say nothing of a GPU.")
        elif not sanitize(driver, nvcc):
            sys.exit("The pixels are right, but compute-sanitizer was not found and did not run.")


if __name__ == "__main__":
    main()
