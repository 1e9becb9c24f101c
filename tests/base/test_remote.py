"""s3:// on a real server: through tensorflow-io where that is installed, and otherwise s3fs."""

import gc
import importlib.util
import itertools
import logging
import shutil
import signal
import sys
import tarfile
import threading
from pathlib import Path

import fsspec
import numpy as np
import pytest
import tensorflow as tf
from support import MIX, assert_same, batches, labels, photo, run, totals

import liquid_tf
from benchmarks import loopback
from liquid_tf.base import remote, retries
from liquid_tf.base.paths import locate
from liquid_tf.storage.manifest import read_manifest
from liquid_tf.storage.verify import find_damage

HAS_TENSORFLOW_IO = importlib.util.find_spec("tensorflow_io") is not None
ALL = {
    "features": ("image", "mask", "boxes", "name"),
    "image_size": 32,
    "crop": "random",
    "seed": 1,
}
_numbers = itertools.count()


# S3 clients keep their endpoint for the process, and a parallel worker may come back to a module.
@pytest.fixture(scope="session")
def server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on PATH")
    with (
        loopback.seaweed(tmp_path_factory.mktemp("seaweed")) as port,
        loopback.Proxy(port) as proxy,
        pytest.MonkeyPatch.context() as patch,
    ):
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        for name, value in {**loopback.environment(proxy.port), "AWS_MAX_ATTEMPTS": "1"}.items():
            patch.setenv(name, value)
        yield proxy
        proxy.shutdown()


@pytest.fixture
def proxy(server):
    yield server
    server.failures, server.outage = [], None


@pytest.fixture
def upload(proxy):
    def upload(folder, url=None):
        # An earlier test's reads may still be retried, and must not take this one's failures.
        proxy.prefix = f"/{loopback.BUCKET}/{next(_numbers)}/"
        url = url or f"s3:/{proxy.prefix}a b é"
        for path in folder.rglob("*.*"):
            (locate(url) / path.relative_to(folder).as_posix()).upload(path)
        return url

    return upload


def first_shard(url):
    return locate(url) / read_manifest(locate(url)).splits["train"].shards[0].name


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_remote_dataset_gives_the_local_batches(annotated, upload, shuffle):
    url = upload(annotated)
    arguments = {**ALL, "batch_size": 4, "shuffle": shuffle, "epochs": 2}
    assert_same(batches(url + "/", **arguments), batches(annotated, **arguments))
    assert ("s3" in tf.io.gfile.get_registered_schemes()) == HAS_TENSORFLOW_IO


def test_convert_reads_from_and_writes_to_a_server(photos, mixed, upload):
    output = f"s3://{loopback.BUCKET}/converted"
    liquid_tf.convert(upload(photos), output, mix=MIX, verbose=False)
    arguments = {"features": ("image", "label", "name"), "batch_size": None, "seed": 2}
    assert_same(batches(output, **arguments), batches(mixed, **arguments))
    assert liquid_tf.info(output) == liquid_tf.info(mixed)
    assert list(find_damage(locate(output), read_manifest(locate(output)))) == []


@pytest.mark.parametrize("scheme", ["ram", "memory"])
def test_any_scheme_of_tensorflow_or_fsspec_serves(photos, mixed, scheme):
    liquid_tf.convert(photos, url := f"{scheme}://mixed", mix=MIX, verbose=False)
    arguments = {"image_size": 16, "seed": 0, "sampling": "balanced"}
    assert_same(batches(url, **arguments), batches(mixed, **arguments))


def test_a_small_crop_of_a_large_image_asks_only_for_its_bands(upload, tmp_path):
    with liquid_tf.Writer(tmp_path, mix="raw") as writer:
        writer.write(pixels := photo(2048, 256))
    crop = liquid_tf.CenterCrop(fraction=1 / 8)
    dataset = liquid_tf.dataset(upload(tmp_path), batch_size=None, image_size=32, crop=crop)
    np.testing.assert_array_equal(next(iter(dataset)), pixels[1008:1040, 112:144])
    assert totals(dataset).bytes_read < pixels.nbytes / 4


@pytest.mark.parametrize("failure", ["503", "drop"])
def test_a_single_failure_is_retried(numbered, upload, proxy, failure):
    dataset = liquid_tf.dataset(upload(numbered), shuffle=False)
    proxy.failures = [failure] * 2
    assert labels(dataset) == [list(range(32)), list(range(32, 53))]
    assert proxy.failures == []


def test_a_server_that_stays_down_is_an_error_until_it_is_back(
    numbered, upload, proxy, monkeypatch
):
    dataset = liquid_tf.dataset(url := upload(numbered), batch_size=8, shuffle=False)
    shard, proxy.outage = first_shard(url), "503"
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0.1)
    if HAS_TENSORFLOW_IO:  # It has no setting for its retries, which take minutes.
        monkeypatch.setattr(remote, "DEADLINE_SECONDS", 1)
    with pytest.raises(tf.errors.UnknownError, match=f"{shard} cannot be reached"):
        list(dataset)
    with pytest.raises(OSError, match=f"{url}/manifest.json cannot be reached"):
        liquid_tf.dataset(url)
    proxy.outage = None
    monkeypatch.undo()
    assert np.concatenate(labels(dataset)).tolist() == list(range(53))


@pytest.fixture
def outage(proxy, monkeypatch, caplog):
    """Starts an outage, which ends once the log has a line about it."""
    if HAS_TENSORFLOW_IO:
        pytest.skip("tensorflow-io retries by itself for minutes")
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(retries, "RETRY_SECONDS", 10)
    remote._server.cache_clear()  # An earlier test's reads may still be waiting out its outage.
    ending = logging.Handler()
    ending.emit = lambda _: threading.Timer(0.3, setattr, [proxy, "outage", None]).start()
    logging.getLogger("liquid_tf").addHandler(ending)
    yield lambda kind: setattr(proxy, "outage", kind)
    logging.getLogger("liquid_tf").removeHandler(ending)


@pytest.mark.parametrize("kind", ["503", "close"])
def test_an_epoch_outlasts_an_outage_with_one_line_in_the_log(
    numbered, upload, outage, caplog, kind
):
    dataset = liquid_tf.dataset(url := upload(numbered), batch_size=8, seed=0)
    outage(kind)
    assert sorted(np.concatenate(labels(dataset))) == list(range(53))
    (line,) = (record.message for record in caplog.records if record.name == "liquid_tf")
    assert line.startswith(url) and "Retrying" in line


@pytest.mark.slow
def test_listing_uploading_and_reading_in_sequence_outlast_an_outage(photos, outage, tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(photos, "photos")
    folder, data = locate(f"s3://{loopback.BUCKET}/outages"), (tmp_path / "a.tar").read_bytes()
    outage("close")
    (folder / "in/a.tar").upload(tmp_path / "a.tar")
    outage("503")
    assert folder.files() == {"in/a.tar": len(data)}
    outage("503")
    assert (folder / "in").files(depth=1) == {"a.tar": len(data)}
    with (folder / "in/a.tar").open() as file:
        outage("close")
        assert file.read(100) + file.read() == data


def test_a_missing_bucket_is_named(proxy):
    if HAS_TENSORFLOW_IO:
        pytest.skip("tensorflow-io reports only that the object is missing")
    with pytest.raises(OSError, match="The bucket s3://typo does not exist"):
        liquid_tf.convert("s3://typo/images", "memory://unused", verbose=False)


def test_a_silent_server_is_an_error(numbered, upload, proxy, monkeypatch):
    dataset = liquid_tf.dataset(url := upload(numbered))
    shard, proxy.failures = first_shard(url), ["silence"]
    monkeypatch.setattr(remote, "DEADLINE_SECONDS", 1)
    with pytest.raises(tf.errors.UnknownError, match=f"{shard} cannot be reached"):
        list(dataset)


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_short_or_missing_shard_is_named(numbered, upload, shuffle):
    url = upload(numbered)
    cut, gone = (liquid_tf.dataset(url, shuffle=shuffle) for _ in range(2))
    shard = first_shard(url)
    shard.write_bytes(shard.read_bytes()[:3000])
    with pytest.raises(tf.errors.DataLossError, match=rf"{shard}: record \d+ .* is cut off"):
        list(cut)
    with pytest.raises(tf.errors.DataLossError, match=f"{shard} has 3000 of its"):
        liquid_tf.dataset(url)
    shard.unlink()
    with pytest.raises(tf.errors.OpError, match=f"{shard} does not exist"):
        list(gone)
    with pytest.raises(tf.errors.DataLossError, match=f"{shard} is missing"):
        liquid_tf.dataset(url)


@pytest.mark.slow
def test_a_cache_folder_survives_a_kill_and_notices_a_new_dataset(
    numbered, annotated, upload, tmp_path
):
    url, options = upload(numbered), liquid_tf.Options(cache_folder=tmp_path)
    script = f"""
import os, liquid_tf
options = liquid_tf.Options(cache_folder={str(tmp_path)!r})
next(iter(liquid_tf.dataset({url!r}, batch_size=20, options=options)))
os.kill(os.getpid(), 9)
"""
    run("-c", script, status=-9)
    dataset = liquid_tf.dataset(url, seed=0, options=options)
    assert_same(dataset.as_numpy_iterator(), batches(numbered, seed=0))
    assert totals(dataset).cache_hits >= 20
    dataset = liquid_tf.dataset(url, seed=0, options=options)
    assert_same(dataset.as_numpy_iterator(), batches(numbered, seed=0))
    assert totals(dataset).bytes_read == 0

    del dataset
    gc.collect()
    upload(annotated, url)
    assert_same(batches(url, options=options, **ALL), batches(annotated, **ALL))
    assert len(list(tmp_path.glob("*/*"))) == 1


@pytest.mark.slow
def test_a_process_exits_with_reads_under_way_and_cannot_serve_another(numbered, upload, tmp_path):
    script = f"""
import liquid_tf
dataset = liquid_tf.dataset({upload(numbered)!r}, batch_size=2)
open({str(tmp_path / "graph")!r}, "wb").write(dataset._as_serialized_graph().numpy())
batches = iter(dataset)
next(batches)
"""
    run("-c", script, status=-signal.SIGABRT if HAS_TENSORFLOW_IO else 0)  # See conftest.py.
    # As a worker of the tf.data service takes it.
    graph = tf.raw_ops.DatasetFromGraph(graph_def=(tmp_path / "graph").read_bytes())
    copy = tf.data.experimental.from_variant(graph, liquid_tf.dataset(numbered).element_spec)
    with pytest.raises(
        tf.errors.FailedPreconditionError, match=r"cannot serve the tf\.data service"
    ):
        list(copy)


def test_a_range_through_tensorflow_is_one_read(tmp_path):
    def reads():
        return int(Path("/proc/thread-self/io").read_text().split()[5])

    (tmp_path / "file").write_bytes(data := bytes(range(200)))
    files, path = remote.TensorFlowFiles(), str(tmp_path / "file")
    assert files.cat_file(path, 190, 210) == data[190:] and files.cat_file(path, 205, 210) == b""
    first, second = reads(), reads()
    assert files.cat_file(path, 50, 80) == data[50:80]
    assert reads() - second == second - first + 1


def test_the_users_settings_for_s3_are_kept(monkeypatch):
    own = {"read_timeout": 7, "max_pool_connections": 3}
    monkeypatch.setitem(fsspec.config.conf, "s3", {"config_kwargs": own})
    assert remote._options("s3") == {"config_kwargs": own}
    monkeypatch.setitem(fsspec.config.conf, "s3", {"config_kwargs": {"read_timeout": 7}})
    assert remote._options("s3") == {"config_kwargs": {**own, "max_pool_connections": 32}}


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "adlfs", None)
    with pytest.raises(ValueError, match=r"abfs:// paths need .* adlfs"):
        liquid_tf.dataset("abfs://container/data")
    with pytest.raises(ValueError, match="Neither TensorFlow nor fsspec knows paths like s4://"):
        liquid_tf.dataset("s4://bucket/data")
