"""Fuzz targets for a dataset's own files. Each makes the checksums hold, and then uses it."""

import copy
import json
import shutil
import zlib
from contextlib import suppress
from dataclasses import replace

import numpy as np
import tensorflow as tf
from golden_inputs import GOLDEN
from reloading import load_whole

import liquid_tf
from liquid_tf.base.errors import InputError
from liquid_tf.jobs import inspection
from liquid_tf.jobs.append import next_numbers
from liquid_tf.loading.opening import Arguments, open_split
from liquid_tf.loading.order import cumulative_weights
from liquid_tf.loading.origins import StoredSplit, check_shards
from liquid_tf.loading.selection import Selection
from liquid_tf.storage import index, manifest
from liquid_tf.storage.index import stored_rows
from liquid_tf.storage.info import summary
from liquid_tf.storage.records import read_record
from liquid_tf.storage.verify import find_damage

# The errors that users may see.
REFUSALS = (InputError, FileNotFoundError, tf.errors.DataLossError, tf.errors.InvalidArgumentError)

_NUMBERS = [0, 1, -1, 2, 3, 9, 17, 64, 65, 2**20, 2**31 - 1, 2**31, 2**32 - 1, 2**47, 2**63, 10**30]
_TEXTS = ["", "..", "../a", "/dev/zero", "a\0", "\ud800", "x" * 300, "mask", "weight", "label"]
_TEXTS += ["uint8", "uint16", "string", "float16", "object", "source", "raw", "manifest.json"]
_VALUES = [*_NUMBERS, *_TEXTS, None, True, False, 1.5, [], {}, [None], [0], [1, 1], [2, None]]


def _edits(data, size):
    return (data[at : at + size] for at in range(0, min(len(data), 6 * size) - size + 1, size))


def _places(node):
    """Each container in a tree of JSON, with each of its keys."""
    for key in range(len(node)) if isinstance(node, list) else list(node):
        yield node, key
        if isinstance(node[key], list | dict):
            yield from _places(node[key])


def write_manifest(folder, content):
    content = json.loads(json.dumps(content))
    content.pop("checksum", None)
    content["checksum"] = manifest._checksum(content)
    (folder / manifest.MANIFEST).write_text(json.dumps(content))


def _attempts(*uses):
    """Whether none was refused."""
    done = 0
    for use in uses:
        with suppress(*REFUSALS):
            use()
            done += 1
    return done == len(uses)


class Manifest:
    """An input is a list of edits to the JSON: a place, a kind, and a value."""

    seeds = (bytes(4), bytes(range(12)))

    def __init__(self, scratch):
        self._folder = shutil.copytree(GOLDEN / "whole", scratch / "data")
        self._sound = (self._folder / manifest.MANIFEST).read_text()

    def _edited(self, data):
        content = json.loads(self._sound) | {"category_ids": [3, 5, 90]}
        for low, high, kind, choice in _edits(data, 4):
            if not (places := list(_places(content))):
                break
            node, key = places[(low | high << 8) % len(places)]
            value = copy.deepcopy(_VALUES[choice % len(_VALUES)])
            if kind % 8 == 0:
                del node[key]
            elif kind % 8 == 1 and isinstance(node, dict):
                node[str(value)] = node.pop(key)
            elif kind % 8 == 2:
                other, name = places[choice % len(places)]
                node[key] = copy.deepcopy(other[name])
            elif kind % 8 <= 4 and type(node[key]) is int:
                node[key] += choice - 128 if kind % 8 == 3 else 1 - 2 * (choice % 2)
            else:
                node[key] = value
        return content

    def __call__(self, data):
        folder = self._folder
        (folder / manifest.MANIFEST).write_bytes(data)
        assert not _attempts(lambda: manifest.read_manifest(folder))
        write_manifest(folder, self._edited(data))
        try:
            found = manifest.read_manifest(folder)
        except REFUSALS:
            return False
        summary(found)
        inspection.as_dict(found, {}, list(found.splits))
        assert sum(1 for _ in zip(range(1000), find_damage(folder, found), strict=False)) < 1000
        arguments = {"features": found.schema.features, "shuffle": "blocks", "image_size": 8}
        _attempts(lambda: liquid_tf.info(folder), lambda: next_numbers(folder, found))
        if zlib.crc32(data) % 32 == 0:  # Making a pipeline takes a hundred times as long.
            _attempts(lambda: list(liquid_tf.dataset(folder, **arguments)))
        return True


class Index:
    """An input is a list of edits to the rows: a word, a kind, and a value."""

    seeds = (bytes(4), bytes(range(12)))

    def __init__(self, scratch):
        folder = self._folder = shutil.copytree(GOLDEN / "whole", scratch / "data")
        self._manifest = manifest.read_manifest(folder)
        self._split, schema = self._manifest.splits["train"], self._manifest.schema
        self._rows = stored_rows(folder, schema, self._split)
        cached = liquid_tf.Options(on_error="skip", cache_folder=scratch / "cache")
        self._recipe = open_split(Arguments(path=folder, image_size=16)).recipe
        self._ways = ({"crop": "random_resized"}, {"options": cached, "crop": "letterbox"})

    def _edited(self, data):
        rows = self._rows.copy()
        words = rows.view(np.uint32).reshape(len(rows), -1)
        for row, column, kind, choice in _edits(data, 4):
            # Half of the edits go to the head, whose words have the most uses.
            place = row % len(rows), column % (10 if row >= 128 else words.shape[1])
            old, other = int(words[place]), int(words[choice % len(rows), place[1]])
            new = (_NUMBERS[choice % 16], old + choice % 9 - 4, old ^ 1 << choice % 32, other)
            words[place] = new[kind % 4] % 2**32
        return rows

    def __call__(self, data):
        folder, rows, schema = self._folder, self._edited(data), self._manifest.schema
        path = folder / self._split.index
        split = replace(self._split, salt=index.seal_index(rows))
        rows.tofile(path)
        found = replace(self._manifest, splits={"train": split})
        short = replace(split, shards=[replace(split.shards[0], size=2**40), *split.shards[1:]])
        list(find_damage(folder, found))

        def records():
            for row in stored_rows(folder, schema, split):
                read_record(folder / split.shards[row["shard"]].name, row, schema)

        assert not _attempts(lambda: check_shards(folder, schema, short))
        selection = Selection.of(StoredSplit(folder, found, "train"))
        sound = _attempts(
            selection.blocks,
            lambda: cumulative_weights("weighted", selection, self._recipe),
            lambda: cumulative_weights("balanced", selection, self._recipe),
            lambda: selection.payloads("name"),
            lambda: next_numbers(folder, found),
            records,
        )
        # The manifest has the old salt, so the rows are sealed again with that.
        rows["checksum"] = index._checksums(rows, 0, self._split.salt)
        rows.tofile(path)
        way = {"features": schema.features, "image_size": 16, **self._ways[zlib.crc32(data) % 2]}
        return _attempts(lambda: load_whole(folder, zlib.crc32(data), **way)) and sound
