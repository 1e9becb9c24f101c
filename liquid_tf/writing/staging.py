"""Owns the output folder while a dataset is written.

New files stay out of sight until the dataset is complete. A job record lets a later run resume.
"""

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
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location
from liquid_tf.storage.manifest import MANIFEST, Manifest
from liquid_tf.writing.files import names_in, read_or_empty, remove_folder, sync_folder, write_file

STAGING_FOLDER = ".liquid_tf-partial"
SKIPPED = "skipped.txt"
_JOB = "job.json"

_TAG = r"(?P<tag>\.[0-9a-f]{8})?"
SHARD_NAME = re.compile(rf"(?P<split>.+)-(?P<number>\d{{5,}}){_TAG}\.tfrecord")
_INDEX_NAME = re.compile(rf"(?P<split>.+?){_TAG}\.index")


@dataclass(frozen=True)
class StagingPaths:
    """Where one conversion puts its files. On a disk, they wait in a hidden folder.

    Remote storage cannot rename. There they go straight to the output, with the tag in their
    names, so that they replace no file of an older dataset or of another conversion.
    """

    output: Location
    tag: str  # Conversions with the same tag write the same bytes.

    @property
    def folder(self) -> Location:
        return self.output / STAGING_FOLDER / self.tag

    def shard_name(self, split: str, number: int) -> str:
        tag = "" if isinstance(self.output, Path) else f".{self.tag}"
        return f"{split}-{number:05}{tag}.tfrecord"

    def index_name(self, split: str, appending: bool) -> str:
        """An index that is in use must stay as it is until the manifest changes."""
        tag = "" if isinstance(self.output, Path) and not appending else f".{self.tag}"
        return f"{split}{tag}.index"

    def staged(self, name: str) -> Location:
        """Where a shard or an index lies until it is published."""
        return (self.folder if isinstance(self.output, Path) else self.output) / name

    def result(self, shard_name: str) -> Location:
        return self.folder / f"{shard_name}.result"

    def task(self, shard_name: str) -> Location:
        return self.folder / f"{shard_name}.task"


def check_apart(output: Location, inputs: list[Location]) -> None:
    for input in inputs:
        inner, outer = (p.resolve() if isinstance(p, Path) else p for p in (output, input))
        if f"{inner}/".startswith(f"{outer}".rstrip("/") + "/"):
            raise InputError(f"The output {output} is inside the input {input}. Put it elsewhere.")


def _dataset_files(folder: Location) -> set[str]:
    """The shards that lie beside an index of their split, and those indexes."""
    names = names_in(folder)
    shards = list(filter(None, map(SHARD_NAME.fullmatch, names)))
    indexes = list(filter(None, map(_INDEX_NAME.fullmatch, names)))
    splits = {match["split"] for match in shards} & {match["split"] for match in indexes}
    return {match[0] for match in shards + indexes if match["split"] in splits or match["tag"]}


class Staging:
    """Locks the output for one conversion. Call `begin`, write the shards, and then `commit`.

    Args:
        arguments: What a later run must repeat to resume from the finished shards, in JSON's
            types. With None, no run can resume.
    """

    paths: StagingPaths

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
        self.output, self._folder = output, output / STAGING_FOLDER
        self._arguments, self._run = json.loads(json.dumps(arguments)), secrets.token_hex(8)
        self.note = ""  # What became of an earlier run's work.
        with ExitStack() as held:
            self._created = not output.exists()
            output.mkdir(parents=True, exist_ok=True)
            if isinstance(output, Path):
                self._lock(output, held)
                self.scratch = output / STAGING_FOLDER / "scratch"
                remove_folder(self.scratch)
            else:
                self.scratch = Path(held.enter_context(tempfile.TemporaryDirectory()))
            self._manifest, self._job = read_or_empty(output / MANIFEST), self._read_job()
            self._check_output(overwrite, append)
            self._folder.mkdir(exist_ok=True)
            self._release = weakref.finalize(self, held.pop_all().close)  # Also if it is dropped.

    def _lock(self, output: Path, held: ExitStack) -> None:
        lock = os.open(output, os.O_RDONLY)
        held.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another conversion is writing to {output}.") from None
        except OSError:
            pass  # Some network file systems cannot lock a folder. `check_ownership` serves there.

    def _read_job(self) -> dict[str, Any]:
        """Returns the job record, or {} if it is missing or damaged."""
        with suppress(ValueError, KeyError, TypeError):
            job = dict(json.loads(read_or_empty(self._folder / _JOB)))
            if re.fullmatch("[0-9a-f]{8}", job["tag"]):
                return job
        return {}

    def _finished_shards(self) -> int:
        """Counts the shards that a later run could resume from."""
        if self._job.get("arguments") is None:
            return 0
        return sum(name.endswith(".result") for name in names_in(self._folder / self._job["tag"]))

    def _check_output(self, overwrite: bool, append: bool) -> None:
        saved, own = self._job.get("arguments"), self._arguments or {}
        if overwrite or saved == own:
            return
        if saved and self._finished_shards():
            changes = (f"{k} was {v}" for k, v in saved.items() if k in own and own[k] != v)
            raise InputError(
                f"{self.output} holds an unfinished conversion with other arguments "
                f"({', '.join(changes) or 'another command began it'}). Repeat that command to "
                f"resume it, or delete {self._folder} to start again."
            )
        in_use = any(name[0] != "." and not self._is_tagged(name) for name in names_in(self.output))
        if in_use and not (append and self._manifest):
            raise InputError(
                f"{self.output} is not empty. Choose another folder, or pass overwrite=True "
                "(--overwrite) to replace the dataset in it."
            )

    def _is_tagged(self, name: str) -> bool:
        return bool(self._job) and f".{self._job['tag']}." in name

    def begin(self, fingerprint: str = "", make_plan: Callable[[], str] = str) -> str:
        """Returns the plan that was saved for the same arguments and input, or saves a new one."""
        self.check_ownership()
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
            if finished:
                self.note = f"Resuming an earlier run, which finished {finished} shards."
        self.check_ownership()
        self.paths = StagingPaths(self.output, job["tag"])
        self.paths.folder.mkdir(parents=True, exist_ok=True)
        if isinstance(self.paths.folder, Path):
            for draft in self.paths.folder.glob("*.draft"):
                draft.unlink()
        job = {**job, "run": self._run}
        write_file(self._folder / _JOB, json.dumps(job).encode())
        self._job = job
        return str(job["plan"])

    def check_ownership(self) -> None:
        """Without locks, the conversion that began last continues, and the others stop."""
        if self._read_job() != self._job or read_or_empty(self.output / MANIFEST) != self._manifest:
            raise InputError(f"Another conversion has taken over {self.output}, so this one stops.")

    def commit(self, base: Manifest, manifest: Manifest, skipped: bytes) -> None:
        """If this is interrupted, the output has the old manifest with all its files, or none."""
        output = self.output
        # An index that `base` names stays, for the jobs that are training on it.
        old, new = _dataset_files(output), manifest.files - base.files
        stale = old - new - base.files | ({SKIPPED} if old and not skipped else set())
        texts = {SKIPPED: skipped} if skipped else {}
        texts[MANIFEST] = manifest.to_json().encode()
        self.check_ownership()
        for name, text in texts.items():  # A full disk stops this, but not the renaming below.
            write_file(self.paths.staged(name), text)
        if isinstance(output, Path):
            if not base.splits:
                (output / MANIFEST).unlink(missing_ok=True)
                sync_folder(output)
            for names in (sorted(new), *([name] for name in texts)):
                for name in names:
                    Path(str(self.paths.staged(name))).replace(output / name)
                sync_folder(output)
        for name in stale:
            (output / name).unlink(missing_ok=True)
        self.end()

    def _drop_files(self) -> None:
        """Removes the job's files, except those that the published dataset uses."""
        in_use = read_or_empty(self.output / MANIFEST).decode(errors="replace")
        for name in filter(self._is_tagged, names_in(self.output)):
            if json.dumps(name) not in in_use:
                (self.output / name).unlink(missing_ok=True)
        remove_folder(self._folder / self._job["tag"])

    def _drop_job(self) -> None:
        (self._folder / _JOB).unlink(missing_ok=True)
        if self._job:
            self._drop_files()
        self._job = {}

    def end(self) -> None:
        """Removes what this conversion wrote and did not publish, and unlocks the output."""
        if not self._release.alive:
            return
        with suppress(OSError):  # Cleaning up must not hide the error that led here.
            remove_folder(self.scratch)
            current, is_own = self._read_job(), self._job.get("run", self._run) == self._run
            if is_own and current == self._job:
                self._drop_job()
                remove_folder(self._folder)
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
            finished = self._finished_shards() if error and self._read_job() == self._job else 0
        if not finished:
            self.end()
            return
        remove_folder(self.scratch)
        self._release()
        if isinstance(error, OSError):
            cause = str(error).rstrip(".")
            raise OSError(
                f"{cause}. The finished shards are kept, and the same command resumes from them."
            ) from error
