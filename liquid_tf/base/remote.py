"""Paths with a scheme, such as gs:// and s3://, which TensorFlow or fsspec serves."""

import errno
import functools
import importlib
import io
import logging
import os
import posixpath
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any, BinaryIO, TypeVar

import fsspec

from liquid_tf.base import retries, tf_compat, urls
from liquid_tf.base.errors import InputError
from liquid_tf.base.urls import Url

# How many requests the loader has in flight.
CONNECTIONS = 32
# For one request with its retries. The libraries nest theirs, to half an hour or more.
DEADLINE_SECONDS = 300

_TENSORFLOW_IO_SCHEMES = ("s3", "az", "hdfs")
# fsspec lists a whole tree on these without a request for each folder.
_OBJECT_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss")
_GCS_BLOCK = "GCS_READ_CACHE_BLOCK_SIZE_MB"  # TensorFlow reads it once, when it is imported.
_NO_BUCKET = re.compile("NoSuchBucket|specified (bucket|container) does not exist")
# The size of each request for a file that is read in sequence.
_READ_AHEAD_BYTES = 8 << 20

T = TypeVar("T")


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
        if end <= start:
            return b""
        return tf_compat.read_range(os.fsencode(path), start, end - start)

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
    """Our settings for fsspec. Those that the user has configured take precedence."""
    if scheme != "s3":
        return {}
    configured = fsspec.config.conf.get("s3", {}) | fsspec.config.conf.get("s3a", {})
    own = configured.get("config_kwargs") or {}
    return {"config_kwargs": {"max_pool_connections": CONNECTIONS, **own}}


def _through_tensorflow(scheme: str) -> TensorFlowFiles | None:
    """None if TensorFlow is not installed, or does not know the scheme."""
    try:
        import tensorflow as tf
    except ImportError:
        return None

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
    return TensorFlowFiles() if scheme in tf.io.gfile.get_registered_schemes() else None


def _through_fsspec(scheme: str) -> Any:
    try:
        # Without a cache of listings, which would hide what another process writes.
        files = fsspec.filesystem(scheme, use_listings_cache=False, **_options(scheme))
    except ValueError:
        raise InputError(f"Neither TensorFlow nor fsspec knows paths like {scheme}://.") from None
    except ImportError as error:
        hint = f"{str(error).rstrip('.')}."
        if scheme in _TENSORFLOW_IO_SCHEMES:
            hint += " On TensorFlow 2.17 or older, tensorflow-io (our extra [io]) serves too."
        raise InputError(f"{scheme}:// paths need a package that is missing. {hint}") from None
    if scheme == "s3":
        files.retries = 1  # Its attempts would multiply botocore's, and delay our line in the log.
    return files


@functools.cache
def _file_system(scheme: str) -> Any:
    """Imports TensorFlow only for a scheme that fsspec cannot serve."""
    if tf_compat.imported_tensorflow() is None:
        with suppress(InputError, OSError, TypeError):  # fsspec's hdfs:// may lack its library.
            return _through_fsspec(scheme)
    return _through_tensorflow(scheme) or _through_fsspec(scheme)


@functools.cache
def _server(scheme: str, host: str) -> retries.Server:
    return retries.Server()


os.register_at_fork(after_in_child=_file_system.cache_clear)  # Their threads are gone.
os.register_at_fork(after_in_child=_server.cache_clear)


class RangeReader(io.RawIOBase):
    """A seekable file of `size` bytes, made of a function that takes an offset and a size."""

    def __init__(self, read_range: Callable[[int, int], bytes], size: int) -> None:
        self._read_range, self._size, self._position = read_range, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def _take(self, most: int) -> bytes:
        size = min(most, self._size - self._position)
        data = self._read_range(self._position, size) if size > 0 else b""
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self._take(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)


@dataclass(frozen=True, order=True, slots=True, repr=False)
class RemotePath:
    """The part of `Path` that we use. Any failure is an `OSError` that names the path.

    Only `url` has the password and the query. A `RemotePath` made of another's `str` gets them
    back, within one process.
    """

    url: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "url", urls.restore(self.url))

    def __str__(self) -> str:
        return urls.redact(self.url)

    def __repr__(self) -> str:
        return f"RemotePath({str(self)!r})"

    def __truediv__(self, name: str | PurePosixPath) -> "RemotePath":
        url = Url.parse(self.url)
        return RemotePath(url._replace(path=posixpath.normpath(f"{url.path}/{name}")).whole)

    @property
    def name(self) -> str:
        return Url.parse(self.url).path.rpartition("/")[2]

    @property
    def parent(self) -> "RemotePath":
        return self / ".."

    def _unreachable(self, error: Exception) -> str:
        """The message for a library's error, without the secrets that it may quote."""
        if isinstance(error, FileNotFoundError) and isinstance(error.__cause__, Exception):
            error = error.__cause__
        cause = str(getattr(error, "message", None) or error) or type(error).__name__
        return f"{self} cannot be reached: {urls.redact_message(cause, Url.parse(self.url))}"

    def _translated(self, error: Exception, files: Any) -> OSError:
        if any(_NO_BUCKET.search(str(cause)) for cause in retries.causes(error)):
            # Not a FileNotFoundError, which callers take to be about one file.
            bucket = f"{self.url.partition('://')[0]}://{self._host}"
            return OSError(f"The bucket {bucket} does not exist. Check its name, or create it.")
        missing = isinstance(error, getattr(files, "not_found", FileNotFoundError))
        refused = retries.http_status(error) in (401, 403)
        if missing and not refused and not retries.is_transient(error):
            return FileNotFoundError(f"{self} does not exist.")
        # No decoder raises a ConnectionError, so callers do not take it for an invalid file.
        return ConnectionError(self._unreachable(error))

    @property
    def _host(self) -> str:
        """The host, or the bucket."""
        return Url.parse(self.url).path.partition("/")[0]

    def _ask(self, request: Callable[[Any], T], lengthy: bool = False) -> T:
        """Calls `request` with the file system, and retries it. A `lengthy` one has no deadline."""
        url = Url.parse(self.url)
        if url.is_redacted:
            raise ConnectionError(f"{self} lacks its password or query. Give the whole URL.")
        files, server = _file_system(url.scheme), _server(url.scheme, self._host)
        deadline = None if lengthy else DEADLINE_SECONDS
        try:
            return server.call(lambda: request(files), deadline, self._unreachable)
        except Exception as error:  # Each library has classes of its own.
            failure = self._translated(error, files)
        raise failure  # Outside the handler, or it would carry the library's error and its URL.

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

    def _entries(self, files: Any) -> dict[str, dict[str, Any]]:
        """What fsspec says of each file and folder directly in this one, by name."""
        own_path, entries = files._strip_protocol(self.url).rstrip("/"), {}  # noqa: SLF001
        for entry in files.ls(self.url, detail=True):
            path = entry["name"].rstrip("/")
            # Consoles make a folder as an empty object whose name ends in a slash.
            if path != own_path and (entry["type"] == "directory" or path == entry["name"]):
                entries[path.rpartition("/")[2]] = entry
        return entries

    def _objects(self, files: Any) -> dict[str, int]:
        start = len(files._strip_protocol(self.url).rstrip("/")) + 1  # noqa: SLF001
        found = files.find(self.url, detail=True)
        return {path[start:]: each["size"] for path, each in found.items() if path[-1] != "/"}

    def files(self, depth: int | None = None) -> dict[str, int]:
        """The size of each file under this folder, by its path. A missing folder has none."""
        scheme = self.url.partition("://")[0]
        is_flat = scheme in _OBJECT_STORES and not isinstance(_file_system(scheme), TensorFlowFiles)
        if is_flat and depth is None:
            return self._ask(self._objects, lengthy=True)
        # fsspec's own walk takes a folder that fails for an empty one.
        sizes, pending = {}, [""]
        while pending:
            prefix = pending.pop()
            folder = self / prefix if prefix else self
            try:
                entries = folder._ask(folder._entries, lengthy=depth is None)  # noqa: SLF001
            except FileNotFoundError:
                if prefix:
                    raise
                return {}
            for name, entry in entries.items():
                if entry["type"] != "directory":
                    sizes[prefix + name] = entry["size"]
                elif depth is None or prefix.count("/") + 1 < depth:
                    pending.append(f"{prefix}{name}/")
        return dict(sorted(sizes.items()))

    def read_bytes(self) -> bytes:
        return bytes(self._ask(lambda files: files.cat_file(self.url)))

    def read_range(self, offset: int, size: int) -> bytes:
        """Fewer bytes if the file ends first."""

        def read(files: Any) -> bytes:
            try:
                data = bytes(files.cat_file(self.url, start=offset, end=offset + size))
            except Exception as error:
                # S3 and HTTP refuse a range that starts past the end.
                is_invalid = getattr(error, "errno", None) == errno.EINVAL
                is_invalid |= retries.http_status(error) == 416
                if is_invalid and files.size(self.url) <= offset:
                    return b""
                raise
            # Some HTTP servers ignore the range, and send the whole file.
            return data[offset : offset + size] if len(data) > size else data

        return self._ask(read)

    def open(self, mode: str = "rb") -> BinaryIO:
        """For reading only. It reads by ranges, so that each read is retried on its own."""
        assert mode == "rb"
        reader = RangeReader(self.read_range, self.stat().st_size)
        return io.BufferedReader(reader, _READ_AHEAD_BYTES)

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
