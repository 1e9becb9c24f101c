"""Keeps a dataset out of sight until it is whole."""

import fcntl
import os
import re
import shutil
import weakref
from contextlib import suppress
from pathlib import Path

from liquid_tf.errors import InputError
from liquid_tf.storage.manifest import MANIFEST, Manifest

_STAGE = ".liquid_tf-partial"
_SHARD = re.compile(r"(.+)-\d{5,}\.tfrecord")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _dataset_files(folder: Path) -> list[Path]:
    """Shards beside their split's index, and those indexes. The manifest may be damaged."""
    shards = {path: match[1] for path in folder.iterdir() if (match := _SHARD.fullmatch(path.name))}
    indexes = {split: folder / f"{split}.index" for split in shards.values()}
    indexes = {split: path for split, path in indexes.items() if path.is_file()}
    return [path for path, split in shards.items() if split in indexes] + list(indexes.values())


class Staging:
    """A hidden folder inside the output, which it locks. Call `publish` or `discard`, once."""

    def __init__(self, output: Path, overwrite: bool) -> None:
        if output.exists() and not output.is_dir():
            raise InputError(f"{output} is a file. The output must be a folder.")
        self._output, self._created = output, not output.exists()
        self.folder = output / _STAGE
        output.mkdir(parents=True, exist_ok=True)
        lock = os.open(output, os.O_RDONLY)
        self._unlock = weakref.finalize(self, os.close, lock)  # An abandoned Writer lets go too.
        try:
            self._claim(lock, overwrite)
        except BaseException:
            self._unlock()
            raise

    def _claim(self, lock: int, overwrite: bool) -> None:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another conversion is writing to {self._output}.") from None
        except OSError:
            pass  # Some network file systems cannot lock a folder.
        if not overwrite and any(path.name[0] != "." for path in self._output.iterdir()):
            raise InputError(
                f"{self._output} is not empty. Choose another folder, or pass overwrite=True "
                "(--overwrite) to replace the dataset in it."
            )
        shutil.rmtree(self.folder, ignore_errors=True)  # What a killed run left.
        self.folder.mkdir()

    def publish(self, manifest: Manifest) -> None:
        files = sorted(self.folder.iterdir())
        (self.folder / MANIFEST).write_text(manifest.to_json(), encoding="ascii")
        for path in (*files, self.folder / MANIFEST):
            _sync(path)
        (self._output / MANIFEST).unlink(missing_ok=True)
        for path in _dataset_files(self._output):
            path.unlink()
        for path in files:
            path.replace(self._output / path.name)
        _sync(self._output)
        (self.folder / MANIFEST).replace(self._output / MANIFEST)
        self.folder.rmdir()
        _sync(self._output)
        self._unlock()

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        if self._created:
            with suppress(OSError):
                self._output.rmdir()
        self._unlock()
