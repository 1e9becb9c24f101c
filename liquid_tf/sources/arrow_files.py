"""Reads Parquet and Arrow files through the program `arrow_flat.py`, within limits."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import pyarrow as pa

from liquid_tf.base.errors import InputError
from liquid_tf.sources import arrow_flat
from liquid_tf.sources.files import File, LocalFile, Spool, head

# Python runs isolated, or it would import from the current folder, which may be a stranger's.
_START = (
    "import runpy, sys; sys.path[:] = sys.argv[2:]; runpy.run_path(sys.argv[1], None, '__main__')"
)
# pyarrow's own allocators, and NumPy's threads, reserve address space that would count.
_ENVIRONMENT = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}
_COPY_BYTES = 8 << 20
_LFS_POINTER = b"version https://git-lfs"


class DamagedTableError(InputError):
    """The rest of a file cannot be read. Other files still can."""


class ArrowReader:
    """Starts its process on first use, and keeps it from one file to the next."""

    def __init__(self, spool: Spool) -> None:
        self._spool, self._resources = spool, ExitStack()
        self._process: Any = None

    def _start(self) -> None:
        keep = self._resources.enter_context
        self._errors = keep(tempfile.TemporaryFile())  # noqa: SIM115
        command = [sys.executable, "-I", "-c", _START, arrow_flat.__file__, *filter(None, sys.path)]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        environment = os.environ | _ENVIRONMENT
        self._process = keep(
            subprocess.Popen(command, stderr=self._errors, env=environment, **pipes)
        )
        self._resources.callback(self._process.kill)

    def close(self) -> None:
        self._process = None
        self._resources.close()

    @contextmanager
    def _local_path(self, file: File) -> Iterator[str]:
        """A remote file, or an archive's member, is copied for as long as it is read."""
        if isinstance(file, LocalFile):
            yield str(file)
            return
        copy = self._spool.new_file()
        try:
            with file.open() as source, copy.open("wb") as target:
                shutil.copyfileobj(source, target, _COPY_BYTES)
            yield str(copy)
        finally:
            copy.unlink(missing_ok=True)

    def _failure(self, file: File) -> InputError:
        self._process.stdin.close()
        self._process.stdout.close()
        status, fix = self._process.wait(), "If you trust it, write it again without compression."
        if status == arrow_flat.OUT_OF_MEMORY:
            return InputError(
                f"Reading {file} takes memory past the limit of {arrow_flat.BASE_MEMORY >> 20} MiB "
                f"plus {arrow_flat.MEMORY_PER_BYTE} times its size. {fix}"
            )
        if status == -signal.SIGXCPU:
            return InputError(
                f"Reading {file} takes CPU time past the limit of {arrow_flat.BASE_SECONDS} "
                f"seconds plus one for each MB. {fix}"
            )
        if head(file, len(_LFS_POINTER)) == _LFS_POINTER:
            return DamagedTableError(f"{file} is only a pointer of Git LFS. Run `git lfs pull`.")
        self._errors.seek(0)
        cause = " ".join(self._errors.read().decode(errors="replace").split())[-300:]
        return DamagedTableError(
            f"{file} cannot be read: {cause or f'pyarrow ended with {status}'}"
        )

    def batches(self, file: File) -> Iterator[Any]:
        """Yields what `arrow_flat.flat_batches` makes of the file."""
        allowance, is_whole = self._spool.allowance, False
        try:
            allowance.stored_bytes += file.stat()[0]
        except FileNotFoundError:
            raise DamagedTableError(f"{file} is gone, or is a broken link.") from None
        if self._process is None:
            self._start()
        try:
            with self._local_path(file) as path:
                self._process.stdin.write(f"{json.dumps(path)}\n".encode())
                self._process.stdin.flush()
                with suppress(pa.ArrowInvalid, OSError):  # The process ended, and says why.
                    for batch in pa.ipc.open_stream(self._process.stdout):
                        allowance.add_bytes(batch.nbytes, file)
                        for _ in range(batch.num_rows):
                            allowance.add_entry(0, file)
                        yield batch
                    is_whole = self._process.stdout.read(1) == arrow_flat.END_OF_FILE
                if not is_whole:
                    raise self._failure(file)
        finally:
            if not is_whole:
                self.close()
