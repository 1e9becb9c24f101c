"""A cache folder that other users can write to."""

import gc
import os
import shutil
import stat

import pytest
from support import labels, photo

import liquid_tf
from liquid_tf import Options


@pytest.fixture
def load(tmp_path):
    """Stores a remote dataset of so many examples, and opens it with a cache."""

    def load(count=3):
        url, cache = f"memory://{tmp_path.name}", Options(cache_folder=tmp_path / "cache")
        with liquid_tf.Writer(url, mix="raw", overwrite=True) as writer:
            for label in range(count):
                writer.write(photo(8, 8), label=label)
        return liquid_tf.dataset(url, shuffle=False, options=cache)

    return load


@pytest.fixture
def mine(tmp_path):
    """A private folder of the user's, whose files have the names that a cache's have."""
    (folder := tmp_path / "mine").mkdir(0o700)
    (folder / "0").write_text("precious")
    (folder / "0").chmod(0o600)
    yield folder
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"0": "precious"}


def plant_link(path, mine):
    if path.is_dir():
        shutil.rmtree(path)
        path.symlink_to(mine)
    else:
        path.unlink(missing_ok=True)
        path.symlink_to(mine / "0")


def test_only_the_user_can_read_the_cache(load, tmp_path):
    before = os.umask(0)
    try:
        list(load())
    finally:
        os.umask(before)
    modes = [stat.filemode(path.stat().st_mode) for path in (tmp_path / "cache").rglob("*")]
    assert sorted(modes) == ["-rw-------", "-rw-------", "drwx------", "drwx------"]


@pytest.mark.parametrize("pattern", ["*", "*/*", "*/*/0", "*/*/*.index"])
def test_a_planted_link_is_refused(load, mine, tmp_path, pattern):
    list(load())
    plant_link(*(tmp_path / "cache").glob(pattern), mine)
    with pytest.raises(ValueError, match=r"cache cannot be used: .* is a link"):
        liquid_tf.dataset(
            f"memory://{tmp_path.name}", options=Options(cache_folder=tmp_path / "cache")
        )


@pytest.mark.parametrize("planted", ["folder", "file", "hard link"])
def test_a_link_planted_during_a_run_is_not_followed(load, mine, tmp_path, planted):
    dataset = load()
    (version,) = (tmp_path / "cache").glob("*/*")
    if planted == "hard link":
        (version / "0").hardlink_to(mine / "0")
    else:
        plant_link(version if planted == "folder" else version / "0", mine)
    assert sorted(*labels(dataset)) == [0, 1, 2]


def test_only_our_own_files_of_an_old_version_are_deleted(load, mine, tmp_path):
    list(load(3))
    (old,) = (tmp_path / "cache").glob("*/*")
    (old.parent / "20261229").mkdir()
    foreign = [old / "notes", old / "7", old / "model.index", old.parent / "20261229/0"]
    for path in foreign:
        path.write_text("precious")
    (old.parent / "00000000-1-train.index").symlink_to(mine)
    gc.collect()  # The first dataset releases its folder.
    list(load(4))
    assert all(path.read_text() == "precious" for path in foreign)
    assert sorted(path.name for path in old.iterdir()) == ["7", "model.index", "notes"]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as another user")
def test_users_share_a_cache_folder_but_not_their_copies(load, tmp_path):
    list(load())
    (first,) = (tmp_path / "cache").iterdir()
    theirs = first.rename(first.with_name(first.name.replace("-0-", "-1234-")))
    os.chown(theirs, 1234, 1234)
    before = sorted(theirs.rglob("*"))
    list(load(4))
    assert sorted(theirs.rglob("*")) == before
    os.chown(first, 1234, 1234)
    with pytest.raises(ValueError, match="belongs to another user"):
        load()
