import importlib.util
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import is_dataclass

import numpy as np
import pytest
from converting import contents, convert, cut_off, draw, note_encoded, pets
from converting import five_to_a_shard as five_to_a_shard
from support import MIX, photo, save

from liquid_tf.base.remote import RemotePath
from liquid_tf.cli import main
from liquid_tf.storage.schema import Example
from liquid_tf.writing import beam
from liquid_tf.writing.engine import Engine
from liquid_tf.writing.shards import Item, Task

needs_beam = pytest.mark.skipif(not importlib.util.find_spec("apache_beam"), reason="needs Beam")


@needs_beam
@pytest.mark.slow
def test_several_processes_and_repeated_bundles_give_the_local_dataset(tmp_path, monkeypatch):
    folder = pets(tmp_path / "in", 30)
    cut_off(folder / "cat/02.jpg")
    # By its name, as DirectRunner first tries to download another runner.
    flags = (
        f"convert --input={folder} --output={tmp_path}/out --mix={MIX} --val_fraction=0.2 "
        "--on_error=skip --runner=FnApiRunner --direct_running_mode=multi_processing "
        "--direct_num_workers=2 -- --direct_runner_bundle_repeat=1"
    )
    encoded = note_encoded(monkeypatch)
    arguments = vars(main._parse(["liquid-tf", *flags.split()]))
    arguments.pop("run")(**arguments)
    assert encoded == []
    local = convert(folder, tmp_path / "local", val_fraction=0.2, on_error="skip")
    assert contents(tmp_path / "out") == contents(local)


def test_attempts_that_fail_or_race_leave_the_same_shard(tmp_path, monkeypatch):
    folder = pets(tmp_path / "in")
    local = convert(folder, tmp_path / "local")

    write_shard = Engine.write_shard

    def attempt(paths, *arguments):
        with closing(Engine(paths)) as engine:
            write_shard(engine, *arguments)
            return engine.results()[0].to_json()

    def retried(engine, task, name, schema):
        paths = engine._paths
        with pytest.raises(AttributeError):
            attempt(paths, Task(task.split, [*task.items[:3], None], task.encode), name, schema)
        with ThreadPoolExecutor(3) as pool:
            attempts = [pool.submit(attempt, paths, task, name, schema) for _ in range(3)]
        assert len({each.result() for each in attempts}) == 1
        write_shard(engine, task, name, schema)

    monkeypatch.setattr(Engine, "write_shard", retried)
    assert contents(convert(folder, tmp_path / "out")) == contents(local)


@needs_beam
def test_an_unknown_runner_is_refused_before_any_work(tmp_path):
    with pytest.raises(ValueError, match="Unexpected pipeline runner: Nowhere"):
        convert(tmp_path / "none", tmp_path / "out", runner="Nowhere")


def test_a_missing_beam_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam", None)
    with pytest.raises(ValueError, match=r"liquid_tf\[beam\]"):
        convert(tmp_path / "none", tmp_path / "out", runner="FnApiRunner")


def test_tasks_are_plain_data_that_give_the_same_shards(tmp_path, monkeypatch):
    folder = draw(tmp_path / "in", ["images/a.png", "images/b.jpg"])
    for name in "ab":
        save(folder / f"masks/{name}.png", np.full((20, 24, 3), (9, 8, 7), np.uint8))
    archive = shutil.make_archive(tmp_path / "in", "zip", folder)
    rows = [{"image": photo(8, 8), "tags": ["a", "é"], "pose": np.float32([1, 2]), "id": 2**60}]
    inputs = [(archive, {"color_map": {"road": (9, 8, 7)}}), (rows, {})]
    expected = [contents(convert(i, tmp_path / str(n), **k)) for n, (i, k) in enumerate(inputs)]
    write_shard = Engine.write_shard

    def through_json(engine, task, *arguments):
        codec = beam.TaskCodec()
        items = codec.load(json.dumps(json.loads(codec.dump(task.items))))
        write_shard(engine, Task(task.split, items, task.encode), *arguments)

    monkeypatch.setattr(Engine, "write_shard", through_json)
    for (input, keywords), files in zip(inputs, expected, strict=True):
        assert contents(convert(input, tmp_path / "out", overwrite=True, **keywords)) == files


def test_every_kind_of_file_reference_can_reach_the_workers():
    modules = [m for name, m in sys.modules.items() if name.startswith("liquid_tf.sources")]
    classes = {each for m in modules for each in vars(m).values() if isinstance(each, type)}
    references = {each for each in classes if is_dataclass(each) and hasattr(each, "read_bytes")}
    assert len(references) >= 4 and references - {RemotePath} <= set(beam._ALLOWED.values())


def test_a_task_holds_no_secret_and_builds_only_listed_classes():
    codec, url = beam.TaskCodec(), "https://me:MADEUP@example.com/a.png?signature=MADEUP"
    text = codec.dump([Item(Example("a", RemotePath(url)), 0, 0)])
    assert b"MADEUP" not in text and codec.load(text)[0].example.image.url == url
    with pytest.raises(ValueError, match="'Popen', which is not allowed"):
        codec.load(b'[["Popen", "true"]]')
