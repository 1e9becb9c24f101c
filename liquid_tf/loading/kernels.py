"""Compiles custom_ops/cuda/kernels.cu with NVRTC, which every CUDA build of a framework brings.

benchmarks/gpu.py loads this file by path, so it imports nothing from liquid_tf.
"""

import ctypes
import functools
import hashlib
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

OLDEST_ARCHITECTURE = 75
_NVRTC_VERSIONS = (12, 13)
# A fused multiply and add would round otherwise than the CPU's code does.
_FLAGS = ("--std=c++17", "--device-as-default-execution-space", "--fmad=false")

# NVRTC has no standard library, and the kernels need only this much of one.
_HEADERS = {
    "cstddef": "",
    "cstdint": """#pragma once
        using uint8_t = unsigned char; using uint16_t = unsigned short; using uint32_t = unsigned;
        using int16_t = short; using int32_t = int;
        using uint64_t = unsigned long; using int64_t = long; using uintptr_t = unsigned long;""",
    "type_traits": """#pragma once
        namespace std {
        template <bool, class A, class B> struct conditional { using type = A; };
        template <class A, class B> struct conditional<false, A, B> { using type = B; };
        template <bool C, class A, class B>
        using conditional_t = typename conditional<C, A, B>::type;
        }""",
}


class CompileError(Exception):
    """The kernels could not be compiled. The message says why."""


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "liquid_tf"


def driver_cuda() -> int:
    """The latest CUDA that the driver runs, such as 12050 for 12.5, or 0 without a driver."""
    version = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value


def sources() -> dict[str, str]:
    """The kernels and all that they may include, by the names that they include them by."""
    package = Path(__file__).resolve().parents[1]
    # A wheel carries them inside the package. A checkout has them beside it.
    root = package if (package / "custom_ops").is_dir() else package.parent
    patterns = ["cuda/*.cu*", "cuda/*job.h", "codec/*format.h", "geometry/[fp]*.h"]
    patterns += ["augment/arithmetic.h", "augment/ops.h", "base/random.h"]
    paths = sorted(path for each in patterns for path in root.glob(f"custom_ops/{each}"))
    return _HEADERS | {path.relative_to(root).as_posix(): path.read_text() for path in paths}


@functools.cache
def _nvrtc() -> ctypes.CDLL:
    """pip's, or else the system's. Code from a later CUDA than the driver's would not load."""
    newest = driver_cuda() // 1000 or max(_NVRTC_VERSIONS)
    for version in (each for each in _NVRTC_VERSIONS if each <= newest):
        name = f"libnvrtc.so.{version}"
        found = (path for each in sys.path for path in Path(each).glob(f"nvidia/*/lib/{name}"))
        for path in (*found, Path(name), Path("/usr/local/cuda/lib64", name)):
            with suppress(OSError):
                for builtins in (
                    path.parent.glob("libnvrtc-builtins.so.*") if path.is_absolute() else ()
                ):
                    ctypes.CDLL(str(builtins))  # It looks for this one by name.
                return ctypes.CDLL(str(path))
    raise CompileError(
        "NVRTC, which compiles its kernels, is missing. Run `pip install nvidia-cuda-nvrtc-cu12`."
    )


def known_architectures() -> list[int]:
    count = ctypes.c_int()
    _nvrtc().nvrtcGetNumSupportedArchs(ctypes.byref(count))
    known = (ctypes.c_int * count.value)()
    _nvrtc().nvrtcGetSupportedArchs(known)
    return list(known)


def _strings(texts: list[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def _output(program: ctypes.c_void_p, kind: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(_nvrtc(), f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
    data = ctypes.create_string_buffer(size.value)
    getattr(_nvrtc(), f"nvrtcGet{kind}")(program, data)
    return data.raw


def compile_for(architecture: int, *more_flags: str) -> bytes:
    """Machine code or, for a GPU that is newer than NVRTC, PTX for the driver to finish."""
    target = max(each for each in known_architectures() if each <= architecture)
    kind = "sm" if target == architecture else "compute"
    flags, files = [*_FLAGS, f"--gpu-architecture={kind}_{target}", *more_flags], sources()
    nvrtc, program, main = _nvrtc(), ctypes.c_void_p(), b'#include "custom_ops/cuda/kernels.cu"'
    texts, names = _strings(list(files.values())), _strings(list(files))
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), main, b"main.cu", len(files), texts, names)
    try:
        if nvrtc.nvrtcCompileProgram(program, len(flags), _strings(flags)) != 0:
            log = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise CompileError(f"Its kernels do not compile for sm_{architecture}:\n{log[-2000:]}")
        return _output(program, "CUBIN" if kind == "sm" else "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def compiled(architecture: int) -> bytes:
    """For a GPU such as 90 for sm_90. It takes seconds, so the user's cache keeps the result."""
    if architecture < OLDEST_ARCHITECTURE:
        raise CompileError(
            f"It needs an NVIDIA GPU of sm_{OLDEST_ARCHITECTURE} or later, not sm_{architecture}."
        )
    major, minor = ctypes.c_int(), ctypes.c_int()
    _nvrtc().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    key = hashlib.sha256(repr((major.value, minor.value, _FLAGS, sources())).encode()).hexdigest()
    path = cache_folder() / f"kernels-sm_{architecture}-{key[:24]}"
    with suppress(OSError):
        digest, _, image = path.read_bytes().partition(b"\n")
        if digest.decode(errors="replace") == hashlib.sha256(image).hexdigest():
            return image
    image = compile_for(architecture)
    with suppress(OSError):  # Without a writable cache, the next process compiles them again.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(hashlib.sha256(image).hexdigest().encode() + b"\n" + image)
        Path(draft.name).replace(path)
    return image
