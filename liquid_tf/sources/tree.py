"""The files under a folder, be it local, remote or in an archive. Layouts are read from this."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TypeVar

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location
from liquid_tf.base.remote import CONNECTIONS
from liquid_tf.images.files import is_image
from liquid_tf.sources import names
from liquid_tf.sources.files import File, LocalFile, Span, head
from liquid_tf.sources.unpacking import ENTRY_BYTES

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# There may be one of these for each image, and none is worth opening to see if it is an image.
_ANNOTATIONS = frozenset({".txt", ".xml", ".json", ".cls", *names.ARRAY_SUFFIXES})

# One read in this many is watched, and this many of those in a row must be slow.
_WATCHED_EVERY, _SLOW_STREAK = 16, 8
_SLOW_SECONDS = 0.001  # Threads add up to half of this to a read.

MOST_DEPTH = 100
MOST_NAME_LENGTH = 4096
# Links may lead to a folder again. Its entries then count against the base, and against this many
# for each entry that was new.
BASE_REPEATS, REPEATS_PER_ENTRY = 50_000, 10


def check_name(name: str, root: object) -> None:
    """Refuses a path from `root` that is too long or too deep."""
    if len(name) > MOST_NAME_LENGTH:
        problem = f"has {len(name):,} characters, past the limit of {MOST_NAME_LENGTH:,}"
    elif name.count("/") > MOST_DEPTH:
        problem = f"is {name.count('/'):,} folders deep, past the limit of {MOST_DEPTH}"
    else:
        return
    raise InputError(f"In {root}, the path that starts with {name[:60]!r} {problem}.")


def _seconds_waited() -> float:
    return time.monotonic() - time.thread_time()


def mapped(
    function: Callable[[_Item], _Result], items: Iterable[_Item], remote: bool
) -> Iterator[_Result]:
    """`map` for small reads. Threads hide the storage's delay, but slow a fast disk's answers.

    So local files get threads only once they prove slow, as on a network mount or a hard disk.
    """
    items, streak = iter(items), 0
    while not remote and streak < _SLOW_STREAK:
        if not (first := list(islice(items, 1))):
            return
        before, result = _seconds_waited(), function(first[0])
        streak = streak + 1 if _seconds_waited() - before > _SLOW_SECONDS else 0
        yield result
        yield from map(function, islice(items, _WATCHED_EVERY - 1))
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        while chunk := list(islice(items, 16 * CONNECTIONS)):
            yield from pool.map(function, chunk)


class Tree:
    """Names are paths from the root, in sorted path order. Litter is left out."""

    def __init__(
        self, root: str, files: dict[str, File], folders: Iterable[str] = (), remote: bool = False
    ) -> None:
        self.root, self.remote = root, remote
        order = sorted(files, key=lambda name: name.replace("/", "\0"))
        self.files = {name: files[name] for name in order}
        self.folders: set[str] = set()
        for folder in {*folders, *map(names.folder_of, files)}:
            while folder and folder not in self.folders:
                self.folders.add(folder)
                folder = names.folder_of(folder)
        self._unused = dict.fromkeys(self.files)

    def __str__(self) -> str:
        return self.root

    @cached_property
    def images(self) -> list[str]:
        def is_image_file(name: str) -> bool:
            suffix = names.suffix(name)
            return suffix in names.IMAGE_SUFFIXES or (
                suffix not in _ANNOTATIONS and is_image(head(self.files[name], 32))
            )

        found = mapped(is_image_file, self.files, self.remote)
        return [name for name, yes in zip(self.files, found, strict=True) if yes]

    @cached_property
    def others(self) -> list[str]:
        known = set(self.images)
        return [name for name in self.files if name not in known]

    @property
    def pixel_files(self) -> list[str]:
        """The images, and the .npy and .pfm files."""
        return self.images + self.ending(*names.ARRAY_SUFFIXES)

    def take_arrays_as_images(self) -> None:
        wanted = set(self.pixel_files)
        self.images = [name for name in self.files if name in wanted]
        self.others = [name for name in self.files if name not in wanted]

    def divided(self, taken: Iterable[str]) -> tuple["Tree", "Tree"]:
        """A tree of these files, and one of the rest, whose used files stay used."""
        own = Tree(self.root, {name: self.use(name) for name in taken}, remote=self.remote)
        files = {name: file for name, file in self.files.items() if name not in own.files}
        rest = Tree(self.root, files, remote=self.remote)
        vars(rest)["_unused"] = self._unused
        rest.images = [name for name in self.images if name in files]
        return own, rest

    def ending(self, *suffixes: str) -> list[str]:
        return [name for name in self.others if names.suffix(name) in suffixes]

    @cached_property
    def _subfolders(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for folder in self.folders:
            found.setdefault(names.folder_of(folder), []).append(names.base(folder))
        return found

    def subfolders(self, folder: str) -> list[str]:
        return sorted(self._subfolders.get(folder, ()))

    def under(self, folder: str) -> "Tree":
        start = f"{folder}/"
        files = {n[len(start) :]: file for n, file in self.files.items() if n.startswith(start)}
        folders = [name[len(start) :] for name in self.folders if name.startswith(start)]
        return Tree(f"{self.root}/{folder}", files, folders, self.remote)

    def use(self, name: str) -> File:
        """The file, which then does not count as passed over."""
        self._unused.pop(name, None)
        return self.files[name]

    def unused(self) -> list[str]:
        return [str(self.files[name]) for name in self._unused]


def _identity(folder: str | Path) -> tuple[int, int]:
    status = os.stat(folder)  # noqa: PTH116 (making a Path takes longer than the call)
    return status.st_dev, status.st_ino


def _kind(entry: os.DirEntry[str]) -> str:
    """Follows links. A broken one counts as a file, so that reading it reports the error."""
    if not entry.is_symlink():
        is_folder, is_file = entry.is_dir(), entry.is_file()
    else:
        try:
            mode = entry.stat().st_mode
        except OSError:
            return "file"
        is_folder, is_file = stat.S_ISDIR(mode), stat.S_ISREG(mode)
    if is_folder:
        return "folder"
    return "file" if is_file else "special"


def _walk(root: Path) -> Tree:
    """Leaves out pipes, sockets and devices, which may never end."""
    files: dict[str, File] = {}
    folders, top = [], str(root)
    seen, repeats_left = set(), BASE_REPEATS
    pending = [("", tuple(map(_identity, root.resolve().parents)))]
    while pending:
        folder, above = pending.pop()
        identity = _identity(f"{top}/{folder}")
        if identity in above:
            raise InputError(f"{root / folder} is a link to a folder that contains it.")
        is_repeat = identity in seen
        seen.add(identity)
        with os.scandir(f"{top}/{folder}") as entries:
            for entry in entries:
                name = folder + entry.name
                if is_repeat:
                    repeats_left -= 1 + len(name) // ENTRY_BYTES
                else:
                    repeats_left += REPEATS_PER_ENTRY
                if names.is_litter(entry.name):
                    continue
                kind = _kind(entry)
                if kind == "folder":
                    check_name(f"{name}/", root)
                    folders.append(name)
                    pending.append((f"{name}/", (*above, identity)))
                elif kind == "file":
                    files[name] = LocalFile(top, name)
        if repeats_left < 0:
            raise InputError(
                f"Links in {root} lead to the same folders again and again, such as {folder}. "
                f"That is past the limit of {BASE_REPEATS:,} repeated entries plus "
                f"{REPEATS_PER_ENTRY} for each distinct one."
            )
    return Tree(top, files, folders)


def folder_tree(folder: Location) -> Tree:
    if isinstance(folder, Path):
        return _walk(folder)
    holder = f"{folder}/"
    files: dict[str, File] = {}
    for name, size in folder.files().items():
        check_name(name, folder)
        if not any(map(names.is_litter, names.parts(name))):
            files[name] = Span(folder / name, 0, size, holder, name)
    return Tree(str(folder), files, remote=True)
