"""Builds liquid_tf/_ops.so, and the GPU library too where there is a CUDA compiler."""

import importlib.util
import os
import runpy
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

SETTINGS = runpy.run_path("custom_ops/settings.bzl")
SOURCES = [
    source
    for part in ("CODEC_SOURCES", "GEOMETRY_SOURCES", "OP_SOURCES")
    for pattern in SETTINGS[part]
    for source in sorted(Path().glob(pattern))
    if source.as_posix() not in SETTINGS["TEST_ONLY_SOURCES"]
]
COMPILER = shlex.split(os.environ.get("CXX", "c++"))

REQUIREMENTS = [
    "absl-py",
    "charset-normalizer",
    "fsspec",
    "google-crc32c",
    "imagecodecs",
    "numpy",
    "pillow>=10.1",
    "psutil",
    "pyyaml",
    "tifffile",
    "tqdm",
    # Later releases need NumPy 2, and pip would replace TensorFlow 2.16 or 2.17 to give them that.
    "imagecodecs<=2026.1.14; python_version<'3.13'",
    "tifffile<=2026.3.3; python_version<'3.13'",
]


def tensorflow_requirement() -> list[str]:
    """None beside tensorflow-cpu or tf-nightly, whose files pip would overwrite to meet it."""
    for folder in map(Path, [sysconfig.get_path("platlib"), site.getusersitepackages()]):
        if (folder / "tensorflow/__init__.py").exists() and not any(folder.glob("tensorflow-*")):
            return []
    return ["tensorflow>=2.16"]


def include_flags() -> list[str]:
    spec = importlib.util.find_spec("tensorflow")
    if spec is None or spec.origin is None:
        sys.exit(
            "Building liquid_tf needs TensorFlow's headers: build with pip, which brings them."
        )
    package = Path(spec.origin).parent
    return ["-I.", *(f"-isystem{package / folder}" for folder in SETTINGS["INCLUDE_FOLDERS"])]


class BuildOps(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return str(Path(*fullname.split(".")).with_suffix(".so"))

    def build_extension(self, ext: Extension) -> None:
        temp, library = Path(self.build_temp), Path(self.get_ext_fullpath(ext.name))
        temp.mkdir(parents=True, exist_ok=True)
        library.parent.mkdir(parents=True, exist_ok=True)
        flags = [*SETTINGS["COMPILE_FLAGS"], *include_flags()]
        flags += shlex.split(os.environ.get("CXXFLAGS", ""))

        def compile_one(source: Path) -> Path:
            built = temp / f"{source.parent.name}_{source.stem}.o"
            subprocess.run([*COMPILER, *flags, "-c", source, "-o", built], check=True)
            return built

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            objects = list(pool.map(compile_one, SOURCES))
        link, stubs = [*COMPILER, "-shared"], [temp / name for name in SETTINGS["STUBS"]]
        for stub in stubs:
            empty = ["-x", "c++", os.devnull]
            subprocess.run([*link, f"-Wl,-soname,{stub.name}", *empty, "-o", stub], check=True)
        inputs = [*objects, *SETTINGS["LINK_FLAGS"], *stubs]
        subprocess.run([*link, *inputs, "-o", library], check=True)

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
    install_requires=REQUIREMENTS + tensorflow_requirement(),
    ext_modules=[Extension("liquid_tf._ops", [source.as_posix() for source in SOURCES])],
    cmdclass={"build_ext": BuildOps, "bdist_wheel": AnyPythonWheel},
)
