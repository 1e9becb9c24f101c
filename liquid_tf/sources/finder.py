"""Finds the image that a CSV, a JSON file or a list means, by as much of its path as they give."""

from collections.abc import Callable

from liquid_tf.base.errors import InputError
from liquid_tf.sources import names
from liquid_tf.sources.tree import Tree

# Of more images with one name, none is meant, and choosing would take long.
_MOST_NAMESAKES = 100


def _key(parts: list[str]) -> str:
    stem = names.without(parts[-1])
    # A spreadsheet takes 0007 for a number, and saves 7.
    stem = stem.lstrip("0") if stem.isdigit() else stem
    return names.as_read("/".join([*parts[:-1], stem]))


class Finder:
    def __init__(self, tree: Tree, images: list[str]) -> None:
        self._tree, self._images = tree, images
        self._depths = sorted({name.count("/") + 1 for name in images}, reverse=True)
        self._indexes: dict[tuple[int, bool], dict[str, str | list[str]]] = {}

    def _lookup(self, parts: list[str], whole: bool) -> list[str]:
        """The images whose paths end in `parts`, or if `whole`, are no more than that."""
        depth = len(parts)
        if (index := self._indexes.get((depth, whole))) is None:
            index = self._indexes[depth, whole] = {}
            for name in self._images:
                own = name.split("/")
                if len(own) == depth or (len(own) > depth and not whole):
                    known = index.setdefault(key := _key(own[-depth:]), name)
                    if isinstance(known, list):
                        known.append(name)
                    elif known != name:
                        index[key] = [known, name]
        found = index.get(_key(parts), [])
        return [found] if isinstance(found, str) else found

    def candidates(self, given: str) -> list[str]:
        parts = names.parts(given.strip())
        if not parts or not self._depths:
            return []
        found = self._lookup(parts, False) if len(parts) <= self._depths[0] else []
        # A path from another machine may start with folders that lie above ours.
        for depth in self._depths:
            if not found and depth < len(parts):
                found = self._lookup(parts[-depth:], True)
        return found

    def find(self, given: str, folder: str = "", split: str | None = None) -> str:
        """Among images of one name, those in `folder`, or else in that split's, are meant."""
        found, base = self.candidates(given), names.base(given.strip().replace("\\", "/"))
        if len(found) > _MOST_NAMESAKES:
            raise InputError(f"{len(found)} images are called {given}. Give more of its path.")
        if names.suffix(base) in names.IMAGE_SUFFIXES:
            found = [n for n in found if names.as_read(names.base(n)) == names.as_read(base)]
        preferences: list[Callable[[str], object]] = [
            lambda name: name == "/".join(names.parts(f"{folder}/{given}")),
            lambda name: folder and name.startswith(f"{folder}/"),
            lambda name: split and names.split_of_folder(names.folder_of(name)) == split,
            lambda name: base in (names.base(name), names.without(names.base(name))),
        ]
        for preferred in preferences:
            if len(found) > 1:
                found = list(filter(preferred, found)) or found
        if not found:
            raise InputError(f"there is no image called {given} in {self._tree}.")
        if len(found) > 1:
            raise InputError(f"{given} could be {found[0]} or {found[1]}. Give more of its path.")
        return found[0]
