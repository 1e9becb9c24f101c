"""Keeps a dataset out of sight until it is whole, and an unfinished one fit to go on with."""

import fcntl
import hashlib
import json
import os
import re
import secrets
import tempfile
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location
from liquid_tf.base.tf_compat import imported_tensorflow
from liquid_tf.storage.manifest import MANIFEST
from liquid_tf.writing.files import names_in, put, read_if_there, remove
from liquid_tf.writing.shelf import STAGE, StagingPaths

_JOB = "job.json"


class Staging:
    """One conversion's claim on its output. `begin` it, publish the dataset, and `end` it.

    Args:
        arguments: What a later run must repeat, in JSON's types, to go on from the finished
            shards. With None, no run can.
    """

    shelf: StagingPaths

    def __init__(
        self,
        output: Location,
        *,
        overwrite: bool,
        append: bool = False,
        arguments: dict[str, Any] | None = None,
    ) -> None:
        if output.is_file():
            raise InputError(f"{output} is a file. The output must be a folder.")
        self.output, self._stage = output, output / STAGE
        self._arguments, self._run = json.loads(json.dumps(arguments)), secrets.token_hex(8)
        self.note = ""  # What became of an earlier run's work.
        with ExitStack() as held:
            self._created = not output.exists()
            output.mkdir(parents=True, exist_ok=True)
            if isinstance(output, Path):
                self._lock(output, held)
                self.scratch = output / STAGE / "scratch"
                remove(self.scratch)
            else:
                self.scratch = Path(held.enter_context(tempfile.TemporaryDirectory()))
            self._manifest, self._job = read_if_there(output / MANIFEST), self._read_job()
            self._check_output(overwrite, append)
            self._stage.mkdir(exist_ok=True)
            self._release = weakref.finalize(self, held.pop_all().close)  # If abandoned, too.

    def _lock(self, output: Path, held: ExitStack) -> None:
        lock = os.open(output, os.O_RDONLY)
        held.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another conversion is writing to {output}.") from None
        except OSError:
            pass  # Some network file systems cannot lock a folder. `check_claim` serves there.

    def _read_job(self) -> dict[str, Any]:
        """Empty if there is none, or it is damaged. Its tag names a folder that gets removed."""
        with suppress(ValueError, KeyError, TypeError):
            job = dict(json.loads(read_if_there(self._stage / _JOB)))
            if re.fullmatch("[0-9a-f]{8}", job["tag"]):
                return job
        return {}

    def _finished_shards(self) -> int:
        """Of a conversion that can go on."""
        if self._job.get("arguments") is None:
            return 0
        return sum(name.endswith(".receipt") for name in names_in(self._stage / self._job["tag"]))

    def _check_output(self, overwrite: bool, append: bool) -> None:
        saved, own = self._job.get("arguments"), self._arguments or {}
        if overwrite or saved == own:
            return
        if saved and self._finished_shards():
            changes = (f"{k} was {v}" for k, v in saved.items() if k in own and own[k] != v)
            raise InputError(
                f"{self.output} holds an unfinished conversion with other arguments "
                f"({', '.join(changes) or 'another command began it'}). Repeat that command to go "
                f"on with it, or delete {self._stage} to start again."
            )
        in_use = any(name[0] != "." and not self._is_tagged(name) for name in names_in(self.output))
        if in_use and not (append and self._manifest):
            raise InputError(
                f"{self.output} is not empty. Choose another folder, or pass overwrite=True "
                "(--overwrite) to replace the dataset in it."
            )

    def _is_tagged(self, name: str) -> bool:
        return bool(self._job) and f".{self._job['tag']}." in name

    def begin(self, fingerprint: str, make_plan: Callable[[], str]) -> str:
        """Saves the plan, or finds it saved for these arguments and the input's `fingerprint`."""
        self.check_claim()
        given = {"arguments": self._arguments, "input": fingerprint}
        finished = self._finished_shards()
        if self._arguments is None or not given.items() <= self._job.items():
            if finished:
                same = self._job["arguments"] == self._arguments
                what = "input has" if same else "arguments have"
                self.note = f"The {what} changed since the unfinished run, so this one starts anew."
            self._drop_job()
            job = {**given, "plan": make_plan()}
            seed = self._run if self._arguments is None else repr((job, self._manifest))
            job["tag"] = hashlib.sha256(seed.encode()).hexdigest()[:8]
        else:
            job = self._job
            self.note = (
                f"Going on from an earlier run. Finished shards: {finished}." if finished else ""
            )
        self.check_claim()
        self.shelf = StagingPaths(self.output, job["tag"])
        self.shelf.folder.mkdir(parents=True, exist_ok=True)
        if isinstance(self.shelf.folder, Path):
            for draft in self.shelf.folder.glob("*.draft"):
                draft.unlink()
        job = {**job, "run": self._run}
        put(self._stage / _JOB, json.dumps(job).encode())
        self._job = job
        return str(job["plan"])

    def _is_claimed(self) -> bool:
        return self._read_job() == self._job

    def check_claim(self) -> None:
        """Where there are no locks, the last conversion to begin goes on, and the others stop."""
        if not self._is_claimed() or read_if_there(self.output / MANIFEST) != self._manifest:
            raise InputError(f"Another conversion has taken over {self.output}, so this one stops.")

    def _drop_files(self) -> None:
        """Those of the job, but for any that the dataset in the output has."""
        in_use = read_if_there(self.output / MANIFEST).decode(errors="replace")
        for name in filter(self._is_tagged, names_in(self.output)):
            if json.dumps(name) not in in_use:
                (self.output / name).unlink(missing_ok=True)
        remove(self._stage / self._job["tag"])

    def _drop_job(self) -> None:
        (self._stage / _JOB).unlink(missing_ok=True)
        if self._job:
            self._drop_files()
        self._job = {}

    def end(self) -> None:
        """Removes all of its own that is not published, and lets go of the output."""
        if not self._release.alive:
            return
        with suppress(OSError):  # Tidying must not hide the error that led here.
            remove(self.scratch)
            current, is_own = self._read_job(), self._job.get("run", self._run) == self._run
            if is_own and current == self._job:
                self._drop_job()
                remove(self._stage)
                if self._created and isinstance(self.output, Path):
                    self.output.rmdir()
            elif is_own and self._job and current.get("tag") != self._job["tag"]:
                self._drop_files()
        self._release()

    def __enter__(self) -> "Staging":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """After an error, finished shards stay for the next run."""
        finished = 0
        with suppress(OSError):
            finished = self._finished_shards() if error and self._is_claimed() else 0
        if not finished:
            self.end()
            return
        remove(self.scratch)
        self._release()
        if isinstance(error, OSError) or (
            (tf := imported_tensorflow()) and isinstance(error, tf.errors.OpError)
        ):
            cause = str(getattr(error, "message", error)).rstrip(".")
            raise OSError(
                f"{cause}. The finished shards are kept, and the same command goes on from them."
            ) from error
