"""What the tests of `convert`'s safety share."""

import os

import pytest
from support import MIX, photo, save

import liquid_tf
from liquid_tf.base.paths import locate
from liquid_tf.base.remote import RemotePath
from liquid_tf.storage.manifest import read_manifest
from liquid_tf.storage.verify import find_damage
from liquid_tf.writing import shards

HEIGHT, WIDTH = 20, 24


def convert(input, output, **arguments):
    liquid_tf.convert(input, output, **{"mix": MIX, "verbose": False, **arguments})
    return output


def draw(folder, names, seed=0):
    for number, name in enumerate(names):
        save(folder / name, photo(HEIGHT, WIDTH, seed=seed + number))
    return folder


def pets(folder, count=10, seed=0):
    names = (f"{('cat', 'dog')[n % 2]}/{n:02}.{('jpg', 'png')[n % 3 == 0]}" for n in range(count))
    return draw(folder, names, seed)


def cut_off(path):
    path.write_bytes(path.read_bytes()[:-60])


def contents(folder):
    """Of every file, at any depth."""
    folder = locate(folder)
    if isinstance(folder, RemotePath):
        return {name: (folder / name).read_bytes() for name in folder.files()}
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def sound_manifest(folder):
    manifest = read_manifest(locate(folder))
    assert list(find_damage(locate(folder), manifest)) == []
    return manifest


@pytest.fixture(autouse=True)
def five_to_a_shard(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_PIXEL_BYTES", 5 * HEIGHT * WIDTH * 3)
    # Syncing so many shards takes half of the time, and only a power cut could tell.
    monkeypatch.setattr(os, "fsync", lambda _: None)


def note_encoded(monkeypatch):
    """The names of the examples that this process encodes for a shard from now on."""
    names, encode = [], shards.open_image

    def noting(example, *arguments):
        names.append(example.name)
        return encode(example, *arguments)

    monkeypatch.setattr(shards, "open_image", noting)
    return names
