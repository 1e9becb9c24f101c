"""The files under a folder, be it local, remote or in an archive. Layouts are read from this."""

import os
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

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# There may be one of these for each image, and none is worth opening to see if it is an image.
_ANNOTATIONS = frozenset({".txt", ".xml", ".json", ".cls", ".npy"})


def mapped(
    function: Callable[[_Item], _Result], items: Iterable[_Item], remote: bool
) -> Iterator[_Result]:
    """`map` for small reads. Threads hide a server's delay, but slow a local disk's answers."""
    if not remote:
        yield from map(function, items)
        return
    items = iter(items)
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

    def ending(self, *suffixes: str) -> list[str]:
        return [name for name in self.others if names.suffix(name) in suffixes]

    def subfolders(self, folder: str) -> list[str]:
        return sorted(names.base(each) for each in self.folders if names.folder_of(each) == folder)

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


def _walk(root: Path) -> Tree:
    files: dict[str, File] = {}
    folders, top = [], str(root)
    pending: list[tuple[str, tuple[Path, ...]]] = [("", ())]
    while pending:
        folder, above = pending.pop()
        real = (root / folder).resolve()
        if real in above:
            raise InputError(f"{root / folder} is a link to a folder that contains it.")
        with os.scandir(root / folder) as entries:
            for entry in entries:
                if names.is_litter(entry.name):
                    continue
                name = folder + entry.name
                if entry.is_dir():
                    folders.append(name)
                    pending.append((f"{name}/", (*above, real)))
                elif entry.is_file() or entry.is_symlink():  # A pipe would never end.
                    files[name] = LocalFile(top, name)
    return Tree(top, files, folders)


def folder_tree(folder: Location) -> Tree:
    if isinstance(folder, Path):
        return _walk(folder)
    holder = f"{folder}/"
    files: dict[str, File] = {
        name: Span(folder / name, 0, size, holder, name)
        for name, size in folder.files().items()
        if not any(map(names.is_litter, names.parts(name)))
    }
    return Tree(str(folder), files, remote=True)
