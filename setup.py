"""Builds the engine, liquid_tf/_engine.so, and its binding to TensorFlow, liquid_tf/_ops.so."""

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
COMPILER = shlex.split(os.environ.get("CXX", "c++"))
OBJECTS = Path("build/objects")  # The native tests link them too.

REQUIREMENTS = [
    "absl-py",
    "charset-normalizer",
    "fsspec",
    "google-crc32c",
    "imagecodecs",
    "msgspec",
    "numpy",
    "pillow>=10.3",
    "protobuf",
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


def sources(*parts: str) -> list[str]:
    found = (path for part in parts for each in SETTINGS[part] for path in Path().glob(each))
    return sorted({path.as_posix() for path in found} - set(SETTINGS["TEST_ONLY_SOURCES"]))


def check_libraries(flags: list[str]) -> None:
    program = "".join(f"#include <{header}>\n" for header in ("cstdio", "jpeglib.h", "png.h"))
    program += "int turbo = LIBJPEG_TURBO_VERSION_NUMBER;"
    command = [*COMPILER, *flags, "-fsyntax-only", "-x", "c++", "-"]
    if subprocess.run(command, input=program, text=True).returncode != 0:
        sys.exit(
            "Building liquid_tf needs the headers of libjpeg-turbo and libpng. Install libjpeg-dev "
            "and libpng-dev on Debian or Ubuntu, libjpeg-turbo-devel and libpng-devel on Fedora or "
            "RHEL, or libjpeg-turbo and libpng from conda-forge."
        )


def include_flags() -> list[str]:
    spec = importlib.util.find_spec("tensorflow")
    if spec is None or spec.origin is None:
        sys.exit(
            "Building liquid_tf needs TensorFlow's headers: build with pip, which brings them."
        )
    package = Path(spec.origin).parent
    return ["-I.", *(f"-isystem{package / folder}" for folder in SETTINGS["INCLUDE_FOLDERS"])]


class BuildLibraries(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return str(Path(*fullname.split(".")).with_suffix(".so"))

    def _compile(self, paths: list[str]) -> list[Path]:
        flags = [*SETTINGS["COMPILE_FLAGS"], *include_flags()]
        flags += shlex.split(os.environ.get("CXXFLAGS", ""))
        check_libraries(flags)

        def compile_one(source: str) -> Path:
            built = (OBJECTS / source).with_suffix(".o")
            built.parent.mkdir(parents=True, exist_ok=True)
            subprocess.run([*COMPILER, *flags, "-c", source, "-o", built], check=True)
            return built

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return list(pool.map(compile_one, paths))

    def build_extension(self, ext: Extension) -> None:
        temp, library = Path(self.build_temp), Path(self.get_ext_fullpath(ext.name))
        temp.mkdir(parents=True, exist_ok=True)
        library.parent.mkdir(parents=True, exist_ok=True)
        link = [*COMPILER, "-shared", *shlex.split(os.environ.get("LDFLAGS", ""))]
        inputs: list[str | Path] = [*self._compile(ext.sources)]
        if ext is ENGINE:
            inputs += SETTINGS["ENGINE_LINK_FLAGS"]
        else:
            inputs += [*SETTINGS["OP_LINK_FLAGS"], self.get_ext_fullpath(ENGINE.name)]
            inputs.append("-Wl,-rpath,$ORIGIN")
            for stub in SETTINGS["STUBS"]:
                empty = ["-x", "c++", os.devnull, "-o", str(temp / stub)]
                subprocess.run([*link, f"-Wl,-soname,{stub}", *empty], check=True)
                inputs.append(temp / stub)
        subprocess.run([*link, *inputs, "-o", library], check=True)

    def run(self) -> None:
        super().run()
        if not self.inplace:  # The GPU's kernels are compiled where they are used.
            package = Path(self.get_ext_fullpath(ENGINE.name)).parent
            for folder in ("augment", "base", "codec", "cuda", "geometry"):
                own = Path("custom_ops", folder)
                shutil.copytree(own, package / own, dirs_exist_ok=True)


class AnyPythonWheel(bdist_wheel):
    """The libraries use nothing of Python's, so one wheel serves every version."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


ENGINE = Extension(
    "liquid_tf._engine", sources("CODEC_SOURCES", "GEOMETRY_SOURCES", "ENGINE_SOURCES")
)

setup(
    install_requires=REQUIREMENTS + tensorflow_requirement(),
    ext_modules=[ENGINE, Extension("liquid_tf._ops", sources("OP_SOURCES"))],
    cmdclass={"build_ext": BuildLibraries, "bdist_wheel": AnyPythonWheel},
)
