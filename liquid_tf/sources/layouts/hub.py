"""Says which tables of a Hugging Face dataset belong together, and which split each one holds."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import locate
from liquid_tf.sources import matching, names
from liquid_tf.sources.layouts.layout import Input
from liquid_tf.sources.text import parse_json, parse_yaml, read_text
from liquid_tf.storage.splits import is_held_out

IMAGE_FOLDER_TABLE = "metadata.parquet"  # It describes the loose images beside it.

_SHARD = re.compile(r"(?P<start>.+)-\d{5}-of-(?P<total>\d{5}).*")
_CACHE = re.compile(r"cache-[0-9a-f]{16}.*\.arrow")  # `Dataset.map` leaves these behind.
_PARTITION = re.compile(r"(?:^|/)([^/=]+)=([^/]*)")  # As Hive, Spark and pandas name folders.
_FRONT_MATTER = re.compile(r"(?s)\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)")
_MOST_PATTERNS = 1000

Splits = dict[str, str | None]  # The split of each table, if anything names one.


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _mappings(value: Any) -> list[dict[str, Any]]:
    return [each for each in _listed(value) if isinstance(each, dict)]


def _card_classes(feature: Any, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """A card nests its features under the keys dtype, list, sequence and struct."""
    for own in _mappings(feature):
        path = posixpath.join(name, str(own["name"])) if "name" in own else name
        for described in _mappings(own.get("class_label")):
            given = described.get("names")
            if isinstance(given, dict):
                given = [given.get(str(label), label) for label in range(len(given))]
            yield path, {"_type": "ClassLabel", "names": given}
        for key in ("dtype", "list", "large_list", "sequence", "struct"):
            yield from _card_classes(own.get(key), path)


def _matches(name: str, pattern: str) -> bool:
    if "**" in pattern:
        return fnmatchcase(name, pattern.replace("**/", "*"))
    return name.count("/") == pattern.count("/") and fnmatchcase(name, pattern)


class Card:
    """The YAML at the top of a dataset's README.md, which lists its configs and their files."""

    def __init__(self, input: Input) -> None:
        self._input, self._config, self.features = input, dict[str, Any](), dict[str, Any]()
        common = posixpath.commonpath([names.folder_of(name) for name in input.tables])
        cards = (posixpath.join(each, "README.md") for each in (*matching.ancestors(common), ""))
        self._name = next((name for name in cards if name in input.tree.files), "")
        if not self._name:
            return
        self._file = input.tree.files[self._name]
        if not (found := _FRONT_MATTER.match(read_text(self._file, input.options.encoding))):
            return
        input.tree.use(self._name)
        for card in _mappings(parse_yaml(found[1], self._file))[:1]:
            self._config = self._choose(_mappings(card.get("configs")))
            wanted = self._config.get("config_name", "default")
            for info in _mappings(card.get("dataset_info")):
                if info.get("config_name", "default") == wanted:
                    self.features = dict(_card_classes(info.get("features"), ""))

    def _patterns(self, config: dict[str, Any]) -> list[tuple[str, str | None]]:
        """Each pattern of file names, from the tree's root, and its split."""
        folder = posixpath.join(names.folder_of(self._name), str(config.get("data_dir", "")))
        patterns: list[tuple[str, str | None]] = []
        for item in _listed(config.get("data_files")):
            paths, split = (
                (item.get("path"), item.get("split")) if isinstance(item, dict) else (item, "train")
            )
            patterns += [(str(path), str(split or "train")) for path in _listed(paths)]
        own = patterns or [("**", None)]
        return [(posixpath.normpath(posixpath.join(folder, path)), split) for path, split in own]

    def _files(self, config: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
        for pattern, split in self._patterns(config):
            if pattern in self._input.tree.files:
                yield pattern, split
                continue
            self._patterns_left -= 1
            if self._patterns_left < 0:
                raise InputError(f"{self._file} is past the limit of {_MOST_PATTERNS} patterns.")
            yield from ((name, split) for name in self._input.tables if _matches(name, pattern))

    def _choose(self, configs: list[dict[str, Any]]) -> dict[str, Any]:
        """The only config whose files are here, or the default one, as `load_dataset` takes it."""
        self._patterns_left = _MOST_PATTERNS
        present = [config for config in configs if any(self._files(config))]
        defaults = [
            config
            for config in present
            if config.get("config_name") == "default"
            or str(config.get("default")).lower() == "true"
        ]
        if len(present) <= 1:
            return next(iter(present), {})
        listed = ", ".join(str(config.get("config_name")) for config in present)
        if len(defaults) != 1:
            raise InputError(
                f"{self._file} lists several configs: {listed:.200}. Give the folder of one as the "
                f"input, or its files, as in {self._input.tree}/{self._patterns(present[0])[0][0]}."
            )
        self._input.listing.notes.append(
            f"Read the default config, {defaults[0].get('config_name')}, of {listed:.200}."
        )
        return defaults[0]

    def splits(self) -> Splits:
        """Those of the chosen config's tables. It is empty if there is no config."""
        splits: Splits = {}
        self._patterns_left, tables = _MOST_PATTERNS, set(self._input.tables)
        for name, split in self._files(self._config) if self._config else ():
            split = split and names.split_name(split)
            if name in tables and splits.setdefault(name, split) != split:
                raise InputError(
                    f"{self._file} puts {name} into the splits {splits[name]} and {split}. Convert "
                    "the files of each alone, with the options split and append."
                )
        return splits


def _saved(input: Input, tables: list[str]) -> Splits:
    """The tables that `save_to_disk` wrote, by the lists that it keeps beside them."""
    tree, splits = input.tree, Splits()

    def content(folder: str, name: str) -> dict[str, Any]:
        path = posixpath.join(folder, name)
        if path not in tree.files:
            return {}
        file = tree.use(path)
        return next(iter(_mappings(parse_json(read_text(file, "utf-8"), file))), {})

    for folder in dict.fromkeys(map(names.folder_of, tables)):
        state, own = content(folder, "state.json"), names.base(folder)
        # Both halves of `train_test_split` say "train", so only another split counts.
        split = names.split_name(str(state.get("_split")))
        split = split if split.isidentifier() and is_held_out(split) else ""
        if own in _listed(content(names.folder_of(folder), "dataset_dict.json").get("splits")):
            split = names.split_name(own)
        for listed in _mappings(state.get("_data_files")):
            name = posixpath.join(folder, str(listed.get("filename")))
            if name not in tree.files:
                raise InputError(f"{tree}/{name} is missing, though state.json lists it.")
            splits[name] = input.folder_splits.named.get(folder) or split or None
    return splits


def _split_folder(input: Input, name: str) -> str | None:
    above = matching.ancestors(names.folder_of(name))
    return next((folder for folder in above if folder in input.folder_splits.named), None)


def _by_names(input: Input, tables: list[str]) -> Splits:
    """On the Hub, data/extra-00000-of-00002.parquet is of the split extra."""
    starts = {
        name: found["start"] for name in tables if (found := _SHARD.fullmatch(names.base(name)))
    }
    are_splits = len(starts) == len(tables) and any(map(names.split_in, starts.values()))

    def split_of(name: str) -> str | None:
        own = names.split_in(names.base(name))
        if are_splits:  # The cache of `datasets` has names like mnist-extra.
            last = names.split_name(starts[name].rpartition("-")[2])
            own = last if "-" not in starts[name] else own or last
        by_folder = input.folder_splits.named.get(_split_folder(input, name) or "")
        if (
            own
            and by_folder
            and is_held_out(by_folder)
            and not is_held_out(own)
            and not input.options.split
        ):
            raise InputError(
                f"In {input.tree}, {name} is named for the split {own}, but its folder for "
                f"{by_folder}. Rename it, or convert it alone with the options split and append."
            )
        return own or by_folder

    return input.splits_of_files(tables, split_of)


def partition_values(table: str) -> dict[str, str | None]:
    """The columns that a table's folders give, such as label=cat/."""
    pairs = _PARTITION.findall(names.folder_of(table))
    return {k: None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


def _check_one_config(input: Input, tables: list[str], saved: Splits) -> None:
    by_config = {}
    for name in tables:
        folder = names.folder_of(name)
        own = folder if saved.get(name) else _split_folder(input, name)
        config = names.folder_of(own) + folder.removeprefix(own) if own else folder
        if names.base(name) != IMAGE_FOLDER_TABLE:
            by_config[_PARTITION.sub("", config).strip("/")] = name
    if len(by_config) > 1:
        first, second = list(by_config.values())[:2]
        raise InputError(
            f"In {input.tree}, {first} and {second} are in folders that could be different configs "
            "of a dataset. Give one folder as the input, and add any other with append=True."
        )


def _check_shards(input: Input, tables: list[str]) -> None:
    """Refuses a download that is incomplete, or that has the shards of two versions."""
    totals = defaultdict(list)
    for name in tables:
        if found := _SHARD.fullmatch(name):
            totals[found["start"]].append(int(found["total"]))
    for start, own in totals.items():
        if set(own) != {len(own)} and not input.options.layout and locate(input.tree.root).is_dir():
            raise InputError(
                f"{input.tree} has {len(own)} shards called {start}-*, but their names speak of "
                f'{max(own)}. To convert those that are there, pass layout="parquet".'
            )


def choose_tables(input: Input, card: Card) -> Splits:
    """The tables to read, in order, and the split of each."""
    tables = [name for name in input.tables if not _CACHE.fullmatch(names.base(name))]
    listed, saved = card.splits(), Splits()
    tables = list(listed) or tables or input.tables
    if not any(listed.values()):
        saved = _saved(input, tables)
        with_lists = set(map(names.folder_of, saved))
        others = [name for name in tables if names.folder_of(name) not in with_lists]
        listed = input.splits_of_files(saved, saved.get) | _by_names(input, others)
        _check_one_config(input, list(listed), saved)
    _check_shards(input, list(listed))
    for split in filter(None, listed.values()):
        names.check_split(split)
    return listed
