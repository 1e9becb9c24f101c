"""Owns the output folder while a dataset is written.

New files stay out of sight until the dataset is complete. A job record lets a later run resume.

Outside its own hidden folder, this module replaces or deletes a file only if the dataset's manifest
or the job record names it. Nothing else in the package deletes files in the output.
"""

import hashlib
import json
import os
import re
import secrets
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import msgspec

from liquid_tf.base.errors import DamageError, InputError
from liquid_tf.base.paths import Location, locate
from liquid_tf.storage.manifest import MANIFEST, Manifest, manifest_text, parse_manifest
from liquid_tf.writing.files import (
    locked,
    names_in,
    read_or_empty,
    remove_folder,
    sync_folder,
    write_file,
)

STAGING_FOLDER = ".liquid_tf-partial"
_JOB = "job.json"

_TAG = r"(?P<tag>\.[0-9a-f]{8})?"
SHARD_NAME = re.compile(rf"(?P<split>.+)-(?P<number>\d{{5,}}){_TAG}\.tfrecord")
_SKIPPED_NAME = re.compile(rf"skipped{_TAG}\.txt")
_OUR_KINDS = (".tfrecord", ".index", ".txt")


class _JobRecord(msgspec.Struct):
    """What the record of an unfinished conversion must hold."""

    arguments: dict[str, Any] | None
    input: str  # A fingerprint.
    plan: str
    tag: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{8}\Z")]
    run: str  # Identifies the process that is writing.
    # Once publishing has begun: the files of the old and the new dataset. On a disk, no manifest
    # names them for a moment.
    files: list[str] = []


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

    def staged(self, name: str) -> Location:
        """Where a shard or an index lies until it is published."""
        return (self.folder if isinstance(self.output, Path) else self.output) / name

    def result(self, shard_name: str) -> Location:
        return self.folder / f"{shard_name}.result"

    def task(self, shard_name: str) -> Location:
        return self.folder / f"{shard_name}.task"


def _is_same_folder(first: Location, second: Location) -> bool:
    if isinstance(first, Path) and isinstance(second, Path):
        return first.exists() and second.exists() and first.samefile(second)
    return str(first / ".") == str(second / ".")


def check_apart(output: Location, inputs: Iterable[Location]) -> None:
    """Refuses an output that is an input folder, or lies inside one."""
    folders = [output.resolve() if isinstance(output, Path) else output / "."]
    for _ in range(str(folders[0]).count("/")):
        folders.append(folders[-1].parent)
    for input in inputs:
        if any(_is_same_folder(folder, input) for folder in folders):
            raise InputError(f"The output {output} is inside the input {input}. Put it elsewhere.")


def recorded(argument: Any) -> str | None:
    """An argument that may be a path, as text that has no secret and that a later run repeats."""
    if isinstance(argument, str | os.PathLike):
        return str(locate(argument))
    if isinstance(argument, Mapping):
        return repr(dict(argument))
    return None if argument is None else f"a {type(argument).__name__}"


def skipped_list_of(manifest: Manifest) -> str | None:
    """The name of the dataset's list of skipped files, if it has one."""
    return next(filter(_SKIPPED_NAME.fullmatch, manifest.other_files), None)


def _is_taken(path: Location) -> bool:
    return os.path.lexists(path) if isinstance(path, Path) else path.exists()


def _check_no_link(folder: Location) -> None:
    if isinstance(folder, Path) and folder.is_symlink():
        raise InputError(f"{folder} is a link, where liquid_tf needs its own folder. Remove it.")


def _close_in_owner(resources: ExitStack, process: int) -> None:
    if os.getpid() == process:
        resources.close()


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
        self._process, self._created = os.getpid(), not output.exists()
        with ExitStack() as held:
            output.mkdir(parents=True, exist_ok=True)
            if isinstance(output, Path):
                held.enter_context(locked(output))
                self.scratch = output / STAGING_FOLDER / "scratch"
                _check_no_link(self.scratch.parent)
                _check_no_link(self.scratch)
            else:
                self.scratch = Path(tempfile.mkdtemp(prefix="liquid_tf-"))
                held.callback(remove_folder, self.scratch)
            self._job = self._read_job()
            self._check_output(overwrite, append)
            self._manifest, self._old_files = self._read_manifest()
            if isinstance(output, Path):
                remove_folder(self.scratch)
            self._folder.mkdir(exist_ok=True)
            # This also unlocks the output if the object is dropped.
            self._release = weakref.finalize(self, _close_in_owner, held.pop_all(), self._process)

    def _read_manifest(self) -> tuple[bytes, set[str]]:
        """Returns the output's manifest and the files that it names. Both are empty without one."""
        path = self.output / MANIFEST
        if not _is_taken(path):
            return b"", set()
        with suppress(DamageError):
            if path.is_file():
                text = manifest_text(path)
                return text, parse_manifest(text, path).files
        raise InputError(
            f"{path} is not liquid_tf's, or is damaged, so it is not replaced. Choose another "
            "folder, or delete the dataset in this one yourself."
        )

    def _read_job(self) -> dict[str, Any]:
        """Returns the job record, or {} if it is missing or damaged."""
        with suppress(ValueError, RecursionError):
            job = json.loads(read_or_empty(self._folder / _JOB))
            msgspec.convert(job, _JobRecord)
            return job
        return {}

    def _write_job(self, job: dict[str, Any]) -> None:
        write_file(self._folder / _JOB, json.dumps(job).encode())
        self._job = job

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
        in_use = any(name[0] != "." and not self._job_names(name) for name in names_in(self.output))
        if in_use and not (append and _is_taken(self.output / MANIFEST)):
            raise InputError(
                f"{self.output} is not empty. Choose another folder, or pass overwrite=True "
                "(--overwrite) to replace the dataset in it."
            )

    def _is_tagged(self, name: str) -> bool:
        """Whether it is a shard or an index that the job wrote straight to a remote output."""
        if not self._job or isinstance(self.output, Path):
            return False
        return name.endswith((f".{self._job['tag']}.tfrecord", f".{self._job['tag']}.index"))

    def _job_names(self, name: str) -> bool:
        return self._is_tagged(name) or name in self._job.get("files", ())

    def _is_foreign(self, name: str) -> bool:
        """Whether the output has something of this name that we did not write."""
        is_ours = name in self._old_files or self._job_names(name)
        return not is_ours and _is_taken(self.output / name)

    def _check_not_foreign(self, name: str) -> None:
        if self._is_foreign(name):
            raise InputError(
                f"{self.output / name} would be replaced, but it is no part of a liquid_tf "
                "dataset there. Choose another output folder, or move the file."
            )

    def _is_output(self, folder: Location) -> bool:
        if isinstance(folder, Path) and isinstance(self.output, Path):
            return _is_same_folder(folder, self.output)
        # A URL has many spellings, so look whether a new file of ours shows up under this one.
        marker = f"{STAGING_FOLDER}/{self._run}"
        write_file(self.output / marker, b"")
        try:
            return (folder / marker).exists()
        finally:
            (self.output / marker).unlink(missing_ok=True)

    def check_inputs(self, inputs: Iterable[Location]) -> None:
        """Refuses input files, or patterns of them, that replacing the dataset would delete."""
        ours = self._old_files | set(self._job.get("files", ()))
        suspects = {}
        for input in inputs:
            path = input.resolve() if isinstance(input, Path) else input
            if isinstance(path, Path) and path.is_relative_to(Path(str(self._folder)).resolve()):
                raise InputError(f"{input} lies in {self._folder}, which gets deleted. Move it.")
            for each in (input, path):
                pattern = re.sub(r"\{.*\}", "*", each.name)
                is_pattern = not set(pattern).isdisjoint("*?[")
                if each.name in ours or (is_pattern and any(fnmatchcase(n, pattern) for n in ours)):
                    suspects[each.parent] = input
        for folder, input in suspects.items():
            if self._is_output(folder):
                raise InputError(
                    f"The input {input} is a part of the dataset in the output {self.output}, "
                    "which would replace it. Choose another output folder."
                )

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
            self._remove_job_files()  # First, because the plan depends on the free space.
            # Files that lost their manifest in a crash stay until a new dataset is published.
            orphans = [] if self._manifest else self._job.get("files", [])
            job = {**given, "plan": make_plan(), "files": orphans}
            seed = self._run if self._arguments is None else repr((job, self._manifest))
            job["tag"] = hashlib.sha256(seed.encode()).hexdigest()[:8]
            self.check_ownership()
        else:
            job = self._job
            if finished:
                self.note = f"Resuming an earlier run, which finished {finished} shards."
        self.paths = StagingPaths(self.output, job["tag"])
        _check_no_link(self.paths.folder)
        self.paths.folder.mkdir(parents=True, exist_ok=True)
        self.remove_drafts()
        self._write_job({**job, "run": self._run})
        return str(job["plan"])

    def remove_drafts(self) -> None:
        """Removes the unfinished files of processes that were killed."""
        if isinstance(self.paths.folder, Path):
            for draft in self.paths.folder.glob("*.draft"):
                draft.unlink()

    def check_ownership(self) -> None:
        """Without locks, the conversion that began last continues, and the others stop."""
        if self._read_job() != self._job or read_or_empty(self.output / MANIFEST) != self._manifest:
            raise InputError(f"Another conversion has taken over {self.output}, so this one stops.")

    def shard_name(self, split: str, number: int) -> str:
        tag = "" if isinstance(self.output, Path) else f".{self.paths.tag}"
        name = f"{split}-{number:05}{tag}.tfrecord"
        self._check_not_foreign(name)
        return name

    def index_name(self, split: str, appending: bool) -> str:
        """An index that is in use must stay as it is until the manifest changes."""
        plain = f"{split}.index"
        if appending or not isinstance(self.output, Path) or self._is_foreign(plain):
            return f"{split}.{self.paths.tag}.index"
        return plain

    def _other_files(self, base: Manifest, manifest: Manifest, has_skipped: bool) -> list[str]:
        """The indexes that an append replaces stay until the next, for jobs that train on them."""
        indexes = {split.index for split in base.splits.values()}
        indexes -= {split.index for split in manifest.splits.values()}
        names = sorted(indexes) or [name for name in base.other_files if name.endswith(".index")]
        if has_skipped:
            tag = f".{self.paths.tag}" if self._is_foreign("skipped.txt") else ""
            names.append(skipped_list_of(base) or f"skipped{tag}.txt")
        return names

    def commit(self, base: Manifest, manifest: Manifest, skipped: bytes) -> Manifest:
        """Publishes the dataset, and returns its manifest.

        If this is interrupted, the output has the old manifest with all its files, or none.
        """
        output = self.output
        manifest = replace(manifest, other_files=self._other_files(base, manifest, bool(skipped)))
        texts = {str(skipped_list_of(manifest)): skipped} if skipped else {}
        new = sorted((manifest.files - base.files) | texts.keys())
        texts[MANIFEST] = manifest.to_json().encode()
        self.check_ownership()
        for name in new:
            self._check_not_foreign(name)
        files = sorted({*self._job.get("files", ()), *self._old_files, *new})
        if isinstance(output, Path):
            for name, text in texts.items():  # A full disk stops this, but not the renaming below.
                write_file(self.paths.staged(name), text)
            self._write_job({**self._job, "files": files})
            if not base.splits:
                (output / MANIFEST).unlink(missing_ok=True)
                sync_folder(output)
            for names in (new, [MANIFEST]):
                for name in names:
                    Path(str(self.paths.staged(name))).replace(output / name)
                sync_folder(output)
        else:
            self._write_job({**self._job, "files": files})
            for name, text in texts.items():
                write_file(output / name, text)
        self.end()
        return manifest

    def _remove_job_files(self) -> None:
        """Removes the files that the job record names, unless the published dataset uses them."""
        if not self._job:
            return
        manifest, in_use = self._read_manifest()
        named = set(self._job.get("files", ())) if manifest else set()
        for name in set(names_in(self.output)) - in_use:
            if self._is_tagged(name) or (name in named and name.endswith(_OUR_KINDS)):
                (self.output / name).unlink(missing_ok=True)
        remove_folder(self._folder / self._job["tag"])

    def _clean_up(self) -> None:
        remove_folder(self.scratch)
        if self._job.get("run", self._run) != self._run:
            return  # The job is an earlier run's, which this one did not take over.
        current = self._read_job()
        if current != self._job:
            if current.get("tag") != self._job.get("tag"):
                self._remove_job_files()
            return
        self._remove_job_files()
        if self._job.get("files") and not _is_taken(self.output / MANIFEST):
            return  # Publishing was interrupted, and only the record says which files are ours.
        remove_folder(self._folder)
        if self._created and isinstance(self.output, Path):
            self.output.rmdir()  # It fails unless the folder is empty.

    def end(self) -> None:
        """Removes what this conversion wrote and did not publish, and unlocks the output."""
        if self._release.alive and os.getpid() == self._process:
            try:
                with suppress(OSError, InputError):  # They must not hide the error that led here.
                    self._clean_up()
            finally:
                self._release()

    def __enter__(self) -> "Staging":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """After an error, finished shards stay for the next run."""
        if os.getpid() != self._process:
            return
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
