"""We replace and delete only what we wrote, and always release the output."""

import json
import os
import resource
import shutil

import mishaps
import numpy as np
import pytest
import tensorflow as tf
from converting import contents, convert, cut_off, draw, pets, sound_manifest
from converting import five_to_a_shard as five_to_a_shard
from support import by_name, photo

import liquid_tf
from liquid_tf.base.paths import locate
from liquid_tf.jobs.remix import remix

LOOKALIKES = (
    *("model.20261229.index", "extra.index", "extra-00000.tfrecord", "skipped.txt"),
    *("train-00077.tfrecord", "train-00001.0123abcd.tfrecord", "val.index"),
)


@pytest.mark.parametrize("scheme", ["file", "memory"])
@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_files_that_only_look_like_ours_survive(tmp_path, scheme, mode):
    out = convert(pets(tmp_path / "in", 4), f"{scheme}://{tmp_path}/out")
    for name in LOOKALIKES:
        (locate(out) / name).write_bytes(b"mine")
    for seed in (10, 20):
        more = draw(
            tmp_path / str(seed), ["train/cat/a.jpg", "val/cat/b.jpg", "val/cat/c.jpg"], seed
        )
        cut_off(more / "val/cat/c.jpg")
        convert(more, out, on_error="skip", **{mode: True})
    files = contents(out)
    assert {files[name] for name in LOOKALIKES} == {b"mine"}
    assert files.keys() == {*LOOKALIKES, "manifest.json", *sound_manifest(out).files}
    assert sum(b"val/cat/c.jpg\t" in text for text in files.values()) == 1


def test_old_indexes_go_with_the_next_append_or_overwrite(tmp_path):
    out = tmp_path / "out"
    for seed in (0, 10, 20):
        convert(draw(tmp_path / str(seed), [f"{seed}.png"], seed), out, append=True)
    assert len(list(out.glob("*.index"))) == 2
    convert(tmp_path / "0", out, overwrite=True)
    assert contents(out).keys() == {"manifest.json", "train.index", "train-00000.tfrecord"}


@pytest.mark.parametrize("text", ['{"name": "my web app"}', "", None])
def test_a_foreign_manifest_is_never_replaced(tmp_path, text):
    folder, out = pets(tmp_path / "in", 2), tmp_path / "out"
    out.mkdir()
    if text is None:
        (out / "manifest.json").symlink_to("nowhere")
    else:
        (out / "manifest.json").write_text(text)
    for attempt in (
        lambda: convert(folder, out, overwrite=True),
        lambda: convert(folder, out, append=True),
        lambda: liquid_tf.Writer(out, overwrite=True),
    ):
        with pytest.raises(ValueError, match=r"out/manifest\.json is not liquid_tf's"):
            attempt()
    assert [path.name for path in out.iterdir()] == ["manifest.json"]
    assert text is None or (out / "manifest.json").read_text() == text


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_input_records_with_a_shard_s_name_are_not_replaced(tmp_path, compression):
    example, records = tf.train.Example(), tmp_path / "train-00000.tfrecord"
    png = tf.io.encode_png(photo(8, 8)).numpy()
    example.features.feature["image/encoded"].bytes_list.value.append(png)
    with tf.io.TFRecordWriter(str(records), compression) as writer:
        writer.write(example.SerializeToString())
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=r"train-00000\.tfrecord would be replaced"):
        convert(records, tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_dataset_is_not_replaced_by_a_conversion_of_its_own_shards(tmp_path):
    out = convert(pets(tmp_path / "in"), tmp_path / "out", mix="source")
    (tmp_path / "link").symlink_to(out)
    (tmp_path / "shard.tfrecord").symlink_to(out / "train-00001.tfrecord")
    shutil.copytree(out, tmp_path / "links", copy_function=os.symlink)
    before = contents(out)
    for spelling in (
        f"{tmp_path}/link/*.tfrecord",
        f"file://{tmp_path}/in/../out/train-{{00000..00001}}.tfrecord",
        f"local://{out}/train-00000.tfrecord",
        tmp_path / "shard.tfrecord",
    ):
        with pytest.raises(ValueError, match="is a part of the dataset in the output"):
            convert(spelling, out, overwrite=True)
    for spelling in (tmp_path / "link", tmp_path / "links", f"local://{out}"):
        with pytest.raises(ValueError, match=r"is a part of the dataset|is inside the input"):
            remix(spelling, out, mix="raw", overwrite=True)
    assert contents(out) == before


def test_a_link_in_place_of_the_hidden_folder_is_not_followed(tmp_path):
    precious = pets(tmp_path / "elsewhere/scratch", 2)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.liquid_tf-partial").symlink_to(precious.parent)
    with pytest.raises(ValueError, match="is a link"):
        liquid_tf.Writer(tmp_path / "out")
    assert len(contents(precious.parent)) == 2


@pytest.mark.parametrize("limit", [10, 100_000])
def test_a_writer_that_meets_a_full_disk_releases_its_folder(tmp_path, limit):
    def write():
        with liquid_tf.Writer(tmp_path / "out", mix="raw") as writer:
            for split in ("train", "val") * 3:
                writer.write(np.zeros((200, 200, 3), np.uint8), split=split)

    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
    try:
        with pytest.raises(OSError, match="File too large") as kept:
            write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert kept.traceback and not (tmp_path / "out").exists()
    write()
    assert liquid_tf.info(tmp_path / "out").length == 3


def test_a_forked_child_neither_keeps_the_lock_nor_touches_the_dataset(tmp_path):
    process = mishaps.CONTEXT.Process(target=mishaps.write_beside_children, args=(tmp_path,))
    process.start()
    process.join(60)
    assert process.exitcode == 0 and sound_manifest(tmp_path).splits["train"].length == 41


def test_no_secret_of_a_url_is_stored(tmp_path, monkeypatch):
    records, commit = [], liquid_tf.writing.staging.Staging.commit

    def noting(staging, *arguments):
        records.append((staging.output / ".liquid_tf-partial/job.json").read_bytes())
        return commit(staging, *arguments)

    monkeypatch.setattr(liquid_tf.writing.staging.Staging, "commit", noting)
    url = f"memory://me:MADEUP@{tmp_path.name}/in"
    (locate(url) / "a.png").upload(draw(tmp_path, ["a.png"]) / "a.png")
    (locate(url) / "bad.png").write_bytes(b"x")
    convert(url, tmp_path / "converted", on_error="skip")
    with liquid_tf.Writer(tmp_path / "written") as writer:
        writer.write(f"{url}/a.png")
        writer.write(photo(8, 8), name="https://example.com/b.png?signature=MADEUP")
    assert all(b"MADEUP" not in text for text in [*contents(tmp_path).values(), *records])
    assert json.loads(records[0])["arguments"]["input"].endswith("/in")
    assert [name[-6:] for name in by_name(tmp_path / "written")] == ["/a.png", "/b.png"]
