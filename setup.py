"""Builds liquid_tf/_ops.so, and the GPU library too where there is a CUDA compiler."""

import importlib.util
import os
import runpy
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

SOURCES = [
    source
    for folder in ("codec", "geometry", "reading", "ops")
    for source in sorted(Path("custom_ops", folder).glob("*.cc"))
    if source.name != "reference.cc"
]
COMPILER = shlex.split(os.environ.get("CXX", "c++"))
# Contracted arithmetic would round windows differently from one CPU to another.
FLAGS = [
    "-std=c++17",
    "-O3",
    "-fPIC",
    "-fvisibility=hidden",
    "-ffp-contract=off",
    "-Wall",
    "-Wextra",
]
# Linking the real libraries would add a symbol version that older TensorFlows lack.
STUBS = ("libtensorflow_framework.so.2", "libtensorflow_cc.so.2")


def include_flags() -> list[str]:
    spec = importlib.util.find_spec("tensorflow")
    if spec is None or spec.origin is None:
        sys.exit(
            "Building liquid_tf needs TensorFlow's headers: build with pip, which brings them."
        )
    headers = Path(spec.origin).parent / "include"
    return ["-I.", "-isystem", str(headers), "-isystem", str(headers / "external/highway")]


class BuildOps(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return str(Path(*fullname.split(".")).with_suffix(".so"))

    def build_extension(self, ext: Extension) -> None:
        temp, library = Path(self.build_temp), Path(self.get_ext_fullpath(ext.name))
        temp.mkdir(parents=True, exist_ok=True)
        library.parent.mkdir(parents=True, exist_ok=True)
        flags = [*FLAGS, *include_flags(), *shlex.split(os.environ.get("CXXFLAGS", ""))]

        def compile_one(source: Path) -> Path:
            built = temp / f"{source.parent.name}_{source.stem}.o"
            subprocess.run([*COMPILER, *flags, "-c", source, "-o", built], check=True)
            return built

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            objects = list(pool.map(compile_one, SOURCES))
        link = [*COMPILER, "-shared", "-pthread"]
        for name in STUBS:
            empty = ["-x", "c++", os.devnull]
            subprocess.run([*link, f"-Wl,-soname,{name}", *empty, "-o", temp / name], check=True)
        stubs = ["-Wl,--no-as-needed", *(str(temp / name) for name in STUBS)]
        subprocess.run([*link, "-Wl,-soname,_ops.so", *objects, *stubs, "-o", library], check=True)

    def run(self) -> None:
        super().run()
        package = Path(self.get_ext_fullpath("liquid_tf._ops")).parent
        if not self.inplace:  # For `liquid-tf build-gpu`.
            shutil.copytree("custom_ops", package / "custom_ops", dirs_exist_ok=True)
        gpu = runpy.run_path("liquid_tf/gpu/build.py")
        if os.environ.get("LIQUID_TF_BUILD_GPU") != "0" and gpu["find_nvcc"]():
            try:
                gpu["build"](Path.cwd(), package.resolve())
            except gpu["BuildError"] as error:
                print(f"The GPU library was not built: {error}", file=sys.stderr)


class AnyPythonWheel(bdist_wheel):
    """The libraries use nothing of Python's, so one wheel serves every version."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[Extension("liquid_tf._ops", [source.as_posix() for source in SOURCES])],
    cmdclass={"build_ext": BuildOps, "bdist_wheel": AnyPythonWheel},
)
