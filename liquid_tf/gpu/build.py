"""Builds the GPU library against the installed TensorFlow.

setup.py loads this file by path, so it imports nothing from liquid_tf.
"""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

LIBRARY = "_gpu_ops.so"
RECORD = "_gpu_ops.json"
# Code for sm_80 also runs on sm_86 and sm_89. For newer GPUs, the driver compiles the last's PTX.
ARCHITECTURES = (75, 80, 90)
TENSORFLOW_CUDA = 12
TOOLKITS = Path("/usr/local")

_ASK_TENSORFLOW = """
import json, tensorflow as tf
print(json.dumps({
    "version": tf.__version__,
    "has_cuda": tf.test.is_built_with_cuda(),
    "compile": tf.sysconfig.get_compile_flags(),
    "link": tf.sysconfig.get_link_flags(),
}))
"""


class BuildError(Exception):
    """The GPU library could not be built. The message says why."""


def find_nvcc() -> Path | None:
    """Returns $NVCC or the nvcc of $CUDA_HOME, or else the best one on PATH or in /usr/local.

    The best is of TensorFlow's own major version of CUDA, since a later one needs a later driver.
    """
    home = os.environ.get("CUDA_HOME")
    for chosen in (os.environ.get("NVCC"), home and f"{home}/bin/nvcc"):
        if chosen and (path := shutil.which(chosen)):
            return Path(path).absolute()
    places = ["nvcc", *map(str, sorted(TOOLKITS.glob("cuda*/bin/nvcc")))]
    found = [Path(path).absolute() for place in places if (path := shutil.which(place))]
    matching = (nvcc for nvcc in found if _version(nvcc).startswith(f"{TENSORFLOW_CUDA}."))
    return next(matching, found[0] if found else None)


def build(sources: Path, package: Path, architectures: Sequence[int] = ARCHITECTURES) -> Path:
    """Builds the library in `package`, records what it was built for, and returns its path.

    `sources` is the folder that contains custom_ops/, and `package` the one that holds _ops.so.
    A failed build leaves an earlier one as it was.
    """
    sources, package = sources.resolve(), package.resolve()
    nvcc = find_nvcc()
    if nvcc is None:
        raise BuildError("No CUDA compiler was found. Put nvcc on PATH, or set CUDA_HOME.")
    cuda = _version(nvcc)
    _check_cuda(nvcc, cuda)
    for needed in (sources / "custom_ops/cuda/assemble.cu", package / "_ops.so"):
        if not needed.is_file():
            raise BuildError(f"{needed} is missing. Install liquid_tf again.")
    tensorflow = _ask_tensorflow()
    if not tensorflow["has_cuda"]:
        raise BuildError("This TensorFlow has no CUDA support. Install tensorflow[and-cuda].")

    record = json.dumps({"tensorflow": tensorflow["version"], "cuda": cuda})
    try:
        with tempfile.TemporaryDirectory(prefix=".gpu-build-", dir=package) as name:
            work = Path(name)
            objects = _compile(nvcc, sources, architectures, tensorflow["compile"], work)
            _link(nvcc, objects, [package / "_ops.so", *tensorflow["link"]], work)
            (work / RECORD).write_text(record + "\n")
            # No record ever stands beside a library that it does not describe.
            (package / RECORD).unlink(missing_ok=True)
            (work / LIBRARY).replace(package / LIBRARY)
            (work / RECORD).replace(package / RECORD)
    except OSError as error:
        raise BuildError(f"Cannot write to {package}: {error.strerror}.") from error
    return package / LIBRARY


def _run(step: str, command: Sequence[str | Path], folder: Path | None = None) -> str:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"{step} failed: {error}") from error
    if done.returncode != 0:
        tail = "\n".join((done.stdout + done.stderr).splitlines()[-30:])
        raise BuildError(f"{step} failed:\n{tail}")
    return done.stdout


def _version(nvcc: Path) -> str:
    """Such as "12.5.82", or "" if it does not say."""
    try:
        match = re.search(r"\bV(\d+\.[\d.]+)", _run("nvcc", [nvcc, "--version"]))
    except BuildError:
        return ""
    return match[1] if match else ""


def driver_cuda() -> int:
    """The latest CUDA that the driver runs, such as 12050 for 12.5, or 0 without a driver."""
    version = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value


def _check_cuda(nvcc: Path, cuda: str) -> None:
    remedy = f"Install a CUDA {TENSORFLOW_CUDA} toolkit, and set CUDA_HOME to it."
    if not cuda:
        raise BuildError(f"`{nvcc} --version` gives no version. {remedy}")
    major, driver = int(cuda.split(".")[0]), driver_cuda() // 1000
    if major < TENSORFLOW_CUDA:
        raise BuildError(f"{nvcc} is CUDA {cuda}, which is too old. {remedy}")
    if driver and major > max(driver, TENSORFLOW_CUDA):
        raise BuildError(f"{nvcc} is CUDA {cuda}, but the driver runs only CUDA {driver}. {remedy}")


def _ask_tensorflow() -> dict[str, Any]:
    # The last line, since imports may print.
    answer = _run("Importing TensorFlow", [sys.executable, "-c", _ASK_TENSORFLOW])
    return json.loads(answer.splitlines()[-1])


def _compile(
    nvcc: Path, sources: Path, architectures: Sequence[int], tensorflow: list[str], work: Path
) -> list[str]:
    targets = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in architectures]
    targets.append(f"-gencode=arch=compute_{max(architectures)},code=compute_{max(architectures)}")
    flags = {
        "cuda/assemble.cu": ["-std=c++17", "-O3", "--expt-relaxed-constexpr", *targets],
        "cuda/plan.cc": ["-std=c++17", "-O2"],
        # The binding does little work a batch, and TensorFlow's headers are slow to optimise.
        "ops/gpu/register.cc": ["-O1", "-w", *tensorflow],
    }
    common = ["-c", "-DNDEBUG", f"-I{sources}", "-Xcompiler=-fPIC,-fvisibility=hidden"]

    def compile_one(source: str) -> str:
        path, built = sources / "custom_ops" / source, f"{Path(source).stem}.o"
        _run(f"Compiling {source}", [nvcc, *common, *flags[source], path, "-o", built], work)
        return built

    with ThreadPoolExecutor(len(flags)) as pool:
        return list(pool.map(compile_one, flags))


def _link(nvcc: Path, objects: list[str], libraries: list[str | Path], work: Path) -> None:
    # TensorFlow's library exports cuda* symbols too, so our runtime comes first and stays private.
    # nvcc puts all these before the objects, where the linker would otherwise find no use for them.
    arguments = ["-Wl,--whole-archive", "-lcudart_static", "-Wl,--no-whole-archive"]
    arguments += ["-Wl,--exclude-libs,ALL", "-Wl,--no-as-needed", *map(str, libraries)]
    arguments += ["-lrt", "-ldl", "-lpthread", "-Wl,-rpath,$ORIGIN", "-Wl,--no-undefined"]
    # nvcc hands its arguments to a shell. A file gets $ORIGIN and odd paths past that.
    (work / "link").write_text("\n".join(re.sub(r"([\s\\'\"])", r"\\\1", a) for a in arguments))
    flags = ["-shared", "-cudart=none", "--no-device-link", "-Xcompiler=@link"]
    _run("Linking", [nvcc, *flags, *objects, "-o", LIBRARY], work)
