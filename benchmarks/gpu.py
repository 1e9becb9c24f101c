"""All that needs a real GPU: racecheck, the checks of the kernels and the queue, and their speed.

It needs no TensorFlow: only NumPy, Pillow, NVRTC, compute-sanitizer, and the program that
`make build/gpu/driver` builds on any machine. To time `Loader`, it also needs liquid_tf itself, and
for ResNet-50, PyTorch and torchvision.
"""

import argparse
import collections
import ctypes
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
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from figures import verdict
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
DRIVER = ROOT / "build/gpu/driver"
MAX_FRAMES = 8  # A larger batch repeats them, each in bytes of its own.
LINK_SHARE_TARGET = 0.7
DCT_RATE_TARGET, NVJPEG_TARGET = 300, 4  # GB of pixels a second, and times nvJPEG's speed.
NVJPEG = "nvJPEG, from the host"

Command = list[str | Path]


def run(step: str, command: Sequence[str | Path], data: bytes = b"") -> str:
    done = subprocess.run(command, input=data, capture_output=True, cwd=ROOT)
    if done.returncode != 0:
        sys.exit(f"{step} failed:\n{(done.stdout + done.stderr).decode(errors='replace')[-4000:]}")
    return done.stdout.decode()


def first_gpu() -> tuple[str, int]:
    """Its name, and its architecture, such as 90."""
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    with suppress(OSError):
        cuda, name = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(256)
        if cuda.cuInit(0) == 0 and cuda.cuDeviceGet(ctypes.byref(device), 0) == 0:
            cuda.cuDeviceGetName(name, len(name), device)
            cuda.cuDeviceGetAttribute(ctypes.byref(major), 75, device)
            cuda.cuDeviceGetAttribute(ctypes.byref(minor), 76, device)
            return name.value.decode(), 10 * major.value + minor.value
    sys.exit("No CUDA GPU was found, so nothing was checked or timed.")


def sanitize(driver: Command, tool: str, checks: str) -> None:
    path = os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"])
    sanitizer = shutil.which("compute-sanitizer", path=path)
    if sanitizer is None:
        sys.exit("compute-sanitizer was not found. Put it on PATH, or pass --no-sanitizer.")
    run(tool, [sanitizer, "--tool", tool, "--error-exitcode", "1", *driver, checks])
    print(f"ok compute-sanitizer {tool}", flush=True)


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


def time_nvjpeg(paths: list[Path], frame_bytes: int, batch: int, repeats: int) -> dict[str, Any]:
    """torchvision takes JPEGs from the host, so this time includes their upload."""
    import torch
    from torchvision.io import decode_jpeg

    contents = (bytearray(paths[slot % len(paths)].read_bytes()) for slot in range(batch))
    files = [torch.frombuffer(each, dtype=torch.uint8) for each in contents]
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        decode_jpeg(files, device="cuda")
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return {
        "name": NVJPEG,
        "read": sum(map(len, files)),
        "written": batch * frame_bytes,
        "seconds": statistics.median(seconds),
    }


def time_all(driver: Command, frames: np.ndarray, batch: int, repeats: int) -> list[dict[str, Any]]:
    """`dct` and nvJPEG get the same files: the frames as JPEGs of quality 90."""
    _, height, width, _ = frames.shape
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.jpg") for number in range(len(frames))]
        for frame, path in zip(frames, paths, strict=True):
            Image.fromarray(frame).save(path, quality=90)
        command = [str(part) for part in (*driver, "time", height, width, batch, repeats, *paths)]
        rows = [json.loads(line) for line in run("Timing", command, frames.tobytes()).splitlines()]
        try:
            rows.append(time_nvjpeg(paths, frames[0].nbytes, batch, repeats))
        except (ImportError, RuntimeError, AssertionError) as error:  # As torch builds differ.
            print(f"nvJPEG is not timed: {error}")
    return rows


def benchmark(driver: Command, frames: np.ndarray, batch: int, repeats: int) -> None:
    _, height, width, _ = frames.shape
    rows = time_all(driver, frames, batch, repeats)
    print(
        f"\nBatches of {batch} from {len(frames)} frames of {width}x{height}, median of {repeats}"
    )
    print(f"{'':36}{'MB in':>10}{'MB out':>10}{'ms':>10}{'GB/s out':>10}{'images/s':>10}")
    for row in rows:
        # CUDA's events resolve half a microsecond, so a time may be 0.
        written, seconds = row["written"], max(row["seconds"], 5e-7)
        print(
            f"{row['name']:36}{row['read'] / 1e6:10.1f}{written / 1e6:10.1f}{seconds * 1e3:10.3f}"
            f"{written / seconds / 1e9:10.1f}{batch / seconds:10.0f}"
        )
    times = {row["name"]: row["seconds"] for row in rows}
    share = times["packed, upload of those bytes"] / times["packed, engine"]
    text = f"the engine runs at {share:.0%} of the link's rate, target {LINK_SHARE_TARGET:.0%}"
    print(verdict(share >= LINK_SHARE_TARGET, text))
    rate = batch * frames[0].nbytes / max(times["dct, whole"], 5e-7) / 1e9
    text = f"the kernel for dct makes {rate:.0f} GB/s, target {DCT_RATE_TARGET} on an H100"
    print(verdict(rate >= DCT_RATE_TARGET, text), flush=True)
    if NVJPEG in times:
        ratio = times[NVJPEG] / times["dct, engine"]
        text = f"from the host, dct is {ratio:.1f}x as fast as nvJPEG, target {NVJPEG_TARGET}x"
        print(verdict(ratio >= NVJPEG_TARGET, text), flush=True)


def time_loader(photos: Path | None) -> None:
    given = [f"--imagenet={photos.resolve()}"] if photos else []
    for part in ("resnet", "recipe", "cores"):
        command = [sys.executable, str(ROOT / "benchmarks/frameworks.py"), part, *given]
        print(f"\n{run(f'Timing {part}', command)}", end="", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="images to time; default: made up")
    parser.add_argument("--batch", type=int, default=32, help="default: too large for the L2 cache")
    parser.add_argument("--repeats", type=int, default=51)
    parser.add_argument("--no-sanitizer", action="store_true", help="leave out compute-sanitizer")
    parser.add_argument("--imagenet", type=Path, help="class folders of JPEGs; default: made up")
    parser.add_argument("--no-loader", action="store_true", help="leave out the timing of Loader")
    options = parser.parse_args()
    if options.batch < 1 or options.repeats < 1:
        parser.error("--batch and --repeats must be at least 1")
    name, architecture = first_gpu()
    if not DRIVER.exists():
        sys.exit(f"{DRIVER} is missing. Run `make build/gpu/driver`, on any machine.")
    frames = read_frames(options.folder) if options.folder else made_up_frames()
    print(f"Device: {name}, sm_{architecture}", flush=True)

    compile_for = runpy.run_path(str(ROOT / "liquid_tf/loading/kernels.py"))["compile_for"]
    with tempfile.NamedTemporaryFile() as kernels:
        Path(kernels.name).write_bytes(compile_for(architecture, "--generate-line-info"))
        driver: Command = [DRIVER, kernels.name]
        if not options.no_sanitizer:
            sanitize(driver, "racecheck", "race")
        print(run("The check against the reference", [*driver, "check"]), end="", flush=True)
        benchmark(driver, frames, options.batch, options.repeats)
        if not options.no_loader:
            time_loader(options.imagenet)
        if not options.no_sanitizer:  # Last, since they take minutes.
            sanitize(driver, "synccheck", "race")
            sanitize(driver, "memcheck", "check")


if __name__ == "__main__":
    main()
