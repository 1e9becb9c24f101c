"""Paths with a scheme, such as gs:// and s3://, which TensorFlow or else fsspec serves."""

import errno
import functools
import importlib
import logging
import os
import posixpath
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any, BinaryIO, TypeVar

import fsspec

from liquid_tf.base import interrupts, tf_compat
from liquid_tf.base.errors import InputError

# How many requests the loader has in flight.
CONNECTIONS = 32

_TENSORFLOW_IO_SCHEMES = ("s3", "az", "hdfs")
_GCS_BLOCK = "GCS_READ_CACHE_BLOCK_SIZE_MB"  # TensorFlow reads it once, when it is imported.
# For one request with its retries. The libraries nest theirs, to half an hour or more.
DEADLINE_SECONDS = 300

T = TypeVar("T")


def _in_time(request: Callable[[], T], seconds: float | None) -> T:
    """Past its deadline the request goes on, on a thread that does not keep Python alive."""
    answer: Future[T] = Future()

    def ask() -> None:
        try:
            answer.set_result(request())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    if not interrupts.wait(answer, seconds):
        raise TimeoutError(f"It gave no answer in {seconds} seconds.")
    return answer.result()


class TensorFlowFiles(fsspec.AbstractFileSystem):
    """`tf.io.gfile`, in fsspec's terms."""

    def __init__(self) -> None:
        import tensorflow as tf

        super().__init__()
        self._gfile, self.not_found = tf.io.gfile, tf.errors.NotFoundError

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.rstrip("/")

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        stat = self._gfile.stat(path)
        is_folder = stat.is_directory or (stat.length == 0 and self._gfile.isdir(path))
        kind = "directory" if is_folder else "file"
        return {"name": path, "size": stat.length, "type": kind}

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        names = [f"{path}/{name.rstrip('/')}" for name in self._gfile.listdir(path)]

        def info(name: str) -> dict[str, Any] | None:
            with suppress(self.not_found):  # Deleted meanwhile, or an emptied folder.
                return self.info(name)
            return None

        with ThreadPoolExecutor(CONNECTIONS) as pool:  # Each file takes a request.
            return list(filter(None, pool.map(info, names))) if detail else names

    def cat_file(self, path: str, start: int = 0, end: int | None = None, **_: Any) -> bytes:
        # tensorflow-io crashes the process if S3 refuses a range that starts past the end.
        if end is None or path.startswith("s3:"):
            length = self._gfile.stat(path).length
            end = length if end is None else min(end, length)
        if (size := end - start) <= 0:
            return b""
        return tf_compat.read_range(os.fsencode(path), start, size)

    def pipe_file(self, path: str, value: bytes, **_: Any) -> None:
        with self._gfile.GFile(path, "wb") as file:
            file.write(value)

    def put_file(self, lpath: str, rpath: str, **_: Any) -> None:
        self._gfile.copy(lpath, rpath, overwrite=True)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        self._gfile.makedirs(path)

    def _rm(self, path: str) -> None:
        self._gfile.remove(path)


def _options(scheme: str) -> dict[str, Any]:
    """Ours, under those that the user has given fsspec."""
    if scheme != "s3":
        return {}
    configured = fsspec.config.conf.get("s3", {}) | fsspec.config.conf.get("s3a", {})
    own = configured.get("config_kwargs") or {}
    return {"config_kwargs": {"max_pool_connections": CONNECTIONS, **own}}


@functools.cache
def _file_system(scheme: str) -> Any:
    import tensorflow as tf

    has_s3fs = scheme == "s3" and find_spec("s3fs")  # tensorflow-io's s3:// aborts Python's exit.
    if scheme in _TENSORFLOW_IO_SCHEMES and find_spec("tensorflow_io") and not has_s3fs:
        # On some servers, such as SeaweedFS, its downloads in parts give wrong bytes for a range.
        os.environ.setdefault("S3_DISABLE_MULTI_PART_DOWNLOAD", "1")
        importlib.import_module("tensorflow_io")  # Registers them, on a TensorFlow that it suits.
    if scheme == "gs" and _GCS_BLOCK not in os.environ:
        logging.getLogger("liquid_tf").warning(
            f"TensorFlow fetches 64 MB for each small read of gs://. Set {_GCS_BLOCK}=0 before "
            "importing it."
        )
    if scheme in tf.io.gfile.get_registered_schemes():
        return TensorFlowFiles()
    try:
        # Without a cache of listings, which would hide what another process writes.
        return fsspec.filesystem(scheme, use_listings_cache=False, **_options(scheme))
    except ValueError:
        raise InputError(f"Neither TensorFlow nor fsspec knows paths like {scheme}://.") from None
    except ImportError as error:
        hint = f"{str(error).rstrip('.')}."
        if scheme in _TENSORFLOW_IO_SCHEMES:
            hint += " On TensorFlow 2.17 or older, tensorflow-io (our extra [io]) serves too."
        raise InputError(f"{scheme}:// paths need a package that is missing. {hint}") from None


os.register_at_fork(after_in_child=_file_system.cache_clear)  # Their threads are gone.


@dataclass(frozen=True, order=True, slots=True)
class RemotePath:
    """The part of `Path` that we use. Any failure is an `OSError` that names the path."""

    url: str

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str | PurePosixPath) -> "RemotePath":
        scheme, _, path = self.url.partition("://")
        return RemotePath(f"{scheme}://{posixpath.normpath(f'{path}/{name}')}")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> "RemotePath":
        return self / ".."

    def _ask(self, request: Callable[[Any], T], lengthy: bool = False) -> T:
        """Calls `request` with the file system. A `lengthy` one has no deadline."""
        files = _file_system(self.url.partition("://")[0])
        try:
            return _in_time(lambda: request(files), None if lengthy else DEADLINE_SECONDS)
        except (FileNotFoundError, getattr(files, "not_found", FileNotFoundError)):
            raise FileNotFoundError(f"{self} does not exist.") from None
        except Exception as error:  # Each library has kinds of its own.
            cause = getattr(error, "message", None) or str(error) or type(error).__name__
            raise OSError(f"{self} cannot be reached: {cause}") from error

    def _kind(self) -> str | None:
        with suppress(FileNotFoundError):
            return str(self._ask(lambda files: files.info(self.url))["type"])
        return None

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def stat(self) -> SimpleNamespace:
        return SimpleNamespace(st_size=self._ask(lambda files: files.info(self.url))["size"])

    def files(self, depth: int | None = None) -> dict[str, int]:
        """The size of each file under this folder, by its path from here."""

        def listed(files: Any) -> dict[str, int]:
            found = files.find(self.url, maxdepth=depth, detail=True)
            start = len(files._strip_protocol(self.url).rstrip("/")) + 1  # noqa: SLF001
            # Consoles make a folder as an empty object whose name ends in a slash.
            return {path[start:]: each["size"] for path, each in found.items() if path[-1] != "/"}

        return self._ask(listed, lengthy=depth is None)

    def read_bytes(self) -> bytes:
        return bytes(self._ask(lambda files: files.cat_file(self.url)))

    def read_range(self, offset: int, size: int) -> bytes:
        """Fewer bytes if the file ends first."""

        def read(files: Any) -> bytes:
            try:
                return bytes(files.cat_file(self.url, start=offset, end=offset + size))
            except OSError as error:
                # S3 refuses a range that starts past the end.
                if error.errno == errno.EINVAL and files.size(self.url) <= offset:
                    return b""
                raise

        return self._ask(read)

    def open(self, mode: str = "rb") -> BinaryIO:
        """For reading only."""
        assert mode == "rb"
        return self._ask(lambda files: files.open(self.url, mode))

    def mkdir(self, parents: bool = True, exist_ok: bool = True) -> None:
        def make(files: Any) -> None:
            if isinstance(files, TensorFlowFiles):  # fsspec would try to make a bucket.
                files.makedirs(self.url)

        self._ask(make)

    def write_bytes(self, data: bytes) -> None:
        self._ask(lambda files: files.pipe_file(self.url, data))

    def upload(self, file: Path) -> None:
        """An object store shows the file only once it is whole."""
        self._ask(lambda files: files.put_file(str(file), self.url), lengthy=True)

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            self._ask(lambda files: files.rm_file(self.url))
        except FileNotFoundError:
            if not missing_ok:
                raise
